"""Latent normal blocks."""

"""Amputation, comparison of methods and repeated-sampling studies."""

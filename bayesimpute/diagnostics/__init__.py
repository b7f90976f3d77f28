"""Descriptions of the gaps and checks of the imputations."""

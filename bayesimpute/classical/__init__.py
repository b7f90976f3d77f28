"""Deletion, single imputation, chained equations and maximum likelihood."""

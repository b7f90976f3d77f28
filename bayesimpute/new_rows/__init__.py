"""Impute rows that the model was not fitted to."""

"""DataFrames to arrays and back: kinds, encoding, column rules and files."""

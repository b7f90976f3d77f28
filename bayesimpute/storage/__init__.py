"""Save a result to one file, and read it back."""

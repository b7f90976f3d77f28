"""A joint model as printable data: its blocks, families, margins, priors and column rules."""

"""The convergence audit of any set of chains."""

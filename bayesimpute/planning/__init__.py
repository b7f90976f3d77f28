"""The automatic decisions that turn a model and a table into a plan."""

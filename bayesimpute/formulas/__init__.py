"""Equations, formulas and the expression trees that they become."""

"""Model specifications as printable data: models, equations, families, formulas and margins."""

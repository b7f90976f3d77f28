"""Analyses of completed tables, combined by Rubin's rules or as a posterior."""

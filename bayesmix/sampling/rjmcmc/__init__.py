"""Reversible jump for a mixture in one feature (Richardson & Green 1997, with their 1998 correction)."""

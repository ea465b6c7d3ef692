"""Thin scikit-learn classes: validate, call an engine, hold the results."""

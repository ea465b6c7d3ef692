"""Gaussian densities, covariance types and the plumbing that every layer shares."""

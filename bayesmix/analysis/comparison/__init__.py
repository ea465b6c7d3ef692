"""Whole jobs: BIC beside the posterior, and the evidence for one model against another."""

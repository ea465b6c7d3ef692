"""What a paper reports besides the fit: standard errors, tests of K, and relations to other variables."""

"""Groups: sets of clusters that overlap. `dips` measures, `merging` applies the rule, and `result` reports."""

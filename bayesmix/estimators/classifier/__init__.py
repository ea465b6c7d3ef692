"""Discriminant analysis in which each class is a mixture, on top of the EM and Gibbs engines.

| Module | Job |
|---|---|
| `estimator`, `base` | Fitting, and what a fit can do |
| `likelihood`, `bayes` | The candidate models, and their fits by EM and by sampling |
| `choice` | Cross-validation: which candidate, how many unlabelled rows, and what powers on the likelihood |
| `fitted` | What a fit leaves |
| `scores` | How good predictions are |
"""

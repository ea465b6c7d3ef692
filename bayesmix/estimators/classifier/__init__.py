"""Discriminant analysis in which each class is a mixture, on top of the EM and Gibbs engines.

| Module | Job |
|---|---|
| `starts` | The class that each unlabelled row starts in |
| `likelihood` | Fits by EM, and the choice among them by BIC |
| `choice`, `bayes` | The choice of a covariance structure by cross-validation, and the whole Bayesian fit |
| `fitted` | What either fit leaves |
| `novelty`, `scores` | Rows unlike every class, and how good predictions are |
"""

"""Discriminant analysis in which each class is a mixture, on top of the EM and Gibbs engines.

| Module | Job |
|---|---|
| `reading`, `arguments` | A labelled table, screened class by class, and the arguments that are given by class |
| `priors` | The default prior for classification, and each class's own |
| `starts` | The class that each unlabelled row starts in |
| `likelihood` | Fits by EM, and the choice among them by BIC |
| `chains`, `choice`, `bayes` | Gibbs chains of one model, the choice of that model, and the whole Bayesian fit |
| `posterior` | The draws class by class, relabelled and for ArviZ |
| `classifier`, `novelty`, `scores` | Class probabilities, rows unlike every class, and how good predictions are |
"""

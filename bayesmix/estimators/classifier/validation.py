"""`cross_validate`, under the name that the package and the commands import."""

from bayesmix.estimators.classifier.scores import cross_validate

__all__ = ["cross_validate"]

"""Sizes past which a fit is refused before it allocates anything."""

MAX_FEATURES = 500
MAX_COMPONENTS = 200
MAX_STORED_BYTES = 4 * 2**30


def check_size(n_features: int = 1, n_components: int = 1) -> None:
    if n_features > MAX_FEATURES:
        raise ValueError(
            f"{n_features:,} features are past the limit of {MAX_FEATURES}: a covariance grows as their square. "
            "Choose columns, or reduce them first, for example to principal components."
        )
    if n_components > MAX_COMPONENTS:
        raise ValueError(
            f"{n_components:,} components are past the limit of {MAX_COMPONENTS}. Lower n_components."
        )


def check_stored(n_numbers: float, what: str, advice: str) -> None:
    """Refuse to hold `n_numbers` doubles if they are past the limit."""
    if 8 * n_numbers > MAX_STORED_BYTES:
        raise ValueError(
            f"{what} would take {8 * n_numbers / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_STORED_BYTES // 2**30} GiB. {advice}"
        )

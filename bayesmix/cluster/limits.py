"""The size past which a method that holds every pair of rows is refused."""

MAX_PAIRWISE_ROWS = 20_000  # 3.2 GB of distances


def check_pairwise_size(n_rows: int, method: str, alternative: str) -> None:
    """Refuse before allocating, since n² numbers exhaust a machine long before they finish."""
    if n_rows > MAX_PAIRWISE_ROWS:
        raise ValueError(
            f"{method} holds a number for every pair of rows, about {8e-9 * n_rows**2:,.1f} GB for "
            f"{n_rows:,} rows, and is limited to {MAX_PAIRWISE_ROWS:,} rows. Fit a sample of the rows, "
            f"or use {alternative}, whose memory grows only with the number of rows."
        )

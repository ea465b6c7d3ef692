"""The bootstrap likelihood ratio test of K components against K + 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.bootstrap import Resampler, failure_notes
from bayesmix.core.arguments import candidate_counts, fraction, is_auto, whole_number
from bayesmix.core.arrays import Floats
from bayesmix.core.exceptions import BayesmixWarning, ConvergenceWarning, DataWarning, Note, listed, warn
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Summarised, Summary, count_of
from bayesmix.estimators.base import fitted_to
from bayesmix.estimators.em_mixture import EMMixture, sample_for
from bayesmix.spec.resolver import EM_AUTO_MOST


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTest(Summarised):
    """What `likelihood_ratio_test` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each K: the K that it is tested `against`, its `log_likelihood`, the `statistic`, the `p_value`
        with its `mc_error`, and the `n_replicates` that could be fitted.
    statistic, p_value : ndarray
        Those columns.
    n_components : int
        The first K that is not rejected at `level`, or else the largest that was fitted.
    replicates : dict
        The simulated statistics for each K. Those far from the observed one are lower bounds.
    fits : dict
        The `EMMixture` for each K.
    """

    table: pd.DataFrame
    replicates: dict[int, Floats]
    fits: dict[int, EMMixture]
    level: float
    notes: tuple[Note, ...]
    seed: int

    @property
    def statistic(self) -> Floats:
        return self.table["statistic"].to_numpy()

    @property
    def p_value(self) -> Floats:
        return self.table["p_value"].to_numpy()

    @property
    def n_components(self) -> int:
        return int(min(self.table.index[self.p_value > self.level], default=self.table["against"].max()))

    def summary(self) -> Summary:
        """The tests, and the K that they leave."""
        count, code = self.n_components, next(iter(self.fits.values())).covariance_type_
        verdict = (
            f"The fewest not rejected at the level {self.level:g}: {count_of(count, 'component')}."
            if count in self.table.index
            else f"Every K that was tested is rejected at the level {self.level:g}, in favour of {count} or more."
        )
        return Summary(
            f"Bootstrap likelihood ratio tests, under {code}",
            verdict,
            self.table,
            listed(self.notes),
        )


def likelihood_ratio_test(
    X: Any,
    n_components: Any = "auto",
    covariance_type: str = "VVV",
    *,
    n_replicates: int = 199,
    level: float = 0.05,
    errors: Any = None,
    sample_weight: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> LikelihoodRatioTest:
    """Test K components against K + 1, by simulating the statistic under K (McLachlan 1987).

    Parameters
    ----------
    n_components : int, iterable of int or "auto"
        Each K to test against K + 1. "auto" goes up from 1 until a K is not rejected, and as far as 8 against 9.
    covariance_type : str
        One type, for both models.
    n_replicates : int
        The least p-value is 1 / (`n_replicates` + 1).
    level : float
        The p-value at or below which a K is rejected.
    errors, sample_weight : as for `EMMixture.fit`
        Weights must be whole numbers, since each case is simulated.
    **options
        For `EMMixture`, such as `columns`, `rounding`, `prior` and `n_init`.
    """
    if not isinstance(covariance_type, str) or is_auto(covariance_type):
        raise ValueError(f"covariance_type={covariance_type!r} must be one type, such as 'EEE' or 'VVV'.")
    counts = candidate_counts(n_components, range(1, EM_AUTO_MOST))
    n_replicates, level = whole_number(n_replicates, "n_replicates"), fraction(level, "level")
    seed, notes, fits = resolve_seed(random_state), list[Note](), dict[int, EMMixture]()
    options |= {"random_state": seed, "n_jobs": n_jobs, "progress": progress}

    def report(note: Note, category: type[BayesmixWarning]) -> None:
        if note not in notes:
            notes.append(note)
            warn(note, category)

    sample = sample_for(EMMixture(counts, covariance_type, **options), X, errors, sample_weight)
    for note in sample.notes:
        report(note, DataWarning)
    rows, replicates = dict[int, Any](), {}
    for count in counts:
        try:
            for size in {count, count + 1} - fits.keys():
                fits[size] = fitted_to(EMMixture(size, covariance_type, **options), sample, report)
        except ValueError as error:
            if not rows:
                raise
            report(Note("tests end", f"The tests end at {count} components. {error}"), ConvergenceWarning)
            break
        null = fits[count].log_likelihood_
        observed = max(2 * (fits[count + 1].log_likelihood_ - null), 0.0)
        resampler = Resampler.of(fits[count], seed, n_jobs, progress, larger=True)
        found = replicates[count] = resampler.ratio_statistics(n_replicates, observed)
        for note in failure_notes(len(found), n_replicates, count):
            report(note, ConvergenceWarning)
        p = (1 + (found >= observed).sum()) / (1 + len(found))
        rows[count] = count + 1, null, observed, p, np.sqrt(p * (1 - p) / max(len(found), 1)), len(found)
        if is_auto(n_components) and p > level:
            break
    if (n_replicates + 1) * level < 1:
        text = f"With n_replicates={n_replicates} no p-value can be as low as level={level:g}. Raise n_replicates."
        report(Note("few replicates", text), ConvergenceWarning)
    columns = ["against", "log_likelihood", "statistic", "p_value", "mc_error", "n_replicates"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="n_components"), columns)
    return LikelihoodRatioTest(table, replicates, dict(sorted(fits.items())), level, tuple(notes), seed)

"""`RecursiveMixture`. It is apart, so that reading another fit does not import Numba."""

from bayesmix.core.cells import Cells
from bayesmix.estimators.recursive_mixture import RecursiveMixture
from bayesmix.estimators.recursive_result import RecursiveResult
from bayesmix.sampling.smc.filter import Island
from bayesmix.sampling.smc.particles import Particles
from bayesmix.sampling.smc.stream import Stream
from bayesmix.spec.priors.base import DIMS
from bayesmix.storage.estimator import Estimator
from bayesmix.storage.fields import MATRIX, Array, Arrays, Field, Fields, Items, Notes, Several, Value
from bayesmix.storage.layout.results import EVERY_RESULT, KEPT, MODEL, mixtures

_PARTICLES = Fields(
    Particles,
    ".",
    log_weights=Array("particle"),
    counts=Array("particle", "cluster"),
    centres=Array("particle", "cluster", "feature"),
    scatters=Array("particle", "cluster", *MATRIX),
    scales=Array("particle", "unknown_scale", *MATRIX),
    shrinkages=Array("particle", "unknown_shrinkage"),
    means=Array("particle", "component", "feature"),
    labels=Array("particle", "labelled_row"),
)
_ISLAND = Fields(
    Island,
    particles=_PARTICLES,
    met_ties=Value(),  # only in earlier files
)
_STREAM = Fields(
    Stream,
    "/stream",
    spec=MODEL,
    islands=Several(_ISLAND, "island"),
    values=Array("feature", "row"),
    labels=Array("row"),
    named=Array("named_component"),
    # Only earlier files have these three.
    version=Value(),
    started_with=Value(),
    restart_cost=Value(),
    cells=Fields(Cells, **dict.fromkeys(("values", "low", "high"), Array("row", "feature"))),
)
RESULT = Fields(
    RecursiveResult,
    stream=_STREAM,
    **EVERY_RESULT,
    kept=KEPT,
    grid=Array("feature"),
    history=Arrays(
        ("update",), trailing=DIMS | {f"{name}_sd": dims for name, dims in DIMS.items()}, path="/history"
    ),
    reference=mixtures("/stream/reference"),
    surprise=Array("latest_row"),
    data_notes=Notes(),
    latest_labels=Array("latest_row"),
    latest_uncertainty=Array("latest_row"),
    warned=Items(),
    far_rows=Array("far_row", "column"),
)
SAVED: dict[type, Field] = {RecursiveMixture: Estimator(RecursiveMixture, RESULT)}

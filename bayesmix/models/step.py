"""The compiled Gibbs sweep as a PyMC step method."""

import operator
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator
from pytensor.compile import Mode

from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import FULL
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import observe, stand_ins
from bayesmix.models.blocks import Blocks
from bayesmix.models.dependence import conjugate_variables, uncopied
from bayesmix.models.observation import log_terms, mixture_in, split_cells
from bayesmix.models.sweep import Given, OpenSweep
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.likelihood import MixtureInputs, MixtureRows, parameters_of
from bayesmix.spec.specification import Specification

_PYTHON = Mode("py", None)
# Draws at a time, if no other step moves the point between them.
_AHEAD = 50


@dataclass_state
class MixtureStepState(StepMethodState):
    """The draws that were made ahead, and the point that they follow."""

    _ahead: list[dict[str, Any]]
    _last: bytes


class MixtureStep(BlockedStep):
    """Gibbs sampling of the variables that `Blocks` added, given the rest of the model, which PyMC gives to NUTS.

    It takes the weights, covariances and category probabilities if they reach `observe` unchanged, and the means if they reach it with at
    most something added. It leaves any of them on which another part of the model depends. `vars` lists those taken.

    Each step draws every row's component, and then the parameters (Diebolt & Robert 1994). Unless the weights differ
    by row, or the components' means by different amounts, it also makes the jumps of `BayesMixture` between modes.

    Parameters
    ----------
    vars : list of variables, optional
        Take no others. The model, or its `Blocks`, may stand here too.
    model : pm.Model, default the current one
    var_name : str, optional
        The observed mixture, if there are several.

    Examples
    --------
    >>> with model:
    ...     idata = bm.models.relabel(pm.sample(step=bm.models.MixtureStep()))
    """

    name = "mixture"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {}
    stats_dtypes: ClassVar[list[dict[str, Any]]] = [{}]
    _state_class = MixtureStepState

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        # PyMC's own would split the variables among several steps, and needs a current model.
        return object.__new__(cls)

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __init__(
        self, vars: Any = None, *, model: Any = None, var_name: str | None = None, rng: Any = None
    ) -> None:
        model = pm.modelcontext(vars if isinstance(vars, pm.Model) else model).root
        observed, among = mixture_in(model, var_name), model.free_RVs
        if not hasattr(observed.tag, "spec"):
            raise ValueError(
                "MixtureStep needs a model from models.mixture or Blocks. Sample this one by NUTS."
            )
        if not (vars is None or isinstance(vars, pm.Model | Blocks)):
            asked = [
                model.values_to_rvs.get(each, each)
                for each in (vars if isinstance(vars, list | tuple) else [vars])
            ]
            among = [each for each in among if each in asked]
        self._drawn = conjugate_variables(model, observed, among)
        if not self._drawn:
            raise ValueError(
                "MixtureStep can draw none of these variables. It needs the weights, means or covariances of Blocks, "
                "passed to observe as they are and used nowhere else. Leave out step=, to sample by NUTS."
            )
        self.vars = [model.rvs_to_values[each] for each in self._drawn.values()]
        self.var_names = [each.name for each in self.vars]
        self.rng = get_random_generator(rng)
        self._inputs, given = (
            [each.name for each in model.value_vars],
            MixtureInputs(*parameters_of(observed)),
        )
        self._rows = (
            observed.tag.spec,
            observed.tag.rows,
            [model.rvs_to_values[observed], given.allowed, given.errors],
        )
        # With no other variables, the model is read only at the start of a chain, which is not worth a compile.
        self._is_alone = len(self.vars) == len(self._inputs)
        self._read = _reader(model, observed, self._drawn, _PYTHON if self._is_alone else None)
        self._write = _writer(model, self._drawn)
        self._drawn = dict.fromkeys(self._drawn)
        self._data = model.data_vars
        self._data_read: list[Any] = []
        self._sweep: OpenSweep | None = None
        self.reset_tuning()

    def reset_tuning(self) -> None:
        """PyMC calls this before each chain."""
        self._ahead: list[dict[str, Any]] = []
        self._last = b""

    def __getstate__(self) -> dict[str, Any]:
        # A sweep holds addresses in this process.
        return self.__dict__ | {"_sweep": None, "_data_read": []}

    def _present_sweep(self) -> OpenSweep:
        """Built again after `pm.set_data`, which gives a variable a new array."""
        data = [each.get_value(borrow=True) for each in self._data]
        if not all(map(operator.is_, data, self._data_read)):
            self._sweep, self._ahead = None, []
        if self._sweep is None:
            self._sweep = _sweep_over(*self._rows, self._drawn, _AHEAD if self._is_alone else 1)
            self._data_read = data
        return self._sweep

    def step(self, point: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        sweep, values = self._present_sweep(), [point[name] for name in self._inputs]
        if not self._ahead or self._as_bytes(point) != self._last:
            self._ahead = sweep.draws(Given(*self._read(*values)), self.rng)
        drawn = self._ahead.pop(0)
        raw = self._write(*(drawn[role] for role in self._drawn), *values)
        point = point | dict(zip(self.var_names, raw, strict=True))
        self._last = self._as_bytes(point)
        return point, [{}]

    def _as_bytes(self, point: dict[str, Any]) -> bytes:
        return b"".join([point[name].tobytes() for name in self._inputs])


def _sweep_over(
    spec: Specification, rows: MixtureRows, data: list[Tensor], drawn: Collection[str], n_ahead: int
) -> OpenSweep:
    """The rows that the model holds now."""
    table, allowed, errors = (each.eval(mode=_PYTHON) for each in data)
    values, categories = split_cells(np.asarray(table, dtype=float), rows.sizes)
    names = list(map(str, range(values.shape[1])))
    recordings = dict(zip(names, rows.recordings, strict=False))
    cells = observe(values, names, recordings, errors if errors.any() else None)
    # Labels can say that a row is in one component, or that it favours none.
    is_labelled, is_even = np.count_nonzero(allowed, axis=1) == 1, np.ptp(allowed, axis=1) == 0
    labels = np.full(len(values), np.where(is_labelled & ~is_even, allowed.argmax(axis=1), UNLABELLED))
    spec = spec.with_rows(stand_ins(Cells.of(cells).values, names, recordings), labels)
    spec = replace(spec, cells=cells if isinstance(cells, Cells) else None, categories=categories)
    weighs_rows = not (is_labelled | is_even).all()
    return OpenSweep(spec, drawn, n_ahead, weighs_rows, Cells.of(cells) if recordings else None)


def _reader(model: pm.Model, observed: Tensor, drawn: dict[str, Tensor], mode: Any) -> Any:
    """A function from PyMC's point to a `Given`."""
    zero = pt.zeros(())
    means = [drawn["means"], *parameters_of(drawn["means"])[:2]] if "means" in drawn else [zero] * 3
    scale = parameters_of(drawn["covariances"])[1] if "covariances" in drawn else zero
    rows, given = observed.tag.rows, MixtureInputs(*parameters_of(observed))
    # The model's own probability of several intervals is a close approximation, where the sweep's draw is exact.
    terms = (
        rows.log_weights(model.rvs_to_values[observed], given)
        if rows.recordings
        else log_terms(model, observed)[1]
    )
    used = 1.0 if rows.form == FULL else np.eye(given.errors.type.shape[-1])
    outputs = [terms, given.weights, given.means, used * given.covariances, *means, scale]
    return pytensor.function(
        model.value_vars, model.replace_rvs_by_values(outputs), mode=mode, on_unused_input="ignore"
    )


def _writer(model: pm.Model, drawn: dict[str, Tensor]) -> Any:
    """A function from the drawn values and PyMC's point to those values in PyMC's coordinates."""
    new = {each: each.type() for each in drawn.values()}
    raw = []
    for variable, value in new.items():
        # The means' coordinates follow the covariances, which may be new too.
        inputs = [new.get(uncopied(each), each) for each in parameters_of(variable)]
        transform = model.rvs_to_transforms[variable]
        raw.append(value if transform is None else transform.forward(value, *inputs))
    raw = model.replace_rvs_by_values(raw)
    function = pytensor.function([*new.values(), *model.value_vars], raw, on_unused_input="ignore")
    function.trust_input = True
    return function

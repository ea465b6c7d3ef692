"""A piece of a graph and its gradient, each as one node that calls a ready-made function."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, graph_replace
from pytensor.graph.rewriting.basic import WalkingGraphRewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, register_funcify_and_cache_key

from bayesmix.core.compiled import announce_compile

Tensor = Any


@dataclass(frozen=True)
class Fused:
    """Call it on tensors for a list of results, of which the first has a gradient.

    Attributes
    ----------
    function : the name of a kernel in `kernels`, or a Python function of the same form
    graph : the same results on tensors, which serve for JAX and for second derivatives; or None
    shapes : the results' shapes, from those of the arguments
    n_varying : how many leading arguments have a gradient
    """

    function: str | Callable[..., Sequence[np.ndarray]]
    graph: Callable[..., list[Tensor]] | None
    shapes: Callable[..., list[Any]]
    n_varying: int

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        tensors = [pt.as_tensor(each).astype("float64") for each in arguments]
        rank = len(self.shapes(*(each.type.shape for each in tensors))[0])
        return _Call(self, False)(*tensors, pt.constant(np.zeros((0,) * rank)))[: -self.n_varying]

    def load(self) -> Any:
        if not isinstance(self.function, str):
            return self.function
        return getattr(_kernels(), self.function)


@cache
def _kernels() -> Any:
    with announce_compile("the PyMC models' matrix algebra"):
        return import_module("bayesmix.models.symbolic.kernels")


class _Call(Op):
    """Its last input is the upstream gradient, which only a `backward` call uses."""

    __props__ = ("fused", "backward")

    def __init__(self, fused: Fused, backward: bool) -> None:
        self.fused, self.backward = fused, backward

    def __str__(self) -> str:
        name = self.fused.function if isinstance(self.fused.function, str) else "rows in intervals"
        return name + " gradient" * self.backward

    def _shapes(self, shapes: Sequence[Any]) -> list[Any]:
        return [*self.fused.shapes(*shapes[:-1]), *shapes[: self.fused.n_varying]]

    def make_node(self, *inputs: Tensor) -> Apply:
        shapes = self._shapes([each.type.shape for each in inputs])
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def infer_shape(self, *context: Any) -> list[Any]:
        return self._shapes(context[-1])

    def perform(self, node: Apply, inputs: list[np.ndarray], storage: list[list[Any]]) -> None:
        for cell, value in zip(storage, self.fused.load()(*inputs), strict=True):
            cell[0] = value

    def as_graph(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self.fused.graph is None:
            raise NotImplementedError(
                f"{self} has a first derivative only, and runs on neither JAX nor a GPU."
            )
        varying = [each.copy() for each in inputs[: self.fused.n_varying]]
        results = self.fused.graph(*varying, *inputs[len(varying) : -1])
        if not self.backward:
            return [*results, *varying]
        return [*results, *pt.grad(None, varying, known_grads={results[0]: inputs[-1]})]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], upstream: Sequence[Tensor]
    ) -> list[Tensor]:
        used = {at: each for at, each in enumerate(upstream) if not isinstance(each.type, DisconnectedType)}
        n_varying = self.fused.n_varying
        if self.backward or list(used) != [0]:
            free = [each.type() for each in inputs]
            graph = self.as_graph(free)
            known = {graph[at]: each for at, each in used.items()}
            return graph_replace(
                pt.grad(None, free, known_grads=known, disconnected_inputs="ignore"),
                dict(zip(free, inputs, strict=True)),
                strict=False,
            )
        gradients = _Call(self.fused, True)(*inputs[:-1], used[0].astype("float64"))[-n_varying:]
        return gradients + [
            grad_not_implemented(self, at, inputs[at]) for at in range(n_varying, len(inputs))
        ]

    if not hasattr(Op, "pullback"):
        L_op = pullback  # its name before PyTensor 3


@register_funcify_and_cache_key(_Call)
def _for_numba(op: _Call, node: Apply, **options: Any) -> tuple[Any, str | None]:
    if isinstance(op.fused.function, str):
        # A kernel's name ends in a digest of its source.
        return op.fused.load(), op.fused.load().py_func.__qualname__
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return generate_fallback_impl(op, node), None


@node_rewriter([_Call])
def unfuse(graph: Any, node: Apply) -> list[Tensor] | None:
    if node.op.fused.graph is None:
        return None
    results = node.op.as_graph(node.inputs)
    return [old.type.filter_variable(new) for old, new in zip(node.outputs, results, strict=True)]


if "bayesmix_unfuse" not in optdb:
    optdb.register("bayesmix_unfuse", WalkingGraphRewriter(unfuse), "jax", "mlx", "pytorch", position=-1)

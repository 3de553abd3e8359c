"""An LSTM over one segment of its steps, as a layer."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from ...generated.records import Sequences
from ..dtypes import INT64, ElementType
from ..forms import Form
from ..plan import Planner
from ..planning.layers.crews import GATES
from ..planning.layers.cudnn_lstm import Setup, add_library_lstm, add_library_lstm_gradients
from ..planning.layers.lstm import Route, Weights, add_lstm, add_lstm_gradients
from ..planning.layers.tensors import Tensor
from ..shapes import ceil_div
from .layer import Layer
from .lstm_dense import DenseWeights
from .lstm_sparse import SPARSE_ROLES, SparseWeights
from .roles import Role
from .work import Call, Work


class Segment(NamedTuple):
    """All that a call's plan depends on, besides forms. `sparse` is None for dense weights."""

    sizes: Sequences
    inputs: int
    return_sequences: bool
    by_library: bool
    route: Route
    through: ElementType | None = None
    sparse: tuple[tuple[Any, ...], bool] | None = None

    def weights(self, call: Call, planner: Planner, t: dict[str, Any], backward: bool) -> Weights:
        if self.sparse:
            return SparseWeights(planner, t, *self.sparse)
        return DenseWeights(planner, t["w"], self.inputs, backward, call.impl)

    def held_as(self, call: Call) -> ElementType | None:
        """The work's `through`."""
        return self.through or call.widened(bool(self.sparse))

    def setup(self, call: Call, training: bool) -> Setup:
        return Setup.of(call.name, call.context, call.element, self.sizes, self.inputs, training)

    def cache(self, call: Call) -> dict[str, Form]:
        """What training keeps."""
        samples, steps, units = self.sizes[:3]
        if self.by_library:
            words = ceil_div(self.setup(call, True).reserve_bytes + 1, INT64.size)
            return {
                "gates": call.result((words,), INT64),
                "states": call.result((steps, samples, units)),
            }
        shapes = {"gates": (samples, steps, GATES * units), "states": (samples, steps, 2 * units)}
        return {label: call.result(shape) for label, shape in shapes.items()}

    def with_steps(self, t: dict[str, Any]) -> dict[str, Any]:
        """Sequences that came flat get an axis for their steps."""

        def unflattened(x: Tensor) -> Tensor:
            width, (sample, step) = x.shape[1] // self.sizes.steps, x.strides
            return x.laid_out((x.shape[0], self.sizes.steps, width), (sample, step * width, step))

        flat = [one for one in ("x", "dx", "out", "dout") if t.get(one) and len(t[one].shape) == 2]
        return (
            t | {label: unflattened(t[label]) for label in flat} | {"b": t["b"] and _flat(t["b"])}
        )


def _flat(b: Tensor) -> Tensor:
    """A bias may be a row."""
    return b.picked([len(b.shape) - 1])


def _forward(call: Call, segment: Segment, training: bool) -> Work:
    sizes = segment.sizes
    state, sequence = call.result((sizes.samples, sizes.units)), (sizes.steps, sizes.units)
    out = (sizes.samples, *(sequence if len(call.shape("x")) == 3 else [sizes.steps * sizes.units]))
    results = {"out": call.result(out)} if segment.return_sequences else {"last": state}
    results |= {"h": state, "c": state} | (segment.cache(call) if training else {})

    def add(planner: Planner, t: dict[str, Any]) -> None:
        t = segment.with_steps(t)
        if segment.by_library:
            add_library_lstm(planner, t, sizes, segment.setup(call, training))
        else:
            add_lstm(planner, t, segment.weights(call, planner, t, False), sizes, segment.route)

    return Work(results, add, through=segment.held_as(call))


def _backward(call: Call, segment: Segment) -> Work:
    sizes = segment.sizes
    state = call.result((sizes.samples, sizes.units))
    results = {
        "dx": call.result(call.shape("x")),
        "dw": call.result(call.shape("indices" if segment.sparse else "w")),
        "db": call.result(call.shape("b") if "b" in call.forms else (GATES * sizes.units,)),
        "dh0": state,
        "dc0": state,
    }

    def add(planner: Planner, t: dict[str, Any]) -> None:
        t = segment.with_steps(t) | {"db": _flat(t["db"])}
        if segment.by_library:
            add_library_lstm_gradients(planner, t, sizes, segment.setup(call, True))
        else:
            add_lstm_gradients(
                planner, t, segment.weights(call, planner, t, True), sizes, segment.route
            )

    return Work(results, add, through=segment.held_as(call))


def _roles(is_sparse: bool, *more: str) -> dict[str, Role]:
    roles = {"x": Role.DATA} | dict.fromkeys(("b", "h0", "c0", *more), Role.OPTIONAL)
    return roles | {"lengths": Role.LENGTHS} | (SPARSE_ROLES if is_sparse else {"w": Role.DATA})


@cache
def forward_layer(name: str, is_sparse: bool, training: bool) -> Layer:
    return Layer(name, _forward, _roles(is_sparse), results=5 if training else 3)


@cache
def backward_layer(is_sparse: bool) -> Layer:
    roles = _roles(is_sparse, "dout", "dlast", "dh", "dc")
    return Layer(
        "lstm_backward", _backward, roles | dict.fromkeys(("gates", "states"), Role.INTERNAL), 5
    )

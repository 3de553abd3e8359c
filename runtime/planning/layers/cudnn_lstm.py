"""The LSTM by cuDNN, which wants sequences step by step and weights in a layout of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from ....generated.binding import Owner
from ....generated.records import Sequences
from ...context import Context
from ...dtypes import INT32, ElementType
from ...handles import wrappers
from ...launch import Address
from ...plan import Planner
from ..copies import add_copy, add_fill
from ..matrices import add_outcome
from .crews import GATES
from .cudnn import call, descriptor_cache
from .lstm_steps import at_step
from .tensors import (
    Tensor,
    add_constant,
    compact,
    copy_of,
    new_tensor,
    overwriting,
    require_countable,
)

# An address from which cuDNN counts when it says where a weight lies.
_ANY_ADDRESS = 1 << 20
# cuDNN's numbers for our gates i, f, o, g, in two pairs that each lie at one distance.
_GATE_PAIRS = ((0, 1), (3, 2))


@descriptor_cache
def _layer_descriptor(element: ElementType, inputs: int, units: int) -> Owner:
    c = wrappers("cudnn")
    descriptor: Owner = c.create_rnn_descriptor()
    kind = (c.RNN_ALGO_STANDARD, c.LSTM, c.RNN_SINGLE_INP_BIAS, c.UNIDIRECTIONAL, c.LINEAR_INPUT)
    math = c.FMA_MATH if element is element.compute else c.TENSOR_OP_MATH
    own = wrappers("cudnn", element)
    own.set_rnn_descriptor_v8(descriptor, *kind, math, inputs, units, units, 1, 0, 0)
    return descriptor


@descriptor_cache
def _data_descriptor(element: ElementType, samples: int, steps: int, width: int) -> Owner:
    common = wrappers("cudnn")
    descriptor: Owner = common.create_rnn_data_descriptor()
    layout = (common.RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, steps, samples, width, [steps] * samples)
    wrappers("cudnn", element).set_rnn_data_descriptor(descriptor, *layout, 0)
    return descriptor


@descriptor_cache
def _state_descriptor(element: ElementType, samples: int, units: int) -> Owner:
    descriptor: Owner = wrappers("cudnn").create_tensor_descriptor()
    layout = ((1, samples, units), (samples * units, units, 1))
    wrappers("cudnn", element).set_tensor_nd_descriptor(descriptor, 3, *layout)
    return descriptor


class Setup(NamedTuple):
    """The descriptors of a call, and the bytes of cuDNN's three spaces."""

    layer: Owner
    x: Owner
    y: Owner
    state: Owner
    mode: int
    weight_bytes: int
    work_bytes: int
    reserve_bytes: int

    @classmethod
    def of(
        cls,
        name: str,
        context: Context,
        element: ElementType,
        sizes: Sequences,
        inputs: int,
        training: bool,
    ) -> Setup:
        samples, steps, units = sizes[:3]
        require_countable(name, "a segment", samples * steps * max(GATES * units, inputs))
        with context.lock:
            common, handles = wrappers("cudnn"), context.handles
            handles.require(name, "cudnn")
            layer = _layer_descriptor(element, inputs, units)
            x, y = (_data_descriptor(element, samples, steps, width) for width in (inputs, units))
            mode = common.FWD_MODE_TRAINING if training else common.FWD_MODE_INFERENCE
            weights = handles.run("cudnn", common.get_rnn_weight_space_size, layer)
            work, reserve = handles.run("cudnn", common.get_rnn_temp_space_sizes, layer, mode, x)
        return cls(
            layer, x, y, _state_descriptor(element, samples, units), mode, weights, work, reserve
        )


def _matching(
    planner: Planner, setup: Setup, space: Tensor, w: Tensor, b: Tensor | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Parts of w and b, each with the same cells in cuDNN's space."""
    common, units, size = wrappers("cudnn"), w.shape[1] // GATES, w.element.size
    inputs, (row, column) = w.shape[0] - units, w.strides

    def offsets(number: int) -> list[int]:
        with common.create_tensor_descriptor() as matrix, common.create_tensor_descriptor() as bias:
            where = (setup.layer, 0, setup.weight_bytes, _ANY_ADDRESS, number, matrix, bias)
            found = planner.context.handles.run("cudnn", common.get_rnn_weight_params, *where)
        return [(address - _ANY_ADDRESS) // size for address in found]

    def part(x: Tensor, cells: int, shape: tuple[int, ...], *strides: int) -> Tensor:
        return x.moved(cells).laid_out(shape, strides)

    for pair, numbers in enumerate(_GATE_PAIRS):
        for top, height, shift in ((0, inputs, 0), (inputs, units, GATES)):
            (first, bias), (second, next_bias) = (offsets(number + shift) for number in numbers)
            shape, corner = (2, units, height), top * row + 2 * pair * units * column
            yield (
                part(w, corner, shape, units * column, column, row),
                part(space, first, shape, second - first, height, 1),
            )
            if b and not shift:
                step = b.strides[-1]
                ours = part(b, 2 * pair * units * step, shape[:2], units * step, step)
                yield ours, part(space, bias, shape[:2], next_bias - bias, 1)


def _packed(planner: Planner, setup: Setup, w: Tensor, b: Tensor | None) -> Tensor:
    space = new_tensor(planner, w.element, (setup.weight_bytes // w.element.size,))
    if b is None:
        add_constant(planner, space)
    for ours, theirs in planner.abreast(_matching(planner, setup, space, w, b)):
        add_copy(planner, ours.shape, ours.region, theirs.region)
    return space


def _by_turns(x: Tensor, sizes: Sequences) -> Tensor:
    """As (T, N, width), in the order in which the steps are taken."""
    x = x.picked([1, 0, 2])
    if not sizes.reverse:
        return x
    last = x.moved((sizes.steps - 1) * x.strides[0])
    return last.laid_out(x.shape, (-x.strides[0], *x.strides[1:]))


def _lengths(planner: Planner, sizes: Sequences) -> Address:
    lengths = planner.scratch(INT32, sizes.samples)
    add_fill(planner, lengths, sizes.samples, sizes.steps)
    return lengths


def _addresses(planner: Planner, t: Mapping[str, Any], *labels: str) -> list[Address | int]:
    return [compact(planner, t[label]).address if t.get(label) else 0 for label in labels]


def add_library_lstm(
    planner: Planner, t: Mapping[str, Any], sizes: Sequences, setup: Setup
) -> None:
    """In training, `gates` is cuDNN's reserve space and `states` its output."""
    x, weights = compact(planner, _by_turns(t["x"], sizes)), _packed(planner, setup, t["w"], t["b"])
    y = t.get("states") or new_tensor(planner, x.element, (*x.shape[:2], sizes.units))
    h0, c0, reserve = _addresses(planner, t, "h0", "c0", "gates")
    with ExitStack() as stack:
        h, c = (stack.enter_context(overwriting(planner, t[label])) for label in "hc")
        call(
            planner,
            "rnn_forward",
            x.element,
            *(
                setup.layer,
                setup.mode,
                _lengths(planner, sizes),
                setup.x,
                x.address,
                setup.y,
                y.address,
            ),
            *(setup.state, h0, h.address, setup.state, c0, c.address),
            *(setup.weight_bytes, weights.address),
            *(setup.work_bytes, planner.scratch_bytes(setup.work_bytes + 1)),
            *(setup.reserve_bytes, reserve),
        )
        source, target = (y, _by_turns(t["out"], sizes)) if "out" in t else (h, t["last"])
        add_copy(planner, source.shape, source.region, target.region)


def add_library_lstm_gradients(
    planner: Planner, t: Mapping[str, Any], sizes: Sequences, setup: Setup
) -> None:
    x, weights = compact(planner, _by_turns(t["x"], sizes)), _packed(planner, setup, t["w"], t["b"])
    y, element, lengths = t["states"], x.element, _lengths(planner, sizes)
    if t["dout"]:
        dy = compact(planner, _by_turns(t["dout"], sizes))
    else:
        add_constant(planner, dy := new_tensor(planner, element, y.shape))
        if t["dlast"]:
            final = at_step(dy.picked([1, 0, 2]), sizes.steps - 1)
            add_copy(planner, final.shape, t["dlast"].region, final.region)
    h0, c0, dh, dc = _addresses(planner, t, "h0", "c0", "dh", "dc")
    # cuDNN changes the reserve space, and the caller may use it again.
    spaces = (setup.work_bytes, planner.scratch_bytes(setup.work_bytes + 1))
    spaces += (setup.reserve_bytes, copy_of(planner, t["gates"]).address)  # type: ignore[assignment]
    with ExitStack() as stack:
        dx, dh0, dc0 = (
            stack.enter_context(overwriting(planner, one))
            for one in (_by_turns(t["dx"], sizes), t["dh0"], t["dc0"])
        )
        call(
            planner,
            "rnn_backward_data_v8",
            element,
            *(setup.layer, lengths, setup.y, y.address, dy.address, setup.x, dx.address),
            *(setup.state, h0, dh, dh0.address, setup.state, c0, dc, dc0.address),
            *(setup.weight_bytes, weights.address, *spaces),
        )
    add_constant(planner, weights)
    call(
        planner,
        "rnn_backward_weights_v8",
        element,
        *(setup.layer, wrappers("cudnn").WGRAD_MODE_ADD, lengths, setup.x, x.address),
        *(setup.state, h0, setup.y, y.address, setup.weight_bytes, weights.address, *spaces),
    )
    for ours, theirs in planner.abreast(_matching(planner, setup, weights, t["dw"], t["db"])):
        add_outcome(planner, ours.shape, theirs.region, ours.outcome)

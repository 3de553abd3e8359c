"""An LSTM's checked arguments, and what follows from them: its route and its segments."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from ...generated.binding import LibraryError
from ...generated.records import PACKET_BYTES, Sequences
from ..array import Array
from ..context import Context
from ..csr import CsrMatrix
from ..dtypes import FLOAT32, FLOAT64, ElementType
from ..operations.operands import shared_context
from ..planning.layers.crews import GATES, best_arrangement
from ..planning.layers.lstm import beats_launches, step_multiplications
from ..shapes import Shape
from .layer import plan_key
from .lstm_dense import takes_few_rows
from .lstm_segment import Segment
from .roles import Role, deciding_type, is_sparse, on_device
from .sparse_arguments import checked_csr

_ROUTES = ("stepwise", "persistent")
IMPLS = (None, "kernel", "library", *_ROUTES)
# From this many multiplications in a step on, the stepwise route keeps the card busy and beats
# cuDNN. 16-bit tensor cores need more, where they can take whole packets.
STEPWISE_FROM, NARROW_STEPWISE_FROM = 1 << 27, 1 << 30
# Fewer samples, if there are several, take cuBLAS as long as this many.
_TILE_ROWS = 32
# From this many units on, our float32 tiles beat cuDNN's products at any size of a step.
_LEAST_TILED_UNITS = 512
# From this many on, in inference and in training, float64 tensor cores repay the conversions, if w
# meets enough rows.
FLOAT64_FROM, _LEAST_FLOAT64_ROWS, _COPIES_OF_W = (1 << 29, 1 << 26), 2048, 2
# A step keeps its gates and its two states. Its gradient needs the gates' too.
_KEPT, _IN_BACKWARD = GATES + 2, 2 * GATES + 2
_KEPT_SHARE = 4
# Fewer steps, by the size of a cell, do not repay the repacking of the weights. cuDNN refuses more.
_LEAST_LIBRARY_STEPS, _MOST_LIBRARY_STEPS = {2: 13, 4: 13, 8: 40}, 65535
_WITH_NO_BFLOAT16 = "sm_75"
_ROLES = {"x": Role.DATA, "w": Role.DATA, "lengths": Role.LENGTHS} | dict.fromkeys(
    ("b", "h0", "c0", "dout", "dh", "dc"), Role.OPTIONAL
)


class Problem(NamedTuple):
    """`keeps` says whether the cache of all segments fits, or each must be computed again."""

    whole: Segment
    element: ElementType
    segment_steps: int
    keeps: bool

    def segments(self) -> list[Segment]:
        """In the order of the forward pass."""
        sizes = self.whole.sizes
        ranges = (
            range(sizes.steps)[one:][: self.segment_steps]
            for one in range(0, sizes.steps, self.segment_steps)
        )
        cut = (sizes._replace(steps=len(one), first_step=one.start) for one in ranges)
        return [self.whole._replace(sizes=one) for one in cut][:: -1 if sizes.reverse else 1]


def posed(
    name: str,
    given: dict[str, Any],
    return_sequences: bool,
    reverse: bool,
    training: bool,
    impl: Any,
) -> tuple[Problem, dict[str, Any]]:
    """With the operands on the device."""
    x, options = given["x"], (name, bool(return_sequences), bool(reverse), bool(training), impl)
    if impl not in IMPLS:
        raise ValueError(f"{name}: impl must be one of {IMPLS}, not {impl!r}")
    known = type(x) is Array and x._form.plans.get(plan_key(given.values(), (), *options))
    if known:
        return known, given
    context, w = shared_context(name, given.values()), given["w"]
    matrix = checked_csr(name, "w", w, *given.values()) if is_sparse(w) else None
    values = on_device(
        name, _ROLES, given | ({"w": matrix._stored.values} if matrix is not None else {}), context
    )
    forms = {label: one._form for label, one in values.items() if one is not None}
    shapes = {label: form.shape for label, form in forms.items()}
    if matrix is not None:
        values["w"], shapes["w"] = matrix, matrix.shape
    sizes, inputs = _sizes(name, shapes, bool(return_sequences), bool(reverse))
    element = deciding_type(_ROLES, forms, context)
    may_choose = impl is None and matrix is None and sizes.samples > 0
    is_free = may_choose and not _suits_chip(context, element, sizes)
    by_library = _asks_for_library(name, values, sizes, impl) or (
        is_free and not training and _suits_library(context, element, sizes, values)
    )
    is_widened = (
        is_free and not by_library and _gains_by_float64(context, element, sizes, values, training)
    )
    route, through = impl if impl in _ROUTES else None, FLOAT64 if is_widened else None
    whole = Segment(sizes, inputs, bool(return_sequences), by_library, route, through)
    problem = Problem(whole, element, *_segmenting(context, element, whole, training))
    if matrix is None:
        context.plans.keep(plan_key(values.values(), (), *options), problem)
    return problem, values


def _sizes(
    name: str, shapes: dict[str, Shape], return_sequences: bool, reverse: bool
) -> tuple[Sequences, int]:
    x, w = shapes["x"], shapes["w"]
    if len(w) != 2 or w[1] % GATES or not 0 < w[1] // GATES < w[0]:
        raise ValueError(f"{name}: w must be (inputs + units, 4 * units), not {w}")
    units = w[1] // GATES
    inputs = w[0] - units
    if len(x) not in (2, 3) or (x[2] != inputs if len(x) == 3 else x[1] % inputs) or not x[1]:
        raise ValueError(
            f"{name}: x of shape {x} is not one or more steps of the {inputs} inputs "
            f"that w of shape {w} takes"
        )
    samples, steps = x[0], prod(x[1:]) // inputs
    state = (samples, units)
    sequence = (samples, steps, units) if len(x) == 3 else (samples, steps * units)
    wanted: dict[str, Shape] = dict.fromkeys(("h0", "c0", "dh", "dc"), state) | {
        "lengths": (samples,)
    }
    wanted["dout"] = sequence if return_sequences else state
    wanted["b"] = (1, w[1]) if len(shapes.get("b", ())) == 2 else w[1:]
    for label, shape in wanted.items():
        if shapes.get(label, shape) != shape:
            raise ValueError(
                f"{name}: {label} has shape {shapes[label]}, but x of shape {x} "
                f"with w of shape {w} needs {shape}"
            )
    return Sequences(samples, steps, units, 0, steps, reverse), inputs


def _gains_by_float64(
    context: Context, element: ElementType, sizes: Sequences, values: dict[str, Any], training: bool
) -> bool:
    """Whether the time is that of large float32 products, and the wider copies have room."""
    return (
        context.device.favours_float64
        and element is FLOAT32
        and step_multiplications(sizes) >= FLOAT64_FROM[bool(training)]
        and not takes_few_rows(context, element, sizes)
        and sizes.samples * sizes.steps >= _LEAST_FLOAT64_ROWS
        and _COPIES_OF_W * values["w"].size * FLOAT64.size <= context.workspace_bytes
        and context.handles.has("cublas")
    )


def _suits_chip(context: Context, element: ElementType, sizes: Sequences) -> bool:
    on_chip = best_arrangement(context, element, sizes.samples, sizes.units, backward=False)
    return beats_launches(on_chip, sizes, backward=False)


def _asks_for_library(name: str, values: dict[str, Any], sizes: Sequences, impl: Any) -> bool:
    if impl != "library":
        return False
    if values["lengths"] is not None or isinstance(values["w"], CsrMatrix):
        raise LibraryError(f'{name}: cuDNN cannot do lengths or CSR weights. Use impl="kernel".')
    return sizes.samples > 0


def _suits_library(
    context: Context, element: ElementType, sizes: Sequences, values: dict[str, Any]
) -> bool:
    """For inference: cuDNN's gradients of the weights are slower than our single products."""
    is_quick = element.size == 2 and sizes.units * 2 % PACKET_BYTES == 0
    tiled = sizes._replace(samples=max(sizes.samples, _TILE_ROWS)) if sizes.samples > 1 else sizes
    return (
        values["lengths"] is None
        and (element.suffix, context.device.architecture) != ("b", _WITH_NO_BFLOAT16)
        and sizes.steps >= _LEAST_LIBRARY_STEPS[element.size]
        and step_multiplications(tiled) < (NARROW_STEPWISE_FROM if is_quick else STEPWISE_FROM)
        and not (element is FLOAT32 and sizes.units >= _LEAST_TILED_UNITS and sizes.samples > 1)
        and not takes_few_rows(context, element, sizes)
        and context.handles.has("cudnn")
    )


def _segmenting(
    context: Context, element: ElementType, whole: Segment, training: bool
) -> tuple[int, bool]:
    samples, steps, units = whole.sizes[:3]
    unit_bytes = max(samples, 1) * units * element.compute.size
    keeps = not training or steps * _KEPT * unit_bytes <= context.memory.store.limit // _KEPT_SHARE
    step_bytes = (GATES if keeps else _IN_BACKWARD) * unit_bytes
    if whole.through:
        # Sequences, their gradients and the cache all get wider copies.
        cells = (
            (_IN_BACKWARD + 1) * units + 2 * whole.inputs
            if training
            else (GATES + 1) * units + whole.inputs
        )
        step_bytes = samples * cells * whole.through.size
    by_memory = context.workspace_bytes // step_bytes
    by_cells = context.device.max_cells // (max(samples, 1) * max(GATES * units, whole.inputs))
    most = min(steps, _MOST_LIBRARY_STEPS) if whole.by_library else steps
    return min(max(min(by_memory, by_cells), 1), most), keeps

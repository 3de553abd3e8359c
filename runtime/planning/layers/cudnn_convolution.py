"""Convolutions by cuDNN, and the choice of their algorithms."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, NamedTuple

from ....generated.binding import LibraryError, Owner
from ...array import Array
from ...dtypes import ElementType
from ...forms import dense_form
from ...handles import wrappers
from ...plan import Planner
from ...shapes import Shape
from .cudnn import (
    UnsupportedError,
    at_least_4d,
    call,
    described,
    descriptor_cache,
    symmetric_2d,
    written,
)
from .tensors import Tensor, compact
from .windows import Windows

# Of each direction: where the filter stands among the two inputs and the result, and the algorithms
# that add up plain products in a fixed order. Those that transform lose digits and spread NaN.
_DIRECTIONS = {
    "forward": (1, ("FWD_ALGO_IMPLICIT_GEMM", "FWD_ALGO_IMPLICIT_PRECOMP_GEMM", "FWD_ALGO_GEMM")),
    "backward_data": (0, ("BWD_DATA_ALGO_1",)),
    "backward_filter": (2, ("BWD_FILTER_ALGO_1",)),
}
_CHANNELS_LAST = (0, 2, 3, 1)


class Choice(NamedTuple):
    algorithm: int
    math: int
    workspace: int


@descriptor_cache
def _filter_descriptor(element: ElementType, shape: Shape, channels_last: bool) -> Owner:
    common, shape = wrappers("cudnn"), at_least_4d(shape)
    descriptor: Owner = common.create_filter_descriptor()
    own = wrappers("cudnn", element)
    layout = common.TENSOR_NHWC if channels_last else common.TENSOR_NCHW
    own.set_filter_nd_descriptor(descriptor, layout, len(shape), shape)
    return descriptor


@descriptor_cache
def _convolution_descriptor(
    element: ElementType, windows: Windows, groups: int, math: int
) -> Owner:
    common = wrappers("cudnn")
    descriptor: Owner = common.create_convolution_descriptor()
    settings = zip(*((span.before, span.stride, span.dilation) for span in windows), strict=True)
    wrappers("cudnn", element).set_convolution_nd_descriptor(
        descriptor, len(windows), *settings, common.CROSS_CORRELATION
    )
    common.set_convolution_group_count(descriptor, groups)
    common.set_convolution_math_type(descriptor, math)
    return descriptor


class _Problem(NamedTuple):
    """`shapes` are those of the two inputs and the result."""

    direction: str
    element: ElementType
    shapes: tuple[Shape, ...]
    windows: Windows
    groups: int
    order: Shape | None

    def convolution(self, math: int) -> Owner:
        return _convolution_descriptor(self.element, self.windows, self.groups, math)

    def function(self, pattern: str) -> Any:
        return getattr(wrappers("cudnn"), pattern.format(f"convolution_{self.direction}"))


def library_order(element: ElementType, shape: Shape, strides: Shape) -> Shape | None:
    """How cuDNN gets all tensors, from the layout of some images. None is C order.

    Its 16-bit kernels want the channels last, so images that have them there are spared two copies.
    """
    suits = element is not element.compute and len(shape) == len(_CHANNELS_LAST)
    return _CHANNELS_LAST if suits and shape[1] > 1 and strides[1] == 1 < strides[3] else None


def add_library_convolution(
    planner: Planner,
    direction: str,
    first: Tensor,
    second: Tensor,
    windows: Windows,
    groups: int,
    out: Tensor,
) -> None:
    """The tensors come in cuDNN's order: (x, w, y), (w, dy, dx) or (x, dy, dw)."""
    shapes, element = (first.shape, second.shape, out.shape), out.element
    place = _DIRECTIONS[direction][0]
    order = library_order(element, *(second if place == 0 else first).layout)
    problem = _Problem(direction, element, shapes, symmetric_2d(planner, windows), groups, order)
    *inputs, output = (one.picked(order) if order else one for one in (first, second, out))
    pairs = [
        described(planner, compact(planner, one), shape, order)
        for one, shape in zip(inputs, shapes, strict=False)
    ]
    with written(planner, output, out.shape, order) as (beta, *result):
        descriptors, addresses = map(list, zip(*pairs, result, strict=True))
        descriptors[place] = _filter_descriptor(element, shapes[place], bool(order))
        room = planner.context.workspace_bytes - planner.scratch_so_far
        choices = _ranked(planner, problem, descriptors)
        # If none fits, the least wasteful one tells the caller how far to cut the batch.
        choice = next(
            (one for one in choices if one.workspace <= room),
            min(choices, key=lambda one: one.workspace),
        )
        call(
            planner,
            f"convolution_{direction}",
            element,
            *(1.0, descriptors[0], addresses[0], descriptors[1], addresses[1]),
            *(problem.convolution(choice.math), choice.algorithm),
            *(planner.scratch_bytes(max(choice.workspace, 1)), choice.workspace),
            *(beta, descriptors[2], addresses[2]),
        )


def _ranked(planner: Planner, problem: _Problem, descriptors: list[Any]) -> list[Choice]:
    """The algorithms that may be used, best first. Each shape is asked about once."""
    context, key = planner.context, ("cudnn", problem)
    if key not in context.plans:
        context.plans.keep(key, _search(planner, problem, descriptors))
    choices: list[Choice] = context.plans[key]
    if not choices:
        raise UnsupportedError(planner, f"this {problem.element} case in a repeatable way")
    return choices


def _search(planner: Planner, problem: _Problem, descriptors: list[Any]) -> list[Choice]:
    common, handles = wrappers("cudnn"), planner.context.handles
    is_narrow = problem.element is not problem.element.compute
    # In float32, anything but FMA_MATH allows TF32.
    plain = common.TENSOR_OP_MATH if is_narrow else common.FMA_MATH
    allowed = [getattr(common, f"CONVOLUTION_{one}") for one in _DIRECTIONS[problem.direction][1]]
    found = (common.AlgorithmPerformance * (2 * common.CONVOLUTION_FWD_ALGO_COUNT))()

    def ask(pattern: str, math: int, *arguments: Any) -> Any:
        given = (*descriptors[:2], problem.convolution(math), descriptors[2], *arguments)
        return handles.run("cudnn", problem.function(pattern), *given)

    def usable(count: int) -> list[Choice]:
        choices = []
        for one in found[:count]:
            if one.status or one.algo not in allowed or one.determinism != common.DETERMINISTIC:
                continue
            if is_narrow or one.mathType in (plain, common.DEFAULT_MATH):
                math = one.mathType if is_narrow else plain
                try:
                    workspace = ask("get_{}_workspace_size", math, one.algo)
                except LibraryError:
                    continue
                choices.append(Choice(one.algo, math, workspace))
        return choices

    try:
        choices = usable(ask("get_{}_algorithm", plain, len(found), found))
    except LibraryError:
        return []
    if planner.context.timed_search and len(choices) > 1:
        return usable(_timed(planner, problem, descriptors, plain, found, choices)) or choices
    return choices


def _timed(
    planner: Planner,
    problem: _Problem,
    descriptors: list[Any],
    math: int,
    found: Any,
    choices: list[Choice],
) -> int:
    """cuDNN's search overwrites its output, so it runs on memory of its own."""
    context, element = planner.context, problem.element
    room = min(max(one.workspace for one in choices), context.workspace_bytes)
    sizes = [element.size * prod(shape) for shape in problem.shapes]
    with context.memory.unrecorded(), context.memory.using(()) as new_buffer:
        arrays = [
            Array(dense_form(context, element, ()), new_buffer(n)) for n in (*sizes, room + 1)
        ]
        first, second, result, workspace = (one._buffer.address for one in arrays)
        for address, size in zip((first, second), sizes, strict=False):
            context.device.fill(address, size, 0)
        arguments = (descriptors[0], first, descriptors[1], second, problem.convolution(math))
        results = (descriptors[2], result, len(found), found, workspace, room)
        search = partial(context.handles.run, "cudnn", problem.function("find_{}_algorithm_ex"))
        return int(context.device.call_apart(lambda: search(*arguments, *results)))

"""Launches of cellwise kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...generated.records import ACCESS_PACKETS, THREADS, Cells
from ..forms import Form
from ..launch import Operand
from ..loader import Signature
from ..plan import Planner
from ..shapes import Shape, broadcast_strides, ceil_div, memory_order, pick
from .regions import Region, Source, arrays_among, cut
from .traversal import traversals


def result_order(shape: Shape, forms: Iterable[Form]) -> Shape:
    """As in NumPy, a result is laid out like its full-sized operands if they agree, else in C."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    layouts = (broadcast_strides(form.shape, form.strides, len(shape)) for form in forms)
    orders = {memory_order(strides, axes) for strides in layouts if all(pick(strides, axes))}
    chosen = iter(orders.pop() if len(orders) == 1 else axes)
    return tuple(next(chosen) if size > 1 else axis for axis, size in enumerate(shape))


def cellwise_launches(
    planner: Planner, signature: Signature, shape: Shape, sources: Mapping[str, Source], out: Region
) -> Iterator[tuple[int, Cells, dict[str, Operand]]]:
    """Blocks, range and operands of each launch. Cells are visited in C order."""
    every = {**sources, "out": out}
    most_cells = planner.context.device.max_cells
    for piece in cut(shape, most_cells, arrays_among(every.values())):
        operands = {name: one.operand(piece, signature.lanes) for name, one in every.items()}
        cells = Cells(piece.size, operands["out"].map.access == ACCESS_PACKETS)
        blocks = ceil_div(piece.size, THREADS * signature.lanes * signature.packets)
        yield blocks, cells, operands


def add_cellwise(
    planner: Planner, signature: Signature, shape: Shape, sources: Mapping[str, Source], out: Region
) -> None:
    order = memory_order(out.strides)
    ordered = {name: one.broadcast(len(shape)).picked(order) for name, one in sources.items()}
    cache = planner.context.device.cache_bytes
    for part in traversals(pick(shape, order), ordered, out.picked(order), signature.lanes, cache):
        for blocks, cells, operands in cellwise_launches(planner, signature, *part):
            planner.launch(signature, blocks, cells=cells, **operands)

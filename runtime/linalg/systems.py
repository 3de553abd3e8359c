"""Square systems: scaled, solved, and judged to be regular or not. See conditioning.cuh."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...generated.records import MOST_ELIMINATED, MOST_THREADS, PROBES, THREADS, WARP, Scaling
from ..array import Array
from ..devices.base import Block
from ..dtypes import INT32
from ..forms import dense_form
from ..handles import wrappers
from ..launch import Address
from ..loader import BUILT_IN
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.blas import call_blas
from ..planning.matrices import Outcome, as_column, launch_limit, matrix_arguments
from ..planning.products import DECLARED_BYTES, Product
from ..planning.regions import Region, Uniform
from ..shapes import ceil_div
from .conditions import Solution, add_estimate, condition_cell, judged
from .dense import add_product
from .factorisations import require_addressable, workspace_for

# With more right-hand sides, a triangular system is quicker in many blocks.
_FEW_SIDES = 3 * MOST_THREADS // WARP - PROBES


class Method(NamedTuple):
    """The last four are those of `Scaling`."""

    impl: Impl = None
    triangular: bool = False
    unit_diagonal: bool = False
    rows: bool = True
    columns: bool = True


def solve_system(name: str, a: Array, b: Array, method: Method, lower: bool = False) -> Solution:
    """b is a vector or a matrix. A `lower` triangle is solved as the upper one that it reverses."""

    def build(planner: Planner, probes: Address) -> Address:
        element, size = a._form.element, len(a)
        matrix, right = (Region.given(planner, one._form) for one in (a, b))
        out = result = Region.new(planner, dense_form(a.context, element, b.shape))
        if b.ndim == 1:
            right, out = as_column(right), as_column(out)
        if lower:
            matrix = _reversed(_reversed(matrix, size, 0), size, 1)
            right, out = _reversed(right, size, 0), _reversed(out, size, 0)
        scaling = Scaling(b.size // size, size, *method[1:])
        given = matrix_arguments("a", matrix) | matrix_arguments("b", right) | {"probes": probes}
        if block := _small_block(planner, scaling, element.size, method.impl):
            given |= matrix_arguments("out", out) | {"condition": condition_cell(a.context)}
            planner.launch(
                BUILT_IN.signature("solve_small", element), 1, block, scaling=scaling, **given
            )
        else:
            _add_steps(planner, scaling, given, out, method.impl)
        return result.address

    return judged((name, method, lower, a._form, b._form), build, a, b)


def _small_block(planner: Planner, scaling: Scaling, cell_bytes: int, impl: Impl) -> Block | None:
    """The block of `solve_small`, if the system is for that kernel."""
    size, width = scaling.size, scaling.size + scaling.sides + PROBES
    if size > MOST_ELIMINATED or impl == "library":
        return None
    if scaling.triangular and scaling.sides > _FEW_SIDES:
        return None
    # Its warps take the columns.
    block = Block(min(max(width * WARP, THREADS), MOST_THREADS), size * (width + 2) * cell_bytes)
    return (
        block
        if block.shared_bytes <= planner.context.device.shared_bytes - DECLARED_BYTES
        else None
    )


def _add_steps(
    planner: Planner, scaling: Scaling, given: dict[str, Any], out: Region, impl: Impl
) -> None:
    element, size, cells = out.element, scaling.size, scaling.size * scaling.sides
    width = size + scaling.sides + PROBES
    system = Region(planner.scratch(element, size * width), element, (1, size), 0)
    scales, squares = (planner.scratch(element, size) for _ in range(2))

    def launch(kernel: str, threads: int, **arguments: object) -> None:
        blocks = launch_limit(planner, max(ceil_div(threads, THREADS), 1))
        planner.launch(BUILT_IN.signature(kernel, element), blocks, scaling=scaling, **arguments)

    launch("scale_rows", size * WARP, **given, system=system.address)
    launch("scale_columns", size * WARP, system=system.address, scales=scales, squares=squares)
    if not scaling.triangular:
        _add_elimination(planner, size, width, system, impl)
    _add_substitution(planner, size, width - size, system, impl)
    solved = system.moved(size * size)
    launch("unscale", cells, solved=solved.address, scales=scales, **matrix_arguments("out", out))
    add_estimate(planner, element, size, squares, solved.moved(cells).address)


def _reversed(x: Region, size: int, axis: int) -> Region:
    strides = tuple(-step if i == axis else step for i, step in enumerate(x.strides))
    return x.moved((size - 1) * x.strides[axis])._replace(strides=strides)


def _add_elimination(planner: Planner, size: int, width: int, system: Region, impl: Impl) -> None:
    """The right-hand sides are eliminated along with the matrix."""
    if impl == "kernel":
        raise ValueError(f'{planner.operation}: the system is past the limit of impl "kernel"')
    element = system.element
    require_addressable(planner.operation, size * width)
    workspace, _ = workspace_for(planner, element, "getrf", size, width, 0, size)
    pivots, info = planner.scratch(INT32, size), planner.scratch(INT32, 1)
    getrf = wrappers("cusolver", element).getrf
    planner.call("cusolver", getrf, size, width, system.address, size, workspace, pivots, info)


def _add_substitution(planner: Planner, size: int, sides: int, system: Region, impl: Impl) -> None:
    """From the bottom up: a block of rows is solved, and then taken out of those above it."""
    right = system.moved(size * size)
    if impl == "library":
        require_addressable(planner.operation, size * max(size, sides))
        blas, trsm = wrappers("cublas"), wrappers("cublas", system.element).trsm
        problem = (blas.SIDE_LEFT, blas.FILL_MODE_UPPER, blas.OP_N, blas.DIAG_NON_UNIT, size, sides)
        call_blas(planner, trsm, *problem, 1.0, system.address, size, right.address, size)
        return
    for first in reversed(range(0, size, THREADS)):
        rows, solved = min(size - first, THREADS), right.moved(first)
        planner.launch(
            BUILT_IN.signature("substitute", system.element),
            launch_limit(planner, sides),
            size=rows,
            sides=sides,
            pitch=size,
            a=system.moved(first * size + first).address,
            b=solved.address,
        )
        if first:
            above = Product((), first, rows, sides, system.moved(first * size), solved)
            add_product(planner, above, Outcome(right, Uniform(-1.0), accumulate=True), "kernel")

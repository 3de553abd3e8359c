"""A CSR matrix times a dense one by cuSPARSE, with the algorithms whose results repeat."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from ..handles import wrappers
from ..launch import Number
from ..plan import Planner
from .blas import add_scaled
from .copies import add_copy
from .library_matrices import LibraryMatrix, stored
from .matrices import Outcome, add_compact_copy, add_outcome, scratch_region
from .regions import Region, Uniform

# The size of a workspace depends on no address, but a descriptor must have one.
_ANY_ADDRESS = 256


def add_library_product(
    planner: Planner,
    sizes: tuple[int, int, int],
    width: int,
    given: Mapping[str, Region],
    outcome: Outcome,
) -> None:
    """`sizes` is the CSR matrix's rows, columns and stored values."""
    (rows, depth, _), x, handles = sizes, given["x"], planner.context.handles
    common, own = wrappers("cusparse"), wrappers("cusparse", x.element)
    handles.require(planner.operation, "cusparse")
    if width == 1 and x.strides[0] != 1:
        x = add_compact_copy(planner, (depth, 1), x)
    if width == 1 and outcome.out.strides[0] != 1 and rows > 1:
        product = scratch_region(planner, x.element, (rows, 1))
        add_library_product(planner, sizes, 1, {**given, "x": x}, Outcome(product))
        add_outcome(planner, (rows, 1), product, outcome)
        return
    b, plain = stored(planner, (depth, width), x), common.OPERATION_NON_TRANSPOSE

    def add(c: LibraryMatrix, alpha: Number | float, beta: float) -> None:
        order = common.ORDER_ROW if c.by_rows else common.ORDER_COL
        turns = b.by_rows != c.by_rows

        def call(
            function: Callable[..., int], handle: object, alpha: float, *addresses: int
        ) -> int:
            starts, indices, values, source, target, *workspace = addresses
            if width == 1:
                dense = own.create_dn_vec(depth, source), own.create_dn_vec(rows, target)
                operations, algorithm = [plain], common.SPMV_CSR_ALG2
            else:
                shape = (width, depth) if turns else (depth, width)
                dense = (
                    own.create_dn_mat(*shape, b.leading, source, order),
                    own.create_dn_mat(rows, width, c.leading, target, order),
                )
                operations = [plain, common.OPERATION_TRANSPOSE if turns else plain]
                algorithm = common.SPMM_CSR_ALG3
            with dense[0], dense[1], own.create_csr(*sizes, starts, indices, values) as a:
                problem = (*operations, alpha, a, dense[0], beta, dense[1], algorithm)
                return function(handle, *problem, *workspace)

        query, work = (
            (own.spmv_buffer_size, own.spmv) if width == 1 else (own.spmm_buffer_size, own.spmm)
        )
        size = handles.run("cusparse", partial(call, query), 1.0, *[_ANY_ADDRESS] * 5)
        if not beta:
            # The library does not promise to ignore a NaN that it multiplies by 0.
            strides = (c.leading, 1) if c.by_rows else (1, c.leading)
            add_copy(
                planner,
                (rows, width),
                Uniform(0.0),
                Region(c.address, x.element, strides, c.misalignment),
            )
        arrays = [given[name].address for name in ("starts", "indices", "values")]
        workspace = planner.scratch_bytes(size)
        planner.call(
            "cusparse", partial(call, work), alpha, *arrays, b.address, c.address, workspace
        )

    add_scaled(planner, (rows, width), outcome, add)

"""A product and its bias in one call of cuBLASLt, which takes cuBLAS's handle."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import Any

from ...generated.binding import LibraryError, Owner
from ...generated.records import PACKET_BYTES
from ..handles import wrappers
from ..plan import Planner
from .blas import LibraryMatrix, is_addressable, stored, stored_as_is, workspace_bytes
from .matrices import add_compact_copy, has_packets
from .products import Product
from .regions import Region

# The types of attributes.
_U32, _U64 = ctypes.c_uint32 * 1, ctypes.c_uint64 * 1


def try_biased_gemm(planner: Planner, product: Product, bias: Region, out: Region) -> bool:
    """Adds the vector `bias` to each row. Where cuBLASLt cannot, it leaves `out` alone."""
    stack, rows, depth, columns = product[:4]
    # A kernel for vectors might leave the bias to a second pass, and so round twice.
    if prod(stack) != 1 or min(rows, depth, columns) < 2:
        return False
    # The transposed product is computed, since the bias lies along cuBLASLt's columns.
    operands = ((depth, columns, product.b), (rows, depth, product.a), (rows, columns, out))
    if not all(is_addressable(*one) for one in operands):
        return False
    c = stored_as_is(product.shape, out)
    if not (c and c.by_rows):
        return False
    # Copies are planned only once an algorithm is found.
    a, b = (
        stored_as_is((*stack, down, across), x) or LibraryMatrix(x.address, True, across, 0, 0)
        for down, across, x in operands[:2]
    )
    # The kernels for unaligned bfloat16 round the product before they add the bias.
    if out.element.suffix == "b" and not all(
        _in_packets(x, across if x.by_rows else down, out.element.size)
        for (down, across, _), x in zip(operands, (a, b, c), strict=True)
    ):
        return False

    handles, common = planner.context.handles, wrappers("cublasLt")
    handles.require(planner.operation, "cublas")
    typed = wrappers("cublasLt", out.element)
    layouts = a_layout, b_layout, c_layout = [
        typed.matrix_layout_create(*((across, down) if x.by_rows else (down, across)), x.leading)
        for (down, across, _), x in zip(operands, (a, b, c), strict=True)
    ]
    descriptor, describe = typed.matmul_desc_create(), common.matmul_desc_set_attribute
    _set(describe, descriptor, common.MATMUL_DESC_TRANSA, _U32(not a.by_rows))
    _set(describe, descriptor, common.MATMUL_DESC_TRANSB, _U32(not b.by_rows))
    _set(describe, descriptor, common.MATMUL_DESC_EPILOGUE, _U32(common.EPILOGUE_BIAS))
    # The search reads only the alignment of this address.
    _set(describe, descriptor, common.MATMUL_DESC_BIAS_POINTER, _U64(PACKET_BYTES))
    algorithm = _best_algorithm(planner, descriptor, [*layouts, c_layout], (a, b, c, c))
    if algorithm is None:
        return False
    size = algorithm[0].workspaceSize
    a, b = (stored(planner, (*stack, down, across), x) for down, across, x in operands[:2])

    def call(handle: int, w: int, x: int, vector: int, y: int, workspace: int) -> None:
        _set(describe, descriptor, common.MATMUL_DESC_BIAS_POINTER, _U64(vector))
        terms = (1.0, w, a_layout, x, b_layout, 0.0, y, c_layout, y, c_layout)
        typed.matmul(handle, descriptor, *terms, algorithm, workspace, size, handles.stream)

    # Some algorithms load the bias in packets, whatever the search was told.
    bias = bias if has_packets(bias) else add_compact_copy(planner, (columns,), bias)
    workspace = planner.scratch_bytes(size) if size else 0
    planner.call("cublas", call, a.address, b.address, bias.address, c.address, workspace)
    return True


def _in_packets(x: LibraryMatrix, run: int, size: int) -> bool:
    return not any(n % PACKET_BYTES for n in (x.misalignment, x.leading * size, run * size))


def _set(setter: Callable[..., None], owner: Owner, attribute: int, value: Any) -> None:
    setter(owner, attribute, value, ctypes.sizeof(value))


def _best_algorithm(
    planner: Planner, descriptor: Owner, layouts: Sequence[Owner], matrices: Sequence[LibraryMatrix]
) -> Any:
    """The first in cuBLASLt's ranking, which is the same in every process, or None."""
    common = wrappers("cublasLt")
    limits: dict[int, Any] = {
        common.MATMUL_PREF_MAX_WORKSPACE_BYTES: _U64(workspace_bytes(planner)),
        # The other ways to cut the depth round partial sums to the result's type.
        common.MATMUL_PREF_REDUCTION_SCHEME_MASK: _U32(common.REDUCTION_SCHEME_COMPUTE_TYPE),
    }
    for name, x in zip("ABCD", matrices, strict=True):
        attribute = getattr(common, f"MATMUL_PREF_MIN_ALIGNMENT_{name}_BYTES")
        limits[attribute] = _U32(gcd(x.misalignment, PACKET_BYTES))
    found = (common.HeuristicResult * 1)()
    with common.matmul_preference_create() as preference:
        for attribute, value in limits.items():
            _set(common.matmul_preference_set_attribute, preference, attribute, value)
        query = (descriptor, *layouts, preference, 1, found)
        try:
            count = planner.context.handles.run("cublas", common.matmul_algo_get_heuristic, *query)
        except LibraryError:
            # Having no algorithm is reported as a failure too.
            return None
    return found if count and not found[0].state else None

"""Products by cuBLASLt, which takes cuBLAS's handle.

It can add a bias. Its algorithm is also chosen with the plan, where cuBLAS searches in each call.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import Any, NamedTuple

from ...generated.binding import LibraryError, Owner
from ...generated.records import PACKET_BYTES
from ..dtypes import ElementType
from ..handles import wrappers
from ..launch import Address, Number
from ..plan import Planner
from ..shapes import Shape
from .library_matrices import LibraryMatrix, is_addressable, stored, stored_as_is, workspace_bytes
from .matrices import Outcome, add_compact_copy, has_packets
from .products import Product
from .regions import Region, Uniform

# The types of attributes.
_U32, _U64 = ctypes.c_uint32 * 1, ctypes.c_uint64 * 1


class _Layout(NamedTuple):
    """Of a stack of matrices in Fortran order, which are transposed before use if `turned`."""

    rows: int
    columns: int
    leading: int
    turned: bool
    alignment: int
    layers: int
    stack_stride: int

    @classmethod
    def of_transpose(cls, shape: Shape, x: LibraryMatrix, size: int) -> _Layout:
        *stack, rows, columns = shape
        sides = (columns, rows) if x.by_rows else (rows, columns)
        alignment = gcd(x.misalignment, x.stack_stride * size, PACKET_BYTES)
        return cls(*sides, x.leading, not x.by_rows, alignment, prod(stack), x.stack_stride)

    def is_in_packets(self, size: int) -> bool:
        lengths = (self.alignment, self.leading * size, self.rows * size)
        return not any(one % PACKET_BYTES for one in lengths)


class _Gemm:
    """The descriptors of a product, and the first in cuBLASLt's ranking of algorithms, or None.

    That ranking is the same in every process.
    """

    def __init__(
        self, planner: Planner, element: ElementType, layouts: Sequence[_Layout], biased: bool
    ) -> None:
        self._handles, self._typed = planner.context.handles, wrappers("cublasLt", element)
        self._handles.require(planner.operation, "cublas")
        self._matrices = [self._described(one) for one in layouts]
        self._descriptor, common = self._typed.matmul_desc_create(), wrappers("cublasLt")
        self._describe(common.MATMUL_DESC_TRANSA, _U32(layouts[0].turned))
        self._describe(common.MATMUL_DESC_TRANSB, _U32(layouts[1].turned))
        if biased:
            self._describe(common.MATMUL_DESC_EPILOGUE, _U32(common.EPILOGUE_BIAS))
            # The search reads only the alignment of this address.
            self._describe(common.MATMUL_DESC_BIAS_POINTER, _U64(PACKET_BYTES))
        self.algorithm = self._search(layouts, workspace_bytes(planner))

    def _described(self, x: _Layout) -> Owner:
        common = wrappers("cublasLt")
        layout: Owner = self._typed.matrix_layout_create(*x[:3])
        if x.layers > 1:
            setter = common.matrix_layout_set_attribute
            _set(setter, layout, common.MATRIX_LAYOUT_BATCH_COUNT, _U32(x.layers))
            _set(setter, layout, common.MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, _U64(x.stack_stride))
        return layout

    def _describe(self, attribute: int, value: Any) -> None:
        _set(wrappers("cublasLt").matmul_desc_set_attribute, self._descriptor, attribute, value)

    def _search(self, layouts: Sequence[_Layout], most_workspace: int) -> Any:
        common = wrappers("cublasLt")
        limits: dict[int, Any] = {
            common.MATMUL_PREF_MAX_WORKSPACE_BYTES: _U64(most_workspace),
            # The other ways to cut the depth round partial sums to the result's type.
            common.MATMUL_PREF_REDUCTION_SCHEME_MASK: _U32(common.REDUCTION_SCHEME_COMPUTE_TYPE),
        }
        for name, x in zip("ABCD", [*layouts, layouts[-1]], strict=True):
            limits[getattr(common, f"MATMUL_PREF_MIN_ALIGNMENT_{name}_BYTES")] = _U32(x.alignment)
        found = (common.HeuristicResult * 1)()
        with common.matmul_preference_create() as preference:
            for attribute, value in limits.items():
                _set(common.matmul_preference_set_attribute, preference, attribute, value)
            query = (self._descriptor, *self._matrices, self._matrices[-1], preference, 1, found)
            try:
                count = self._handles.run("cublas", common.matmul_algo_get_heuristic, *query)
            except LibraryError:
                # Having no algorithm is reported as a failure too.
                return None
        return found if count and not found[0].state else None

    def add(
        self,
        planner: Planner,
        matrices: Sequence[Address],
        alpha: Number | float,
        beta: float,
        bias: Address | None,
    ) -> None:
        size, matmul = self.algorithm[0].workspaceSize, self._typed.matmul
        # Plain addresses are quicker to pass. `call` keeps their owners alive through `self`.
        descriptor, of_a, of_b, of_c = (
            one._as_parameter_ for one in (self._descriptor, *self._matrices)
        )

        def call(handle: int, alpha: float, a: int, b: int, c: int, room: int, bias: int) -> None:
            if bias:
                self._describe(wrappers("cublasLt").MATMUL_DESC_BIAS_POINTER, _U64(bias))
            terms = (alpha, a, of_a, b, of_b, beta, c, of_c, c, of_c)
            matmul(handle, descriptor, *terms, self.algorithm, room, size, self._handles.stream)

        workspace = planner.scratch_bytes(size) if size else 0
        planner.call("cublas", call, alpha, *matrices, workspace, bias or 0)


def try_gemm(
    planner: Planner, product: Product, outcome: Outcome, bias: Region | None = None
) -> bool:
    """The vector `bias` is added to each row. Where cuBLASLt cannot, this plans nothing."""
    (stack, rows, depth, columns), (out, alpha, accumulate) = product[:4], outcome
    # A kernel for vectors might leave the bias to a second pass, and so round twice.
    if (
        (bias and prod(stack) != 1)
        or min(rows, depth, columns) < 2
        or not isinstance(alpha, Uniform)
    ):
        return False
    # The transposed product is computed, since the bias lies along cuBLASLt's columns.
    operands = ((depth, columns, product.b), (rows, depth, product.a), (rows, columns, out))
    target = stored_as_is(product.shape, out)
    if not (target and target.by_rows and all(is_addressable(*one) for one in operands)):
        return False
    shaped = [((*stack, down, across), x) for down, across, x in operands]
    layouts = tuple(
        _Layout.of_transpose(shape, stored(None, shape, x), out.element.size) for shape, x in shaped
    )
    # The kernels for unaligned bfloat16 round the product before they add the bias.
    element, plans = out.element, planner.context.plans
    if bias and element.suffix == "b" and not all(x.is_in_packets(element.size) for x in layouts):
        return False
    problem = (element, layouts, bias is not None)
    gemm = plans.get(("gemm", problem)) or plans.keep(("gemm", problem), _Gemm(planner, *problem))
    if gemm.algorithm is None:
        return False
    matrices = [stored(planner, shape, x).address for shape, x in shaped]
    # Some algorithms load the bias in packets, whatever the search was told.
    if bias and not has_packets(bias):
        bias = add_compact_copy(planner, (columns,), bias)
    gemm.add(planner, matrices, alpha.value, float(accumulate), bias.address if bias else None)
    return True


def _set(setter: Callable[..., None], owner: Owner, attribute: int, value: Any) -> None:
    setter(owner, attribute, value, ctypes.sizeof(value))

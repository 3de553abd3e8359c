"""A 1 x 1 convolution and its gradients as cuBLAS's products, one for each image."""

from __future__ import annotations

from math import prod

from ...plan import Planner
from ..blas import add_gemm
from ..matrices import turned
from ..products import Product
from .sums import add_over_axes
from .tensors import Tensor, copy_of, new_tensor, writing


def _has_planes(x: Tensor) -> bool:
    return x.stride_of(range(2, len(x.shape))) is not None


def _as_matrices(x: Tensor) -> Tensor:
    """Channels by positions."""
    step = x.stride_of(range(2, len(x.shape))) or 0
    return x.laid_out((*x.shape[:2], prod(x.shape[2:])), (*x.strides[:2], step))


def _read(planner: Planner, x: Tensor) -> Tensor:
    return _as_matrices(x if _has_planes(x) else copy_of(planner, x))


def add_mixing(planner: Planner, matrix: Tensor, x: Tensor, out: Tensor) -> None:
    """Each position's channels, times a matrix."""
    x = _read(planner, x)
    with writing(planner, out, _has_planes(out)) as target:
        sizes = (x.shape[:1], out.shape[1], x.shape[1], x.shape[2])
        product = Product(*sizes, matrix.region.broadcast(3), x.region)
        add_gemm(planner, product, _as_matrices(target).outcome)


def add_mixing_gradient(planner: Planner, dy: Tensor, x: Tensor, out: Tensor) -> None:
    dy, x = _read(planner, dy), _read(planner, x)
    (count, rows, depth), columns = dy.shape, x.shape[1]
    each = new_tensor(planner, x.element, (count, rows, columns))
    add_gemm(
        planner, Product((count,), rows, depth, columns, dy.region, turned(x.region)), each.outcome
    )
    add_over_axes(planner, "sum", each, [0], out)

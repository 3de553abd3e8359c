"""What users hand in from the host, checked and given a type."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..array import Array, HostArray
from ..context import Context
from ..csr import CsrMatrix
from ..dtypes import FLOAT32, FLOAT64, INT64, ElementType, held_as
from .imports import host_view, is_on_gpu


def host_array(operation: str, name: str, data: Any) -> HostArray:
    if type(data) is np.ndarray:
        return data
    # A mask can exist only once its module is loaded, and that import is slow.
    if "numpy.ma" in sys.modules and np.ma.is_masked(data):
        raise TypeError(f"{operation}: {name} has masked cells; fill them first, as with .filled()")
    if is_on_gpu(data):
        raise TypeError(f"{operation}: {name} is another library's; pass it through `asarray`")
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | Array):
        return host_view(data)
    if isinstance(data, CsrMatrix):
        raise TypeError(f"{operation}: {name} is sparse; make it dense first, with .to_dense()")
    if hasattr(data, "toarray"):
        raise TypeError(f"{operation}: {name} is sparse; use `to_csr` or .toarray() first")
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{operation}: {name} is not an array: {error}") from None


def is_scipy_sparse(data: object) -> bool:
    """There can be none before SciPy is loaded, and that import is slow."""
    if type(data) is np.ndarray or type(data) is Array:
        return False
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def natural_type(operation: str, name: str, host: HostArray, context: Context) -> ElementType:
    """The type that host data gets unless another is asked for."""
    own = held_as(host.dtype)
    if own is not None:
        return (context.precision or own) if own.floating else own
    return INT64 if _stand_in(operation, name, host, INT64) is INT64 else context.default_float


def carrier(operation: str, name: str, host: HostArray, wanted: ElementType) -> ElementType:
    """The type in which host data travels on its way to becoming `wanted`, which must hold it."""
    own = _stand_in(operation, name, host, wanted)
    if host.size and not wanted.floating and not np.can_cast(host.dtype, wanted.numpy):
        for value in (host.min(), host.max()):
            whole_number(operation, name, value.item(), wanted)
    return own


def _stand_in(operation: str, name: str, host: HostArray, wanted: ElementType) -> ElementType:
    if own := held_as(host.dtype):
        return own
    kind, size = host.dtype.kind, host.dtype.itemsize
    if kind == "u" and size >= 4:
        return FLOAT64 if wanted.floating else INT64
    if kind in "biuf":
        return FLOAT64 if kind == "f" else FLOAT32
    raise TypeError(
        f"{operation}: {name} has dtype {host.dtype}, but only real numbers are supported"
    )


def whole_number(operation: str, name: str, value: float, element: ElementType) -> int:
    """The number without its fraction, if an integer type can hold that."""
    bound = 1 << 8 * element.size - 1
    if not -bound <= value < bound:
        raise OverflowError(
            f"{operation}: {name} has the value {value}, which {element} cannot hold"
        )
    return int(value)

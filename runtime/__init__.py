"""Arrays on a GPU, run by kernels that `gen build` compiled. Importing this starts no CUDA.

from precast import runtime as rt

x = rt.asarray(table)
z = (x - x.mean(axis=0)) / x.std(axis=0)
"""

import typing as _typing

from ..generated.binding import LibraryError as LibraryError
from ..generated.functions import *  # noqa: F403
from . import dispatch as _dispatch, random as random
from .array import Array as Array
from .context import Context as Context, current_context as current_context
from .csr import CsrMatrix as CsrMatrix
from .errors import (
    BuildError as BuildError,
    CaptureError as CaptureError,
    DeviceError as DeviceError,
    PrecastError as PrecastError,
)
from .graphs import Graph as Graph, capture as capture
from .lookup import op as op
from .operations import exports as _exports  # noqa: F401
from .operations.cellwise import clip as clip, power as power, round as round
from .operations.creation import (
    arange as arange,
    empty as empty,
    eye as eye,
    full as full,
    ones as ones,
    zeros as zeros,
)
from .operations.imports import from_dlpack as from_dlpack
from .operations.indexed import bincount as bincount, index_add as index_add, take as take
from .operations.pickling import unpickle_array as unpickle_array
from .operations.reductions import (
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    sum_squares as sum_squares,
    var as var,
)
from .operations.scans import (
    cummax as cummax,
    cummin as cummin,
    cumprod as cumprod,
    cumsum as cumsum,
    linear_recurrence as linear_recurrence,
)
from .operations.shape import (
    ascontiguousarray as ascontiguousarray,
    astype as astype,
    concatenate as concatenate,
    copy as copy,
    reshape as reshape,
    transpose as transpose,
)
from .operations.subscripts import getitem as getitem, setitem as setitem
from .operations.transfer import asarray as asarray, to_numpy as to_numpy
from .stats import Stats as Stats

if _typing.TYPE_CHECKING:
    from . import nn as nn
    from .matrices import *  # noqa: F403
else:

    def __dir__() -> list[str]:
        matrices = _dispatch.load_matrices()
        globals().update({name: getattr(matrices, name) for name in matrices.__all__})
        return list({*globals(), "nn"})

    def __getattr__(name: str) -> _typing.Any:
        """Linear algebra, sparse operations and layers load on first use, for a short start."""
        if name == "nn":
            return _dispatch.load_layers()
        if name == "__all__":
            return [one for one in __dir__() if not one.startswith("_")]
        if name.startswith("_") or name not in __dir__():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

"""The element types."""

from ..model import Precision
from .records import PACKET_BYTES

PRECISIONS = (
    Precision("d", "float64", "double", "double", 8, computes_in="d"),
    Precision("f", "float32", "single", "float", 4, computes_in="f"),
    Precision("h", "float16", "half", "__half", 2, computes_in="f"),
    Precision("b", "bfloat16", "bfloat16", "__nv_bfloat16", 2, "f", numpy_module="ml_dtypes"),
    Precision("i", "int32", "int32", "int", 4, computes_in="i", floating=False),
    Precision("l", "int64", "int64", "i64", 8, computes_in="l", floating=False),
)
BY_SUFFIX = {precision.suffix: precision for precision in PRECISIONS}
FLOATS = tuple(precision for precision in PRECISIONS if precision.floating)
DOUBLE_AND_SINGLE = (BY_SUFFIX["d"], BY_SUFFIX["f"])
INT32, INT64 = BY_SUFFIX["i"], BY_SUFFIX["l"]


def compute_size(precision: Precision) -> int:
    return BY_SUFFIX[precision.computes_in].size


def descent_lanes(precision: Precision) -> int:
    """Cells in a packet where each lane costs registers of its own: see Descent in walks.cuh."""
    return min(PACKET_BYTES // precision.size, 4)

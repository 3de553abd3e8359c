"""x.T @ u for a tall CSR matrix, whose transpose would read all over a long u.

Instead each band of x's rows is transposed by itself. A band needs only a stretch of u, which a
block keeps in shared memory, and the bands' results are added up.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...generated.records import PACKET_BYTES
from ..array import Array
from ..csr import Pattern
from ..dtypes import ElementType
from ..planning.sparse import block_warps, held_cells
from ..shapes import ceil_div
from .schedules import even_spans
from .structure import uploaded_indices

# With fewer values in a column of a band, adding the bands up would cost more than they save.
_LEAST_VALUES = 4


class Bands(NamedTuple):
    """`windows` has, for each block, the first cell of u that it keeps."""

    entries: int
    windows: Array


def bands_of(pattern: Pattern, element: ElementType) -> Bands | None:
    device, spans = pattern.context.device, even_spans(pattern)
    held = held_cells(device, pattern.rows, element)
    per_block = block_warps(device, spans) * spans.length
    blocks_in_band = held * pattern.entries // (pattern.rows * per_block)
    entries = blocks_in_band * per_block
    # The sums of the bands must not be rounded to 16 bits.
    if element is not element.compute or pattern.rows < 2 * held:
        return None
    if entries < _LEAST_VALUES * pattern.columns:
        return None
    firsts = np.arange(ceil_div(pattern.entries, per_block)) // blocks_in_band * entries
    rows = np.searchsorted(pattern.host_starts, firsts.astype(np.int32), "right") - 1
    lanes = PACKET_BYTES // element.size
    windows = np.minimum(rows, pattern.rows - held) // lanes * lanes
    return Bands(entries, uploaded_indices(pattern.context, windows))

"""An LSTM's CSR w as the planner's products see it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from ...generated.records import Sequences
from ..array import Array
from ..csr import CsrMatrix, Pattern, Stored
from ..plan import Planner
from ..planning.copies import add_copy
from ..planning.layers.finishing import Finishing
from ..planning.layers.lstm import Branch
from ..planning.layers.lstm_steps import Recurrence
from ..planning.layers.sparse import add_pointwise
from ..planning.layers.tensors import Tensor, new_tensor
from ..sparse.structure import pattern_from_host
from .roles import Role
from .sparse_weights import SCHEDULE, add_pattern_gradient, scheduled, times

_PARTS = ("input_", "recurrent_")
_PART_LABELS = ("w", *SCHEDULE)
SPARSE_ROLES = {
    part + label: Role.DATA if label == "w" else Role.INTERNAL
    for part in _PARTS
    for label in _PART_LABELS
} | {"starts": Role.INTERNAL, "indices": Role.INTERNAL}


class SparseWeights(NamedTuple):
    """`given` has SPARSE_ROLES, and `works` is what `sparse_operands` returns with them."""

    planner: Planner
    given: Mapping[str, Any]
    works: tuple[Any, ...]
    flipped: bool

    @property
    def recurrent(self) -> None:
        return None

    def add_input_product(self, x: Tensor, out: Tensor) -> None:
        self._add_product(0, x, out)

    def recurrence(self, sizes: Sequences) -> Recurrence:
        return Recurrence(
            sizes.units, 1, lambda x, sums: self._add_product(1, x, sums.picked([1, 2]))
        )

    def _add_product(self, part: int, x: Tensor, out: Tensor) -> None:
        arrays = {label: self.given[_PARTS[part] + label] for label in _PART_LABELS}
        add_pointwise(
            self.planner, times(self.planner, self.works[part], arrays), x, Finishing(), out
        )

    def gradients(self, inputs: tuple[Tensor, Tensor], dz: Tensor, out: Tensor) -> list[Branch]:
        return [partial(self._add_gradient, inputs, dz, out)]

    def _add_gradient(self, inputs: tuple[Tensor, Tensor], dz: Tensor, out: Tensor) -> None:
        width = sum(x.shape[1] for x in inputs)
        joined = new_tensor(self.planner, dz.element, (dz.shape[0], width))
        for x, first in zip(inputs, (0, inputs[0].shape[1]), strict=True):
            add_copy(self.planner, x.shape, x.region, joined.region.moved(first))
        if out.size:
            left, right = (dz, joined) if self.flipped else (joined, dz)
            add_pattern_gradient(self.planner, left, right, self.given, None, out)


def _row_parts(pattern: Pattern, inputs: int) -> list[Pattern]:
    starts, cut = pattern.host_starts, int(pattern.host_starts[inputs])
    return [
        pattern_from_host(pattern.columns, starts[: inputs + 1], pattern.indices[:cut].copy()),
        pattern_from_host(pattern.columns, starts[inputs:] - cut, pattern.indices[cut:].copy()),
    ]


def sparse_operands(
    w: CsrMatrix, inputs: int, backward: bool
) -> tuple[tuple[Any, ...], list[Array | None]]:
    """What the plans depend on, and the values of SPARSE_ROLES."""
    stored, works, arrays = w._by_rows(), [], []
    parts = stored.pattern.derived(_row_parts, inputs)
    for pattern, first in zip(parts, (0, parts[0].entries), strict=True):
        # Products read values in aligned fours.
        part = CsrMatrix._of(Stored(pattern, stored.values[first : first + pattern.entries].copy()))
        work, own = scheduled((part if backward else part.T)._by_rows(), None)
        works.append(work)
        arrays += own
    return tuple(works), [*arrays, w._stored.pattern.starts, w._stored.pattern.indices]

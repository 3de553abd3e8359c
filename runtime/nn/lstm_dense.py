"""An LSTM's dense w as the planner's products see it."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ...generated.records import PACKET_BYTES, Sequences
from ..context import Context
from ..dtypes import ElementType
from ..linalg.dense import add_product, takes_blas
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.blas import add_gemm
from ..planning.blas_lt import try_gemm
from ..planning.layers.crews import GATES
from ..planning.layers.few_rows import add_few_rows, strip_tiles, suits_few_rows
from ..planning.layers.lstm import Branch
from ..planning.layers.lstm_steps import Recurrence
from ..planning.layers.tensors import Tensor, compact, new_tensor
from ..planning.matrices import spare_bytes
from ..planning.padding import add_padded_copy, add_padded_gemm
from ..planning.products import Product, is_tiny
from ..shapes import ceil_div, power_below, round_up

# By the size of a cell: the most parts of a step's depth, forward and backward.
_MOST_PARTS = {2: (1, 8), 4: (4, 16), 8: (1, 4)}
# The least depth of a part, and the most cells of all parts' sums.
LEAST_PART, _MOST_SUMS = 64, 1 << 21
# With fewer units or steps, or for cuBLAS in float64 fewer samples, a copy of w does not repay.
LEAST_COPIED_UNITS, _LEAST_COPIED_STEPS, _LEAST_COPIED_DOUBLES = 128, 4, 64
# From this many steps on, a transposed copy of a 16-bit w repays for a few samples.
_LEAST_TURNED_STEPS = 12
# Past this, cuBLAS is slower on gates that are not whole packets than on all four together.
_MOST_UNALIGNED_UNITS = 1024


def _may_copy(context: Context, element: ElementType, sizes: Sequences) -> bool:
    return (
        sizes.units >= LEAST_COPIED_UNITS
        and sizes.steps >= _LEAST_COPIED_STEPS
        and GATES * sizes.units**2 * element.size <= spare_bytes(context)
    )


def takes_few_rows(context: Context, element: ElementType, sizes: Sequences) -> bool:
    return _may_copy(context, element, sizes) and suits_few_rows(
        context, element, sizes.samples, GATES * sizes.units**2
    )


def _in_parts(x: Tensor, axis: int, parts: int) -> Tensor:
    """A matrix as a stack of equal pieces along one axis."""
    shape = tuple(size // parts if one == axis else size for one, size in enumerate(x.shape))
    return x.laid_out((parts, *shape), (shape[axis] * x.strides[axis] * (parts > 1), *x.strides))


class DenseWeights(NamedTuple):
    planner: Planner
    w: Tensor
    inputs: int
    backward: bool
    impl: Impl

    @property
    def recurrent(self) -> Tensor:
        return self._part(self.w, 1)

    def add_input_product(self, x: Tensor, out: Tensor) -> None:
        self._multiply(x, self._as_factor(self._part(self.w, 0)), out, not self.backward)

    def recurrence(self, sizes: Sequences) -> Recurrence:
        if takes_few_rows(self.planner.context, self.w.element, sizes):
            return self._of_few_rows(sizes)
        pitch, parts = self._cut(sizes)
        w = self.recurrent if pitch == sizes.units else self._padded(pitch)
        layers = _in_parts(self._as_factor(w), 0, parts)

        def add(x: Tensor, sums: Tensor) -> None:
            self._multiply(_in_parts(x, 1, parts), layers, sums)

        return Recurrence(pitch, parts, add)

    def gradients(self, inputs: tuple[Tensor, Tensor], dz: Tensor, out: Tensor) -> list[Branch]:
        return [
            partial(self._multiply, x.picked([1, 0]), dz, self._part(out, part))
            for part, x in enumerate(inputs)
        ]

    def _part(self, w: Tensor, part: int) -> Tensor:
        """The input rows, or as part 1 the recurrent ones."""
        rows = w.shape[0] - self.inputs if part else self.inputs
        return w.moved(part * self.inputs * w.strides[0]).laid_out((rows, w.shape[1]), w.strides)

    def _as_factor(self, w: Tensor) -> Tensor:
        return w.picked([1, 0] if self.backward else [0, 1])

    def _of_few_rows(self, sizes: Sequences) -> Recurrence:
        planner, element, backward = self.planner, self.w.element, self.backward
        is_aligned = GATES * sizes.units * element.size % PACKET_BYTES == 0
        # 16-bit cells are quicker to multiply in pairs along the depth, if a copy repays.
        repays = not is_aligned or sizes.steps >= _LEAST_TURNED_STEPS
        transposes = element.size == 2 and not backward and repays
        if is_aligned and not transposes:
            pitch, w = sizes.units, compact(planner, self.recurrent)
        else:
            pitch = round_up(sizes.units, PACKET_BYTES // element.size)
            w = self._padded(pitch, transposes)
        turned = backward or transposes

        def add(x: Tensor, sums: Tensor) -> None:
            add_few_rows(planner, x, w, turned, sums)

        # Each way, that makes a block for every four units.
        return Recurrence(pitch, GATES if backward else strip_tiles(element, turned), add)

    def _cut(self, sizes: Sequences) -> tuple[int, int]:
        """The pitch and the parts. Whole packets and more tiles both make a step quicker."""
        samples, units, element = sizes.samples, sizes.units, self.w.element
        deep, wide = (GATES, 1) if self.backward else (1, GATES)
        if samples == 1 or units < LEAST_COPIED_UNITS:
            return units, 1
        most_sums = min(_MOST_SUMS, spare_bytes(self.planner.context) // element.size)
        fitting = min(most_sums // (samples * wide * units), deep * units // LEAST_PART)
        parts = min(_MOST_PARTS[element.size][self.backward], power_below(max(fitting, 1)))
        pitch = round_up(units, PACKET_BYTES // element.size * ceil_div(parts, deep))
        repays = element.size < 8 or samples >= _LEAST_COPIED_DOUBLES
        if pitch == units or (repays and _may_copy(self.planner.context, element, sizes)):
            return pitch, parts
        return units, min(parts, deep) if units <= _MOST_UNALIGNED_UNITS else 1

    def _padded(self, pitch: int, transposes: bool = False) -> Tensor:
        """The recurrent rows, as if there were `pitch` units."""
        w, strides = self.recurrent, (1, pitch) if transposes else (GATES * pitch, 1)
        (units, _), (row, column) = w.shape, w.strides
        source = w.laid_out((units, GATES, units), (row, units * column, column))
        copy = new_tensor(self.planner, w.element, (GATES * pitch**2,))
        target = copy.laid_out((pitch, GATES, pitch), (strides[0], pitch * strides[1], strides[1]))
        add_padded_copy(self.planner, source.shape, source.region, target.shape, target.region)
        return copy.laid_out((pitch, GATES * pitch), strides)

    def _multiply(self, a: Tensor, b: Tensor, out: Tensor, is_urgent: bool = False) -> None:
        """Matrices, or for a step stacks of them. All steps wait for a product that `is_urgent`."""
        planner, (*stack, rows, depth) = self.planner, a.shape
        product = Product(tuple(stack), rows, depth, b.shape[-1], a.region, b.region)
        if not self._takes_blas(product, out, is_urgent):
            add_product(planner, product, out.outcome, "kernel")
        elif not stack:
            add_padded_gemm(planner, product, out.outcome)
        # The host must keep up with the steps, and cuBLASLt's calls are briefer.
        elif not try_gemm(planner, product, out.outcome):
            add_gemm(planner, product, out.outcome)

    def _takes_blas(self, product: Product, out: Tensor, is_urgent: bool) -> bool:
        """A sequence outlasts its call, so what counts is mostly the time on the card."""
        planner, size = self.planner, out.element.size
        if self.impl or not planner.context.handles.has("cublas"):
            return False
        if size == 2 or (size == 4 and is_urgent and not is_tiny(planner, product)):
            return True
        return takes_blas(planner, product, out.outcome, None)

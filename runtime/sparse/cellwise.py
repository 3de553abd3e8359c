"""Cellwise operations with CSR operands. The result is sparse where implicit zeros stay 0."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from ..array import Array
from ..csr import CsrMatrix, Stored, require_indexable
from ..dispatch import protocol
from ..dtypes import INT32, ElementType, wider
from ..forms import dense_form
from ..memory.recording import refuse_in_capture
from ..operations.cellwise import apply
from ..operations.direct import new_array
from ..operations.indexed import take
from ..operations.operands import shared_context
from ..operations.results import converted, filled
from ..shapes import Shape, broadcast_shape
from .exchange import mixed_values
from .structure import NEW_PATTERN, entries_of, launch_items, nonzero_places, picked, without_zeros

# With a dense operand, as in SciPy, these leave implicit zeros alone: by where the CSR one stands.
_SCALING = {"multiply": (0, 1), "divide": (0,), "subtract_nonzero": (0,)}
# With a 0-d array, these are dense whatever its value.
_SHIFTING = ("add", "subtract")
# Finite and not 0 in every precision.
_ORDINARY = (2.0**-14, 2.0**15)


@protocol
def csr_apply(kernel: str, operands: tuple[Any, ...], out: Array | None, name: str) -> Any:
    context = shared_context(name, (*operands, out))
    if isinstance(out, CsrMatrix):
        raise TypeError(f"{name}: a CSR matrix cannot be changed, so out must be dense")
    values = mixed_values(name, {f"operand {i}": one for i, one in enumerate(operands, 1)}, context)
    shape = broadcast_shape(name, {key: getattr(one, "shape", ()) for key, one in values.items()})
    result = _sparse_result(kernel, list(values.values()), shape, name) if len(shape) == 2 else None
    if result is None:
        dense = (one.to_dense() if isinstance(one, CsrMatrix) else one for one in values.values())
        return apply(kernel, tuple(dense), out, name)
    return result if out is None else result.to_dense(out)


def _sparse_result(kernel: str, operands: list[Any], shape: Shape, name: str) -> CsrMatrix | None:
    places = [place for place, one in enumerate(operands) if isinstance(one, CsrMatrix)]
    arrays = [one for one in operands if isinstance(one, Array)]
    scales = bool(arrays) and places[0] in _SCALING.get(kernel, ())
    if not scales:
        if any(one.ndim or kernel in _SHIFTING for one in arrays):
            return None
        if arrays:
            refuse_in_capture(
                f"`{name}` of a CSR matrix and a 0-d array, whose value decides the result's kind,"
            )
        numbers = [float(one) if isinstance(one, Array) else one for one in operands]
        if not _keeps_zero(kernel, numbers, name):
            return None
    for place in places:
        operands[place] = _stretched(operands[place], shape)
    x, y = operands[places[0]], operands[places[-1]]
    is_square = kernel == "multiply" and (x._stored.pattern, x._flipped) == (
        y._stored.pattern,
        y._flipped,
    )
    if len(places) == 1 or is_square:
        return _on_pattern(kernel, operands, places[0], name)
    return _on_union(kernel, operands, places, name)


def _stretched(x: CsrMatrix, shape: Shape) -> CsrMatrix:
    for axis in range(2):
        if x.shape[axis] != shape[axis]:
            x = x.take(np.zeros(shape[axis], np.int64), axis)
    return x


def _keeps_zero(kernel: str, operands: list[Any], name: str) -> bool:
    """The kernel itself is asked, once, since it alone knows how the numbers round."""
    numbers = [one for one in operands if not isinstance(one, CsrMatrix)]
    matrix = next(one for one in operands if isinstance(one, CsrMatrix))
    scales = bool(numbers) and int(operands[0] is not matrix) in _SCALING.get(kernel, ())
    if scales and _ORDINARY[0] <= abs(numbers[0]) <= _ORDINARY[1]:
        return True
    context = matrix.context
    kinds = [one._form.element if isinstance(one, CsrMatrix) else one for one in operands]
    key = (kernel, "keeps zero", *kinds)
    with context.memory.unrecorded():
        if key not in context.plans:
            zeros = (
                filled(dense_form(context, one, (1,)), 0) if isinstance(one, ElementType) else one
                for one in kinds
            )
            context.plans.keep(key, float(apply(kernel, tuple(zeros), None, name)) == 0)
        return bool(context.plans[key])


def _on_pattern(kernel: str, operands: list[Any], place: int, name: str) -> CsrMatrix:
    x: CsrMatrix = operands[place]

    def at_entries(one: Any) -> Any:
        if isinstance(one, CsrMatrix):
            return one._stored.values
        if not isinstance(one, Array) or not one.ndim:
            return one
        dense = one[None] if one.ndim == 1 else one
        dense = dense if dense._form.element.floating else converted(dense, x._form.element)
        return picked(name, x._stored.pattern, dense.T if x._flipped else dense)

    return x._with_values(apply(kernel, tuple(map(at_entries, operands)), None, name))


def _on_union(kernel: str, operands: list[Any], places: list[int], name: str) -> CsrMatrix:
    """As in SciPy, cells that come out as 0 are not stored."""
    refuse_in_capture(NEW_PATTERN)
    matrices = [operands[place] for place in places]
    element = reduce(wider, (one._form.element for one in matrices))
    flipped = all(one._flipped for one in matrices)
    stored = [(one.T if flipped else one)._by_rows() for one in matrices]
    stored = [Stored(one.pattern, converted(one.values, element)) for one in stored]
    first = stored[0].pattern
    starts, indices, values = first.starts, first.indices, [one.values for one in stored]
    if any(one.pattern is not first and one.pattern.entries + first.entries for one in stored):
        if len(stored) == 2:
            starts, indices, *values = _merged(name, *stored)
        else:
            starts, indices, *values = _aligned(name, stored)
    filled_in = dict(enumerate(operands)) | dict(zip(places, values, strict=True))
    results = apply(kernel, tuple(filled_in.values()), None, name)
    return CsrMatrix._of(without_zeros(name, first.columns, starts, indices, results), flipped)


def _aligned(name: str, stored: list[Stored]) -> list[Array]:
    """The starts and indices of all the cells that any holds, and at these the values of each."""
    marks = (CsrMatrix._of(Stored(one.pattern, filled(one.values._form, 1))) for one in stored)
    union = reduce(operator.add, marks)._stored
    merges = (_merged(name, union, one) for one in stored)
    values = [take(own, nonzero_places(name, marked)) for _, _, marked, own in merges]
    return [union.pattern.starts, union.pattern.indices, *values]


def _merged(name: str, first: Stored, second: Stored) -> list[Array]:
    """The starts and indices of both together, and at each the first's and the second's value."""
    form, entries = first.values._form, first.pattern.entries + second.pattern.entries
    require_indexable(name, (first.pattern.rows, first.pattern.columns), entries)
    indices, *values = (
        new_array(form.context, one, entries) for one in (INT32, *[form.element] * 2)
    )
    for turn, (own, other) in enumerate([(first, second), (second, first)]):
        written = {
            "merged_indices": indices,
            "merged_values": values[turn],
            "merged_others": values[1 - turn],
        }
        launch_items(
            name,
            "merge_entries",
            form.element,
            written,
            **entries_of(own.pattern),
            values=own.values,
            other_starts=other.pattern.starts,
            other_indices=other.pattern.indices,
            other_values=other.values,
            second=turn,
            **written,
        )
    return [
        apply("add", (first.pattern.starts, second.pattern.starts), None, name),
        indices,
        *values,
    ]

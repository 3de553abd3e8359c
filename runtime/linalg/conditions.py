"""Whether a matrix is regular: the probes, and the wait for the estimate of conditioning.cuh."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...generated.records import PROBES
from ..array import Array
from ..context import Context
from ..dtypes import ElementType
from ..launch import Address, Fixed
from ..loader import BUILT_IN
from ..operations.transfer import upload
from ..plan import Planner, cached_plan

_cells: WeakKeyDictionary[Context, ctypes.c_double] = WeakKeyDictionary()


class Solution(NamedTuple):
    x: Array
    condition: float

    def is_regular(self, epsilon: float) -> bool:
        return self.condition * epsilon < 1


def refusal(name: str, flaw: str) -> Exception:
    return np.linalg.LinAlgError(
        f"{name}: a is {flaw} to working precision, or holds a value that is not finite"
    )


def _probes(context: Context, element: ElementType, rows: int) -> Array:
    key = ("probes", element, rows)
    found: Array | None = context.plans.get(key)
    if found is None:
        host = np.random.RandomState(0).standard_normal((PROBES, rows)).T
        found = context.plans.keep(key, upload("solve", "probes", host, context, element))
    return found


def condition_cell(context: Context) -> Fixed:
    """Where a plan leaves its estimate. It is in the host's memory, which spares a download."""
    if context not in _cells:
        address = context.device.allocate_shared(ctypes.sizeof(ctypes.c_double))
        _cells[context] = ctypes.c_double.from_address(address)
    return Fixed(ctypes.addressof(_cells[context]))


def add_estimate(
    planner: Planner, element: ElementType, size: int, squares: Address, solved: Address
) -> None:
    signature, cell = (
        BUILT_IN.signature("estimate_condition", element),
        condition_cell(planner.context),
    )
    planner.launch(signature, 1, size=size, squares=squares, solved=solved, condition=cell)


def judged(
    key: tuple[Hashable, ...],
    build: Callable[[Planner, Address], Address],
    *arrays: Array,
    element: ElementType | None = None,
) -> Solution:
    """Runs a plan on a matrix and more arrays, and waits for its estimate.

    `build(planner, probes)` declares the arrays, and returns the result. The probes have the
    matrix's type, or else `element`.
    """
    form = arrays[0]._form
    context = form.context
    probes = _probes(context, element or form.element, form.shape[1])
    plan = cached_plan(
        context, key, lambda planner: build(planner, planner.given_array(probes._form))
    )
    with context.lock:
        result = plan(probes, *arrays)
        context.synchronize()
        return Solution(result, _cells[context].value)

"""Runs the kernels that fill a new array from each cell's position: see sequences.cuh."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from ..array import Array
from ..context import Context
from ..dtypes import INT64, ElementType
from ..forms import Form, dense_form
from ..launch import Address, Number
from ..loader import BUILT_IN
from ..plan import Plan, Planner, cached_plan
from ..planning.cellwise import add_cellwise
from ..planning.copies import add_sequence
from ..planning.regions import Region, Uniform


def sequence(kernel: str, result: Form, state: Array | None = None, **numbers: float) -> Array:
    """`state` is a generator's key and its count of draws, which goes up by one."""
    key = (kernel, result, *numbers)
    plan: Plan = result.plans.get(key) or cached_plan(
        result.context, key, partial(_build, kernel, result, state, numbers)
    )
    return plan(*numbers.values()) if state is None else plan(*numbers.values(), state)


def _build(
    kernel: str, result: Form, state: Array | None, numbers: Iterable[str], planner: Planner
) -> Address:
    arguments: dict[str, Address | Number] = {name: planner.given_number() for name in numbers}
    if state is not None:
        counters = Region.given(planner, state._form, written=True)
        arguments["state"] = counters.address
    out = planner.new_array(result)
    if result.size:
        add_sequence(planner, kernel, result.size, out, **arguments)
    if state is not None:
        draws, add = counters.moved(1), BUILT_IN.signature("add", INT64)
        add_cellwise(planner, add, (1,), {"x": draws, "y": Uniform(1)}, draws)
    return out


def counting(context: Context, element: ElementType, length: int) -> Array:
    """0, 1, 2 and so on."""
    form = dense_form(context, element, (length,))
    return sequence("arange", form, start=0.0, step=1.0, whole_start=0, whole_step=1)

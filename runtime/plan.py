"""Plans: the allocations and launches of an operation, worked out once for its operands' forms."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

from .array import Array
from .context import Context
from .dtypes import INT64, ElementType
from .forms import Form, dense_form
from .launch import Address, Launch, Number
from .loader import Signature
from .memory import Buffer
from .shapes import ceil_div

Plan: TypeAlias = Callable[..., Array]


class Planner:
    """Collects a plan. Declare what the call is given first, in order, then what it allocates."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._values = 0
        self._allocations: list[tuple[Form, Callable[[], Buffer]]] = []
        self._launches: list[Launch] = []

    def given_array(self, form: Form) -> Address:
        return Address(self._next(), form.element)

    def given_number(self) -> Number:
        return Number(self._next())

    def new_array(self, form: Form) -> Address:
        # An impossible size is refused here, before its launches are planned.
        self._allocations.append((form, form.allocate))
        return self.given_array(form)

    def scratch(self, element: ElementType, cells: int) -> Address:
        return self.new_array(dense_form(self.context, element, (cells,)))

    def scratch_bytes(self, size: int) -> Address:
        return self.scratch(INT64, ceil_div(size, INT64.size))

    def launch(self, signature: Signature, blocks: int, /, **arguments: Any) -> None:
        self._launches.append(Launch(self.context, signature, blocks, arguments))

    def finish(self, result: Address) -> Plan:
        """The plan as a function of the given values.

        This is the one place where kernels get addresses, and the context's lock is held from the
        first allocation to the last launch.
        """
        context, lock, position = self.context, self.context.lock, result.position
        allocations, launches = self._allocations, self._launches

        def run(*values: Any) -> Array:
            with lock:
                if context.closed:
                    context.require_open()
                for form, allocate in allocations:
                    values += (Array(form, allocate()),)
                for launch in launches:
                    words = launch.words
                    for word, index, offset in launch.addresses:
                        array = values[index]
                        words[word] = array._buffer.address + array._offset + offset
                    for view, word, index in launch.numbers:
                        view[word] = values[index]
                    status = launch.start()[0]
                    if status:
                        raise launch.function.failure(status)
            returned: Array = values[position]
            return returned

        return run

    def _next(self) -> int:
        self._values += 1
        return self._values - 1


def cached_plan(context: Context, key: Hashable, build: Callable[[Planner], Address]) -> Plan:
    """`build` fills in a planner and returns the result. `key` must hold all that it depends on."""
    plan: Plan | None = context.plans.get(key)
    if plan is None:
        with context.lock:
            context.require_open()
            planner = Planner(context)
            plan = planner.finish(build(planner))
            context.plans.keep(key, plan)
    return plan

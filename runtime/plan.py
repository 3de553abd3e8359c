"""Plans: the allocations and launches of an operation, worked out once for its operands' forms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .array import Array
from .context import Context
from .devices.base import PLAIN_BLOCK, Block
from .dtypes import INT32, INT64, ElementType
from .errors import too_large
from .forms import Form, dense_form
from .launch import Address, Launch, LibraryCall, Number
from .loader import Signature
from .memory.buffers import cost_of
from .memory.dependencies import Operation
from .shapes import ceil_div, power_above

Plan: TypeAlias = Callable[..., Array]

_Item = TypeVar("_Item")
_LEAST_TICKETS = 128
# A launch's words, the one that is an array's address, and the bytes to add to that.
_Place: TypeAlias = tuple[Any, int, int]


class Planner:
    """Collects a plan. Declare what the call is given first, in order, then what it allocates."""

    def __init__(self, context: Context, operation: str) -> None:
        self.context, self.operation = context, operation
        self._values = 0
        self._read: list[int] = []
        self._written: list[int] = []
        self._allocated: list[Form] = []
        # The plan's own arrays. They follow the other values, and are counted from the end.
        self._kept: tuple[Array, ...] = ()
        self._launches: list[Any] = []
        # The stages of a graph, as in `Operation`, and the branch that is being planned.
        self._stages: list[list[slice]] = []
        self._branch = 0
        self._scratch: list[tuple[Form, Address]] = []
        self._reusable: dict[Form, list[Address]] = {}
        self.scratch_so_far = 0

    def given_array(self, form: Form, written: bool = False) -> Address:
        if written:
            form.require_writable(self.operation)
        (self._written if written else self._read).append(self._values)
        return Address(self._next(), form.element)

    def given_number(self) -> Number:
        return Number(self._next())

    def new_array(self, form: Form) -> Address:
        # An impossible size is refused here, before its launches are planned.
        self.context.memory.store.require_possible(form.nbytes)
        self._allocated.append(form)
        return Address(self._next(), form.element)

    def scratch(self, element: ElementType, cells: int) -> Address:
        form = dense_form(self.context, element, (cells,))
        if self._reusable.get(form):
            return self._reusable[form].pop()
        self.scratch_so_far += cost_of(form.nbytes)
        self._scratch.append((form, self.new_array(form)))
        return self._scratch[-1][1]

    def rounds(self, count: int) -> Iterator[int]:
        """Counts through a loop in which each round may reuse the scratch of those before."""
        first = len(self._scratch)
        for number in range(count):
            self._reusable = {}
            for form, address in self._scratch[first:]:
                self._reusable.setdefault(form, []).append(address)
            yield number
        self._reusable = {}

    def abreast(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Goes through a loop whose rounds a graph may run side by side. It does not nest."""
        self._stages.append([self._unstaged()])
        branches = []
        for self._branch, item in enumerate(items):
            first = len(self._launches)
            yield item
            branches.append(slice(first, len(self._launches)))
        self._stages += [branches] if branches else []
        self._branch = 0

    def _unstaged(self) -> slice:
        return slice(self._stages[-1][-1].stop if self._stages else 0, len(self._launches))

    def scratch_bytes(self, size: int) -> Address:
        return self.scratch(INT64, ceil_div(size, INT64.size))

    def tickets(self, count: int) -> Address:
        """Counters by which a kernel's blocks find the last of them. Kernels leave them at 0."""
        context = self.context
        form = dense_form(context, INT32, (max(power_above(count), _LEAST_TICKETS),))
        key = ("tickets", form, self._branch)
        if key not in context.plans:
            zeros = context.memory.from_host(np.zeros(form.nbytes, np.uint8))
            context.plans.keep(key, Array(form, zeros))
        self._kept = (context.plans[key], *self._kept)
        self._written.append(-len(self._kept))
        return Address(-len(self._kept), INT32)

    def launch(
        self, signature: Signature, blocks: int, block: Block = PLAIN_BLOCK, /, **arguments: Any
    ) -> None:
        self._launches.append(Launch(self.context, signature, blocks, block, arguments))

    def call(
        self, library: str, function: Callable[..., object], *arguments: Address | Number | float
    ) -> None:
        """Queues `function(handle, *arguments)`, with each address and number filled in."""
        self.context.handles.require(self.operation, library)
        self._launches.append(LibraryCall(self.context, library, function, arguments))

    def finish(self, *results: Address) -> Plan:
        """The plan as a function of the given values. It returns several results as a tuple.

        This is the one place where kernels get addresses, so no operation can forget to pin. The
        context's lock is held from the first allocation to the last launch.
        """
        context, memory, lock = self.context, self.context.memory, self.context.lock
        operation, launches = self.operation, self._launches
        pick = itemgetter(*(result.position for result in results))
        read, written, allocated, kept = self._read, self._written, self._allocated, self._kept
        cached = [(form, memory.cached(form.nbytes)) for form in allocated]
        hits, stages = len(cached), [*self._stages, [self._unstaged()]]
        mentions = _mentions(launches)
        numbers = [number for launch in launches for number in launch.numbers]

        def start(values: tuple[Any, ...], steps: list[Any] | None = None) -> Array:
            now = memory.clock = memory.clock + 1
            for index, words, word, offset, others in mentions:
                array = values[index]
                buffer = array._buffer
                buffer.used = now
                buffer.uses += 1
                # The offsets go first, since Python need not allocate a small sum.
                words[word] = offset + array._offset + buffer.address
                if others:
                    buffer.uses += len(others)
                    address = buffer.address + array._offset
                    for words, word, offset in others:
                        words[word] = address + offset
            if numbers:
                try:
                    for view, word, index in numbers:
                        view[word] = values[index]
                except ValueError:
                    raise too_large(operation) from None
            if steps is not None:
                steps += [launch.as_step() for launch in launches]
            else:
                for launch in launches:
                    if status := launch.start()[0]:
                        raise launch.function.failure(status)
            return pick(values)  # type: ignore[no-any-return]

        def run_pinned(given: tuple[Any, ...]) -> Array:
            inputs, outputs = ([(given + kept)[i]._buffer for i in one] for one in (read, written))
            with memory.using(inputs, outputs) as new_buffer:
                new = tuple([Array(form, new_buffer(form.nbytes)) for form in allocated])
                if memory.recording is not None:
                    memory.add_to_recording(inputs + outputs)
                    recorded = Operation([], stages, inputs, outputs + [x._buffer for x in new])
                    results = start(given + new + kept, recorded.steps)
                    memory.recording.dependencies.add(recorded)
                    return results
                with context.running(operation):
                    return start(given + new + kept)

        def run(*given: Any) -> Array:
            with lock:
                if not memory.careful:
                    values = given
                    try:
                        for form, take in cached:
                            values += (Array(form, take()),)
                    except IndexError:
                        del values
                    else:
                        memory.cache_hits += hits
                        return start(values + kept)
                return run_pinned(given)

        return run

    def _next(self) -> int:
        self._values += 1
        return self._values - 1


def _mentions(launches: list[Any]) -> list[tuple[int, Any, int, int, list[_Place]]]:
    """Of each array: its position, the first place that takes its address, and the others.

    Most have one place, and a loop over that would take longer than filling it in.
    """
    places: dict[int, list[_Place]] = {}
    for launch in launches:
        for word, index, offset in launch.addresses:
            places.setdefault(index, []).append((launch.words, word, offset))
    return [(index, *own[0], own[1:]) for index, own in places.items()]


def cached_plan(
    context: Context,
    key: tuple[Hashable, ...],
    build: Callable[[Planner], Address | tuple[Address, ...]],
) -> Plan:
    """`build` fills in a planner and returns the result, or several.

    `key` is the operation's name, followed by all that the plan depends on.
    """
    plan: Plan | None = context.plans.get(key)
    if plan is None:
        with context.lock:
            context.require_open()
            planner = Planner(context, str(key[0]))
            results = build(planner)
            plan = planner.finish(*[results] if isinstance(results, Address) else results)
            context.plans.keep(key, plan)
    return plan

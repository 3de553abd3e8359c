"""The path that every layer's call takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from ..array import Array, share_cells
from ..forms import Form
from ..operations.operands import shared_context
from ..operations.outcomes import Impl, check_accumulate, check_impl, deliver
from ..operations.results import check_out, checked_outs, copied, is_direct, overwrites
from .chunks import runner
from .roles import Role, SparseBatch, deciding_type, form_of_value, on_device
from .work import Call, Job, Work


class Rerun(NamedTuple):
    """A call that took the short path, and so was `run(*values)` and nothing else."""

    run: Callable[..., Any]
    values: tuple[Any, ...]
    # The places of the caller's operands that it changed.
    written: list[int]


# By thread, a list that collects them, for a caller that means to repeat one.
RERUNS: dict[int, list[Rerun]] = {}


def plan_key(values: Iterable[Any], settings: tuple[Any, ...], *options: Any) -> tuple[Any, ...]:
    """The types within the settings count too, since 2.0 equals 2 but is no stride."""
    pending = [*settings]
    for one in pending:
        if type(one) is tuple:
            pending += one
        elif type(one) is not int:
            options += (type(one),)
    return (settings, *options, *[one._form if type(one) is Array else type(one) for one in values])


class Layer:
    """`describe(call, *settings)` checks the shapes and returns the work.

    `in_place` says that the kernels may write each cell of a result over the same cell of an input.
    """

    def __init__(
        self,
        name: str,
        describe: Callable[..., Work],
        roles: Mapping[str, Role],
        results: int = 1,
        in_place: bool = False,
    ) -> None:
        self.name, self._describe, self._roles, self._in_place = name, describe, roles, in_place
        self._no_outs = (None,) * results
        # Counters are the runtime's own, so no operand can lie over them.
        self._written = [
            place
            for place, role in enumerate(roles.values())
            if role.is_written and role is not Role.COUNTERS
        ]
        self._written_and_outs = [*self._written, *range(len(roles), len(roles) + results)]

    def __call__(
        self,
        values: tuple[Any, ...],
        settings: tuple[Any, ...] = (),
        out: Any = None,
        accumulate: bool = False,
        impl: Impl = None,
    ) -> Any:
        """`values` follow the roles. With several results, `out` is a tuple."""
        outs = self._no_outs if out is None else self._outs(out)
        if type(values[0]) is Array:
            every = values + outs
            try:
                run = values[0]._form.plans.get(plan_key(every, settings, self, accumulate, impl))
            except TypeError:
                run = None
            written = self._written if out is None else self._written_and_outs
            if run is not None and not (written and self._clashes(every, written)):
                if RERUNS and get_ident() in RERUNS:
                    RERUNS[get_ident()].append(Rerun(run, every, self._written))
                return run(*every)
        return self._in_full(values, _frozen(settings), outs, accumulate, impl)

    def _outs(self, out: Any) -> tuple[Any, ...]:
        count = len(self._no_outs)
        outs: tuple[Any, ...] = checked_outs(self.name, out, count) if count > 1 else (out,)
        return outs

    def _clashes(self, every: tuple[Any, ...], written: list[int]) -> bool:
        """Whether something that is written shares memory with anything else."""
        for place in written:
            if (one := every[place]) is not None:
                others = [*every]
                del others[place]
                if overwrites(one, others, self._in_place):
                    return True
        return False

    def _in_full(
        self,
        given: tuple[Any, ...],
        settings: tuple[Any, ...],
        outs: tuple[Any, ...],
        accumulate: bool,
        impl: Impl,
    ) -> Any:
        name, roles = self.name, self._roles
        check_impl(name, impl)
        check_accumulate(name, accumulate, *outs)
        arrays = (one.stored.values if isinstance(one, SparseBatch) else one for one in given)
        context = shared_context(name, (*arrays, *outs))
        values = on_device(name, roles, dict(zip(roles, given, strict=True)), context)
        forms = {label: form for label, one in values.items() if (form := form_of_value(one))}
        call = Call(name, context, deciding_type(roles, forms, context), forms, impl)
        work = self._describe(call, *settings)
        wanted = dict(zip(work.results, outs, strict=True))
        direct = self._separated(values, wanted, work.results)

        every = values | direct
        adding = frozenset(one for one in direct if accumulate and direct[one] is not None)
        key = plan_key(every.values(), settings, self, bool(adding), impl)
        sparse = frozenset(label for label, one in values.items() if isinstance(one, SparseBatch))
        key += tuple(forms[label] for label in sorted(sparse))
        with context.lock:
            context.require_open()
            run = context.plans.get(key)
            if run is None:
                kinds = {label: form_of_value(one) or type(one) for label, one in every.items()}
                job = Job(call, roles, work, kinds, adding, work.through or call.element)
                run = context.plans.keep(key, runner(job, sparse))
            found = run(*every.values())
        if not outs:
            return None
        results = [
            deliver(name, result, out, accumulate)
            for result, out in zip(found if len(outs) > 1 else [found], outs, strict=True)
        ]
        return results[0] if len(outs) == 1 else tuple(results)

    def _separated(
        self, values: dict[str, Any], outs: Mapping[str, Any], results: Mapping[str, Form]
    ) -> dict[str, Array | None]:
        """The `outs` that kernels can write. Operands that an update would change are copied."""
        for label, out in outs.items():
            if out is not None:
                form = results[label]
                check_out(self.name, out, form.context, form.shape, form.element)
        updated = {label: values[label] for label, role in self._roles.items() if role.is_written}
        written = [pair for pair in (updated | dict(outs)).items() if pair[1] is not None]
        for (first, one), (second, other) in combinations(written, 2):
            if share_cells(one, other):
                raise ValueError(
                    f"{self.name}: {first} and {second} share memory, and both are written"
                )
        for label, value in values.items():
            if label not in updated and any(
                one is not None and overwrites(one, [value], self._in_place)
                for one in updated.values()
            ):
                values[label] = copied(value, value._form.element)
        read = list(values.values())
        return {
            label: out
            if out is not None and is_direct(out, results[label], read, self._in_place)
            else None
            for label, out in outs.items()
        }


def _frozen(setting: Any) -> Any:
    """Lists as tuples, so that they can be part of a key."""
    if isinstance(setting, np.ndarray):
        setting = setting.tolist()
    return tuple(map(_frozen, setting)) if type(setting) in (list, tuple) else setting

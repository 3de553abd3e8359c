"""Times the sweep: each interface on small sizes, and each layout on large ones."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import click
import numpy as np

from .. import device
from ..libraries import Library, Torch
from ..problems import size_name
from ..results import OURS, Result, Target
from .arrays import array_operations
from .inputs import LAYOUTS, Supply
from .interfaces import Call, adapter_call, our_calls, peer_call, suffixes_of, takes
from .layers import layer_operations
from .matrices import matrix_operations
from .model import Operation, Sizes, large_sizes, shape_of, small_sizes

_TARGET = Target("peer", 0.8)
# There are thousands of rows, so their loops are short.
time_briefly = partial(device.time_in_turns, seconds=0.002, patience=0.01)


def drawn(seed: int, pattern: re.Pattern[str], large: bool) -> Iterator[tuple[Operation, Sizes]]:
    """The operations whose names match. Each has sizes of its own, whichever others are chosen."""
    draw_sizes = large_sizes if large else small_sizes
    for operation in (
        *array_operations(random.Random(seed)),
        *matrix_operations(),
        *layer_operations(),
    ):
        if pattern.search(operation.name):
            yield operation, draw_sizes(random.Random(f"{seed} {operation.name}"))


def sweep_rows(
    seed: int,
    pattern: re.Pattern[str],
    suffixes: Sequence[str],
    libraries: Sequence[Library],
    on_gpu: bool,
) -> Iterator[Result]:
    """The first library is Precast. The simulator takes the small sizes alone."""
    for large in (False, True)[: 1 + on_gpu]:
        chosen = list(drawn(seed, pattern, large))
        # Sliced rows need more than the cells, as do the weights beside the smallest batch.
        cells = 3 * max((sizes.cells for _, sizes in chosen), default=0) + 10_000
        for suffix in suffixes:
            supplies = [Supply(one, suffix, cells) for one in libraries if one.supports(suffix)]
            for operation, sizes in chosen:
                if suffix in suffixes_of(operation):
                    wanted = operation.inputs(sizes)
                    layouts = LAYOUTS if large and isinstance(wanted[0], tuple) else LAYOUTS[:1]
                    for layout in layouts:
                        yield from _rows(operation, wanted, layout, supplies, not large, on_gpu)
            for library in libraries:
                library.release()


@dataclass
class _Trial:
    """A call that has been made once, on fresh inputs."""

    library: Library
    call: Call
    inputs: list[Any]
    sample: np.ndarray[Any, Any]

    @classmethod
    def of(cls, library: Library, call: Call, inputs: list[Any]) -> _Trial:
        result = call()
        result = inputs[0] if result is None else result[0] if isinstance(result, tuple) else result
        return cls(library, call, inputs, device.sample(library, library.values(result))[0])

    def timed(self, captured: bool) -> device.Timed:
        call = self.library.capture(self.call)[0] if captured else self.call
        return device.Timed(call, self.library.synchronize)


@contextmanager
def _excused(peer: Library, task: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        click.echo(f"{peer.name} cannot {task}: {error!s:.200}", err=True)


def _rows(
    operation: Operation,
    wanted: list[Any],
    layout: str,
    supplies: Sequence[Supply],
    all_interfaces: bool,
    on_gpu: bool,
) -> Iterator[Result]:
    own, *others = supplies
    suffix, inputs = own.suffix, own.inputs(operation, wanted, layout)
    calls = our_calls(operation, suffix, inputs)
    ours = {"function": _Trial.of(own.library, next(calls)[1], inputs)}
    peers = []
    for supply in (one for one in others if takes(one.library, operation)):
        peer = supply.library
        with _excused(peer, f"do {operation.name}_{suffix}"):
            tensors = supply.inputs(operation, wanted, layout)
            peers.append(_Trial.of(peer, peer_call(operation, peer, suffix, tensors), tensors))
    for trial in peers:
        if type(trial.library) is Torch and (call := adapter_call(operation, trial.inputs)):
            ours["adapter"] = _Trial.of(trial.library, call, trial.inputs)
    notes = [
        f"{peer.library.name} gave another result"
        for peer in peers
        if not operation.random
        and any(device.differs(peer.sample, one.sample, suffix) for one in ours.values())
    ]
    if all_interfaces:
        ours |= {name: _Trial.of(own.library, call, inputs) for name, call in calls}

    shape = size_name(*shape_of(wanted[0]))

    def rows(own: dict[str, _Trial], rivals: list[_Trial], captured: bool) -> Iterator[Result]:
        timed = {name: trial.timed(captured) for name, trial in own.items()}
        for peer in rivals:
            with _excused(peer.library, f"capture {operation.name}_{suffix}"):
                timed[peer.library.name] = peer.timed(captured)
        times = time_briefly(timed)
        theirs = {name: time for name, time in times.items() if name not in own}
        for interface in own:
            work = f"{operation.name}{operation.detail}, {shape}, {layout}, {interface}"
            both = {OURS: times[interface]} | theirs
            yield Result("sweep", work, suffix, both, None, _TARGET, False, notes)

    yield from rows(ours, peers, captured=False)
    if all_interfaces and operation.captures:
        yield from rows({"graph": ours["function"]}, peers if on_gpu else [], captured=True)

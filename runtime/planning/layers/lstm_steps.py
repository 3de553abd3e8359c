"""The stepwise LSTM: a product and a launch of lstm_steps.cuh for each step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ....generated.records import THREADS, Sequences, Stepping
from ...launch import Address, Fixed
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import ceil_div
from ..copies import add_copy
from .crews import GATES
from .tensors import Tensor, add_constant, new_tensor


class Recurrence(NamedTuple):
    """A step's product. `add(factor, sums)` plans it, with an axis of `parts` first in `sums`.

    In both, h and each gate take `pitch` cells, of which those past the units are zeros.
    """

    pitch: int
    parts: int
    add: Callable[[Tensor, Tensor], None]


def at_step(x: Tensor, step: int) -> Tensor:
    return x.moved(step * x.strides[1]).picked([0, 2])


class _Steps:
    """What both directions share. `widths` count the blocks of units in the factor and the sums."""

    def __init__(
        self, planner: Planner, recurrence: Recurrence, state: Tensor, widths: tuple[int, int]
    ) -> None:
        self._planner, self._recurrence, self._state = planner, recurrence, state
        (samples, units), element, (pitch, parts, _) = state.shape, state.element, recurrence
        self._sums = new_tensor(planner, element, (parts, samples, widths[1] * pitch))
        self.padded: Tensor | None = None
        if pitch != units:
            self.padded = new_tensor(planner, element, (samples, widths[0] * pitch))
            add_constant(planner, self.padded)
        self._carried: Address | Fixed = Fixed(0)
        if element is not element.compute:
            self._carried = planner.scratch(element.compute, state.size)

    def add(self, kernel: str, done: int, factor: Tensor | None, arguments: dict[str, Any]) -> None:
        """The product, unless `factor` is zeros, and then the gates."""
        pitch, parts, add_product = self._recurrence
        if factor:
            add_product(self.padded or factor, self._sums)
        self._planner.launch(
            BUILT_IN.signature(kernel, self._state.element),
            ceil_div(self._state.size, THREADS),
            stepping=Stepping(done, pitch, parts if factor else 0),
            sums=self._sums.address,
            padded=self.padded.address if self.padded else Fixed(0),
            carried=self._carried,
            **arguments,
        )


def add_steps(
    planner: Planner,
    recurrence: Recurrence,
    h0: Tensor | None,
    h: Tensor,
    arguments: dict[str, Any],
) -> None:
    """`h0` and `h` are compact."""
    steps = _Steps(planner, recurrence, h, (1, GATES))
    if h0 and steps.padded:
        add_copy(planner, h0.shape, h0.region, steps.padded.region)
    for done in planner.rounds(arguments["sizes"].steps):
        steps.add("lstm_step", done, h if done else h0, arguments)
        arguments = arguments | {"h0": arguments["h"], "c0": arguments["c"]}


def add_steps_backward(
    planner: Planner, recurrence: Recurrence, dz: Tensor, dh0: Tensor, arguments: dict[str, Any]
) -> None:
    """A launch adds up the product of the one before it, so there is one more than steps."""
    sizes: Sequences = arguments["sizes"]
    steps = _Steps(planner, recurrence, dh0, (GATES, 1))
    later = arguments | {"dh": arguments["dh0"], "dlast": Fixed(0), "dc": arguments["dc0"]}
    steps.add("lstm_step_backward", 0, None, arguments)
    for before in planner.rounds(sizes.steps):
        step = before if sizes.reverse else sizes.steps - 1 - before
        steps.add("lstm_step_backward", before + 1, at_step(dz, step), later)

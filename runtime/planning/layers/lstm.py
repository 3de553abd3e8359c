"""The LSTM by the project's own kernels. Sequences are (N, T, width), and states (N, M)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from math import prod
from typing import Any, Literal, Protocol, TypeAlias

from ....generated.binding import LibraryError
from ....generated.records import Sequences
from ...launch import Address, Fixed
from ...loader import BUILT_IN
from ...plan import Planner
from ..copies import add_copy
from ..matrices import launch_limit
from .crews import GATES, Arrangement, add_persistent, best_arrangement
from .lstm_steps import Recurrence, add_steps, add_steps_backward
from .sums import add_over_axes
from .tensors import (
    Tensor,
    as_rows,
    compact,
    converted,
    copy_of,
    new_tensor,
    overwriting,
    require_countable,
    writing,
)

Route: TypeAlias = Literal["stepwise", "persistent"] | None
# Adds launches that depend on no other branch.
Branch: TypeAlias = Callable[[], None]
# Nanoseconds of a step's launches, forward and backward, and by the size of a cell the
# multiplications that its product does in one. It does twice as many once it has run for some time,
# and so fills the card.
STEP_COSTS, MULTIPLICATIONS = (9000, 11_000), {2: 200_000, 4: 10_000, 8: 22_000}
_FILLING_TIME = 20_000


class Weights(Protocol):
    """w, dense or sparse."""

    @property
    def recurrent(self) -> Tensor | None:
        """The recurrent rows, if they are dense."""

    def add_input_product(self, x: Tensor, out: Tensor) -> None:
        """x times the input rows, or in the backward pass times their transpose."""

    def recurrence(self, sizes: Sequences) -> Recurrence:
        """The same for the recurrent rows, at each step."""

    def gradients(self, inputs: tuple[Tensor, Tensor], dz: Tensor, out: Tensor) -> list[Branch]: ...


def _pointers(planner: Planner, t: Mapping[str, Any], *labels: str) -> dict[str, Address | Fixed]:
    return {one: compact(planner, t[one]).address if t.get(one) else Fixed(0) for one in labels}


def _shared(planner: Planner, t: Mapping[str, Any], sizes: Sequences) -> dict[str, Any]:
    require_countable(planner.operation, "one step", prod(sizes[:3]) * GATES)
    fault = planner.context.faults.cell(f"{planner.operation}: lengths") if t["lengths"] else 0
    return {"sizes": sizes, "fault": Fixed(fault)} | _pointers(planner, t, "lengths")


def _compact_results(
    planner: Planner, stack: ExitStack, t: Mapping[str, Any], *labels: str
) -> dict[str, Tensor]:
    return {one: stack.enter_context(overwriting(planner, t[one])) for one in labels if t.get(one)}


def _persistent(
    planner: Planner, weights: Weights, sizes: Sequences, route: Route, backward: bool
) -> Arrangement | None:
    w, chosen = weights.recurrent, None
    if w and route != "stepwise":
        chosen = best_arrangement(planner.context, w.element, sizes.samples, sizes.units, backward)
    if route == "persistent" and not chosen:
        raise LibraryError(
            f"{planner.operation}: this device cannot hold the recurrent weights of {sizes.units} "
            'units on chip, or they are sparse. Use impl="stepwise".'
        )
    return chosen if route or beats_launches(chosen, sizes, backward) else None


def step_multiplications(sizes: Sequences) -> int:
    return sizes.samples * GATES * sizes.units**2


def beats_launches(arrangement: Arrangement | None, sizes: Sequences, backward: bool) -> bool:
    """Whether it is faster than launches for each step, be they cuDNN's or not."""
    if arrangement is None:
        return False
    slowly = step_multiplications(sizes) / MULTIPLICATIONS[arrangement.signature.precision.size]
    return arrangement.time < STEP_COSTS[backward] + min(slowly, (slowly + _FILLING_TIME) / 2)


def add_lstm(
    planner: Planner, t: Mapping[str, Any], weights: Weights, sizes: Sequences, route: Route
) -> None:
    """In training, `t` has `gates` and `states` too."""
    x, shared = t["x"], _shared(planner, t, sizes)
    z = t.get("gates") or new_tensor(planner, x.element, (*x.shape[:2], GATES * sizes.units))
    chosen = _persistent(planner, weights, sizes, route, backward=False)
    weights.add_input_product(as_rows(planner, x), as_rows(planner, z))
    with ExitStack() as stack:
        results = _compact_results(planner, stack, t, "out", "h", "c", "states")
        h, h0 = results["h"], t["h0"] and compact(planner, t["h0"])
        arguments = shared | _pointers(planner, {**t, "h0": h0}, "h0", "c0") | {"z": z.address}
        arguments |= _pointers(
            planner, {"bias": t["b"], **results}, "bias", "out", "states", "h", "c"
        )
        if chosen and weights.recurrent:
            add_persistent(planner, chosen, weights.recurrent, **arguments)
        else:
            add_steps(planner, weights.recurrence(sizes), h0, h, arguments)
        if last := t.get("last"):
            add_copy(planner, h.shape, h.region, last.region)


def add_lstm_gradients(
    planner: Planner, t: Mapping[str, Any], weights: Weights, sizes: Sequences, route: Route
) -> None:
    x, shared = t["x"], _shared(planner, t, sizes)
    t = {**t, **{one: converted(planner, t[one], x.element) for one in ("gates", "states")}}
    dz = new_tensor(planner, x.element, t["gates"].shape)
    chosen = _persistent(planner, weights, sizes, route, backward=True)
    with ExitStack() as stack:
        dh0, dc0 = _compact_results(planner, stack, t, "dh0", "dc0").values()
        arguments = shared | _pointers(planner, t, "gates", "states", "dout", "dlast", "dh", "dc")
        arguments |= {"dz": dz.address, "dh0": dh0.address, "dc0": dc0.address}
        if chosen and weights.recurrent:
            add_persistent(planner, chosen, weights.recurrent, **arguments)
        else:
            add_steps_backward(planner, weights.recurrence(sizes), dz, dh0, arguments)

    if t["lengths"]:
        x = copy_of(planner, x)
        blocks, signature = x.shape[0] * x.shape[1], BUILT_IN.signature("clear_padding", x.element)
        cleared = {
            "sizes": sizes,
            "lengths": shared["lengths"],
            "width": x.shape[2],
            "x": x.address,
        }
        planner.launch(signature, launch_limit(planner, blocks), **cleared)
    dz, states = as_rows(planner, dz), as_rows(planner, t["states"])
    earlier_h = states._replace(shape=(dz.shape[0], sizes.units))

    def add_dx() -> None:
        with writing(planner, t["dx"], t["dx"].stride_of([0, 1]) is not None) as dx:
            weights.add_input_product(dz, as_rows(planner, dx))

    of_w = weights.gradients((as_rows(planner, x), earlier_h), dz, t["dw"])
    of_b = partial(add_over_axes, planner, "sum", dz, [0], t["db"])
    branches: list[Branch] = [add_dx, *of_w, of_b]
    for add in planner.abreast(branches):
        add()

"""The rows of the LSTM, beside cuDNN as PyTorch calls it."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

from .problems import Problem, dense_inputs, drawn_size
from .results import Target

# (N, T, D, M), and the targets in float32 and in float64.
_LISTED = {
    (20, 13, 50, 10): (2, 2),
    (64, 100, 128, 128): (2, 2),
    (32, 200, 256, 256): (4, 2),
    (64, 100, 512, 512): (2, 1.5),
    (256, 50, 1024, 1024): (1, 1),
}


def drawn_inputs(samples: int, steps: int, inputs: int, units: int) -> list[Any]:
    """x, h0, c0, dout, and PyTorch's two weights and one bias."""
    state, gates = (samples, units), 4 * units
    shapes = [(samples, steps, inputs), state, state, (samples, steps, units)]
    *data, w_ih, w_hh, bias = dense_inputs(*shapes, (gates, inputs), (gates, units), (gates,))
    return [*data, *(one / math.sqrt(inputs + units) for one in (w_ih, w_hh, bias))]


def our_weights(rt: Any, *inputs: Any) -> Any:
    return rt.nn.lstm_weights_from_torch(*inputs[4:])


def _ours(rt: Any, *inputs: Any, trains: bool, impl: str | None) -> Any:
    (x, h0, c0, dout), given = inputs[:4], inputs[-2:]
    forward = rt.nn.lstm(x, *given, h0, c0, training=trains, impl=impl)
    if not trains:
        return forward.out
    return rt.nn.lstm_backward(dout, None, x, *given, h0, c0, saved=forward.saved, impl=impl)[0]


def torch_layer(torch: Any, x: Any, h0: Any, c0: Any, _: Any, *weights: Any) -> list[Any]:
    layer = torch.nn.LSTM(x.shape[2], h0.shape[1], batch_first=True, device=x.device, dtype=x.dtype)
    for parameter, value in zip(layer.parameters(), (*weights, 0), strict=True):
        parameter.data[...] = value
    return [layer, [one.clone().requires_grad_() for one in (x, h0[None], c0[None])]]


def in_torch(torch: Any, *inputs: Any, trains: bool) -> Any:
    dout, (layer, leaves) = inputs[3], inputs[-2:]
    with torch.set_grad_enabled(trains):
        out = layer.train(trains)(leaves[0], leaves[1:])[0]
    return torch.autograd.grad(out, [*leaves, *layer.parameters()], dout)[0] if trains else out


def _rows(sizes: tuple[int, ...], factors: tuple[float, float], listed: bool) -> Iterator[Problem]:
    for captured, trains in itertools.product((True, False), (False, True)):
        work = "forward and backward" if trains else "forward"
        yield Problem(
            f"LSTM {sizes}, {work}, {'captured' if captured else 'eager'}",
            partial(drawn_inputs, *sizes),
            partial(in_torch, trains=trains),
            {
                "precast": partial(_ours, trains=trains, impl=None),
                "vendor": partial(_ours, trains=trains, impl="library"),
            },
            Target("peer", factors[0]),
            # The listed peer is cuDNN in a graph, so eager rows stay out of the mean.
            listed and captured,
            compiles=False,
            lacking=("cupy",),
            group="lstm",
            double_target=Target("peer", factors[1]),
            narrow_target=Target("peer", min(factors[0], 1)),
            captured=captured,
            saved={"precast": our_weights, "vendor": our_weights, "torch": torch_layer},
        )


def listed_lstms() -> Iterator[Problem]:
    for sizes, factors in _LISTED.items():
        yield from _rows(sizes, factors, listed=True)


def seeded_lstms(seed: int) -> Iterator[Problem]:
    draw = random.Random(seed)
    size = partial(drawn_size, draw)

    for samples, units in itertools.product(
        [(1, 8), (16, 400)], [(4, 100), (130, 500), (520, 1500)]
    ):
        sizes = (size(*samples), size(5, 150), size(8, 600), size(*units))
        yield from _rows(sizes, (0.95, 0.95), listed=False)

"""Times a captured training step of the LeNet in examples/, beside the same step in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from precast import runtime as rt

from .device import differs, time_calls
from .libraries import Library, Torch
from .results import OURS, Result, Target

_BATCH, _SIDE, _RATE = 64, 28, 0.01
_FACTORS = {"f": 1.5, "d": 2}


def lenet_rows(suffixes: Iterable[str], libraries: Sequence[Library]) -> Iterator[Result]:
    example, rng = import_module("examples.lenet_model"), np.random.default_rng(0)
    images, labels = rng.normal(size=(_BATCH, 1, _SIDE, _SIDE)), rng.integers(10, size=_BATCH)
    for suffix in suffixes:
        target = Target("peer", _FACTORS[suffix]) if suffix in _FACTORS else None
        result = Result("layers", f"LeNet training step, batch {_BATCH}", suffix, {}, None, target)
        with rt.Context(precision=suffix) as context:
            model = example.LeNet(_SIDE, seed=0)
            start = [one.astype("d").numpy() for one in model.weights + model.biases]
            graph = rt.capture(partial(model.step, rt.asarray(images), rt.asarray(labels), _RATE))
            # The third loss has seen two updates, and so the momentum.
            expected = np.array([float(graph.replay()) for _ in range(3)])
            result.times[OURS] = time_calls(graph.replay, context.synchronize)
        context.close()
        for peer in (one for one in libraries if isinstance(one, Torch)):
            batch = peer.upload(images, suffix), peer.module.from_numpy(labels).cuda()
            step = _torch_step(peer, example, [peer.upload(one, suffix) for one in start], *batch)
            if differs(np.array([float(step()) for _ in range(3)]), expected, suffix):
                result.notes.append(f"{peer.name} gave another result")
            result.times[peer.name] = time_calls(peer.capture(step)[0], peer.synchronize)
        yield result


def _torch_step(
    peer: Torch, example: Any, parameters: list[Any], images: Any, labels: Any
) -> Callable[[], Any]:
    torch, functional = peer.module, peer.module.nn.functional
    w, b = parameters[:4], parameters[4:]
    optimizer = torch.optim.SGD(
        [one.requires_grad_() for one in parameters],
        _RATE,
        example.MOMENTUM,
        weight_decay=example.WEIGHT_DECAY,
        nesterov=True,
        fused=True,
    )

    def loss_of(x: Any) -> Any:
        for layer in range(2):
            x = functional.max_pool2d(functional.conv2d(x, w[layer], b[layer], padding=2).relu(), 2)
        hidden = functional.linear(x.flatten(1), w[2], b[2]).relu()
        return functional.cross_entropy(functional.linear(hidden, w[3], b[3]), labels)

    forward = peer.prepare(loss_of)

    def step() -> Any:
        optimizer.zero_grad()
        loss = forward(images)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step

"""The rows of the neural-network layers."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

from .problems import Function, Problem, dense_inputs, drawn_size, size_name
from .results import Target

Shape = tuple[int, ...]
LISTED = (128, 64, 112, 112)


def _layer(
    name: str, shapes: list[Shape], ours: Function, torch: Function, **settings: Any
) -> Problem:
    """`ours` takes rt.nn, the inputs and `impl`."""
    own = {
        "precast": lambda rt, *inputs: ours(rt.nn, *inputs, impl=None),
        "vendor": lambda rt, *inputs: ours(rt.nn, *inputs, impl="library"),
    }
    inputs = partial(dense_inputs, *shapes)
    return Problem(name, inputs, torch, own, group="layers", lacking=("cupy",), **settings)


def _floors(factor: float, listed: bool) -> dict[str, Any]:
    return {"has_floor": True, "target": Target("floor", factor), "listed": listed}


def poolings(shape: Shape, window: int, stride: int, listed: bool) -> Iterator[Problem]:
    padding = (window - 1) // 2
    how, pairs = (window, stride, padding), [[one] * 2 for one in (window, stride, padding)]
    pooled = (*shape[:2], *((one + 2 * padding - window) // stride + 1 for one in shape[2:]))
    name = f"{window} x {window}, stride {stride}, {size_name(*shape)}"
    yield _layer(
        f"max pool {name}",
        [shape],
        lambda nn, x, impl: nn.max_pool(x, *how, impl=impl),
        lambda torch, x: torch.nn.functional.max_pool2d(x, *how),
        **_floors(1.15, listed),
    )
    yield _layer(
        f"max pool backward {name}",
        [pooled, shape],
        lambda nn, dy, x, *_, impl: nn.max_pool_backward(dy, x, *how, impl=impl),
        lambda torch, dy, x, places: torch.ops.aten.max_pool2d_with_indices_backward(
            dy, x, *pairs, [1, 1], False, places
        ),
        saved={"torch": lambda torch, _, x: torch.ops.aten.max_pool2d_with_indices(x, *pairs)[1:]},
        **_floors(1.4, listed),
    )
    yield _layer(
        f"average pool {name}",
        [shape],
        lambda nn, x, impl: nn.avg_pool(x, *how, impl=impl),
        lambda torch, x: torch.nn.functional.avg_pool2d(x, *how),
        **_floors(1.2, listed),
    )
    yield _layer(
        f"average pool backward {name}",
        [pooled],
        lambda nn, dy, impl: nn.avg_pool_backward(dy, shape, *how, impl=impl),
        lambda torch, dy, x: torch.ops.aten.avg_pool2d_backward(dy, x, *pairs, False, True, None),
        saved={"torch": lambda _, dy: [dy.new_empty(shape)]},
        **_floors(1.2, listed),
    )


def channel_layers(shape: Shape, listed: bool) -> Iterator[Problem]:
    """A batch norm's floor has two passes over what it reads."""
    vector, name, spread = shape[1:2], size_name(*shape), (-1, *[1] * len(shape[2:]))
    yield _layer(
        f"bias_add, {name}",
        [shape, vector],
        lambda nn, x, b, impl: nn.bias_add(x, b, impl=impl),
        lambda _, x, b: x + b.view(spread),
        **_floors(1.1, listed),
    )

    def running(module: Any, x: Any, *_: Any) -> list[Any]:
        kind = "float64" if x.itemsize == 8 else "float32"
        if hasattr(x, "new_ones"):
            return [x.new_ones(vector) for _ in "mv"]
        return [module.ones(vector, kind) for _ in "mv"]

    yield _layer(
        f"batch norm, {name}",
        [shape, vector, vector],
        lambda nn, *inputs, impl: nn.batch_norm(*inputs, True, impl=impl)[0],
        lambda torch, x, gamma, beta, *kept: torch.batch_norm(
            x, gamma, beta, *kept, True, 0.1, 1e-5, True
        ),
        saved=dict.fromkeys(("precast", "vendor", "torch"), running),
        reads=2,
        **_floors(1.1, listed),
    )

    def ours_saved(rt: Any, _: Any, x: Any, gamma: Any) -> list[Any]:
        return [rt.nn.batch_norm(x, gamma, None, None, None, True)[1]]

    yield _layer(
        f"batch norm backward, {name}",
        [shape, shape, vector],
        lambda nn, *inputs, impl: nn.batch_norm_backward(*inputs, impl=impl),
        lambda torch, dy, x, gamma, *saved: torch.ops.aten.native_batch_norm_backward(
            dy, x, gamma, None, None, *saved, True, 1e-5, [True] * 3
        ),
        saved={
            "precast": ours_saved,
            "vendor": ours_saved,
            "torch": lambda torch, _, x, gamma: torch.native_batch_norm(
                x, gamma, gamma, None, None, True, 0.1, 1e-5
            )[1:],
        },
        reads=2,
        **_floors(1.1, listed),
    )


def softmax(shape: Shape, listed: bool) -> Problem:
    return _layer(
        f"softmax, {size_name(*shape)}",
        [shape],
        lambda nn, x, impl: nn.softmax(x, 1, impl=impl),
        lambda torch, x: torch.softmax(x, 1),
        double_target=Target("floor", 1.5),
        **_floors(1.15, listed),
    )


def convolutions(
    shape: Shape, filters: int, side: int, stride: int = 1, factors: tuple[float, ...] = ()
) -> Iterator[Problem]:
    """`factors` are the targets of a listed row, for float32 and for float64."""
    padding, w = side // 2, (filters, shape[1], side, side)
    y = (shape[0], filters, *((one - 1) // stride + 1 for one in shape[2:]))
    name = f"{size_name(*shape)}, {filters} filters {side} x {side}"
    name += f", stride {stride}" * (stride > 1)
    targets = (Target("peer", factor) for factor in factors)
    settings: dict[str, Any] = dict(zip(("target", "double_target"), targets, strict=False))
    # PyTorch's autotuning may pick a Winograd transform, which loses digits.
    settings["slack"] = 10
    yield _layer(
        f"conv + bias + ReLU, {name}",
        [shape, w, (filters,)],
        lambda nn, *inputs, impl: nn.conv(*inputs, stride, padding, activation="relu", impl=impl),
        lambda torch, *inputs: torch.conv2d(*inputs, stride, padding).relu_(),
        listed=bool(factors),
        **settings,
    )
    yield _layer(
        f"conv, both backward passes, {name}",
        [y, shape, w],
        lambda nn, dy, x, weights, impl: (
            nn.conv_backward_data(dy, weights, shape, stride, padding, impl=impl),
            nn.conv_backward_filter(dy, x, w, stride, padding, impl=impl),
        ),
        lambda torch, *inputs: torch.ops.aten.convolution_backward(
            *inputs,
            None,
            [stride] * 2,
            [padding] * 2,
            [1, 1],
            False,
            [0, 0],
            1,
            [True, True, False],
        )[:2],
        listed=bool(factors),
        **settings,
    )


def listed_layers() -> Iterator[Problem]:
    yield from poolings(LISTED, 3, 2, listed=True)
    yield from channel_layers(LISTED, listed=True)
    yield softmax((8192, 8192), listed=True)
    yield softmax((2048, 50257), listed=True)
    yield from convolutions((256, 1, 28, 28), 32, 5, factors=(2.5, 2.5))
    yield from convolutions((256, 32, 14, 14), 64, 5, factors=(1.1, 2.5))
    yield from convolutions((64, 64, 56, 56), 64, 3, factors=(1.1, 2.5))
    yield from convolutions((64, 256, 56, 56), 64, 1, factors=(1.2, 1.2))


def seeded_layers(seed: int) -> Iterator[Problem]:
    draw = random.Random(seed)
    size = partial(drawn_size, draw)

    def images(cells: int, channels: int, low: int, high: int) -> Shape:
        height, width = size(low, high), size(low, high) | 1
        return (max(cells // (channels * height * width), 2), channels, height, width)

    large = 60 << 20
    yield from poolings(
        images(large, size(8, 200), 30, 200), *draw.choice([(2, 2), (3, 2), (3, 1)]), False
    )
    yield from channel_layers(images(large, size(16, 500), 7, 100), listed=False)
    for width in (size(5, 100), size(200, 5000), size(20_000, 200_000)):
        yield softmax((large // width, width), listed=False)
    yield softmax(images(large, size(3, 100), 30, 200), listed=False)
    yield from convolutions(images(2 << 20, 3, 100, 230), size(16, 96), 7, stride=2)
    for side, stride in [(3, 1), (3, 2), (1, 1)]:
        yield from convolutions(images(8 << 20, size(24, 400), 7, 60), size(24, 400), side, stride)
    yield from convolutions(images(1 << 13, size(2, 16), 7, 20), size(4, 32), 3)

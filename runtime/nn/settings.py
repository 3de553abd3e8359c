"""Reads the settings that several layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ...generated import records
from ..planning.layers.windows import Span, Windows
from ..shapes import Shape, integers

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]
Activation: TypeAlias = Literal["relu", "sigmoid", "tanh"] | None

_ACTIVATIONS = {
    None: records.ACTIVATION_NONE,
    "relu": records.ACTIVATION_RELU,
    "sigmoid": records.ACTIVATION_SIGMOID,
    "tanh": records.ACTIVATION_TANH,
}


def activation_code(name: str, activation: Any) -> int:
    if not isinstance(activation, str | None) or activation not in _ACTIVATIONS:
        raise ValueError(
            f'{name}: activation must be None, "relu", "sigmoid" or "tanh", not {activation!r}'
        )
    return _ACTIVATIONS[activation]


def _per_axis(name: str, label: str, value: Any, shape: Shape) -> list[Any]:
    rank = len(shape) - 2
    value = value.tolist() if isinstance(value, np.ndarray) else value
    values = list(value) if isinstance(value, tuple | list) else [value] * rank
    if len(values) != rank:
        raise ValueError(
            f"{name}: {label} {value} needs one value for each of the {rank} spatial axes "
            f"of x of shape {shape}"
        )
    return values


def windows_over(
    name: str, shape: Shape, window: Any, stride: Any, padding: Any, dilation: Any = 1
) -> Windows:
    """`shape` is that of x."""
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"{name}: x must be N, C and one to three spatial axes, not {shape}")
    steps = []
    for label, value in {"window": window, "stride": stride, "dilation": dilation}.items():
        steps.append(integers(name, label, _per_axis(name, label, value, shape)))
        if min(steps[-1]) < 1:
            raise ValueError(f"{name}: {label} must be positive, not {value}")
    pairs = [integers(name, "padding", one) for one in _per_axis(name, "padding", padding, shape)]
    if any(len(pair) not in (1, 2) or min(pair) < 0 for pair in pairs):
        raise ValueError(
            f"{name}: padding must be counts or (before, after) pairs of them, not {padding}"
        )
    ends = ([pair[end] for pair in pairs] for end in (0, -1))
    windows = tuple(map(Span, shape[2:], *steps, *ends))
    if any(span.reach > span.padded or not span.size for span in windows):
        raise ValueError(
            f"{name}: a window that spans {tuple(span.reach for span in windows)} does not fit "
            f"x of shape {shape} with padding {padding}"
        )
    if any(span.padded + span.reach >= records.OUTSIDE for span in windows):
        raise ValueError(
            f"{name}: an axis with padding and window is past the limit of {records.OUTSIDE - 1}"
        )
    # A setting that has no effect must not reach kernels, which hold it in 32 bits.
    return tuple(
        span._replace(
            stride=min(span.stride, span.padded), dilation=span.dilation if span.window > 1 else 1
        )
        for span in windows
    )


def first_out(name: str, out: Any) -> Any:
    """The `out` of a layer that returns (y, saved)."""
    if isinstance(out, tuple) and (len(out) != 2 or out[1] is not None):
        raise TypeError(f"{name}: out must be an Array or (Array, None), since saved is always new")
    return out[0] if isinstance(out, tuple) else out

"""The reductions of dense arrays, as steps of layers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ....generated import registry
from ....generated.records import Finish
from ...loader import BUILT_IN
from ...plan import Planner
from ...shapes import memory_order, pick
from ..boxes import Axes
from ..reductions import add_reduction
from .tensors import Tensor, writing


def add_over_axes(
    planner: Planner, name: str, x: Tensor, along: Sequence[int], out: Tensor
) -> None:
    """`out` has x's other axes, in their order, before any of size 1."""
    kernels = [BUILT_IN.signature(kernel, x.element) for kernel in registry.OPERATIONS[name]]
    axes = Axes.by_memory(*x.layout, memory_order(x.strides, along), x.element.size)
    finish = Finish(prod(pick(x.shape, along)) if name == "mean" else 1, False)
    with writing(
        planner, out, out.element is x.element and not out.accumulate, x.element
    ) as target:
        kept = iter(target.strides)
        strides = tuple(0 if axis in along else next(kept) for axis in range(len(x.shape)))
        results = target.region._replace(strides=strides)
        add_reduction(planner, kernels, x.shape, axes, {"x": x.region}, results, finish)

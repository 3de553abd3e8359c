"""A fused function as kernels, and as the recipe by which the runtime calls them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..expressions import Combined, Input
from ..model import Kernel
from . import numpy_functions  # noqa: F401
from .definitions import Definition
from .graph import Extent, Graph, Node, beneath, reduction_formulas
from .loading import at_users_line
from .names import c_name
from .programs import cellwise_pass, element_of, held_pass, reducing_pass
from .stages import Value, frames_of, held_values, stages_of, values_of
from .tracing import Traced, traced


def _trace(definition: Definition, inputs: Iterable[Input]) -> tuple[Graph, list[Node], bool]:
    """With the results, and whether they came as a tuple."""
    graph = Graph()
    bound = definition.bound(
        Traced(graph, graph.input(one), np.ones(1) if one.role == "array" else 1.0, True)
        for one in inputs
    )
    with at_users_line(definition.place):
        returned = definition.function(*bound.args, **bound.kwargs)
        is_tuple = isinstance(returned, tuple | list)
        if returned is None or (is_tuple and not returned):
            raise TypeError("the function returns nothing")
        return (
            graph,
            [traced(graph, one).node for one in (returned if is_tuple else [returned])],
            is_tuple,
        )


def fuse(family: str, definition: Definition) -> tuple[list[Kernel], dict[str, Any]]:
    labels = {name: f"in{n}_{c_name(name)}" for n, name in enumerate(definition.roles)}
    inputs = [
        Input(labels[name], "array" if role == "array" else "scalar")
        for name, role in definition.roles.items()
    ]
    graph, results, is_tuple = _trace(definition, inputs)
    values = values_of(results)
    held = held_values(values)
    frames = {one: f"frame{n}" for n, one in enumerate(frames_of(graph.nodes))}

    def names(extent: Extent) -> list[str]:
        return sorted(one if isinstance(one, str) else frames[one] for one in extent)

    def described(value: Value) -> dict[str, Any]:
        return {
            "extent": names(value.node.extent),
            "type": element_of(value),
            "frame": value.node.frame and frames[value.node.frame],
            "reads": [one.name for one in value.inputs],
        }

    kernels: list[Kernel] = []

    def added(new: list[Kernel], written: Iterable[Value]) -> dict[str, Any]:
        kernels.extend(new)
        return {"kernels": [one.name for one in new], "writes": [one.label for one in written]}

    unheld = _needed(values, held)
    passes = []
    for number, stage in enumerate(stages_of(values), 1):
        name, is_usual = f"{family}_pass{number}", any(one in unheld for one in stage.values)
        if stage.reduced:
            in_order = any(one.has_positions for one in reduction_formulas(stage.reductions))
            new = reducing_pass(name, family, stage, is_usual)
            passes.append(added(new, stage.values) | {"in_order": in_order})
        else:
            passes.append(added([cellwise_pass(name, family, stage)], stage.values))

    on_chip = None
    if held:
        nodes = beneath(one.node for one in held)
        aligned = frozenset().union(*(one.extent for one in nodes if one.has_cells))
        on_chip = added(held_pass(f"{family}_held", family, held), held) | {
            "frames": [frames[one] for one in frames_of(nodes)],
            "aligned": [one for one in names(aligned) if one in frames.values()],
        }
    extremes = {
        one.frame
        for one in beneath(results)
        if isinstance(one.formula, Combined) and one.formula.needs_cells
    }
    return kernels, {
        "labels": labels,
        "is_tuple": is_tuple,
        "frames": {
            name: [
                names(one.extent),
                one.axis,
                one.keepdims,
                [[words, names(extent)] for words, extent in one.indices],
                one in extremes,
            ]
            for one, name in frames.items()
        },
        "sizes": {name: [names(extent), axis] for name, (extent, axis) in graph.sizes.items()},
        "results": [one.label for one in values if one.is_result],
        "values": {one.label: described(one) for one in values},
        "passes": passes,
        "held": on_chip,
    }


def _needed(values: list[Value], done: list[Value]) -> set[Value]:
    """What the results still need once some values are done."""
    needed: set[Value] = set()
    for value in reversed(values):
        if value not in done and (value.is_result or value in needed):
            needed |= {value, *value.reads}
    return needed.difference(done)

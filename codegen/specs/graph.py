"""What tracing records: a function's values, each made once, and what their shapes follow from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ..expressions import Combined, Constant, Expression, Input, Local, substituted
from ..table.lines import COMBINERS, together
from ..table.precisions import BY_SUFFIX

Axis: TypeAlias = tuple[int, ...] | None
# A shape is known at run time alone, as the broadcast of some arrays and frames.
Extent: TypeAlias = frozenset["str | Frame"]
# In float32. More would not fit the shared memory of reduce_sweep.cuh in float64.
MOST_STATE_BYTES = 40


class Frame(NamedTuple):
    """The shape that is left of an extent by a reduction, and then by each of `indices`.

    An index comes with the extent of the value that it was applied to, whose rank it assumes.
    """

    extent: Extent
    axis: Axis
    keepdims: bool = False
    indices: tuple[tuple[tuple[str, ...], Extent], ...] = ()


@dataclass(frozen=True, eq=False)
class Node:
    """`value` is how formulas refer to it. A reduction's first operand is its term.

    `reductions` are those that it follows from with no other reduction in between.
    """

    number: int
    value: Expression
    formula: Expression | None = None
    operands: tuple[Node, ...] = ()
    extent: Extent = frozenset()
    reductions: frozenset[Node] = frozenset()

    @property
    def name(self) -> str:
        assert isinstance(self.value, Input | Local)
        return self.value.name

    @property
    def is_reduction(self) -> bool:
        return isinstance(self.formula, Combined)

    @property
    def has_cells(self) -> bool:
        return has_cells(self.extent)

    @property
    def own_reductions(self) -> frozenset[Node]:
        return frozenset([self]) if self.is_reduction else self.reductions

    @property
    def frame(self) -> Frame | None:
        """That of a value which one reduction kernel can compute at the end of each line."""
        first, *others = self.extent or [None]
        if isinstance(first, Frame) and not others and fit_one_pass(self.own_reductions):
            return first
        return None


def has_cells(extent: Extent) -> bool:
    return any(isinstance(one, str) for one in extent)


def reduction_formulas(nodes: Iterable[Node]) -> list[Combined]:
    """The formulas of the reductions among the nodes."""
    return [one.formula for one in nodes if isinstance(one.formula, Combined)]


def fit_one_pass(reductions: Iterable[Node]) -> bool:
    combiners = [COMBINERS[one.combiner] for one in reduction_formulas(reductions)]
    return together(combiners).state_bytes(BY_SUFFIX["f"]) <= MOST_STATE_BYTES


def beneath(nodes: Iterable[Node], stop: Callable[[Node], object] = lambda _: False) -> list[Node]:
    """The nodes and all that they follow from, in order. It looks no further where `stop` says."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if stop(node) else node.operands
    return sorted(found, key=lambda node: node.number)


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        # The inputs that the runtime takes from shapes.
        self.sizes: dict[str, tuple[Extent, int | None]] = {}

    @property
    def nodes(self) -> Iterable[Node]:
        return self._nodes.values()

    def _known(self, key: Hashable, make: Callable[[int], Node]) -> Node:
        if key not in self._nodes:
            self._nodes[key] = make(len(self._nodes))
        return self._nodes[key]

    def input(self, source: Input) -> Node:
        extent: Extent = frozenset([source.name] if source.role == "array" else [])
        return self._known(source, lambda number: Node(number, source, extent=extent))

    def constant(self, value: float) -> Node:
        constant = Constant.of(value)
        return self._known(constant, lambda number: Node(number, constant))

    def size(self, extent: Extent, axis: int | None) -> Node:
        names = {size: name for name, size in self.sizes.items()}
        name = names.get((extent, axis), f"size{len(self.sizes)}")
        self.sizes[name] = (extent, axis)
        return self.input(Input(name, "scalar"))

    def step(self, formula: Expression, *operands: Node, extent: Extent | None = None) -> Node:
        """By default it has the broadcast shape of its operands."""
        whole = frozenset().union(*(one.extent for one in operands)) if extent is None else extent
        reductions = frozenset().union(*(one.own_reductions for one in operands))
        return self._known(
            (formula, operands, whole),
            lambda number: Node(number, Local(f"v{number}"), formula, operands, whole, reductions),
        )

    def reduction(self, combiner: str, term: Node, axis: Axis, lost: float | None = None) -> Node:
        mean = [self.reduction("Sum", term, axis, 0.0)] if combiner == "Variance" else []
        formula = Combined(combiner, term.value, lost, *(one.value for one in mean))
        return self.step(formula, term, *mean, extent=frozenset([Frame(term.extent, axis)]))

    def reframed(self, node: Node, frame: Frame) -> Node:
        """The same cells in a shape with other axes of size 1."""
        return self.step(node.value, node, extent=frozenset([frame]))

    def indexed(self, node: Node, words: tuple[str, ...]) -> Node:
        """Gives new axes to each reduction's result in a value that has no cells of arguments."""
        new: dict[Node, Node] = {}
        for one in beneath([node], lambda one: one.frame or not one.extent):
            if one.frame:
                indices = (*one.frame.indices, (words, node.extent))
                new[one] = self.reframed(one, one.frame._replace(indices=indices))
            elif one.extent and one.formula:
                operands = [new.get(old, old) for old in one.operands]
                values = {old.value: new[old].value for old in one.operands if old in new}
                new[one] = self.step(substituted(one.formula, values), *operands)
        return new[node]

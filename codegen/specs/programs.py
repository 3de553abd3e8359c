"""The kernels of a fused function's passes, on the templates of the built-in operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..expressions import Combined, Expression, Infix, Input, Local, Program, SharedDivisor
from ..model import COMPUTE, STORAGE, Kernel, Parameter, Variant
from ..table.cellwise import cellwise_kernel, operands
from ..table.layers import LINE_BYTES, line_variants
from ..table.lines import COMBINERS, reduction_kernels, tile_variant, together
from ..table.precisions import compute_size
from ..table.records import PACKET_BYTES
from ..table.signatures import ALL_REGISTERS, matrix
from .graph import Node, beneath
from .stages import Stage, Value, cell_nodes, kept_as, line_nodes

# A user's expression can be of any length, so it gets more registers than a built-in one, and
# more loads in flight to make up for the threads that this costs.
_REGISTERS, _REGISTERS_PER_VALUE = 128, 16
# With lines on chip: for a program of few steps, for a longer one, and in float64.
_HELD_REGISTERS, _FEW_STEPS = (64, 80, 128), 16
_LEAST_HELD_BYTES = 2 * PACKET_BYTES
_PACKETS_IN_FLIGHT = 12
# A tile in shared memory has room for this many terms of each cell, and values of a state.
_MOST_TILED, _MOST_TILED_VALUES = 4, 8


def element_of(value: Value) -> str:
    return "l" if value.exact else STORAGE if value.is_result else COMPUTE


def _steps(nodes: Iterable[Node]) -> dict[str, Expression]:
    return {one.name: one.formula for one in nodes if one.formula}


def _cell_steps(roots: Iterable[Node]) -> dict[str, Expression]:
    nodes = cell_nodes(roots)
    return _steps(nodes) | {one.name: kept_as(one) for one in nodes if one.frame}


def _outputs(values: Iterable[Value]) -> dict[str, Expression]:
    return {one.label: one.node.value for one in values}


def _results(values: Iterable[Value]) -> tuple[Parameter, ...]:
    return tuple(Parameter(one.label, "Operand", element_of(one)) for one in values)


def _arrays(inputs: Iterable[Input]) -> int:
    return sum(one.role == "array" for one in inputs)


def _packets(arrays: int, most: int) -> int:
    fitting = max(_PACKETS_IN_FLIGHT // max(arrays, 1), 1)
    return min(1 << fitting.bit_length() - 1, most)


def cellwise_pass(name: str, family: str, stage: Stage) -> Kernel:
    inputs, values = stage.inputs, stage.cellwise
    kernel = cellwise_kernel(name, family, "Cellwise results", inputs, _outputs(values))
    arrays = _arrays(inputs) + len(values)
    packets, registers = _packets(arrays, 2), _REGISTERS if arrays < 12 else ALL_REGISTERS
    return replace(
        kernel,
        variants=tuple(
            replace(one, packets=packets, registers=registers) for one in kernel.variants
        ),
        program=Program(_cell_steps(one.node for one in values)),
    )


def reducing_pass(name: str, family: str, stage: Stage, for_all_lengths: bool) -> list[Kernel]:
    """The first kernel can take any length of line, and the others are quicker on short ones."""
    terms = [one.operands[0] for one in stage.reductions]
    ends = {
        one.label: Local(f"{one.exact.name}_exact") if one.exact else one.node.value
        for one in stage.reduced
    }
    program = Program(
        _cell_steps([*terms, *(one.node for one in stage.cellwise)]),
        _steps(line_nodes(one.node for one in stage.reduced)),
        ends,
    )
    combiner = together(COMBINERS[one.combiner] for one in program.reductions.values())
    arrays = max(_arrays(stage.inputs) + len(stage.cellwise), 1)
    registers = min(_REGISTERS + _REGISTERS_PER_VALUE * max(combiner.values - 2, 0), ALL_REGISTERS)

    def sized(kernel: Kernel, variant: Variant) -> Variant:
        if kernel.name.endswith("tile"):
            tiles = min(max(program.padded_terms, 1 << (arrays - 1).bit_length()), _MOST_TILED)
            variant = tile_variant(variant.precision, combiner, tiles)
        else:
            scale = PACKET_BYTES // (variant.lanes * variant.precision.size)
            variant = replace(variant, packets=min(variant.packets, 4, scale * _packets(arrays, 4)))
        return replace(variant, registers=ALL_REGISTERS if arrays > 6 else registers)

    sweep, tile, short = (
        replace(
            kernel,
            summary="Reductions",
            parameters=(*kernel.parameters[:-1], *_results(stage.values)),
            variants=tuple(sized(kernel, one) for one in kernel.variants),
            outputs=_outputs(stage.cellwise),
            program=program,
        )
        for kernel in reduction_kernels(name, family, stage.inputs, terms[0].value, combiner)
    )
    if not for_all_lengths:
        return [sweep]
    fits = program.padded_terms <= _MOST_TILED and combiner.values <= _MOST_TILED_VALUES
    return [sweep, *[tile] * fits, short]


def _held_steps(nodes: Iterable[Node]) -> tuple[dict[str, Expression], dict[str, Expression]]:
    """Those of a cell, and those of a line."""
    of_cell: dict[str, Expression] = {}
    of_line: dict[str, Expression] = {}
    for node in nodes:
        formula = node.formula
        if node.has_cells and isinstance(formula, Infix) and formula.operator == "/":
            by = node.operands[-1]
            if by.value == formula.right and not by.has_cells:
                of_line.setdefault(f"by{by.number}", SharedDivisor(by.value))
                formula = replace(formula, right=Local(f"by{by.number}"))
        if formula:
            (of_cell if node.has_cells else of_line)[node.name] = formula
    return of_cell, of_line


def held_pass(name: str, family: str, values: Sequence[Value]) -> list[Kernel]:
    nodes = beneath(one.node for one in values)
    inputs = tuple(one.value for one in nodes if isinstance(one.value, Input))
    terms = (one.operands[0] for one in nodes if isinstance(one.formula, Combined))
    held = frozenset(one for term in terms for one in term.extent if isinstance(one, str))
    cells, ends = ([one for one in values if one.node.has_cells == has] for has in (True, False))
    program = Program(*_held_steps(nodes), _outputs(ends), held)
    arrays = [*(one.name for one in inputs if one.role == "array"), *(one.label for one in cells)]
    parameters = (
        Parameter("teams", "Teams"),
        *operands(one for one in inputs if one.role == "scalar"),
        *(parameter for one in arrays for parameter in matrix(one)),
        *_results(ends),
    )
    is_long = len(program.cell_steps) + len(program.line_steps) > _FEW_STEPS

    def sized(variant: Variant, halvings: int) -> Variant:
        """A thread holds as many cells in float64 as in the other precisions."""
        is_double = variant.precision.size == 8
        least = -(-_LEAST_HELD_BYTES // (variant.lanes * compute_size(variant.precision)))
        packets = max(variant.packets << is_double >> halvings, least)
        return replace(
            variant, packets=packets, registers=_HELD_REGISTERS[2 if is_double else is_long]
        )

    full = Kernel(
        *(name, family, "held_line.cu.j2", "held_line.cuh"),
        "Reductions and the cellwise work that they feed",
        parameters,
        tuple(sized(one, (len(held) - 1).bit_length()) for one in line_variants(LINE_BYTES)),
        inputs,
        _outputs(cells),
        program=program,
    )
    short = tuple(sized(one, halvings=one.packets) for one in line_variants(LINE_BYTES))
    return [full, replace(full, name=f"{name}_short", variants=short)]

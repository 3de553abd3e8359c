"""Reductions and scans: the operations that combine the cells of a line."""

from dataclasses import dataclass

from ..expressions import Expression, Input
from ..model import STORAGE, Kernel, Operation, Parameter, Precision, Variant
from .cellwise import operands
from .precisions import FLOATS, compute_size
from .records import CONSTANTS, PACKET_BYTES

SWEEP_BYTES = 64
TILE_BYTES = 32768
MOST_SWEEP_LANES = 4
TILE_ROUNDS = 1
SWEEP_REGISTERS = 64
TILE_REGISTERS = 64


@dataclass(frozen=True)
class Combiner:
    """A struct of combiners.cuh. Its state is some computed values and perhaps one int64."""

    name: str
    values: int
    counts: bool = False

    def state_bytes(self, precision: Precision) -> int:
        size = self.values * compute_size(precision)
        return -(-size // 8) * 8 + 8 if self.counts else size


SUM = Combiner("Sum", 1)
PRODUCT = Combiner("Product", 2)
MINIMUM = Combiner("Minimum", 1)
MAXIMUM = Combiner("Maximum", 1)


def _sweep_variant(precision: Precision, combiner: Combiner) -> Variant:
    state_bytes = combiner.state_bytes(precision)
    lanes = min(PACKET_BYTES // precision.size, MOST_SWEEP_LANES)
    packets = SWEEP_BYTES // (lanes * precision.size)
    return Variant(precision, lanes, packets, state_bytes=state_bytes, registers=SWEEP_REGISTERS)


def _tile_variant(precision: Precision, combiner: Combiner, tiles: int = 1) -> Variant:
    lanes = PACKET_BYTES // precision.size
    cells = TILE_BYTES // (compute_size(precision) * tiles * CONSTANTS["THREADS"])
    packets = cells // lanes // TILE_ROUNDS
    return Variant(precision, lanes, packets, TILE_ROUNDS, combiner.state_bytes(precision), TILE_REGISTERS)


def reduction_kernels(
    name: str, family: str, inputs: tuple[Input, ...], term: Expression, combiner: Combiner
) -> tuple[Kernel, ...]:
    """The two kernels that combine `term` along lines: one for long lines and one for short."""
    arrays = (*operands(inputs), Parameter("out", "Operand", "l" if combiner.counts else STORAGE))
    partition, finish = Parameter("partition", "Partition"), Parameter("finish", "Finish")
    sweep = (
        partition,
        Parameter("sweep_rows", "u32"),
        Parameter("chain", "Chain"),
        Parameter("partials", "pointer"),
        Parameter("tickets", "pointer"),
    )
    shapes = (
        ("sweep", "long lines, streamed through registers", sweep, _sweep_variant),
        (
            "tile",
            "short lines, many to a block",
            (partition, Parameter("runs", "Runs")),
            _tile_variant,
        ),
    )
    return tuple(
        Kernel(
            f"{name}_{shape}",
            family,
            f"reduce_{shape}.cu.j2",
            f"reduce_{shape}.cuh",
            f"{name} of {summary}",
            parameters=(*geometry, finish, *arrays),
            variants=tuple(variant(precision, combiner) for precision in FLOATS),
            inputs=inputs,
            outputs={"out": term},
            policy=combiner.name,
        )
        for shape, summary, geometry, variant in shapes
    )


x = Input("x")


def _reduction(
    family: str, name: str, summary: str, combiner: Combiner, term: Expression = x
) -> Operation:
    return Operation(name, summary, reduction_kernels(name, family, (x,), term, combiner))


def _scan(name: str, summary: str, combiner: Combiner, *inputs: Input) -> Operation:
    kernel = Kernel(
        name,
        "scans",
        "scan.cu.j2",
        "scan.cuh",
        summary,
        parameters=(
            Parameter("partition", "Partition"),
            Parameter("runs", "Runs"),
            Parameter("chain", "Chain"),
            Parameter("lag", "u32"),
            Parameter("ledger", "pointer"),
            *operands(inputs),
            Parameter("out", "Operand", STORAGE),
        ),
        variants=tuple(_tile_variant(precision, combiner, len(inputs)) for precision in FLOATS),
        inputs=inputs,
        policy=combiner.name,
    )
    return Operation(name, summary, (kernel,))


TOTAL = _reduction("sums", "sum", "The sum", SUM)
VARIANCE = _reduction("moments", "var", "The variance", Combiner("Variance", 4))

OPERATIONS = (
    TOTAL,
    Operation("mean", "The mean", TOTAL.kernels),
    _reduction("sums", "sum_squares", "The sum of squares", SUM, x * x),
    _reduction("sums", "count_nonzero", "The number of nonzero cells", Combiner("Count", 0, True)),
    _reduction("moments", "prod", "The product", PRODUCT),
    VARIANCE,
    Operation("std", "The standard deviation", VARIANCE.kernels),
    _reduction("extremes", "min", "The smallest value", MINIMUM),
    _reduction("extremes", "max", "The largest value", MAXIMUM),
    _reduction("extremes", "argmin", "The first minimum's index", Combiner("ArgMinimum", 1, True)),
    _reduction("extremes", "argmax", "The first maximum's index", Combiner("ArgMaximum", 1, True)),
    _scan("cumsum", "The running sum", SUM, x),
    _scan("cumprod", "The running product", PRODUCT, x),
    _scan("cummin", "The running minimum", MINIMUM, x),
    _scan("cummax", "The running maximum", MAXIMUM, x),
    _scan(
        "linear_recurrence",
        "y[i] = a[i] + b[i] * y[i - 1]",
        Combiner("Recurrence", 3),
        Input("a"),
        Input("b"),
    ),
)

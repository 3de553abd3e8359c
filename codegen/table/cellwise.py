"""Cellwise operations, one row each."""

from collections.abc import Iterable, Mapping

from ..expressions import Expression, Input, call, infix
from ..model import COMPUTE, STORAGE, Kernel, Operation, Parameter, Precision, Variant
from .precisions import BY_SUFFIX, FLOATS, PRECISIONS
from .records import PACKET_BYTES

# One packet for each thread fills the memory system only if every thread slot is in use.
FULL_OCCUPANCY = 32
# These would spill with so few registers, and are bound by arithmetic anyway.
LONG_IN_DOUBLE = ("floor_divide", "power", "sinh")


def operands(inputs: Iterable[Input]) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(
            source.name,
            "Operand",
            source.precision or (COMPUTE if source.role == "scalar" else STORAGE),
        )
        for source in inputs
    )


def cellwise_kernel(
    name: str,
    family: str,
    summary: str,
    inputs: tuple[Input, ...],
    outputs: Mapping[str, Expression],
    precisions: Iterable[Precision] = FLOATS,
    registers: int = FULL_OCCUPANCY,
) -> Kernel:
    """A kernel that evaluates each of `outputs` at every cell.

    The output `new_x` has the type of the input `x`, if there is one.
    """
    elements = {f"new_{one.name}": one.element for one in operands(inputs)}

    def variant(precision: Precision) -> Variant:
        suffixes = [source.precision for source in inputs if source.precision]
        fixed = [
            BY_SUFFIX[precision.computes_in if one == COMPUTE else one].size for one in suffixes
        ]
        lanes = PACKET_BYTES // max([precision.size, *fixed])
        crowded = name in LONG_IN_DOUBLE and precision.size == 8
        return Variant(precision, lanes, registers=48 if crowded else registers)

    results = (Parameter(output, "Operand", elements.get(output, STORAGE)) for output in outputs)
    return Kernel(
        name,
        family,
        "cellwise.cu.j2",
        "cellwise.cuh",
        summary,
        parameters=(Parameter("cells", "Cells"), *operands(inputs), *results),
        variants=tuple(map(variant, precisions)),
        inputs=inputs,
        outputs=outputs,
    )


x, y, low, high = Input("x"), Input("y"), Input("low"), Input("high")
alpha, up, down = Input("alpha", "scalar"), Input("up", "scalar"), Input("down", "scalar")
condition = Input("condition", "condition")


def _row(
    family: str,
    name: str,
    summary: str,
    inputs: tuple[Input, ...],
    result: Expression,
    precisions: Iterable[Precision] = FLOATS,
) -> Operation:
    kernel = cellwise_kernel(name, family, summary, inputs, {"out": result}, precisions)
    return Operation(name, summary, (kernel,), plain=True)


def _unary(name: str, summary: str, result: Expression) -> Operation:
    return _row("unary", name, summary, (x,), result)


def _curve(name: str, summary: str, result: Expression | None = None) -> Operation:
    return _row("curves", name, summary, (x,), result or call(name, x))


def _binary(
    name: str, summary: str, result: Expression, precisions: Iterable[Precision] = FLOATS
) -> Operation:
    return _row("binary", name, summary, (x, y), result, precisions)


def _comparison(name: str, operator: str) -> Operation:
    summary = f"1 where x {operator} y, else 0"
    return _row("logic", name, summary, (x, y), infix(x, operator, y), PRECISIONS)


def _logical(name: str, operator: str, summary: str) -> Operation:
    left, right = Input("x", "condition"), Input("y", "condition")
    result = infix(infix(left, "!=", 0), operator, infix(right, "!=", 0))
    return _row("logic", name, f"1 where {summary} is nonzero, else 0", (left, right), result)


def _with_own_function(*rows: Operation) -> Operation:
    """One operation from the rows' kernels, for a function that the runtime writes out itself."""
    return Operation(rows[0].name, rows[0].summary, tuple(row.kernels[0] for row in rows))


SQUARE = _unary("square", "x * x", x * x)
SQRT = _unary("sqrt", "The square root of x", call("sqrt", x))


OPERATIONS = (
    _binary("add", "x + y", x + y, PRECISIONS),
    _binary("subtract", "x - y", x - y, PRECISIONS),
    _binary("multiply", "x * y", x * y),
    _binary("divide", "x / y", x / y),
    _with_own_function(_binary("power", "x to the power y", call("power", x, y)), SQUARE, SQRT),
    _binary("floor_divide", "x / y, rounded down", call("floor_divide", x, y)),
    _binary("remainder", "x modulo y, with the sign of y", call("floor_remainder", x, y)),
    _binary("minimum", "The smaller of x and y; NaN if either is", call("minimum", x, y)),
    _binary("maximum", "The larger of x and y; NaN if either is", call("maximum", x, y)),
    _comparison("equal", "=="),
    _comparison("not_equal", "!="),
    _comparison("less", "<"),
    _comparison("less_equal", "<="),
    _comparison("greater", ">"),
    _comparison("greater_equal", ">="),
    _logical("logical_and", "&&", "each of x and y"),
    _logical("logical_or", "||", "x or y"),
    _logical("logical_xor", "!=", "exactly one of x and y"),
    _row("compound", "axpy", "alpha * x + y", (alpha, x, y), alpha * x + y),
    _row("compound", "one_minus_multiply", "1 - x * y", (x, y), 1 - x * y),
    _row(
        "compound",
        "subtract_nonzero",
        "x - y where x is nonzero, else 0",
        (x, y),
        call("choose", infix(x, "!=", 0), x - y, 0),
    ),
    _row(
        "compound",
        "where",
        "x where the condition is nonzero, else y",
        (condition, x, y),
        call("choose", infix(condition, "!=", 0), x, y),
        PRECISIONS,
    ),
    _with_own_function(
        _row(
            "compound",
            "clip",
            "x, limited to a range",
            (x, low, high),
            call("minimum", call("maximum", x, low), high),
        )
    ),
    _unary("negative", "-x", -x),
    _unary("abs", "The absolute value of x", call("fabs", x)),
    _unary("sign", "-1, 0 or 1 by the sign of x; NaN for NaN", call("sign", x)),
    SQUARE,
    SQRT,
    _unary("rsqrt", "1 / sqrt(x)", call("rsqrt", x)),
    _unary("floor", "x, rounded down", call("floor", x)),
    _unary("ceil", "x, rounded up", call("ceil", x)),
    _with_own_function(
        _unary("round", "x, rounded to the nearest, ties to even", call("rint", x)),
        _row(
            "unary",
            "round_scaled",
            "x, rounded to a multiple of down / up",
            (x, up, down),
            call("round_scaled", x, up, down),
        ),
    ),
    _unary("relu", "x where it is positive or NaN, else 0", call("maximum", x, 0)),
    _unary("logical_not", "1 where x is 0, else 0", infix(x, "==", 0)),
    _unary("isnan", "1 where x is NaN, else 0", infix(x, "!=", x)),
    _curve("exp", "e to the power x"),
    _curve("expm1", "exp(x) - 1, accurate near 0"),
    _curve("log", "The natural logarithm of x"),
    _curve("log1p", "log(1 + x), accurate near 0"),
    _curve("sin", "The sine of x", call("sine", x)),
    _curve("cos", "The cosine of x", call("cosine", x)),
    _curve("tan", "The tangent of x", call("tangent", x)),
    _curve("asin", "The inverse sine of x"),
    _curve("acos", "The inverse cosine of x"),
    _curve("atan", "The inverse tangent of x"),
    _curve("sinh", "The hyperbolic sine of x"),
    _curve("cosh", "The hyperbolic cosine of x"),
    _curve("tanh", "The hyperbolic tangent of x"),
    _curve("sigmoid", "1 / (1 + exp(-x))", 1 / (1 + call("exp", -x))),
)

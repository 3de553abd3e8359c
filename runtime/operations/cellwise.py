"""Cellwise operations. The plain ones are generated functions that call `apply`."""

from __future__ import annotations

from collections.abc import Hashable
from math import prod
from typing import Any

from ...generated import functions, registry
from ..array import Array, ArrayLike
from ..context import Context
from ..csr import CsrMatrix, on_csr
from ..dispatch import operation
from ..dtypes import INT32, INT64, ElementType
from ..forms import dense_form
from ..loader import BUILT_IN
from ..plan import Plan, Planner
from ..planning.cellwise import add_cellwise, result_order
from ..planning.copies import copied_in_order
from ..planning.matrices import spare_bytes
from ..planning.regions import Region, Source
from ..planning.traversal import tiles_poorly
from ..shapes import Shape, broadcast_shape, integer, memory_order, stretches_to
from .host_data import host_array, is_scipy_sparse
from .operands import (
    CheckedInt,
    as_array,
    as_number,
    as_scalar,
    as_type,
    as_values,
    common_type,
    shapes_of,
    shared_context,
)
from .results import Value, compute, kinds, overwrites

_NO_PLANS: dict[Hashable, Plan] = {}
_MOST_DECIMALS = 308


def apply(kernel: str, operands: tuple[Any, ...], out: Array | None, name: str = "") -> Array:
    """The short path of a call: operands that need no conversion, in forms seen before.

    `name` is the operation's, where it is not the kernel's.
    """
    key: tuple[Any, ...] = (kernel,)
    plans = _NO_PLANS
    for operand in operands:
        if type(operand) is Array:
            plans = operand._form.plans
            key += (operand._form,)
        else:
            key += (type(operand),)
    if out is None:
        plan = plans.get(key)
        if plan is not None:
            return plan(*operands)
    elif type(out) is Array:
        plan = plans.get((*key, out._form))
        written = out._buffer
        for operand in operands:
            if type(operand) is Array and operand is not out:
                read = operand._buffer
                shares = read is written or read.lender is not None or written.lender is not None
                if shares and overwrites(out, (operand,), in_place=True):
                    plan = None
        if plan is not None:
            return plan(*operands, out)
    return _apply_in_full(kernel, operands, out, name or kernel)


def _apply_in_full(kernel: str, operands: tuple[Any, ...], out: Array | None, name: str) -> Array:
    if any(isinstance(one, CsrMatrix) or is_scipy_sparse(one) for one in operands):
        return on_csr("csr_apply", kernel, operands, out, name)
    roles = registry.KERNELS[kernel].inputs
    context = shared_context(name, (*operands, out))
    arguments = {
        parameter: _host_truth(name, parameter, operand) if role == "condition" else operand
        for (parameter, role), operand in zip(roles.items(), operands, strict=True)
    }
    values = as_values(name, arguments, context)
    for parameter, role in roles.items():
        if role == "scalar":
            values[parameter] = as_scalar(name, parameter, values[parameter], context)
    shapes = shapes_of(values)
    shape = _result_shape(name, shapes, out)

    precision = _precision(kernel, context, values)
    signature = BUILT_IN.signature(kernel, precision)
    given: list[Value] = []
    for parameter, value in values.items():
        element = signature.element(parameter)
        if roles[parameter] == "condition":
            value = _truth(value, element)
        given.append(as_type(name, parameter, value, element))

    def add_launches(planner: Planner, sources: list[Source], target: Region) -> None:
        turned = (_turned_first(planner, shape, one, target, signature.lanes) for one in sources)
        add_cellwise(planner, signature, shape, dict(zip(roles, turned, strict=True)), target)

    order = result_order(shape, (value._form for value in given if isinstance(value, Array)))
    result = dense_form(context, signature.precision, shape, order)
    if _gives_truth(kernel) and not precision.floating:
        result = result.as_mask
    # `apply` may find this plan only where the operands' own kinds decide all of it.
    decided = kinds(given) == kinds(operands) and shape == broadcast_shape(name, shapes)
    key = (kernel,) if decided else (kernel, "converted", result)
    return compute(key, given, result, out, add_launches, in_place=True, name=name)


def _turned_first(planner: Planner, shape: Shape, x: Source, out: Region, lanes: int) -> Source:
    """A transposed operand is copied, where that and a plain pass are quicker than tiles."""
    context = planner.context
    if (
        isinstance(x, Region)
        and tiles_poorly(shape, x, out, lanes, context.device.cache_bytes)
        and planner.scratch_so_far + prod(shape) * x.element.size <= spare_bytes(context)
    ):
        return copied_in_order(planner, shape, memory_order(out.strides), x)
    return x


def _gives_truth(kernel: str) -> bool:
    """Whether each result is 0 or 1, as that of a comparison is."""
    return registry.KERNELS[kernel].family == "logic"


def _precision(kernel: str, context: Context, values: dict[str, Value]) -> ElementType:
    """Conditions and scalars have a say only if no other operand is an array."""
    roles = registry.KERNELS[kernel].inputs
    deciding = [values[parameter] for parameter, role in roles.items() if role == "array"]
    if not any(isinstance(value, Array) for value in deciding):
        deciding = list(values.values())
    precision = common_type(context, deciding, BUILT_IN.has(kernel, INT64))
    # A number that int32 cannot hold can still be compared with it.
    needs_int64 = any(isinstance(one, int) and abs(one) >= 2**31 for one in deciding)
    return INT64 if precision is INT32 and needs_int64 and _gives_truth(kernel) else precision


def _result_shape(name: str, shapes: dict[str, Shape], out: object) -> Shape:
    """As in NumPy, the operands may also be stretched to the shape of `out`."""
    shape = broadcast_shape(name, shapes)
    if isinstance(out, Array) and stretches_to(shape, out.shape):
        return out.shape
    return shape


def _host_truth(name: str, parameter: str, operand: Any) -> Any:
    """A condition on the host as 0 and 1, which no precision can round away."""
    if isinstance(operand, Array) or as_number(operand) is not None:
        return operand
    host = host_array(name, parameter, operand)
    return (host != 0).astype(host.dtype) if host.dtype.kind == "f" else host


def _truth(value: Value, element: ElementType) -> Value:
    """A condition that is still true in the same cells once it is converted to `element`."""
    if not isinstance(value, Array):
        return CheckedInt(value != 0)
    return value if value._form.element is element else apply("not_equal", (value, 0), None)


functions.apply = apply
for _name in functions.__all__:
    operation(getattr(functions, _name))


@operation
def power(x: ArrayLike, y: ArrayLike, out: Array | None = None) -> Array:
    """x to the power y. As in NumPy, the numbers 2 and 0.5 as y mean `square` and `sqrt`."""
    shortcut = {2: "square", 0.5: "sqrt", None: None}.get(as_number(y))
    return apply(shortcut, (x,), out, "power") if shortcut else apply("power", (x, y), out)


@operation
def clip(
    x: ArrayLike,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """x, limited to [min, max]. None is no limit, and NaN in any of the three gives NaN."""
    infinity = float("inf")
    return apply(
        "clip", (x, -infinity if min is None else min, infinity if max is None else max), out
    )


@operation
def round(x: ArrayLike, decimals: int = 0, out: Array | None = None) -> Array:
    """x, rounded to a number of decimals, ties to even."""
    decimals = integer("round", "decimals", decimals)
    if decimals == 0:
        return apply("round", (x,), out)
    if abs(decimals) > _MOST_DECIMALS:
        raise ValueError(f"round: decimals is {decimals}, past the limit of {_MOST_DECIMALS}")
    if not isinstance(x, CsrMatrix):
        x = as_array("round", "x", x, shared_context("round", (x, out)))
    scales = (10.0**decimals, 1.0) if decimals > 0 else (1.0, 10.0**-decimals)
    return apply("round_scaled", (x, *scales), out, "round")

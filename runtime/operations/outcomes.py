"""The options that all products take: `alpha`, `out`, `accumulate` and `impl`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from ..array import Array
from ..context import Context
from ..dtypes import ElementType
from ..forms import Form, dense_form
from ..plan import Planner
from ..planning.matrices import ONE, Outcome
from ..planning.regions import Region
from .cellwise import apply
from .operands import as_type, as_value
from .results import Value, check_out, compute, copy_into, filled, is_direct

Impl: TypeAlias = Literal["kernel", "library"] | None
AddProduct: TypeAlias = Callable[[Planner, dict[str, Region], Outcome], None]


def check_impl(operation: str, impl: object) -> None:
    if impl not in (None, "kernel", "library"):
        raise ValueError(f'{operation}: impl must be "kernel", "library" or None, not {impl!r}')


class Delivery(NamedTuple):
    """An operation's name and options, checked. `alpha` is None for 1."""

    name: str
    alpha: Value | None = None
    out: Array | None = None
    accumulate: bool = False
    impl: Impl = None

    @classmethod
    def of(
        cls,
        name: str,
        context: Context,
        element: ElementType,
        alpha: Any,
        out: Array | None,
        accumulate: bool,
        impl: Impl,
    ) -> Delivery:
        check_impl(name, impl)
        if accumulate and out is None:
            raise ValueError(f"{name}: accumulate needs an out to add to")
        if type(alpha) is int and alpha == 1:
            return cls(name, None, out, bool(accumulate), impl)
        scale = as_type(name, "alpha", as_value(name, "alpha", alpha, context), element.compute)
        if isinstance(scale, Array) and scale.shape:
            raise ValueError(f"{name}: alpha must be a number or 0-d, not of shape {scale.shape}")
        if not isinstance(scale, Array) and scale == 0:
            # Given this number, a library would skip the product, and with it any NaN.
            scale = filled(dense_form(context, element.compute, ()), scale)
        return cls(name, scale, out, bool(accumulate), impl)

    def run(
        self, key: tuple[Hashable, ...], arrays: Mapping[str, Array], result: Form, add: AddProduct
    ) -> Array:
        """`key` is all that the plan depends on, besides the options and the arrays' forms.

        With no key and no options, the plan is found by the name and the forms alone.
        """
        name, alpha, out, accumulate, impl = self
        values: list[Value] = [*arrays.values(), *([] if alpha is None else [alpha])]
        if out is not None and accumulate:
            check_out(name, out, result.context, result.shape, result.element)
            if not is_direct(out, result, values, in_place=False):
                product = self._replace(out=None, accumulate=False).run(key, arrays, result, add)
                return apply("add", (out, product), out, name)

        def add_launches(planner: Planner, sources: list[Any], target: Region) -> None:
            outcome = Outcome(target, ONE if alpha is None else sources[-1], accumulate)
            add(planner, dict(zip(arrays, sources, strict=False)), outcome)

        if key or accumulate or impl or alpha is not None or out is not None:
            key = (key, tuple(arrays), alpha is None, accumulate, impl)
        return compute((name, *key), values, result, out, add_launches)

    def finish(self, result: Form, product: Value) -> Array:
        """Delivers a product that is made already, perhaps in a wider type, or one number."""
        if not isinstance(product, Array):
            product = filled(dense_form(result.context, result.element, ()), product)
        if self.alpha is not None:
            product = apply("axpy", (self.alpha, product, 0), None, self.name)
        if self.out is None:
            return filled(result, product, self.name)
        check_out(self.name, self.out, result.context, result.shape, result.element)
        if self.accumulate:
            return apply("add", (self.out, product), self.out, self.name)
        copy_into(self.out, product, self.name)
        return self.out

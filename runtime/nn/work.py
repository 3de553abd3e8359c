"""A layer's description of one call, and the plan that follows from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TypeAlias

from ..context import Context
from ..dtypes import ElementType
from ..forms import Form, dense_form
from ..launch import Address
from ..operations.outcomes import Impl
from ..plan import Planner
from ..planning.cellwise import result_order
from ..planning.copies import add_copy
from ..planning.layers.cudnn import UnsupportedError
from ..planning.layers.tensors import Tensor, add_constant, converted, writing
from ..planning.regions import Region, Uniform
from ..shapes import Shape
from .roles import Role

# Given a Tensor for each array and result, a Uniform for each number, and None for the absent.
Add: TypeAlias = Callable[[Planner, dict[str, Any]], None]


class Route(NamedTuple):
    library: str
    add: Add


class Work(NamedTuple):
    """What to do for operands of some forms.

    `cuts` gives, for operands and results, the axis along which the work can go in chunks. A
    result that has none is the sum of the chunks'. The default takes `preferred` if that library is
    there and can do the case. `of_nothing` fills the results if the first operand is empty, or is
    None if the kernels see to that. Operands are converted to `through`, if there is one.
    """

    results: Mapping[str, Form]
    by_kernel: Add
    by_library: Add | None = None
    cuts: Mapping[str, int] = {}
    preferred: Route | None = None
    of_nothing: float | None = 0.0
    through: ElementType | None = None


class Call(NamedTuple):
    """`forms` has the operands that are arrays, and `element` is the type that they decide."""

    name: str
    context: Context
    element: ElementType
    forms: Mapping[str, Form]
    impl: Impl

    def widened(self, wanted: bool = True) -> ElementType | None:
        """For a work's `through`: float32 in place of 16 bits."""
        return self.element.compute if wanted else None

    def shape(self, label: str) -> Shape:
        return self.forms[label].shape

    def result(self, shape: Shape, element: ElementType | None = None) -> Form:
        return dense_form(self.context, element or self.element, shape)

    def result_like(self, label: str) -> Form:
        """With its axes in the same order in memory."""
        form = self.forms[label]
        return dense_form(self.context, self.element, form.shape, result_order(form.shape, [form]))

    def expect(self, label: str, shape: Shape, reason: str) -> None:
        """`reason` names what the shape follows from. An absent operand passes."""
        if label in self.forms and self.shape(label) != shape:
            raise ValueError(
                f"{self.name}: {label} has shape {self.shape(label)}, but {reason} needs {shape}"
            )

    def expect_like(self, label: str, other: str, shape: Shape | None = None) -> None:
        wanted = self.shape(other) if shape is None else shape
        self.expect(label, wanted, f"{other} of shape {self.shape(other)}")

    def channels(self, label: str) -> int:
        if len(self.shape(label)) < 2:
            raise ValueError(f"{self.name}: {label} must be (N, C, ...), not {self.shape(label)}")
        return self.shape(label)[1]


class Job(NamedTuple):
    """`kinds` is a form or a type for each operand, and then a form or NoneType for each result."""

    call: Call
    roles: Mapping[str, Role]
    work: Work
    kinds: Mapping[str, Any]
    accumulating: frozenset[str]
    element: ElementType

    def planned(self) -> tuple[Planner, list[Address]]:
        """With the addresses of the results, or else of the first operand."""
        work, impl = self.work, self.call.impl
        if impl == "library" and work.by_library:
            return self._planned(work.by_library)
        if (
            impl is None
            and work.preferred
            and self.call.context.handles.has(work.preferred.library)
        ):
            with suppress(UnsupportedError):
                return self._planned(work.preferred.add)
        return self._planned(work.by_kernel)

    def _planned(self, add: Add) -> tuple[Planner, list[Address]]:
        planner, results = Planner(self.call.context, self.call.name), self.work.results
        given: dict[str, Any] = {}
        for label, kind in self.kinds.items():
            if isinstance(kind, Form):
                written = label in results or self.roles[label].is_written
                region = Region.given(planner, kind, written)
                given[label] = Tensor(kind.shape, region, label in self.accumulating)
            else:
                number = Uniform(planner.given_number())
                given[label] = None if kind is type(None) else number
        for label, form in results.items():
            given[label] = given[label] or Tensor(form.shape, Region.new(planner, form))
        first, outputs = next(iter(given.values())), [given[label] for label in results]
        is_empty = not first.size and self.work.of_nothing is not None
        if is_empty or (outputs and not any(one.size for one in outputs)):
            for one in outputs:
                add_constant(planner, one, self.work.of_nothing or 0.0)
        else:
            with ExitStack() as stack:
                add(
                    planner,
                    {label: self._held(planner, stack, label, one) for label, one in given.items()},
                )
        return planner, [one.address for one in outputs or [first]]

    def _held(self, planner: Planner, stack: ExitStack, label: str, value: Any) -> Any:
        """The value in the type that the kernels take. `stack` converts back what they write."""
        if not isinstance(value, Tensor):
            return value
        if label not in self.roles:
            as_it_is = self.element in (self.call.element, value.element)
            return stack.enter_context(writing(planner, value, as_it_is, self.element))
        role = self.roles[label]
        held = converted(planner, value, role.held_as(self.element, value.element))
        if role.is_written and held is not value:
            stack.callback(add_copy, planner, value.shape, held.region, value.region)
        return held

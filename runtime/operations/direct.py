"""Single launches on arrays that the caller has made, for operations of many steps."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..array import Array, allocate
from ..context import Context
from ..dtypes import ElementType
from ..forms import dense_form
from ..launch import Address, Fixed
from ..loader import BUILT_IN
from ..plan import Planner, cached_plan
from ..planning.matrices import launch_limit, matrix_arguments
from ..planning.regions import Region


def new_array(context: Context, element: ElementType, *shape: int) -> Array:
    return allocate(dense_form(context, element, shape))


def launch(
    name: str,
    kernel: str,
    element: ElementType,
    blocks: int,
    written: Collection[str],
    /,
    **arguments: Any,
) -> None:
    """An array goes to a pointer as it lies, and to an operand as a matrix. None is null."""
    if not blocks:
        return
    arrays = {label: one for label, one in arguments.items() if isinstance(one, Array)}
    signature = BUILT_IN.signature(kernel, element)

    def build(planner: Planner) -> Address:
        kinds = {parameter.name: parameter.kind for parameter in signature.parameters}
        filled = {label: Fixed(0) if one is None else one for label, one in arguments.items()}
        for label, array in arrays.items():
            filled[label] = address = planner.given_array(array._form, label in written)
            if kinds[label] == "Operand":
                filled |= matrix_arguments(label, Region.of(address, array._form))
        planner.launch(signature, launch_limit(planner, blocks), **filled)
        return address

    settings = [one._form if isinstance(one, Array) else one for one in arguments.values()]
    context = next(iter(arrays.values())).context
    cached_plan(context, (name, kernel, blocks, *settings), build)(*arrays.values())

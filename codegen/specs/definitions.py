"""The decorators. They only take note, so that a function stays as NumPy would run it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast, overload

import numpy as np

from .tracing import Traced

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Given a random generator, the arguments of each call that `gen verify` makes.
Samples: TypeAlias = Callable[[np.random.Generator], Iterable[Sequence[Any]]]
_NUMBER_ANNOTATIONS = {float: "scalar", "float": "scalar", int: "integer", "int": "integer"}


@dataclass(frozen=True)
class Declaration:
    """The arguments of `kernel`."""

    template: str | Path
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    blocks: str | int
    threads: int
    shared_bytes: str | int
    updates: Sequence[str]
    types: Mapping[str, str]
    precisions: str


class Definition:
    """A decorated function. Only a hand-written kernel has a `declaration`."""

    def __init__(
        self,
        function: Callable[..., Any],
        samples: Samples | None,
        declaration: Declaration | None = None,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"this decorates a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function, self.samples, self.declaration = function, samples, declaration
        self.signature = inspect.signature(function)

    @property
    def place(self) -> str:
        code = inspect.unwrap(self.function).__code__
        return f"{code.co_filename}:{code.co_firstlineno}"

    @property
    def roles(self) -> dict[str, str]:
        """For each parameter: "array", "scalar" or, in a hand-written kernel, "integer"."""
        found = {
            name: next((r for a, r in _NUMBER_ANNOTATIONS.items() if one.annotation == a), "array")
            for name, one in self.signature.parameters.items()
        }
        if self.declaration:
            return found
        return {name: "scalar" if role == "scalar" else "array" for name, role in found.items()}

    def bound(self, values: Iterable[Any]) -> inspect.BoundArguments:
        """With one value for each parameter, whether it is positional or not."""
        return inspect.BoundArguments(self.signature, dict(zip(self.roles, values, strict=True)))

    def with_defaults(self, values: Sequence[Any]) -> list[Any]:
        parameters = list(self.signature.parameters.values())
        defaults = [
            one.default for one in parameters[len(values) :] if one.default is not one.empty
        ]
        if len(values) + len(defaults) != len(parameters):
            raise TypeError(
                f"a sample has {len(values)} arguments for {len(parameters)} parameters"
            )
        return [*values, *defaults]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self.declaration:
            return self.function(*arguments, **named)
        return self.function(
            *map(_floating, arguments), **{k: _floating(v) for k, v in named.items()}
        )


def _floating(value: Any) -> Any:
    """On the device, a mask or labels come as floats. NumPy would add masks with `or`."""
    if isinstance(value, Traced):
        kind = value.kind
    elif isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
    else:
        return value
    return value.astype(np.float64) if kind in "biu" else value


@overload
def fused(function: _Function, /) -> _Function: ...
@overload
def fused(*, samples: Samples | None = None) -> Callable[[_Function], _Function]: ...
def fused(function: Any = None, /, *, samples: Samples | None = None) -> Any:
    """Marks a NumPy function to be traced into kernels. Parameters are arrays unless `float`."""
    if function is None:
        return lambda function: Definition(function, samples)
    return Definition(function, samples)


def kernel(
    template: str | Path,
    *,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str] | None = None,
    blocks: str | int,
    threads: int = 256,
    shared_bytes: str | int = 0,
    updates: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
    precisions: str = "dfhb",
    samples: Samples | None = None,
) -> Callable[[_Function], _Function]:
    """Declares a hand-written kernel. The function is its NumPy definition, for `gen verify`.

    Args:
        template: The .cu.j2 file, from the folder of the function's own.
        inputs: The axes of each array parameter, such as "rows, columns" or "*cells".
        outputs: The name and the axes of each result.
        blocks, threads, shared_bytes: The launch. A string is arithmetic on the sizes.
        updates: Inputs that the kernel changes.
        types: Arrays whose type is not the call's precision, such as {"labels": "int64"}.
        precisions: The suffixes that it is built for.
    """
    launch = (blocks, threads, shared_bytes)
    declaration = Declaration(
        template, inputs, outputs or {}, *launch, updates, types or {}, precisions
    )
    return lambda function: cast(Any, Definition(function, samples, declaration))

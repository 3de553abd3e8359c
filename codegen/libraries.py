"""The types that the table of vendor libraries is written in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .model import Precision

# "cells" points to device memory of the routine's precision. A "scalar" is a number that the
# library reads from the host, in the precision of the arithmetic. "ints" is a list on the host, and
# "structs" an array there of the library's struct.
Kind = Literal[
    "pointer",
    "cells",
    "enum",
    "flags",
    "int",
    "long",
    "size",
    "double",
    "scalar",
    "ints",
    "structs",
]
_PYTHON_TYPES = {
    "pointer": "binding.Pointer",
    "double": "float",
    "scalar": "float",
    "ints": "binding.Integers",
    "structs": "binding.Structs",
}
_C_TYPES = {
    "pointer": "c_void_p",
    "cells": "c_void_p",
    "enum": "c_int",
    "flags": "c_uint",
    "int": "c_int",
    "long": "c_int64",
    "size": "c_size_t",
    "double": "c_double",
    "ints": "c_int",
    "structs": "c_void_p",
}


class Constant(NamedTuple):
    """An enumerator, under its name in the library's header."""

    name: str
    value: int


@dataclass(frozen=True)
class Argument:
    """A parameter, named as in the header.

    The wrapper takes it if `given`, and returns what the library wrote to it if `returned`. With
    `fixed`, the wrapper passes the constant for its suffix.
    """

    name: str
    kind: Kind
    given: bool = True
    returned: bool = False
    fixed: Mapping[str, Constant] = field(default_factory=dict)

    @property
    def by_reference(self) -> bool:
        return self.returned or self.kind in ("scalar", "ints")

    @property
    def python_type(self) -> str:
        return _PYTHON_TYPES.get(self.kind, "int")

    def c_type(self, precision: Precision | None) -> str:
        """The name in ctypes of its value."""
        if self.kind == "scalar":
            assert precision is not None
            return "c_double" if precision.computes_in == "d" else "c_float"
        return _C_TYPES[self.kind]


@dataclass(frozen=True)
class Routine:
    """A library function. With no `precisions` it goes into the library's common module.

    `{}` in the symbol stands for BLAS's letter. What it returns is freed by `destroyer`, if any.
    """

    name: str
    summary: str
    pattern: str
    arguments: tuple[Argument, ...]
    precisions: tuple[Precision, ...] = ()
    destroyer: str = ""

    @property
    def result_type(self) -> str:
        results = ["int" for argument in self.arguments if argument.returned]
        if len(results) > 1:
            return f"tuple[{', '.join(results)}]"
        return "binding.Owner" if self.destroyer else "int" if results else "None"

    def symbol(self, precision: Precision | None) -> str:
        return self.pattern.format({"d": "D", "f": "S"}.get(precision.suffix) if precision else "")


@dataclass(frozen=True)
class Struct:
    """The layout of each of the header's `c_names`. `fields` maps their names to ctypes' types."""

    name: str
    summary: str
    c_names: tuple[str, ...]
    fields: Mapping[str, str]


@dataclass(frozen=True)
class Library:
    """`name` is the one that cuda.pathfinder knows. `statuses` are named in errors."""

    name: str
    title: str
    header: str
    constants: tuple[Constant, ...]
    statuses: tuple[Constant, ...]
    routines: tuple[Routine, ...]
    struct: Struct | None = None

    def modules(self) -> dict[str, tuple[Precision | None, list[Routine]]]:
        """The generated modules by name, each with its precision and routines."""
        modules: dict[str, tuple[Precision | None, list[Routine]]] = {self.name: (None, [])}
        for routine in self.routines:
            for precision in routine.precisions or (None,):
                name = f"{self.name}_{precision.suffix}" if precision else self.name
                modules.setdefault(name, (precision, []))[1].append(routine)
        return modules


def arguments(*groups: Iterable[Argument]) -> tuple[Argument, ...]:
    return tuple(argument for group in groups for argument in group)


def given(kind: Kind, *names: str) -> tuple[Argument, ...]:
    return tuple(Argument(name, kind) for name in names)


def returned(kind: Kind, *names: str) -> tuple[Argument, ...]:
    return tuple(Argument(name, kind, given=False, returned=True) for name in names)


def fixed(constants: Mapping[str, Constant]) -> tuple[Argument, ...]:
    return (Argument("", "enum", given=False, fixed=constants),)


def constants(prefix: str, **values: int) -> tuple[Constant, ...]:
    return tuple(Constant(f"{prefix}_{name}", value) for name, value in values.items())

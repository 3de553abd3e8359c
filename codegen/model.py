"""The types that the table is written in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .errors import GenerationError
from .expressions import Expression, Input, Program

if TYPE_CHECKING:
    from .libraries import Library

# A parameter's element type is one of these two, which follow the kernel, or a fixed suffix.
STORAGE = "storage"
COMPUTE = "compute"
NUMBER_CODES = {"u32": "I", "i64": "q", "u64": "Q", "double": "d"}


@dataclass(frozen=True)
class Precision:
    """An element type. `computes_in` is the suffix of the type that its arithmetic uses."""

    suffix: str
    name: str
    alias: str
    c_type: str
    size: int
    computes_in: str
    floating: bool = True
    numpy_module: str = "numpy"


@dataclass(frozen=True)
class Field:
    """A member of a record: a number named in NUMBER_CODES, a record, or `length` records."""

    name: str
    type: str | Record
    note: str
    length: int | None = None

    @property
    def size(self) -> int:
        if isinstance(self.type, Record):
            return self.type.size * (self.length or 1)
        return 4 if self.type == "u32" else 8

    @property
    def alignment(self) -> int:
        return self.type.alignment if isinstance(self.type, Record) else self.size


@dataclass(frozen=True)
class Record:
    """A struct that the runtime fills in and a kernel reads."""

    name: str
    note: str
    fields: tuple[Field, ...]

    @property
    def alignment(self) -> int:
        return max(member.alignment for member in self.fields)

    @property
    def size(self) -> int:
        return self.layout[1]

    @property
    def layout(self) -> tuple[str, int]:
        """The `struct` format, with C's padding spelled out, and its size."""
        codes, size = "=", 0
        for member in self.fields:
            padding = -size % member.alignment
            nested = isinstance(member.type, Record)
            codes += "x" * padding
            codes += f"{member.size}s" if nested else NUMBER_CODES[str(member.type)]
            size += padding + member.size
        padding = -size % self.alignment
        return codes + "x" * padding, size + padding


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter.

    `kind` is "Operand" (an array in any layout, or a number), "pointer", a record's name, or a
    number type. The first two have an `element`; a pointer without one is untyped scratch.
    """

    name: str
    kind: str
    element: str = ""


@dataclass(frozen=True)
class Variant:
    """A kernel in one precision. A thread holds `packets` of `lanes` cells."""

    precision: Precision
    lanes: int = 1
    packets: int = 1
    state_bytes: int = 0
    registers: int = 128


@dataclass(frozen=True)
class Kernel:
    """A device function, expanded once for each variant into `<family>_<suffix>.cu`."""

    name: str
    family: str
    template: str
    header: str
    summary: str
    parameters: tuple[Parameter, ...]
    variants: tuple[Variant, ...]
    inputs: tuple[Input, ...] = ()
    outputs: Mapping[str, Expression] = field(default_factory=dict)
    policy: str = ""  # The struct in `header` that the template instantiates, such as a combiner.
    function: str = ""  # The function in `header` that it calls, if not that of its own name.
    program: Program | None = None  # The steps that `outputs` refer to, in a traced function.

    @property
    def headers(self) -> tuple[str, ...]:
        return (self.header, *["together.cuh"] * bool(self.program and self.program.reductions))

    def symbol(self, variant: Variant) -> str:
        return f"{self.name}_{variant.precision.suffix}"

    def module(self, variant: Variant) -> str:
        return f"{self.family}_{variant.precision.suffix}"


@dataclass(frozen=True)
class Operation:
    """A public name and the kernels behind it.

    With `plain`, the Python function is generated from the first kernel's inputs.
    """

    name: str
    summary: str
    kernels: tuple[Kernel, ...]
    plain: bool = False

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(variant.precision.suffix for variant in self.kernels[0].variants)


@dataclass(frozen=True)
class Package:
    """Everything that one folder of generated code is made from."""

    name: str
    constants: Mapping[str, int]
    precisions: tuple[Precision, ...]
    records: tuple[Record, ...]
    operations: tuple[Operation, ...]
    libraries: tuple[Library, ...] = ()

    def __post_init__(self) -> None:
        _refuse_repeats("operation", (operation.name for operation in self.operations))
        _refuse_repeats("kernel", (kernel.name for kernel in self.kernels))
        _refuse_repeats(
            "routine",
            (f"{one.name}.{each.name}" for one in self.libraries for each in one.routines),
        )
        _refuse_repeats("precision", (precision.suffix for precision in self.precisions))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        used = {id(kernel): kernel for operation in self.operations for kernel in operation.kernels}
        return tuple(used.values())

    def element(self, element: str, variant: Variant) -> Precision:
        """The precision that a parameter's `element` stands for in one variant."""
        own = variant.precision
        suffix = {STORAGE: own.suffix, COMPUTE: own.computes_in}.get(element, element)
        return next(precision for precision in self.precisions if precision.suffix == suffix)


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    repeated = sorted(name for name, count in Counter(names).items() if count > 1)
    if repeated:
        raise GenerationError(f"The table has more than one {what} named {', '.join(repeated)}.")

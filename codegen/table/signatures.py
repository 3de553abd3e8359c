"""Short ways to write a kernel's parameters, and kernels that only call their header."""

from collections.abc import Iterable

from ..model import STORAGE, Kernel, Parameter, Precision, Variant
from .precisions import FLOATS

ALL_REGISTERS = 255


def numbers(*names: str, kind: str = "u32") -> tuple[Parameter, ...]:
    return tuple(Parameter(name, kind) for name in names)


def pointers(element: str, *names: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(name, "pointer", element) for name in names)


def matrix(name: str) -> tuple[Parameter, ...]:
    """The operand locates a matrix within a stack, and the strides a cell within the matrix."""
    return Parameter(name, "Operand", STORAGE), Parameter(f"{name}_strides", "Strides")


def forwarding(
    name: str,
    family: str,
    header: str,
    summary: str,
    parameters: Iterable[Parameter],
    precisions: Iterable[Precision] = FLOATS,
    registers: int = 64,
    function: str = "",
) -> Kernel:
    """A kernel that is a call of the header's function, by default that of the same name."""
    variants = tuple(Variant(precision, registers=registers) for precision in precisions)
    return Kernel(
        name,
        family,
        "forward.cu.j2",
        header,
        summary,
        tuple(parameters),
        variants,
        function=function,
    )

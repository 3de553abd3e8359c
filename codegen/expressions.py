"""Cellwise expressions: the trees that the cellwise and reduction templates evaluate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["array", "scalar", "condition"]
Term: TypeAlias = "Expression | int | float"


class Expression:
    """A node of the tree. Python's arithmetic operators build larger ones."""

    def __add__(self, other: Term) -> Expression:
        return infix(self, "+", other)

    def __radd__(self, other: Term) -> Expression:
        return infix(other, "+", self)

    def __sub__(self, other: Term) -> Expression:
        return infix(self, "-", other)

    def __rsub__(self, other: Term) -> Expression:
        return infix(other, "-", self)

    def __mul__(self, other: Term) -> Expression:
        return infix(self, "*", other)

    def __truediv__(self, other: Term) -> Expression:
        return infix(self, "/", other)

    def __rtruediv__(self, other: Term) -> Expression:
        return infix(other, "/", self)

    def __neg__(self) -> Expression:
        return Negation(self)


@dataclass(frozen=True)
class Input(Expression):
    """An argument of the operation.

    An "array" broadcasts and has the kernel's precision. A "condition" does too, but only its
    truth matters, so any "array" decides that precision. A "scalar" is one value in the precision
    of the arithmetic. `precision` names a suffix where the argument's is fixed, or is "compute".
    """

    name: str
    role: Role = "array"
    precision: str | None = None


@dataclass(frozen=True)
class Constant(Expression):
    value: int | float


@dataclass(frozen=True)
class Negation(Expression):
    operand: Expression


@dataclass(frozen=True)
class Infix(Expression):
    left: Expression
    operator: str
    right: Expression


@dataclass(frozen=True)
class Call(Expression):
    """A function of CUDA's math library or of functions.cuh."""

    function: str
    arguments: tuple[Expression, ...]


def _node(term: Term) -> Expression:
    return term if isinstance(term, Expression) else Constant(term)


def infix(left: Term, operator: str, right: Term) -> Expression:
    return Infix(_node(left), operator, _node(right))


def call(function: str, *arguments: Term) -> Expression:
    return Call(function, tuple(map(_node, arguments)))

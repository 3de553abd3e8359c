"""The public operations by name. Functions, methods and `op` all reach them through here."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
# What the array's own methods need from the layers above it, besides operations.
PROTOCOLS: dict[str, Callable[..., Any]] = {}


def operation(function: _Function) -> _Function:
    """Registers a function under its name, which the generated registry must list too."""
    OPERATIONS[function.__name__] = function
    return function


def protocol(function: _Function) -> _Function:
    PROTOCOLS[function.__name__] = function
    return function

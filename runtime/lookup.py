"""`op`: an operation by its name and precision suffix."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ..generated import registry
from .array import Array
from .context import Cache, Context, current_context
from .csr import CsrMatrix
from .dispatch import DATA_PARAMETERS, OPERATIONS, PROTOCOLS
from .dtypes import BY_SUFFIX, DTypeLike, ElementType, element_type, held_as
from .loader import BUILT_IN
from .operations.host_data import is_scipy_sparse
from .operations.operands import as_number, is_floating
from .operations.transfer import upload

# Arguments that steer an operation, whose type is not its precision.
_STEERING = ("indices", "key", "condition", "alpha", "self", "axis", "axes", "shape", "size")
_OURS = (Array, CsrMatrix)
_PLAIN = frozenset((int, float, bool, str, slice, type(None), type(...)))

# An argument's position or keyword, and a function of it and of all the call's values.
_Change: TypeAlias = tuple[int | str, Callable[[Any, tuple[Any, ...]], Any]]


def op(name: str, precision: DTypeLike | None = None) -> Callable[..., Any]:
    """An operation that is fixed to one precision: `op("add", "f")` or `op("add_f")`.

    It has the signature of the plain function, and raises TypeError for arrays of another type.
    Its `kernels` attribute names the compiled functions behind it.
    """
    if not isinstance(name, str):
        raise TypeError(f"op: name must be a string, not {name!r}")
    if precision is not None:
        return _fixed(name, element_type("op", precision))
    base, _, suffix = name.rpartition("_")
    if base in registry.OPERATIONS and suffix in BY_SUFFIX:
        return _fixed(base, BY_SUFFIX[suffix])
    raise _unknown(name)


def _suffixes(name: str) -> Iterable[str]:
    return registry.KERNELS[registry.OPERATIONS[name][0]].variants


def _unknown(name: str) -> ValueError:
    import difflib

    base = name if name in registry.OPERATIONS else name.rpartition("_")[0]
    if base in registry.OPERATIONS:
        choices = ", ".join(f"{base}_{suffix}" for suffix in _suffixes(base))
        return ValueError(f"op: there is no operation {name!r}. Use one of {choices}.")
    known = [f"{one}_{suffix}" for one in registry.OPERATIONS for suffix in _suffixes(one)]
    nearest = difflib.get_close_matches(name, known)
    hint = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
    return ValueError(f"op: there is no operation {name!r}. {hint}`gen list` shows them all.")


@functools.cache
def _fixed(name: str, element: ElementType) -> Callable[..., Any]:
    symbol = f"{name}_{element.suffix}"
    if name not in registry.OPERATIONS or element.suffix not in _suffixes(name):
        raise _unknown(symbol)
    function = OPERATIONS[name]
    rules = _Rules(symbol, element, function)

    @functools.wraps(function)
    def fixed(*arguments: Any, **options: Any) -> Any:
        values = (*arguments, *options.values()) if options else arguments
        try:
            node = rules.known[(*options,)] if options else rules.known
            for one in values:
                kind = type(one)
                if kind is Array:
                    node = node[one._form.element]
                else:
                    node = node[kind if kind in node else _kinds(one)]
            changes = node[None]
        except KeyError:
            changes = None
        if changes is None:
            changes = rules.learn(arguments, options)
        if not (changes or options):
            return function(*arguments)
        for place, change in changes:
            if type(place) is int:
                changed = change(arguments[place], values)
                arguments = (*arguments[:place], changed, *arguments[place + 1 :])
            else:
                options[place] = change(options.get(place), values)
        return function(*arguments, **options)

    kernels = (kernel for kernel in registry.OPERATIONS[name] if BUILT_IN.has(kernel, element))
    fixed.__name__ = fixed.__qualname__ = symbol
    fixed.__dict__["kernels"] = tuple(f"{kernel}_{element.suffix}" for kernel in kernels)
    return fixed


class _Rules:
    """What holds a function's calls to one precision."""

    def __init__(self, symbol: str, element: ElementType, function: Callable[..., Any]) -> None:
        self._symbol, self._element = symbol, element
        code, signature = function.__code__, inspect.signature(function)
        self._parameters = code.co_varnames[: code.co_argcount]
        data = DATA_PARAMETERS.get(function.__module__.rpartition(".")[0])
        self._steering = set(_STEERING) if data is None else set(signature.parameters) - set(data)
        # A function with no result changes its first argument, and must not be given a copy.
        changes_first = signature.return_annotation in (None, "None")
        self._never_uploaded = {*self._steering, "out", "dtype", *self._parameters[:changes_first]}
        # A tree, which is quicker to walk than a key is to build. A call's path is its keywords if
        # it has any, each value's `_kinds`, and None, under which its changes lie.
        self.known: dict[object, Any] = {}
        self._paths = 0

    def learn(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[_Change]:
        changes = self._changes(arguments, options)
        if self._paths >= Cache.most:
            self.known, self._paths = {}, 0
        self._paths += 1
        node = self.known.setdefault((*options,), {}) if options else self.known
        for one in (*arguments, *options.values()):
            node = node.setdefault(_kinds(one), {})
        node[None] = changes
        return changes

    def _changes(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[_Change]:
        """What makes a call run in the precision, or else a TypeError.

        It is kept for later calls, so it may depend only on the keywords and the values' `_kinds`.
        """
        named = dict(zip(self._parameters, arguments, strict=False))
        if len(named) < len(arguments) or named.keys() & options.keys():
            return []  # The function raises Python's own error for such a call.
        places = {name: place for place, name in enumerate(named)}
        named |= options
        self._check(named)
        changes: list[_Change] = []
        # An operand x brings its type along, and a `dtype` would only lengthen the call's path.
        follows_x = type(named.get("x")) is Array and named.get("dtype") is None
        if "dtype" in self._parameters and not follows_x:
            changes.append((places.get("dtype", "dtype"), self._dtype))
        for name, value in named.items():
            parts = _members(value) if name == "arrays" else (value,)
            if name not in self._never_uploaded and any(map(_is_host_data, parts)):
                changes.append((places.get(name, name), functools.partial(self._uploaded, name)))
        return changes

    def _check(self, named: dict[str, Any]) -> None:
        symbol, element, decided = self._symbol, self._element, "dtype" in self._parameters
        for name, value in named.items():
            steers = name in self._steering
            is_result = name == "out" and name != self._parameters[0]
            for array in _arrays_in(value):
                own = array._form.element if isinstance(array, _OURS) else held_as(array.dtype)
                holds_counts = is_result and own is not None and not own.floating
                if own is not element and not steers and not holds_counts:
                    raise TypeError(f"{symbol}: {name} is {array.dtype}, not {element}")
                decided |= own is element and not is_result and (name == "condition" or not steers)
        if not decided:
            raise TypeError(f"{symbol}: no argument is a {element} array")
        numbers = map(as_number, named.values())
        if not element.floating and any(isinstance(number, float) for number in numbers):
            raise TypeError(f"{symbol}: a floating number would make the result floating")

    def _dtype(self, dtype: DTypeLike | None, _: tuple[Any, ...]) -> ElementType:
        asked = self._element if dtype is None else element_type(self._symbol, dtype)
        if asked is not self._element and not self._symbol.startswith("astype"):
            raise TypeError(f"{self._symbol}: dtype is {asked}, not {self._element}")
        return asked

    def _uploaded(self, name: str, value: Any, values: tuple[Any, ...]) -> Any:
        """The context's precision must not convert host data on its way in."""
        symbol, element = self._symbol, self._element
        if is_scipy_sparse(value):
            return PROTOCOLS["uploaded_csr"](symbol, name, value, _context_of(values), element)
        if name == "arrays":
            return [self._uploaded("x", x, values) if _is_host_data(x) else x for x in value]
        if not element.floating and is_floating(symbol, name, value):
            raise TypeError(f"{symbol}: {name} is floating, not {element}")
        return upload(symbol, name, value, _context_of(values), element)


def _kinds(value: Any) -> object:
    if not isinstance(value, (list, tuple)):
        return _kind(value)
    kinds: tuple[object, ...] = ()
    for one in value:
        if type(one) not in _PLAIN:
            kind = one._form.element if type(one) is Array else _kind(one)
            if kind not in kinds:
                kinds += (kind,)
    return kinds


def _kind(value: Any) -> object:
    if type(value) is Array:
        return value._form.element
    return (type(value), value.dtype) if _is_array(value) else type(value)


def _is_array(value: Any) -> bool:
    return isinstance(value, (Array, CsrMatrix, np.ndarray)) or is_scipy_sparse(value)


def _is_host_data(value: Any) -> bool:
    return not (value is None or isinstance(value, (*_OURS, str))) and as_number(value) is None


def _members(value: Any) -> Iterable[Any]:
    return value if isinstance(value, (list, tuple)) else (value,)


def _arrays_in(value: Any) -> Iterator[Any]:
    return filter(_is_array, _members(value))


def _context_of(values: tuple[Any, ...]) -> Context:
    for value in values:
        for one in _members(value):
            if isinstance(one, _OURS):
                return one.context
    return current_context()

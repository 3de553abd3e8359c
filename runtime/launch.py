"""The steps of a plan: launches, checked and packed ahead of their calls, and library calls."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..generated import records
from .context import Context
from .devices.base import Block
from .dtypes import ElementType
from .loader import Parameter, Signature

_WORD = 8
_NUMBER_CODES = {"u32": "I", "u64": "Q", "i64": "q", "double": "d"}


class Address(NamedTuple):
    """Stands for the address of the array at `position` among a call's values, plus some bytes."""

    position: int
    element: ElementType | None
    offset: int = 0


class Number(NamedTuple):
    """Stands for the Python number at `position` among a call's values."""

    position: int


class Fixed(NamedTuple):
    """An address that never changes, or with 0 a null pointer."""

    address: int


class Operand(NamedTuple):
    """The kernels' Operand<T>: an array and how to index it, or a number."""

    source: Address | Number | float
    map: records.IndexMap = records.IndexMap(0, records.ACCESS_NUMBER, 0, 0, ())


class _Parameters:
    """Packed parameters, and at `address` the array of pointers to them that a launch takes."""

    def __init__(self, packed: bytearray, starts: list[int]) -> None:
        self._storage = (ctypes.c_char * len(packed)).from_buffer(packed)
        base = ctypes.addressof(self._storage)
        self._pointers = (ctypes.c_void_p * len(starts))(*[base + start for start in starts])
        self.address = ctypes.addressof(self._pointers)


class Launch:
    """The packed parameters, and the list of words in them that each call fills in."""

    __slots__ = (
        "_block",
        "_blocks",
        "_packed",
        "_starts",
        "addresses",
        "function",
        "numbers",
        "start",
        "words",
    )

    def __init__(
        self,
        context: Context,
        signature: Signature,
        blocks: int,
        block: Block,
        arguments: Mapping[str, Any],
    ) -> None:
        names = [parameter.name for parameter in signature.parameters]
        if set(names) != set(arguments):
            raise TypeError(f"{signature.symbol} takes {names}, not {list(arguments)}")
        self.addresses: list[tuple[int, int, int]] = []
        numbers: list[tuple[str, int, int]] = []
        packed, starts = bytearray(), []
        for parameter in signature.parameters:
            starts.append(len(packed))
            argument, word = arguments[parameter.name], len(packed) // _WORD
            try:
                packed += self._pack(parameter, argument, word, numbers)
            except (TypeError, struct.error) as error:
                raise TypeError(f"{signature.symbol}: argument {parameter.name}: {error}") from None
            packed += bytes(-len(packed) % _WORD)

        self._blocks, self._block, self._starts = blocks, block, starts
        self._packed, view = _Parameters(packed, starts), memoryview(packed)
        self.words = view.cast("Q")
        self.numbers: list[tuple[Any, int, int]] = [
            (view.cast("d") if code == "d" else view.cast("q"), word, position)
            for code, word, position in numbers
        ]
        self.function = context.function(signature)
        self.start = self.function.starter(blocks, self._packed.address, None, block)

    def as_step(self) -> Callable[[object], None]:
        """The launch with the words that it has now, for a graph."""
        function, blocks, block = self.function, self._blocks, self._block
        parameters = _Parameters(bytearray(self.words), self._starts)

        def step(stream: object) -> None:
            if status := function.starter(blocks, parameters.address, stream, block)()[0]:
                raise function.failure(status)

        return step

    def _pack(
        self, parameter: Parameter, argument: Any, word: int, numbers: list[tuple[str, int, int]]
    ) -> bytes:
        def number(code: str, value: Any) -> bytes:
            if isinstance(value, Number) and code in "dq":
                numbers.append((code, word, value.position))
                return bytes(_WORD)
            return struct.pack(code, value)

        def address(value: Any) -> bytes:
            if isinstance(value, Fixed):
                return struct.pack("Q", value.address)
            _expect(value, Address)
            if parameter.element not in (None, value.element):
                raise TypeError(f"expected {parameter.element} cells, got {value.element}")
            self.addresses.append((word, value.position, value.offset))
            return bytes(_WORD)

        if parameter.kind in _NUMBER_CODES:
            return number(_NUMBER_CODES[parameter.kind], argument)
        if parameter.kind == "pointer":
            return address(argument)
        if parameter.kind == "Operand":
            _expect(argument, Operand)
            index_map: bytes = argument.map.pack()
            if argument.map.access != records.ACCESS_NUMBER:
                return address(argument.source) + index_map
            floating = parameter.element is not None and parameter.element.floating
            return number("d" if floating else "q", argument.source) + index_map
        _expect(argument, getattr(records, parameter.kind))
        return bytes(argument.pack())


class LibraryCall:
    """`function(handle, *words)`, whose words a plan fills in as it does those of a launch."""

    def __init__(
        self,
        context: Context,
        library: str,
        function: Callable[..., object],
        arguments: Sequence[Address | Number | float],
    ) -> None:
        self._handles, self._library, self._function = context.handles, library, function
        self._run = context.handles.bound(library, function)
        self.words: list[Any] = list(arguments)
        self.addresses = [
            (word, one.position, one.offset)
            for word, one in enumerate(arguments)
            if isinstance(one, Address)
        ]
        self.numbers: list[tuple[Any, int, int]] = [
            (self.words, word, one.position)
            for word, one in enumerate(arguments)
            if isinstance(one, Number)
        ]

    def start(self) -> tuple[None]:
        """A failure raises, so the status is always false."""
        self._run(*self.words)
        return (None,)

    def as_step(self) -> Callable[[object], None]:
        words = tuple(self.words)
        return lambda stream: self._handles.run_on(stream, self._library, self._function, *words)


def _expect(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")

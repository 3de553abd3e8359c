"""Arrays in pickles. docs/exchange.md describes the format, which later versions must read."""

from __future__ import annotations

from pickle import UnpicklingError
from typing import Any

from ..array import Array, HostArray
from ..context import current_context
from ..dispatch import protocol
from ..dtypes import element_type
from .transfer import to_numpy, upload

FORMAT_VERSION = 1


@protocol
def to_pickle(x: Array) -> tuple[Any, ...]:
    bits = to_numpy(x).view(f"<u{x.itemsize}")
    return unpickle_array, (FORMAT_VERSION, x._form.element.name, bits)


def require_format(what: str, version: int, readable: int) -> None:
    if version != readable:
        raise UnpicklingError(
            f"This {what} was pickled in format {version}, and this Precast reads format "
            f"{readable}. Upgrade Precast."
        )


def unpickle_array(version: int, *content: Any) -> Array:
    """What a pickled array calls. It keeps its type, and goes into the current context."""
    require_format("array", version, FORMAT_VERSION)
    element = element_type("unpickle", content[0])
    bits: HostArray = content[1]
    return upload("unpickle", "data", bits.view(element.numpy), current_context(), element)


# Pickles name this function, so they must name the place that will not change.
unpickle_array.__module__ = "precast.runtime"

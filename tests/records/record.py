"""What a record holds, and values that many of them use."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from precast import runtime as rt

NAN, INF = np.nan, np.inf


class Call:
    """Arguments. The tests round floating NumPy arrays and Python floats to their precision."""

    def __init__(self, *arguments, **options):
        self.arguments, self.options = arguments, options

    def map(self, function):
        def each(value):
            return [each(one) for one in value] if isinstance(value, list) else function(value)

        options = {name: each(value) for name, value in self.options.items()}
        return type(self)(*map(each, self.arguments), **options)

    def to(self, function, **more):
        return function(*self.arguments, **self.options, **more)


class BeyondLibrary(Call):
    """A call that `impl="library"` must refuse."""


class Sparse(np.ndarray):
    """A matrix that goes to the device as CSR, and to the reference as it is."""


def sparse(matrix, density=0.3):
    kept = np.random.default_rng(matrix.size).random(matrix.shape) < density
    return np.where(kept, matrix, 0.0).view(Sparse)


@dataclass(frozen=True)
class Record:
    name: str
    reference: Callable
    samples: Callable  # (rng) -> calls
    edges: Callable  # (dtype) -> calls
    errors: tuple  # (call, exception, words that the message holds besides the name)
    ulps: int = 0  # of the arithmetic, besides one rounding to the precision; 0 is exact
    scale: Callable | None = None  # the size of what is added up, where terms can cancel
    zero_signs: bool = True
    takes_out: bool = True
    creates: bool = False
    has_impls: bool = False
    library_rounds_parts: bool = False  # to 16 bits, once before it adds the rest or a bias
    accumulates: bool = False
    module: object = rt

    @property
    def function(self):
        return getattr(self.module, self.name)


def on_magnitudes(reference):
    def absolute(value):
        is_data = isinstance(value, float) or getattr(value, "dtype", None) == np.float64
        return abs(value) if is_data else value

    return lambda *arguments, **options: Call(*arguments, **options).map(absolute).to(reference)


def specials(dtype, extremes=True):
    info = ml_dtypes.finfo(dtype)
    values = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 20.0, INF]
    if extremes:
        values += [float(info.smallest_subnormal), float(info.tiny), float(info.max)]
    return np.array([NAN, *values, *(-value for value in values)])


M23, M4 = np.ones((2, 3)), np.ones(4)
COMPLEX = np.ones(3, complex)

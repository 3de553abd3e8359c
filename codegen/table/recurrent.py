"""The LSTM."""

from collections.abc import Iterable

from ..model import COMPUTE, STORAGE, Kernel, Operation, Parameter, Precision
from .movement import COPY
from .precisions import BY_SUFFIX, FLOATS
from .signatures import ALL_REGISTERS, forwarding, matrix, numbers, pointers
from .sparse import PRODUCTS, SAMPLE

_SIZES = (Parameter("sizes", "Sequences"), *pointers("l", "lengths"))
_SHARED = (*_SIZES, *pointers("", "fault"))
_FORWARD = (*_SHARED, *pointers(STORAGE, "z", "bias", "h0", "c0", "out", "states", "h", "c"))
_BACKWARD = (
    *_SHARED,
    *pointers(STORAGE, "gates", "states", "dout", "dlast", "dh", "dc", "dz", "dh0", "dc0"),
)
_STEP = (
    Parameter("stepping", "Stepping"),
    *pointers(STORAGE, "sums", "padded"),
    *pointers(COMPUTE, "carried"),
)
# Tensor cores would round float32, or take it as float64, which is no faster than plain arithmetic.
_ON_TENSOR_CORES = tuple(BY_SUFFIX[suffix] for suffix in "dhb")
_IN_FLOAT32 = tuple(BY_SUFFIX[suffix] for suffix in "fhb")
# The most that each of 384 threads can have.
_BLOCK_REGISTERS = 168
# Three blocks on a multiprocessor.
_FEW_ROWS_REGISTERS = 80


def _stepwise(name: str, summary: str, *parameters: Parameter) -> Kernel:
    return forwarding(name, "nn_lstm_steps", "lstm_steps.cuh", summary, parameters)


def _few_rows(name: str, turned: str, summary: str) -> Kernel:
    sizes = (*numbers("rows", "depth", "outputs", "stretch"), *numbers("x_pitch", kind="i64"))
    every, function = (*sizes, *pointers(STORAGE, "x", "w", "sums")), f"multiply_few_rows<{turned}>"
    return forwarding(
        name, "nn_lstm_steps", "few_rows.cuh", summary, every, FLOATS, _FEW_ROWS_REGISTERS, function
    )


def _in_warps(
    name: str,
    function: str,
    summary: str,
    parameters: Iterable[Parameter],
    precisions: Iterable[Precision] = FLOATS,
    registers: int = ALL_REGISTERS,
) -> Kernel:
    every = (*numbers("unit_bits"), *matrix("w"), *parameters)
    return forwarding(
        name, "nn_lstm_steps", "lstm_warp.cuh", summary, every, precisions, registers, function
    )


def _persistent(way: str, summary: str, *parameters: Parameter) -> tuple[Kernel, Kernel]:
    def kernel(name: str, layout: str, precisions: Iterable[Precision]) -> Kernel:
        crews = (Parameter("crews", "Crews"), Parameter("layout", layout))
        every = (*crews, *pointers(COMPUTE, "far"), *matrix("w"), *parameters)
        return forwarding(
            name + way,
            f"nn_{name}",
            "lstm_persistent.cuh",
            summary,
            every,
            precisions,
            ALL_REGISTERS,
            f"lstm_persistent{way}",
        )

    return (
        kernel("lstm_slices", "Slicing", FLOATS),
        kernel("lstm_tiles", "TileGrid", _ON_TENSOR_CORES),
    )


FORWARD = (
    _few_rows("multiply_few_rows", "false", "A step's product for a few samples"),
    _few_rows("multiply_few_rows_turned", "true", "A step's product with the transposed weights"),
    _stepwise("lstm_step", "The gates of one step", *_STEP, *_FORWARD),
    _in_warps("lstm_warp", "lstm_warp<MOST_WARP_UNITS>", "All steps of a small LSTM", _FORWARD),
    _in_warps(
        "lstm_block",
        "lstm_warp<MOST_BLOCK_UNITS>",
        "The same with more units, whose gradients are no faster this way",
        _FORWARD,
        _IN_FLOAT32,
        _BLOCK_REGISTERS,
    ),
    *_persistent("", "All steps of an LSTM", *_FORWARD),
)
BACKWARD = (
    _stepwise("lstm_step_backward", "The gradients of one step's gates", *_STEP, *_BACKWARD),
    _in_warps("lstm_warp_backward", "", "The gradients of a small LSTM's gates", _BACKWARD),
    *_persistent("_backward", "The gradients of all steps' gates", *_BACKWARD),
    _stepwise(
        "clear_padding",
        "Zeroes the steps past each sequence's end",
        *(*_SIZES, *numbers("width"), *pointers(STORAGE, "x")),
    ),
)

OPERATIONS = (
    Operation("lstm", "A long short-term memory layer", (*PRODUCTS, *FORWARD)),
    Operation("lstm_backward", "Its five gradients", (*PRODUCTS, *FORWARD, *BACKWARD, SAMPLE)),
    Operation("lstm_weights_from_torch", "PyTorch's weights in this layout", (COPY,)),
)

"""The LSTM. Its kernels exist in float64 and float32, through which the 16-bit types go."""

from ..model import STORAGE, Kernel, Operation, Parameter
from .movement import COPY
from .precisions import DOUBLE_AND_SINGLE
from .signatures import ALL_REGISTERS, forwarding, matrix, numbers, pointers
from .sparse import PRODUCTS, SAMPLE

_SIZES = (Parameter("sizes", "Sequences"), *pointers("l", "lengths"))
_SHARED = (*_SIZES, *pointers("", "fault"))
_FORWARD = (*_SHARED, *pointers(STORAGE, "z", "bias", "h0", "c0", "out", "states", "h", "c"))
_BACKWARD = (
    *_SHARED,
    *pointers(STORAGE, "gates", "states", "dout", "dlast", "dh", "dc", "dz", "dh0", "dc0"),
)
_CREWS = (
    *(Parameter("crews", "Crews"), Parameter("slicing", "Slicing")),
    *(*pointers(STORAGE, "far"), *pointers("i", "counters"), *matrix("w")),
)


def _stepwise(name: str, summary: str, *parameters: Parameter) -> Kernel:
    return forwarding(
        name, "nn_lstm_steps", "lstm_steps.cuh", summary, parameters, DOUBLE_AND_SINGLE
    )


def _persistent(name: str, summary: str, *parameters: Parameter) -> Kernel:
    header, every = "lstm_persistent.cuh", (*_CREWS, *parameters)
    return forwarding(name, "nn_lstm", header, summary, every, DOUBLE_AND_SINGLE, ALL_REGISTERS)


FORWARD = (
    _stepwise("lstm_step", "The gates of one step", *numbers("turn"), *_FORWARD),
    _persistent("lstm_persistent", "All steps of an LSTM", *_FORWARD),
)
BACKWARD = (
    _stepwise(
        "lstm_step_backward", "The gradients of one step's gates", *numbers("turn"), *_BACKWARD
    ),
    _persistent("lstm_persistent_backward", "The gradients of all steps' gates", *_BACKWARD),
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

"""Neural-network layers."""

from dataclasses import replace

from ..expressions import Input, call, infix
from ..model import COMPUTE, STORAGE, Kernel, Operation, Parameter, Variant
from . import cellwise
from .cellwise import cellwise_kernel
from .lines import OPERATIONS as LINE_OPERATIONS, TOTAL
from .matrices import ADD_PARTS
from .precisions import DOUBLE_AND_SINGLE, FLOATS, INT64, compute_size
from .records import PACKET_BYTES
from .signatures import ALL_REGISTERS, forwarding, matrix, numbers, pointers
from .sparse import CSR_PRODUCTS, PRODUCTS, SAMPLE, SPREAD

# A tile's height and width, and the registers that leave room for several blocks.
CONVOLVE_SHAPES = {(64, 128): 128, (32, 256): 128, (32, 128): 80}
CORRELATE_SHAPES = {(64, 128): 128, (32, 32): 128, (128, 128): ALL_REGISTERS}
# What a thread of a line program holds of all its inputs together.
LINE_BYTES = 128
DROPOUT_LANES = 4

_BY_NAME = {one.name: one.kernels for one in (*cellwise.OPERATIONS, *LINE_OPERATIONS)}
_TILING, _PARTS = Parameter("tiling", "Tiling"), Parameter("parts", "pointer", COMPUTE)
_FINISH = (*pointers(STORAGE, "bias"), *numbers("activation", "accumulate"), *matrix("out"))
_SLIDING, _SHIFTING = Parameter("sliding", "Sliding"), Parameter("shifting", "Shifting")


def _operands(element: str, *names: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(name, "Operand", element) for name in names)


def _unfolded(name: str) -> tuple[Parameter, ...]:
    windows = Parameter(f"{name}_unfolding", "Unfolding")
    return (*pointers(STORAGE, name), windows)


def _tiled(kernel: Kernel, shapes: dict[tuple[int, int], int], shared: int) -> tuple[Kernel, ...]:
    """The 16-bit types get only the first `shared` shapes, since cuDNN takes their large work."""
    return tuple(
        replace(
            kernel,
            name=f"{kernel.name}_{height}x{width}",
            function=f"{kernel.name}<{height}, {width}>",
            variants=tuple(
                Variant(precision, registers=registers)
                for precision in (FLOATS if turn < shared else DOUBLE_AND_SINGLE)
            ),
        )
        for turn, ((height, width), registers) in enumerate(shapes.items())
    )


def _convolving(name: str, summary: str, *parameters: Parameter) -> Kernel:
    return forwarding(name, "nn_convolution", "convolution.cuh", summary, parameters)


CONVOLVE = (
    *_tiled(
        _convolving(
            "convolve",
            "Tiles of a convolution",
            *(_TILING, _SHIFTING, *numbers("bands"), *pointers(STORAGE, "filters")),
            *(*_unfolded("x"), _PARTS, *_FINISH),
        ),
        CONVOLVE_SHAPES,
        shared=2,
    ),
    _convolving(
        "pack_filters",
        "Lays filters out for those tiles",
        *(*numbers("count"), _TILING, *numbers("rows", "shifts", "pitch")),
        *(*_operands(STORAGE, "w"), *pointers(STORAGE, "packed")),
    ),
    _convolving(
        "finish_convolution",
        "Adds up the parts into which a convolution's taps were cut",
        *(_TILING, *numbers("ways"), _PARTS, *_FINISH),
    ),
)
CORRELATE = _tiled(
    forwarding(
        "correlate",
        "nn_correlation",
        "correlation.cuh",
        "Parts of the gradient of filters",
        (_TILING, _SHIFTING, *numbers("right_rows"), *_unfolded("dy"), *_unfolded("x"), _PARTS),
    ),
    CORRELATE_SHAPES,
    shared=1,
)
FOLD = forwarding(
    "fold",
    "nn_correlation",
    "folding.cuh",
    "Adds up what each window's gradient holds for an input cell",
    (
        *(*numbers("count"), _SLIDING, *pointers(COMPUTE, "windows")),
        *(*numbers("accumulate"), *_operands(STORAGE, "out")),
    ),
    registers=48,
)


def _pooling(
    name: str, header: str, summary: str, registers: int, *own: Parameter, function: str = ""
) -> Kernel:
    parameters = (_SLIDING, Parameter("bands", "RowBands"), *own)
    return forwarding(name, "nn_pooling", header, summary, parameters, FLOATS, registers, function)


def _pool(policy: str, summary: str, result: str = STORAGE) -> Kernel:
    own = (*numbers("divisor"), *pointers(STORAGE, "x"), *pointers(result, "out"))
    kernel = _pooling(f"pool_{policy.lower()}", "pooling.cuh", summary, 40, *own, function="pool")
    return replace(kernel, policy=policy)


_GRADIENT = (*numbers("accumulate"), *pointers(STORAGE, "out"))
ROUTE = _pooling(
    "route_to_winners",
    "routing.cuh",
    "Gives each window's gradient to its largest cell",
    40,
    *(Parameter("overlaps", "Overlaps"), *pointers(STORAGE, "x", "dy"), *_GRADIENT),
)


def _spread(name: str, summary: str, function: str) -> Kernel:
    sources = (*numbers("divisor"), *pointers(STORAGE, "dy"), *pointers("i", "winners"))
    return _pooling(name, "spreading.cuh", summary, 64, *sources, *_GRADIENT, function=function)


def line_variants(thread_bytes: int) -> tuple[Variant, ...]:
    sizes = ((one, PACKET_BYTES // one.size, compute_size(one)) for one in FLOATS)
    return tuple(
        Variant(precision, lanes, thread_bytes // (size * lanes), 4 * size, 64)
        for precision, lanes, size in sizes
    )


def _line_program(
    name: str, family: str, summary: str, inputs: tuple[str, ...], *own: Parameter
) -> tuple[Kernel, Kernel]:
    """The kernel, and one for threads with few cells, which has no idle ones to step over."""
    arrays = (one for array in (*inputs, "out") for one in matrix(array))
    parameters = (Parameter("teams", "Teams"), *pointers("", "ledger", "tickets"), *own, *arrays)
    kernel = forwarding(name, f"nn_{family}", f"{family}.cuh", summary, parameters)
    return (
        replace(kernel, variants=line_variants(LINE_BYTES // len(inputs))),
        replace(
            kernel, name=f"{name}_short", function=name, variants=line_variants(2 * PACKET_BYTES)
        ),
    )


def _with_interleaved(kernels: tuple[Kernel, Kernel], inputs: int) -> tuple[Kernel, ...]:
    """A twin for interleaved_lines.cuh, whose threads keep their packets as they are stored."""
    first = kernels[0]
    teams, ledger, _, *rest = first.parameters
    twin = replace(
        first,
        name=f"{first.name}_interleaved",
        function=first.name,
        parameters=(teams, ledger, Parameter("turns", "Interleaving"), *rest),
        variants=tuple(
            replace(one, packets=LINE_BYTES // PACKET_BYTES // inputs, registers=128)
            for one in first.variants
        ),
    )
    return (*kernels, twin)


SOFTMAX = _line_program("softmax", "softmax", "Softmax or its log", ("x",), *numbers("logarithm"))
SOFTMAX_BACKWARD = _line_program(
    "softmax_backward", "softmax", "The gradient of either", ("dy", "y"), *numbers("logarithm")
)
_LABELS = (*pointers("l", "labels"), *numbers("ignored", kind="i64"), *pointers("i", "counts"))
CROSS_ENTROPY = (
    *_line_program(
        "cross_entropy",
        "softmax",
        "Each line's share of the mean loss, and that loss's gradient",
        ("x",),
        *(*_LABELS, *numbers("counters"), *pointers("", "fault"), *pointers(COMPUTE, "losses")),
    ),
    forwarding(
        "count_labels",
        "nn_softmax",
        "softmax.cuh",
        "Counts the labels that are not ignored",
        (*numbers("lines"), *_LABELS),
        [INT64],
    ),
)
BATCH_NORM = _line_program(
    "batch_norm",
    "batch_norm",
    "Normalises each channel",
    ("x",),
    *numbers("training"),
    *_operands(COMPUTE, "momentum", "eps", "gamma", "beta", "running_mean", "running_var"),
    *pointers(COMPUTE, "mean", "inverse_std"),
)
BATCH_NORM_BACKWARD = _line_program(
    "batch_norm_backward",
    "batch_norm",
    "The gradients of a batch norm",
    ("dy", "x"),
    *numbers("share", kind="double"),
    *_operands(COMPUTE, "gamma", "mean", "inverse_std"),
    *pointers(COMPUTE, "dgamma", "dbeta"),
)
DROP = replace(
    forwarding(
        "drop",
        "nn_dropout",
        "dropout.cuh",
        "Zeroes cells at random and scales the others",
        (
            *(*numbers("total"), *numbers("skipped", kind="u64"), *pointers("l", "draw")),
            *(*_operands(STORAGE, "x"), *pointers(STORAGE, "out")),
        ),
    ),
    variants=tuple(
        Variant(precision, DROPOUT_LANES, 4 if precision.size < 8 else 2, registers=48)
        for precision in FLOATS
    ),
)
START_DROPOUT = forwarding(
    "start_dropout",
    "nn_dropout",
    "dropout.cuh",
    "Takes a draw from a generator",
    (*_operands("d", "p"), *pointers("l", "state", "draw")),
    [INT64],
)

x, y, dy, bias, before = map(Input, ("x", "y", "dy", "bias", "before"))
w, grad = Input("w"), Input("grad")
activation = Input("activation", "scalar", "i")
velocity, m, v = (Input(name, precision=COMPUTE) for name in ("velocity", "m", "v"))
lr, momentum, nesterov, decay, step, m_rate, v_rate, eps = (
    Input(name, "scalar")
    for name in ("lr", "momentum", "nesterov", "weight_decay", "step", "m_rate", "v_rate", "eps")
)

ACTIVATE = cellwise_kernel(
    "activate",
    "nn_cellwise",
    "An activation of x + bias",
    (x, bias, activation),
    {"out": call("activated", x + bias, activation)},
    registers=40,
)
_SLOPES = {
    "relu": call("choose", infix(y, "<=", 0), 0, dy),
    "sigmoid": dy * (1 - y) * y,
    "tanh": dy * (1 - y * y),
}


def _activation_backward(name: str) -> Operation:
    summary, outputs = f"The gradient of {name}", {"out": _SLOPES[name] + before}
    kernel = cellwise_kernel(f"{name}_backward", "nn_cellwise", summary, (dy, y, before), outputs)
    return Operation(kernel.name, summary, (kernel,))


# A setting of 0 turns its term off, even where that would be 0 times infinity.
_decayed = call("choose", infix(decay, "!=", 0), grad + decay * w, grad)
_velocity = call("choose", infix(momentum, "!=", 0), momentum * velocity + _decayed, _decayed)
_heading = call("choose", infix(nesterov, "!=", 0), _decayed + momentum * _velocity, _velocity)
_m, _v = m + m_rate * (grad - m), (1 - v_rate) * v + v_rate * grad * grad
_spread_of_grad = call("sqrt", _v) * call("rsqrt", call("debiasing", v_rate, step)) + eps
SGD = (
    cellwise_kernel(
        "sgd_update",
        "nn_cellwise",
        "A step of gradient descent with momentum",
        (w, grad, velocity, lr, momentum, nesterov, decay),
        {"new_velocity": _velocity, "out": w - lr * _heading},
        registers=48,
    ),
    cellwise_kernel(
        "sgd_plain",
        "nn_cellwise",
        "A step of gradient descent",
        (w, grad, lr, decay),
        {"out": w - lr * _decayed},
    ),
)
ADAM = cellwise_kernel(
    "adam_update",
    "nn_cellwise",
    "A step of AdamW",
    (w, grad, m, v, step, lr, m_rate, v_rate, eps, decay),
    {
        "new_m": _m,
        "new_v": _v,
        "out": w * (1 - lr * decay) - lr / call("debiasing", m_rate, step) * (_m / _spread_of_grad),
    },
    registers=64,
)

_SPARSE = (SPREAD, *CSR_PRODUCTS)

OPERATIONS = (
    Operation("conv", "A convolution", (*CONVOLVE, ACTIVATE, *_SPARSE)),
    Operation("conv_backward_data", "The gradient of its input", (*CONVOLVE, FOLD, *_SPARSE)),
    Operation("conv_backward_filter", "That of its filters", (*CORRELATE, ADD_PARTS, SAMPLE)),
    Operation("channel_sums", "The sum in each channel", TOTAL.kernels),
    Operation("linear", "A fully connected layer", (*PRODUCTS, ACTIVATE)),
    Operation("linear_backward_data", "The gradient of its input", PRODUCTS),
    Operation("linear_backward_weight", "That of its weights", (*PRODUCTS, SAMPLE)),
    Operation(
        "max_pool",
        "The largest cell of each window",
        (_pool("Largest", "The largest cell of each window"), *_BY_NAME["max"]),
    ),
    Operation(
        "max_pool_backward",
        "The gradient of max_pool",
        (
            ROUTE,
            _pool("Winner", "Where each window's largest cell lies", "i"),
            _spread("spread_to_winners", "Gives gradients to those cells", "spread<true>"),
        ),
    ),
    Operation(
        "avg_pool",
        "The mean of each window",
        (_pool("Average", "The mean of each window"), *TOTAL.kernels),
    ),
    Operation(
        "avg_pool_backward",
        "The gradient of avg_pool",
        (_spread("spread_evenly", "Shares gradients among their windows", "spread<false>"),),
    ),
    Operation("bias_add", "Adds a value to each channel", (ACTIVATE, *_BY_NAME["add"])),
    Operation("bias_multiply", "Scales each channel", _BY_NAME["multiply"]),
    *map(_activation_backward, _SLOPES),
    Operation("dropout", "Zeroes cells at random", (DROP, START_DROPOUT)),
    Operation("dropout_backward", "The gradient of dropout", (DROP,)),
    Operation("softmax", "exp(x), scaled to sum to 1", SOFTMAX),
    Operation("log_softmax", "The logarithm of softmax", SOFTMAX),
    Operation("softmax_backward", "The gradient of softmax", SOFTMAX_BACKWARD),
    Operation("log_softmax_backward", "The gradient of log_softmax", SOFTMAX_BACKWARD),
    Operation("cross_entropy", "The mean loss and its gradient", (*CROSS_ENTROPY, *TOTAL.kernels)),
    Operation("batch_norm", "Batch normalisation", _with_interleaved(BATCH_NORM, 1)),
    Operation("batch_norm_backward", "Its gradients", _with_interleaved(BATCH_NORM_BACKWARD, 2)),
    Operation("sgd_update", "A step of gradient descent, in place", SGD),
    Operation("adam_update", "A step of AdamW, in place", (ADAM,)),
)

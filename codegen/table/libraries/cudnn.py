"""cuDNN's functions with descriptors, which unlike its graph API serve float64 too."""

from ...libraries import (
    Argument,
    Constant,
    Library,
    Routine,
    Struct,
    arguments,
    constants,
    fixed,
    given,
    returned,
)
from ..precisions import FLOATS
from .common import ALPHA, BETA, HANDLE, handle_routines

_DATA_TYPES = {
    "f": Constant("CUDNN_DATA_FLOAT", 0),
    "d": Constant("CUDNN_DATA_DOUBLE", 1),
    "h": Constant("CUDNN_DATA_HALF", 2),
    "b": Constant("CUDNN_DATA_BFLOAT16", 9),
}
_STORAGE_TYPE = fixed(_DATA_TYPES)
_COMPUTE_TYPE = fixed({one.suffix: _DATA_TYPES[one.computes_in] for one in FLOATS})
_ALGORITHM, _MODE, _RANK = given("enum", "algo"), given("enum", "mode"), given("int", "nb_dims")
_CONVOLUTION, _POOLING = given("pointer", "conv_desc"), given("pointer", "pooling_desc")
_ACTIVATION, _EPSILON = given("pointer", "activation_desc"), given("double", "epsilon")
_WORKSPACE = given("pointer", "work_space") + given("size", "work_space_size_in_bytes")
_RESULTS = arguments(
    given("int", "requested_algo_count"),
    returned("int", "returned_algo_count"),
    given("structs", "perf_results"),
)


def _tensors(*names: str) -> tuple[Argument, ...]:
    return arguments(*(given("pointer", f"{name}_desc") + given("cells", name) for name in names))


def _descriptors(names: str) -> tuple[Argument, ...]:
    return given("pointer", *(f"{name}_desc" for name in names.split()))


def _symbol(name: str) -> str:
    return "cudnn" + name.title().replace("_", "").replace("Rnn", "RNN").replace("V8", "_v8")


def _common(name: str, summary: str, *groups: tuple[Argument, ...], symbol: str = "") -> Routine:
    return Routine(name, summary, symbol or _symbol(name), arguments(*groups))


def _typed(name: str, summary: str, *groups: tuple[Argument, ...]) -> Routine:
    return Routine(name, summary, _symbol(name), arguments(*groups), FLOATS)


def _descriptor(kind: str) -> Routine:
    create, destroy = (_symbol(f"{verb}_{kind}_descriptor") for verb in ("create", "destroy"))
    made = returned("pointer", "descriptor")
    return Routine(f"create_{kind}_descriptor", "An unset descriptor", create, made, (), destroy)


def _convolution(
    direction: str, summary: str, tensors: str, ranked: str, sized: str
) -> tuple[Routine, ...]:
    """The last three are the names of the tensors, on which the header's functions disagree."""
    name, (*inputs, output) = f"convolution_{direction}", tensors.split()
    searched = _tensors(*inputs)
    if direction == "backward_filter":
        searched = (*searched[:-1], Argument("y", "cells"))
    return (
        _typed(
            name,
            summary,
            HANDLE + ALPHA + _tensors(*inputs) + _CONVOLUTION + _ALGORITHM + _WORKSPACE,
            BETA + _tensors(output),
        ),
        _common(
            f"get_{name}_algorithm",
            f"Ranks the algorithms of `{name}` without running any",
            HANDLE + _descriptors(ranked) + _RESULTS,
            symbol=_symbol(f"get_{name}_algorithm") + "_v7",
        ),
        _common(
            f"find_{name}_algorithm_ex",
            "Times those algorithms, and overwrites the output",
            HANDLE + searched + _CONVOLUTION + _tensors(output) + _RESULTS + _WORKSPACE,
        ),
        _common(
            f"get_{name}_workspace_size",
            "The bytes of scratch memory that one of them needs",
            HANDLE + _descriptors(sized) + _ALGORITHM + returned("size", "bytes"),
        ),
    )


_FORWARD = ALPHA + _tensors("x") + BETA + _tensors("y")
_BACKWARD = ALPHA + _tensors("y", "dy", "x") + BETA + _tensors("dx")
_NORMALIZATION = arguments(
    HANDLE + _MODE + ALPHA + BETA + _tensors("x", "y"),
    given("pointer", "bn_scale_bias_mean_var_desc", "bn_scale", "bn_bias"),
)
_PERFORMANCE = Struct(
    "AlgorithmPerformance",
    "What a search says of one algorithm",
    tuple(f"cudnnConvolution{one}AlgoPerf_t" for one in ("Fwd", "BwdData", "BwdFilter")),
    {
        "algo": "c_int",
        "status": "c_int",
        "time": "c_float",
        "memory": "c_size_t",
        "determinism": "c_int",
        "mathType": "c_int",
        "reserved": "c_int * 3",
    },
)

_RNN = HANDLE + given("pointer", "rnn_desc")
_LENGTHS = given("pointer", "dev_seq_lengths")


def _spaces(weights: str) -> tuple[Argument, ...]:
    pairs = (("weight", weights), ("work", "work_space"), ("reserve", "reserve_space"))
    return arguments(
        *(given("size", f"{one}_space_size") + given("pointer", at) for one, at in pairs)
    )


def _states(name: str, *cells: str) -> tuple[Argument, ...]:
    return _descriptors(name) + given("cells", *cells)


_RECURRENT = (
    _typed(
        "set_rnn_descriptor_v8",
        "Sets a recurrent layer's kind and sizes",
        given("pointer", "rnn_desc") + _ALGORITHM,
        given("enum", "cell_mode", "bias_mode", "dir_mode", "input_mode"),
        _STORAGE_TYPE + _COMPUTE_TYPE + given("enum", "math_type"),
        given("int", "input_size", "hidden_size", "proj_size", "num_layers"),
        given("pointer", "dropout_desc") + given("flags", "aux_flags"),
    ),
    _typed(
        "set_rnn_data_descriptor",
        "Sets the sizes of a batch of sequences",
        given("pointer", "rnn_data_desc") + _STORAGE_TYPE + given("enum", "layout"),
        given("int", "max_seq_length", "batch_size", "vector_size"),
        given("ints", "seq_length_array") + given("pointer", "padding_fill"),
    ),
    _common(
        "get_rnn_weight_space_size",
        "The bytes of all its weights",
        _RNN + returned("size", "weight_space_size"),
    ),
    _common(
        "get_rnn_weight_params",
        "The addresses of one gate's matrix and bias among those",
        _RNN
        + given("int", "pseudo_layer")
        + _spaces("weight_space")[:2]
        + given("int", "lin_layer_id"),
        _descriptors("m") + returned("pointer", "m_addr"),
        _descriptors("b") + returned("pointer", "b_addr"),
    ),
    _common(
        "get_rnn_temp_space_sizes",
        "The bytes of scratch memory, and of what training keeps for the backward pass",
        _RNN + given("enum", "fwd_mode") + _descriptors("x"),
        returned("size", "work_space_size", "reserve_space_size"),
    ),
    _typed(
        "rnn_forward",
        "All steps of a recurrent layer",
        _RNN + given("enum", "fwd_mode") + _LENGTHS + _tensors("x", "y"),
        _states("h", "hx", "hy") + _states("c", "cx", "cy") + _spaces("weight_space"),
    ),
    _typed(
        "rnn_backward_data_v8",
        "The gradients of its input and first state. It changes the reserve space",
        _RNN + _LENGTHS + _states("y", "y", "dy") + _states("x", "dx"),
        _states("h", "hx", "dhy", "dhx") + _states("c", "cx", "dcy", "dcx"),
        _spaces("weight_space"),
    ),
    _typed(
        "rnn_backward_weights_v8",
        "After that, adds the gradient of its weights",
        _RNN + given("enum", "add_grad") + _LENGTHS + _tensors("x") + _states("h", "hx"),
        _tensors("y") + _spaces("dweight_space"),
    ),
)

CUDNN = Library(
    "cudnn",
    "cuDNN",
    "cudnn.h",
    constants(
        "CUDNN",
        TENSOR_NCHW=0,
        TENSOR_NHWC=1,
        CROSS_CORRELATION=1,
        DEFAULT_MATH=0,
        TENSOR_OP_MATH=1,
        FMA_MATH=3,
        DETERMINISTIC=1,
        PROPAGATE_NAN=1,
        POOLING_AVERAGE_COUNT_INCLUDE_PADDING=1,
        POOLING_AVERAGE_COUNT_EXCLUDE_PADDING=2,
        POOLING_MAX_DETERMINISTIC=3,
        ACTIVATION_SIGMOID=0,
        ACTIVATION_RELU=1,
        ACTIVATION_TANH=2,
        SOFTMAX_ACCURATE=1,
        SOFTMAX_LOG=2,
        SOFTMAX_MODE_CHANNEL=1,
        BATCHNORM_SPATIAL=1,
        LSTM=2,
        RNN_ALGO_STANDARD=0,
        RNN_SINGLE_INP_BIAS=1,
        UNIDIRECTIONAL=0,
        LINEAR_INPUT=0,
        RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED=1,
        FWD_MODE_INFERENCE=0,
        FWD_MODE_TRAINING=1,
        WGRAD_MODE_ADD=0,
        CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM=0,
        CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM=1,
        CONVOLUTION_FWD_ALGO_GEMM=2,
        CONVOLUTION_FWD_ALGO_COUNT=8,
        CONVOLUTION_BWD_DATA_ALGO_1=1,
        CONVOLUTION_BWD_FILTER_ALGO_1=1,
    ),
    constants(
        "CUDNN_STATUS",
        NOT_INITIALIZED=1001,
        SUBLIBRARY_VERSION_MISMATCH=1002,
        SUBLIBRARY_LOADING_FAILED=1008,
        BAD_PARAM=2000,
        BAD_PARAM_NULL_POINTER=2002,
        BAD_PARAM_MISALIGNED_POINTER=2003,
        BAD_PARAM_SHAPE_MISMATCH=2008,
        NOT_SUPPORTED=3000,
        INTERNAL_ERROR=4000,
        INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED=4004,
        EXECUTION_FAILED=5000,
    ),
    (
        *handle_routines("cudnn{}"),
        *map(
            _descriptor,
            ("tensor", "filter", "convolution", "pooling", "activation", "rnn", "rnn_data"),
        ),
        *_RECURRENT,
        _typed(
            "set_tensor_nd_descriptor",
            "Sets a tensor's shape and its strides, in cells",
            given("pointer", "tensor_desc") + _STORAGE_TYPE + _RANK,
            given("ints", "dim_a", "stride_a"),
        ),
        _common(
            "get_tensor_size_in_bytes",
            "The bytes that a tensor spans",
            given("pointer", "tensor_desc") + returned("size", "size"),
        ),
        _typed(
            "set_filter_nd_descriptor",
            "Sets a filter's shape",
            given("pointer", "filter_desc") + _STORAGE_TYPE + given("enum", "format") + _RANK,
            given("ints", "filter_dim_a"),
        ),
        _typed(
            "set_convolution_nd_descriptor",
            "Sets a convolution's geometry. Until its math type is set, float32 may become TF32",
            _CONVOLUTION + given("int", "array_length"),
            given("ints", "pad_a", "filter_stride_a", "dilation_a") + _MODE + _COMPUTE_TYPE,
        ),
        _common(
            "set_convolution_group_count",
            "Sets a convolution's groups",
            _CONVOLUTION + given("int", "group_count"),
        ),
        _common(
            "set_convolution_math_type",
            "Sets which units a convolution may use. FMA_MATH keeps float32 whole",
            _CONVOLUTION + given("enum", "math_type"),
        ),
        *_convolution(
            "forward",
            "y = alpha conv(x, w) + beta y",
            "x w y",
            "src filter conv dest",
            "x w conv y",
        ),
        *_convolution(
            "backward_data",
            "The gradient of a convolution's input",
            "w dy dx",
            "filter diff conv grad",
            "w dy conv dx",
        ),
        *_convolution(
            "backward_filter",
            "The gradient of a convolution's filter",
            "x dy dw",
            "src diff conv grad",
            "x dy conv grad",
        ),
        _typed(
            "convolution_backward_bias",
            "The sum of dy in each channel",
            HANDLE + ALPHA + _tensors("dy") + BETA + _tensors("db"),
        ),
        _typed(
            "add_tensor",
            "c = alpha a + beta c, where a broadcasts",
            HANDLE + ALPHA + _tensors("a") + BETA + _tensors("c"),
        ),
        _common(
            "set_pooling_nd_descriptor",
            "Sets a pooling's kind and geometry",
            _POOLING + given("enum", "mode", "maxpooling_nan_opt") + _RANK,
            given("ints", "window_dim_a", "padding_a", "stride_a"),
        ),
        _typed("pooling_forward", "y = alpha pool(x) + beta y", HANDLE, _POOLING, _FORWARD),
        _typed("pooling_backward", "The gradient of a pooling", HANDLE, _POOLING, _BACKWARD),
        _common(
            "set_activation_descriptor",
            "Sets an activation's function",
            _ACTIVATION + given("enum", "mode", "relu_nan_opt") + given("double", "coef"),
        ),
        _typed("activation_forward", "y = alpha f(x) + beta y", HANDLE, _ACTIVATION, _FORWARD),
        _typed("activation_backward", "The gradient of f", HANDLE, _ACTIVATION, _BACKWARD),
        _typed("softmax_forward", "A softmax or its log", HANDLE, _ALGORITHM, _MODE, _FORWARD),
        _typed(
            "softmax_backward",
            "The gradient of either",
            HANDLE + _ALGORITHM + _MODE + ALPHA + _tensors("y", "dy") + BETA + _tensors("dx"),
        ),
        _common(
            "derive_bn_tensor_descriptor",
            "Sets the descriptor of a batch norm's statistics, which are float32 for 16-bit x",
            given("pointer", "derived_bn_desc", "x_desc") + _MODE,
            symbol="cudnnDeriveBNTensorDescriptor",
        ),
        _typed(
            "batch_normalization_forward_training",
            "Normalises by the batch's statistics, and updates the running ones",
            _NORMALIZATION + given("double", "exponential_average_factor"),
            given("pointer", "result_running_mean", "result_running_variance") + _EPSILON,
            given("pointer", "result_save_mean", "result_save_inv_variance"),
        ),
        _typed(
            "batch_normalization_forward_inference",
            "Normalises by given statistics",
            _NORMALIZATION + given("pointer", "estimated_mean", "estimated_variance") + _EPSILON,
        ),
        _typed(
            "batch_normalization_backward",
            "The gradients of a batch norm's input, scale and bias",
            HANDLE + _MODE + given("scalar", "alpha_data_diff", "beta_data_diff"),
            given("scalar", "alpha_param_diff", "beta_param_diff") + _tensors("x", "dy", "dx"),
            given("pointer", "d_bn_scale_bias_desc", "bn_scale"),
            given("pointer", "d_bn_scale_result", "d_bn_bias_result") + _EPSILON,
            given("pointer", "saved_mean", "saved_inv_variance"),
        ),
    ),
    _PERFORMANCE,
)

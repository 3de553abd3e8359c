"""cuBLASLt, for products with an epilogue. A handle of cuBLAS serves as its handle too."""

from ...libraries import Library, Routine, Struct, arguments, constants, given, returned
from ..precisions import FLOATS
from .common import ALPHA, BETA, COMPUTE_TYPE, STORAGE_TYPE
from .cublas import ARITHMETIC, CUBLAS

_HANDLE = given("pointer", "light_handle")
_ATTRIBUTE = given("enum", "attr") + given("structs", "buf") + given("size", "size_in_bytes")
_A, _B, _C, _D = (given("cells", name) + given("pointer", f"{name}_desc") for name in "abcd")

CUBLAS_LT = Library(
    "cublasLt",
    "cuBLASLt",
    "cublasLt.h",
    constants(
        "CUBLASLT",
        MATRIX_LAYOUT_BATCH_COUNT=5,
        MATRIX_LAYOUT_STRIDED_BATCH_OFFSET=6,
        MATMUL_DESC_TRANSA=3,
        MATMUL_DESC_TRANSB=4,
        MATMUL_DESC_EPILOGUE=7,
        MATMUL_DESC_BIAS_POINTER=8,
        EPILOGUE_BIAS=4,
        MATMUL_PREF_MAX_WORKSPACE_BYTES=1,
        MATMUL_PREF_REDUCTION_SCHEME_MASK=3,
        MATMUL_PREF_MIN_ALIGNMENT_A_BYTES=5,
        MATMUL_PREF_MIN_ALIGNMENT_B_BYTES=6,
        MATMUL_PREF_MIN_ALIGNMENT_C_BYTES=7,
        MATMUL_PREF_MIN_ALIGNMENT_D_BYTES=8,
        REDUCTION_SCHEME_COMPUTE_TYPE=2,
    ),
    CUBLAS.statuses,
    (
        Routine(
            "matrix_layout_create",
            "Describes a column-major matrix",
            "cublasLtMatrixLayoutCreate",
            arguments(
                returned("pointer", "mat_layout"),
                STORAGE_TYPE,
                given("size", "rows", "cols"),
                given("long", "ld"),
            ),
            FLOATS,
            "cublasLtMatrixLayoutDestroy",
        ),
        Routine(
            "matrix_layout_set_attribute",
            "Sets a MATRIX_LAYOUT attribute to the value in `buf`",
            "cublasLtMatrixLayoutSetAttribute",
            arguments(given("pointer", "mat_layout"), _ATTRIBUTE),
        ),
        Routine(
            "matmul_desc_create",
            "Describes a product, at first with no transposition or epilogue",
            "cublasLtMatmulDescCreate",
            arguments(returned("pointer", "matmul_desc"), ARITHMETIC, COMPUTE_TYPE),
            FLOATS,
            "cublasLtMatmulDescDestroy",
        ),
        Routine(
            "matmul_desc_set_attribute",
            "Sets a MATMUL_DESC attribute to the value in `buf`",
            "cublasLtMatmulDescSetAttribute",
            arguments(given("pointer", "matmul_desc"), _ATTRIBUTE),
        ),
        Routine(
            "matmul_preference_create",
            "Limits on the choice of an algorithm, at first the defaults",
            "cublasLtMatmulPreferenceCreate",
            returned("pointer", "pref"),
            destroyer="cublasLtMatmulPreferenceDestroy",
        ),
        Routine(
            "matmul_preference_set_attribute",
            "Sets a MATMUL_PREF attribute to the value in `buf`",
            "cublasLtMatmulPreferenceSetAttribute",
            arguments(given("pointer", "pref"), _ATTRIBUTE),
        ),
        Routine(
            "matmul_algo_get_heuristic",
            "Ranks the algorithms of `matmul` without running any",
            "cublasLtMatmulAlgoGetHeuristic",
            arguments(
                _HANDLE,
                given("pointer", "operation_desc", *(f"{name}_desc" for name in "abcd")),
                given("pointer", "preference"),
                given("int", "requested_algo_count"),
                given("structs", "heuristic_results_array"),
                returned("int", "return_algo_count"),
            ),
        ),
        Routine(
            "matmul",
            "d = epilogue(alpha op(a) op(b) + beta c), by the first `HeuristicResult` in `algo`",
            "cublasLtMatmul",
            arguments(
                _HANDLE + given("pointer", "compute_desc"),
                ALPHA + _A + _B + BETA + _C + _D,
                given("structs", "algo"),
                given("pointer", "workspace") + given("size", "workspace_size_in_bytes"),
                given("pointer", "stream"),
            ),
            FLOATS,
        ),
    ),
    Struct(
        "HeuristicResult",
        "An algorithm, and what it needs",
        ("cublasLtMatmulHeuristicResult_t",),
        {
            "algo": "c_uint64 * 8",
            "workspaceSize": "c_size_t",
            "state": "c_int",
            "wavesCount": "c_float",
            "reserved": "c_int * 4",
        },
    ),
)

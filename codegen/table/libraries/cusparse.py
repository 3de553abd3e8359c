"""cuSPARSE, for CSR matrices with 32-bit indices from 0."""

from ...libraries import (
    Argument,
    Constant,
    Library,
    Routine,
    arguments,
    constants,
    fixed,
    given,
    returned,
)
from ...model import Precision
from ..precisions import DOUBLE_AND_SINGLE, FLOATS
from .common import (
    ALPHA,
    BETA,
    COMPUTE_TYPE,
    HANDLE,
    STORAGE_TYPE,
    handle_routines,
)


def _always(name: str, value: int) -> tuple[Argument, ...]:
    return fixed({one.suffix: Constant(f"CUSPARSE_{name}", value) for one in FLOATS})


_INDEX_TYPE, _FROM_ZERO = _always("INDEX_32I", 2), _always("INDEX_BASE_ZERO", 0)
_ALGORITHM, _BYTES = given("enum", "alg"), returned("size", "bytes")
_OPERATIONS, _M_N = given("enum", "op_a", "op_b"), given("int", "m", "n")
_A_B, _C = given("pointer", "mat_a", "mat_b"), given("pointer", "mat_c")
_CSR_ARRAYS = given("pointer", "csr_row_offsets", "csr_col_ind") + given("cells", "csr_values")
_PRODUCT = arguments(HANDLE, _OPERATIONS, ALPHA, _A_B, BETA, _C, COMPUTE_TYPE, _ALGORITHM)
_SPARSE_PRODUCT = _PRODUCT + given("pointer", "spgemm_descr")
_TO_SPARSE = arguments(HANDLE, _A_B, _always("DENSETOSPARSE_ALG_DEFAULT", 0))


def _descriptor(
    name: str, what: str, symbols: tuple[str, str], *groups: tuple[Argument, ...]
) -> Routine:
    every = arguments(returned("pointer", "descriptor"), *groups)
    create, destroy = (f"cusparse{symbol}" for symbol in symbols)
    return Routine(
        name, f"A descriptor of {what}", create, every, FLOATS if groups else (), destroy
    )


def _with_buffer(
    name: str,
    summary: str,
    symbols: tuple[str, str],
    problem: tuple[Argument, ...],
    buffer: str = "external_buffer",
    precisions: tuple[Precision, ...] = FLOATS,
) -> tuple[Routine, Routine]:
    query, work = (f"cusparse{symbol}" for symbol in symbols)
    needed = f"The bytes of scratch memory that `{name}` needs"
    return (
        Routine(f"{name}_buffer_size", needed, query, problem + _BYTES, precisions),
        Routine(name, summary, work, problem + given("pointer", buffer), precisions),
    )


def _sparse_product_stage(name: str, symbol: str, number: int) -> Routine:
    size = Argument(f"buffer_size{number}", "size", returned=True)
    return Routine(
        f"spgemm_{name}",
        f"Stage {number} of a product of CSR matrices. With a null buffer, returns its size",
        f"cusparseSpGEMM_{symbol}",
        arguments(_SPARSE_PRODUCT, [size], given("pointer", f"external_buffer{number}")),
        DOUBLE_AND_SINGLE,
    )


def _summand(name: str, counted: bool = True, values: bool = True) -> tuple[Argument, ...]:
    return arguments(
        given("pointer", f"descr_{name}"),
        given("int", f"nnz_{name}") * counted,
        given("cells", f"csr_sorted_val_{name}") * values,
        given("pointer", f"csr_sorted_row_ptr_{name}", f"csr_sorted_col_ind_{name}"),
    )


CUSPARSE = Library(
    "cusparse",
    "cuSPARSE",
    "cusparse.h",
    constants(
        "CUSPARSE",
        OPERATION_NON_TRANSPOSE=0,
        OPERATION_TRANSPOSE=1,
        ORDER_COL=1,
        ORDER_ROW=2,
        SPMV_CSR_ALG1=2,
        SPMV_CSR_ALG2=3,
        SPMM_CSR_ALG1=4,
        SPMM_CSR_ALG2=6,
        SPMM_CSR_ALG3=12,
        SPGEMM_DEFAULT=0,
    ),
    constants(
        "CUSPARSE_STATUS",
        NOT_INITIALIZED=1,
        ALLOC_FAILED=2,
        INVALID_VALUE=3,
        ARCH_MISMATCH=4,
        MAPPING_ERROR=5,
        EXECUTION_FAILED=6,
        INTERNAL_ERROR=7,
        MATRIX_TYPE_NOT_SUPPORTED=8,
        NOT_SUPPORTED=10,
        INSUFFICIENT_RESOURCES=11,
    ),
    (
        *handle_routines("cusparse{}"),
        _descriptor("create_mat_descr", "a general matrix", ("CreateMatDescr", "DestroyMatDescr")),
        _descriptor(
            "create_spgemm_descr",
            "one product of CSR matrices",
            ("SpGEMM_createDescr", "SpGEMM_destroyDescr"),
        ),
        _descriptor(
            "create_csr",
            "a CSR matrix",
            ("CreateCsr", "DestroySpMat"),
            given("long", "rows", "cols", "nnz") + _CSR_ARRAYS,
            _INDEX_TYPE * 2 + _FROM_ZERO + STORAGE_TYPE,
        ),
        _descriptor(
            "create_dn_vec",
            "a dense vector",
            ("CreateDnVec", "DestroyDnVec"),
            given("long", "size") + given("cells", "values") + STORAGE_TYPE,
        ),
        _descriptor(
            "create_dn_mat",
            "a dense matrix",
            ("CreateDnMat", "DestroyDnMat"),
            given("long", "rows", "cols", "ld") + given("cells", "values"),
            STORAGE_TYPE + given("enum", "order"),
        ),
        Routine(
            "csr_set_pointers",
            "Gives a CSR descriptor other arrays",
            "cusparseCsrSetPointers",
            given("pointer", "sp_mat_descr") + _CSR_ARRAYS,
        ),
        Routine(
            "sp_mat_get_size",
            "The rows, columns and stored values of a sparse matrix",
            "cusparseSpMatGetSize",
            given("pointer", "sp_mat_descr") + returned("long", "rows", "cols", "nnz"),
        ),
        *_with_buffer(
            "spmv",
            "y = alpha op(a) x + beta y",
            ("SpMV_bufferSize", "SpMV"),
            arguments(
                HANDLE + given("enum", "op_a") + ALPHA + given("pointer", "mat_a", "vec_x"),
                BETA + given("pointer", "vec_y") + COMPUTE_TYPE + _ALGORITHM,
            ),
        ),
        *_with_buffer(
            "spmm", "c = alpha op(a) op(b) + beta c", ("SpMM_bufferSize", "SpMM"), _PRODUCT
        ),
        _sparse_product_stage("work_estimation", "workEstimation", 1),
        _sparse_product_stage("compute", "compute", 2),
        Routine(
            "spgemm_copy",
            "Writes a product of CSR matrices into the arrays of c",
            "cusparseSpGEMM_copy",
            _SPARSE_PRODUCT,
            DOUBLE_AND_SINGLE,
        ),
        Routine(
            "csrgeam2_nnz",
            "Writes the row pointers of a sum of CSR matrices, and its number of stored values",
            "cusparseXcsrgeam2Nnz",
            arguments(
                HANDLE + _M_N + _summand("a", values=False) + _summand("b", values=False),
                given("pointer", "descr_c", "csr_sorted_row_ptr_c"),
                given("pointer", "nnz_total_dev_host_ptr", "workspace"),
            ),
        ),
        *_with_buffer(
            "csrgeam2",
            "c = alpha a + beta b, after `csrgeam2_nnz`",
            ("{}csrgeam2_bufferSizeExt", "{}csrgeam2"),
            arguments(
                HANDLE, _M_N, ALPHA, _summand("a"), BETA, _summand("b"), _summand("c", False)
            ),
            "p_buffer",
            DOUBLE_AND_SINGLE,
        ),
        *_with_buffer(
            "csr2csc",
            "Converts CSR to CSC, which transposes",
            ("Csr2cscEx2_bufferSize", "Csr2cscEx2"),
            arguments(
                HANDLE + given("int", "m", "n", "nnz"),
                given("cells", "csr_val") + given("pointer", "csr_row_ptr", "csr_col_ind"),
                given("cells", "csc_val") + given("pointer", "csc_col_ptr", "csc_row_ind"),
                STORAGE_TYPE + _always("ACTION_NUMERIC", 1) + _FROM_ZERO,
                _always("CSR2CSC_ALG1", 1),
            ),
            "buffer",
        ),
        *_with_buffer(
            "sparse_to_dense",
            "Writes sparse a into dense b",
            ("SparseToDense_bufferSize", "SparseToDense"),
            arguments(HANDLE, _A_B, _always("SPARSETODENSE_ALG_DEFAULT", 0)),
        ),
        *_with_buffer(
            "dense_to_sparse",
            "Writes dense a into sparse b, after `dense_to_sparse_analysis`",
            ("DenseToSparse_bufferSize", "DenseToSparse_convert"),
            _TO_SPARSE,
        ),
        Routine(
            "dense_to_sparse_analysis",
            "Finds the row pointers and the size of sparse b",
            "cusparseDenseToSparse_analysis",
            _TO_SPARSE + given("pointer", "external_buffer"),
            FLOATS,
        ),
    ),
)

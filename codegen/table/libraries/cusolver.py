"""cuSOLVER's dense factorisations. Their enumerations are cuBLAS's."""

from ...libraries import Argument, Library, Routine, arguments, constants, given, returned
from ..precisions import DOUBLE_AND_SINGLE
from .common import HANDLE, handle_routines

_A, _B, _C = (arguments(given("cells", name), given("int", f"ld{name}")) for name in "abc")
_M_N, _N, _TAU = given("int", "m", "n"), given("int", "n"), given("cells", "tau")
_UPLO, _PIVOTS = given("enum", "uplo"), given("pointer", "dev_ipiv")
_WORKSPACE, _LENGTH = given("cells", "workspace"), given("int", "lwork")


def _routine(name: str, summary: str, *groups: tuple[Argument, ...]) -> Routine:
    """Each writes an int32 to `dev_info` on the device, which is 0 on success."""
    every = arguments(HANDLE, *groups, given("pointer", "dev_info"))
    return Routine(name, summary, f"cusolverDn{{}}{name}", every, DOUBLE_AND_SINGLE)


def _with_workspace(
    name: str, summary: str, problem: tuple[Argument, ...], *rest: tuple[Argument, ...]
) -> tuple[Routine, Routine]:
    query = Routine(
        f"{name}_buffer_size",
        f"The cells of workspace that `{name}` needs",
        f"cusolverDn{{}}{name}_bufferSize",
        arguments(HANDLE, problem, returned("int", "lwork")),
        DOUBLE_AND_SINGLE,
    )
    return query, _routine(name, summary, problem, *rest)


CUSOLVER = Library(
    "cusolver",
    "cuSOLVER",
    "cusolverDn.h",
    (),
    constants(
        "CUSOLVER_STATUS",
        NOT_INITIALIZED=1,
        ALLOC_FAILED=2,
        INVALID_VALUE=3,
        ARCH_MISMATCH=4,
        MAPPING_ERROR=5,
        EXECUTION_FAILED=6,
        INTERNAL_ERROR=7,
        NOT_SUPPORTED=9,
        INVALID_WORKSPACE=31,
    ),
    (
        *handle_routines("cusolverDn{}"),
        *_with_workspace(
            "geqrf",
            "Overwrites a with R and the reflectors of Q",
            _M_N + _A,
            _TAU + _WORKSPACE + _LENGTH,
        ),
        *_with_workspace(
            "ormqr",
            "Multiplies c by the Q of `geqrf`",
            arguments(given("enum", "side", "trans"), given("int", *"mnk"), _A, _TAU, _C),
            given("cells", "work") + _LENGTH,
        ),
        *_with_workspace(
            "getrf", "Overwrites a with its pivoted LU factors", _M_N + _A, _WORKSPACE + _PIVOTS
        ),
        _routine(
            "getrs",
            "Overwrites b with the solution, given the factors of `getrf`",
            arguments(given("enum", "trans"), given("int", "n", "nrhs"), _A, _PIVOTS, _B),
        ),
        *_with_workspace(
            "potrf",
            "Overwrites one triangle of a with its Cholesky factor",
            _UPLO + _N + _A,
            _WORKSPACE + _LENGTH,
        ),
        _routine(
            "potrs",
            "Overwrites b with the solution, given the factor of `potrf`",
            arguments(_UPLO, given("int", "n", "nrhs"), _A, _B),
        ),
    ),
)

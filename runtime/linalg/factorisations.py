"""Factorisations and substitutions on working copies, by cuSOLVER and cuBLAS or a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...generated.records import THREADS
from ..array import Array
from ..dtypes import INT32
from ..handles import wrappers
from ..launch import Address
from ..operations.direct import launch, new_array
from ..operations.outcomes import Impl
from ..plan import Planner, cached_plan
from ..planning.blas import call_blas

MOST_SUBSTITUTED = THREADS
BY_COLUMNS = (1, 0)


def _planned(key: tuple[Any, ...], arrays: list[Array], add: Callable[..., None]) -> None:
    """Runs `add(planner, *addresses)`, whose calls may write any of the arrays."""

    def build(planner: Planner) -> Address:
        addresses = [planner.given_array(one._form, written=True) for one in arrays]
        add(planner, *addresses)
        return addresses[0]

    cached_plan(arrays[0].context, (*key, *[one._form for one in arrays]), build)(*arrays)


def _workspace(planner: Planner, a: Array, routine: str, *problem: int) -> tuple[Address, int]:
    handles, element = planner.context.handles, a._form.element
    handles.require(planner.operation, "cusolver")
    query = getattr(wrappers("cusolver", element), f"{routine}_buffer_size")
    cells = handles.run("cusolver", query, *problem)
    return planner.scratch(element, cells), cells


def solve_by_lu(name: str, a: Array, b: Array) -> None:
    """Overwrites a with its factors and b with the solution. Both are in Fortran order."""
    (n, sides), solver = b.shape, wrappers("cusolver", a._form.element)

    def add(planner: Planner, matrix: Address, right: Address) -> None:
        workspace, _ = _workspace(planner, a, "getrf", n, n, 0, n)
        pivots, info = planner.scratch(INT32, n), planner.scratch(INT32, 1)
        planner.call("cusolver", solver.getrf, n, n, matrix, n, workspace, pivots, info)
        plain = wrappers("cublas").OP_N
        planner.call("cusolver", solver.getrs, plain, n, sides, matrix, n, pivots, right, n, info)

    _planned((name, "lu"), [a, b], add)


def solve_by_cholesky(name: str, a: Array, b: Array) -> Array:
    """As `solve_by_lu`, in a's lower triangle. Returns the order of a minor that fails, or 0."""
    (n, sides), solver = b.shape, wrappers("cusolver", a._form.element)
    lower, failure = wrappers("cublas").FILL_MODE_LOWER, new_array(a.context, INT32)

    def add(planner: Planner, matrix: Address, right: Address, info: Address) -> None:
        workspace = _workspace(planner, a, "potrf", lower, n, 0, n)
        planner.call("cusolver", solver.potrf, lower, n, matrix, n, *workspace, info)
        unused = planner.scratch(INT32, 1)
        planner.call("cusolver", solver.potrs, lower, n, sides, matrix, n, right, n, unused)

    _planned((name, "cholesky"), [a, b, failure], add)
    return failure


def factor_qr(name: str, a: Array) -> Array:
    """Overwrites tall a, in Fortran order, with R and the reflectors. Returns their factors."""
    (m, n), element = a.shape, a._form.element
    tau = new_array(a.context, element, n)

    def add(planner: Planner, matrix: Address, factors: Address) -> None:
        workspace, info = _workspace(planner, a, "geqrf", m, n, 0, m), planner.scratch(INT32, 1)
        geqrf = wrappers("cusolver", element).geqrf
        planner.call("cusolver", geqrf, m, n, matrix, m, factors, *workspace, info)

    _planned((name, "qr"), [a, tau], add)
    return tau


def apply_q(name: str, a: Array, tau: Array, b: Array, transposed: bool) -> None:
    """Overwrites b, in Fortran order, with its product with the Q of `factor_qr`."""
    (m, n), sides, blas = a.shape, b.shape[1], wrappers("cublas")
    problem = (blas.SIDE_LEFT, blas.OP_T if transposed else blas.OP_N, m, sides, n)

    def add(planner: Planner, matrix: Address, factors: Address, right: Address) -> None:
        workspace = _workspace(planner, a, "ormqr", *problem, 0, m, 0, 0, m)
        ormqr, info = wrappers("cusolver", a._form.element).ormqr, planner.scratch(INT32, 1)
        planner.call("cusolver", ormqr, *problem, matrix, m, factors, right, m, *workspace, info)

    _planned((name, "q", transposed), [a, tau, b], add)


def substitute(name: str, a: Array, b: Array, lower: bool, impl: Impl) -> None:
    """Overwrites b with the solution of a triangular system. Both are in Fortran order."""
    (n, sides), element = b.shape, a._form.element
    if impl == "kernel" and n > MOST_SUBSTITUTED:
        raise ValueError(
            f'{name}: {n} rows are past the limit of {MOST_SUBSTITUTED} of impl "kernel"'
        )
    if impl != "library" and n <= MOST_SUBSTITUTED:
        if lower:
            a, b = a[::-1, ::-1], b[::-1]
        launch(name, "substitute", element, sides, ["b"], size=n, sides=sides, a=a, b=b)
        return
    blas = wrappers("cublas")
    fill = blas.FILL_MODE_LOWER if lower else blas.FILL_MODE_UPPER

    def add(planner: Planner, matrix: Address, right: Address) -> None:
        problem = (blas.SIDE_LEFT, fill, blas.OP_N, blas.DIAG_NON_UNIT, n, sides, 1.0)
        call_blas(planner, wrappers("cublas", element).trsm, *problem, matrix, n, right, n)

    _planned((name, "trsm", lower), [a, b], add)

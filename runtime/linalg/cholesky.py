"""Cholesky's factor, with the condition number of its scaled rows. See cholesky.cuh."""

from __future__ import annotations

from ...generated.records import MOST_DEFINITE, PROBES, THREADS
from ..array import Array
from ..dtypes import INT32, ElementType
from ..forms import dense_form
from ..handles import wrappers
from ..launch import Address
from ..loader import BUILT_IN
from ..plan import Planner
from ..planning.copies import add_copy
from ..planning.matrices import launch_limit, matrix_arguments
from ..planning.regions import Region
from ..shapes import ceil_div, round_up
from .conditions import Solution, add_estimate, condition_cell, judged
from .factorisations import BY_COLUMNS, require_addressable, workspace_for

# In cells. Aligned columns suit cuSOLVER's products.
_PITCH_UNIT = 32


def factor_cholesky(name: str, a: Array) -> Solution:
    """In Fortran order, from the lower half of a."""

    def build(planner: Planner, probes: Address) -> Address:
        element, size = a._form.element, len(a)
        pitch = round_up(size + PROBES, _PITCH_UNIT)
        require_addressable(name, pitch * (size + PROBES))
        matrix = Region.given(planner, a._form)
        factor = planner.new_array(dense_form(a.context, element, a.shape, BY_COLUMNS))
        if size + PROBES <= MOST_DEFINITE:
            given = matrix_arguments("a", matrix) | {"condition": condition_cell(a.context)}
            signature = BUILT_IN.signature("factor_small", element)
            planner.launch(signature, 1, size=size, probes=probes, factor=factor, **given)
            return factor
        bordered, failure = (
            planner.scratch(element, pitch * (size + PROBES)),
            planner.scratch(INT32, 1),
        )
        squares, solved = planner.scratch(element, size), planner.scratch(element, size * PROBES)

        def launch(kernel: str, blocks: int, **arguments: Address) -> None:
            signature = BUILT_IN.signature(kernel, element)
            planner.launch(
                signature, blocks, size=size, pitch=pitch, bordered=bordered, **arguments
            )

        add_copy(planner, a.shape, matrix, Region(bordered, element, (1, pitch), 0))
        blocks = ceil_div(size + PROBES, THREADS)
        launch("attach_probes", blocks, probes=probes, squares=squares)
        _add_factor(planner, element, size + PROBES, pitch, bordered, failure)
        blocks = launch_limit(planner, size)
        launch("detach_probes", blocks, failure=failure, factor=factor, solved=solved)
        add_estimate(planner, element, size, squares, solved)
        return factor

    return judged((name, a._form), build, a)


def _add_factor(
    planner: Planner, element: ElementType, size: int, pitch: int, matrix: Address, failure: Address
) -> None:
    lower, potrf = wrappers("cublas").FILL_MODE_LOWER, wrappers("cusolver", element).potrf
    workspace = workspace_for(planner, element, "potrf", lower, size, 0, pitch)
    planner.call("cusolver", potrf, lower, size, matrix, pitch, *workspace, failure)

"""Steps of optimisers, each one pass in place."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from ..array import Array
from ..csr import CsrMatrix
from ..dispatch import operation
from ..linalg.products import MatrixLike
from ..operations.operands import as_number, real
from ..plan import Planner
from ..planning.layers.tensors import add_cells, source_of
from ..planning.regions import Uniform
from ..sparse.transposition import rewriting
from .layer import Layer
from .roles import Role, check_range
from .sparse_arguments import stored_like
from .work import Call, Work


def _update(call: Call, *nesterov: bool) -> Work:
    for label in ("grad", "velocity", "m", "v"):
        call.expect_like(label, "w")

    def add(planner: Planner, t: dict[str, Any]) -> None:
        sources = {label: source_of(one) for label, one in t.items() if one is not None}
        sources |= {f"new_{one}": sources[one] for one in ("velocity", "m", "v") if one in sources}
        kernel = call.name
        if "velocity" in sources:
            sources["nesterov"] = Uniform(*nesterov)
        elif "momentum" in sources:
            kernel, _ = "sgd_plain", sources.pop("momentum")
        add_cells(planner, kernel, t["w"], **sources)

    # A wider gradient is not rounded to 16 bits.
    return Work({}, add, through=call.widened(call.forms["grad"].element is not call.element))


def _layer(name: str, states: str, scalars: str) -> Layer:
    roles = {"w": Role.WEIGHTS, "grad": Role.DATA} | dict.fromkeys(states.split(), Role.STATE)
    return Layer(name, _update, roles | dict.fromkeys(scalars.split(), Role.SCALAR), results=0)


_SGD = _layer("sgd_update", "velocity", "lr momentum weight_decay")
_ADAM = _layer("adam_update", "m v", "step lr m_rate v_rate eps weight_decay")


def _run(layer: Layer, arrays: dict[str, Any], scalars: tuple[Any, ...], *settings: bool) -> None:
    """CSR weights keep their pattern, and are updated as the vector of their values."""
    w = arrays["w"]
    if not isinstance(w, CsrMatrix):
        layer((*arrays.values(), *scalars), settings)
        return
    with ExitStack() as stack:
        for label, one in arrays.items():
            if label == "grad":
                arrays[label] = stored_like(layer.name, label, one, w, "w").values
            elif one is not None:
                stored = stored_like(layer.name, label, one, w, "w")
                arrays[label] = stack.enter_context(rewriting(stored))
        layer((*arrays.values(), *scalars), settings)


@operation
def sgd_update(
    w: Array | CsrMatrix,
    grad: MatrixLike,
    velocity: Array | CsrMatrix | None,
    lr: float | Array,
    momentum: float | Array = 0,
    nesterov: bool = False,
    weight_decay: float | Array = 0,
) -> None:
    """A step of PyTorch's SGD. `velocity` starts as zeros, and may be None with no momentum."""
    name, scalars = "sgd_update", {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
    for label, value in scalars.items():
        check_range(name, label, value, 0)
    if velocity is None and as_number(momentum) != 0:
        raise TypeError(f"{name}: momentum needs a velocity")
    arrays = {"w": w, "grad": grad, "velocity": velocity}
    _run(_SGD, arrays, (lr, momentum, weight_decay), bool(nesterov))


@operation
def adam_update(
    w: Array | CsrMatrix,
    grad: MatrixLike,
    m: Array | CsrMatrix,
    v: Array | CsrMatrix,
    step: int | Array,
    lr: float | Array,
    betas: tuple[float | Array, float | Array] = (0.9, 0.999),
    eps: float | Array = 1e-8,
    weight_decay: float | Array = 0,
) -> None:
    """A step of PyTorch's AdamW. `m` and `v` start as zeros, and `step` counts from 1."""
    name = "adam_update"
    if m is None or v is None:
        raise TypeError(f"{name}: m and v must be arrays, not None")
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise TypeError(f"{name}: betas must be a pair, not {betas!r}")
    for label, value in {"lr": lr, "eps": eps, "weight_decay": weight_decay}.items():
        check_range(name, label, value, 0)
    check_range(name, "step", step, 1)
    for beta in betas:
        if not isinstance(beta, Array) and not 0 <= real(name, "betas", beta) < 1:
            raise ValueError(f"{name}: betas must lie in [0, 1), not be {betas}")
    scalars = (step, lr, 1 - betas[0], 1 - betas[1], eps, weight_decay)
    _run(_ADAM, {"w": w, "grad": grad, "m": m, "v": v}, scalars)

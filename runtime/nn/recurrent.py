"""The LSTM: its public functions, which work through the steps a segment at a time."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

from ..array import Array, ArrayLike
from ..csr import CsrMatrix
from ..dispatch import operation
from ..linalg.products import MatrixLike
from ..operations.cellwise import apply
from ..operations.outcomes import Impl, check_accumulate, deliver
from ..operations.results import check_out, checked_outs, converted
from ..operations.shape import concatenate
from ..sparse.transposition import rewriting
from .lstm_problem import Problem, posed
from .lstm_segment import Segment, backward_layer, forward_layer
from .lstm_sparse import sparse_operands
from .sparse_arguments import stored_like

LstmImpl: TypeAlias = Literal["kernel", "library", "stepwise", "persistent"] | None


class _Checkpoint(NamedTuple):
    """The state before a segment, and its cache unless that must be computed again."""

    h0: Array | None
    c0: Array | None
    cache: tuple[Array, ...]


class LstmSaved(NamedTuple):
    problem: Problem
    checkpoints: list[_Checkpoint]


class LstmResult(NamedTuple):
    """`h` and `c` are the final states."""

    out: Array
    h: Array
    c: Array
    saved: LstmSaved | None


class _Runner:
    """Calls the layer on the segments of one problem."""

    def __init__(self, name: str, problem: Problem, values: dict[str, Any], impl: LstmImpl) -> None:
        self.name, self.problem, self.values = name, problem, values
        self.impl: Impl = "kernel" if impl == "kernel" else None
        self.is_sparse = isinstance(values["w"], CsrMatrix)
        self.is_whole = problem.segment_steps == problem.whole.sizes.steps
        self.segments = [problem.whole] if self.is_whole else problem.segments()
        self._sparse: dict[bool, Any] = {}

    def _with_weights(self, segment: Segment, backward: bool) -> tuple[Segment, list[Any]]:
        w = self.values["w"]
        if not self.is_sparse:
            return segment, [w]
        if backward not in self._sparse:
            self._sparse[backward] = sparse_operands(w, segment.inputs, backward)
        works, arrays = self._sparse[backward]
        return segment._replace(sparse=(works, w._flipped)), arrays

    def steps_of(self, sequence: Array | None, segment: Segment) -> Array | None:
        if self.is_whole or sequence is None:
            return sequence
        sizes, scale = segment.sizes, sequence.shape[1] // segment.sizes.all_steps
        return sequence[:, sizes.first_step * scale : (sizes.first_step + sizes.steps) * scale]

    def forward(self, segment: Segment, h0: Any, c0: Any, training: bool, outs: Any = None) -> Any:
        (segment, weights), given = self._with_weights(segment, False), self.values
        values = (
            self.steps_of(given["x"], segment),
            given["b"],
            h0,
            c0,
            given["lengths"],
            *weights,
        )
        layer = forward_layer(self.name, self.is_sparse, training)
        return layer(values, (segment, training), outs, False, self.impl)

    def forward_all(self, training: bool, outs: Any = None) -> LstmResult:
        h, c, keeps = self.values["h0"], self.values["c0"], training and self.problem.keeps
        direct = None
        if outs and self.is_whole:
            # The two arrays of the cache are always new.
            direct = (*outs, None, None) if keeps else outs
        checkpoints = []
        pieces: list[Array] = []
        for segment in self.segments:
            out, *after = self.forward(segment, h, c, keeps, direct)
            if training:
                checkpoints.append(_Checkpoint(h, c, tuple(after[2:])))
            pieces = [*pieces, out] if segment.return_sequences else [out]
            h, c = after[:2]
        saved = LstmSaved(self.problem, checkpoints) if training else None
        if self.is_whole:
            return LstmResult(out, h, c, saved)
        out, h, c = _delivered(self.name, (self._joined(pieces), h, c), outs, False)
        return LstmResult(out, h, c, saved)

    def _joined(self, pieces: list[Array]) -> Array:
        return concatenate(pieces[:: -1 if self.problem.whole.sizes.reverse else 1], axis=1)

    def backward(
        self,
        segment: Segment,
        point: _Checkpoint,
        ends: tuple[Any, ...],
        outs: Any,
        accumulate: bool,
    ) -> Any:
        """`ends` are the gradients of the last output alone, of h and of c."""
        cache = point.cache or self.forward(segment, point.h0, point.c0, True)[3:]
        (segment, weights), given = self._with_weights(segment, True), self.values
        dout = self.steps_of(given["dout"], segment) if segment.return_sequences else None
        values = (
            self.steps_of(given["x"], segment),
            given["b"],
            *point[:2],
            dout,
            *ends,
            given["lengths"],
        )
        return backward_layer(self.is_sparse)(
            (*values, *weights, *cache), (segment,), outs, accumulate, self.impl
        )

    def backward_all(self, checkpoints: list[_Checkpoint], outs: Any, accumulate: bool) -> Any:
        given = self.values
        ends = (
            None if self.problem.whole.return_sequences else given["dout"],
            given["dh"],
            given["dc"],
        )
        if self.is_whole:
            return self.backward(self.segments[0], checkpoints[0], ends, outs, accumulate)
        pieces: list[Array] = []
        totals: list[Array] = []
        for segment, point in zip(self.segments[::-1], checkpoints[::-1], strict=True):
            dx, *sums, dh0, dc0 = self.backward(segment, point, ends, None, False)
            ends, pieces = (None, dh0, dc0), [dx, *pieces]
            # Sums over segments are not rounded to 16 bits on their way.
            wide = (converted(one, self.problem.element.compute) for one in sums)
            totals = (
                [apply("add", pair, pair[0]) for pair in zip(totals, wide, strict=True)]
                if totals
                else list(wide)
            )
        dw, db = (converted(one, self.problem.element) for one in totals)
        return _delivered(self.name, (self._joined(pieces), dw, db, dh0, dc0), outs, accumulate)


def _delivered(
    name: str, results: tuple[Array, ...], outs: Any, accumulate: bool
) -> tuple[Array, ...]:
    pairs = list(zip(results, outs or [None] * len(results), strict=True))
    for result, out in pairs:
        if out is not None:
            check_out(name, out, result.context, result.shape, result._form.element)
    return tuple(deliver(name, result, out, accumulate) for result, out in pairs)


@operation
def lstm(
    x: ArrayLike,
    w: MatrixLike,
    b: ArrayLike | None,
    h0: ArrayLike | None,
    c0: ArrayLike | None,
    return_sequences: bool = True,
    training: bool = False,
    lengths: ArrayLike | None = None,
    reverse: bool = False,
    *,
    out: tuple[Array | None, Array | None, Array | None] | None = None,
    impl: LstmImpl = None,
) -> LstmResult:
    """An LSTM over x, which is (N, T, D) or (N, T * D). w is (D + M, 4 M), with gates i, f, o, g.

    Past a sequence's length, its output is 0 and its state stands still. `out` is for the output
    and the two final states.
    """
    given = {"x": x, "w": w, "b": b, "h0": h0, "c0": c0, "lengths": lengths}
    problem, values = posed("lstm", given, return_sequences, reverse, training, impl)
    return _Runner("lstm", problem, values, impl).forward_all(
        bool(training), checked_outs("lstm", out, 3)
    )


@operation
def lstm_backward(
    dout: ArrayLike | None,
    dc: ArrayLike | None,
    x: ArrayLike,
    w: MatrixLike,
    b: ArrayLike | None,
    h0: ArrayLike | None,
    c0: ArrayLike | None,
    return_sequences: bool = True,
    saved: LstmSaved | None = None,
    dh: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    reverse: bool = False,
    *,
    out: tuple[Any, ...] | None = None,
    accumulate: bool = False,
    impl: LstmImpl = None,
) -> tuple[Array, Any, Array, Array, Array]:
    """(dx, dw, db, dh0, dc0), from the gradients of the output and of the final states.

    With no `saved`, the forward pass runs again. For a CSR w, dw has its pattern.
    """
    name, outs = "lstm_backward", checked_outs("lstm_backward", out, 5)
    check_accumulate(name, accumulate, *(outs or [None]))
    given = {"x": x, "w": w, "b": b, "h0": h0, "c0": c0, "lengths": lengths}
    problem, values = posed(
        name, given | {"dout": dout, "dh": dh, "dc": dc}, return_sequences, reverse, True, impl
    )
    runner = _Runner(name, problem, values, impl)
    checkpoints = _checkpoints(runner, saved)
    if not runner.is_sparse:
        results: tuple[Array, Any, Array, Array, Array] = runner.backward_all(
            checkpoints, outs, accumulate
        )
        return results
    if outs is None or outs[1] is None:
        dx, dw, db, dh0, dc0 = runner.backward_all(checkpoints, outs, accumulate)
        return dx, values["w"]._with_values(dw), db, dh0, dc0
    with rewriting(stored_like(name, "out", outs[1], values["w"], "w")) as target:
        dx, _, db, dh0, dc0 = runner.backward_all(
            checkpoints, (outs[0], target, *outs[2:]), accumulate
        )
    return dx, outs[1], db, dh0, dc0


def _checkpoints(runner: _Runner, saved: LstmSaved | None) -> list[_Checkpoint]:
    """Those that were saved, if they serve this route."""
    problem, first = runner.problem, (runner.values["h0"], runner.values["c0"])
    if saved is not None:
        if not isinstance(saved, LstmSaved):
            raise TypeError(f"{runner.name}: saved must be that of lstm(..., training=True)")
        theirs = saved.problem
        if theirs.whole[:2] != problem.whole[:2]:
            raise ValueError(
                f"{runner.name}: saved is for {_described(theirs)}, not {_described(problem)}"
            )
        if (theirs[1:], theirs.whole.by_library) == (problem[1:], problem.whole.by_library):
            return [_Checkpoint(*first, saved.checkpoints[0].cache), *saved.checkpoints[1:]]
    if runner.is_whole:
        return [_Checkpoint(*first, ())]
    again = runner.forward_all(training=True).saved
    assert again is not None
    return again.checkpoints


def _described(problem: Problem) -> str:
    sizes = problem.whole.sizes
    shape = (*sizes[:2], problem.whole.inputs, sizes.units)
    return f"(N, T, D, M) = {shape} with reverse={sizes.reverse}"

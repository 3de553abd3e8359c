"""Conjugate gradients, with the iteration captured once as a graph."""

from collections.abc import Callable

from precast import runtime as rt

# Reading the residual waits for the device, so it is done only now and then.
STEPS_PER_CHECK = 8


class ConjugateGradients:
    """Solves `product(x) = b` for a positive definite map, whose diagonal steers the steps."""

    def __init__(self, product: Callable[[rt.Array], rt.Array], diagonal: rt.Array) -> None:
        self.steps, self._diagonal = 0, diagonal
        self._x, self._residual, self._direction = (rt.zeros(diagonal.shape) for _ in range(3))
        self._size, self._enough = rt.zeros(()), rt.zeros(())
        self._graph = rt.capture(lambda: self._step(product))

    def solve(self, b: rt.Array, tolerance: float, most_steps: int) -> tuple[rt.Array, bool]:
        """x, and whether the residual fell to `tolerance` of b."""
        self._x[...], self._residual[...], self._direction[...] = 0, b, b / self._diagonal
        self._size[...] = b @ self._direction
        self._enough[...] = tolerance**2 * self._size
        for _ in range(0, most_steps, STEPS_PER_CHECK):
            if not self._size > self._enough:
                break
            for _ in range(STEPS_PER_CHECK):
                self._graph.replay()
            self.steps += STEPS_PER_CHECK
        return self._x.copy(), bool(self._size <= self._enough)

    def _step(self, product: Callable[[rt.Array], rt.Array]) -> None:
        direction, image = self._direction, product(self._direction)
        # Once it has converged, further steps must change nothing.
        going = self._size > self._enough
        length = rt.where(going, self._size / (direction @ image), 0)
        rt.axpy(length, direction, self._x, out=self._x)
        rt.axpy(-length, image, self._residual, out=self._residual)
        steered = self._residual / self._diagonal
        size = self._residual @ steered
        rt.axpy(rt.where(going, size / self._size, 0), direction, steered, out=direction)
        self._size[...] = size

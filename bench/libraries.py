"""Precast and its peers behind one interface. A peer is imported only if it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from precast import runtime as rt
from precast.runtime.dtypes import BY_SUFFIX

from .results import OURS


class Library:
    """Precast itself. `spelling` says which of a work's functions the library runs."""

    name, spelling = OURS, "precast"
    module: Any = rt

    def supports(self, suffix: str) -> bool:
        return True

    def upload(self, values: np.ndarray[Any, Any], suffix: str) -> Any:
        return rt.asarray(values, suffix)

    def upload_csr(self, matrix: Any, suffix: str) -> Any:
        return rt.to_csr(matrix, suffix)

    def prepare(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def capture(self, step: Callable[[], Any]) -> tuple[Callable[[], object], Any]:
        """A call that replays the step, and the array that it writes."""
        graph = rt.capture(step)
        return graph.replay, graph.result

    def move_last_axis(self, x: Any, place: int) -> Any:
        return np.moveaxis(x, -1, place)

    def values(self, result: Any) -> Any:
        """A result as a dense array on the device: of a sparse one, the stored values."""
        return rt.asarray(result.data if isinstance(result, rt.CsrMatrix) else result)

    def download(self, x: Any) -> Any:
        return x.numpy()

    def to_float64(self, result: Any) -> np.ndarray[Any, Any]:
        return np.asarray(self.download(result), np.float64)

    def synchronize(self) -> None:
        rt.current_context().synchronize()

    def release(self) -> None:
        rt.current_context().release_cache()

    def version(self) -> str:
        from importlib.metadata import version

        return version("precast")


class Vendor(Library):
    """The vendor libraries through `impl="library"`, with all that this adds to them."""

    name, spelling = "Library", "vendor"


class Torch(Library):
    name, spelling = "PyTorch", "torch"

    def __init__(self) -> None:
        import torch

        self.module = torch
        self.device = "cpu" if rt.current_context().stream is None else "cuda"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True

    def upload(self, values: np.ndarray[Any, Any], suffix: str) -> Any:
        return (
            self.module.from_numpy(values)
            .to(self.device)
            .to(getattr(self.module, BY_SUFFIX[suffix].name))
        )

    def upload_csr(self, matrix: Any, suffix: str) -> Any:
        starts, indices = (
            self.module.from_numpy(x).to(self.device) for x in (matrix.indptr, matrix.indices)
        )
        values = self.upload(matrix.data, suffix)
        return self.module.sparse_csr_tensor(starts, indices, values, matrix.shape)

    def capture(self, step: Callable[[], Any]) -> tuple[Callable[[], object], Any]:
        step()
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph):
            output = step()
        return graph.replay, output

    def move_last_axis(self, x: Any, place: int) -> Any:
        return x.movedim(-1, place)

    def values(self, result: Any) -> Any:
        return (result.values() if result.is_sparse_csr else result).detach()

    def download(self, x: Any) -> Any:
        return x.cpu().numpy()

    def to_float64(self, result: Any) -> np.ndarray[Any, Any]:
        return super().to_float64(result.double())

    def synchronize(self) -> None:
        getattr(self.module, self.device).synchronize()

    def release(self) -> None:
        self.module.cuda.empty_cache()

    def version(self) -> str:
        return str(self.module.__version__)


class CompiledTorch(Torch):
    name = "torch.compile"

    def prepare(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # Without a reset, a function that has met eight shapes would silently run eagerly.
        self.module.compiler.reset()
        compiled: Callable[..., Any] = self.module.compile(function, dynamic=False, fullgraph=True)
        return compiled


class Cupy(Library):
    name, spelling = "CuPy", "cupy"

    def __init__(self) -> None:
        import cupy

        self.module = cupy

    def supports(self, suffix: str) -> bool:
        return suffix != "b"

    def upload(self, values: np.ndarray[Any, Any], suffix: str) -> Any:
        return self.module.asarray(values).astype(BY_SUFFIX[suffix].name, copy=False)

    def upload_csr(self, matrix: Any, suffix: str) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        indices = map(self.module.asarray, (matrix.indices, matrix.indptr))
        return csr_matrix((self.upload(matrix.data, suffix), *indices), matrix.shape)

    def capture(self, step: Callable[[], Any]) -> tuple[Callable[[], object], Any]:
        self.synchronize()
        with self.module.cuda.Stream(non_blocking=True) as stream:
            step()
            stream.begin_capture()
            try:
                output = step()
            finally:
                graph = stream.end_capture()
        return lambda: graph.launch(stream), output

    def values(self, result: Any) -> Any:
        return result

    def download(self, x: Any) -> Any:
        return x.get()

    def synchronize(self) -> None:
        self.module.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()

    def version(self) -> str:
        return str(self.module.__version__)


PEERS: dict[str, type[Library]] = {"torch": Torch, "compile": CompiledTorch, "cupy": Cupy}

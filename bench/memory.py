"""Times transfers and eviction. Their floor is the same transfer from page-locked memory."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from precast import runtime as rt

from .device import Timed, time_calls, time_in_turns
from .libraries import Library
from .results import OURS, Result, Target

_MIB, _GIB = 1 << 20, 1 << 30
_LISTED_BYTES = 512 * _MIB
_PASS_BYTES, _PASS_LIMIT, _BLOCK_BYTES = 16 * _GIB, 4 * _GIB, 256 * _MIB
_UPLOAD, _DOWNLOAD, _PASS = Target("peer", 3), Target("peer", 4), Target("floor", 1.25)


def memory_rows(libraries: Sequence[Library], seed: int | None) -> Iterator[Result]:
    up, down = _page_locked_rates()
    yield from _transfer_rows(libraries, _LISTED_BYTES, up, down, listed=True)
    yield _pass_row(_PASS_BYTES, _PASS_LIMIT, _BLOCK_BYTES, up, listed=True)
    if seed is not None:
        draw = random.Random(seed)
        for bits in (12, 20, 24, 27):
            size = 4 * draw.randrange(1 << bits - 2, 1 << bits - 1)
            yield from _transfer_rows(libraries, size, up, down, listed=False)
        block = 4 * draw.randrange(4 * _MIB, 16 * _MIB)
        yield _pass_row(_PASS_BYTES // 4, _PASS_LIMIT // 4, block, up, listed=False)


def _page_locked_rates() -> tuple[float, float]:
    """Bytes in a microsecond, to the device and from it."""
    context = rt.Context()
    device = context.device
    host, address = device.allocate_shared(_LISTED_BYTES), device.allocate(_LISTED_BYTES)
    up = time_calls(partial(device.upload, address, host, _LISTED_BYTES), device.synchronize)
    down = time_calls(partial(device.download, host, address, _LISTED_BYTES), device.synchronize)
    device.free(address)
    context.close()
    return _LISTED_BYTES / up, _LISTED_BYTES / down


def _transfer_rows(
    libraries: Sequence[Library], size: int, up: float, down: float, listed: bool
) -> Iterator[Result]:
    host = np.random.default_rng(0).random(size // 4, np.float32)
    amount = f"{size / _MIB:.3g} MiB"
    upload = Result("memory", f"upload, {amount}", "f", {}, size / up, listed=listed)
    download = Result("memory", f"download, {amount}", "f", {}, size / down, listed=listed)
    if listed:
        upload.target, download.target = _UPLOAD, _DOWNLOAD
    uploads, downloads = {}, {}
    for library in libraries:
        x = library.upload(host, "f")
        if not np.array_equal(library.download(x), host):
            download.notes.append(f"{library.name} gave another result")
        uploads[library.name] = Timed(partial(library.upload, host, "f"), library.synchronize)
        downloads[library.name] = Timed(partial(library.download, x), library.synchronize)
    upload.times, download.times = time_in_turns(uploads), time_in_turns(downloads)
    yield from (upload, download)


def _pass_row(total: int, limit: int, block: int, rate: float, listed: bool) -> Result:
    """No peer runs this: they stop at the limit."""
    count, cells = total // block, block // 4
    work = (
        f"a pass over {total // _GIB} GiB in {block // _MIB} MiB blocks, limit {limit // _GIB} GiB"
    )
    result = Result("memory", work, "f", {}, count * block / rate, _PASS, listed)
    with rt.Context(memory_limit=limit) as context:
        rng = rt.random.default_rng(0)
        blocks, expected = [], []
        for _ in range(count):
            blocks.append(rng.uniform(size=cells, dtype="f"))
            expected.append(float(blocks[-1].sum()))

        def one_pass() -> list[rt.Array]:
            return [one.sum() for one in blocks]

        result.times[OURS] = time_calls(one_pass, context.synchronize)
        if list(map(float, one_pass())) != expected:
            result.notes.append("eviction changed a result")
    context.close()
    return result

"""What `gen doctor` reports: the driver, the GPUs, the libraries and the state of the build."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..generated.binding import LibraryError
from .context import Context, default_device
from .devices import driver
from .dtypes import BY_SUFFIX
from .errors import BuildError, DeviceError
from .handles import LIBRARIES, wrappers
from .loader import BUILT_IN


class Finding(NamedTuple):
    subject: str
    text: str
    problem: bool = False


def gpu_architectures() -> list[str]:
    """Those of this machine's GPUs; none if there is no driver."""
    try:
        return [gpu.architecture for gpu in driver.gpus()]
    except DeviceError:
        return []


def examine() -> Iterator[Finding]:
    """Only what stands in the way of the default device counts as a problem."""
    default = default_device()
    names = [default]
    try:
        version = driver.start()
        yield Finding("driver", f"for CUDA {version // 1000}.{version % 1000 // 10}")
        for gpu in driver.gpus():
            names.append(f"cuda:{gpu.ordinal}")
            yield Finding(
                names[-1], f"{gpu.name}, {gpu.architecture}, {gpu.memory / 2**30:.0f} GiB"
            )
    except DeviceError as error:
        yield Finding("driver", str(error), problem=default != "sim")
        names = [name for name in names if not name.startswith("cuda")]
    yield from map(_examine_library, LIBRARIES)
    built = sorted(path.name for path in BUILT_IN.folder.glob("*") if path.is_dir())
    yield Finding("builds", f"{', '.join(built) or 'none'} in {BUILT_IN.folder}")
    for name in dict.fromkeys(names):
        finding = _examine_build(name)
        yield finding._replace(problem=finding.problem and name == default)


def _examine_library(name: str) -> Finding:
    """They are optional, so one that is missing is no problem."""
    library = wrappers(name).LIBRARY
    try:
        return Finding(library.title, library.loaded._name)
    except LibraryError as error:
        return Finding(library.title, str(error))


def _examine_build(name: str) -> Finding:
    subject = f"kernels for {name}"
    try:
        context = Context(name)
    except (DeviceError, ValueError) as error:
        return Finding(subject, str(error), problem=True)
    errors = []
    samples: dict[tuple[str, str], str] = {}
    for kernel, entry in BUILT_IN.registry.KERNELS.items():
        samples |= {(entry.family, suffix): kernel for suffix in entry.variants}
    for (_, suffix), kernel in samples.items():
        try:
            context.function(BUILT_IN.signature(kernel, BY_SUFFIX[suffix]))
        except BuildError as error:
            errors.append(str(error))
    context.close()
    if errors:
        return Finding(
            subject, f"{len(errors)} of {len(samples)} modules do not load. {errors[0]}", True
        )
    return Finding(subject, f"all {len(samples)} modules load")

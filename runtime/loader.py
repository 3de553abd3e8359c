"""Binds a generated package: its registry, and the compiled modules that belong to it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..generated import registry
from .devices.base import Image
from .dtypes import BY_SUFFIX, ElementType
from .errors import BuildError

READABLE_FORMATS = (1,)
_ENDINGS = {"sm": ".cubin", "compute": ".ptx", "sim": ".so"}


class Parameter(NamedTuple):
    name: str
    kind: str
    element: ElementType | None


class Signature(NamedTuple):
    """A kernel in one precision, as the registry describes it."""

    package: Package
    symbol: str
    module: str
    precision: ElementType
    parameters: tuple[Parameter, ...]
    lanes: int
    packets: int
    state_bytes: int

    @property
    def kernel(self) -> str:
        return self.symbol.rpartition("_")[0]

    def element(self, name: str) -> ElementType:
        return next(p.element for p in self.parameters if p.name == name and p.element)


class Package:
    def __init__(self, registry: ModuleType) -> None:
        self.registry = registry
        if registry.FORMAT_VERSION not in READABLE_FORMATS:
            raise BuildError(
                f"{registry.PACKAGE} was generated in format {registry.FORMAT_VERSION}, which this "
                "Precast cannot read. Upgrade Precast, or run `gen build` with this version."
            )
        self._signatures: dict[tuple[str, ElementType], Signature] = {}

    @property
    def folder(self) -> Path:
        moved = os.environ.get("PRECAST_BUILD_DIR")
        if moved:
            return Path(moved, self.registry.PACKAGE)
        return Path(str(self.registry.__file__)).parent / "bin"

    def has(self, kernel: str, element: ElementType) -> bool:
        kernels = self.registry.KERNELS
        return kernel in kernels and element.suffix in kernels[kernel].variants

    def signature(self, kernel: str, element: ElementType) -> Signature:
        if (kernel, element) not in self._signatures:
            entry = self.registry.KERNELS[kernel]
            elements = {**BY_SUFFIX, "storage": element, "compute": element.compute, "": None}
            self._signatures[kernel, element] = Signature(
                self,
                f"{kernel}_{element.suffix}",
                f"{entry.family}_{element.suffix}",
                element,
                tuple(Parameter(name, kind, elements[of]) for name, kind, of in entry.parameters),
                *entry.variants[element.suffix],
            )
        return self._signatures[kernel, element]

    def image(self, module: str, targets: Iterable[str], architecture: str) -> Image:
        """The best build of a module that exists among `targets`, checked."""
        folder, own = self.folder, Path(str(self.registry.__file__)).parent
        is_users = self.registry is not registry
        advice = f"Run `gen build {f'SPEC.py -o {own.name} ' * is_users}--arch {architecture}`."
        # A user's package may have come with its products, wherever those of others are kept.
        for place, target in product([folder, *[own / "bin"] * is_users], targets):
            path = place / target / (module + _ENDINGS[target.partition("_")[0]])
            if path.exists():
                return self._checked(path, target, advice)
        others = sorted(path.parent.name for path in folder.glob(f"*/{module}.json"))
        found = (
            f"it is built only for {', '.join(others)}"
            if others
            else f"{folder} has no build of it"
        )
        raise BuildError(f"{module} is not built for {architecture}: {found}. {advice}")

    def _checked(self, path: Path, target: str, advice: str) -> Image:
        try:
            content = path.read_bytes()
            manifest = json.loads(path.with_suffix(".json").read_bytes())
            version, source, checksum = manifest["format"], manifest["source"], manifest["crc32"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BuildError(
                f"{path} or its manifest cannot be read ({error}). {advice}"
            ) from error
        if version not in READABLE_FORMATS:
            raise BuildError(
                f"{path} is in format {version}, which this Precast cannot read. {advice}"
            )
        if source != self.registry.MODULES[path.stem]:
            raise BuildError(f"{path} is stale: it was built from other sources. {advice}")
        if checksum != zlib.crc32(content):
            raise BuildError(f"{path} is damaged: its checksum does not match. {advice}")
        return Image(path, target, content, checksum)


BUILT_IN = Package(registry)

"""Writes build products in the format that docs/building.md describes and the runtime reads."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import write_atomically
from .render import FORMAT_VERSION


@dataclass(frozen=True)
class Product:
    """One compiled module: an image, and beside it a manifest that vouches for it."""

    image: Path

    @property
    def manifest_path(self) -> Path:
        return self.image.with_suffix(".json")

    def manifest(self) -> dict[str, Any] | None:
        """The manifest, if the product is whole."""
        try:
            manifest: dict[str, Any] = json.loads(self.manifest_path.read_bytes())
            whole = manifest["format"] == FORMAT_VERSION and "source" in manifest
            return (
                manifest
                if whole and manifest["crc32"] == zlib.crc32(self.image.read_bytes())
                else None
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def is_current(self, source: str, key: str) -> bool:
        manifest = self.manifest() or {}
        return manifest.get("source") == source and manifest.get("key") == key

    def write(
        self, content: bytes, source: str, key: str, resources: Mapping[str, Mapping[str, int]]
    ) -> None:
        manifest = {
            "format": FORMAT_VERSION,
            "source": source,
            "key": key,
            "crc32": zlib.crc32(content),
            "resources": resources,
        }
        write_atomically(self.image, content)
        write_atomically(self.manifest_path, json.dumps(manifest, indent=1).encode())

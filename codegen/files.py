"""Compares a rendering with the generated folder, and brings the folder in line."""

from __future__ import annotations

import difflib
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .render import BANNER_START

GENERATED = Path(__file__).resolve().parent.parent / "generated"
_SOURCE_ENDINGS = (".cu", ".cuh", ".py")


@dataclass(frozen=True)
class Difference:
    """A file that is changed, missing (`found` is None) or orphaned (`wanted` is None)."""

    name: str
    found: str | None
    wanted: str | None

    @property
    def kind(self) -> str:
        return "missing" if self.found is None else "orphaned" if self.wanted is None else "changed"

    @property
    def is_foreign(self) -> bool:
        """An orphan that no build wrote, and that no build may therefore delete."""
        return self.wanted is None and BANNER_START not in (self.found or "").partition("\n")[0]

    def unified(self) -> Iterator[str]:
        return difflib.unified_diff(
            (self.found or "").splitlines(),
            (self.wanted or "").splitlines(),
            "/dev/null" if self.found is None else f"a/{self.name}",
            "/dev/null" if self.wanted is None else f"b/{self.name}",
            lineterm="",
        )


def differences(files: Mapping[str, str], folder: Path) -> list[Difference]:
    present = {path.name for path in folder.glob("*") if path.suffix in _SOURCE_ENDINGS}
    pairs = ((name, _read(folder / name)) for name in sorted(present | set(files)))
    return [
        Difference(name, text, files.get(name)) for name, text in pairs if text != files.get(name)
    ]


def write(files: Mapping[str, str], folder: Path) -> list[Difference]:
    """Writes what differs, removes orphans that a build wrote, and returns what it mended."""
    mended = [difference for difference in differences(files, folder) if not difference.is_foreign]
    for difference in mended:
        if difference.wanted is None:
            (folder / difference.name).unlink(missing_ok=True)
        else:
            write_atomically(folder / difference.name, difference.wanted.encode())
    return mended


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None

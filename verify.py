"""`gen verify`, which needs both the generator's definitions and the runtime."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .codegen.errors import GenerationError
from .codegen.specs.definitions import Definition
from .codegen.specs.loading import at_users_line, loaded
from .codegen.specs.package import render_package
from .codegen.specs.samples import samples_of
from .codegen.table.precisions import FLOATS
from .codegen.targets import Target
from .runtime import Context, PrecastError
from .runtime.dtypes import BY_SUFFIX, ElementType, element_type
from .runtime.packages import Package, bind
from .runtime.packages.verification import disagreement


def trials(spec: Path, folder: Path, suffixes: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each function in each precision, with its first disagreement if it has one."""
    every = "".join(precision.suffix for precision in FLOATS)
    with loaded(spec) as definitions:
        target = Target(render_package(definitions, folder), folder, spec)
        if differences := target.differences():
            raise GenerationError(target.out_of_date(differences))
        try:
            package = Package(_registry(folder))
            for name, definition in definitions.items():
                built = definition.declaration.precisions if definition.declaration else every
                for suffix in (one for one in built if one in suffixes or not suffixes):
                    element = BY_SUFFIX[suffix]
                    # NumPy warns of each NaN and overflow, which are results like any other here.
                    with Context(precision=element), warnings.catch_warnings(action="ignore"):
                        problem = _trial(package, name, definition, element)
                    yield f"{name} in {element}", problem
        except PrecastError as error:
            raise GenerationError(str(error)) from error


def _registry(folder: Path) -> ModuleType:
    found = importlib.util.spec_from_file_location("registry", folder / "registry.py")
    assert found
    assert found.loader
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _trial(package: Package, name: str, definition: Definition, element: ElementType) -> str | None:
    recipe, call = package.registry.FUNCTIONS[name], bind(package, name)
    fixed = definition.declaration.types if definition.declaration else {}
    types = {label: element_type(name, one) for label, one in fixed.items()}

    def on_host(values: list[Any]) -> Any:
        bound = definition.bound(values)
        with at_users_line(definition.place):
            return definition(*bound.args, **bound.kwargs)

    with at_users_line(definition.place):
        samples = [definition.with_defaults(one) for one in samples_of(definition, recipe)]
    if not samples:
        raise GenerationError(f"{definition.place}: {name} has no samples.")
    for arguments in samples:
        try:
            problem = disagreement(
                lambda x: call(tuple(x), None), on_host, recipe, arguments, element, types
            )
        except (TypeError, ValueError, IndexError) as error:
            problem = f"{error} (give it `samples=` if these do not suit it)"
        if problem:
            shapes = ", ".join(str(getattr(one, "shape", one)) for one in arguments)
            return f"{problem}, for the arguments {shapes}."
    return None

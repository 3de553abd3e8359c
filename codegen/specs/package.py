"""A user's definitions as the files of a package."""

from __future__ import annotations

import inspect
import math
import pprint
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

from ..errors import GenerationError
from ..model import Kernel, Operation
from ..render import FORMAT_VERSION, Renderer, Rendering, own_banner
from ..table import PRECAST
from .definitions import Definition
from .fusion import fuse
from .handwritten import Handwritten, declare
from .names import c_name, require_python_name

_ANNOTATIONS = {"array": "_precast.Operand", "scalar": "_precast.Scalar", "integer": "int"}


@dataclass(frozen=True)
class Function:
    """What launchers.py.j2 needs. Whatever comes from the user is a Python literal."""

    name: str
    parameters: list[str]
    recipe: dict[str, Any]
    docstring: str
    kernels: list[Kernel]

    @property
    def result_type(self) -> str:
        arrays = ", ".join(["_precast.Array"] * len(self.recipe["results"]))
        return f"tuple[{arrays}]" if self.recipe["is_tuple"] else arrays or "None"


def _literal(name: str, default: Any, role: str) -> str:
    if not isinstance(default, int if role == "integer" else Real) or default != default:
        raise ValueError(f"the default of {name} must be a number, not {default!r}")
    number = int(default) if isinstance(default, int) else float(default)
    return repr(number) if math.isfinite(number) else f"{math.copysign(1, number):.0f}e999"


def _parameters(definition: Definition) -> list[str]:
    """As the launcher declares them, up to its `out`."""
    kinds, declared = inspect.Parameter, []
    every = list(definition.signature.parameters.values())
    for one in every:
        require_python_name(definition.place, "the parameter", one.name)
        if one.kind in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD):
            raise ValueError(f"each parameter needs a name of its own, unlike {one}")
        if one.name == "out":
            raise ValueError("no parameter may be called out, which the launcher adds")
        role = definition.roles[one.name]
        default = "" if one.default is one.empty else f" = {_literal(one.name, one.default, role)}"
        declared.append(f"{one.name}: {_ANNOTATIONS[role]}{default}")
    declared.insert(sum(one.kind != kinds.KEYWORD_ONLY for one in every), "*")
    if unnamed := sum(one.kind == kinds.POSITIONAL_ONLY for one in every):
        declared.insert(unnamed, "/")
    return declared


def _docstring(text: str | None) -> str:
    if not text:
        return ""
    lines = text.split("\n")
    is_plain = all(line.isprintable() and not {'"', "\\"} & set(line) for line in lines)
    return '"""' + "\n    ".join(lines) + '"""' if is_plain else repr(text)


def _function(name: str, family: str, definition: Definition) -> Function:
    require_python_name(definition.place, "the function", name)
    try:
        parameters = _parameters(definition)
        kernels, recipe = (declare if definition.declaration else fuse)(family, definition)
    except (ValueError, TypeError) as error:
        raise GenerationError(f"{definition.place}: {name}: {error}.") from error
    kind = "handwritten" if definition.declaration else "fused"
    recipe = {"kind": kind, "roles": definition.roles, **recipe}
    return Function(
        name, parameters, recipe, _docstring(inspect.getdoc(definition.function)), kernels
    )


def require_package_name(place: str, name: str) -> None:
    require_python_name(place, "the folder", name)
    if name in (PRECAST.name, "numpy", *sys.stdlib_module_names):
        raise GenerationError(
            f"{place}: a package named {name} would clash with the module {name}."
        )


def render_package(definitions: Mapping[str, Definition], folder: Path) -> Rendering:
    name = folder.resolve().name
    require_package_name("-o", name)
    functions: list[Function] = []
    families: set[str] = set()
    for own, definition in definitions.items():
        family = c_name(own).lower()
        family = f"f{family}" if family[0].isdigit() else family
        while family in families:
            family += str(len(functions))
        families.add(family)
        functions.append(_function(own, family, definition))
    operations = (Operation(one.kernels[0].family, "", tuple(one.kernels)) for one in functions)
    package = replace(PRECAST, name=name, operations=tuple(operations), libraries=())
    handwritten = [one for one in package.kernels if isinstance(one, Handwritten)]
    folders = tuple(dict.fromkeys(Path(one.source).parent for one in handwritten))
    if folder.resolve() in folders:
        raise GenerationError(
            f"-o: {folder} holds a template. Give the package a folder of its own."
        )
    renderer = Renderer(package, folders, own_banner)
    modules = renderer.modules()
    for kernel in handwritten:
        text = next(
            one.source.text for one in modules if one.name == kernel.module(kernel.variants[0])
        )
        if f"DEVICE void {kernel.symbol(kernel.variants[0])}_body(" not in text:
            raise GenerationError(f"{kernel.source} must have {{{{ signature }}}} before its body.")
    recipes = {one.name: one.recipe for one in functions}
    files = {
        "__init__.py": renderer.file("__init__.py", "launchers.py.j2", functions=functions),
        "registry.py": renderer.file(
            "registry.py",
            "recipes.py.j2",
            recipes=pprint.pformat(recipes, width=100, sort_dicts=False),
            modules=modules,
            format_version=FORMAT_VERSION,
        ),
        "py.typed": f"# {own_banner('py.typed')}\n",
        **{f"{one.name}.cu": one.source.text for one in modules},
        **{name: text for one in modules for name, text in one.headers.items()},
    }
    return Rendering(package, files, modules, renderer.simulator_header)

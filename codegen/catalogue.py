"""Answers questions about a package, for `gen list` and `gen show`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .model import Kernel, Package, Variant
from .products import Product
from .render import Module


def symbols_by_name(package: Package) -> dict[str, list[str]]:
    """The compiled functions behind each operation's and each kernel's name, with a suffix."""
    symbols = {k.symbol(v): [k.symbol(v)] for k in package.kernels for v in k.variants}
    for operation in package.operations:
        for suffix in operation.suffixes:
            symbols[f"{operation.name}_{suffix}"] = [
                kernel.symbol(variant)
                for kernel in operation.kernels
                for variant in kernel.variants
                if variant.precision.suffix == suffix
            ]
    return symbols


def describe(package: Package) -> dict[str, Any]:
    def function(kernel: Kernel, variant: Variant) -> dict[str, Any]:
        parameters = [
            {"name": one.name, "kind": one.kind}
            | ({"element": package.element(one.element, variant).name} if one.element else {})
            for one in kernel.parameters
        ]
        return {
            "module": kernel.module(variant),
            "template": kernel.template,
            "parameters": parameters,
        }

    return {
        "precisions": {precision.suffix: precision.name for precision in package.precisions},
        "operations": {
            operation.name: {
                "summary": operation.summary,
                "suffixes": operation.suffixes,
                "kernels": [kernel.name for kernel in operation.kernels],
            }
            for operation in package.operations
        },
        "functions": {k.symbol(v): function(k, v) for k in package.kernels for v in k.variants},
        "wrappers": {
            f"{name}.{routine.name}": routine.symbol(precision)
            for library in package.libraries
            for name, (precision, routines) in library.modules().items()
            for routine in routines
        },
    }


def resources(module: Module, symbol: str, folder: Path) -> dict[str, dict[str, int]]:
    """The compiler's report on a function, for each architecture whose build is current."""
    reports = {}
    for image in sorted(folder.glob(f"sm_*/{module.name}.cubin")):
        manifest = Product(image).manifest()
        if manifest and manifest["source"] == module.digest and symbol in manifest["resources"]:
            reports[image.parent.name] = manifest["resources"][symbol]
    return reports

"""Standardises the columns of a table on the GPU, and checks the result against NumPy.

python examples/standardize.py [TABLE.npy] [--precision single] [-o STANDARDISED.npy]
"""

from pathlib import Path
from typing import Any, TypeAlias

import click
import numpy as np
from data_files import bundled, read_arrays, reported_errors
from scipy import sparse

from precast import runtime as rt

Table: TypeAlias = np.ndarray[Any, Any]
# A cell is rounded in each step of `standardize`, and so are its column's statistics.
ROUNDINGS = 8


def standardize(x: rt.Array) -> rt.Array:
    """Each column with mean 0 and standard deviation 1, or all 0 if it is constant."""
    low, high = x.min(axis=0), x.max(axis=0)
    constant = low == high
    # Moved into [-1, 1] first, a column's squares cannot overflow, and the second mean recovers
    # the digits that a large offset cost the first. A constant column becomes exactly 0.
    centre = x.mean(axis=0).clip(low, high)
    unit = (x - centre) / rt.where(constant, 1, rt.maximum(high - centre, centre - low))
    return (unit - unit.mean(axis=0)) / rt.where(constant, 1, unit.std(axis=0))


def standardize_in_numpy(table: Table) -> Table:
    wide = table.astype(np.longdouble)
    shifted = wide - wide[0]
    spread = shifted.std(axis=0)
    result: Table = (shifted - shifted.mean(axis=0)) / np.where(spread == 0, 1, spread)
    return result


def read_table(path: Path | None) -> Table:
    if path is None:
        return np.asarray(bundled("digits").data)
    found = read_arrays(path)[0]
    table: Table = found.toarray() if sparse.issparse(found) else found
    if table.ndim not in (1, 2) or table.size == 0:
        raise ValueError(f"{path} has shape {table.shape}, which is no table of rows and columns")
    return table


def require_finite(table: Table, held: Table) -> None:
    if len(cells := np.argwhere(~np.isfinite(held))):
        first = tuple(cells[0].tolist())
        raise ValueError(
            f"cell {list(first)} holds {table[first]}, which is no finite {held.dtype} number"
        )


@click.command()
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--precision",
    type=click.Choice(["double", "single", "half", "bfloat16", *"dfhb"]),
    default="double",
    show_default=True,
)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Save the result as .npy.")
def main(path: Path | None, precision: str, output: Path | None) -> None:
    """Standardise the columns in a .npy, .npz or .mtx file, by default scikit-learn's digits."""
    with reported_errors():
        table = read_table(path)
        x = rt.asarray(table, precision)
        held = x.numpy()
        require_finite(table, held)
        result, expected = standardize(x).numpy(), standardize_in_numpy(held)
        error = np.abs(result.astype(np.longdouble) - expected).max()
        click.echo(
            f"Standardised a table of shape {table.shape} in {x.dtype} on {x.context.device.name}. "
            f"Constant columns: {np.count_nonzero(~expected.any(axis=0))}. "
            f"Largest difference from NumPy: {float(error):.2g}."
        )
        epsilon = float(np.spacing(x.dtype.type(1)))
        if not error <= ROUNDINGS * epsilon * np.abs(expected).max():
            raise ValueError(f"that is more than rounding to {x.dtype} explains")
        if output:
            # A .npy file cannot name bfloat16.
            np.save(output, result.astype(np.float32) if x.dtype.kind == "V" else result)


if __name__ == "__main__":
    main()

"""The examples that fit models, against scikit-learn."""

import gzip

import numpy as np
import pytest
from scipy import io, sparse
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from tests.commands import assert_refused, example_command
from tests.support import run

BANNER = "%%MatrixMarket matrix array real general"
RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, (200, 7)) * (RNG.random((200, 7)) < 0.4) * np.geomspace(0.1, 10, 7)
Y = X @ RNG.normal(size=7) + RNG.normal(3, 2, 200)


def example(name, device, tmp_path, *arguments):
    command = [*example_command(name), *arguments, "-o", tmp_path / "w.npy"]
    return run(command, PRECAST_DEVICE=device)


def assert_fits(done, tmp_path, model, tolerance):
    assert (done.returncode, done.stderr) == (0, "")
    expected = np.append(model.coef_, model.intercept_)
    error = np.abs(np.load(tmp_path / "w.npy") - expected).max()
    assert error <= tolerance * np.abs(expected).max()


def saved(kind, tmp_path, y):
    """The command's arguments, with the data in one of the forms that users have."""
    table, path = np.column_stack([X, y]), tmp_path / f"x.{kind.split()[-1]}"
    if kind == "npy":
        np.save(path, np.asfortranarray(X))
        np.save(tmp_path / "y.npy", y[:, None])
        return [path, tmp_path / "y.npy"]
    if kind == "npz":
        np.savez(path, X=X, y=y)
    elif kind == "sparse npz":
        sparse.save_npz(path, sparse.csc_array(table))
    else:
        io.mmwrite(tmp_path / "plain.mtx", sparse.coo_array(table) if "sparse" in kind else table)
        text = "\ufeff" + (tmp_path / "plain.mtx").read_text().rstrip().replace("\n", "\r\n")
        path.write_bytes(gzip.compress(text.encode()) if "gz" in kind else text.encode())
    return [path]


@pytest.mark.parametrize("method", ["direct", "cg"])
@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-10), ("single", 1e-4)])
def test_regression_on_its_default_data(device, tmp_path, method, precision, tolerance):
    done = example(
        "linear_regression", device, tmp_path, "--method", method, "--precision", precision
    )
    assert_fits(done, tmp_path, LinearRegression().fit(*load_diabetes(return_X_y=True)), tolerance)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("npy", "direct"),
        ("npz", "cg"),
        ("sparse npz", "cg"),
        ("sparse mtx", "direct"),
        ("mtx.gz", "cg"),
    ],
)
def test_ridge_regression_on_files(device, tmp_path, kind, method):
    files = saved(kind, tmp_path, Y)
    done = example(
        "linear_regression", device, tmp_path, *files, "--method", method, "--alpha", 0.7
    )
    assert_fits(done, tmp_path, Ridge(0.7).fit(X, Y), 1e-10)


@pytest.mark.parametrize("method", ["direct", "cg"])
def test_a_sparse_column_of_timestamps(device, tmp_path, method):
    x = np.column_stack([X, 1.7e9 + np.arange(200) % 37])
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(np.column_stack([x, Y])))
    done = example("linear_regression", device, tmp_path, tmp_path / "x.npz", "--method", method)
    assert_fits(done, tmp_path, LinearRegression().fit(x, Y), 1e-9)


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-6), ("single", 1e-3)])
def test_svm_on_its_default_data(device, tmp_path, precision, tolerance):
    x, y = load_breast_cancer(return_X_y=True)
    model = LinearSVC(dual=False, tol=1e-12).fit(scale(x), y)
    assert_fits(
        example("l2svm", device, tmp_path, "--precision", precision), tmp_path, model, tolerance
    )


@pytest.mark.parametrize("kind", ["npy", "sparse mtx"])
def test_svm_on_files(device, tmp_path, kind):
    labels = np.where(np.median(Y) < Y, 7, 0)
    done = example("l2svm", device, tmp_path, *saved(kind, tmp_path, labels), "-C", 0.3)
    assert_fits(done, tmp_path, LinearSVC(C=0.3, dual=False, tol=1e-12).fit(X, labels), 1e-6)


@pytest.mark.parametrize(
    ("name", "file", "save", "words"),
    [
        ("l2svm", "x.csv", lambda path: path.write_text("1,2"), "must be a .npy"),
        ("l2svm", "x.mtx", lambda path: path.write_text("1,2"), "not a whole .mtx"),
        ("l2svm", "x.mtx", lambda path: path.write_text(f"{BANNER}\n1 2\n1,5\n2"), "1,5"),
        ("l2svm", "x.npz", lambda path: path.write_text("1,2"), "not a whole .npz"),
        ("l2svm", "x.npz", lambda path: np.savez(path, a=X, b=Y), "or X and y"),
        ("l2svm", "x.npy", lambda path: np.save(path, X), "two classes"),
        ("linear_regression", "x.npz", lambda path: np.savez(path, X=X, y=Y[1:]), "200 rows"),
        ("linear_regression", "x.npy", lambda path: np.save(path, X * np.nan), "no finite"),
        ("linear_regression", "x.npy", lambda path: np.save(path, X[:, [0, 0, 1]]), "--alpha"),
    ],
)
def test_bad_files_get_a_message(tmp_path, name, file, save, words):
    save(tmp_path / file)
    done = example(name, "sim", tmp_path, tmp_path / file)
    assert_refused(done, words)
    assert not (tmp_path / "w.npy").exists()

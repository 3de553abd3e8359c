"""The examples that train LeNet and run ResNet-18."""

import gzip
import re
from collections import OrderedDict

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.datasets import load_digits

from examples import digit_files
from examples.lenet_model import MOMENTUM, WEIGHT_DECAY, LeNet
from precast import runtime as rt
from tests.commands import assert_refused, example_command
from tests.support import PRECISIONS, run

LENET, RESNET = example_command("lenet"), example_command("resnet18")
DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:40].astype(np.uint8), DIGITS.target[:40].astype(np.uint8)
TABLE = np.column_stack([LABELS, IMAGES.reshape(40, -1)]).astype(str).tolist()


def accuracy_of(done):
    assert done.returncode == 0, done.stderr
    return float(re.search(r"held-out images: ([\d.]+)%", done.stdout)[1])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["double", "single", "half", "bfloat16"])
def test_lenet_learns_the_digits(precision):
    assert accuracy_of(run([*LENET, "--precision", precision], PRECAST_DEVICE="cuda:0")) >= 97


def test_lenet_learns_a_file(device, tmp_path):
    np.savez(tmp_path / "m.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    options = ["--epochs", 4, "--batch", 20]
    assert accuracy_of(run([*LENET, tmp_path / "m.npz", *options], PRECAST_DEVICE=device)) >= 70


def test_lenet_steps_as_pytorch_does(context):
    torch = pytest.importorskip("torch")
    functional, model = torch.nn.functional, LeNet(8, seed=0)
    ours, x, labels = model.weights + model.biases, IMAGES[:6, None] / 16, LABELS[:6].astype(int)
    theirs = [torch.tensor(one.numpy(), requires_grad=True) for one in ours]
    optimizer = torch.optim.SGD(theirs, 0.1, MOMENTUM, weight_decay=WEIGHT_DECAY, nesterov=True)
    for _ in range(2):
        y = torch.tensor(x)
        for w, bias in zip(theirs[:2], theirs[4:], strict=False):
            y = functional.max_pool2d(functional.conv2d(y, w, bias, padding=2).relu(), 2)
        y = functional.linear(functional.linear(y.flatten(1), *theirs[2::4]).relu(), *theirs[3::4])
        optimizer.zero_grad()
        functional.cross_entropy(y, torch.tensor(labels)).backward()
        optimizer.step()
        model.step(rt.asarray(x), rt.asarray(labels), 0.1)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), 0, 1e-12)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def csv(rows, end="\n"):
    return "".join(",".join(row) + end for row in rows).encode()


HEADER = ["label", *(f"pixel{one}" for one in range(64))]
FILES = {
    "plain.csv": csv(TABLE),
    "windows.CSV": b"\xef\xbb\xbf" + csv([HEADER, *TABLE, []], "\r\n"),
    "label-last.csv.gz": gzip.compress(csv(row[1:] + row[:1] for row in [HEADER, *TABLE])),
    "no-header-label-last.csv": csv(row[1:] + row[:1] for row in TABLE),
    "pandas.csv": csv([list(map(str, range(65))), *TABLE]),
    "semicolons.csv": csv([*TABLE, ["", ""]], ",\n").replace(b",", b";"),
    "train-images-idx3-ubyte.gz": gzip.compress(idx(IMAGES)),
    "train-images.idx3-ubyte": idx(IMAGES),
}


@pytest.mark.parametrize("name", FILES)
def test_digit_files(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(LABELS))
    expected = digit_files.split(digit_files.Digits(IMAGES[:, None], LABELS))
    np.testing.assert_equal(digit_files.read_digits(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("x.txt", b"", "must be a .npz"),
        ("x.npz", b"1,2", "not a zip"),
        ("x.csv", csv(row[1:] for row in TABLE), "no grey square"),
        ("x.csv", csv([["11", *TABLE[0][1:]]]), "labels must be 0 to 9"),
        ("x.csv", csv([*TABLE, ["#N/A", *TABLE[0][1:]]]), "#N/A"),
        ("x.csv", csv([TABLE[0]] * 3), "all labels are 0"),
        ("x-images-ubyte", idx(IMAGES)[:-1], "cannot be read"),
        ("x-images-ubyte", idx(IMAGES), "x-labels-ubyte"),
    ],
)
def test_lenet_names_what_is_wrong_with_a_file(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    done = run([*LENET, tmp_path / name], PRECAST_DEVICE="sim")
    assert_refused(done, words)


def resnet_in_torch(torch):
    """With torchvision's names, and statistics that are not the initial ones."""
    layers = torch.nn

    def conv(inputs, outputs, side, stride):
        return layers.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)

    class Block(layers.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), layers.BatchNorm2d(outputs)
            self.conv2, self.bn2 = conv(outputs, outputs, 3, 1), layers.BatchNorm2d(outputs)
            shortcut = [conv(inputs, outputs, 1, 2), layers.BatchNorm2d(outputs)]
            self.downsample = layers.Sequential(*shortcut * (stride - 1))

        def forward(self, x):
            return (
                self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)
            ).relu()

    torch.manual_seed(0)
    parts = {"conv1": conv(3, 64, 7, 2), "bn1": layers.BatchNorm2d(64), "relu": layers.ReLU()}
    parts["pool"] = layers.MaxPool2d(3, 2, 1)
    for stage, width in enumerate([64, 128, 256, 512], 1):
        parts[f"layer{stage}"] = layers.Sequential(
            Block(max(width // 2, 64), width), Block(width, width)
        )
    parts |= {
        "mean": layers.AdaptiveAvgPool2d(1),
        "flat": layers.Flatten(),
        "fc": layers.Linear(512, 7),
    }
    model = layers.Sequential(OrderedDict(parts))
    for value in model.state_dict().values():
        if value.ndim == 1:
            value.uniform_(0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize(
    ("precision", "stored", "error"), [("double", "b", 1e-12), ("single", "f", 1e-5)]
)
def test_resnet_logits_match_pytorch(device, tmp_path, precision, stored, error):
    torch = pytest.importorskip("torch")
    model = resnet_in_torch(torch).to(getattr(torch, PRECISIONS[stored].name)).double()
    weights = {
        name: one.numpy().astype(PRECISIONS[stored]) for name, one in model.state_dict().items()
    }
    save_file(weights, tmp_path / "w.safetensors")
    images = np.random.default_rng(0).normal(size=(2, 3, 40, 35))
    np.save(tmp_path / "x.npy", images)
    options = [
        "--weights",
        tmp_path / "w.safetensors",
        "--precision",
        precision,
        "-o",
        tmp_path / "y.npy",
    ]
    done = run([*RESNET, tmp_path / "x.npy", *options], PRECAST_DEVICE=device)
    assert done.returncode == 0, done.stderr
    expected = model(torch.tensor(images)).detach().numpy()
    np.testing.assert_allclose(
        np.load(tmp_path / "y.npy"), expected, 0, error * abs(expected).max()
    )


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda path: path.write_text("weights"), "not a whole safetensors file"),
        (lambda path: save_file({"fc.bias": np.ones(3)}, path), "lack conv1.weight"),
    ],
)
def test_resnet_names_what_is_wrong_with_its_weights(tmp_path, save, words):
    save(tmp_path / "w")
    done = run([*RESNET, "--weights", tmp_path / "w"], PRECAST_DEVICE="sim")
    assert_refused(done, words)

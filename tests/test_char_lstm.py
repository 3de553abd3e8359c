"""The example that learns a text."""

import re

import numpy as np
import pytest

from examples.char_model import CharModel
from precast import runtime as rt
from tests.commands import assert_refused, example_command
from tests.support import run

EXAMPLE = example_command("char_lstm")
SMALL = ["--steps", 60, "--batch", 2, "--length", 6, "--units", 8, "--rate", 0.05, "--sample", 12]
TEXT = "añb\n" * 20


def test_the_loss_follows_pytorch_step_for_step(context):
    torch = pytest.importorskip("torch")
    model, rng = CharModel(alphabet=7, width=5, units=6, seed=0), np.random.default_rng(0)
    embedding, w, b, *head = (torch.tensor(one.numpy()) for one in model.parameters)
    lstm = torch.nn.LSTM(5, 6, batch_first=True, dtype=torch.float64)
    order = np.arange(24).reshape(4, 6)[[0, 1, 3, 2]].ravel()
    for parameter, value in zip(lstm.parameters(), (w[:5].T, w[5:].T, b, 0 * b), strict=True):
        parameter.data[...] = value[order]
    trained = [one.requires_grad_() for one in (embedding, *head, *list(lstm.parameters())[:3])]
    optimizer, text = torch.optim.AdamW(trained, 0.05, weight_decay=0), rt.zeros((3, 9), "int64")
    graph = rt.capture(lambda: model.step(text, 0.05))
    for batch in torch.tensor(rng.integers(7, size=(12, 3, 9))):
        logits = torch.nn.functional.linear(lstm(embedding[batch[:, :-1]])[0], *head)
        loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        text[...] = batch.numpy()
        assert float(graph.replay()) == pytest.approx(loss.item(), 1e-11)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), []),
        (TEXT.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_it_continues_a_text(device, tmp_path, content, options):
    (tmp_path / "text").write_bytes(content)
    done = run([*EXAMPLE, tmp_path / "text", *SMALL, *options], PRECAST_DEVICE=device)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(TEXT[:32] + "\n")


@pytest.mark.gpu
def test_it_learns_its_default_text():
    done = run([*EXAMPLE, "--steps", 500], PRECAST_DEVICE="cuda:0")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Loss: (\d+\.\d+)", done.stdout)[1]) < 1.5


@pytest.mark.parametrize(
    ("content", "words"),
    [(TEXT.encode("cp1252"), "--encoding"), (b"a\0b\0", "NUL"), (b"abc", "3 characters")],
)
def test_it_names_what_is_wrong_with_a_file(tmp_path, content, words):
    (tmp_path / "text").write_bytes(content)
    done = run([*EXAMPLE, tmp_path / "text"], PRECAST_DEVICE="sim")
    assert_refused(done, words)

"""Running `gen` and the examples as a user does, and checking how they end."""

import sys

from tests.support import GEN, ROOT, run


def example_command(name):
    return [sys.executable, ROOT / f"examples/{name}.py"]


def output_of(command, **environment):
    """What a command prints, which must succeed."""
    done = run(command, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def gen(*arguments, fails=False, command=GEN, **environment):
    """All that `gen` prints, by default on the simulator. A failure must have no traceback."""
    done = run([*command, *arguments], **{"PRECAST_DEVICE": "sim"} | environment)
    assert "Traceback" not in done.stderr
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr


def assert_refused(done, words):
    """The command ended with a message, not with a traceback."""
    assert (done.returncode, done.stderr[:7]) == (1, "Error: "), done.stderr
    assert words in done.stderr

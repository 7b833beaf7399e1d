"""What the tests of the commands share."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import jaxacf
from jaxacf.cli.app import app


def run(command):
    return CliRunner().invoke(app, command)


def assert_same_rows(first, second):
    first, second = jaxacf.read_features(first), jaxacf.read_features(second)
    assert (first.settings, list(first)) == (second.settings, list(second))
    for name in first:
        assert_array_equal(first[name], second[name])


def write_mixed_signals(random):
    """Audio and arrays of several lengths in the folder `in`, and the table `x.csv`."""
    Path("in").mkdir()
    for name in ("a.wav", "b.ogg", "c.flac"):
        soundfile.write(f"in/{name}", random.normal(0.1, 0.1, (20_001, 2)), 8000)
    for index, length in enumerate([10, 100, 30_000]):
        np.save(f"in/{index}.npy", random.standard_normal(length))
    np.savetxt("x.csv", random.standard_normal(20_000))

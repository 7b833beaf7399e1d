from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import jaxacf
from jaxacf.cli.app import app

QUICK = "--length 48 --order 3 --columns acf --time-axis 0"


def run(command):
    return CliRunner().invoke(app, command)


def assert_same_rows(first, second):
    first, second = jaxacf.read_features(first), jaxacf.read_features(second)
    assert (first.settings, list(first)) == (second.settings, list(second))
    for name in first:
        assert_array_equal(first[name], second[name])


@pytest.fixture(autouse=True)
def signals(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxacf.batch.tasks._TASK_SAMPLES", 2**13)
    Path("in").mkdir()
    for name in ("a.wav", "b.ogg", "c.flac"):
        soundfile.write(f"in/{name}", random.normal(0.1, 0.1, (20_001, 2)), 8000)
    for index, length in enumerate([10, 100, 30_000]):
        np.save(f"in/{index}.npy", random.standard_normal(length))
    np.savetxt("x.csv", random.standard_normal(20_000))


@pytest.mark.parametrize("options", ["", "--hop 70", "--hop 20 --remove-dc", "--window hanning-3"])
def test_split_files_give_the_same_rows(options):
    whole, split = (run(f"extract in x.csv -o {o} {QUICK} {options}") for o in ("t.npz", "parts"))
    assert_same_rows("t.npz", "parts")
    assert whole.stdout.splitlines()[1:-1] == split.stdout.splitlines()[1:-1]
    assert len(list(Path("parts").glob("part-*"))) > 9


def test_a_dataset_resumes_and_follows_its_inputs(random):
    command = f"extract in -o parts {QUICK}"
    run(command)
    parts = sorted(Path("parts").glob("part-*"))
    written = [part.stat().st_mtime_ns for part in parts]
    parts[0].unlink()
    parts[1].write_bytes(b"broken")
    assert "Reused:" in run(command).stdout
    assert [part.stat().st_mtime_ns for part in parts[2:]] == written[2:]

    np.save("in/2.npy", random.standard_normal(20_000))
    run(command)
    run(f"extract in -o t.npz {QUICK}")
    assert_same_rows("t.npz", "parts")
    assert pyarrow.parquet.read_table("parts").num_rows == jaxacf.read_features("t.npz").num_rows


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("in -o parts --hop 7", "made with hop 48, not 7"),
        ("x.csv -o parts", "made with inputs"),
        ("x.csv -o in", "not an empty folder"),
    ],
)
def test_a_folder_with_other_contents_is_refused(command, cause):
    run(f"extract in -o parts {QUICK}")
    before = sorted(Path().rglob("*"))
    assert cause in run(f"extract {command} {QUICK}").stderr
    assert sorted(Path().rglob("*")) == before

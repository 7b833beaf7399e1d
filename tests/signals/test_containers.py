"""NumPy archives, MATLAB files and Parquet tables, and faults in any kind of file."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import soundfile
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import jaxacf
from jaxacf.cli.app import app

SHAPE = {"length": 64, "order": 3, "columns": "acf"}
QUICK = "--length 64 --order 3 --columns acf"
X = np.random.default_rng(0).normal(0, 0.1, (20_000, 2))
TIME = np.arange(len(X)) / 100


def save_new_mat(path, variables):
    """Version 7.3: HDF5 behind a text header, with the axes reversed and classes as attributes."""

    def add(group, variables):
        for name, value in variables.items():
            if isinstance(value, dict):
                add(group.create_group(name), value)
                continue
            text = isinstance(value, str)
            group[name] = np.atleast_2d(np.uint16(list(value.encode())) if text else value).T
            group[name].attrs["MATLAB_class"] = np.bytes_("char" if text else "double")

    with h5py.File(path, "w", userblock_size=512) as file:
        add(file, variables)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "a.npz": lambda path, variables: np.savez_compressed(path, **variables),
    "old.MAT": lambda path, v: scipy.io.savemat(path, v, appendmat=False, do_compression=True),
    "new.mat": save_new_mat,
    "a.parquet": lambda path, v: pq.write_table(pa.table(v), path, row_group_size=7000),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_reads_as(path, samples, **options):
    expected = jaxacf.extract(samples, time_axis=0, remove_dc="remove_dc" in options, **SHAPE)
    assert_array_equal(jaxacf.extract(path, **SHAPE, **options)["acf"], expected["acf"])


@pytest.mark.parametrize("name", WRITERS)
def test_the_signal_is_found_beside_times_and_chosen_among_others(name):
    WRITERS[name](name, {"clock": TIME, "time": TIME, "x": X[:, 0]})
    assert_reads_as(name, X[:, 0])
    WRITERS[name](name, {"left": X[:, 0], "right": X[:, 1]})
    with pytest.raises(ValueError, match="could be the signal: left, right"):
        jaxacf.extract(name, **SHAPE)
    assert_reads_as(name, X[:, ::-1], signal=["right", "LEFT"])


@pytest.mark.parametrize("name", ["old.MAT", "new.mat"])
def test_matlab_structs_columns_and_matrices(name):
    WRITERS[name](name, {"run": {"fs": 100.0, "t": TIME, "note": "a trial", "x": X[:, :1]}})
    assert_reads_as(name, X[:, 0])
    assert_reads_as(name, X[:, 0], signal="run.x")
    WRITERS[name](name, {"eeg": X.T})
    assert_reads_as(name, X, time_axis=1)
    with pytest.raises(ValueError, match=r"\(2, 20000\) needs its time axis"):
        jaxacf.extract(name, **SHAPE)


def test_a_null_in_parquet_is_a_gap():
    pq.write_table(pa.table({"x": [None, *X[:127, 0]], "site": ["a"] * 128}), "a.parquet")
    assert jaxacf.extract("a.parquet", **SHAPE)["status"].tolist() == ["non_finite", "ok"]


def test_complex_variables_are_refused():
    scipy.io.savemat("iq.mat", {"iq": X[:, 0] + 1j * X[:, 1]})
    with pytest.raises(ValueError, match="complex"):
        jaxacf.extract("iq.mat", **SHAPE)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_nothing_is_unpickled(name, save):
    save(name, np.array([Trap(), Trap()]))
    with pytest.raises(ValueError, match="numbers"):
        jaxacf.extract(name, **SHAPE)
    assert not Path("unpickled").exists()


def test_strays_and_earlier_outputs_in_a_folder_of_text_are_passed_over():
    for place in ("data/één", "data/two"):
        Path(place).mkdir(parents=True)
        np.savetxt(f"{place}/x.txt", X[:64, 0])
    Path("data/README.txt").write_text("Two trials.\nRecorded at 100 Hz\n")
    for output in ("t.csv", "t.parquet", "t.npz", "t.csv"):
        assert CliRunner().invoke(app, f"extract data -o data/{output} {QUICK}").exit_code == 0
    assert jaxacf.read_features("data/t.csv")["source"].tolist() == [
        "data/two/x.txt",
        "data/één/x.txt",
    ]
    np.savetxt("data/spaced.txt", X[:64])  # two columns, with no word on which
    assert "spaced.txt" in CliRunner().invoke(app, f"extract data -o t.csv {QUICK}").stderr


@pytest.mark.parametrize(
    "name",
    [
        *WRITERS,
        "a.npy",
        *(f"a.{s}" for s in ["wav", "rf64", "w64", "aiff", "nist", "flac", "ogg", "mp3"]),
    ],
)
def test_a_truncated_file_gets_one_line_and_the_rest_are_written(name):
    np.save("good.npy", X[:64, 0])
    write = WRITERS.get(name) or (
        lambda path, v: (
            np.save(path, v["x"]) if "npy" in name else soundfile.write(path, v["x"], 8000)
        )
    )
    write(name, {"x": X[:, 0]})
    command = f"extract {name} good.npy -o t.csv {QUICK}"
    assert CliRunner().invoke(app, command).exit_code == 0
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 3 // 4])
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"error: could not read {name}: ")
    assert len(result.stderr.splitlines()) == 1
    assert jaxacf.read_features("t.csv")["source"][-1] == "good.npy"


def test_a_truncated_file_keeps_its_rows_when_its_mean_is_removed():
    soundfile.write("a.wav", X[:, 0], 8000)
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:10_000])
    with pytest.warns(UserWarning, match="cut short"):
        assert_reads_as("a.wav", soundfile.read("a.wav")[0], remove_dc=True)


def test_a_wav_written_to_a_pipe_is_whole():
    soundfile.write("a.wav", X[:, 0], 8000)
    piped = bytearray(Path("a.wav").read_bytes())
    piped[4:8] = piped[40:44] = b"\xff" * 4
    Path("a.wav").write_bytes(piped)
    assert not jaxacf.extract("a.wav", **SHAPE).failures


def capped(command, limit, amount):
    code = f"import resource as r; r.setrlimit(r.{limit}, ({amount},) * 2); import jaxacf.__main__"
    arguments = [sys.executable, "-c", code, *command.split()]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=60)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        f"extract huge.npz -o t.csv {QUICK}",
        f"extract huge.mat -o t.csv {QUICK}",
        "extract x.npy -o t.csv --length 1000000000 --order 3",
        "extract x.npy -o t.csv --length 4096 --order 1000",
        "fit x.npy -p 100000",
        "crlb --length 1000000000000 --ma 0.5",
        "sweep grid.toml -o out",
    ],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(command):
    np.save("x.npy", X[:, 0])
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
    )
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with h5py.File("huge.mat", "w") as file:
        file.create_dataset("x", (1, 10**11), float, chunks=True)
    axes = "".join(f"{key} = {[*range(1, 1000)]}\n" for key in ("length", "order", "draws"))
    Path("grid.toml").write_text(f'experiment = "acid_test"\n[grid]\n{axes}')
    result = capped(command, "RLIMIT_DATA", 2**31)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "past the limit" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("output", ["t.csv", "t.parquet", "t.npz"])
def test_a_full_disk_loses_nothing(output):
    np.save("x.npy", X[:, 0])
    Path(output).write_text("earlier")
    result = capped(f"extract x.npy -o {output} --hop 1 {QUICK}", "RLIMIT_FSIZE", 200_000)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert Path(output).read_text() == "earlier"
    assert len(list(Path().iterdir())) == 2

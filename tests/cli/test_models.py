from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
import soundfile
from commands import run
from scipy.signal import lfilter

TRAIN = "train data -o m.npz --lengths 32,64 --orders 2 --components 1 --method circular"
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    for label, pole in [("low", 0.6), ("=high", -0.6)]:
        Path("data", label).mkdir(parents=True)
        for index in range(3):
            x = lfilter([0.05], [1, -pole], random.normal(size=1000 + 99 * index))
            soundfile.write(f"data/{label}/{index}.wav", x, 8000)


@pytest.mark.parametrize("states", [1, 2])
def test_train_from_folders_and_classify(states):
    assert run(f"{TRAIN} --states {states}").exit_code == 0
    assert run("classify m.npz data/low/0.wav").stdout == "data/low/0.wav: low (1.000)\n"
    soundfile.write("silent.wav", np.zeros(999), 8000)
    result = run("classify m.npz data silent.wav -o found.csv")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert pyarrow.csv.read_csv("found.csv")["label"].to_pylist() == ["'=high"] * 3 + ["low"] * 3


def test_labels_from_a_table():
    Path("labels.csv").write_text(
        "\ufeffLabel;File\r\n01;low\\0.wav\r\n01;low/1\r\nb;=high/0.wav\r\n"
    )
    assert "Left out: 3 files" in run(f"{TRAIN} --labels labels.csv").stdout
    assert ": 01 (" in run("classify m.npz data/low/2.wav").stdout
    Path("labels.csv").write_text("file,label\n0.wav,a\n")
    assert "matches several files" in run(f"{TRAIN} --labels labels.csv").stderr


def test_another_rate_or_scaling_is_refused_naming_both():
    run(TRAIN)
    x = soundfile.read("data/low/0.wav")[0]
    soundfile.write("fast.wav", x, 16000)
    np.save("raw.npy", x)
    for command in ("classify m.npz", "segment -o s.csv --model m.npz"):
        assert "16000 Hz, but the model is at 8000 Hz" in run(f"{command} fast.wav").stderr
        refused = run(f"{command} raw.npy --sample-rate 8000")
        assert refused.exit_code == 2
        assert "as given, but those of the model are PCM scaled" in refused.stderr
    assert "not a jaxacf model" in run("classify raw.npy data").stderr


def test_segment_writes_a_table_and_a_picture():
    low, high = (soundfile.read(f"data/{label}/0.wav")[0][:960] for label in ("low", "=high"))
    soundfile.write("mixed.wav", np.r_[low, np.zeros(500), high, low], 8000)
    assert run("segment mixed.wav -o s.csv --states 2 --lengths 64 --orders 2").exit_code == 0
    table = pyarrow.csv.read_csv("s.csv").to_pydict()
    assert (table["start"], table["end"]) == ([0, 1460, 2420], [960, 2420, 3380])
    assert table["state"][0] == table["state"][2] != table["state"][1]
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")

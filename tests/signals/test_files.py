import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxacf import extract
from jaxacf.batch import pieces

soundfile = pytest.importorskip("soundfile")


def acf_of(source, **options):
    return extract(source, length=64, order=3, columns=["acf"], **options)


@pytest.fixture
def audio(random):
    return random.integers(-20_000, 20_000, (640, 2)) / 32768


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {"subtype": "PCM_16"}),
        ("a.wav", {"subtype": "PCM_24"}),
        ("a.wav", {"subtype": "PCM_32"}),
        ("a.wav", {"subtype": "FLOAT"}),
        ("a.wav", {"format": "WAVEX"}),
        ("a.wav", {"endian": "BIG"}),
        ("a.flac", {}),
        ("a.aiff", {}),
        ("é ü.WAV", {}),
    ],
)
def test_every_encoding_gives_the_same_features(tmp_path, audio, name, options):
    soundfile.write(tmp_path / name, audio, 22_050, **options)
    table = acf_of(tmp_path)
    assert_array_equal(table["acf"], acf_of(audio, time_axis=0)["acf"])
    assert set(table["sample_rate"]) == {22_050}
    assert set(table["source"]) == {str(tmp_path / name)}
    assert list(table.settings["scaling"]) == ["audio"]


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.flac"])
def test_compressed_audio_streams_as_it_decodes_whole(tmp_path, random, monkeypatch, name):
    monkeypatch.setattr(pieces, "_CHUNK_SAMPLES", 5000)
    soundfile.write(tmp_path / name, 0.1 * random.standard_normal(40_000), 16_000)
    whole, _ = soundfile.read(tmp_path / name)
    assert_allclose(acf_of(tmp_path / name)["acf"], acf_of(whole)["acf"], atol=1e-8)


def test_npy_files_in_any_layout(tmp_path, audio):
    for name, array in {
        "c": audio,
        "fortran": np.asfortranarray(audio),
        "big": audio.astype(">f4"),
    }.items():
        np.save(tmp_path / name, array)
        table = acf_of(str(tmp_path / f"{name}.npy"), time_axis=0)
        assert_array_equal(table["acf"], acf_of(audio, time_axis=0)["acf"])
        assert np.isnan(table["sample_rate"]).all()


def test_folders_are_read_in_order_through_links_and_past_strays(tmp_path, audio):
    root = tmp_path / "root"
    for name in ("root/b/x.wav", "root/a/x.wav", "root/z.wav", "elsewhere/y.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, audio[:64, 0], 8000)
    (root / "notes.txt").write_text("not a signal")
    (root / "._z.wav").write_text("metadata")
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "loop").symlink_to(root)
    names = ["z.wav", "a/x.wav", "b/x.wav", "linked/y.wav"]
    assert acf_of(root)["source"].tolist() == [str(root / name) for name in names]


def test_each_unreadable_file_is_named_and_the_rest_are_read(tmp_path, audio):
    soundfile.write(tmp_path / "good.wav", audio, 8000)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("hello" * 100)
    (tmp_path / "text.npy").write_text("hello" * 100)
    np.save(tmp_path / "pickled.npy", np.array([{}, {}]))
    np.save(tmp_path / "complex.npy", np.ones(100, complex))
    np.save(tmp_path / "stereo.npy", audio)
    np.save(tmp_path / "cut.npy", audio[:, 0])
    os.truncate(tmp_path / "cut.npy", 500)
    causes = {
        "complex.npy": "complex",
        "cut.npy": "file size",
        "empty.wav": "empty",
        "pickled.npy": "Python objects",
        "stereo.npy": "time axis",
        "text.npy": "magic string",
        "text.wav": "not readable as audio",
        "missing.wav": "No such file",
    }
    with pytest.warns(UserWarning, match="could not read"):
        table = acf_of([tmp_path, tmp_path / "missing.wav"])
    assert table.num_rows == 20
    for failure, (name, cause) in zip(table.failures, causes.items(), strict=True):
        assert failure.source == str(tmp_path / name)
        assert cause in failure.cause


def test_a_file_that_breaks_part_way_is_named(tmp_path, random, monkeypatch):
    monkeypatch.setattr(pieces, "_CHUNK_SAMPLES", 6400)
    path = tmp_path / "cut.flac"
    soundfile.write(path, 0.1 * random.standard_normal(64_000), 8000)
    whole = acf_of(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.warns(UserWarning, match=r"cut.flac: .* samples were used"):
        table = acf_of(path)
    assert_array_equal(table["acf"], whole["acf"][: table.num_rows])


def test_with_nothing_readable_it_raises(tmp_path):
    with pytest.raises(ValueError, match="holds no audio"):
        acf_of(tmp_path)


def test_sample_rates_must_agree_unless_allowed(tmp_path, audio):
    soundfile.write(tmp_path / "a.wav", audio, 8000)
    soundfile.write(tmp_path / "b.wav", audio, 16_000)
    with pytest.raises(ValueError, match=r"8000 Hz \(.*a.wav\), 16000 Hz \(.*b.wav\)"):
        acf_of(tmp_path)
    with pytest.raises(ValueError, match="nothing is resampled"):
        acf_of(tmp_path / "a.wav", sample_rate=16_000)
    assert set(acf_of(tmp_path, allow_mixed_rates=True)["sample_rate"]) == {8000, 16_000}


@pytest.mark.parametrize(("length", "order"), [(96, 8), (256, 12), (384, 16)])
@pytest.mark.slow
def test_no_spoken_digit_segment_fails(external, length, order):
    folder = external("data/spoken_digits")
    rows = sum(soundfile.info(path).frames // length for path in folder.iterdir())
    for window in ("none", "hann"):
        table = extract(folder, length=length, order=order, window=window)
        assert table["status"].tolist() == ["ok"] * rows

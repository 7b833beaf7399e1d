import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxacf import extract

soundfile = pytest.importorskip("soundfile")


def acf_of(source, **options):
    return extract(source, length=64, order=3, columns=["acf"], **options)


@pytest.fixture
def audio(random):
    return random.integers(-20_000, 20_000, (640, 2)) / 32768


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

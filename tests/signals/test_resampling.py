from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from numpy.testing import assert_allclose, assert_array_equal

import jaxacf
from jaxacf.signals.inputs import open_inputs
from jaxacf.signals.reading import check_reading
from jaxacf.signals.resampling import resampled

ACF = {"length": 64, "order": 3, "columns": "acf"}


def source_of(x, rate):
    return open_inputs(x, check_reading(time_axis=0, sample_rate=rate)).sources[0]


def read(source, size=5000, channels=slice(None), start=0):
    return np.concatenate(list(source.chunks(size, channels, start)))


@pytest.mark.parametrize(
    ("old", "new", "samples"),
    [
        (44100, 16000, 200_001),
        (8000, 44100, 40_000),
        (44100, 48000, 150_000),
        (48000, 100, 1_400_000),
        (2, 1, 9),
        (12.5, 10, 150_000),
        (100 - 1e-11, 50, 150_000),
    ],
)
def test_it_is_soxr_on_the_whole_signal_from_any_start(random, old, new, samples):
    x = random.standard_normal((samples, 2))
    source, expected = (
        resampled(source_of(x, old), new),
        soxr.resample(x, round(old, 6), new, "VHQ"),
    )
    whole = read(source)
    assert (source.samples, source.sample_rate) == (len(expected), new)
    assert_allclose(whole, expected, atol=1e-7, rtol=0)
    for start in random.integers(source.samples, size=3).tolist():
        assert_array_equal(read(source, 777, slice(1, 2), start), whole[start:, 1:])


def test_a_tone_stays_in_phase_between_rates_with_no_common_period():
    old = 100 * np.pi
    tone = read(resampled(source_of(np.sin(np.arange(400_000) / old), old), 250))[:, 0]
    assert_allclose(tone[200:-200], np.sin(np.arange(len(tone)) / 250)[200:-200], atol=1e-6)


@pytest.mark.parametrize("new", [1, 3])
def test_a_gap_spoils_only_its_neighbourhood(random, new):
    x = random.standard_normal((100_000, 2))
    expected = soxr.resample(x, 2, new, "VHQ")
    x[[20_000, 65_500], 0] = np.nan, np.inf
    found = read(resampled(source_of(x, 2), new))
    gaps = np.isnan(found)
    assert gaps[[10_000 * new, 32_750 * new], 0].all()
    assert gaps.sum() <= 2 * 320 * max(new / 2, 1)
    assert_allclose(found[~gaps], expected[~gaps], atol=1e-7, rtol=0)


def test_each_sample_is_read_about_once_and_a_little_at_a_time():
    plain, sizes = source_of(np.zeros(2_000_000), 3), []

    def chunks(*arguments):
        for chunk in plain.chunks(*arguments):
            sizes.append(len(chunk))
            yield chunk

    stream = resampled(replace(plain, chunks=chunks), 2).chunks(1000, slice(None), 600_000)
    next(stream)
    assert sum(sizes) < 300_000
    list(stream)
    assert sum(sizes) < 1_300_000


def test_a_file_that_is_cut_short_keeps_its_rows(tmp_path, random):
    path, x = tmp_path / "a.wav", random.normal(0, 0.1, 4000)
    soundfile.write(path, x, 8000, "DOUBLE")
    path.write_bytes(path.read_bytes()[: -8 * 1000])
    with pytest.warns(UserWarning, match="cut short"):
        table = jaxacf.extract(path, **ACF, resample=4000)
    expected = jaxacf.extract(soxr.resample(x[:3000], 2, 1, "VHQ"), **ACF)
    assert_allclose(table["acf"], expected["acf"], atol=1e-12)


def test_mixed_rates_share_a_run_and_the_right_rate_is_untouched(tmp_path, random):
    for name, rate in [("a.wav", 8000), ("b.wav", 16000)]:
        soundfile.write(tmp_path / name, random.normal(0, 0.1, rate // 50), rate)
    with pytest.raises(ValueError, match="--resample"):
        jaxacf.extract(tmp_path, **ACF)
    table = jaxacf.extract(tmp_path, **ACF, resample=8000)
    assert (table["start"].tolist(), set(table["sample_rate"])) == ([0, 64, 0, 64], {8000})
    assert table.settings["resample"] == 8000
    assert_array_equal(table["acf"][:2], jaxacf.extract(tmp_path / "a.wav", **ACF)["acf"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (None, 8000, "--sample-rate"),
        (44100, 16, "factor of 1,000"),
        (1, 1e300, "factor of 1,000"),
        *((8000, bad, "positive rate") for bad in (0, -1, np.nan, np.inf, "fast", True)),
    ],
)
def test_refusals(old, new, cause):
    with pytest.raises(ValueError, match=cause):
        jaxacf.extract(np.ones(100), **ACF, sample_rate=old, resample=new)

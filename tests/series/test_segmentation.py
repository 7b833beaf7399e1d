from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import get_window

import jaxacf
from jaxacf.series.segmentation import cut_segments, periodic_window, segment_count, unused_samples


def test_chunking_never_changes_the_segments():
    for sizes in product([1, 2, 11, 12, 13, 60], [1, 2, 5, 12], [1, 3, 5, 12, 20], [1, 4, 12, 25]):
        check_chunking(*sizes)


def check_chunking(samples, length, hop, chunk):
    signal = np.arange(samples)[:, None]
    chunks = (signal[start : start + chunk] for start in range(0, samples, chunk))
    found = [
        (start + hop * index, segment[0].tolist())
        for start, segments in cut_segments(chunks, length, hop)
        for index, segment in enumerate(segments)
    ]
    starts = range(0, samples - length + 1, hop)
    assert found == [(start, list(range(start, start + length))) for start in starts]
    assert segment_count(samples, length, hop) == len(starts)
    used = {sample for _, segment in found for sample in segment}
    assert unused_samples(samples, length, hop) == samples - len(used)


def test_nothing_is_padded():
    assert segment_count(10_160, 400, 160) == 62


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman"])
def test_windows_are_scipys(name):
    assert_allclose(periodic_window(name, 64), get_window(name, 64), atol=1e-15)


@pytest.mark.parametrize("samples", [12, 41, 2**18 + 9])
def test_hanning_3_wraps_around_and_keeps_the_energy(random, samples, extract):
    x, used = random.standard_normal(samples), samples - samples % 4
    segments = jaxacf.segment(x, 12, window="hanning-3")
    window = (1 - np.cos(2 * np.pi * np.arange(12) / 12)) * np.sqrt(2) / 3
    assert_allclose(segments[-1], window * np.r_[x[used - 4 : used], x[:8]], atol=1e-15)
    assert_allclose(np.sum(segments**2), np.sum(x[:used] ** 2))

    table = extract(x, length=12, order=1, window="hanning-3", columns="acf")
    assert table["start"].tolist() == list(range(0, used, 4))
    assert_allclose(table["acf"], jaxacf.autocorrelation(segments, 1), atol=1e-13)


@pytest.mark.parametrize(("length", "hop"), [(16, None), (12, 6)])
def test_hanning_3_fixes_the_hop(length, hop):
    with pytest.raises(ValueError, match="multiple of 3"):
        jaxacf.segment(np.ones(99), length, hop=hop, window="hanning-3")

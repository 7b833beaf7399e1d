"""A signal of any length becomes the columns of a picture."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxacf.plots.columns import COLUMNS, choose_length, scan
from jaxacf.signals.sources import Source


def source_of(x, size=None, kind="array"):
    def chunks(wanted, _channels, start):
        step = size or wanted
        return (x[at : at + step, None] for at in range(start, len(x), step))

    return Source("x", kind, len(x), 1, np.nan, chunks)


@pytest.mark.parametrize(
    ("samples", "rate", "length"),
    [(8, None, 4), (100, None, 32), (1000, 200, 128), (10**7, 8000, 256), (10**8, 48000, 1024)],
)
def test_the_length_suits_the_signal(samples, rate, length):
    assert choose_length(samples, rate) == length


def test_the_columns_do_not_depend_on_the_chunks(random):
    x, span = random.standard_normal(100_000), range(123, 90_001)
    whole, pieces = (scan(source_of(x, size), 0, span, 32) for size in (None, 97))
    for one, other in zip(whole, pieces, strict=True):
        assert_array_equal(one, other)
    assert whole.edges[[0, -1]].tolist() == [123, 90_001]
    assert (np.diff(whole.edges) > 0).all()
    assert np.ptp(whole.waveform[1]) == np.ptp(x[123:90_001])


def test_a_click_in_a_long_signal_is_kept_in_little_memory(random):
    x = random.standard_normal(2**23)
    x[5_000_000] = 1000
    tracemalloc.start()
    found = scan(source_of(x), 0, range(len(x)), 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert len(found.segments) <= COLUMNS
    column = found.segments.max(axis=1).argmax()
    assert found.segments[column].max() > 900
    assert found.edges[column] <= 5_000_000 < found.edges[column + 1]


def test_offsets_go_and_only_short_gaps_are_bridged(random):
    x = random.standard_normal(4000)
    x[500], x[1000:2000], x[3000:] = np.inf, np.nan, 0
    plain, moved = (scan(source_of(x + offset), 0, range(4000), 64) for offset in (0, 1000.1))
    assert_allclose(moved.segments, plain.segments, atol=1e-9)
    assert_array_equal(np.isnan(moved.segments).any(axis=1), abs(moved.centres - 1500) < 500)
    assert not moved.segments[moved.centres >= 3032].any()


@pytest.mark.parametrize(("kind", "silent"), [("audio", True), ("array", False)])
def test_only_audio_has_a_least_level(kind, silent, random):
    found = scan(source_of(1e-12 * random.standard_normal(500), kind=kind), 0, range(500), 64)
    assert (found.segments == 0).all() == silent

"""The pictures of a signal's features and of its segmentation."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import jaxacf
from jaxacf.plots.choices import Choices
from jaxacf.plots.overview import overview_of
from jaxacf.signals.reading import check_reading

pytestmark = pytest.mark.filterwarnings("error")

DATA = Path(__file__).parents[1] / "data"
SMALL = {"length": 64, "order": 2}


def overview(given, **choices):
    return overview_of(given, Choices(**choices), check_reading())


def titles(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return [axes.get_title() for axes in figure.axes if axes.get_title()]


def only(table, *columns, rows=slice(None)):
    names = "source", "channel", "start", "sample_rate", "status", *columns
    return jaxacf.FeatureTable({name: table[name][rows] for name in names}, table.settings)


@pytest.fixture
def table():
    return jaxacf.read_features(DATA / "features_v1.npz")


@pytest.mark.slow
def test_a_signal_gives_its_spectrum_and_log_j(random):
    x = lfilter([1], [1, -0.6], random.normal(0, 10, 10_000))
    found = overview(x + 1e6, **SMALL)
    gain = abs(np.fft.rfft([1, -0.6], 2 * found.decibels.shape[1] - 2))
    power = np.mean(10 ** (found.decibels / 10), axis=0)
    # Removing a short segment's mean takes some of the power near zero frequency.
    assert_allclose(power, 100 / gain**2, rtol=0.2)
    assert_allclose(found.log_j[1, 0], jaxacf.project(x[:64] - x[:64].mean(), 2).log_j, atol=0.05)


@pytest.mark.slow
def test_a_tone_with_gaps_and_silence_in_a_range_of_time():
    x = np.sin(np.arange(4000) * np.pi / 4)
    x[1000:1500], x[2000:2500] = np.nan, 0
    assert set(overview(x, **SMALL).status) == {"ok", "silent", "non_finite"}
    figure = jaxacf.plot_features(x, **SMALL, sample_rate=200, start=2, end=15)
    assert titles(figure) == ["Signal", "AR(2) spectrogram", "log J of 64-sample segments"]
    assert figure.axes[2].get_xlim() == (2, 15)
    assert figure.axes[2].get_title("right") == "grey: gaps, silence"


@pytest.mark.parametrize("columns", [["lar"], ["acf"], ["ar", "noise_variance"]])
def test_each_kind_of_feature_gives_the_same_spectrum(table, columns):
    found = overview(only(table, *columns))
    gain = abs(np.fft.rfft([1, *-table["ar"][0]], 2 * found.decibels.shape[1] - 2))
    assert_allclose(found.decibels[0], 10 * np.log10(table["noise_variance"][0] / gain**2))
    assert_allclose(found.level[1], [10 * np.log10(table["acf"][0, 0]), np.nan, np.nan])
    assert np.isneginf(found.decibels[1]).all()
    assert np.isnan(found.decibels[2]).all()


def test_a_table_gets_the_panels_that_its_columns_allow(table):
    assert titles(jaxacf.plot_features(only(table, "ar"))) == ["AR(2) spectrogram"]
    assert titles(jaxacf.plot_features(only(table, "log_j"))) == ["log J of 8-sample segments"]
    assert len(titles(jaxacf.plot_features(only(table, "lar", "log_j", rows=[2])))) == 3
    with pytest.raises(ValueError, match="none of the columns"):
        jaxacf.plot_features(only(table, "log_det"))


def test_rows_keep_their_places_when_others_are_taken_out(table):
    found = overview(only(table, "lar", rows=[2, 0]))
    assert found.status.tolist() == ["ok", "", "non_finite"]
    assert_array_equal(found.edges, [0, 8, 16, 24])


@pytest.mark.parametrize(
    ("pole", "asked", "scale"),
    [(0, "auto", "linear"), (0.95, "auto", "log"), (0, "log", "log"), (0.95, "linear", "linear")],
)
def test_the_frequency_axis_follows_the_power(pole, asked, scale, random):
    x = lfilter([1], [1, -pole], random.standard_normal(1000))
    figure = jaxacf.plot_segmentation(x, ([0], [1000], [0]), 200, frequency_scale=asked)
    assert figure.axes[1].get_yscale() == scale
    assert figure.axes[1].get_ylim()[1] == 100


def test_thousands_of_stretches_are_drawn_as_shares(random):
    start = np.arange(0, 100_000, 10)
    stretches = start, start + np.tile([10, 5], 5000), np.tile([0, 1], 5000)
    figure = jaxacf.plot_segmentation(random.standard_normal(100_000), stretches)
    first, second = (patch.get_data().values for patch in figure.axes[0].patches)
    assert_allclose(first, 0.5)
    assert_allclose(second, 0.75)


def test_silence_with_no_stretch_can_be_drawn():
    figure = jaxacf.plot_segmentation(np.zeros(100), ([], [], []))
    assert (titles(figure), figure.legends) == ([], [])

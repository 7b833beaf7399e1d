"""The confusion matrix and the timelines."""

import io

import numpy as np
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose

import jaxacf
from jaxacf.plots.panels import COLOURS, GREY

pytestmark = pytest.mark.filterwarnings("error")


def drawn(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return figure.axes


def names(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def spans(bars):
    return [path.get_extents().intervalx.tolist() for path in bars.get_paths()]


def test_confusions_are_coloured_by_their_share_of_the_row():
    axes, _ = drawn(jaxacf.plot_confusion([[3, 1, 0], [0, 0, 0]], ["$a^$", 7, "unknown"]))
    assert_allclose(axes.images[0].get_array(), [[0.75, 0.25, 0], [0, 0, 0]])
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (0, 0): "3",
        (1, 0): "1",
    }
    assert names(axes) == [r"\$a^\$", "7"]


def test_many_classes_keep_distinct_names_and_the_counts_that_fit():
    counts = np.diag([5] + [12345] * 99)
    axes = jaxacf.plot_confusion(counts, [f"{'x' * 20}{n}{'y' * 20}" for n in range(100)]).axes[0]
    assert len(set(names(axes))) == 100
    assert [text.get_text() for text in axes.texts] == ["5"]


def test_overlaps_are_shared_and_unknown_windows_are_grey():
    values, unknown = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]], [False, False, True]
    options = {"sample_rate": 10, "unknown": unknown}
    band, _ = drawn(jaxacf.plot_timeline([0, 50, 300], [100, 150, 400], values, "ab", **options))
    assert spans(band.collections[0]) == [[0, 7.5], [7.5, 15], [30, 40]]
    assert_allclose(band.collections[0].get_facecolor(), [*COLOURS[:2], to_rgba(GREY)])


def test_many_windows_and_classes_are_reduced():
    start = np.arange(100_000)
    values = np.eye(30)[np.where(start < 50_000, 29, 3)]
    band, lanes = drawn(jaxacf.plot_timeline(start, start + 2, values, range(30)))
    assert len(band.collections[0].get_paths()) <= 1000
    assert {"3", "29", "13 others"} <= set(names(lanes))


def test_novel_windows_are_shaded_and_normal_ones_keep_their_room():
    start, scores = np.arange(5), np.array([[-10], [-1e6], [-15], [-np.inf], [-12]])
    (axes,) = drawn(jaxacf.plot_timeline(start, start + 1, scores, ["score"], threshold=-20))
    assert spans(axes.collections[0]) == [[1, 2], [3, 4]]
    to_axes = axes.transData + axes.transAxes.inverted()
    lowest, threshold, highest = to_axes.transform([[0, -1e6], [0, -20], [0, -10]])[:, 1]
    assert 0 < lowest < threshold < highest - 0.05 < 0.95


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([], [], np.empty((0, 1)), "a"), {}, "one or more windows"),
        (([0], [1], [[1]], "a"), {"unknown": [True, False]}, "a row for each"),
        (([0], [1], [[1, 0]], "ab"), {"threshold": 0}, "only one with a threshold"),
        (([1], [1], [[1]], "a"), {}, "end after its start"),
        (([0], [1], [[1]], "a"), {"threshold": np.nan}, "finite number"),
    ],
)
def test_a_timeline_that_makes_no_sense_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        jaxacf.plot_timeline(*arguments, **options)


@pytest.mark.parametrize("counts", [[[1]], [[1, -1], [0, 1]], [[0.5, 0.5], [0, 1]]])
def test_what_is_no_matrix_of_counts_is_refused(counts):
    with pytest.raises(ValueError, match="counts"):
        jaxacf.plot_confusion(counts, "ab")

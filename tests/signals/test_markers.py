import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).normal(20, 3, 100).round(2)
GAPPED = np.where(np.arange(100) % 40 == 7, np.nan, X)


def text_of(marker):
    return "x\n" + "".join(f"{marker if np.isnan(value) else value}\n" for value in GAPPED)


@pytest.mark.parametrize(
    "marker", ["-999", "-9999", "-99.99", "999.9", "-999.25", "-32768", "1e+20"]
)
def test_a_conventional_marker_is_refused_until_it_is_declared(read, marker):
    with pytest.raises(ValueError, match=f"sample 7 is {marker.replace('+', '.')}, "):
        read(text_of(marker))
    assert_array_equal(read(text_of(marker), missing=marker), GAPPED)
    assert read(text_of(marker), missing="none")[7] == float(marker)


@pytest.mark.parametrize("marker", ["M", "?", "--", "-1"])
def test_any_marker_can_be_declared(read, marker):
    assert_array_equal(read(text_of(marker), missing=marker), GAPPED)


def test_declaring_one_marker_does_not_hide_another(read):
    with pytest.raises(ValueError, match="sample 100 is -999,"):
        read(text_of(-9999) + "-999\n", missing=-9999)


def test_markers_in_single_precision(tmp_path, read):
    np.save(tmp_path / "a.npy", np.nan_to_num(GAPPED, nan=-99.99).astype(np.float32))
    with pytest.raises(ValueError, match=r"--missing -99\.99 "):
        read(tmp_path / "a.npy")
    assert_array_equal(read(tmp_path / "a.npy", missing=-99.99), GAPPED.astype(np.float32))


def test_the_same_value_among_its_like_is_a_sample(tmp_path, read):
    counts = np.r_[-999, np.random.default_rng(0).integers(-990, 990, 500), 999]
    np.save(tmp_path / "a.npy", counts)
    assert_array_equal(read(tmp_path / "a.npy"), counts)


def test_a_negative_marker_among_wide_positive_values_is_refused(read):
    with pytest.raises(ValueError, match="-999"):
        read("flow\n120\n5400\n-999\n80\n2300\n")

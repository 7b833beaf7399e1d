import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxacf
from jaxacf.signals.reading import check_reading
from jaxacf.signals.series import only_source, whole_channel

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(text, signal=None, decimal=None, name="a [1] é.CSV"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        reading = check_reading(signal=signal, decimal=decimal)
        return whole_channel(only_source(tmp_path / name, reading), None)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n-2\n0.25\n7\n",
        "\ufeff1.5\r\n-2\r\n0.25\r\n7\r\n\r\n\r\n",
        "  1.5e0 \n -2\r\n .25\n +7",
        b"\xb0C\n1.5\r\n-2\r\n0.25\r\n7\r\n",
        "A title\n\nvalue\n1.5\n-2\n0.25\n7\n",
        "1;1,5\n2;-2\n3;0,25\n4;7\n",
        ",0\n0,1.5\n1,-2\n2,0.25\n3,7\n",
        '"","x"\n"1",1.5\n"2",-2\n"3",0.25\n"4",7\n',
        "0.0\t1.5\n0.1\t-2\n0.2\t0.25\n0.3\t7\n",
        "Zeit;Wert\n1;1,5\n2;-2\n3;0,25\n4;7\n;\n",
        "Report\nRate,8000\n\nday,x,site\n,mm,\n1/2/24,1.5,a\n\n2/2/24,-2,a\n3/2/24,.25,a\n4/2/24,7,b\n",
    ],
)
def test_ordinary_variation_gives_the_same_samples(read, text):
    assert_array_equal(read(text), [1.5, -2, 0.25, 7])


@pytest.mark.parametrize(
    ("text", "samples"),
    [
        ("NA\n1.5\n\n-2\nnan\n9\n", [NAN, 1.5, NAN, -2, NAN, 9]),
        ("year,x\n1990,\n1991,1.5\n1992\n1993,-2\n", [NAN, 1.5, NAN, -2]),
    ],
)
def test_an_empty_cell_is_a_gap(read, text, samples):
    assert_array_equal(read(text), samples)


def test_options_settle_what_is_ambiguous(read):
    assert_array_equal(read("1;2,5\n2;3\n3;0,5\n", decimal=","), [2.5, 3, 0.5])
    assert_array_equal(read("2,5\n3\n4,25\n", decimal=",", name="a.txt"), [2.5, 3, 4.25])
    assert_array_equal(read("A,b\n1,5\n,\n2,3\n", signal="a"), [1, NAN, 2])
    assert_array_equal(read("1\n2\n3\n", signal=1), [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,5\n7,2\n3,9\n", "several columns could be the signal: a, b"),
        ("2,5\n3,75\n4,25\n", "decimal comma"),
        ("t;x\n1;1,234\n2;5,678\n3;2,000\n", "may separate thousands"),
        ('t,x\n1,"1,234.5"\n2,"5,678.0"\n3,900\n', "thousands separators"),
        ("year\n1990\n1991\n1995\n", "look like a time or an index: year"),
        ("x\n1.5\n#DIV/0!\n7\n2\n", "row 3 of column x holds '#DIV/0!'"),
        ("day,x\nMon,1.5\nTue,7\nWed,2\nTotal,10.5\n", "'Total' is not a sample"),
        ("t,x\n?,1.5\n2,7\n3,2\n4,1\n", r"'\?' in row 2 of t cannot be read"),
        ("name,site\n", "no column of numbers"),
        ("x\n1.5\n7\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_extract_streams_named_columns_as_channels(tmp_path, random):
    x = random.standard_normal((70_000, 3))
    np.savetxt(tmp_path / "x.csv", x, delimiter=",", header="a,b,c", comments="")
    options = {"length": 64, "order": 3, "columns": "acf"}
    from_text = jaxacf.extract(tmp_path, signal=["c", "a"], **options)
    assert_array_equal(from_text["acf"], jaxacf.extract(x[:, ::-2], time_axis=0, **options)["acf"])

    np.save(tmp_path / "recording.npy", x[:64, 0])
    assert jaxacf.extract(tmp_path, **options).num_rows == 1  # Text beside recordings is skipped.

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from jaxacf import extract, read_features
from jaxacf.tables import storage
from jaxacf.tables.storage import write_features

SUFFIXES = pytest.mark.parametrize("suffix", [".parquet", ".csv", ".npz"])
NAMES = ["007", "=1+1", "'quoted", 'a,"b"\nc', "NA", "@é", "-a much longer name than the others"]


def sample_table(order=2):
    x = np.random.default_rng(0).standard_normal((len(NAMES), 16))
    x[1], x[2, 0], x[3] = 0, np.nan, x[3] * 1e200
    table = extract(x.ravel(), length=16, order=order, columns="acf,lar,ar,noise_variance")
    return {**table, "source": np.array(NAMES)}, table.settings


@SUFFIXES
@pytest.mark.parametrize("order", [0, 2])
def test_a_table_written_in_parts_reads_back_exactly(tmp_path, monkeypatch, suffix, order):
    monkeypatch.setattr(storage, "_PART_BYTES", 1)
    columns, settings = sample_table(order)
    parts = [
        {name: values[[row]] for name, values in columns.items()} | {"source": np.array([source])}
        for row, source in enumerate(NAMES)
    ]
    write_features(tmp_path / f"t{suffix.upper()}", parts, settings)
    table = read_features(tmp_path / f"t{suffix.upper()}")
    assert table.settings == settings
    assert list(table) == list(columns)
    for name, values in columns.items():
        assert_array_equal(table[name], values, err_msg=name)
        assert table[name].dtype.kind == values.dtype.kind
    assert len(list(tmp_path.iterdir())) == 1


@SUFFIXES
def test_format_version_1_still_opens(suffix):
    table = read_features(Path(__file__).parents[1] / "data" / f"features_v1{suffix}")
    assert table.settings["format_version"] == 1
    assert len(table) == 12
    assert table["status"].tolist() == ["ok", "silent", "non_finite"]
    assert table["acf"][0].tolist() == [21.625, -6.375, -10.5]
    assert np.isnan(table["log_j"]).tolist() == [False, True, True]


def test_a_csv_saved_again_by_a_spreadsheet(tmp_path):
    original = Path(__file__).parents[1] / "data" / "features_v1.csv"
    text, path = original.read_text(), tmp_path / "t.csv"
    path.write_text(text + "," * 17 + "\n", encoding="utf-8-sig", newline="\r\n")
    assert_array_equal(read_features(path)["lar"], read_features(original)["lar"])
    for edited, cause in [
        (text + "Total" + "," * 17, "row 4 has no channel"),
        (text + "Total" + ",0" * 15 + ",,", "row 4 has no status"),
        (text.replace(",", ";"), "commas between"),
        (text.replace("{", ""), "damaged"),
    ]:
        path.write_text(edited)
        with pytest.raises(ValueError, match=cause):
            read_features(path)


def test_csv_is_plain_and_holds_no_formula(tmp_path):
    columns, settings = sample_table()
    write_features(tmp_path / "t.csv", [columns], settings)
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["source"][0] for row in rows] == ["0", "'", "'", "a", "N", "'", "'"]
    assert float(rows[0]["ar_1"]) == columns["ar"][0, 0]


@SUFFIXES
def test_a_failed_write_leaves_the_earlier_table(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(storage, "_PART_BYTES", 1)
    columns, settings = sample_table()
    path = tmp_path / f"t{suffix}"
    path.write_text("earlier")

    def parts():
        yield columns
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_features(path, parts(), settings)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_replacing_a_table_keeps_its_permissions(tmp_path):
    columns, settings = sample_table()
    (path := tmp_path / "t.npz").touch(mode=0o600)
    write_features(path, [columns], settings)
    assert path.stat().st_mode & 0o777 == 0o600


@SUFFIXES
def test_a_newer_format_is_refused(tmp_path, suffix):
    columns, settings = sample_table()
    write_features(tmp_path / f"t{suffix}", [columns], settings | {"format_version": 99})
    with pytest.raises(ValueError, match=r"version 99.* upgrade"):
        read_features(tmp_path / f"t{suffix}")


def test_other_files_are_refused(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "other.parquet")
    np.savez(tmp_path / "other.npz", a=[1])
    np.savez(tmp_path / "pickled.npz", settings=np.array([{}]))
    for suffix in (".parquet", ".csv", ".npz"):
        (tmp_path / f"text{suffix}").write_text("a,b\n1,2\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a feature table"):
            read_features(path)

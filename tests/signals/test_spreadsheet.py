from datetime import date, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook

X = np.random.default_rng(0).standard_normal(40).round(12)
DAYS = [date(2024, 2, 20) + timedelta(days) for days in range(40)]


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        workbook = Workbook()
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return book


def test_a_sheet_is_read_past_titles_notes_and_other_sheets(book, source, read):
    rows = [[None, *row] for row in [["date", "level"], *zip(DAYS, X, strict=True)]]
    path = book(notes=[["Read me"]], data=[[], ["Tide gauge"], *rows, [], ["Source: the port"]])
    assert_array_equal(read(path), X)
    assert source(path).channel_names == ("column level",)
    assert source(path).sample_rate == pytest.approx(1 / 86_400)


def test_several_sheets_of_numbers_need_a_choice(book, read):
    path = book(north=[[value] for value in X], south=[[-value] for value in X])
    with pytest.raises(ValueError, match=r"north, south\. Choose with --sheet"):
        read(path)
    assert_array_equal(read(path, sheet="South"), -X)


def test_an_error_in_a_cell_is_named_with_its_row(book, read):
    with pytest.raises(ValueError, match="row 4 of column x holds '#DIV/0!'"):
        read(book(data=[[], ["x"], [1.5], ["#DIV/0!"], [3], [2]]))
    assert_array_equal(read(book(data=[["x"], [1.5], ["#N/A"], [], [2]])), [1.5, np.nan, np.nan, 2])


def test_durations_run_past_a_day(book, source):
    rows = [[timedelta(hours=hour), value] for hour, value in enumerate(X)]
    assert source(book(data=rows)).sample_rate == pytest.approx(1 / 3600)


def test_a_damaged_workbook_is_named(book, read):
    path = book(data=[[value] for value in X])
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"not a whole \.xlsx workbook"):
        read(path)

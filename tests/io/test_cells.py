import datetime
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lbsd_jax.io import cells, spreadsheets

TEXTS = st.text(st.sampled_from("ab ,'\"\\[](){}:;|\n猫é2"), min_size=1, max_size=6)
PRINTERS = {
    "python": str,
    "json": json.dumps,
    "tuple": lambda items: str(tuple(items)),
    "numpy": lambda items: str(np.array(items)),
    "numpy's repr": lambda items: repr(np.array(items)),
    "numpy's objects": lambda items: repr(np.array(items, object)),
    "numpy's scalars": lambda items: str(list(np.array(items))),
}


@pytest.mark.parametrize("printer", PRINTERS)
@given(items=st.lists(TEXTS, min_size=1, max_size=30))
def test_a_list_reads_back_however_it_was_printed(printer, items):
    assert cells.lists_among([PRINTERS[printer](items), "plain"]) == [items, "plain"]


def test_numbers_records_and_structs_read_back_and_plain_answers_stay():
    assert cells.lists_among(["[ 2 10  3]", "[1. 2.]", ""]) == [[2, 10, 3], [1, 2], ""]
    assert cells.unprinted("[{'answer': 'a'}\n {'answer': nan}]") == [
        {"answer": "a"},
        {"answer": None},
    ]
    struct = {"text": np.array(["a b"], object), "answer_start": np.int32([5])}
    assert cells.unprinted(str(struct)) == {"text": ["a b"], "answer_start": [5]}
    plain = ["[0, 1]", "[unanswerable]", "(a)", "red", "['a', __import__('os')"]
    assert cells.lists_among(plain) == plain


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [
        (0.5, "0%", "50%"),
        (0.1255, "0.0%", "12.6%"),
        (7, "000", "007"),
        (2.5, "0", "3"),
        (2.5, "0.00", "2.50"),
        (2.5, "0.##", "2.5"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-5, "0_);[Red]\\(0\\)", "(5)"),
        (5, '"$"#,##0.00', "$5.00"),
        (5, "0.00\\ [$€-407]", "5.00 €"),
        (12, 'General" cm"', "12 cm"),
        (12, '0" of 10"', "12 of 10"),
        (1.5, "# ?/?", "1 1/2"),
        (12345, "0.00E+00", "1.23E+04"),
        (5551234, "000\\-0000", "555-1234"),
        (0, '"yes";;"no"', "no"),
        (7, "@", "7"),
        (0.1 + 0.2, "General", "0.3"),
        (datetime.time(9, 5), "h:mm", "9:05"),
        (datetime.time(21, 5, 7), "h:mm:ss AM/PM", "9:05:07 PM"),
        (datetime.time(0, 5, 7), "mm:ss", "05:07"),
        (datetime.timedelta(hours=26, minutes=3), "[h]:mm", "26:03"),
        (datetime.datetime(2026, 3, 4), "d-mmm", "4-Mar"),
        (datetime.datetime(2026, 3, 4), "dd\\.mm\\.yyyy;@", "04.03.2026"),
        (datetime.datetime(2026, 3, 4), "[$-409]m/d/yy", "3/4/26"),
        (datetime.datetime(2026, 3, 4), "mm-dd-yy", "2026-03-04"),
    ],
)
def test_a_spreadsheets_cell_is_what_it_shows(value, form, text):
    assert cells.cell_text(spreadsheets.shown(value, form)) == text

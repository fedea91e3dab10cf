"""A file, as people save it, gives the same study as its clean form or an error that names the cause."""

import dataclasses
import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from measurecvx.pk import read_study

CLEAN = """ID,TIME,DOSE,DUR,OUT,WT
1,0,1500,0.5,.,70.5
1,1.5,.,.,12.25,70.5
1,30,.,.,4.125,71.5
2,0,600,0,.,55.2
2,8,.,.,3.75,55.2
"""


def use_decimal_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


def assert_same_study(actual, expected):
    pd.testing.assert_frame_equal(actual.observations, expected.observations)
    assert actual.covariate_names == expected.covariate_names
    for field in dataclasses.fields(expected.events):
        if field.name != "row":
            np.testing.assert_array_equal(getattr(actual.events, field.name), getattr(expected.events, field.name))


def read_text(text, **options):
    return read_study(io.StringIO(text), **options)


REWRITES = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "carriage_returns": lambda text: text.replace("\n", "\r").encode(),
    "utf_16_tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows_1252_title": lambda text: ("Étude, µg/L\n" + text).encode("cp1252"),
    "lower_case": lambda text: text.lower().encode(),
    "pmetrics_title": lambda text: ("POPDATA DEC_11\n#" + text).encode(),
    "title_that_lists_columns": lambda text: ("# columns: ID TIME DOSE DUR OUT\n" + text).encode(),
    "comments": lambda text: text.replace("\n2,0", '\n# a "note\n#2,0,9,0,.,50\n2,0').encode(),
    "empty_rows": lambda text: text.replace("\n2,0", "\n,,,,,\n\n2,0").encode(),
    "aligned_with_spaces": lambda text: text.replace(",", "   ").encode(),
    "decimal_commas": lambda text: use_decimal_commas(text).encode(),
    "spaced_thousands": lambda text: text.replace("1500", "1\N{NO-BREAK SPACE}500").encode(),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
    "trailing_delimiters": lambda text: text.replace("\n", ",,\n").encode(),
    "written_by_r": lambda text: re.sub(r"(?m)^(?=.)", '"",', text).replace(",.", ",NA").encode(),
    "units_in_header": lambda text: text.replace("TIME", "Time (h)").replace("WT", "WT [kg]").encode(),
    "unit_row": lambda text: text.replace("WT\n", "WT\n,h,mg,h,mg/L,kg\n").encode(),
    "repeated_header": lambda text: text.replace("\n2,0", "\nID,TIME,DOSE,DUR,OUT,WT\n2,0").encode(),
    "ignored_rows": lambda text: ("C" + re.sub(r"(?m)^(?=.)", ",", text) + "C,2,9,.,.,99,55.2\n").encode(),
    "decimal_identifiers": lambda text: text.replace("\n1,", "\n1.0,").encode(),
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_variant_equals_the_clean_file(rewrite, tmp_path):
    (tmp_path / "study.csv").write_bytes(rewrite(CLEAN))
    study = read_study(tmp_path / "study.csv")
    assert study.observations["value"].tolist() == [12.25, 4.125, 3.75]
    assert_same_study(study, read_text(CLEAN))


@pytest.mark.parametrize(
    "load",
    [
        pd.read_csv,
        lambda file: pd.read_csv(file, na_values=".").convert_dtypes(),
        lambda file: pd.read_csv(file, na_values=".").set_index(["ID", "TIME"]),
        lambda file: pl.read_csv(file, null_values="."),
    ],
    ids=["text_cells", "nullable", "indexed", "polars"],
)
def test_data_frame_equals_the_file(load):
    assert_same_study(read_study(load(io.StringIO(CLEAN))), read_text(CLEAN))


def test_text_identifiers_keep_their_spelling():
    study = read_text("id,time,amt,dv\n007,0,1,.\n7,0,1,.\n1.10,0,1,.\n1.1,0,1,.\nÅsa,0,1,.")
    assert study.subjects == ["007", "7", "1.10", "1.1", "Åsa"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line"),
        (CLEAN.splitlines()[0], "a header and no rows"),
        (CLEAN.replace("OUT", "CONC"), "no column OUT.*CONC"),
        (CLEAN.replace("WT", "out"), "columns OUT and out"),
        (CLEAN.replace("1500", '"1,500"'), "line 2 .*DOSE is '1,500'.*thousands"),
        (use_decimal_commas(CLEAN).replace("1500", "1.500"), "line 2 .*DOSE is '1.500'.*thousands"),
        (CLEAN.replace("12.25", "12,25"), "line 3 .*7 cells"),
        ("id;time;amt;dv\n1;0;1,5;.\n1;1,125;0;2.5", "line 3 .*'1,125'.*both decimal points and decimal commas"),
        ("id,evid,time,amt,dv\n1,1,0,9,.\n1,0,1,0,2\nTotal,1,1,9,", "line 4 .*'Total'.*summary row"),
        (CLEAN[:-6], "line 6 .*5 cells"),
        (CLEAN.replace("12.25", '"12.25'), "line 3 .*quotes"),
        ("title\n\n" + CLEAN.replace("3.75", "BLQ"), "line 8 .*OUT is 'BLQ'.*CENS"),
        (CLEAN.replace("TIME", "TIME (h)").replace("DUR", "DUR (min)"), "different units"),
        (CLEAN.replace("WT\n", "WT\n,h,mg,min,mg/L,kg\n"), "different units"),
        ("id,time,amt,dv\nAnna,0,1,.\nanna.,1,0,2", "line 3 .*'Anna' spelled another way"),
        ("id,time,amt,dv\n1,0,1,.\n2,0,1,.\n1,1,0,2", "line 4 .*not contiguous"),
    ],
)
def test_malformed_file_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


def test_binary_file_is_rejected(tmp_path):
    (tmp_path / "study.xlsx").write_bytes(b"PK\x03\x04" + bytes(range(256)) * 4)
    with pytest.raises(ValueError, match=r"study\.xlsx .*CSV"):
        read_study(tmp_path / "study.xlsx")

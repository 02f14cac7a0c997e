import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_gwsource as gw
from pymc_gwsource.observations import sheet

pytestmark = pytest.mark.filterwarnings("ignore:Rows left out", "ignore:The file states no unit")

CLEAN = """\
Well,Date,Analyte,Result,Units
007,2020-01-15,Benzene,1200.5,ug/L
007,2020-01-15,Toluene,3,ug/L
MW-2,2020-02-03,Benzene,<0.5,ug/L
MW-2,2020-03-04,Benzene,0.25,mg/L
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **options):
        path = tmp_path / "export.csv"
        path.write_bytes(text.encode())
        return gw.read_observations(path, *arguments, **options)

    return read


def assert_clean(table):
    assert list(table["well"]) == ["007", "MW-2", "MW-2"]
    assert list(table["time"].astype(str)) == ["2020-01-15", "2020-02-03", "2020-03-04"]
    assert list(table["value"]) == pytest.approx([1200.5, 0.5, 250])
    assert list(table["censored"]) == [False, True, False]


def with_dates(*dates):
    text = CLEAN
    for old, new in zip(["2020-01-15", "2020-02-03", "2020-03-04"], dates, strict=True):
        text = text.replace(old, new)
    return text


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs and capitals": CLEAN.replace(",", "\t").upper(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands and spaces": CLEAN.replace(",", ", ").replace("1200.5", '"1,200.5"'),
    "title and empty rows": "Results, 2020\n\n" + CLEAN.replace("3,ug/L\n", "3,ug/L\n,,,,\n\n"),
    "totals": CLEAN + "Total,,,1453.5,\n",
    "spelling": CLEAN.replace("03,Benzene", "03, BENZENE. ").replace(
        "MW-2,2020-03", "mw-2,2020-03"
    ),
    "day first": with_dates("15/01/2020", "03/02/2020", "04/03/2020"),
    "month first": with_dates("1/15/20", "2/3/20", "3/4/20 12:00 AM"),
    "month names": with_dates("15-Jan-20", "3 February 2020", '"Mar 4, 2020"'),
    "serial dates": with_dates("43845", "4.3864E+04", "43894.0"),
    "unusual names": CLEAN.replace("Analyte", "Stof").replace("Units", "Eenheid"),
    "qualifier and limit": "Well,Date,Result,Qual,RL,Unit\n007,2020-01-15,1200.5,J,1,ppb\n"
    "MW-2,2020-02-03,,U,0.5,µg/l\nMW-2,2020-03-04,0.25,,1,ppm\n",
    "detect flag": "sys_loc_code,sample_date,result_value,detect_flag\n007,2020-01-15,1200.5,Y\n"
    "MW-2,2020-02-03,0.5,N\nMW-2,2020-03-04,250,Y\n",
    "wide": "Well,Date,Toluene,Q,Benzene (mg/L),Q\n007,2020-01-15,1,U,1.2005\n"
    "MW-2,2020-02-03,1,,0.0005,U\nMW-2,2020-03-04,1,,0.25,\n",
    "wide, flags first": "Well,Date,Q,Benzene,Q,Toluene\n,,,ug/L,,ug/L\n"
    "007,2020-01-15,,1200.5,<,1\nMW-2,2020-02-03,<,0.5,,1\nMW-2,2020-03-04,,250,,1\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_saved_another_way_gives_the_same_table(read, form):
    assert_clean(read(SAVED[form], "benzene", "ug/L"))


@pytest.mark.parametrize(
    ("cell", "value", "censored"),
    [
        ("ND<0.5", 0.5, True),
        ("< 0.5", 0.5, True),
        ("ND (0.5)", 0.5, True),
        ("0.5 UJ", 0.5, True),
        ("n.d.", 2, True),
        ("<LOQ", 2, True),
        ("1.5J", 1.5, False),
        ("0", 0, False),
        ("−3e2", -300, False),
        ("4 mg/L", 4000, False),
    ],
)
def test_ways_to_write_a_result(read, cell, value, censored):
    row = read(f"well,time,value,unit\nA,1,{cell},ug/L", unit="ug/L", detection_limit=2).iloc[0]
    assert (row["value"], row["censored"]) == (pytest.approx(value), censored)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_dates("05/01/2020", "03/02/2020", "04/03/2020"), "day-first or month-first"),
        (with_dates("15/01/2020", "02/23/2020", "04/03/2020"), "mixes day-first"),
        (with_dates("2020-01-15", "March 2020", "2020-03-04"), "Row 4 has 'March 2020'"),
        (with_dates("2020-01-15", "", "2020-03-04"), "Row 4 has ''"),
        (CLEAN.replace("0.25", "about 3"), "Row 5 has 'about 3' under 'Result'"),
        (CLEAN.replace("0.25", "0,25"), "Row 5 has more cells"),
        (CLEAN.replace("0.25", '"0.25'), "Row 5 opens a quote"),
        (CLEAN.replace("mg/L", "pCi/L"), "Row 5: Cannot convert 'pCi/L'"),
        (CLEAN.replace("mg/L", ""), "Row 5 has a result but no unit"),
        (CLEAN.replace("MW-2,2020-03", ",2020-03"), "Row 5 .* Fill in its well"),
        (CLEAN.replace("04,Benzene", "04,"), "Row 5 .* Fill in its analyte"),
        (CLEAN.replace("Benzene", "Benzine"), "nearest are .'benzine'"),
        (CLEAN.replace("Well", "Put"), "No well column"),
        ("well;date;benzene\nA;2020-01-01;1.234\n", "may be 1.234 or 1234"),
        ("well,date,tce,q,benzene\nA,2020-01-01,1,U,2\n", "not clear whether 'q'"),
        ("well,date,result\nA,2020-01-01,1\nA,2020-01-01,2\n", "nowhere in the table"),
        ("", "no rows"),
    ],
)
def test_doubt_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ValueError, match="export.csv: .*" + message):
        read(text, "benzene", "ug/L")


def test_options_settle_doubts(read):
    text = "Put;Datum;Gehalte\nA;01/02/2020;1.234\n"
    names = {"well": "Put", "time": "Datum", "value": "Gehalte"}
    for dayfirst, decimal, month, value in [(True, ",", 2, 1234), (False, ".", 1, 1.234)]:
        row = read(text, columns=names, dayfirst=dayfirst, decimal=decimal).iloc[0]
        assert (row["time"].month, row["value"]) == (month, value)
    assert read("well,date,value\nA,365,1\n", elapsed=True)["time"][0] == 365


def test_every_row_is_kept_or_listed(read):
    text = (
        "well,date,analyte,result,sd,unit,flag,sample type\n"
        "A,2020-01-01,H-3,-100,300,pCi/L,,\n"
        "A,2020-01-01,H-3,-100,300,pCi/L,,\n"
        "A,2020-01-01,H-3,-100,300,pCi/L,,Duplicate\n"
        "A,2020-01-01,H-3,5,1,Bq/L,,Field blank\n"
        "Trip Blank,,H-3,0,1,Bq/L,,\n"
        "B,2020-01-01,H-3,dry,,,,\n"
        "B,2020-02-01,H-3,ND,,Bq/L,,\n"
        "B,2020-03-01,H-3,>90,,Bq/L,,\n"
        "B,2020-04-01,H-3,7,1,Bq/L,R,\n"
        "B,2020-04-01,Level,10,,ft,,\n"
        "B,2020-04-01,Sr-90,7,1,Bq/L,,\n"
    )
    options = {"analyte": "H-3", "unit": "Bq/L", "head": "level", "head_unit": "m"}
    with pytest.warns(UserWarning, match="2 × blank"):
        kept = read(text, **options)
    assert list(kept["value"]) == pytest.approx([-3.7, -3.7, 3.048])
    assert kept["sigma"][0] == pytest.approx(11.1)
    assert list(kept["quantity"]) == ["concentration", "concentration", "head"]
    assert kept["sample type"][1] == "Duplicate"
    assert dict(read(text, left_out=True, **options)[["row", "reason"]].to_numpy()) == {
        3: "duplicate",
        5: "blank or spike",
        6: "blank or spike",
        7: "no result",
        8: "non-detect without a limit",
        9: "above the measuring range",
        10: "rejected by the laboratory",
        12: "another analyte",
    }


def test_a_column_of_heads_in_a_long_table_counts_once_per_sample(read):
    text = "well,day,analyte,value,wl\nA,1,TCE,5,12.5\nA,1,PCE,6,12.5\nA,2,TCE,7,12.4\n"
    assert list(read(text, "TCE", head="wl")["value"]) == [5, 7, 12.5, 12.4]


def test_coordinates_are_joined_or_the_well_is_named(read):
    wells = pd.DataFrame({"Name": [" mw-2", "007"], "Easting": [1.125, 3], "Northing": [2, 4]})
    table = read(CLEAN, "benzene", wells=wells.assign(deep=[10, 20]))
    assert table[["x", "y", "deep"]].to_numpy().tolist() == [[3, 4, 20]] + [[1.125, 2, 10]] * 2
    with pytest.raises(ValueError, match=r"no coordinates: \['007'\]"):
        read(CLEAN, "benzene", wells=wells[:1])
    with pytest.raises(ValueError, match=r"'007' .* would multiply"):
        read(CLEAN, "benzene", wells=pd.concat([wells, wells[1:].assign(Easting=9)]))


def test_ids_saved_as_floats_are_whole_again(read):
    assert list(read("well,day,value\n4335.0,1,2\n12.0,1,2")["well"]) == ["4335", "12"]
    assert list(read("well,day,value\n12.0,1,2\n12.1,1,2")["well"]) == ["12.0", "12.1"]


def test_a_workbook_with_notes_and_a_non_detect_in_its_cell_format(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on each well"])
    page = book.create_sheet("Results")
    for row in [
        ["Quarterly monitoring"],
        [None, "Well", "Date", "Benzene [mg/L]"],
        [None, "007", datetime.date(2020, 1, 15), "1,2005"],
        [None, "MW-2", datetime.datetime(2020, 2, 3), 0.0005],
        [None, "MW-2", 43894, 0.25],
    ]:
        page.append(row)
    page["D4"].number_format = '"<"0.0000'
    book.save(path := tmp_path / "export.xlsx")
    assert_clean(gw.read_observations(path, "benzene", "ug/L"))
    book.copy_worksheet(page)
    book.save(path)
    with pytest.raises(ValueError, match="Choose one with sheet="):
        gw.read_observations(path, "benzene")
    assert_clean(gw.read_observations(path, "benzene", "ug/L", sheet="Results"))


def test_other_encodings_are_named_and_huge_tables_refused(tmp_path, monkeypatch):
    (path := tmp_path / "export.csv").write_bytes(CLEAN.replace("ug", "µg").encode("cp1252"))
    with pytest.raises(ValueError, match="encoding='cp1252'"):
        gw.read_observations(path, "benzene")
    assert_clean(gw.read_observations(path, "benzene", "ug/L", encoding="cp1252"))
    monkeypatch.setattr(sheet, "MAX_CELLS", 20)
    with pytest.raises(ValueError, match="more than 20 cells"):
        gw.read_observations(path, "benzene", encoding="cp1252")


@given(
    results=st.lists(st.tuples(st.floats(1e-6, 1e9), st.booleans()), min_size=1, max_size=8),
    separator=st.sampled_from(";\t|"),
    decimal=st.sampled_from(".,"),
)
def test_written_results_come_back(tmp_path_factory, results, separator, decimal):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    cells = [("<" * below + repr(value)).replace(".", decimal) for value, below in results]
    pd.DataFrame({"well": "A", "day": range(len(cells)), "value": cells}).to_csv(
        path, sep=separator
    )
    table = gw.read_observations(path, decimal=decimal)
    assert list(zip(table["value"], table["censored"], strict=True)) == results


@pytest.mark.parametrize(
    ("file", "analyte", "rows", "censored", "wells", "first", "last"),
    [
        ("BasicExample_WellData.csv", "BENZENE", 137, 35, 11, "2002-10-31", "2006-02-01"),
        ("gw_data.csv", "Chromium, dissolved", 148, 121, 8, "2007-12-20", "2013-10-02"),
        # Of 601 rows and 99 non-detects, five are blanks or reference material; one has no number.
        ("inl_chromium.csv", "Chromium, wf", 595, 94, 10, "1967-10-25", "2023-10-18"),
    ],
)
def test_real_long_exports(shared, file, analyte, rows, censored, wells, first, last):
    table = gw.read_observations(shared / "outside/exports" / file, analyte=analyte, unit="ug/L")
    assert (len(table), table["censored"].sum(), table["well"].nunique()) == (rows, censored, wells)
    assert [str(day.date()) for day in table["time"].agg(["min", "max"])] == [first, last]


def test_real_exports_with_heads_coordinates_and_wide_form(shared):
    folder = shared / "outside/exports"
    table = gw.read_observations(
        folder / "BasicExample_WellData.csv", "benzene", head="GW",
        wells=folder / "BasicExample_WellCoords.csv",
    )  # fmt: skip
    assert table["value"][table["censored"]].value_counts().to_dict() == {10: 30, 50: 5}
    assert (table["quantity"] == "head").sum() == 109
    assert np.allclose(table["x"][table["well"] == "MW-03"], 22.95073264)
    with pytest.raises(ValueError, match="one time="):
        gw.read_observations(folder / "grift_BTEXIIN.csv", "Benzene")
    wide = gw.read_observations(folder / "grift_BTEXIIN.csv", "Benzene", "mg/L", time="2019-06-01")
    assert [len(wide), wide["value"].min(), wide["value"].max()] == pytest.approx(
        [26, 0.004, 2.503]
    )

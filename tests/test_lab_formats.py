"""Exports are read as their formats define them, and what is not understood is named."""

import geopandas
import numpy as np
import pandas as pd
import pytest

import pymc_gwsource as gw
from pymc_gwsource.observations.codes import Codes, Meaning
from pymc_gwsource.site.units import conversion, factor

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Rows left out")


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **options):
        (tmp_path / "export.csv").write_text(text, "utf-8")
        return gw.read_observations(tmp_path / "export.csv", *arguments, **options)

    return read


def coded(heading, *codes):
    rows = "".join(f'W{row},2021-03-15,2,5,ug/L,"{code}"\n' for row, code in enumerate(codes))
    return f"Well,Date,Result,RL,Units,{heading}\n{rows}"


def results(table):
    return list(zip(table["well"], table["value"].round(9), table["censored"], strict=True))


@pytest.mark.parametrize(
    ("heading", "kept", "non_detects", "left_out"),
    [
        ("Qualifier", "J J- J-R B* JB", "U UJ UN* UF1 UL DL K BRL J,U", "R R* J,R U,R UR Omit GT"),
        ("remark_cd", "E A", "R M U", ">"),
        ("PARVQ", "= DN TR", "ND", "SU IN NR"),
        ("Result_MeasureQualifierCode", "H2 L", "DL K LTGTE", "E R NRR"),
        ("detect_flag", "Y", "N", ""),
        ("an odd name", "= J", "ND", "R"),
        ("Outcome", "Detected", "Non-detect BDL", ""),
        ("reportable_result", "Yes", "", "No"),
        ("ResultStatusIdentifier", "Final Preliminary", "", "Rejected"),
        ("dqi_cd", "R S", "", "Q X"),
        ("sample_type_code", "N FD", "", "MS SD BS BD AB LR"),
        ("QCCODE", "CS", "", "LB1 BS2 NC"),
        ("Type", "MB Bedrock", "", "Blank"),
    ],
)
def test_codes_mean_what_their_format_says(read, heading, kept, non_detects, left_out):
    kept, non_detects = kept.split(), non_detects.split()
    table = read(coded(heading, *kept, *non_detects, *left_out.split()))
    assert list(table[heading]) == kept + non_detects
    assert list(table["value"]) == [2] * len(kept) + [5] * len(non_detects)
    assert list(table["censored"]) == list(table["value"] == 5)


@pytest.mark.parametrize(
    ("heading", "code"),
    [("Flag", "XQ"), ("Q", "J,ZZ"), ("lab_qualifiers", "K"), ("Detected", "?"), ("QCCODE", "ZZ")],
)
def test_an_unknown_code_is_refused_with_a_repair_that_works(read, heading, code):
    text = coded(heading, "", code)
    with pytest.raises(ValueError, match=rf"under '{heading}', first in row 3.*codes="):
        read(text)
    assert [len(read(text, codes={code: what})) for what in ("keep", "leave out")] == [2, 1]


def test_unknown_words_are_named(read):
    text = "Well,Date,Result,Units\nA,2021-03-15,1,ug/L\nB,2021-03-15,n.n.,ug/L\n"
    with pytest.warns(UserWarning, match=r"\['n.n.'\] under 'Result'"):
        read(text)
    assert results(read(text, codes={"n.n.": "non-detect"}, detection_limit=3))[1] == ("B", 3, True)
    with pytest.raises(ValueError, match=r"\['XY'\] under 'Result'"):
        read(text.replace("n.n.", "4 XY"))
    with pytest.raises(ValueError, match=r"whether \['ND'\] under 'VQ' mark non-detects"):
        read(coded("VQ", "ND", "ND"))


@pytest.mark.parametrize(
    ("file", "column", "heading"),
    [
        ("wqx_qualifiers.csv", "Code", "MeasureQualifierCode"),
        ("wqx_conditions.csv", "Name", "ResultDetectionConditionText"),
    ],
)
def test_no_non_detect_in_the_wqx_lists_passes_as_detected(shared, file, column, heading):
    table = pd.read_csv(shared / "outside/exports" / file, keep_default_na=False)
    listed = table[column][table.iloc[:, -1] == "Non-Detect"].rename(heading)
    others = listed[Codes({}).read(listed, "qualifier") != Meaning.NON_DETECT]
    assert set(others) <= {"Not Reported"}  # which was not analysed, and is left out
    passed = table[column][table.iloc[:, -1] == "Pass"].rename(heading)
    censored = passed[Codes({}).read(passed, "qualifier", "keep") == Meaning.NON_DETECT]
    assert set(censored) <= {"LT", "CUG"}  # "less than", and "not detected"


@pytest.mark.parametrize(
    ("heading", "code", "censored"),
    [("", "DL", True), ("", "ND", True), ("TCE_code", "ND", True), ("TCE oxide", "ND", False)],
)
def test_flags_in_a_wide_table_need_no_usual_heading(read, heading, code, censored):
    text = f"Well,Day,TCE,{heading},PCE\nA,1,1,{code},2\nB,1,1,,2\n"
    assert list(read(text, "TCE")["censored"]) == [censored, False]


@pytest.mark.parametrize(("heading", "codes"), [("Prep", "Total Dissolved"), ("Filtered", "N Y")])
def test_fractions_are_found_under_other_headings(read, heading, codes):
    with pytest.raises(ValueError, match="fraction="):
        read(coded(heading, *codes.split()))
    assert list(read(coded(heading, *codes.split()), fraction="total")["well"]) == ["W0"]


def test_rows_that_begin_with_a_hash_are_not_comments(read):
    assert len(read("# A note\n#\n#,Well,Day,Result\n#1,A,1,1\n#2,B,1,1\n#3,B,2,2\n")) == 3


def test_total_and_dissolved_are_kept_apart(read):
    text = coded("total_or_dissolved", "T", "D", "Filtered", "Suspended")
    with pytest.raises(ValueError, match=r"\['T', 'D', 'Filtered', 'Suspended'\].*fraction="):
        read(text)
    assert list(read(text, fraction="dissolved")["well"]) == ["W1", "W2"]
    assert list(read(text, fraction=["total", "suspended"])["well"]) == ["W0", "W3"]
    assert len(read(coded("Fraction", "D", "Dissolved", "N"))) == 3
    with pytest.raises(ValueError, match="not understood"):
        read(coded("Fraction", "Bed sediment"))


def test_bases_are_converted_on_request_and_never_mixed(read):
    text = (
        "Well,Date,Result,Units,MethodSpeciationName\nA,2021-03-15,10,mg/L,as N\n"
        "A,2021-03-15,44.3,mg/L,as NO3\nB,2021-03-15,62.004,mg/L,as NO3\n"
    )
    with pytest.raises(ValueError, match=r"different bases.*unit='mg/L as N"):
        read(text, unit="mg/L")
    assert results(read(text, unit="mg N/L")) == [("A", 10, False), ("B", 14.007, False)]


NWIS = '# A comment, with a " in it\n' * 150 + (
    "#  P00618  - Nitrate, water, filtered, milligrams per liter as nitrogen\n"
    "#  P01030  - Chromium, water, filtered, micrograms per liter\n#\n"
)


@pytest.mark.parametrize(
    "body",
    [
        "site_no,sample_dt,r00618,p00618,r01030,p01030\n15s,10d,1s,12s,1s,12s\n"
        "A,2021-03-15,<,1,E,30\nB,2021-03-15,,2,<,5\n",
        "site_no,sample_dt,p00618,p01030\n15s,10d,12s,12s\n"
        "A,2021-03-15,< 1,E 30\nB,2021-03-15,2,< 5\n",
        "site_no,sample_dt,parm_cd,remark_cd,result_va\n15s,10d,5s,1s,12s\nA,2021-03-15,00618,<,1\n"
        "A,2021-03-15,01030,E,30\nB,2021-03-15,00618,,2\nB,2021-03-15,01030,<,5\n",
    ],
)
def test_nwis_files_wide_and_long(read, body):
    text = NWIS + body.replace(",", "\t")
    assert results(read(text, "01030", "mg/L")) == [("A", 0.03, False), ("B", 0.005, True)]
    assert results(read(text, "00618", "ug/L as N")) == [("A", 1000, True), ("B", 2000, False)]
    with pytest.raises(ValueError, match="Row 156 has '2021-13-15'"):
        read(text.replace("A\t2021-03", "A\t2021-13"), "00618")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Date,MW-1,MW-2\n2021-03-15,1.2,<3\n2021-04-15,,4\nMean,1.2,3.5\n", {}),
        ("Date,MW-1,Q,MW-2,Q\n2021-03-15,1.2,,3,U\n2021-04-15,,,4,J\n", {}),
        ("Date,MW-1,MW-1 Q,MW-2,MW-2 Q\n2021-03-15,1.2,,3,U\n2021-04-15,,,4,\n", {}),
        ("Date,MW-1 (ppb),MW-2 (ppm)\n2021-03-15,1.2,<0.003\n2021-04-15,,0.004\n", {}),
        (
            "Date,Analyte,Units,MW-1,MW-2,Rain\n2021-03-15,TCE,ug/L,1.2,<3,7\n"
            "2021-03-15,PCE,mg/L,9,9,7\n2021-04-15,TCE,ug/L,,4,0\n",
            {"well_columns": ["MW-1", "MW-2"]},
        ),
    ],
)
def test_a_column_per_well(read, text, options):
    table = read("All results in ug/L\n" + text, "TCE", "ug/L", **options)
    assert results(table) == [("MW-1", 1.2, False), ("MW-2", 3, True), ("MW-2", 4, False)]


def test_columns_are_not_taken_for_wells_on_a_guess(read):
    with pytest.raises(ValueError, match=r"No well column.*well_columns="):
        read("Date,NO3,Sr-90\n2021-03-15,1,2\n")
    text = "Date,MW-1,Spring\n2021-03-15,1,2\n"
    with pytest.raises(ValueError, match=r"whether \['Spring'\] are wells"):
        read(text)
    wells = pd.DataFrame({"well": ["MW-1", "Spring"], "x": [5, 6], "y": 0})
    assert list(read(text, wells=wells)["x"]) == [5, 6]


def test_a_table_of_wells_beside_the_results_is_joined_by_name(read):
    table = read(
        "WellName,SampleDate,Result,,WellName,XCoord,YCoord,CoordUnits\n"
        "B,2021-03-15,2,,A,10,100,feet\nA,2021-03-15,1,,B,20,200,\nB,2021-09-15,2,,,,,\n"
    )
    assert list(table["x"]) == [20, 10, 20] and set(table["xy_unit"]) == {"feet"}


def test_real_gwsdat_and_wqx_3_exports(shared):
    folder = shared / "outside/exports"
    book = gw.read_observations(folder / "gwsdat_basic.xlsx", "benzene", head="GW")
    files = gw.read_observations(
        folder / "BasicExample_WellData.csv", "benzene", head="GW",
        wells=folder / "BasicExample_WellCoords.csv",
    )  # fmt: skip
    same = ["well", "time", "value", "censored", "x", "y", "unit", "xy_unit"]
    pd.testing.assert_frame_equal(book[same], files[same])
    table = gw.read_observations(folder / "wqx3_results.csv", "Ammonia and ammonium", "mg/L as N")
    # The fourth row restates the first as NH4.
    assert list(table["censored"]) == [True, True, False] and set(table["value"]) == {0.02}


@pytest.mark.parametrize(
    ("unit", "to", "ratio"),
    [
        ("ppt", "ug/L", 1e-3),
        ("pg/L", "ng/L", 1e-3),
        ("mg N/L", "ug/L", 1e3),
        ("mg NO3-N/L", "mg/L as NO3", 4.4266),
        ("mg L-1", "ug/L", 1e3),
        ("µg·l⁻¹", "mg/L", 1e-3),
        ("g m-3", "mg/L", 1),
        ("TU", "pCi/L", 3.216),
    ],
)
def test_units_are_read_wherever_they_stand(read, unit, to, ratio):
    for text in [
        f"Well,Date,TCE,Units\nA,2021-03-15,1,{unit}",
        f"Well,Date,TCE ({unit})\nA,2021-03-15,1",
        f"Well,Date,TCE {unit}\nA,2021-03-15,1",
        f"Well,Date,TCE\n,,{unit}\nA,2021-03-15,1",
        f"Results in {unit} (the standard is 5 g/L)\nWell,Date,TCE\nA,2021-03-15,1",
        f"Well,Date,TCE\nA,2021-03-15,1\n\nTCE in {unit}; chloride in g/L.",
    ]:
        assert list(read(text, "TCE", to)["value"]) == pytest.approx([ratio], rel=1e-3)


def test_units_that_are_missing_unknown_or_in_doubt_are_named(read):
    text = "Well,Date,TCE\nA,2021-03-15,1\n"
    with pytest.warns(UserWarning, match="states no unit for 'TCE'"):
        read(text, "TCE", "mg/L")
    with pytest.warns(UserWarning, match="'mmol/L' of .* is not known"):
        read(text.replace("TCE", "TCE (mmol/L)"), "TCE")
    with pytest.warns(UserWarning, match="Row 2 is in ug/L, but its heading"):
        read("Well,Day,Result (mg/L),Units\nA,1,1,ug/L")
    with pytest.raises(ValueError, match=r"several units, \['ug/L', 'mg/L'\]"):
        read("Organics in ug/L; metals in mg/L\n" + text, "TCE")


@pytest.mark.parametrize(
    ("heading", "cell"), [("SD (ug/L)", 120), ("SD (%)", 10), ("SD %", 10), ("SD", "10%")]
)
def test_a_standard_deviation_has_its_own_unit(read, heading, cell):
    table = read(f"Well,Date,Result (mg/L),{heading}\nA,2021-03-15,1.2,{cell}\n", unit="ug/L")
    assert table["sigma"][0] == pytest.approx(120)


def test_codes_for_missing_values_are_not_results(read):
    text = "Well,Date,Result\nA,2021-03-15,-9999\nA,2021-04-15,-3\n"
    assert list(read(text)["value"]) == [-3]
    assert list(read(text, left_out=True)["reason"]) == ["code for a missing value"]


def test_places_and_times_state_their_units(read):
    row = read("Well,X (ft),Y (m),Screen top (m),Time (years),Result\nA,1,3.048,6.096,2,1").iloc[0]
    assert [row["x"], row["y"], row["screen_top"]] == pytest.approx([1, 10, 6.096])
    assert list(row[["xy_unit", "z_unit", "time_unit"]]) == ["ft", "m", "years"]
    table = read("Coordinates in feet\nWell,X,Y,Z,Day,Result\nA,1,2,10,2,1")
    assert table.filter(like="_unit").iloc[0].to_dict() == {"xy_unit": "feet", "time_unit": "d"}


@pytest.mark.parametrize("spelling", ["US survey foot", "ftUS", "us-ft", "ft (US)", "survey feet"])
def test_us_survey_feet(spelling):
    assert 3937 * factor(spelling, "m") == pytest.approx(1200, rel=1e-12)
    assert conversion(spelling, "ft") == 1


@pytest.mark.parametrize("suffix", ["", ".gpkg", ".shp", ".geojson"])
def test_wells_come_from_gis(read, tmp_path, suffix):
    text = "Well,Date,Result\nb,2021-03-15,2\nA,2021-03-15,1\n"
    x, y = [6_100_000.125, 6_100_500], [2_000_000, 2_000_250]
    layer = geopandas.GeoDataFrame(
        {"WELL_ID": ["A", "B"], "X": [0, 0]}, geometry=geopandas.points_from_xy(x, y), crs=2227
    )

    def saved(layer):
        if suffix:
            layer.to_file(tmp_path / f"wells{suffix}")
        return tmp_path / f"wells{suffix}" if suffix else layer

    table = read(text, wells=saved(layer))
    np.testing.assert_allclose(table[["x", "y"]], np.c_[x, y][::-1], rtol=1e-12)
    assert (table["crs"][0], table["xy_unit"][0]) == ("EPSG:2227", "US survey foot")
    degrees = saved(layer.to_crs(4326))
    with pytest.raises(ValueError, match=r"in degrees.*crs="):
        read(text, wells=degrees)
    np.testing.assert_allclose(read(text, wells=degrees, crs="EPSG:2227")["x"], x[::-1], atol=0.1)
    with pytest.raises(ValueError, match="is a Polygon"):
        read(text, wells=saved(layer.set_geometry(layer.buffer(1))))

"""Parsing the separators, headers and cells of text tables."""

import numpy as np
import pytest

from .samples import BODY, HEADER, PATH_GAL, PLAIN, ROWS, STATIONS, WIDE, YIELDS, replace_cell


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t").replace(".", ","),
        PLAIN.replace(",", "   "),
        PLAIN.replace(",", " , "),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.upper(),
        "Wheat\n\n" + PLAIN,
        "Wheat,,\n,,\n" + PLAIN,
        "Wheat, spring trial, north field\n" + PLAIN,
        '"Wheat\nin two lines"\n' + PLAIN,
        "Wheat, 1911, 20 plots, a, b\n" + PLAIN,
        HEADER + "\n,,\n".join(ROWS) + "\n\n",
        HEADER + "\n".join(np.random.default_rng(0).permutation(ROWS)),
        "," + HEADER + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS)),
    ],
)
def test_every_dialect_gives_the_same_grid(read, text):
    result = read(text)
    np.testing.assert_array_equal(result.data, YIELDS)
    assert result.data.dims == ("y", "x")
    assert result.data["x"].values.tolist() == [1, 2, 3, 4]
    assert (result.graph, result.outside) == (None, None)


@pytest.mark.parametrize(
    "text",
    [
        "Site,Rothamsted\nYear,1910\n\n" + PLAIN,
        "Site,Rothamsted,\nYear,1910,\n,,\n" + PLAIN,
        "Wheat by row and column\n" + PLAIN.replace(",", " "),
    ],
)
def test_notes_with_header_words_are_skipped(read, text):
    np.testing.assert_array_equal(read(text).data, YIELDS)


def test_declared_missing_values_and_decimal_marks(read):
    for text, missing in [("-9999", -9999), ("-9999.0", "-9999"), ("?", ["?"])]:
        assert read(replace_cell(text), missing=missing).data.isnull().sum() == 1
    assert read(replace_cell("-9999"), check_fill=False).data.min() == -9999
    assert read("row;col;v\n1;1;1,234\n", decimal=",").data.item() == 1.234
    assert read("row,col,v\n1,1,1.234\n1,2,999\n1,3,800\n").data.max() == 999


def test_invalid_covariate_is_logged_and_omitted(read):
    result = read("row,col,value,height\n1,1,0,5\n1,2,1,-9999\n1,3,1,6\n")
    assert "height" not in result.covariates
    assert any("'height' on line 3" in choice for choice in result.choices)


def test_categories_are_normalized_but_case_sensitive(read):
    result = read("row,col,v,soil\n1,1,0,l\u00f6ss a\n1,2,1,lo\u0308ss\u00a0a\n1,3,1,b\n1,4,1,B\n")
    assert result.covariates["soil"].values.tolist() == [["l\u00f6ss a"] * 2 + ["b", "B"]]
    assert "In 'soil', 'b', 'B' are different categories." in result.choices


@pytest.mark.parametrize("levels", ["NNNP", "TNNFPK"])
def test_treatment_labels_are_not_booleans(read, levels):
    rows = "".join(f"1,{n},2.5,{level}\n" for n, level in enumerate(levels))
    assert "".join(read("row,col,z,trt\n" + rows).covariates.trt.values[0]) == levels


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (PLAIN + ROWS[0], {}, r"lines 2 and 14 .* duplicates of one cell \(row 1, col 1\)"),
        (replace_cell("-9999"), {}, "line 3 .* -9999, .* undeclared fill value"),
        (replace_cell("9.96921e36"), {}, "undeclared fill value"),
        (replace_cell("1.7five"), {}, "line 3 .* '1.7five'"),
        (replace_cell("1e999"), {}, "not a finite number"),
        (replace_cell("1,75"), {}, "line 3 .* 4 cells"),
        (PLAIN + "4,1", {}, "line 14 .* 2 cells"),
        (PLAIN + "Total,,88.5", {}, "line 14"),
        (PLAIN + "90000,90000,1", {}, "90,000 x 90,000 cells, above the limit"),
        ("row,col,v\n1,1,0\n1e9,1e9,1\n", {}, "above the limit"),
        (PLAIN + "2.3,1,1", {}, "even spacing"),
        (PLAIN.encode("utf-16"), {}, "not UTF-8"),
        (BODY, {}, "no header"),
        (HEADER, {}, "no rows"),
        ("", {}, "not a table"),
        ("row,col,v,v\n1,1,1,1\n", {}, "'v' 2 times"),
        ("row;col;v\n1;1;1,234\n", {}, "may group thousands"),
        ("row;col;v;w\n1;1;1.234;0,5\n", {"variable": "v"}, "may group thousands"),
        ("row,col,v\n1,1,Y\n1,2,N\n1,3,maybe\n", {}, "line 4 .* neither yes nor no"),
        ("row,col,a,b\n1,1,1,1\n", {}, "variable= to one of 'a', 'b'"),
        ("i,j,v\n1,1,1\n", {}, "row= and column= to two of 'i', 'j', 'v'"),
        (PLAIN, {"variable": "grain"}, "choose from 'yield'"),
        (WIDE.replace("B", "b"), {"stations": STATIONS}, "missing from coordinates: 'b'"),
        (WIDE.replace("1.5", "-999"), {"stations": STATIONS}, "'B' on line 2"),
        (WIDE.replace("-02", "-01"), {"stations": STATIONS}, "duplicates"),
        (
            WIDE.replace("2020-01-", "03/").replace(",0,1", "/2020,0,1").replace(",2,", "/2020,2,"),
            {"stations": STATIONS},
            "swapped",
        ),
        (WIDE, {"stations": STATIONS + "B,61,11,0\n"}, "duplicated labels: 'B'"),
        (WIDE, {"stations": STATIONS.replace("60,13", ",13")}, "line 4"),
        ("id,v\n10,1\n20,2\n31,3\n", {"gal": PATH_GAL}, "missing from table.csv: 30.* 31"),
        ("id,v\n10,1\n20,2\n30,3\n30,4\n", {"gal": PATH_GAL}, "duplicates"),
        ("id,v\n10,1\n", {"gal": PATH_GAL[:12]}, "not a complete GAL file"),
    ],
)
def test_invalid_table_raises_a_one_line_error(read, text, arguments, message):
    with pytest.raises(ValueError, match=message) as raised:
        read(text, **arguments)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("month,day,007,B,C\n1,31,0,0,0\n2,1,0,0,0\n", "no year"),
        ("year,month,day,007,B,C\n2021,2,28,0,0,0\n2021,2,29,0,0,0\n", "line 3 .* no date"),
        ("t,007,B,C\n1,0,-9999,1.5\n2,-8888,0,2\n", "contains -9999"),
        ("t,007,B,C\n1,0,-1,1.5\n2,0.2,0,2\n", "'B' on line 2 .* contains -1,"),
        ("t,007,B,C\n1,0,0.5,\n2,0.2,0,T\n", "line 3 .* 'C' = 'T'"),
        ("t\t007\tB\tC\n1\t980\t0\t0\n2\t1.037\t0\t0\n", "may group thousands"),
    ],
)
def test_invalid_wide_table_names_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, STATIONS)

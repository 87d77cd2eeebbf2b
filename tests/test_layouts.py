"""Awkward table layouts: the flags in the command's messages lead to the right reading."""

import io
import re
import shlex
import subprocess
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

MAX_STEP_COUNT = 6
FLAG = re.compile(
    r"--(?:transpose|header|no-header)\b"
    r"|--(?:skip-rows|comment|na-values|missing|id|label|exclude)[ =](?:'[^']*'|[^\s'])+"
)
COLUMNS = ["height", "weight", "age"]
NAMES = ["Ann", "Bob", "Cy", "Dee", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo", "Kim", "Lou"]
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(RANDOM.normal([30, 50, 40], 6, (12, 3)).round(1), NAMES, COLUMNS)
HEADER = "name,height,weight,age\n"


def format_rows(frame, **options):
    return frame.to_csv(header=False, lineterminator="\n", **options)


def format_summary(label, values, decimals=2):
    return format_rows(values.round(decimals).to_frame(label).T)


def replace_cells(marker, rows, columns):
    """Returns the table's text with `marker` in some cells."""
    frame = DATA.astype(object)
    frame.loc[rows, columns] = marker
    return HEADER + format_rows(frame)


ROWS = format_rows(DATA)
UNNAMED_ROWS = format_rows(DATA, index=False)
TOP, BOTTOM = DATA[:5], DATA[5:]


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(line, text=None):
        arguments = [command, *shlex.split(line)]
        return subprocess.run(arguments, input=text, capture_output=True, encoding="utf-8")

    return run_command


def parse_advice(stderr):
    """Returns the first run of adjacent flags: the remedy that a message offers first."""
    # Every policy for missing cells is valid, and only this one leaves exact values to compare.
    if "missing cell" in stderr and "--missing drop" in stderr:
        return "--missing drop"
    match = re.search(f"(?:{FLAG.pattern})(?: (?:{FLAG.pattern}))*", stderr)
    return match and match[0].rstrip(".,;")


def follow_advice(run, path, expected, flags=""):
    """Adds each message's flags until there are none, and compares the result with `expected`.

    Returns the flags and the last summary. The full-rank `denoise` shows what was read.
    """
    for _ in range(MAX_STEP_COUNT):
        fit = run(f"fit {path} --kernel linear -k {expected.shape[1]} --model m {flags}")
        advice = parse_advice(fit.stderr)
        if not advice:
            break
        flags += f" {advice}"
    assert fit.returncode == 0 and not advice, f"{flags}: {fit.stderr}"
    used = f"{expected.shape[1]} columns: {', '.join(expected.columns)}\n"
    assert used in fit.stderr, f"{flags}: {fit.stderr}"
    actual = pd.read_csv(io.StringIO(run(f"denoise m {path} {flags}").stdout))
    assert_allclose(actual[expected.columns], expected, atol=1e-8, err_msg=flags)
    return flags.strip(), fit.stderr


def check_text(run, text, expected, flags=""):
    with open("table.csv", "w", encoding="utf-8") as file:
        file.write(text)
    return follow_advice(run, "table.csv", expected, flags)


ANNOTATED = (
    f",pathway,trend,{','.join(NAMES)}\ngroup,,,{','.join(['sick'] * 6 + ['well'] * 6)}\n"
    + format_rows(DATA.T.set_index([COLUMNS, ["lipid", "sugar", "lipid"], ["up", "up", "down"]]))
)
CLASSES = ",".join(["sick"] * 6 + ["well"] * 6)
GROUPS = [("North", TOP), ("South", BOTTOM)]

# Each layout needs a flag, and must not be read without it.
REJECTED_LAYOUTS = {
    "units": f"{HEADER},cm,kg,years\n{ROWS}",
    "units and types": f"{HEADER}unit,cm,kg,years\ntype,float,float,float\n{ROWS}",
    "repeated units": f"{HEADER},cm,cm,cm\n{ROWS}",
    "units with a number": f"{HEADER},cm,kg,1\n{ROWS}",
    "Orange": "height\tweight\tage\tkind\nc\tc\tc\td\n\t\t\tclass\n"
    + format_rows(DATA.assign(kind="a"), index=False, sep="\t"),
    "pandas column levels": f",a,a,b\n,height,weight,age\nname,,,\n{ROWS}",
    "years below the header": f"{HEADER},2019,2020,2021\n{ROWS}",
    "named row of years": f"{HEADER}year,2019,2020,2022\n{ROWS}",
    "years and no names": f"height,weight,age\n2019,2020,2021\n{UNNAMED_ROWS}",
    "wavelengths": f"{HEADER}nm,400,402,404\n{ROWS}",
    "units below a header with a hash": f"#{HEADER},cm,kg,years\n{ROWS}",
    "annotated matrix": ANNOTATED,
    "classes above the names": f"class,{CLASSES}\n{DATA.T.to_csv()}",
    "groups above an annotated matrix": "{1}\n{0}\n{2}".format(*ANNOTATED.split("\n", 2)),
    "classes named above an annotation": f",class,{CLASSES}\n"
    + DATA.T.set_index([COLUMNS, ["x", "y", "x"]]).rename_axis(["gene", "kind"]).to_csv(),
    "numeric classes above the names": f"Label{',0' * 6}{',1' * 6}\n{DATA.T.to_csv()}",
    "classes above numeric names": f"class,{CLASSES}\n"
    + DATA.set_axis(range(101, 113)).T.rename_axis("sample").to_csv(),
    "matrix with numeric classes": f"gene,{','.join(NAMES)}\nLabel{',0' * 6}{',1' * 6}\n"
    + format_rows(DATA.T),
    "comments among the rows": f'{HEADER}# a,"b\n{format_rows(TOP)}# reset\n{format_rows(BOTTOM)}',
    "commented-out row": f"{HEADER}{format_rows(TOP)}# Zed,1,2,3\n{format_rows(BOTTOM)}",
    "comment among unnamed rows": f"height,weight,age\n{UNNAMED_ROWS}#end, of, run\n",
    "comment below a NumPy header": f"# height,weight,age\n{UNNAMED_ROWS}# end\n",
    "total": HEADER + ROWS + format_summary("Total", DATA.sum()),
    "total above": HEADER + format_summary("Total", DATA.sum()) + ROWS,
    "minimum and maximum": HEADER + ROWS + format_rows(DATA.agg(["min", "max"])),
    "median": HEADER + ROWS + format_summary("Median", DATA.median()),
    "standard deviation first": HEADER
    + ROWS
    + format_summary("SD", DATA.std(), 1)
    + format_summary("Mean", DATA.mean(), 0)
    + format_summary("SE", DATA.sem()),
    "describe": HEADER + ROWS + format_rows(DATA.describe()),
    "one subtotal": HEADER
    + format_rows(TOP)
    + format_summary("Subtotal", TOP.sum())
    + format_rows(BOTTOM),
    "group totals": HEADER
    + "".join(format_rows(x) + format_summary(f"{name} total", x.sum()) for name, x in GROUPS)
    + format_summary("Grand total", DATA.sum()),
    "group means": HEADER
    + "".join(format_rows(x) + format_summary("Average", x.mean(), 1) for _, x in GROUPS),
    "group of one row": HEADER
    + "".join(format_rows(x) + format_summary("Total", x.sum()) for x in [DATA[:1], DATA[1:]]),
    "group headings": HEADER + "".join(f"{name},,,\n{format_rows(x)}" for name, x in GROUPS),
    "source": f"{HEADER}{ROWS}Source: lab 3,,,\n",
    "total and notes": f"{HEADER}{ROWS}{format_summary('Sum', DATA.sum())}\nSource: lab,,,\nEnd\n",
    "total in a numeric column": f"height,weight,age\n{UNNAMED_ROWS}Total,600,480\n",
}


@pytest.mark.parametrize("name", REJECTED_LAYOUTS)
def test_advice_leads_to_the_right_reading(run, name):
    text = REJECTED_LAYOUTS[name]
    first = run("fit - --kernel linear", text)
    assert first.returncode == 1
    assert "--missing" not in first.stderr and "--na-values" not in parse_advice(first.stderr)
    check_text(run, text, DATA)
    if "--keep-totals" in first.stderr:
        assert run("fit - --kernel linear --keep-totals --missing mean", text).returncode == 0


def test_annotated_matrix_is_read_when_transposed_first(run):
    flags, summary = check_text(run, ANNOTATED, DATA, "--transpose")
    assert flags == "--transpose --skip-rows 2-3" and "group" in summary
    check_text(run, ANNOTATED, DATA, "--transpose --skip-rows 2")


def test_groups_above_the_names(run):
    flags, _ = check_text(run, f"tissue,{CLASSES}\n{DATA.T.to_csv()}", DATA)
    assert flags == "--transpose"
    text = REJECTED_LAYOUTS["classes above the names"]
    assert "If the rows are, skip with --skip-rows 1." in run("pca -", text).stderr
    assert "3 rows" in run("pca - --skip-rows 1", text).stderr


def test_summary_rows_beyond_the_first_batches_are_found(run):
    frame = pd.DataFrame(RANDOM.normal(50, 5, (12_000, 3)).round(1), ["x"] * 12_000, COLUMNS)
    text = HEADER + format_rows(frame) + format_rows(frame.agg(["min", "max"]))
    assert "--skip-rows 12002-12003," in run("fit - --kernel linear", text).stderr


def test_summary_in_one_of_several_files_is_located(run, tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + ROWS)
    (tmp_path / "b.csv").write_text(REJECTED_LAYOUTS["one subtotal"])
    message = run("fit a.csv b.csv --kernel linear").stderr
    assert "b.csv, row 7" in message and "--skip-rows b.csv:7," in message


def test_note_row_is_not_filled_with_means(run):
    flags, _ = check_text(run, f"{HEADER}{ROWS}Source: lab 3,,,\n", DATA, "--missing mean")
    assert flags == "--missing mean --skip-rows 14"
    kept = run("fit - --kernel linear --missing mean", f"{HEADER}{ROWS}Zed,,,\n")
    assert len(kept.stdout.splitlines()) == 14


@pytest.mark.parametrize("name", ["years below the header", "describe", "commented-out row"])
def test_keep_totals_keeps_every_row(run, name):
    text = REJECTED_LAYOUTS[name]
    output = run("fit - --kernel linear --keep-totals", text).stdout
    assert len(output.splitlines()) == len(text.splitlines())


def rename_rows(names):
    return HEADER + format_rows(DATA.set_axis(names + NAMES[len(names) :])[::-1])


# Each layout is read with no flags, and gets no advice.
ACCEPTED_LAYOUTS = {
    "comment as wide as the header": (f"# instrument, v2, lab, x\n{HEADER}{ROWS}", DATA),
    "comment with no space": (f"#instrument,v2,lab,x\n{HEADER}{ROWS}", DATA),
    "comment with numbers": (f"# gain,1.5,2.5,3\n{HEADER}{ROWS}", DATA),
    "long preamble": ("# a; 1; 2\n" * 150 + HEADER + ROWS, DATA),
    "two NumPy header lines": (f"# lab, v2, x\n# height,weight,age\n{UNNAMED_ROWS}", DATA),
    "names with a hash": (rename_rows(["#1", "#2", "#ff0000"]), DATA[::-1]),
    "names that are keywords": (rename_rows(["Max", "Min", "Total", "SD", "N"]), DATA[::-1]),
    "class named average": (rename_rows(["average", "good"] * 6), DATA[::-1]),
    "zip codes": (
        "site,height,weight,age\n"
        + format_rows(DATA.set_axis([f"{9000 * i:05}" for i in range(12)])),
        DATA,
    ),
    "zip codes by name": (
        "ZIP,height,weight,age\n" + format_rows(DATA.set_axis([90210, 60601, 10001] * 4)),
        DATA,
    ),
    "zero-padded numbers": (
        HEADER + format_rows(DATA.round(), float_format="%05.0f"),
        DATA.round(),
    ),
}


@pytest.mark.parametrize("name", ACCEPTED_LAYOUTS)
def test_layout_is_read_without_advice(run, name):
    assert check_text(run, *ACCEPTED_LAYOUTS[name])[0] == ""


def test_comment_flag_skips_only_comment_lines(run):
    rows = ROWS.replace("Bob", '"two\n% lines"')
    check_text(run, f'% 5" pipe, "x\n{HEADER}{rows}  % end\n', DATA, "--comment %")
    check_text(run, f"{DATA.T.to_csv()}% end\n", DATA, "--comment % --transpose")
    output = run(
        "fit - --kernel linear --comment '#' --missing mean", f"#\n{UNNAMED_ROWS}#N/A,1,2\n"
    )
    assert output.stdout.startswith("PC1") and len(output.stdout.splitlines()) == 14
    assert run("fit - --comment ';'", "a;b\n;1\n2;3\n").returncode == 2


@pytest.mark.parametrize(
    "marker", [-200, -9999, 999, -99.9, -999.25, 1e30, "Bad Input", "-", "#REF!"]
)
@pytest.mark.parametrize("rows", [["Ann", "Ed"], ["Cy", "Gus", "Lou"]])
def test_advice_for_missing_value_markers(run, marker, rows):
    flags, _ = check_text(run, replace_cells(marker, rows, ["height", "age"]), DATA.drop(rows))
    assert re.fullmatch("--na-values=.* --missing drop", flags)


def test_advice_for_a_marker_in_most_of_a_column(run):
    check_text(run, replace_cells("n.d.", NAMES[:7], ["age"]), DATA[7:])


def test_advice_for_several_codes(run):
    text = replace_cells(-9999, ["Ann"], ["age"]) + "Yan,-200,50,40\nZed,-200.0,50,40\n"
    check_text(run, text, DATA[1:])


def test_code_that_is_a_value_elsewhere_gets_no_flag(run):
    frame = DATA.assign(weight=np.arange(12) * 333.0 % 2000)
    frame.loc[["Ann", "Bob"], "age"] = 999
    summary = run("fit - --kernel linear", HEADER + format_rows(frame)).stderr
    assert 'ordinary value in column "weight"' in summary and "--na-values" not in summary


def test_code_in_a_float32_file(run):
    frame = DATA.astype("f4")
    frame.iloc[[1, 4], 0] = -999.9
    np.save("table.npy", frame.to_numpy())
    summary = run("fit table.npy --kernel linear").stderr
    assert parse_advice(summary) == "--na-values=-999.9"
    output = run("fit table.npy --kernel linear --na-values -999.9 --missing drop")
    assert "2 of 12 rows dropped" in output.stderr


@pytest.mark.parametrize("scaling", ["", "--standardize"])
def test_advice_for_numeric_ids_and_classes(run, scaling):
    frame = DATA.set_index([RANDOM.integers(10**6, 10**8, 12), np.repeat([1, 2, 3], 4)])
    expected = DATA.set_axis(["column3", "column4", "column5"], axis=1)
    summary = run(f"fit - --kernel linear {scaling}", format_rows(frame)).stderr
    assert parse_advice(summary) == "--id 1 --label 2" and "--standardize" not in summary
    check_text(run, format_rows(frame), expected)
    flags, _ = check_text(run, f"Patient No,labels,height,weight,age\n{format_rows(frame)}", DATA)
    assert flags == "--id 'Patient No' --label labels"


@pytest.mark.parametrize(
    ("name", "flags", "variance"),
    [
        ("annotated-matrix.csv", "--transpose --skip-rows 2-3", None),
        ("three-header-rows.tab", "--skip-rows 2-3", 8.16595),
        ("id-and-class.csv", "--id 1 --label 2", None),
        ("missing-code.csv", "--na-values=-200 --missing drop", 17.4634),
    ],
)
def test_advice_for_collected_layouts(run, public_data, name, flags, variance):
    line = f"fit {shlex.quote(str(public_data / 'layouts' / name))} --kernel linear"
    advice = []
    while flag := parse_advice((output := run(" ".join([line, *advice]))).stderr):
        assert flag not in advice
        advice.append(flag)
    assert (" ".join(advice), output.returncode) == (flags, 0)
    if variance:
        assert_allclose(pd.read_csv(io.StringIO(output.stdout)).PC1.var(), variance, rtol=1e-5)


def test_stream_leaves_summary_rows_unscored(run):
    check_text(run, HEADER + ROWS, DATA)
    text = REJECTED_LAYOUTS["group totals"] + "Total,1,2,3\n# x\nSource: lab 3,,,\nZed,-9,1,2\n"
    line = "transform m --follow --comment '#' --na-values -9 --missing mean"
    output = run(line, f"# instrument, v2, lab, x\n{text}")
    is_scored = pd.read_csv(io.StringIO(output.stdout)).PC1.notna()
    assert list(np.flatnonzero(~is_scored)) == [5, 13, 14, 16]
    assert output.stderr.count("--keep-totals") == 4
    assert pd.read_csv(io.StringIO(run(f"{line} --keep-totals", text).stdout)).PC1.notna().all()


def create_sheet(top_row_count=0):
    sheet = openpyxl.Workbook().active
    for row in [[]] * top_row_count + [["name", *COLUMNS], *DATA.reset_index().values.tolist()]:
        sheet.append(row)
    return sheet


def test_merged_cells_repeat(run):
    frame = DATA.set_index([np.repeat(["north", "south"], 6), NAMES]).rename_axis(
        ["region", "name"]
    )
    frame.to_excel("table.xlsx")
    output = pd.read_csv(io.StringIO(run("fit table.xlsx --kernel linear").stdout))
    assert list(output.region) == list(frame.index.get_level_values(0))

    sheet = create_sheet(top_row_count=1)
    sheet["A1"] = "A title across the table"
    for region in ["A1:D1", "C3:C5"]:
        sheet.merge_cells(region)
    sheet.parent.save("table.xlsx")
    expected = DATA.copy()
    expected.iloc[:3, 1] = DATA.iloc[0, 1]
    assert follow_advice(run, "table.xlsx", expected)[0] == ""


def test_hidden_rows_and_columns_are_named(run):
    sheet = create_sheet()
    for row in [3, 4, 9]:
        sheet.row_dimensions[row].hidden = True
    sheet.column_dimensions["C"].hidden = True
    sheet.parent.save("table.xlsx")
    flags, summary = follow_advice(run, "table.xlsx", DATA.drop(["Bob", "Cy", "Hal"]))
    assert flags == "--skip-rows 3-4,9" and "hidden columns C" in summary


def save_with_results(workbook, result, needs_recalculation):
    """Saves `workbook` with `result` as the saved value of each formula, as XlsxWriter does."""
    workbook.calculation.fullCalcOnLoad = needs_recalculation
    workbook.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile("table.xlsx", "w") as target:
        for name in source.namelist():
            text = source.read(name).decode()
            target.writestr(name, re.sub("</f><v ?(/>|></v>)", f"</f><v>{result}</v>", text))


@pytest.mark.parametrize("result", ["", 0])
def test_formulas_without_results_are_named(run, result):
    sheet = create_sheet()
    sheet["E1"] = "ratio"
    for row in range(2, 14):
        sheet[f"E{row}"] = f"=B{row}/C{row}"
    save_with_results(sheet.parent, result, needs_recalculation=True)
    _, summary = follow_advice(run, "table.xlsx", DATA)
    assert "12 formulas with no saved result, the first in cell E2" in summary

    sheet["C5"] = "=C4+1"
    save_with_results(sheet.parent, result, needs_recalculation=True)
    output = run("fit table.xlsx --kernel linear")
    assert output.returncode == 1 and "recalculate" in output.stderr


def test_calculated_zeros_are_values(run):
    sheet = create_sheet()
    sheet["C5"] = "=C4-C4"
    save_with_results(sheet.parent, 0, needs_recalculation=False)
    expected = DATA.copy()
    expected.iloc[3, 1] = 0
    assert "formula" not in follow_advice(run, "table.xlsx", expected)[1]

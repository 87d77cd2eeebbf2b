//! Invalid input is rejected, and the flags that each error suggests resolve it.

use super::*;

#[test]
fn invalid_cell_error_names_row_and_column() {
    let text = "item,price,n\na,1.5,1\n\nb,12.5O,4\nc,3,2\n";
    assert_read_fails(
        text,
        "",
        &["t.csv, row 4, column \"price\": \"12.5O\" is not a number", "--exclude price"],
    );
    assert_eq!(read_dataset(text, "--exclude price").feature_names(), ["n"]);
    assert_eq!(read_dataset(text, "--skip-rows 4").row_count(), 2);
    assert_read_fails("x,y\n#DIV/0!,1\n2,3\n", "", &["row 2", "#DIV/0!"]);
    assert_read_fails("x,y\n1,inf\n2,3\n", "", &["row 2, column \"y\"", "infinite"]);
    assert_read_fails("oops,1,5\n2,3,1\n4,1,7\n", "", &["row 1", "--header"]);
}

#[test]
fn invalid_cells_after_sample_are_detected() {
    let rows = "1,2\n3,5\n".repeat(1000);
    assert_read_fails(
        format!("x,y\n{rows}4,oops\n5,also\n"),
        "",
        &["row 2002, column \"y\": \"oops\""],
    );
    assert_read_fails(format!("x,y\n{rows}4,\"1,234\"\n"), "", &["row 2002", "--decimal"]);
    let late_numbers = format!("x,y\n{}{rows}", "1,low\n".repeat(1100));
    assert_read_fails(&late_numbers, "", &["row 2, column \"y\": \"low\"", "--id y"]);
    assert_eq!(read_dataset(&late_numbers, "--id y").feature_names(), ["x"]);
}

#[test]
fn missing_cells_fail_unless_dropped_or_imputed() {
    let text = "x,y\n1,10\nNA,?\n3,\n8,20\n";
    assert_read_fails(
        text,
        "",
        &[
            "3 missing cells in 2 of 4 rows",
            "row 3, column \"x\"",
            "--missing drop",
            "--missing impute",
        ],
    );
    assert_eq!(collect_values(&read_dataset(text, "--missing drop")), [1.0, 10.0, 8.0, 20.0]);
    assert_eq!(
        collect_values(&read_dataset(text, "--missing mean")),
        [1.0, 10.0, 4.0, 15.0, 3.0, 15.0, 8.0, 20.0]
    );
    assert_read_fails("x,y\n1,\n,2\n", "--missing drop", &["leaves none"]);
}

#[test]
fn ambiguous_decimal_mark_is_rejected() {
    for (text, point, comma) in
        [("x;y\n1.234;5\n2;6\n", 1.234, 1234.0), ("x\ty\n1,234\t5\n2\t6\n", 1234.0, 1.234)]
    {
        assert_read_fails(text, "", &["row 2", "--decimal point", "--decimal comma"]);
        assert_eq!(collect_values(&read_dataset(text, "--decimal point"))[0], point);
        assert_eq!(collect_values(&read_dataset(text, "--decimal comma"))[0], comma);
    }
    assert_read_fails("x;y\n1,5;2.5\n2,5;3,5\n", "", &["row 2, column \"y\"", "decimal mark"]);
}

#[test]
fn unit_and_total_rows_are_rejected() {
    let units = "name,x,y\n,kg,cm\nAnn,1.5,20\nBob,2,10\n";
    assert_read_fails(units, "", &["row 2", "units", "--skip-rows 2"]);
    let totals = format!("{units}Total,3.5,30\n");
    assert_read_fails(&totals, "--skip-rows 2", &["row 5", "totals", "--skip-rows 2,5"]);
    assert_eq!(read_dataset(&totals, "--skip-rows 2,5").feature_names(), ["x", "y"]);
    assert_eq!(read_dataset(&totals, "--skip-rows 2 --keep-totals").row_count(), 3);
    assert_read_fails("x,y\n1,2\n2,1\n3,5\n1,1\n2,2\n9,11\n", "", &["row 7", "totals"]);
    let rows = "A,1,20\nB,2,10\nC,6,60\n";
    assert_read_fails(format!("n,x,y\n{rows}Total,9,90\nMean,3,30\n"), "", &["--skip-rows 5-6"]);
    assert_read_fails(format!("n,x,y\n{rows}Mean,3,30\nSD,2.6,26\n"), "", &["--skip-rows 5-6"]);
    assert_read_fails(format!("n,x,y\nTotal,9,90\n{rows}"), "", &["--skip-rows 2"]);
    assert_eq!(read_dataset("firm,x,y\nShell,1,2\nBP,5,3\nTotal,9,8\n", "").row_count(), 3);
}

#[test]
fn malformed_row_error_names_row() {
    assert_read_fails("x,y,z\n1,2,3\n4,5\n6,7,8\n", "", &["row 3 has 2 cells", "--skip-rows 3"]);
    assert_read_fails("x,y\n1,2\n4,5,6\n6,7\n", "", &["row 3 has 3 cells"]);
    assert_read_fails("a,x\n\"five,1\nb,2\nc,3\n", "", &["row 2", "quote"]);
    assert_read_fails("a,x\nz,0\n\"five,1\nb,2\n\"c\",3\n", "", &["row 3", "quote"]);
    assert_eq!(
        collect_carried(&read_dataset("x,remark\n1,\"Big\" Joe\n2\n3,5\" pipe\n", "")),
        [["\"Big\" Joe", "", "5\" pipe"]]
    );
}

#[test]
fn files_without_numeric_table_are_rejected() {
    assert_read_fails("", "", &["no rows"]);
    assert_read_fails("x,y\n", "", &["no rows"]);
    assert_read_fails("a,b\nc,d\n", "", &["no columns of numbers"]);
    assert_read_fails(b"PK\x03\x04 and no more", "", &["damaged"]);
    assert_read_fails("x\n1\n", "--sheet 2", &["--sheet"]);
}

//! `denoise`, `monitor` and `tune`.

use crate::{
    TestDirectory, assert_contains_all, get_header, parse_numeric_column, parse_text_column,
};

/// Generates rows on the unit circle, with `fault` added to the pressure from row 100 on.
fn generate_process_csv(row_count: usize, fault: f64) -> String {
    let line = |row: usize| {
        let (angle, noise) = (row as f64 * 2.4 + fault, (row as f64 * 7.7).sin());
        let pressure = 1000.0 + 5.0 * noise + if row >= 100 { fault } else { 0.0 };
        format!("t{row},{},{},{pressure}\n", angle.cos(), angle.sin())
    };
    "time,flow,level,pressure\n".to_owned() + &(0..row_count).map(line).collect::<String>()
}

fn transpose_csv(table: &str) -> String {
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split(',').collect()).collect();
    let line = |column: usize| rows.iter().map(|row| row[column]).collect::<Vec<_>>().join(",");
    (1..rows[0].len()).map(|column| line(column) + "\n").collect()
}

#[test]
fn monitor_detects_fault_names_column_and_reloads() {
    let directory = TestDirectory::new();
    directory.write("normal.csv", generate_process_csv(400, 0.0));
    directory.write("today.csv", generate_process_csv(150, 40.0));
    let first =
        directory.run_ok("monitor normal.csv today.csv --model m --plot c.svg --report r.html");
    assert_eq!(
        get_header(&first.stdout),
        "time,SPE,T2,alarm,leading_1,leading_2,leading_3,novelty,missing_count"
    );
    let (alarms, top_contributors) = (
        parse_numeric_column(&first.stdout, "alarm"),
        parse_text_column(&first.stdout, "leading_1"),
    );
    assert!(alarms[..100].iter().sum::<f64>() < 5.0);
    assert!((100..150).all(|row| alarms[row] == 1.0 && top_contributors[row] == "pressure"));
    assert_contains_all(
        &first.stderr,
        &["normal.csv, 400 rows", "for 1% false alarms", "pressure ("],
    );
    assert_contains_all(&directory.read("c.svg"), &["Control chart of today.csv"]);

    assert_eq!(directory.run_ok("monitor m today.csv").stdout, first.stdout);
    assert_eq!(directory.inspect("m")["false_alarm_rate"], 0.01);
    directory.assert_fails("monitor m today.csv --gamma 2", 2, &["saved monitor"]);
    directory.assert_fails("monitor m today.csv --false-alarm-rate 5%", 2, &["saved monitor"]);
    directory.assert_fails("monitor m wine.csv", 1, &["lacks 3 columns", "\"flow\""]);
}

#[test]
fn monitor_transposes_only_matching_tables() {
    let directory = TestDirectory::new();
    for (name, table) in
        [("normal", generate_process_csv(400, 0.0)), ("today", generate_process_csv(150, 40.0))]
    {
        directory.write(&format!("{name}.transposed.csv"), transpose_csv(&table));
        directory.write(&format!("{name}.csv"), table);
    }
    let errors = |line: &str| {
        parse_numeric_column(&directory.run_ok(&format!("monitor {line}")).stdout, "SPE")
    };
    let expected = errors("normal.csv today.csv");
    for files in [
        "normal.transposed.csv today.csv",
        "normal.csv today.transposed.csv",
        "normal.transposed.csv today.transposed.csv",
    ] {
        assert_eq!(errors(&format!("{files} --transpose")), expected, "{files}");
    }
}

#[test]
fn denoise_with_tuned_flags_reduces_error_and_keeps_layout() {
    let directory = TestDirectory::new();
    directory.run_ok("sample circles -n 400 -o rings.csv");
    let tuned = directory.run_ok("tune rings.csv --goal denoise --kernel rbf -k 4,8,16").stderr;
    let flags = tuned.lines().find_map(|line| line.strip_prefix("Best")).unwrap();
    directory.run_ok(&format!("fit rings.csv {flags} --model m"));
    let clean = directory.run_ok("denoise m rings.csv --errors");
    assert_eq!(get_header(&clean.stdout), "x,y,label,reconstruction_error");
    assert_contains_all(&clean.stderr, &["in input space", "in feature space"]);

    let sum_squared_radial_errors = |table: &str| -> f64 {
        let (x, y) = (parse_numeric_column(table, "x"), parse_numeric_column(table, "y"));
        let radii = x.iter().zip(y).map(|(x, y)| x.hypot(y)).filter(|radius| *radius > 0.6);
        radii.map(|radius| (radius - 1.0).powi(2)).sum()
    };
    assert!(
        sum_squared_radial_errors(&clean.stdout)
            < 0.3 * sum_squared_radial_errors(&directory.read("rings.csv"))
    );

    directory.write("far.csv", "Y,X\n0,1\n900,900\n");
    assert_contains_all(&directory.run_ok("denoise m far.csv").stderr, &["rows 3", "1 of 2 rows"]);
}

#[test]
fn tune_selects_best_candidate_only_with_goal() {
    let directory = TestDirectory::new();
    directory.run_ok("sample moons -n 200 -o moons.csv");
    let tuned = directory.run_ok("tune moons.csv --label label --plot sweep.svg");
    let best =
        parse_numeric_column(&tuned.stdout, "best").iter().position(|mark| *mark == 1.0).unwrap();
    assert!(parse_numeric_column(&tuned.stdout, "accuracy")[best] >= 0.99);

    let sweep = directory.run_ok("tune moons.csv --kernel rbf --gamma 1,median -k 1,2");
    assert_eq!(
        (get_header(&sweep.stdout), sweep.stdout.lines().count()),
        ("kernel,gamma,components,variance", 5)
    );
    assert_contains_all(&sweep.stderr, &["none is best"]);
    directory.assert_fails("tune moons.csv --goal separate", 2, &["--label"]);
}

#[test]
fn monitor_applies_skip_rows_and_label_per_table() {
    let directory = TestDirectory::new();
    directory.write("normal.csv", generate_process_csv(400, 0.0) + "end\n");
    let labeled = generate_process_csv(500, 40.0)
        .lines()
        .map(|line| format!("{line},7\n"))
        .collect::<String>();
    directory.write("today.csv", labeled.replacen(",7\n", ",shift\n", 1));
    directory.assert_fails("monitor normal.csv today.csv", 1, &["--normal-skip-rows 402"]);
    let checked =
        directory.run_ok("monitor normal.csv today.csv --normal-skip-rows 402 --label shift");
    assert_eq!(parse_text_column(&checked.stdout, "shift").len(), 500);
}

#[test]
fn monitor_rejects_ambiguous_first_row_for_headerless_model() {
    let directory = TestDirectory::new();
    let rows = "10,21,30\n11,20,32\n12,22,31\n10,20,33\n";
    directory.write("normal.csv", rows);
    directory.write("today.csv", format!("100,200,300\n{rows}"));
    directory.assert_fails("monitor normal.csv today.csv", 1, &["today.csv, row 1", "--no-header"]);
}

#[test]
fn denoise_normalizes_decimal_mark_of_carried_columns() {
    let directory = TestDirectory::new();
    directory.write("t.csv", "x;y;price\n1,5;2;10126,5\n2,5;4,5;7\n4;1;8,25\n");
    directory.run_ok("fit t.csv --kernel linear --columns x,y --model m");
    assert_eq!(
        parse_numeric_column(&directory.run_ok("denoise m t.csv").stdout, "price"),
        [10126.5, 7.0, 8.25]
    );
}

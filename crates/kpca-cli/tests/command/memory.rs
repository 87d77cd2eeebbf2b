//! A job that exceeds `--max-memory` fails with an error that names a sufficient budget.

use super::*;

/// Writes a CSV table with a `class` column and pseudo-random values.
fn write_table(directory: &TestDirectory, name: &str, row_count: usize, column_count: usize) {
    let mut text: String = (0..column_count).map(|column| format!("x{column},")).collect();
    text += "class\n";
    for row in 0..row_count {
        let get_value = |column: usize| ((row * column_count + column) as f64).powi(2).sin();
        text.extend((0..column_count).map(|column| format!("{:.3},", get_value(column))));
        text += ["a\n", "b\n"][row % 2];
    }
    directory.write(name, text);
}

/// Asserts that `line` fails at 1 MB and succeeds with the budget that the error names. Returns
/// that budget in megabytes.
#[track_caller]
fn assert_advised_budget_suffices(directory: &TestDirectory, line: &str) -> usize {
    let files = directory.list_files();
    let rejected = directory.run(&format!("{line} --threads 2 --max-memory 1MB"));
    assert_eq!((rejected.status, &*rejected.stdout), (1, ""), "kpca {line}: {}", rejected.stderr);
    assert_eq!(directory.list_files(), files);
    let (_, advice) = rejected.stderr.split_once("use --max-memory ").expect(&rejected.stderr);
    let megabytes = advice.split_once("MB").expect(advice).0.parse().unwrap();
    directory.run_ok(&format!("{line} --threads 2 --max-memory {megabytes}MB"));
    megabytes
}

#[test]
fn wide_pca_is_advised_to_cache_its_rows() {
    let directory = TestDirectory::new();
    write_table(&directory, "wide.csv", 60, 5000);
    // The rows take 2.4 MB, and the scatter matrix of a streamed fit would take 200 MB.
    let line = "fit wide.csv --kernel linear --model m";
    assert!(assert_advised_budget_suffices(&directory, line) < 20);
    assert!(assert_advised_budget_suffices(&directory, "transform m wide.csv") < 10);
    assert_advised_budget_suffices(&directory, "fit wide.csv --kernel linear --report r.html");
    // Here the column statistics exceed the rows.
    write_table(&directory, "wider.csv", 10, 40_000);
    assert_advised_budget_suffices(&directory, "fit wider.csv --kernel linear");
}

#[test]
fn every_command_runs_with_the_advised_budget() {
    let directory = TestDirectory::new();
    write_table(&directory, "t.csv", 1500, 100);
    for line in [
        "fit t.csv --model kernel.kpca",
        "fit t.csv --landmarks 50",
        "fit t.csv --kernel linear --plot p.png",
        "fit t.csv --kernel linear --transpose --columns 2-50 --skip-rows 101",
        "transform kernel.kpca t.csv -o s.parquet",
        "denoise kernel.kpca t.csv -o s.npy",
        "inspect kernel.kpca --json",
        "monitor t.csv t.csv -k 3 --model monitor.kpca",
        "monitor monitor.kpca t.csv",
        "monitor monitor.kpca t.csv --follow --calibrate t.csv",
        "monitor t.csv t.csv --columns 1-20 --lags 1 --calibrate t.csv --events e.parquet",
        "classify t.csv --label class -k 3 --model classifier.kpca",
        "predict classifier.kpca t.csv",
        "tune t.csv --label class --kernel rbf --gamma median -k 2",
        "sample moons -n 100000 -o moons.npy",
    ] {
        assert_advised_budget_suffices(&directory, line);
    }
}

#[test]
fn results_do_not_depend_on_the_batch_size() {
    let directory = TestDirectory::new();
    let get_note = |row: usize| format!("{row}{}", "é".repeat([1, 4000, 0, 30][row / 50 % 4]));
    let rows = (0..600).map(|row| format!("n{},{},{}\n", get_note(row), row % 7, row % 11));
    directory.write("t.csv", "note,a,b\n".to_owned() + &rows.collect::<String>());
    let expected = directory.run_ok("fit t.csv --kernel linear --model m").stdout;
    directory.run_ok("denoise m t.csv -o t.parquet --max-memory 1MB");
    directory.run_ok("denoise m t.csv -o t.xlsx --max-memory 1MB");
    for (file, budget) in [("t.csv", "1MB"), ("t.parquet", "3MB"), ("t.xlsx", "20MB")] {
        let actual = directory.run_ok(&format!("transform m {file} --max-memory {budget}")).stdout;
        assert_eq!(parse_text_column(&actual, "note"), parse_text_column(&expected, "note"));
        assert_close(
            &parse_numeric_column(&actual, "PC1"),
            &parse_numeric_column(&expected, "PC1"),
            1e-12,
        );
    }
}

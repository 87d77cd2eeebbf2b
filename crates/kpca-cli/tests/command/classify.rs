//! classify and predict.

use super::*;

#[test]
fn perceptron_separates_circles_with_rbf_but_not_linear_pca() {
    let directory = TestDirectory::new();
    directory.run_ok("sample circles -o train.csv");
    directory.run_ok("sample circles --seed 1 -n 100 -o new.csv");
    let line = "classify train.csv --label label --classifier perceptron --model m --plot p.svg --report r.html";
    let trained = directory.run_ok(line);
    assert_contains_all(
        &trained.stderr,
        &["100.0% with Kernel PCA (rbf)", "5 folds", "inner    250      0"],
    );
    let linear =
        trained.stderr.split("% with linear PCA").next().unwrap().rsplit(' ').next().unwrap();
    assert!(linear.parse::<f64>().unwrap() < 75.0);
    assert_eq!(
        parse_text_column(&trained.stdout, "predicted"),
        parse_text_column(&trained.stdout, "label")
    );

    let predicted = directory.run_ok("predict m new.csv");
    assert_eq!(get_header(&predicted.stdout), "label,predicted");
    assert_eq!(
        parse_text_column(&predicted.stdout, "predicted"),
        parse_text_column(&directory.read("new.csv"), "label")
    );
    assert_contains_all(&predicted.stderr, &["100 of 100"]);
    assert_eq!(directory.inspect("m")["classes"], serde_json::json!(["inner", "outer"]));
}

#[test]
fn logistic_regression_outputs_probabilities() {
    let directory = TestDirectory::new();
    let trained = directory.run_ok("classify wine.csv --label 1 --kernel linear -k 2 --model m");
    assert_contains_all(&trained.stderr, &["standardized"]);
    let table = directory.run_ok("predict m wine.csv").stdout;
    let [a, b, c] =
        ["A", "B", "C"].map(|class| parse_numeric_column(&table, &format!("probability_{class}")));
    let sums: Vec<_> = (0..178).map(|row| a[row] + b[row] + c[row]).collect();
    assert_close(&sums, &[1.0; 178], 1e-12);
    assert!(a[0] > 0.9 && c[177] > 0.9);
    assert_close(
        &parse_numeric_column(&directory.run_ok("transform m wine.csv").stdout, "PC1"),
        &parse_numeric_column(&trained.stdout, "PC1"),
        1e-9,
    );
    assert!(
        !directory
            .run_ok("classify wine.csv --label 1 --no-standardize")
            .stderr
            .contains("standardized")
    );
}

#[test]
fn classify_requires_label_in_every_row() {
    let directory = TestDirectory::new();
    directory.assert_fails("classify wine.csv", 2, &["--label"]);
    directory.write("t.csv", directory.read("wine.csv").replacen("\nB,", "\n,", 1));
    directory.assert_fails(
        "classify t.csv --label cultivar",
        1,
        &["row 61, column \"cultivar\"", "--missing drop"],
    );
    assert_eq!(
        parse_text_column(
            &directory.run_ok("classify t.csv --label cultivar --missing drop").stdout,
            "row"
        )
        .len(),
        177
    );
}

#[test]
fn summary_reports_balanced_accuracy_and_unpredicted_classes() {
    let directory = TestDirectory::new();
    let format_row =
        |row: usize| format!("{row},{}\n", if row % 20 == 7 { "rare" } else { "common" });
    directory.write("t.csv", format!("x,label\n{}", (0..200).map(format_row).collect::<String>()));
    let summary = directory.run_ok("classify t.csv --label label --kernel linear").stderr;
    assert_contains_all(&summary, &["95.0% with PCA", "50.0% balanced accuracy", "class \"rare\""]);
}

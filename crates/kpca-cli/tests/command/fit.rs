//! fit, transform, inspect and sample.

use kpca::{Kernel, KernelPca, Matrix, SavedModel, StandardScaler};

use super::*;

fn load_wine() -> Matrix {
    let table = TestDirectory::new().read("wine.csv");
    let columns: Vec<_> = get_header(&table)
        .split(',')
        .skip(1)
        .map(|name| parse_numeric_column(&table, name))
        .collect();
    Matrix::from_fn(178, 13, |row, column| columns[column][row])
}

#[test]
fn fit_writes_scores_plot_report_and_model() {
    let directory = TestDirectory::new();
    let flags = "-o s.csv --plot p.png --report r.html --model m.kpca --gamma auto";
    let output = directory.run_ok(&format!("fit wine.csv --standardize --label cultivar {flags}"));
    assert_eq!(output.stdout, "");
    assert_contains_all(
        &output.stderr,
        &["178 rows", "13 columns", "cultivar (label)", "16.9%", "exact"],
    );
    assert_eq!(get_header(&directory.read("s.csv")), "cultivar,PC1,PC2");
    assert!(fs::read(directory.path("p.png")).unwrap().starts_with(b"\x89PNG"));
    assert_contains_all(
        &directory.read("r.html"),
        &["kpca fit wine.csv --standardize", "flavanoids"],
    );
    let model = directory.inspect("m.kpca");
    let ratios: Vec<f64> =
        serde_json::from_value(model["explained_variance_ratio"].clone()).unwrap();
    assert_close(&ratios, &[0.169073, 0.114132], 1e-6);
    assert_eq!((&model["columns"][12], &model["kernel"]), (&"proline".into(), &"rbf".into()));
    assert_contains_all(
        &directory.run_ok("inspect m.kpca").stdout,
        &["kernel pca", "gamma 0.0769231", "178 rows"],
    );
    let by_ratio = directory.run_ok("fit wine.csv --standardize --gamma auto -k 95%");
    assert!(get_header(&by_ratio.stdout).ends_with(",PC87"));
}

#[test]
fn scores_equal_core_scores_exactly() {
    let settings = KernelPca::new(Kernel::poly(0.1, 2.0, -0.5)).components(3).standardize(true);
    let scores = settings.fit_transform(&load_wine()).unwrap().1;
    let line = "fit wine.csv --kernel poly --gamma 0.1 --degree 2 --coef0 -0.5 -k 3 --standardize";
    let expected: Vec<_> = scores.iter_rows().map(|row| row[2]).collect();
    assert_eq!(parse_numeric_column(&TestDirectory::new().run_ok(line).stdout, "PC3"), expected);
}

#[test]
fn first_component_separates_sample_classes() {
    let directory = TestDirectory::new();
    for (shape, gamma) in [("circles", 2), ("moons", 15)] {
        directory.write("t.csv", directory.run_ok(&format!("sample {shape}")).stdout);
        let scores = directory.run_ok(&format!("fit t.csv --gamma {gamma} --label label")).stdout;
        let (labels, first) =
            (parse_text_column(&scores, "label"), parse_numeric_column(&scores, "PC1"));
        assert_eq!(labels.len(), 500);
        let range = |is_first_class: bool| {
            let scores = labels
                .iter()
                .zip(&first)
                .filter(|(label, _)| (**label == labels[0]) == is_first_class);
            scores.fold((f64::MAX, f64::MIN), |(low, high), (_, &x)| (low.min(x), high.max(x)))
        };
        assert!(range(true).1 < range(false).0 || range(false).1 < range(true).0, "{shape}");
    }
    assert_eq!(get_header(&directory.run_ok("sample swiss-roll -n 3").stdout), "x,y,z,label");
}

#[test]
fn transform_matches_columns_by_name() {
    let directory = TestDirectory::new();
    let reversed =
        |line: &str| line.to_uppercase().split(',').rev().collect::<Vec<_>>().join(";") + "\n";
    directory
        .write("other.csv", directory.read("wine.csv").lines().map(reversed).collect::<String>());
    directory.write("short.csv", "alcohol,hue\n13,1\n");
    for kernel in ["rbf", "linear", "cosine", "rbf --landmarks 50"] {
        let fitted = directory
            .run_ok(&format!("fit wine.csv --standardize --kernel {kernel} --model m"))
            .stdout;
        let transformed = directory.run_ok("transform m other.csv --plot p.svg").stdout;
        assert_eq!(get_header(&transformed), "CULTIVAR,PC1,PC2");
        assert_close(
            &parse_numeric_column(&transformed, "PC2"),
            &parse_numeric_column(&fitted, "PC2"),
            1e-7,
        );
    }
    directory.assert_fails(
        "transform m short.csv -o s.csv",
        1,
        &["lacks 11 columns", "\"malic_acid\""],
    );
    directory.assert_fails("transform wine.csv m", 1, &["wine.csv is not a kpca model"]);
    directory.assert_fails("predict m wine.csv", 2, &["kpca classify"]);
    directory.write("truncated", &fs::read(directory.path("m")).unwrap()[..300]);
    directory.assert_fails("inspect truncated", 1, &["truncated", "not a usable kpca model"]);
}

#[test]
fn model_without_names_matches_numeric_columns_by_position() {
    let directory = TestDirectory::new();
    let scaler = StandardScaler::new().fit(load_wine()).unwrap();
    let expected: Vec<_> =
        scaler.transform(&load_wine()).unwrap().iter_rows().map(|row| row[12]).collect();
    SavedModel::new(scaler).save(directory.path("m")).unwrap();
    assert_eq!(
        parse_numeric_column(&directory.run_ok("transform m wine.csv").stdout, "proline"),
        expected
    );
}

#[test]
fn streamed_fit_matches_cached_fit() {
    let directory = TestDirectory::new();
    for file in ["t.csv", "t.parquet", "t.npy"] {
        directory.run_ok(&format!("sample swiss-roll -n 60000 -o {file}"));
        let cached = directory.run_ok(&format!("fit {file} --kernel linear --standardize"));
        let streamed = directory.run_ok(&format!(
            "fit {file} --kernel linear --standardize --max-memory 2MB --model m"
        ));
        assert!(
            streamed.stderr.contains("read in batches")
                && !cached.stderr.contains("read in batches")
        );
        assert_close(
            &parse_numeric_column(&streamed.stdout, "PC2"),
            &parse_numeric_column(&cached.stdout, "PC2"),
            1e-9,
        );
        assert_eq!(
            directory.run_ok(&format!("transform m {file} --max-memory 2MB")).stdout,
            streamed.stdout
        );
        directory.assert_fails(
            &format!("fit {file} --max-memory 2MB"),
            1,
            &["does not fit", "--landmarks"],
        );
    }
}

#[test]
fn dropped_rows_add_row_numbers() {
    let directory = TestDirectory::new();
    directory.write("t.csv", "a,b,PC1\n1,5,x\n2,,y\n4,1,z\n9,3,w\n");
    let output = directory.run_ok("fit t.csv --missing drop");
    assert_eq!(get_header(&output.stdout), "row,PC1.1,PC1,PC2");
    assert_eq!(parse_text_column(&output.stdout, "row"), ["2", "4", "5"]);
    assert_contains_all(&output.stderr, &["1 of 4 rows dropped"]);
}

#[test]
fn core_errors_name_flags_and_cells() {
    let directory = TestDirectory::new();
    directory.assert_fails("fit wine.csv -k 5 --landmarks 3", 2, &["--landmarks"]);
    directory.assert_fails("fit wine.csv --gamma -1", 2, &["--gamma"]);
    directory.write("t.csv", "a,b\n1,5\n2,-3\n4,1\n");
    directory.assert_fails("fit t.csv --kernel chi2", 1, &["row 3, column \"b\"", "negative"]);
    assert_contains_all(
        &directory.run_ok("fit wine.csv --kernel linear --gamma 2").stderr,
        &["gamma is unused", "--standardize"],
    );
    assert_contains_all(&directory.run_ok("fit wine.csv --gamma 100").stderr, &["too large"]);
}

//! Column selection for a new fit, and matching against a saved model.

use super::*;

const TABLE: &str =
    "n,kind,Height,weight,\"a,b\",empty\n1,2,170,60,5,\n2,4,180,85,1,\n3,2,160,50,2,\n";

#[test]
fn column_flags_accept_names_positions_and_ranges() {
    assert_eq!(
        read_dataset(TABLE, "--label KIND --id 1").feature_names(),
        ["Height", "weight", "a,b"]
    );
    assert_eq!(
        read_dataset(TABLE, "--columns 'weight, height'").feature_names(),
        ["weight", "Height"]
    );
    assert_eq!(read_dataset(TABLE, "--columns a,b").feature_names(), ["a,b"]);
    assert_eq!(
        read_dataset(TABLE, "--columns 1-4 --label 2 --exclude n").feature_names(),
        ["Height", "weight"]
    );
    assert_read_fails(TABLE, "--label color", &["--label", "\"color\"", "\"Height\""]);
    assert_read_fails(TABLE, "--columns 7", &["from 1 to 6"]);
    assert_read_fails(TABLE, "--columns empty", &["no usable values"]);
    assert_eq!(
        read_dataset("x,x,x.1,\n1,5,3,9\n4,2,6,1\n", "").feature_names(),
        ["x", "x.2", "x.1", "column4"]
    );
}

#[test]
fn summary_lists_role_of_every_column() {
    let fragments = [
        "2 columns: Height, weight",
        "Carried   kind (label)",
        "Left out  n, a,b, empty (no usable values)",
    ];
    assert_contains_all(
        &render_summary(&read_dataset(TABLE, "--label kind --columns 3,4")),
        &fragments,
    );
    assert_contains_all(
        &render_summary(&read_dataset(TABLE, "")),
        &["\"n\" looks like a row number", "--id n"],
    );
    assert_contains_all(
        &render_summary(&read_dataset("a,b\n1.5,900\n2,100\n0,400\n", "")),
        &["\"b\" holds 100.0%", "--standardize"],
    );
    assert!(!render_summary(&read_dataset(TABLE, "--id n")).contains("note"));
}

#[test]
fn features_match_by_name_in_any_order_and_case() {
    let model = read_dataset(TABLE, "--label kind --id n --columns 3,4").build_schema();
    let new_data =
        try_read_dataset(Some(&model), "WEIGHT;extra;kind;height\n70;1;4;175\n", "").unwrap();
    assert_eq!(
        (collect_values(&new_data), collect_carried(&new_data)),
        (vec![175.0, 70.0], vec![vec!["4"]])
    );

    let renamed = "h,w\n175,70\n";
    let error = try_read_dataset(Some(&model), renamed, "").err().unwrap();
    assert_contains_all(
        &error.to_string(),
        &["lacks 2 columns", "\"Height\", \"weight\"", "--columns"],
    );
    assert_eq!(
        collect_values(&try_read_dataset(Some(&model), renamed, "--columns h,w").unwrap()),
        [175.0, 70.0]
    );
}

#[test]
fn unnamed_features_match_by_position() {
    let model = read_dataset("5,1,2\n3,8,4\n1,1,2\n", "--label 3").build_schema();
    let same_layout = try_read_dataset(Some(&model), "7,2,4\n", "").unwrap();
    assert_eq!(
        (collect_values(&same_layout), collect_carried(&same_layout)),
        (vec![7.0, 2.0], vec![vec!["4"]])
    );
    assert_eq!(collect_values(&try_read_dataset(Some(&model), "7,2\n", "").unwrap()), [7.0, 2.0]);
    let error = try_read_dataset(Some(&model), "7,2,1,1\n", "").err().unwrap();
    assert_contains_all(&error.to_string(), &["4 columns", "fitted on 2"]);
}

#[test]
fn missing_cells_are_imputed_with_training_means() {
    let model = read_dataset(TABLE, "--columns 3,4").build_schema();
    let new_data =
        try_read_dataset(Some(&model), "Height,weight\nNA,70\n", "--missing mean").unwrap();
    assert_eq!(collect_values(&new_data), [170.0, 70.0]);
}

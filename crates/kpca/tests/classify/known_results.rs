//! Known results on the Wine and Iris datasets.

use kpca::Input;
use kpca::{Classifier, Error, Labels, Matrix, Pca, Pipeline, Reducer, StandardScaler};

/// The rows that scikit-learn's `train_test_split(test_size=0.3, random_state=0)` holds out.
const WINE_TEST: [usize; 54] = [
    4, 5, 7, 8, 16, 18, 19, 24, 26, 30, 33, 37, 40, 44, 45, 51, 54, 55, 56, 60, 61, 63, 66, 74, 80,
    86, 90, 92, 93, 94, 98, 101, 104, 106, 111, 112, 113, 121, 123, 126, 129, 131, 135, 138, 141,
    144, 146, 151, 158, 160, 161, 164, 168, 174,
];
const WINE_TEST_STRATIFIED: [usize; 54] = [
    0, 1, 3, 6, 9, 12, 19, 21, 23, 24, 36, 38, 39, 44, 45, 47, 53, 54, 59, 60, 63, 64, 70, 76, 77,
    86, 90, 94, 95, 97, 98, 100, 101, 105, 112, 115, 117, 119, 126, 131, 133, 140, 141, 144, 147,
    148, 150, 152, 157, 160, 164, 165, 166, 176,
];

/// Lengths in millimeters of 50 Iris setosa and 50 Iris versicolor (Anderson 1935; Fisher 1936).
const SEPAL_LENGTHS: [u8; 100] = [
    51, 49, 47, 46, 50, 54, 46, 50, 44, 49, 54, 48, 48, 43, 58, 57, 54, 51, 57, 51, 54, 51, 46, 51,
    48, 50, 50, 52, 52, 47, 48, 54, 52, 55, 49, 50, 55, 49, 44, 51, 50, 45, 44, 50, 51, 48, 51, 46,
    53, 50, 70, 64, 69, 55, 65, 57, 63, 49, 66, 52, 50, 59, 60, 61, 56, 67, 56, 58, 62, 56, 59, 61,
    63, 61, 64, 66, 68, 67, 60, 57, 55, 55, 58, 60, 54, 60, 67, 63, 56, 55, 55, 61, 58, 50, 56, 57,
    57, 62, 51, 57,
];
const PETAL_LENGTHS: [u8; 100] = [
    14, 14, 13, 15, 14, 17, 14, 15, 14, 15, 15, 16, 14, 11, 12, 15, 13, 14, 17, 15, 17, 15, 10, 17,
    19, 16, 16, 15, 14, 16, 16, 15, 15, 14, 15, 12, 13, 14, 13, 15, 13, 13, 13, 16, 19, 14, 16, 14,
    15, 14, 47, 45, 49, 40, 46, 45, 47, 33, 46, 39, 35, 42, 40, 47, 36, 44, 45, 41, 45, 39, 48, 40,
    49, 47, 43, 44, 48, 50, 45, 35, 38, 37, 39, 51, 45, 45, 47, 44, 41, 40, 44, 46, 40, 33, 42, 42,
    42, 43, 30, 41,
];

fn load_iris() -> (Matrix, Labels) {
    let x = Matrix::from_fn(100, 2, |row, column| {
        f64::from([SEPAL_LENGTHS, PETAL_LENGTHS][column][row]) / 10.0
    });
    (x, Labels::new((0..100).map(|row| row / 50)))
}

fn load_wine() -> (Matrix, Labels) {
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/wine.csv"))
        .unwrap();
    let cells: Vec<Vec<&str>> =
        text.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let x = Matrix::from_fn(cells.len(), 13, |row, column| cells[row][column + 1].parse().unwrap());
    (x, Labels::new(cells.iter().map(|row| row[0])))
}

#[test]
fn wine_accuracy_with_two_components_matches_known_value() {
    let (x, labels) = load_wine();
    let pipeline = Pipeline::new(
        Reducer::Pca(Pca::new().components(2).standardize(true)),
        Classifier::logistic(),
    );
    for (test, expected) in [(WINE_TEST, 53), (WINE_TEST_STRATIFIED, 50)] {
        let train: Vec<usize> = (0..x.rows()).filter(|row| !test.contains(row)).collect();
        let model =
            pipeline.fit(x.as_rows().gather(&train).unwrap(), &labels.select(&train).0).unwrap();
        let predicted = model.predict(&x).unwrap();
        assert_eq!(
            test.iter().filter(|&&row| predicted[row] == labels.codes()[row]).count(),
            expected
        );
    }
}

#[test]
fn adaline_loss_on_iris_matches_known_value() {
    let (raw, labels) = load_iris();
    let standardized = StandardScaler::new().fit(&raw).unwrap().transform(&raw).unwrap();
    for (x, rate, epochs, expected) in
        [(&standardized, 0.01, 15, 2.571_995_1), (&raw, 0.0001, 150, 4.220_114)]
    {
        let model =
            Classifier::adaline().learning_rate(rate).max_iter(epochs).fit(x, &labels).unwrap();
        assert_eq!(model.loss_curve()[0], 50.0);
        assert!((model.loss_curve()[epochs - 1] - expected).abs() < 1e-6);
    }
    let error = Classifier::adaline().learning_rate(0.01).fit(&raw, &labels).unwrap_err();
    assert!(
        matches!(error, Error::Diverged { .. }) && error.to_string().contains("about 0.000494."),
        "{error}"
    );
}

//! Folds, cross-validation and the saved pipeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kpca::{
    Classifier, Error, Gamma, Input, Kernel, KernelPca, Labels, Matrix, Model, Pca, Pipeline,
    Progress, Reducer, Run, SavedModel, datasets, stratified_folds,
};

fn make_circles(rows: usize, seed: u64) -> (Matrix, Labels) {
    let sample = datasets::circles(rows, seed).unwrap();
    (sample.rows, Labels::new(&sample.labels))
}

fn make_rbf_settings(gamma: impl Into<Gamma>) -> KernelPca {
    KernelPca::new(Kernel::rbf(gamma)).components(2)
}

#[test]
fn kernel_pca_separates_held_out_circles_and_pca_does_not() {
    let ((x, labels), (x_test, test_labels)) = (make_circles(500, 1), make_circles(300, 2));
    let count_errors = |reducer| {
        let model = Pipeline::new(reducer, Classifier::perceptron()).fit(&x, &labels).unwrap();
        model
            .predict(&x_test)
            .unwrap()
            .iter()
            .zip(test_labels.codes())
            .filter(|(a, b)| a != b)
            .count()
    };
    assert_eq!(count_errors(Reducer::Kernel(make_rbf_settings(2.0))), 0);
    assert!(count_errors(Reducer::Pca(Pca::new().components(2))) > 90);
}

#[test]
fn folds_partition_the_rows_and_are_stratified() {
    let labels = Labels::new((0..103).map(|row| [0, 0, 0, 1, 1, 2][row % 6]));
    let folds = stratified_folds(&labels, 5, 7).unwrap();
    let mut held_out: Vec<usize> = folds.iter().flat_map(|fold| fold.test.clone()).collect();
    held_out.sort_unstable();
    assert_eq!(held_out, (0..103).collect::<Vec<_>>());
    for fold in &folds {
        assert!(
            fold.train.len() + fold.test.len() == 103
                && fold.test.iter().all(|row| !fold.train.contains(row))
        );
        let counts = labels.select(&fold.test).0.counts().unwrap();
        for (count, total) in counts.into_iter().zip(labels.counts().unwrap()) {
            assert!((total / 5..=total.div_ceil(5)).contains(&count));
        }
    }
    assert_eq!(folds, stratified_folds(&labels, 5, 7).unwrap());
    assert_ne!(folds, stratified_folds(&labels, 5, 8).unwrap());
}

#[test]
fn stratified_folds_rejects_invalid_labels_and_fold_counts() {
    let get_error = |labels, folds| stratified_folds(&labels, folds, 0).unwrap_err().to_string();
    assert!(get_error(Labels::new(["a"; 9]), 3).contains("only one class"));
    assert!(get_error(Labels::new(0..9), 3).contains("9 classes in 9 rows"));
    assert!(get_error(Labels::new([0, 0, 1, 1]), 5).starts_with("folds must be from 2"));
}

#[test]
fn cross_validation_does_not_leak_test_rows() {
    let (mut x, labels) = make_circles(120, 3);
    // This outlier would change the standardization of any fit that it leaked into.
    x[(0, 0)] = 1e3;
    let pipeline = Pipeline::new(
        Reducer::Kernel(make_rbf_settings(Gamma::Median).standardize(true)),
        Classifier::logistic(),
    );
    let validation = pipeline.cross_validate(&x, &labels, 4, 5).unwrap();
    let mut confusion = vec![vec![0; 2]; 2];
    for fold in stratified_folds(&labels, 4, 5).unwrap() {
        let model =
            pipeline.fit(x.as_rows().gather(&fold.train).unwrap(), &labels.select(&fold.train).0);
        let predicted = model.unwrap().predict(&x).unwrap();
        for row in fold.test {
            assert_eq!(validation.predicted[row], predicted[row]);
            confusion[labels.codes()[row]][predicted[row]] += 1;
        }
    }
    assert_eq!(validation.accuracy, (confusion[0][0] + confusion[1][1]) as f64 / 120.0);
    assert_eq!(validation.confusion, confusion);
}

#[test]
fn singleton_class_counts_as_misclassified() {
    let x =
        Matrix::from_fn(21, 1, |row, _| [-50.0, 0.0, 10.0][row.div_ceil(10)] + row as f64 / 100.0);
    let labels = Labels::new((0..21_usize).map(|row| row.div_ceil(10)));
    let pipeline = Pipeline::new(Reducer::Pca(Pca::new().components(1)), Classifier::logistic());
    let validation = pipeline.cross_validate(&x, &labels, 5, 0).unwrap();
    assert_eq!(validation.confusion, [[0, 1, 0], [0, 10, 0], [0, 0, 10]]);
}

#[test]
fn loaded_pipeline_gives_identical_probabilities() {
    let (x, labels) = make_circles(100, 4);
    let model = Pipeline::new(
        Reducer::Kernel(make_rbf_settings(2.0).standardize(true)),
        Classifier::logistic(),
    );
    let model = model.fit(&x, &labels).unwrap();
    let bytes = SavedModel::new(model.clone()).to_bytes().unwrap();
    let Model::Pipeline(loaded) = SavedModel::from_bytes(&bytes).unwrap().model else {
        panic!("expected a pipeline model")
    };
    assert_eq!(loaded.classes(), labels.classes());
    assert_eq!(loaded.probabilities(&x).unwrap(), model.probabilities(&x).unwrap());
}

#[test]
fn insufficient_memory_is_refused_before_any_fold_runs() {
    let (x, labels) = make_circles(400, 0);
    let pipeline = Pipeline::new(make_rbf_settings(Gamma::Median).into(), Classifier::logistic());
    let has_started = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_started);
    let run = Run::new().threads(1).on_progress(move |progress| {
        let is_fold = matches!(progress, Progress::Step { stage: "Cross-validating", .. });
        flag.fetch_or(is_fold, Ordering::Relaxed);
    });
    // The steps of 5% are finer than the gap between the needs of a fold and of all rows.
    let mut budget = 10_000;
    let (model, validation) = loop {
        let run = run.clone().max_memory(budget);
        match run.install(|| pipeline.fit_and_cross_validate(&x, &labels, 2, 0)) {
            Err(Error::Memory { .. }) => assert!(!has_started.load(Ordering::Relaxed), "{budget}"),
            result => break result.unwrap(),
        }
        budget += budget / 20;
    };
    assert!(budget > 10_000 && has_started.load(Ordering::Relaxed));
    let expected_model = pipeline.fit(&x, &labels).unwrap();
    assert_eq!(model.predict(&x).unwrap(), expected_model.predict(&x).unwrap());
    assert_eq!(validation.predicted, pipeline.cross_validate(&x, &labels, 2, 0).unwrap().predicted);
}

//! Imputation and parallel analysis under a `Run`, and on models that were fitted without them.

use std::sync::{Arc, Mutex};

use kpca::{Components, Error, Kernel, KernelPca, Matrix, Pca, Progress, Reducer, Rotation, Run};

use crate::reference::make_data;

fn remove_cells(x: &Matrix) -> Matrix {
    Matrix::from_fn(x.rows(), x.columns(), |i, j| if i % 11 == j { f64::NAN } else { x[(i, j)] })
}

#[test]
fn every_step_reports_progress_and_can_be_cancelled() {
    let x = remove_cells(&make_data(60, 5, 1));
    let settings = KernelPca::new(Kernel::rbf(0.1)).components(Components::Parallel);
    let settings = settings.impute_missing(true);
    let stages = Arc::new(Mutex::new(Vec::new()));
    let recorded = stages.clone();
    let run = Run::new().on_progress(move |progress| {
        if let Progress::Step { stage, fraction } = progress {
            assert!((0.0..=1.0).contains(&fraction));
            recorded.lock().unwrap().push(stage);
        }
    });
    run.install(|| settings.fit(&x)).unwrap();
    let mut stages = stages.lock().unwrap().clone();
    stages.dedup();
    let expected =
        ["Parallel analysis", "Selecting the rank for imputation", "Imputing missing cells"];
    assert_eq!(stages[..3], expected);
    for settings in [settings.clone(), settings.components(2)] {
        let outcome = Run::new().stop_when(|| true).install(|| settings.fit(&x));
        assert!(matches!(outcome, Err(Error::Cancelled)));
    }
}

#[test]
fn budget_in_a_memory_error_suffices_for_all_steps() {
    let x = remove_cells(&make_data(500, 12, 1));
    let reducers: [Reducer; 3] = [
        Pca::new().components(3).into(),
        Pca::new().components(Components::Parallel).into(),
        KernelPca::new(Kernel::rbf(0.1)).components(2).into(),
    ];
    for reducer in reducers.map(|reducer| reducer.impute_missing(true)) {
        let fit = |bytes| Run::new().threads(2).max_memory(bytes).install(|| reducer.fit(&x));
        let Err(Error::Memory { needed, .. }) = fit(1000) else { panic!("{reducer:?}") };
        fit(needed).unwrap();
    }
}

#[test]
fn enabled_imputer_of_a_rotated_model_equals_the_fitted_one() {
    let (x, settings) = (make_data(60, 5, 1), Pca::new().components(3).standardize(true));
    let expected = settings.impute_missing(true).fit(&x).unwrap().impute(remove_cells(&x)).unwrap();
    let rotated = Reducer::from(settings.whiten(true).rotation(Rotation::Promax));
    let mut model = rotated.fit(&x).unwrap();
    assert!(matches!(model.transform(remove_cells(&x)), Err(Error::NotFinite { .. })));
    assert_eq!(model.enable_imputation().unwrap().impute(remove_cells(&x)).unwrap(), expected);
}

#[test]
fn saved_components_do_not_impute_columns_of_unresolved_scales() {
    let data = make_data(60, 5, 1);
    let x = Matrix::from_fn(60, 5, |i, j| data[(i, j)] * if j == 0 { 1e13 } else { 1.0 });
    let fit = |settings: Pca| Reducer::from(settings.components(3)).fit(&x).unwrap();
    let message = fit(Pca::new()).enable_imputation().unwrap_err().to_string();
    assert!(message.contains("scales differ"), "{message}");
    for settings in [Pca::new().standardize(true), Pca::new().impute_missing(true)] {
        assert!(fit(settings).enable_imputation().is_ok());
    }
}

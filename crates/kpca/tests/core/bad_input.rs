use kpca::{
    Components, IncrementalPca, Kernel, KernelPca, Matrix, MatrixView, Pca, Result, Run,
    SavedModel, Solver, SparseView, StandardScaler,
};

use crate::reference::*;

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, fragment: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(fragment), "{message:?} does not contain {fragment:?}");
}

fn make_rbf_settings() -> KernelPca {
    KernelPca::new(Kernel::rbf(1.0)).components(2)
}

#[test]
fn non_finite_value_error_reports_row_and_column() {
    for ((rows, columns), (value, name)) in
        [((40, 5), (f64::NAN, "NaN")), ((5, 40), (f64::NEG_INFINITY, "infinity"))]
    {
        let (valid, mut invalid) = (make_data(rows, columns, 1), make_data(rows, columns, 1));
        invalid[(3, 2)] = value;
        let (location, sparse) =
            (format!("{name} at row 3, column 2"), CsrMatrix::from_dense(&invalid));
        for invalid in [invalid.view().into(), kpca::Rows::from(sparse.view())] {
            assert_error_contains(make_rbf_settings().fit(invalid), &location);
            assert_error_contains(make_rbf_settings().landmarks(4).fit(invalid), &location);
            assert_error_contains(Pca::new().fit(invalid), &location);
            assert_error_contains(IncrementalPca::new(Pca::new()).partial_fit(invalid), &location);
            assert_error_contains(
                make_rbf_settings().fit(&valid).unwrap().transform(invalid),
                &location,
            );
            assert_error_contains(
                make_rbf_settings().fit(&valid).unwrap().reconstruction_error(invalid),
                &location,
            );
            assert_error_contains(Pca::new().fit(&valid).unwrap().transform(invalid), &location);
            assert_error_contains(
                Pca::new().fit(&valid).unwrap().reconstruction_error(invalid),
                &location,
            );
        }
    }
    assert_error_contains(
        StandardScaler::new().fit(Matrix::new(vec![1.0, f64::INFINITY], 2, 1).unwrap()),
        "infinity at row 1",
    );
}

#[test]
fn invalid_shapes_are_rejected() {
    let x = make_data(10, 3, 2);
    assert_error_contains(make_rbf_settings().fit(Matrix::<f64>::zeros(0, 3).unwrap()), "0 rows");
    assert_error_contains(Pca::new().fit(Matrix::<f64>::zeros(3, 0).unwrap()), "0 columns");
    assert_error_contains(
        make_rbf_settings().fit(&x).unwrap().transform(make_data(2, 4, 2)),
        "4 columns, but the model was fitted on 3",
    );
    assert_error_contains(
        Pca::new().components(2).fit(&x).unwrap().inverse_transform(&x),
        "2 components",
    );
    assert_error_contains(KernelPca::new(Kernel::precomputed()).fit(&x), "square");
    assert_error_contains(
        KernelPca::new(Kernel::precomputed()).fit(make_data(60, 60, 2)),
        "symmetric",
    );
    assert_error_contains(MatrixView::from_slice(&[1.0; 5], 2, 3), "5 values");
    assert_error_contains(SparseView::new(&[0, 2], &[1, 1], &[1.0, 2.0], 3), "row 0");
}

#[test]
fn out_of_range_parameter_error_names_the_parameter() {
    let x = make_data(10, 3, 3);
    assert_error_contains(KernelPca::new(Kernel::rbf(-1.0)).fit(&x), "gamma");
    assert_error_contains(KernelPca::new(Kernel::poly(1.0, f64::NAN, 1.0)).fit(&x), "degree");
    assert_error_contains(Kernel::named("gauss", None, 3.0, 1.0), "rbf");
    assert_error_contains(make_rbf_settings().components(0).fit(&x), "n_components");
    assert_error_contains(make_rbf_settings().components(1.5).fit(&x), "between 0 and 1");
    assert_error_contains(make_rbf_settings().components(Components::Mle).fit(&x), "PCA only");
    assert_error_contains(Pca::new().components(4).fit(&x), "between 0 and 3");
    assert_error_contains(make_rbf_settings().landmarks(1).fit(&x), "n_landmarks");
    assert_error_contains(
        KernelPca::new(Kernel::sigmoid(1.0, 1.0)).landmarks(5).fit(&x),
        "positive semidefinite",
    );
    assert_error_contains(
        KernelPca::new(Kernel::sigmoid(1.0, 1.0)).solver(Solver::Cholesky).fit(&x),
        "positive semidefinite",
    );
}

#[test]
fn kernel_domain_error_reports_the_cause() {
    let (x, huge) =
        (make_data(30, 3, 4), map_entries(&make_data(30, 3, 4), |_, value| value * 1e160));
    assert_error_contains(KernelPca::new(Kernel::chi2(1.0)).fit(&x), "is negative");
    assert_error_contains(KernelPca::new(Kernel::poly(5.0, 2.5, 0.0)).fit(&x), "whole degree");
    assert_error_contains(
        KernelPca::new(Kernel::custom(|_, _| f64::NAN)).fit(&x),
        "kernel function returned NaN",
    );
    for kernel in [Kernel::poly(1.0, 3.0, 1.0), Kernel::linear(), Kernel::rbf(kpca::Gamma::Median)]
    {
        assert_error_contains(KernelPca::new(kernel).fit(&huge), "too large");
    }
    let custom = KernelPca::new(Kernel::custom(dot)).fit(&x).unwrap();
    assert_error_contains(SavedModel::new(custom).to_bytes(), "own kernel function");
}

#[test]
fn memory_budget_error_suggests_a_remedy() {
    let x = make_data(3000, 200, 5);
    Run::new().max_memory(500_000).install(|| {
        assert_error_contains(make_rbf_settings().fit(&x), "n_landmarks");
        assert_error_contains(
            make_rbf_settings().components(Components::All).fit(&x),
            "fewer components",
        );
        assert_error_contains(make_rbf_settings().landmarks(1000).fit(&x), "fewer landmarks");
        assert_error_contains(Pca::new().fit(&x), "fewer components");
        assert_error_contains(IncrementalPca::new(Pca::new()).partial_fit(&x), "truncated=True");
        assert_error_contains(kpca::polynomial_features(&x, 9, 1.0, 1.0), "lower the degree");
    });
}

#[test]
fn failed_write_preserves_old_file_and_leaves_no_temp_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.kpca");
    let saved = SavedModel::new(make_rbf_settings().fit(make_data(10, 3, 6)).unwrap());
    saved.save(&path).unwrap();
    let failing = |file: &mut std::fs::File| {
        std::io::Write::write_all(file, b"half").and(Err(std::io::ErrorKind::StorageFull.into()))
    };
    assert_error_contains(kpca::internal::write_atomically(&path, failing), "model.kpca");
    assert_eq!(std::fs::read(&path).unwrap(), saved.to_bytes().unwrap());
    assert_error_contains(saved.save(directory.path().join("missing/model.kpca")), "missing");
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn temp_file_has_no_directory_entry_until_complete() {
    let directory = tempfile::tempdir().unwrap();
    let (path, count_entries) =
        (directory.path().join("out"), || std::fs::read_dir(&directory).unwrap().count());
    let write = |file: &mut std::fs::File| {
        assert_eq!(count_entries(), 0);
        std::io::Write::write_all(file, b"whole")
    };
    kpca::internal::write_atomically(&path, write).unwrap();
    assert_eq!((std::fs::read(&path).unwrap(), count_entries()), (b"whole".to_vec(), 1));
}

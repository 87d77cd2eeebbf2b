//! Exact Kernel PCA against a dense reference eigendecomposition.

use std::sync::{Arc, Mutex};

use kpca::{
    Components, Gamma, Input, InstructionSet, Kernel, KernelPca, Matrix, Pca, Progress, Run,
    Solver, SolverKind, StandardScaler, Warning, datasets,
};

use crate::reference::*;

fn list_kernels() -> [Kernel; 8] {
    [
        Kernel::rbf(0.7),
        Kernel::laplacian(0.4),
        Kernel::chi2(0.5),
        Kernel::poly(0.5, 3.0, 1.0),
        Kernel::poly(0.5, 2.5, 1.0),
        Kernel::sigmoid(0.2, 0.1),
        Kernel::cosine(),
        Kernel::linear(),
    ]
}

/// Generates nonnegative data, as chi2 requires, in which about half of the entries are zero.
fn make_nonnegative_data(row_count: usize, seed: u64) -> Matrix {
    map_entries(&make_data(row_count, 7, seed), |_, value| value.max(0.0))
}

fn list_solvers(kernel: &Kernel) -> Vec<Solver> {
    [Solver::Auto, Solver::Dense, Solver::Lanczos]
        .into_iter()
        .chain(kernel.is_positive().then_some(Solver::Cholesky))
        .collect()
}

#[test]
fn every_solver_and_instruction_set_matches_reference() {
    let (x, x_new) = (make_nonnegative_data(107, 1), make_nonnegative_data(53, 2));
    let (sparse, sparse_new) = (CsrMatrix::from_dense(&x), CsrMatrix::from_dense(&x_new));
    for kernel in list_kernels() {
        let (train_kernel, test_kernel) =
            (compute_kernel_matrix(&kernel, &x, &x), compute_kernel_matrix(&kernel, &x_new, &x));
        let reference = KernelReference::new(&train_kernel);
        let (expected, expected_new) =
            (reference.scores(&train_kernel, 4), reference.scores(&test_kernel, 4));
        let compute_reconstruction_error = |i: usize| {
            let kernel_diagonal = evaluate_kernel(&kernel, x_new.row(i), x_new.row(i));
            reference.squared_distance_from_mean(kernel_diagonal, test_kernel.row(i))
                - dot(expected_new.row(i), expected_new.row(i))
        };
        let positive_eigenvalue_sum = match kernel.is_positive() {
            true => reference.trace,
            false => reference.values.iter().map(|value| value.max(0.0)).sum(),
        };
        let expected_errors: Vec<f64> =
            (0..x_new.rows()).map(|i| compute_reconstruction_error(i).max(0.0)).collect();
        for (instruction_set, solver) in InstructionSet::available()
            .into_iter()
            .flat_map(|set| list_solvers(&kernel).into_iter().map(move |solver| (set, solver)))
        {
            let context = format!("{kernel:?}, {solver:?}, {instruction_set}");
            let settings = KernelPca::new(kernel.clone()).components(4).solver(solver);
            Run::new().instructions(instruction_set).install(|| {
                for input in [x.as_rows(), sparse.view().into()] {
                    let (model, scores) = settings.fit_transform(input).unwrap();
                    assert_each_near(model.eigenvalues(), &reference.values[..4], 1e-9, &context);
                    let ratio = model.explained_variance_ratio()[0];
                    if model.report().warnings.contains(&Warning::UnknownVarianceRatio) {
                        assert!(ratio.is_nan() && !kernel.is_positive(), "{context}");
                    } else {
                        assert_near(
                            &[ratio],
                            &[reference.values[0] / positive_eigenvalue_sum],
                            1e-9,
                            &context,
                        );
                    }
                    assert_near(scores.as_slice(), expected.as_slice(), 1e-6, &context);
                    assert_near(
                        model.transform(&x_new).unwrap().as_slice(),
                        expected_new.as_slice(),
                        1e-6,
                        &context,
                    );
                    assert_near(
                        model.transform(sparse_new.view()).unwrap().as_slice(),
                        expected_new.as_slice(),
                        1e-6,
                        &context,
                    );
                    assert_near(
                        &model.reconstruction_error(&x_new).unwrap(),
                        &expected_errors,
                        1e-5,
                        &context,
                    );
                    assert!(model.report().exact && model.report().residual <= 1e-8, "{context}");
                }
                let (model, scores) = settings.fit_transform(x.clone().convert::<f32>()).unwrap();
                assert_near(scores.convert().as_slice(), expected.as_slice(), 2e-3, &context);
                assert_near(
                    model.transform(x_new.clone().convert::<f32>()).unwrap().convert().as_slice(),
                    expected_new.as_slice(),
                    2e-3,
                    &context,
                );
            });
        }
    }
}

#[test]
fn precomputed_and_custom_kernels_match_the_built_in_one() {
    let (x, x_new, kernel) =
        (make_nonnegative_data(130, 3), make_nonnegative_data(20, 4), Kernel::rbf(0.7));
    let expected =
        KernelPca::new(kernel.clone()).components(3).fit(&x).unwrap().transform(&x_new).unwrap();
    // A constant added to each row makes the matrix asymmetric, and centering removes it.
    let train_kernel = compute_kernel_matrix(&kernel, &x, &x);
    let asymmetric = Matrix::from_fn(130, 130, |i, j| train_kernel[(i, j)] + i as f64);
    for solver in [Solver::Dense, Solver::Lanczos] {
        for precomputed_kernel in [&train_kernel, &asymmetric] {
            let model = KernelPca::new(Kernel::precomputed())
                .components(3)
                .solver(solver)
                .fit(precomputed_kernel)
                .unwrap();
            assert_near(
                model.transform(compute_kernel_matrix(&kernel, &x_new, &x)).unwrap().as_slice(),
                expected.as_slice(),
                1e-6,
                "precomputed",
            );
        }
        let custom = Kernel::custom(|a, b| evaluate_kernel(&Kernel::rbf(0.7), a, b));
        let model = KernelPca::new(custom).components(3).solver(solver).fit(&x).unwrap();
        assert_near(
            model.transform(&x_new).unwrap().as_slice(),
            expected.as_slice(),
            1e-6,
            "custom",
        );
    }
}

/// Asserts each eigenpair's relative residual against the reference kernel, without an eigensolver.
#[track_caller]
fn assert_exact(kernel: &Kernel, x: &Matrix, values: &[f64], scores: &Matrix, tolerance: f64) {
    let mut products = Matrix::<f64>::zeros(scores.columns(), x.rows()).unwrap();
    for (i, j) in (0..x.rows()).flat_map(|i| (0..x.rows()).map(move |j| (i, j))) {
        let value = evaluate_kernel(kernel, x.row(i), x.row(j));
        scores
            .row(j)
            .iter()
            .enumerate()
            .for_each(|(component, score)| products[(component, i)] += value * score);
    }
    for (component, (product, value)) in products.iter_rows().zip(values).enumerate() {
        let mean = product.iter().sum::<f64>() / x.rows() as f64;
        let residual: Vec<f64> =
            (0..x.rows()).map(|i| product[i] - mean - value * scores[(i, component)]).collect();
        assert!(
            (dot(&residual, &residual) / value).sqrt() <= tolerance * value,
            "component {component}"
        );
    }
}

#[test]
fn large_fit_is_exact_under_any_memory_budget() {
    let (x, kernel) = (make_data(3100, 9, 5), Kernel::rbf(0.3));
    let settings = KernelPca::new(kernel.clone()).components(3);
    let (model, scores) = settings.fit_transform(&x).unwrap();
    assert_eq!(model.report().solver, SolverKind::Lanczos);
    assert_exact(&kernel, &x, model.eigenvalues(), &scores, 1.01e-8);
    for budget in [3_000_000, 20_000_000] {
        let (_, scores_within_budget) = Run::new()
            .max_memory(budget)
            .threads(2)
            .install(|| settings.fit_transform(&x))
            .unwrap();
        assert_near(scores_within_budget.as_slice(), scores.as_slice(), 1e-6, "within a budget");
    }
    let (_, scores_f32) = settings.fit_transform(x.clone().convert::<f32>()).unwrap();
    assert_near(scores_f32.convert().as_slice(), scores.as_slice(), 2e-3, "f32");
}

#[test]
fn low_rank_data_selects_cholesky_and_transforms_distant_rows_accurately() {
    let (mut x, kernel) = (datasets::circles(2500, 1).unwrap().rows, Kernel::rbf(2.0));
    (x[(7, 0)], x[(900, 1)]) = (2.5, -40.0);
    let settings = KernelPca::new(kernel.clone()).components(3);
    let (model, scores) = settings.fit_transform(&x).unwrap();
    assert_eq!(model.report().solver, SolverKind::Cholesky);
    assert!(model.basis().unwrap().rows() < 300);
    assert_exact(&kernel, &x, model.eigenvalues(), &scores, 1e-8);

    let distant_rows =
        Matrix::from_fn(200, 2, |i, j| i as f64 / 40.0 * [(i as f64).cos(), (i as f64).sin()][j]);
    let expected =
        settings.solver(Solver::Lanczos).fit(&x).unwrap().transform(&distant_rows).unwrap();
    assert_near(
        model.transform(&distant_rows).unwrap().as_slice(),
        expected.as_slice(),
        1e-6,
        "distant rows",
    );
}

#[test]
fn indefinite_kernel_does_not_select_cholesky() {
    let (x, kernel) = (datasets::circles(1500, 1).unwrap().rows, Kernel::sigmoid(2.0, 1.0));
    let (model, scores) = KernelPca::new(kernel.clone()).components(2).fit_transform(&x).unwrap();
    assert_exact(&kernel, &x, model.eigenvalues(), &scores, 1.01e-8);
    assert_eq!(model.report().warnings, [Warning::Indefinite, Warning::UnknownVarianceRatio]);
}

#[test]
fn repeated_eigenvalue_has_full_multiplicity_for_every_seed() {
    let grid = Matrix::from_fn(256, 4, |i, j| (i >> (2 * j) & 3) as f64);
    for seed in 0..8 {
        let model = KernelPca::new(Kernel::rbf(2.0))
            .components(4)
            .solver(Solver::Lanczos)
            .seed(seed)
            .fit(&grid)
            .unwrap();
        assert_near(model.eigenvalues(), &[1.9636898; 4], 1e-7, "grid");
    }
}

#[test]
fn offsets_outliers_and_tiny_gammas_lose_no_accuracy() {
    let x = make_data(120, 6, 6);
    let mut outlier = x.clone();
    outlier.row_mut(0).fill(1e13);
    let distant_clusters =
        Matrix::from_fn(120, 6, |i, j| x[(i, j)] + if i % 2 == 0 { 1e6 } else { 0.0 });
    for solver in list_solvers(&Kernel::rbf(1.0)) {
        for data in [
            &map_entries(&x, |_, value| value + 1e8),
            &outlier,
            &distant_clusters,
            &map_entries(&x, |_, value| value * 1e160),
        ] {
            let expected =
                KernelReference::new(&compute_kernel_matrix(&Kernel::rbf(0.3), data, data)).values;
            for input in [data.as_rows(), CsrMatrix::from_dense(data).view().into()] {
                let model = KernelPca::new(Kernel::rbf(0.3))
                    .components(3)
                    .solver(solver)
                    .fit(input)
                    .unwrap();
                assert_each_near(model.eigenvalues(), &expected[..3], 1e-8, &format!("{solver:?}"));
            }
        }
    }
    // As gamma shrinks, the centered RBF kernel tends to 2 gamma times the linear one.
    let expected_eigenvalues: Vec<f64> =
        compute_pca_scores(&x).iter().map(|scores| 2e-14 * dot(scores, scores)).collect();
    for solver in [Solver::Dense, Solver::Lanczos] {
        let settings = KernelPca::new(Kernel::rbf(1e-14)).components(3).solver(solver);
        assert_each_near(
            settings.fit(&x).unwrap().eigenvalues(),
            &expected_eigenvalues[..3],
            1e-9,
            "f64",
        );
        assert_each_near(
            settings.fit(x.clone().convert::<f32>()).unwrap().eigenvalues(),
            &expected_eigenvalues[..3],
            1e-4,
            "f32",
        );
    }
}

#[test]
fn variance_ratio_selects_minimum_component_count() {
    let x = make_data(150, 5, 7);
    let ratios = KernelPca::new(Kernel::rbf(0.2)).fit(&x).unwrap().explained_variance_ratio();
    assert_near(&[ratios.iter().sum()], &[1.0], 1e-9, "all the variance");
    for (solver, ratio) in list_solvers(&Kernel::rbf(1.0))
        .into_iter()
        .flat_map(|solver| [(solver, 0.3), (solver, 0.97)])
    {
        let component_count = KernelPca::new(Kernel::rbf(0.2))
            .components(ratio)
            .solver(solver)
            .fit(&x)
            .unwrap()
            .components();
        assert!(
            ratios[..component_count].iter().sum::<f64>() > ratio
                && ratios[..component_count - 1].iter().sum::<f64>() <= ratio,
            "{solver:?}"
        );
    }
}

#[test]
fn components_beyond_the_rank_are_zero_unless_removed() {
    let x = make_data(60, 2, 8);
    for (kernel, rank) in [(Kernel::poly(1.0, 2.0, 1.0), 5), (Kernel::linear(), 2)] {
        for solver in list_solvers(&kernel) {
            let settings = KernelPca::new(kernel.clone()).solver(solver);
            let (model, scores) = settings.clone().components(8).fit_transform(&x).unwrap();
            assert!(
                model.eigenvalues()[rank - 1] > 0.0
                    && model.eigenvalues()[rank..] == vec![0.0; 8 - rank]
            );
            assert!(scores.iter_rows().all(|row| row[rank..] == vec![0.0; 8 - rank]));
            assert_eq!(
                settings
                    .clone()
                    .components(8)
                    .remove_zero_eigenvalues(true)
                    .fit(&x)
                    .unwrap()
                    .components(),
                rank
            );
            assert_eq!(
                settings.clone().components(Components::All).fit(&x).unwrap().components(),
                rank
            );
            assert_eq!(settings.components(100).fit(&x).unwrap().components(), 60);
        }
    }
}

#[test]
fn constant_data_gives_zero_scores_and_a_warning() {
    for (kernel, row_count) in
        list_kernels().into_iter().flat_map(|kernel| [(kernel.clone(), 1), (kernel, 70)])
    {
        let x = Matrix::from_fn(row_count, 3, |_, j| 0.1 + j as f64);
        for solver in [Solver::Auto, Solver::Lanczos] {
            let (model, scores) = KernelPca::new(kernel.clone())
                .components(2)
                .solver(solver)
                .fit_transform(&x)
                .unwrap();
            assert!(scores.as_slice().iter().all(|score| *score == 0.0), "{kernel:?}, {solver:?}");
            assert!(model.report().warnings.contains(&Warning::NoVariance));
            assert_eq!(
                KernelPca::new(kernel.clone())
                    .solver(solver)
                    .fit(&x)
                    .unwrap()
                    .transform(&x)
                    .unwrap()
                    .columns(),
                0
            );
        }
    }
}

#[test]
fn too_large_or_unused_gamma_gives_a_warning() {
    let x = map_entries(&make_data(300, 20, 9), |_, value| 255.0 * value);
    let model = KernelPca::new(Kernel::rbf(Gamma::Auto)).components(10).fit(&x).unwrap();
    assert_near(model.eigenvalues(), &[1.0; 10], 1e-9, "an identity kernel");
    assert_eq!(model.report().warnings, [Warning::GammaTooLarge { gamma: 0.05 }]);
    let model = KernelPca::new(Kernel::linear().with_gamma(15.0)).fit(&x).unwrap();
    assert_eq!(model.report().warnings, [Warning::GammaUnused { kernel: "linear".into() }]);
}

#[test]
fn gamma_rules_follow_their_definitions() {
    let mut x = make_nonnegative_data(41, 10);
    let first_row = x.row(0).to_vec();
    x.row_mut(1).copy_from_slice(&first_row);
    let fit_gamma = |kernel: Kernel, x: kpca::Rows<'_>| {
        KernelPca::new(kernel).components(1).fit(x).unwrap().kernel().gamma().unwrap()
    };
    for kernel in [Kernel::rbf(1.0), Kernel::laplacian(1.0), Kernel::chi2(1.0)] {
        let pairs = (0..41).flat_map(|i| (0..i).map(move |j| (i, j)));
        let mut distances: Vec<f64> = pairs
            .map(|(i, j)| -evaluate_kernel(&kernel, x.row(i), x.row(j)).ln())
            .filter(|distance| *distance > 0.0)
            .collect();
        distances.sort_by(f64::total_cmp);
        let median = (distances[distances.len() / 2] + distances[(distances.len() - 1) / 2]) / 2.0;
        for input in [x.as_rows(), CsrMatrix::from_dense(&x).view().into()] {
            assert_near(
                &[fit_gamma(kernel.clone().with_gamma(Gamma::Median), input)],
                &[1.0 / median],
                1e-10,
                "median",
            );
        }
    }
    let mean = x.as_slice().iter().sum::<f64>() / (41.0 * 7.0);
    let variance = dot(x.as_slice(), x.as_slice()) / (41.0 * 7.0) - mean * mean;
    assert_near(
        &[fit_gamma(Kernel::rbf(Gamma::Scale), x.as_rows())],
        &[1.0 / (7.0 * variance)],
        1e-12,
        "scale",
    );
}

#[test]
fn standardizing_inside_the_model_equals_standardizing_first() {
    let x = map_entries(&make_data(90, 4, 11), |j, value| value * 10_f64.powi(j as i32) + 50.0);
    let scaled = StandardScaler::new().fit(&x).unwrap().transform(&x).unwrap();
    for kernel in [
        Kernel::rbf(Gamma::Median),
        Kernel::poly(Gamma::Scale, 2.0, 1.0),
        Kernel::cosine(),
        Kernel::linear(),
    ] {
        let settings = KernelPca::new(kernel).components(3);
        let expected = settings.fit_transform(&scaled).unwrap().1;
        assert_near(
            settings.standardize(true).fit(&x).unwrap().transform(&x).unwrap().as_slice(),
            expected.as_slice(),
            1e-7,
            "scores",
        );
    }
}

#[test]
fn pca_on_the_explicit_map_is_polynomial_kernel_pca() {
    let x = make_data(80, 3, 12);
    for (degree, coef0) in [(2, 0.0), (3, 1.5), (4, 0.3)] {
        let features = kpca::polynomial_features(&x, degree, 0.7, coef0).unwrap();
        let (kernel_pca, scores) = KernelPca::new(Kernel::poly(0.7, degree.into(), coef0))
            .components(4)
            .fit_transform(&x)
            .unwrap();
        let (pca, pca_scores) = Pca::new().components(4).fit_transform(&features).unwrap();
        assert_each_near(pca.eigenvalues(), kernel_pca.eigenvalues(), 1e-10, "eigenvalues");
        assert_near(
            map_entries(&pca_scores, |_, score| score.abs()).as_slice(),
            map_entries(&scores, |_, score| score.abs()).as_slice(),
            1e-8,
            "scores",
        );
    }
}

#[test]
fn progress_is_monotonic_and_spans_the_fit() {
    let fractions = Arc::new(Mutex::new(Vec::new()));
    let recorded_fractions = fractions.clone();
    let run = Run::new().on_progress(move |progress| {
        if let Progress::Step { stage: "Finding components", fraction } = progress {
            recorded_fractions.lock().unwrap().push(fraction);
        }
    });
    run.install(|| {
        KernelPca::new(Kernel::rbf(0.3))
            .components(2)
            .solver(Solver::Lanczos)
            .fit(make_data(700, 9, 13))
    })
    .unwrap();
    let fractions = fractions.lock().unwrap();
    assert!(
        fractions.is_sorted() && fractions[0] < 0.2 && fractions[fractions.len() - 1] > 0.7,
        "{fractions:?}"
    );
}

use kpca::{
    Components, IncrementalPca, Input, Matrix, MatrixView, Pca, PcaModel, Run, SolverKind,
    StandardScaler,
};

use crate::reference::*;

/// Asserts that each component matches the reference, relative to that component's scale.
#[track_caller]
fn assert_matches_reference(model: &PcaModel, x: &Matrix, expected: &[Vec<f64>], tolerance: f64) {
    let scores = model.transform(x).unwrap();
    for (component, expected) in expected.iter().enumerate().take(model.components()) {
        let context = format!("{:?}, component {component}", model.report().solver);
        assert_near(
            &[model.eigenvalues()[component]],
            &[dot(expected, expected)],
            tolerance,
            &context,
        );
        let actual: Vec<f64> = scores.iter_rows().map(|row| row[component]).collect();
        let sign = dot(&actual, expected).signum();
        assert_near(
            &actual.iter().map(|score| sign * score).collect::<Vec<_>>(),
            expected,
            100.0 * tolerance,
            &context,
        );
    }
    assert_orthonormal(model.axes());
}

#[track_caller]
fn assert_orthonormal(axes: &Matrix) {
    for (i, j) in (0..axes.rows()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        assert!(
            (dot(axes.row(i), axes.row(j)) - f64::from(i == j)).abs() < 1e-7,
            "axes {i} and {j}"
        );
    }
}

/// Fits with the minimum budget that is accepted, within 1%, which forces the iterative solver.
fn fit_in_min_memory(settings: Pca, x: impl Input) -> PcaModel {
    let mut budget = 1000;
    loop {
        match Run::new().max_memory(budget).install(|| settings.fit(&x)) {
            Err(kpca::Error::Memory { .. }) => budget += budget / 100,
            result => return result.unwrap(),
        }
    }
}

#[test]
fn every_solver_matches_reference() {
    for (rows, columns, direct) in [(300, 70, SolverKind::Scatter), (70, 130, SolverKind::Gram)] {
        let x = map_entries(&make_data(rows, columns, 1), |j, value| {
            if j % 9 == 0 {
                value + 1e6
            } else if value.abs() > 0.2 {
                value
            } else {
                0.0
            }
        });
        let (expected, sparse) = (compute_pca_scores(&x), CsrMatrix::from_dense(&x));
        let by_column = Matrix::from_fn(columns, rows, |j, i| x[(i, j)]);
        let by_column = MatrixView::from_column_major(by_column.as_slice(), rows, columns).unwrap();
        for input in [x.as_rows(), by_column.into(), sparse.view().into()] {
            let settings = Pca::new().components(4);
            let iterative = (fit_in_min_memory(settings, input), SolverKind::Lanczos);
            for (model, solver) in [(settings.fit(input).unwrap(), direct), iterative] {
                assert_eq!(model.report().solver, solver);
                assert_matches_reference(&model, &x, &expected, 1e-8);
                assert_near(
                    model.transform(input).unwrap().as_slice(),
                    model.transform(&x).unwrap().as_slice(),
                    1e-8,
                    "layouts",
                );
                let residual_sum: f64 =
                    expected[4..].iter().map(|scores| dot(scores, scores)).sum();
                assert_near(
                    &[model.noise_variance()],
                    &[residual_sum / 66.0 / (rows - 1) as f64],
                    1e-8,
                    "noise",
                );
                assert_near(
                    &[model.reconstruction_error(input).unwrap().iter().sum()],
                    &[residual_sum],
                    1e-8,
                    "errors",
                );
            }
        }
    }
}

#[test]
fn very_sparse_input_matches_dense_copy() {
    for (rows, columns) in [(400, 90), (90, 400)] {
        let mut random = SplitMix64(2);
        let x = Matrix::from_fn(rows, columns, |_, _| {
            if random.unit() < 0.03 { 1.0 + random.unit() } else { 0.0 }
        });
        for settings in [Pca::new().components(40), Pca::new().components(0.5).standardize(true)] {
            let (dense, sparse) = (
                settings.fit(&x).unwrap(),
                settings.fit(CsrMatrix::from_dense(&x).view()).unwrap(),
            );
            assert_near(sparse.axes().as_slice(), dense.axes().as_slice(), 1e-8, "axes");
        }
    }
}

#[test]
fn solvers_agree_on_input_wider_than_one_tile() {
    let x = make_data(1100, 1000, 3);
    let direct = Pca::new().components(3).fit_source(&mut x.as_rows()).unwrap();
    let iterative = fit_in_min_memory(Pca::new().components(3), &x);
    assert_near(direct.axes().as_slice(), iterative.axes().as_slice(), 1e-6, "axes");
    let model_f32 = Pca::new().components(3).fit(x.convert::<f32>()).unwrap();
    assert_near(model_f32.axes().as_slice(), iterative.axes().as_slice(), 1e-3, "f32");
}

#[test]
fn graded_column_scales_keep_all_components_accurate() {
    for ratio in [1e4_f64, 1e8, 1e16] {
        let x = map_entries(&make_data(200, 60, 4), |j, value| {
            value
                * if j == 20 {
                    ratio
                } else if j == 3 {
                    ratio.sqrt()
                } else {
                    1.0
                }
        });
        let expected = compute_pca_scores(&x);
        assert_matches_reference(&Pca::new().fit(&x).unwrap(), &x, &expected, 1e-7);
        assert_matches_reference(
            &Pca::new().components(5).fit_source(&mut x.as_rows()).unwrap(),
            &x,
            &expected,
            1e-7,
        );
        let residual_sum: f64 = expected[2..].iter().map(|scores| dot(scores, scores)).sum();
        assert_near(
            &[Pca::new().components(2).fit(&x).unwrap().noise_variance()],
            &[residual_sum / 58.0 / 199.0],
            1e-7,
            "noise",
        );
        if ratio <= 1e8 {
            assert_matches_reference(
                &fit_in_min_memory(Pca::new().components(4), &x),
                &x,
                &expected,
                1e-5,
            );
            let wide = x.as_rows().slice(0..30).to_matrix().unwrap();
            assert_matches_reference(
                &Pca::new().components(5).fit(&wide).unwrap(),
                &wide,
                &compute_pca_scores(&wide),
                1e-6,
            );
        }
    }
}

#[test]
fn nearly_collinear_columns_keep_their_small_component() {
    let base = make_data(300, 3, 5);
    let x = Matrix::from_fn(300, 3, |i, j| {
        if j == 2 { base[(i, 0)] + base[(i, 1)] + 1e-9 * base[(i, 2)] } else { base[(i, j)] }
    });
    assert_matches_reference(&Pca::new().fit(&x).unwrap(), &x, &compute_pca_scores(&x), 1e-5);
}

#[test]
fn null_components_stay_zero_when_whitened() {
    let base = make_data(40, 3, 6);
    let dependent = Matrix::from_fn(40, 5, |i, j| {
        [base[(i, 0)], base[(i, 1)], base[(i, 2)], base[(i, 0)] + base[(i, 1)] + 1e3, 1700000000.1]
            [j]
    });
    for (x, rank) in [(dependent, 3), (make_data(20, 50, 7), 19)] {
        let (model, scores) = Pca::new().whiten(true).fit_transform(&x).unwrap();
        assert_orthonormal(model.axes());
        assert_eq!(model.eigenvalues().partition_point(|value| *value > 0.0), rank);
        assert!(
            model
                .transform(make_data(5, x.columns(), 8))
                .unwrap()
                .iter_rows()
                .all(|row| row[rank..].iter().all(|score| *score == 0.0))
        );
        assert_near(
            &[dot(scores.as_slice(), scores.as_slice())],
            &[(rank * (x.rows() - 1)) as f64],
            1e-10,
            "unit variances",
        );
        assert_near(
            model.inverse_transform(&scores).unwrap().as_slice(),
            x.as_slice(),
            1e-12,
            "inverse",
        );
    }
}

#[test]
fn the_gaussian_model_is_consistent() {
    let x = make_data(200, 5, 9);
    let model = Pca::new().components(2).whiten(true).fit(&x).unwrap();
    let (covariance, precision) = (model.covariance().unwrap(), model.precision().unwrap());
    let identity = Matrix::from_fn(5, 5, |i, j| dot(covariance.row(i), precision.row(j)));
    assert_near(
        identity.as_slice(),
        Matrix::from_fn(5, 5, |i, j| f64::from(i == j)).as_slice(),
        1e-12,
        "inverse",
    );
    let log_determinant =
        model.explained_variance().iter().map(|variance| variance.ln()).sum::<f64>()
            + 3.0 * model.noise_variance().ln();
    let density = |row: &[f64]| {
        let centered: Vec<f64> =
            row.iter().zip(model.mean()).map(|(value, mean)| value - mean).collect();
        let quadratic_form: f64 = precision
            .iter_rows()
            .zip(&centered)
            .map(|(precision_row, value)| value * dot(precision_row, &centered))
            .sum();
        -0.5 * (quadratic_form + log_determinant + 5.0 * std::f64::consts::TAU.ln())
    };
    assert_near(
        &model.score_samples(&x).unwrap(),
        &x.iter_rows().map(density).collect::<Vec<_>>(),
        1e-12,
        "likelihood",
    );
}

#[test]
fn mle_recovers_known_rank_at_any_scale() {
    let mut random = SplitMix64(10);
    let x =
        Matrix::from_fn(500, 8, |_, j| random.normal() * if j < 3 { 4.0 + j as f64 } else { 1.0 });
    for unit in [1e-12, 1.0, 1e12] {
        assert_eq!(
            Pca::new()
                .components(Components::Mle)
                .fit(map_entries(&x, |_, value| value * unit))
                .unwrap()
                .components(),
            3
        );
    }
}

fn fit_in_batches(mut incremental: IncrementalPca, x: &Matrix, batch: usize) -> PcaModel {
    (0..x.rows()).step_by(batch).for_each(|start| {
        incremental.partial_fit(x.as_rows().slice(start..x.rows().min(start + batch))).unwrap()
    });
    incremental.model().unwrap()
}

#[test]
fn batches_of_any_size_equal_one_fit() {
    let x = map_entries(&make_data(900, 12, 11), |_, value| value + 1e7);
    let expected = compute_pca_scores(&x);
    for batch in [1, 7, 256, 400, 900] {
        assert_matches_reference(
            &fit_in_batches(IncrementalPca::new(Pca::new().components(5)), &x, batch),
            &x,
            &expected,
            1e-9,
        );
    }
}

#[test]
fn truncated_update_error_is_within_its_estimate() {
    let x = make_data(300, 100, 12);
    let (model, exact) = (
        fit_in_batches(IncrementalPca::new(Pca::new().components(3)).truncated(true), &x, 40),
        Pca::new().components(3).fit(&x).unwrap(),
    );
    let error = 1.0 - model.eigenvalues()[2] / exact.eigenvalues()[2];
    assert!(
        !model.report().exact
            && 0.0 < error
            && error < 0.01
            && error < model.report().error_estimate
    );
}

#[test]
fn scaler_handles_constant_offset_missing_and_weighted_columns() {
    let x = Matrix::from_fn(5000, 4, |i, j| {
        [
            1.7e18 + 12345678.0,
            1e9 + (i % 2) as f64,
            if i % 3 == 0 { f64::NAN } else { (i % 3) as f64 },
            (i % 4 / 3) as f64,
        ][j]
    });
    let sparse = CsrMatrix::from_dense(&x);
    for input in [x.as_rows(), sparse.view().into()] {
        let mut scaler = StandardScaler::new().fit(input.slice(0..1)).unwrap();
        scaler.partial_fit(input.slice(1..5000), None).unwrap();
        assert_eq!(scaler.counts(), [5000.0, 5000.0, 3333.0, 5000.0]);
        assert_each_near(&scaler.scale(), &[1.0, 0.5, 0.5, 0.1875_f64.sqrt()], 1e-7, "scale");
        let scaled = scaler.transform(input).unwrap();
        assert!(
            scaled.iter_rows().all(|row| row[0] == 0.0 && (row[1].abs() - 1.0).abs() < 1e-9)
                && scaled[(0, 2)].is_nan()
        );
        assert_each_near(
            scaler.inverse_transform(&scaled).unwrap().row(1),
            x.row(1),
            1e-15,
            "inverse",
        );

        let weights: Vec<f64> = (0..5000).map(|i| [0.0, 1.0, 0.0, 3.0][i % 4]).collect();
        let weighted = StandardScaler::new().fit_weighted(input, Some(&weights)).unwrap();
        assert_each_near(
            &[weighted.mean()[3], weighted.variance()[3], weighted.variance()[1]],
            &[0.75, 0.1875, 0.0],
            1e-12,
            "weights",
        );

        let zeros = vec![0.0; weights.len()];
        assert!(StandardScaler::new().fit_weighted(input, Some(&zeros)).is_err());
        let mut extended = weighted.clone();
        extended.partial_fit(input, Some(&zeros)).unwrap();
        assert_eq!(extended.variance(), weighted.variance());
    }
}

#[test]
fn incremental_pca_reports_column_means_in_every_state() {
    let x = make_data(300, 4, 9);
    for (rows, truncated) in [(3, false), (300, false), (300, true)] {
        let mut incremental = IncrementalPca::new(Pca::new().components(2)).truncated(truncated);
        assert_eq!(kpca::Model::from(incremental.clone()).column_means(), None);
        for range in [0..rows - 1, rows - 1..rows] {
            incremental.partial_fit(x.as_rows().slice(range)).unwrap();
        }
        for (column, mean) in
            kpca::Model::from(incremental).column_means().unwrap().iter().enumerate()
        {
            let sum: f64 = (0..rows).map(|row| x[(row, column)]).sum();
            assert!((mean - sum / rows as f64).abs() < 1e-12);
        }
    }
}

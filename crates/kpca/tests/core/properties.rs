//! Property tests of mathematical invariants.

use kpca::{
    Input, Kernel, KernelPca, Matrix, Model, Pca, Reducer, Reduction, Run, SavedModel, Solver,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::reference::*;

fn any_data() -> impl Strategy<Value = Matrix> {
    (12..200_usize, 3..9_usize, any::<u64>())
        .prop_map(|(rows, columns, seed)| make_data(rows, columns, seed))
}

fn any_distance_kernel() -> impl Strategy<Value = Kernel> {
    prop_oneof![(0.01..1.0).prop_map(Kernel::rbf), (0.01..1.0).prop_map(Kernel::laplacian)]
}

fn any_kernel() -> impl Strategy<Value = Kernel> {
    prop_oneof![
        any_distance_kernel(),
        (1..5_u8).prop_map(|degree| Kernel::poly(0.3, degree.into(), 1.0)),
        Just(Kernel::cosine()),
        Just(Kernel::linear())
    ]
}

fn any_reducer() -> impl Strategy<Value = Reducer> {
    let solvers = prop_oneof![
        Just(Solver::Auto),
        Just(Solver::Dense),
        Just(Solver::Lanczos),
        Just(Solver::Cholesky)
    ];
    let kernel = (any_kernel(), solvers)
        .prop_map(|(kernel, solver)| KernelPca::new(kernel).components(3).solver(solver).into());
    let reducers = prop_oneof![4 => kernel, 1 => any::<bool>().prop_map(|whiten| Pca::new().components(3).whiten(whiten).into())];
    (reducers, any::<bool>())
        .prop_map(|(reducer, standardize): (Reducer, _)| reducer.standardize(standardize))
}

fn compute_scores(reducer: impl Into<Reducer>, x: &Matrix) -> Vec<f64> {
    reducer.into().fit_transform(x).unwrap().1.into_vec()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn scores_are_shift_invariant_and_scale_equivariant(
        x in any_data(),
        kernel in any_distance_kernel(),
        shift in -1e6..1e6,
        power in -20..20,
    ) {
        let factor = 2_f64.powi(power);
        let gamma = kernel.gamma().unwrap()
            / factor.powi(if kernel.kernel_type() == kpca::KernelType::Rbf { 2 } else { 1 });
        let transformed = map_entries(&x, |_, value| (value + shift) * factor);
        let expected = compute_scores(KernelPca::new(kernel.clone()).components(3), &x);
        assert_near(
            &compute_scores(KernelPca::new(kernel.with_gamma(gamma)).components(3), &transformed),
            &expected,
            1e-5,
            "Kernel PCA",
        );
        let expected: Vec<f64> =
            compute_scores(Pca::new().components(3), &x).iter().map(|score| score * factor).collect();
        assert_near(&compute_scores(Pca::new().components(3), &transformed), &expected, 1e-7, "PCA");
    }

    #[test]
    fn reordering_rows_reorders_the_scores(
        x in any_data(),
        reducer in any_reducer(),
        rotation in 1..11_usize,
    ) {
        let permutation: Vec<usize> = (0..x.rows()).rev().map(|row| (row + rotation) % x.rows()).collect();
        let expected = reducer.fit_transform(&x).unwrap().1.as_rows().gather(&permutation).unwrap();
        assert_near(
            &compute_scores(reducer, &x.as_rows().gather(&permutation).unwrap()),
            expected.as_slice(),
            1e-5,
            "scores",
        );
    }

    #[test]
    fn doubling_every_row_doubles_the_eigenvalues(x in any_data(), reducer in any_reducer()) {
        let duplicated = Matrix::new(x.as_slice().repeat(2), 2 * x.rows(), x.columns()).unwrap();
        let expected: Vec<f64> =
            reducer.fit(&x).unwrap().eigenvalues().iter().map(|value| 2.0 * value).collect();
        assert_each_near(
            reducer.fit(&duplicated).unwrap().eigenvalues(),
            &expected,
            1e-8,
            "eigenvalues",
        );
    }

    #[test]
    fn transforming_the_training_rows_repeats_their_scores(x in any_data(), reducer in any_reducer()) {
        let (model, scores) = reducer.fit_transform(&x).unwrap();
        assert_near(model.transform(&x).unwrap().as_slice(), scores.as_slice(), 1e-7, "all rows");
        assert_near(
            model.transform(x.as_rows().slice(5..6)).unwrap().as_slice(),
            scores.row(5),
            1e-5,
            "one row",
        );
    }

    #[test]
    fn all_solvers_agree(x in any_data(), kernel in any_kernel()) {
        let settings = KernelPca::new(kernel).components(3);
        let expected = compute_scores(settings.clone().solver(Solver::Dense), &x);
        for solver in [Solver::Lanczos, Solver::Cholesky] {
            assert_near(&compute_scores(settings.clone().solver(solver), &x), &expected, 1e-5, "scores");
        }
    }

    #[test]
    fn save_and_load_round_trip_is_bit_exact(x in any_data(), reducer in any_reducer()) {
        let model = reducer.fit(&x).unwrap();
        let bytes = SavedModel::new(model.clone()).to_bytes().unwrap();
        let loaded = SavedModel::from_bytes(&bytes).unwrap();
        prop_assert_eq!(loaded.to_bytes().unwrap(), bytes);
        let loaded = match loaded.model {
            Model::Pca(model) => Reduction::from(model),
            Model::KernelPca(model) => model.into(),
            other => panic!("{other:?}"),
        };
        prop_assert_eq!(loaded.transform(&x).unwrap(), model.transform(&x).unwrap());
    }
}

#[test]
fn fits_are_deterministic_and_signs_do_not_depend_on_thread_count() {
    let (full_rank, low_rank) =
        (make_data(3200, 8, 1), kpca::datasets::moons(2000, 1).unwrap().rows);
    let rbf = KernelPca::new(Kernel::rbf(0.5)).components(3);
    for (reducer, x) in [
        (Reducer::from(rbf.clone()), &full_rank),
        (rbf.clone().into(), &low_rank),
        (rbf.landmarks(50).into(), &full_rank),
        (Pca::new().into(), &full_rank),
    ] {
        let fit_with_threads =
            |threads| Run::new().threads(threads).install(|| compute_scores(reducer.clone(), x));
        let expected = fit_with_threads(2);
        assert_eq!(fit_with_threads(2), expected);
        assert_near(&fit_with_threads(1), &expected, 1e-6, "one thread");
        assert_near(&fit_with_threads(7), &expected, 1e-6, "seven threads");
    }
}

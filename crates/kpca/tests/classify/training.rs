//! Tests of training against scalar reference implementations.

use kpca::{
    Classifier, ClassifierModel, Error, InstructionSet, Labels, Matrix, Run, bincount,
    counting_sort,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{RngExt, SeedableRng};

/// Generates uniform features of different scales, and noisy classes that depend on the first.
fn make_dataset(rows: usize, columns: usize, classes: usize, seed: u64) -> (Matrix, Labels) {
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
    let x = Matrix::from_fn(rows, columns, |_, column| {
        random.random::<f64>() * (1 + column % 5) as f64
    });
    let class =
        |row| ((0.7 * x[(row, 0)] + 0.3 * random.random::<f64>()) * classes as f64) as usize;
    let noisy = (classes..rows).map(class);
    let labels = Labels::new((0..classes).chain(noisy));
    (x, labels)
}

/// Computes the gradient of the summed log loss, with one row per output and the intercept in the
/// last column.
fn compute_gradient(model: &ClassifierModel, x: &Matrix, labels: &Labels) -> Matrix {
    let (weights, intercepts) = (model.coefficients(), model.intercepts());
    let implicit_class_count = labels.classes().len() - weights.rows();
    let mut gradient = Matrix::zeros(weights.rows(), x.columns() + 1).unwrap();
    for (row, &label) in x.iter_rows().zip(labels.codes()) {
        let score = |k: usize| {
            intercepts[k] + row.iter().zip(weights.row(k)).map(|(x, w)| x * w).sum::<f64>()
        };
        let odds: Vec<f64> = (0..weights.rows()).map(|k| score(k).exp()).collect();
        let total = implicit_class_count as f64 + odds.iter().sum::<f64>();
        for (k, odds) in odds.iter().enumerate() {
            for (j, value) in row.iter().chain(&[1.0]).enumerate() {
                gradient[(k, j)] +=
                    value * (odds / total - f64::from(u8::from(k + implicit_class_count == label)));
            }
        }
    }
    gradient
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn newton_solution_satisfies_optimality_conditions(
        rows in 6..150_usize,
        columns in prop_oneof![1..20_usize, 130..160_usize],
        classes in 2..6_usize,
        c in prop::sample::select(vec![0.01, 1.0, 100.0]),
        l1_ratio in prop::sample::select(vec![0.0, 0.5, 1.0]),
        seed: u64,
    ) {
        let (x, labels) = make_dataset(rows, columns, classes, seed);
        let model = Classifier::logistic().c(c).l1_ratio(l1_ratio).fit(&x, &labels).unwrap();
        prop_assert!(model.warnings().is_empty());
        let (weights, gradient) = (model.coefficients(), compute_gradient(&model, &x, &labels));
        for (weights, derivatives) in weights.iter_rows().zip(gradient.iter_rows()) {
            prop_assert!(derivatives[columns].abs() < 1e-5);
            for (&weight, derivative) in weights.iter().zip(derivatives) {
                let derivative = derivative + (1.0 - l1_ratio) / c * weight;
                let violation = if weight == 0.0 {
                    derivative.abs() - l1_ratio / c
                } else {
                    (derivative + l1_ratio / c * weight.signum()).abs()
                };
                prop_assert!(violation < 1e-4, "{violation}");
            }
        }
    }

    #[test]
    fn adaline_matches_scalar_reference(
        rows in 3..150_usize,
        columns in 1..20_usize,
        batch in 1..160_usize,
        seed: u64,
    ) {
        let (x, labels) = make_dataset(rows, columns, 2, seed);
        let (rate, mut weights, mut losses) = (1e-5, vec![0.0; columns + 1], vec![0.0; 3]);
        for loss in &mut losses {
            for batch in (0..rows).collect::<Vec<_>>().chunks(batch) {
                let before = weights.clone();
                for &row in batch {
                    let values = || x.row(row).iter().chain(&[1.0]);
                    let score: f64 = values().zip(&before).map(|(x, w)| x * w).sum();
                    let error = [-1.0, 1.0][labels.codes()[row]] - score;
                    *loss += error * error / 2.0;
                    weights.iter_mut().zip(values()).for_each(|(w, x)| *w += rate * error * x);
                }
            }
        }
        let settings = Classifier::adaline().learning_rate(rate).batch_size(batch).shuffle(false);
        let model = settings.max_iter(3).tol(None).fit(&x, &labels).unwrap();
        let actual =
            [model.coefficients().as_slice(), &model.intercepts(), model.loss_curve()].concat();
        prop_assert_eq!(actual.len(), columns + 4);
        for (actual, reference) in actual.iter().zip(weights.iter().chain(&losses)) {
            prop_assert!((actual - reference).abs() < 1e-11);
        }
    }

    #[test]
    fn counting_agrees_with_sorting(mut values in prop::collection::vec(0..40_i32, 0..100)) {
        let (sorted, counts) = (counting_sort(&values).unwrap(), bincount(&values, 40).unwrap());
        for (bin, count) in (0..).zip(counts) {
            prop_assert_eq!(count, values.iter().filter(|&&value| value == bin).count());
        }
        values.sort_unstable();
        prop_assert_eq!(sorted, values);
    }
}

#[test]
fn fit_is_independent_of_thread_count_and_instruction_set() {
    for classes in [2, 5] {
        let (x, labels) = make_dataset(30_000, 11, classes, 0);
        let fit = |run: Run| {
            run.install(|| Classifier::logistic().fit(&x, &labels)).unwrap().coefficients()
        };
        let expected = fit(Run::new().threads(1));
        assert_eq!(fit(Run::new().threads(3)), expected);
        for set in InstructionSet::available() {
            let actual = fit(Run::new().instructions(set));
            let close = actual
                .as_slice()
                .iter()
                .zip(expected.as_slice())
                .all(|(a, b)| (a - b).abs() < 1e-6);
            assert!(close, "{set}");
        }
    }
}

#[test]
fn training_respects_cancellation_and_memory_budget() {
    let (x, labels) = make_dataset(500, 4, 3, 0);
    for settings in [Classifier::logistic(), Classifier::adaline(), Classifier::perceptron()] {
        let cancelled = Run::new().stop_when(|| true).install(|| settings.fit(&x, &labels));
        assert!(matches!(cancelled, Err(Error::Cancelled)));
        let over_budget = Run::new().max_memory(1000).install(|| settings.fit(&x, &labels));
        assert!(matches!(over_budget, Err(Error::Memory { .. })));
    }
}

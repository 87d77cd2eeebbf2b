use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};

use super::*;
use crate::error::{Error, Result};
use crate::random::Random;

struct Diagonal(Vec<f64>);

impl Operator for Diagonal {
    fn dimension(&self) -> usize {
        self.0.len()
    }

    fn apply(&mut self, vectors: MatRef<'_, f64>, mut products: MatMut<'_, f64>) -> Result<()> {
        for (i, vector) in vectors.row_iter().enumerate() {
            let product = products.rb_mut().row_mut(i).iter_mut();
            product
                .zip(vector.iter().zip(&self.0))
                .for_each(|(product, (x, value))| *product = x * value);
        }
        Ok(())
    }
}

#[test]
fn davidson_finds_leading_eigenvalues_of_ill_conditioned_spectra() {
    type Spectrum = fn(f64) -> f64;
    let spectra: [(&str, Spectrum); 7] = [
        ("a value repeated 25 times", |i| if i < 25.0 { 2.0 } else { 1.0 / i }),
        ("large negative values", |i| if i < 30.0 { 1.0 / (1.0 + i) } else { -i }),
        ("rank 3", |i| (3.0 - i).max(0.0)),
        ("flat", |i| 1.0 - i * 1e-4),
        ("tiny", |i| 1e-200 / (1.0 + i)),
        ("huge", |i| 1e200 / (1.0 + i)),
        ("zero", |_| 0.0),
    ];
    for (name, spectrum) in spectra {
        for (dimension, pair_count) in [(5, 5), (40, 7), (400, 1), (400, 20)] {
            let values: Vec<f64> = (0..dimension).map(|i| spectrum(i as f64)).collect();
            let options = DavidsonOptions::new(pair_count, dimension, 1e-8);
            for options in [options, options.with_min_basis_size()] {
                let solution = options.solve(&mut Diagonal(values.clone()), None).unwrap();
                for (actual, expected) in solution.pairs.values.iter().zip(&values).take(pair_count)
                {
                    assert!(
                        (actual - expected).abs() <= 1e-10 * values[0],
                        "{name}: {actual}, expected {expected}"
                    );
                }
                assert!(solution.compute_max_residual(1e-8) <= 1e-8, "{name}");
            }
        }
    }
}

/// A diagonal matrix plus `error` times a dense one, which rotates its eigenvectors.
struct PerturbedDiagonal {
    diagonal: Diagonal,
    error: f64,
}

impl Operator for PerturbedDiagonal {
    fn dimension(&self) -> usize {
        self.diagonal.dimension()
    }

    fn apply(&mut self, vectors: MatRef<'_, f64>, mut products: MatMut<'_, f64>) -> Result<()> {
        self.diagonal.apply(vectors, products.rb_mut())?;
        for (product, vector) in products.row_iter_mut().zip(vectors.row_iter()) {
            let mean = vector.sum() / vector.ncols() as f64;
            product.iter_mut().for_each(|value| *value += self.error * mean);
        }
        Ok(())
    }
}

#[test]
fn subspace_correction_restores_accuracy_of_low_precision_operator() {
    let values: Vec<f64> = (1..=300).map(|i| 1.0 / f64::from(i)).collect();
    let compute_true_residual = |solution: &EigenSolution, pair: usize| {
        let entries = solution.pairs.vectors.row(pair).iter().zip(&values);
        entries
            .map(|(x, value)| (x * (value - solution.pairs.values[pair])).powi(2))
            .sum::<f64>()
            .sqrt()
    };
    let (error, options) = (1e-5, DavidsonOptions::new(4, values.len(), 1e-12));
    let mut low_precision = PerturbedDiagonal { diagonal: Diagonal(values.clone()), error };
    let initial = options.solve(&mut low_precision, None).unwrap();
    let mut exact = Diagonal(values.clone());
    let (mut low_precision, mut exact) =
        (operator::HostOperator(&mut low_precision), operator::HostOperator(&mut exact));
    let mut corrected = SubspaceCorrectedOperator::new(&mut low_precision, &mut exact).unwrap();
    let solution = options.solve_on_backend(&mut corrected, Some(&initial.pairs.vectors)).unwrap();
    let complement = corrected.compute_complement_norms(&solution.pairs.vectors, 4).unwrap();
    for (pair, residual) in solution.residuals.iter().enumerate() {
        let bound = residual + error * complement[pair];
        assert!(compute_true_residual(&initial, pair) > 1e-7);
        assert!(compute_true_residual(&solution, pair) <= bound && bound < 1e-10);
    }
}

/// A diagonal matrix whose products have random errors of up to `error` in each entry.
struct NoisyDiagonal {
    diagonal: Diagonal,
    error: f64,
    random: Random,
}

impl Operator for NoisyDiagonal {
    fn dimension(&self) -> usize {
        self.diagonal.dimension()
    }

    fn apply(&mut self, vectors: MatRef<'_, f64>, mut products: MatMut<'_, f64>) -> Result<()> {
        self.diagonal.apply(vectors, products.rb_mut())?;
        let entries = products.row_iter_mut().flat_map(|product| product.iter_mut());
        entries.for_each(|value| *value += self.error * self.random.centered_uniform());
        Ok(())
    }
}

#[test]
fn davidson_stops_at_measured_roundoff_and_fails_above_1000x_estimate() {
    let solve = |error| {
        let diagonal = Diagonal((1..=300).map(|i| 1.0 / f64::from(i)).collect());
        let options = DavidsonOptions { max_iterations: 60, ..DavidsonOptions::new(4, 300, 1e-16) };
        options.solve(&mut NoisyDiagonal { diagonal, error, random: Random::new(0) }, None)
    };
    let solution = solve(1e-13).unwrap();
    assert!((1e-14..1e-11).contains(&solution.roundoff_bound));
    assert!(matches!(solve(1e-8), Err(Error::NotConverged { .. })));
}

#[test]
fn davidson_fails_at_max_iterations() {
    let options = DavidsonOptions { max_iterations: 2, ..DavidsonOptions::new(3, 500, 1e-8) };
    let outcome = options.solve(&mut Diagonal((0..500).map(f64::from).collect()), None);
    assert!(matches!(outcome, Err(Error::NotConverged { iteration_count: 2, .. })));
}

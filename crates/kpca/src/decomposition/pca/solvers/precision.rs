//! Whether eigenpairs that were computed from f32 products meet the tolerance for f32 input.

use crate::data::Matrix;
use crate::decomposition::Components;
use crate::eigen::Operator;
use crate::error::Result;
use crate::linalg::{Eigenpairs, add_scaled, norm};
use crate::random::Random;

/// f32 products give four digits of an eigenvalue down to this fraction of the largest.
pub(super) const MIN_F32_FRACTION: f64 = 1e-3;

/// Their rounding errors mostly cancel over many rows, so down to this fraction it pays to measure
/// the residuals before the products are repeated in f64.
pub(super) const MIN_MEASURED_FRACTION: f64 = 2e-5;

/// The number of vectors in the one f64 pass that measures the residuals.
const PROBE_COUNT: usize = 4;

/// Returns whether the retained `values` are at least `min_fraction` of the largest, and f32
/// products resolve the sum of the others.
pub(super) fn is_within_f32_range(
    components: Components,
    values: &[f64],
    remainder: f64,
    min_fraction: f64,
) -> bool {
    let trace = values.iter().sum::<f64>() + remainder;
    let (retained, discarded) = values.split_at(components.count_retained(values, trace));
    let discarded_sum = remainder + discarded.iter().sum::<f64>();
    let underflow_threshold = f64::from(f32::MIN_POSITIVE).sqrt();
    retained.last().is_some_and(|&last| {
        last >= underflow_threshold.max(min_fraction * retained[0])
            && discarded_sum >= MIN_F32_FRACTION * retained[0]
    })
}

/// Estimates the largest relative residual under `operator` of those of the first `count` pairs
/// that are below [`MIN_F32_FRACTION`].
///
/// Each probe is a sum of `± v / λ` with random signs, so its residual is the sum of the pairs'
/// relative residuals. The expected squared norm of that is the sum of their squared norms.
pub(super) fn estimate_trailing_residual(
    pairs: &Eigenpairs,
    count: usize,
    operator: &mut dyn Operator,
) -> Result<f64> {
    let values = &pairs.values[..count];
    let first = values.partition_point(|value| *value >= MIN_F32_FRACTION * values[0]);
    let allocate = || Matrix::zeros(PROBE_COUNT.min(count - first), operator.dimension());
    let (mut probes, mut expected, mut products) = (allocate()?, allocate()?, allocate()?);
    let mut random = Random::new(0);
    for (probe, index) in (0..PROBE_COUNT).cycle().zip(first..count) {
        let (sign, vector) = (random.centered_uniform().signum(), pairs.vectors.row(index));
        add_scaled(probes.row_mut(probe), sign / values[index], vector);
        add_scaled(expected.row_mut(probe), sign, vector);
    }
    operator.apply(probes.as_faer(), products.as_faer_mut())?;
    add_scaled(products.as_mut_slice(), -1.0, expected.as_slice());
    Ok(products.iter_rows().map(norm).max_by(f64::total_cmp).unwrap_or(0.0))
}

#[cfg(test)]
mod tests {
    use faer::{MatMut, MatRef};

    use super::*;
    use crate::linalg::{Accumulate, matmul_into};

    struct Explicit(Matrix);

    impl Operator for Explicit {
        fn dimension(&self) -> usize {
            self.0.rows()
        }

        fn apply(&mut self, vectors: MatRef<'_, f64>, products: MatMut<'_, f64>) -> Result<()> {
            matmul_into(products, Accumulate::Replace, vectors, self.0.as_faer())
        }
    }

    #[test]
    fn error_in_any_trailing_pair_is_measured() {
        let values: Vec<f64> = (0..12).map(|i| if i < 2 { 1.0 } else { 1e-4 / i as f64 }).collect();
        let vectors = Matrix::identity(12);
        let pairs = Eigenpairs { values: values.clone(), vectors };
        for index in 2..11 {
            let mut matrix = Matrix::from_fn(12, 12, |i, j| f64::from(i == j) * values[i]);
            (matrix[(index, 11)], matrix[(11, index)]) =
                (3e-4 * values[index], 3e-4 * values[index]);
            let residual = estimate_trailing_residual(&pairs, 11, &mut Explicit(matrix)).unwrap();
            assert!((residual - 3e-4).abs() < 1e-12, "pair {index}: {residual}");
        }
    }
}

//! Leading eigenpairs of a symmetric tridiagonal matrix `T`, by bisection and inverse iteration
//! (LAPACK `stebz` and `stein`).
//!
//! `off_diagonal[i]` is `T[i, i + 1]`, and its last element is zero.

use super::{Eigenpairs, add_scaled, dot, norm, scale};
use crate::data::Matrix;
use crate::random::Random;
use crate::simd::vectorized;

/// Shifts whose Sturm sequences are evaluated together, which hides the latency of the divisions.
const LANES: usize = 32;

/// Eigenvectors whose eigenvalues differ by less than this fraction of the matrix norm are
/// orthogonalized explicitly.
const CLUSTER_TOLERANCE: f64 = 1e-2;

/// Maximum residual norm of an eigenvector, relative to the matrix norm.
const RESIDUAL_TOLERANCE: f64 = 64.0 * f64::EPSILON;

const MAX_ITERATIONS: usize = 5;

/// Computes the `count` largest eigenpairs. Returns `None` if inverse iteration does not converge.
pub(super) fn compute_eigenpairs(
    diagonal: &[f64],
    off_diagonal: &[f64],
    count: usize,
) -> Option<Eigenpairs> {
    let dimension = diagonal.len();
    let norm_bound = (0..dimension)
        .map(|i| {
            diagonal[i].abs()
                + off_diagonal[i].abs()
                + off_diagonal[(i + dimension - 1) % dimension].abs()
        })
        .fold(0.0, f64::max);
    let values: Vec<f64> = (0..count)
        .step_by(LANES)
        .flat_map(|first| {
            bisect(diagonal, off_diagonal, first, LANES.min(count - first), norm_bound)
        })
        .collect();
    let mut vectors = Matrix::zeros(count, dimension).ok()?;
    let mut random = Random::new(0);
    for (index, &value) in values.iter().enumerate() {
        let factors = ShiftedLu::new(diagonal, off_diagonal, value, f64::EPSILON * norm_bound);
        let cluster = values
            .partition_point(|&larger| larger > value + CLUSTER_TOLERANCE * norm_bound)
            ..index;
        let mut vector: Vec<f64> = (0..dimension).map(|_| random.centered_uniform()).collect();
        (0..MAX_ITERATIONS).find(|&iteration| {
            factors.solve(&mut vector);
            let initial_norm = norm(&vector);
            orthogonalize(&mut vector, &vectors, cluster.clone());
            if norm(&vector) < 0.5 * initial_norm {
                orthogonalize(&mut vector, &vectors, 0..index);
            }
            let final_norm = norm(&vector);
            scale(&mut vector, final_norm.recip());
            iteration > 0
                && compute_residual_norm(diagonal, off_diagonal, value, &vector)
                    <= RESIDUAL_TOLERANCE * norm_bound
        })?;
        vectors.row_mut(index).copy_from_slice(&vector);
    }
    Some(Eigenpairs { values, vectors })
}

fn orthogonalize(vector: &mut [f64], vectors: &Matrix, indices: std::ops::Range<usize>) {
    for other in indices.map(|other| vectors.row(other)) {
        let coefficient = dot(other, vector);
        add_scaled(vector, -coefficient, other);
    }
}

pub(super) fn compute_residual_norm(
    diagonal: &[f64],
    off_diagonal: &[f64],
    value: f64,
    vector: &[f64],
) -> f64 {
    let entry = |i: usize| {
        let above = if i > 0 { off_diagonal[i - 1] * vector[i - 1] } else { 0.0 };
        above
            + (diagonal[i] - value) * vector[i]
            + vector.get(i + 1).map_or(0.0, |next| off_diagonal[i] * next)
    };
    (0..vector.len()).map(|i| entry(i).powi(2)).sum::<f64>().sqrt()
}

/// Computes eigenvalues `first..first + count`, in descending order, by multisection of
/// `[-norm_bound, norm_bound]`. Each step tests `LANES / count` shifts per eigenvalue.
fn bisect(
    diagonal: &[f64],
    off_diagonal: &[f64],
    first: usize,
    count: usize,
    norm_bound: f64,
) -> Vec<f64> {
    let shift_count = LANES / count;
    let (mut lower_bounds, mut width) = (vec![-norm_bound; count], 2.0 * norm_bound);
    while width > f64::EPSILON * norm_bound / 2.0 {
        width /= (shift_count + 1) as f64;
        let shifts = std::array::from_fn(|lane| {
            lower_bounds[lane % count] + width * (lane / count + 1) as f64
        });
        let above = count_above(diagonal, off_diagonal, shifts);
        for (index, lower_bound) in lower_bounds.iter_mut().enumerate() {
            let shifts_below = (0..shift_count)
                .take_while(|shift_index| {
                    above[shift_index * count + index] > (first + index) as f64
                })
                .count();
            *lower_bound += width * shifts_below as f64;
        }
    }
    lower_bounds
}

/// Returns the number of eigenvalues above each shift, which is the number of positive pivots of `T
/// - shift I` (the Sturm count).
fn count_above(diagonal: &[f64], off_diagonal: &[f64], shifts: [f64; LANES]) -> [f64; LANES] {
    /// Smaller pivots are replaced, to prevent division by zero (`pivmin` in LAPACK).
    const MIN_PIVOT: f64 = 1e-200;
    let (mut pivots, mut counts, mut squared_off_diagonal) = ([1.0; LANES], [0.0; LANES], 0.0);
    vectorized!(for (diagonal, off_diagonal) in diagonal.iter().zip(off_diagonal) {
        for lane in 0..LANES {
            let pivot: f64 = diagonal - shifts[lane] - squared_off_diagonal / pivots[lane];
            pivots[lane] = if pivot.abs() < MIN_PIVOT { -MIN_PIVOT } else { pivot };
            counts[lane] += if pivots[lane] > 0.0 { 1.0 } else { 0.0 };
        }
        squared_off_diagonal = off_diagonal * off_diagonal;
    });
    counts
}

/// The LU factorization of `T - shift I` with partial pivoting (LAPACK `lagtf`).
struct ShiftedLu(Vec<EliminationStep>);

struct EliminationStep {
    swapped: bool,
    multiplier: f64,
    inverse_pivot: f64,
    upper: [f64; 2],
}

impl ShiftedLu {
    fn new(diagonal: &[f64], off_diagonal: &[f64], shift: f64, min_pivot: f64) -> Self {
        let mut row = [diagonal[0] - shift, off_diagonal[0], 0.0];
        let step = |i: usize| {
            let mut next = diagonal
                .get(i + 1)
                .map_or([0.0; 3], |entry| [off_diagonal[i], entry - shift, off_diagonal[i + 1]]);
            let swapped = next[0].abs() > row[0].abs();
            if swapped {
                std::mem::swap(&mut row, &mut next);
            }
            let inverse_pivot = row[0].abs().max(min_pivot).copysign(row[0]).recip();
            let (multiplier, upper) = (next[0] * inverse_pivot, [row[1], row[2]]);
            row = [next[1] - multiplier * upper[0], next[2] - multiplier * upper[1], 0.0];
            EliminationStep { swapped, multiplier, inverse_pivot, upper }
        };
        Self((0..diagonal.len()).map(step).collect())
    }

    fn solve(&self, vector: &mut [f64]) {
        for (i, step) in self.0.iter().enumerate().take(vector.len() - 1) {
            if step.swapped {
                vector.swap(i, i + 1);
            }
            vector[i + 1] -= step.multiplier * vector[i];
        }
        let mut solved = [0.0; 2];
        for (value, step) in vector.iter_mut().zip(&self.0).rev() {
            *value = (*value - step.upper[1] * solved[1] - step.upper[0] * solved[0])
                * step.inverse_pivot;
            solved = [*value, solved[0]];
        }
    }
}

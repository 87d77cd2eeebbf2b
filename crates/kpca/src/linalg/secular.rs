//! Eigenpairs of a rank-one update of a diagonal matrix, `D + z zᵀ` (LAPACK `laed4`).
//!
//! The eigenvalues are the roots of the secular equation `f(λ) = 1 + Σ zᵢ² / (dᵢ - λ)`, one above
//! each pole `dᵢ`. Each root is stored as an offset from its nearest pole, so that every `dᵢ - λ`
//! has full relative accuracy. The weights `zᵢ` are then recomputed so that the computed roots are
//! exact, which makes the eigenvectors `zᵢ / (dᵢ - λ)` orthogonal even for clustered eigenvalues
//! (Gu and Eisenstat, 1995).

use super::{norm, scale};
use crate::error::{Error, Result};
use crate::runtime::{Run, chunk_ranges};
use crate::simd::vectorized;

/// Independent accumulators, so that the sums vectorize.
const LANES: usize = 8;

/// Roots or weights in one task.
const ROOTS_PER_TASK: usize = 128;

/// Iteration limit. A root needs about five; this many suffice for bisection alone at every scale
/// that occurs.
const MAX_ITERATIONS: usize = 300;

/// `λ = pole + offset`
#[derive(Clone, Copy)]
pub(super) struct Root {
    pole: f64,
    offset: f64,
}

impl Root {
    pub fn value(self) -> f64 {
        self.pole + self.offset
    }

    #[inline(always)]
    fn distance_to(self, pole: f64) -> f64 {
        (pole - self.pole) - self.offset
    }

    /// Writes the unit eigenvector to `out`. `poles` and their recomputed `weights` may be in any
    /// order.
    pub fn write_eigenvector(self, poles: &[f64], weights: &[f64], out: &mut [f64]) {
        vectorized!(for ((out, pole), weight) in out.iter_mut().zip(poles).zip(weights) {
            *out = weight / self.distance_to(*pole);
        });
        let vector_norm = norm(out);
        scale(out, vector_norm.recip());
    }

    /// Returns the sum of the terms of `f` for `poles`, and its derivative.
    fn sum_terms(self, poles: &[f64], weights: &[f64]) -> (f64, f64) {
        let (mut sums, mut derivatives) = ([0.0; LANES], [0.0; LANES]);
        let (poles, weights) = (poles.as_chunks::<LANES>(), weights.as_chunks::<LANES>());
        vectorized!(for (poles, weights) in poles.0.iter().zip(weights.0) {
            for lane in 0..LANES {
                let ratio = weights[lane] / self.distance_to(poles[lane]);
                sums[lane] += ratio * weights[lane];
                derivatives[lane] += ratio * ratio;
            }
        });
        let vector_totals = (sums.iter().sum(), derivatives.iter().sum());
        poles.1.iter().zip(weights.1).fold(vector_totals, |(sum, derivative), (pole, weight)| {
            let ratio = weight / self.distance_to(*pole);
            (sum + ratio * weight, derivative + ratio * ratio)
        })
    }
}

/// Returns the roots in ascending order and the recomputed weights. `poles` must be strictly
/// ascending, and `weights` nonzero.
pub(super) fn solve(poles: &[f64], weights: &[f64]) -> Result<(Vec<Root>, Vec<f64>)> {
    let roots = map_indices(poles.len(), |index| find_root(index, poles, weights))?;
    let recomputed_weights = map_indices(poles.len(), |index| {
        let multiply_ratios = |others: std::ops::Range<usize>| {
            multiply_distance_ratios(poles[index], &roots[others.clone()], &poles[others])
        };
        let root_offset = -roots[index].distance_to(poles[index]);
        Ok((root_offset * multiply_ratios(0..index) * multiply_ratios(index + 1..poles.len()))
            .sqrt()
            .copysign(weights[index]))
    })?;
    Ok((roots, recomputed_weights))
}

fn map_indices<T: Clone + Send>(
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let task = |range: std::ops::Range<usize>| range.map(&work).collect::<Result<Vec<T>>>();
    Ok(Run::current().map(chunk_ranges(0..count, ROOTS_PER_TASK), task)?.concat())
}

/// Returns `Π (center - λⱼ) / (center - dⱼ)`.
fn multiply_distance_ratios(center: f64, roots: &[Root], poles: &[f64]) -> f64 {
    let ratio = |root: &Root, pole: &f64| root.distance_to(center) / (center - pole);
    let (roots, poles) = (roots.as_chunks::<LANES>(), poles.as_chunks::<LANES>());
    let mut products = [1.0; LANES];
    vectorized!(for (roots, poles) in roots.0.iter().zip(poles.0) {
        for lane in 0..LANES {
            products[lane] *= ratio(&roots[lane], &poles[lane]);
        }
    });
    roots.1.iter().zip(poles.1).map(|(root, pole)| ratio(root, pole)).chain(products).product()
}

/// Finds the root above `poles[index]`. Each iteration interpolates `f` and `f'` with a rational
/// function of the two adjacent poles, and moves to its root (Li's "middle way", 1993). If that
/// root is outside the bracket, the iteration bisects the bracket instead.
fn find_root(index: usize, poles: &[f64], weights: &[f64]) -> Result<Root> {
    let (below, above) = (..index + 1, index + 1..);
    // The last root is within |z|² of its pole, so a fictitious pole of zero weight bounds it.
    let next = poles.get(index + 1).copied();
    let gap = next.map_or_else(|| 4.0 * norm(weights).powi(2), |next| next - poles[index]);
    let mut root = Root { pole: poles[index], offset: gap / 2.0 };
    let (mut pole_offsets, mut bracket) = ([0.0, gap], [0.0, gap]);
    for iteration in 0..MAX_ITERATIONS {
        let (lower, lower_derivative) = root.sum_terms(&poles[below], &weights[below]);
        let (upper, upper_derivative) =
            root.sum_terms(&poles[above.clone()], &weights[above.clone()]);
        let value = 1.0 + lower + upper;
        if let Some(next) = next.filter(|_| iteration == 0 && value < 0.0) {
            root = Root { pole: next, offset: -gap / 2.0 };
            (pole_offsets, bracket) = ([-gap, 0.0], [-gap, 0.0]);
        }
        bracket[usize::from(value > 0.0)] = root.offset;
        let is_below_roundoff = value.abs() <= 2.0 * f64::EPSILON * (1.0 + upper - lower);
        if is_below_roundoff || bracket[1] - bracket[0] <= 2.0 * f64::EPSILON * root.offset.abs() {
            return Ok(root);
        }
        let [to_lower, to_upper] = pole_offsets.map(|end| end - root.offset);
        let constant = value - to_lower * lower_derivative - to_upper * upper_derivative;
        let candidate = solve_two_pole_equation(
            constant,
            [to_lower * to_lower * lower_derivative, to_upper * to_upper * upper_derivative],
            pole_offsets,
        );
        if (candidate - root.offset).abs() <= 2.0 * f64::EPSILON * root.offset.abs() {
            return Ok(root);
        }
        let is_inside = bracket[0] < candidate && candidate < bracket[1];
        root.offset = if is_inside { candidate } else { bracket[0].midpoint(bracket[1]) };
    }
    Err(Error::Numerical("the dense eigensolver did not converge".into()))
}

/// Returns the root of `constant + s / (a - t) + u / (b - t)` between `a` and `b`, one of which is
/// zero.
fn solve_two_pole_equation(constant: f64, [s, u]: [f64; 2], [a, b]: [f64; 2]) -> f64 {
    let (linear, constant_term) = (constant * (a + b) + s + u, s * b + u * a);
    let sqrt_discriminant = (linear * linear - 4.0 * constant * constant_term).abs().sqrt();
    if linear > 0.0 {
        2.0 * constant_term / (linear + sqrt_discriminant)
    } else {
        (linear - sqrt_discriminant) / (2.0 * constant)
    }
}

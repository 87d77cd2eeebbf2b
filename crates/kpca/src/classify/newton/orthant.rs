//! Newton steps under an L1 penalty, which is linear as long as no coefficient changes sign.

use std::ops::Range;

use super::super::objective::Objective;
use super::hessian::{Hessian, StoppingCriterion};
use crate::error::Result;
use crate::linalg::{add_scaled, dot};

/// The step lengths that are tried with projection onto the orthant, before the step is truncated
/// at the first sign change.
const STEP_LENGTHS: [f64; 6] = [1.0, 0.5, 0.25, 1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0];

/// A projected step is accepted if it keeps this fraction of the predicted decrease.
const MIN_DECREASE_FRACTION: f64 = 0.5;

/// After this many solves, any step that decreases the quadratic model is accepted.
const MAX_SOLVES: usize = 3;

/// The bounds of [`TrustRadius`]. Columns are standardized, so coefficients are of order 1.
const RADIUS_RANGE: Range<f64> = 1e-3..1e3;

/// The maximum change of a coefficient where the Hessian is singular, as with more free
/// coefficients than rows. It grows while projected steps are accepted, as in the
/// Levenberg-Marquardt method.
pub(super) struct TrustRadius(f64);

impl Default for TrustRadius {
    fn default() -> Self {
        Self(4.0)
    }
}

impl TrustRadius {
    /// Returns a step that decreases the quadratic model and changes no sign.
    pub fn compute_step(
        &mut self,
        hessian: &mut Hessian<'_>,
        coefficients: &[f64],
        negative_gradient: &[f64],
        criterion: StoppingCriterion,
    ) -> Result<Vec<f64>> {
        let diagonal_steps = negative_gradient
            .iter()
            .zip(&hessian.diagonal)
            .map(|(descent, diagonal)| descent.abs() / diagonal);
        hessian.damp(diagonal_steps.fold(0.0, f64::max) / self.0);
        let (step, solve_count) =
            solve_in_orthant(hessian, coefficients, negative_gradient, criterion)?;
        let growth = match solve_count {
            1 => 2.0,
            ..MAX_SOLVES => 1.0,
            _ => 0.25,
        };
        self.0 = (self.0 * growth).clamp(RADIUS_RANGE.start, RADIUS_RANGE.end);
        Ok(step)
    }
}

/// Returns the negative minimum-norm subgradient of the objective, given the loss's `gradient`. It
/// is zero for a zero coefficient unless `gradient` exceeds the L1 penalty.
pub(super) fn compute_negative_gradient(
    objective: &Objective<'_>,
    coefficients: &[f64],
    gradient: &[f64],
) -> Vec<f64> {
    let mut negative_gradient = gradient.to_vec();
    let rows = negative_gradient
        .chunks_exact_mut(objective.output_count)
        .zip(coefficients.chunks_exact(objective.output_count));
    for ((derivatives, coefficients), penalty) in rows.zip(&objective.penalties) {
        for (derivative, &coefficient) in derivatives.iter_mut().zip(coefficients) {
            let descent = -(*derivative + penalty.l2 * coefficient);
            let l1_subgradient = if coefficient == 0.0 {
                descent.max(-penalty.l1).min(penalty.l1)
            } else {
                penalty.l1.copysign(coefficient)
            };
            *derivative = descent - l1_subgradient;
        }
    }
    negative_gradient
}

/// Clamps coefficients that the Newton step would take across zero, and solves again for the others
/// if the decrease is too small. Returns the step and the number of solves.
fn solve_in_orthant(
    hessian: &mut Hessian<'_>,
    coefficients: &[f64],
    negative_gradient: &[f64],
    criterion: StoppingCriterion,
) -> Result<(Vec<f64>, usize)> {
    // The sign that each penalized coefficient must keep; 0 for the others.
    let mut signs = vec![0.0; coefficients.len()];
    for (index, (&coefficient, &descent)) in coefficients.iter().zip(negative_gradient).enumerate()
    {
        if hessian.objective.penalties[index / hessian.objective.output_count].l1 > 0.0 {
            match if coefficient == 0.0 { descent } else { coefficient } {
                0.0 => hessian.freeze(index),
                value => signs[index] = value.signum(),
            }
        }
    }
    let (mut target, mut residual) = (coefficients.to_vec(), negative_gradient.to_vec());
    let mut solve_count = 0;
    loop {
        solve_count += 1;
        let (direction, _) = hessian.solve(&mut residual.clone(), criterion)?;
        // The step length at which a coefficient reaches zero.
        let get_breakpoint = |index: usize| match direction[index] * signs[index] < 0.0 {
            true => -target[index] / direction[index],
            false => f64::INFINITY,
        };
        let min_breakpoint =
            (0..coefficients.len()).map(get_breakpoint).fold(f64::INFINITY, f64::min);
        if min_breakpoint > 1.0 {
            add_scaled(&mut target, 1.0, &direction);
            break;
        }
        let mut lengths = STEP_LENGTHS.into_iter().filter(|&length| length > min_breakpoint);
        let (length, projected_step, product, decrease) = loop {
            let length = lengths.next().unwrap_or(min_breakpoint);
            let projected_step = |index| {
                if get_breakpoint(index) <= length {
                    -target[index]
                } else {
                    length * direction[index]
                }
            };
            let projected_step: Vec<f64> = (0..coefficients.len()).map(projected_step).collect();
            let product = hessian.multiply(&projected_step)?;
            let decrease = dot(&residual, &projected_step) - 0.5 * dot(&projected_step, &product);
            if decrease > 0.0 || length <= min_breakpoint {
                break (length, projected_step, product, decrease);
            }
        };
        (0..coefficients.len())
            .filter(|&index| get_breakpoint(index) <= length)
            .for_each(|index| hessian.freeze(index));
        add_scaled(&mut target, 1.0, &projected_step);
        if decrease >= MIN_DECREASE_FRACTION * 0.5 * dot(&residual, &direction)
            || decrease > 0.0 && solve_count >= MAX_SOLVES
        {
            break;
        }
        add_scaled(&mut residual, -1.0, &product);
    }
    add_scaled(&mut target, -1.0, coefficients);
    Ok((target, solve_count))
}

//! The minimizer for one pre-image. The caller evaluates the objective (reverse communication), so
//! that many rows share each kernel pass.
//!
//! It takes fixed-point steps while they are long, and so ends in the same basin as the fixed-point
//! iteration. Short steps are accelerated by L-BFGS, since that iteration converges slowly along
//! directions of low curvature. A step that increases the objective is backtracked.

use std::collections::VecDeque;

use crate::linalg::{add_scaled, dot, norm, scale};

/// L-BFGS starts when the fixed-point step is shorter than this fraction of the length scale.
const ACCELERATION_THRESHOLD: f64 = 0.03;

/// L-BFGS starts after this many steps regardless, since the iteration is then oscillating.
const MAX_FIXED_POINT_STEPS: usize = 20;

/// The maximum length of an L-BFGS step, as a fraction of the length scale.
const MAX_STEP: f64 = 0.3;

/// The iteration stops at a step of this fraction of the length scale. The remaining error is about
/// a tenth of that step.
const TOLERANCE: f64 = 1e-5;

/// The number of L-BFGS correction pairs.
const HISTORY_SIZE: usize = 4;

/// The factor by which a rejected step is shortened.
const BACKTRACKING_FACTOR: f64 = 0.3;

/// The objective's value and gradient at one point.
pub(super) struct Evaluation {
    pub value: f64,
    /// The negative gradient of the objective.
    pub negative_gradient: Vec<f64>,
    /// The multiple of `negative_gradient` that is the fixed-point step.
    pub step_size: f64,
    /// The rounding error bounds of `value` and of the fixed-point step's norm.
    pub value_roundoff: f64,
    pub step_roundoff: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Running,
    Converged,
    /// The objective is undefined at the initial point, or the minimum is spurious.
    Failed,
}

pub(super) struct Minimizer {
    /// The best point so far.
    pub point: Vec<f64>,
    pub evaluation: Option<Evaluation>,
    /// The offset from `point` to the next trial point.
    step: Vec<f64>,
    /// The L-BFGS triples `(s, y, s · y)` of step and gradient change, newest first.
    history: VecDeque<(Vec<f64>, Vec<f64>, f64)>,
    step_count: usize,
    pub state: State,
}

impl Minimizer {
    pub fn new(start: &[f64]) -> Self {
        let (point, step) = (start.to_vec(), vec![0.0; start.len()]);
        Self {
            point,
            evaluation: None,
            step,
            history: VecDeque::new(),
            step_count: 0,
            state: State::Running,
        }
    }

    /// Writes the point at which to evaluate the objective next.
    pub fn write_trial_point(&self, out: &mut [f64]) {
        for ((out, point), step) in out.iter_mut().zip(&self.point).zip(&self.step) {
            *out = point + step;
        }
    }

    /// Updates the state with the `evaluation` at the trial point, which is `None` if it is
    /// undefined.
    pub fn advance(&mut self, evaluation: Option<Evaluation>, length_scale: f64) {
        let improves = |new: &Evaluation| {
            self.evaluation.as_ref().is_none_or(|old| new.value <= old.value + old.value_roundoff)
        };
        let Some(new) = evaluation.filter(improves) else {
            scale(&mut self.step, BACKTRACKING_FACTOR);
            if self.evaluation.is_none() {
                self.state = State::Failed;
            } else if norm(&self.step) <= TOLERANCE * length_scale {
                // No step above the tolerance decreases the objective.
                self.state = State::Converged;
            }
            return;
        };
        add_scaled(&mut self.point, 1.0, &self.step);
        let fixed_point_norm = new.step_size * norm(&new.negative_gradient);
        let should_accelerate = fixed_point_norm < ACCELERATION_THRESHOLD * length_scale
            || self.step_count >= MAX_FIXED_POINT_STEPS;
        match self.evaluation.take() {
            Some(old) if should_accelerate => {
                self.push_history(old.negative_gradient, &new.negative_gradient)
            }
            _ => self.history.clear(),
        }
        let previous_norm = norm(&self.step);
        self.step = self.compute_step(&new);
        let mut step_norm = norm(&self.step);
        if should_accelerate && self.step_count > 0 {
            // Negative curvature leaves no correction pairs, so the step length doubles instead.
            let target_norm = if self.history.is_empty() {
                step_norm.max(2.0 * previous_norm)
            } else {
                step_norm
            };
            let clamped_norm = target_norm.min(fixed_point_norm.max(MAX_STEP * length_scale));
            if step_norm > 0.0 {
                scale(&mut self.step, clamped_norm / step_norm);
                step_norm = clamped_norm;
            }
        }
        if step_norm <= TOLERANCE * length_scale {
            add_scaled(&mut self.point, 1.0, &self.step);
            self.state = State::Converged;
        } else if fixed_point_norm <= new.step_roundoff {
            self.state = State::Converged;
        }
        (self.evaluation, self.step_count) = (Some(new), self.step_count + 1);
    }

    fn push_history(&mut self, mut gradient_change: Vec<f64>, negative_gradient: &[f64]) {
        add_scaled(&mut gradient_change, -1.0, negative_gradient);
        let curvature = dot(&self.step, &gradient_change);
        if curvature > 0.0 {
            self.history.truncate(HISTORY_SIZE - 1);
            self.history.push_front((self.step.clone(), gradient_change, curvature));
        } else {
            self.history.clear();
        }
    }

    /// Returns the L-BFGS step by the two-loop recursion, or the fixed-point step without history.
    fn compute_step(&self, evaluation: &Evaluation) -> Vec<f64> {
        let (mut direction, mut alphas) =
            (evaluation.negative_gradient.clone(), [0.0; HISTORY_SIZE]);
        for ((step, gradient_change, curvature), alpha) in self.history.iter().zip(&mut alphas) {
            *alpha = dot(step, &direction) / curvature;
            add_scaled(&mut direction, -*alpha, gradient_change);
        }
        scale(&mut direction, evaluation.step_size);
        for ((step, gradient_change, curvature), alpha) in self.history.iter().zip(alphas).rev() {
            let correction = alpha - dot(gradient_change, &direction) / curvature;
            add_scaled(&mut direction, correction, step);
        }
        direction
    }
}

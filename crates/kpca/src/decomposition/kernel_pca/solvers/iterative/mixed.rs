//! An f64 result from iterations that are nearly all in f32, at twice the speed and half the memory.
//!
//! Davidson first converges as far as f32 allows, and takes one more step without a product, so that
//! the f64 pass advances the iteration too. That pass corrects the f32 operator on the resulting
//! vectors, and the iteration continues. A bound on the remaining f32 error is added to each residual.
//! A pair whose bound exceeds the tolerance is measured in f64.

use super::{CenteredKernel, Converged, IterativeSolver, Outcome};
use crate::data::Matrix;
use crate::decomposition::kernel_pca::solver_selection::PROBE_COUNT;
use crate::eigen::{BlockOperator, DavidsonOptions, EigenSolution, SubspaceCorrectedOperator};
use crate::error::{Error, Result};
use crate::linalg::{Accumulate, add_scaled, row_slice_mut};
use crate::report::Precision;
use crate::runtime::Run;

/// The tolerance of the f32 stage, unless rounding stops it first.
const F32_TOLERANCE: f64 = 1e-6;

/// The correction reaches f64 accuracy only for eigenvalues this many times the f32 rounding error.
const MIN_EIGENVALUE_TO_ROUNDOFF: f64 = 1e3;

/// The fraction of the progress range that the f32 stage covers.
const F32_PROGRESS_FRACTION: f64 = 0.6;

impl<'a> IterativeSolver<'a> {
    pub(super) fn solve_in_mixed_precision(&self, options: DavidsonOptions) -> Result<Outcome> {
        let run = Run::current();
        let f32_run = run
            .with_progress_range(0.0, F32_PROGRESS_FRACTION)
            .max_memory(run.budget() - self.selector.estimate_correction_bytes(&options));
        let f32_options =
            DavidsonOptions { tolerance: F32_TOLERANCE, adds_correction: true, ..options };
        match f32_run.enter(|| self.iterate(f32_options, Precision::Float32, None, PROBE_COUNT))? {
            Some(converged) => {
                run.with_progress_range(F32_PROGRESS_FRACTION, 1.0).enter(|| self.refine(converged))
            }
            None => Ok(Outcome::PreferDense),
        }
    }

    fn refine(
        &self,
        Converged { solution: initial, operator: mut low_precision, options }: Converged<'a>,
    ) -> Result<Outcome> {
        let (problem, pair_count, tolerance) =
            (self.problem, options.pair_count, self.problem.tolerance());
        let min_value = initial.pairs.values[pair_count - 1];
        if min_value <= MIN_EIGENVALUE_TO_ROUNDOFF * initial.roundoff_bound {
            return Ok(Outcome::Approximate(initial.pairs.vectors));
        }
        let matrix = problem.build_operator(Precision::Float64, 0)?;
        let mut exact = CenteredKernel::new(
            problem,
            self.selector.shape,
            matrix,
            Precision::Float64,
            PROBE_COUNT,
        )?;
        // Half of the tolerance is left for the f32 error. A solve that stagnates must end soon.
        let options = DavidsonOptions {
            tolerance: tolerance / 2.0,
            adds_correction: false,
            max_iterations: 2 * initial.iteration_count + 4,
            ..options
        };
        let mut corrected = SubspaceCorrectedOperator::new(&mut low_precision, &mut exact)?;
        let mut solution =
            match options.solve_on_backend(&mut corrected, Some(&initial.pairs.vectors)) {
                Ok(solution) => EigenSolution {
                    iteration_count: initial.iteration_count + solution.iteration_count,
                    ..solution
                },
                Err(Error::NotConverged { .. }) => {
                    return Ok(Outcome::Approximate(initial.pairs.vectors));
                }
                Err(error) => return Err(error),
            };
        solution.is_indefinite |= initial.is_indefinite;
        let outside_norms =
            corrected.compute_complement_norms(&solution.pairs.vectors, pair_count)?;
        let operator_error = low_precision.bound_difference(&exact)?;
        add_scaled(&mut solution.residuals, operator_error, &outside_norms);
        measure_large_residuals(&mut solution, &mut exact, tolerance)?;
        let converged = Converged { solution, operator: exact, options };
        // An error as large as an eigenvalue could have hidden a component.
        Ok(
            match operator_error < min_value
                && converged.is_within(|i| tolerance * converged.solution.pairs.values[i])
            {
                true => Outcome::Exact(Box::new(converged.into_system(Precision::Mixed))),
                false => Outcome::Approximate(converged.solution.pairs.vectors),
            },
        )
    }
}

/// Replaces each residual bound that exceeds `tolerance` by the true residual under `exact`.
fn measure_large_residuals(
    solution: &mut EigenSolution,
    exact: &mut dyn BlockOperator,
    tolerance: f64,
) -> Result<()> {
    let EigenSolution { pairs, residuals, iteration_count, .. } = solution;
    let indices: Vec<usize> =
        (0..residuals.len()).filter(|&i| residuals[i] > tolerance * pairs.values[i]).collect();
    if indices.is_empty() {
        return Ok(());
    }
    let count = indices.len();
    let (mut vectors, mut products) =
        (exact.allocate_vectors(count)?, exact.allocate_vectors(count)?);
    vectors.write(0..count, &mut |mut out| {
        (0..count).for_each(|row| {
            row_slice_mut(out.as_mut(), row).copy_from_slice(pairs.vectors.row(indices[row]))
        });
        Ok(())
    })?;
    Run::current()
        .with_progress_range(1.0, 1.0)
        .enter(|| exact.apply((&*vectors, 0..count), (&mut *products, 0)))?;
    *iteration_count += 1;
    let values = Matrix::from_fn(count, count, |i, j| f64::from(i == j) * pairs.values[indices[i]]);
    products.combine(0, Accumulate::Subtract, &values, &*vectors, 0)?;
    indices
        .into_iter()
        .zip(products.scale(count, 1.0)?)
        .for_each(|(index, norm)| residuals[index] = norm);
    Ok(())
}

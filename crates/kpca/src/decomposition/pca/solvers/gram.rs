//! The eigenproblem of `MᵀM` for the centered data `M`: its direct solver, and the conversion of
//! its eigenvectors to principal axes.

use super::graded::Refinement;
use super::operator::GramOperator;
use super::precision::{MIN_F32_FRACTION, is_within_f32_range};
use super::{FitContext, Solution, graded};
use crate::backend::{CenteredData, GramSide, get_backend};
use crate::data::Matrix;
use crate::decomposition::Components;
use crate::decomposition::pca::memory;
use crate::decomposition::pca::verification::{verify_residuals, verify_score_norms};
use crate::eigen::EigenSolution;
use crate::error::Result;
use crate::linalg::{self, Eigenpairs, complete_orthonormal, orthogonalize_against};
use crate::report::{FitReport, Precision, SolverKind};
use crate::statistics::ColumnMoments;

/// Below this fraction of the largest eigenvalue, an axis computed from an eigenvector of the Gram
/// matrix has lost orthogonality to the larger ones.
const MIN_ORTHOGONAL_FRACTION: f64 = 1e-4;

/// An eigenvalue of the n x n Gram matrix below this fraction of the largest is null: the rounding
/// error of its vector along the leading vectors accounts for it.
const NULL_FRACTION: f64 = (512.0 * f64::EPSILON) * (512.0 * f64::EPSILON);

/// The leading eigenpairs of `MᵀM`, and how they were computed.
pub(super) struct GramSolution {
    pub solution: EigenSolution,
    /// The sum of the other eigenvalues.
    pub remainder: f64,
    pub solver: SolverKind,
    pub precision: Precision,
    /// Whether the pairs may be accurate only to the tolerance for f32 input.
    pub has_f32_tolerance: bool,
}

pub(super) fn solve(context: &FitContext<'_>, try_f32: bool) -> Result<Solution> {
    solve_centered(context, |data, _| solve_direct(context, data, try_f32))
}

/// Centers the rows, calls `solve_gram(data, trace)`, and converts its eigenvectors to axes.
pub(super) fn solve_centered(
    context: &FitContext<'_>,
    solve_gram: impl FnOnce(&mut dyn CenteredData, f64) -> Result<GramSolution>,
) -> Result<Solution> {
    let FitContext { rows, problem, .. } = *context;
    let (components, side) = (problem.settings.components, problem.shape.gram_side());
    let scaler = problem.settings.build_scaler(ColumnMoments::from_finite_rows(rows)?);
    let mut data = get_backend().prepare_centered_data(rows, scaler.centering(), side);
    let trace = scaler.compute_scatter_diagonal().iter().sum();
    let GramSolution { solution, mut remainder, solver, precision, has_f32_tolerance } =
        solve_gram(&mut *data, trace)?;
    let residual = verify_residuals(&solution, problem.is_f32)?;
    let report =
        FitReport { precision, ..FitReport::exact(solver, solution.iteration_count + 1, residual) };
    let mut pairs = solution.pairs;
    if side == GramSide::Rows {
        // For a ratio there is one extra pair, since the model's sum may round differently.
        let is_ratio = matches!(components, Components::VarianceRatio(_));
        let count = components.count_retained(&pairs.values, trace) + usize::from(is_ratio);
        remainder += pairs.values.iter().skip(count).sum::<f64>();
        pairs.truncate(count);
        let bytes = problem.estimate_peak_bytes(0, pairs.values.len(), context.cost_model);
        memory::check_budget(bytes, context.resources.max_memory)?;
        pairs = convert_to_axes(data, pairs, has_f32_tolerance)?;
    } else {
        drop(data);
    }
    Ok(Solution {
        centered_scatter: None,
        scaler,
        pairs,
        remainder,
        row_count: context.row_count,
        report,
        is_f32: problem.is_f32,
    })
}

/// Computes `MᵀM` and decomposes it. With `try_f32`, f32 products are kept if they are sufficient.
pub(super) fn solve_direct(
    context: &FitContext<'_>,
    data: &mut dyn CenteredData,
    try_f32: bool,
) -> Result<GramSolution> {
    let (components, max_rank) = (context.problem.settings.components, context.max_rank);
    let ((mut solution, remainder), precision) = context.run_direct_solver(|| {
        if try_f32
            && let Ok((solution, remainder)) =
                graded::decompose(&data.compute_gram(true)?.0, components, max_rank, None)
            && is_within_f32_range(components, &solution.pairs.values, remainder, MIN_F32_FRACTION)
        {
            return Ok(((solution, remainder), context.get_reduced_precision()));
        }
        Ok((decompose_gram(data, components, max_rank)?, Precision::Float64))
    })?;
    let is_wide = context.problem.shape.gram_side() == GramSide::Rows;
    if is_wide {
        // Mapping a vector to an axis amplifies its residual along the larger pairs.
        let largest = solution.pairs.values.first().copied().unwrap_or(0.0);
        for (residual, value) in solution.residuals.iter_mut().zip(&solution.pairs.values) {
            if *value > MIN_ORTHOGONAL_FRACTION * largest {
                *residual = residual.max(f64::EPSILON * largest) * (largest / value).sqrt();
            }
        }
    }
    let solver = if is_wide { SolverKind::Gram } else { SolverKind::Scatter };
    Ok(GramSolution { solution, remainder, solver, precision, has_f32_tolerance: try_f32 })
}

/// Computes `MᵀM` in f64 and decomposes it, with the results of [`graded::decompose`].
pub(in super::super) fn decompose_gram(
    data: &mut dyn CenteredData,
    components: Components,
    max_rank: usize,
) -> Result<(EigenSolution, f64)> {
    let (gram, _) = data.compute_gram(false)?;
    graded::decompose(
        &gram,
        components,
        max_rank,
        Some(Refinement::from_data(&mut GramOperator(data))),
    )
}

/// Converts eigenvectors of the n x n Gram matrix to those of the scatter matrix, and drops the
/// null pairs. With `has_f32_tolerance`, `pairs` are accurate only to the tolerance for f32 input.
pub(in super::super) fn convert_to_axes(
    data: Box<dyn CenteredData + '_>,
    mut pairs: Eigenpairs,
    has_f32_tolerance: bool,
) -> Result<Eigenpairs> {
    let null_threshold = pairs.values.first().map_or(0.0, |largest| NULL_FRACTION * largest);
    pairs.truncate(pairs.values.partition_point(|value| *value > null_threshold.max(0.0)));
    let mut vectors = data.project(pairs.vectors.as_faer())?;
    let norms = linalg::map_rows(vectors.as_faer_mut(), |_, vector| {
        let norm = linalg::norm(vector);
        linalg::scale(vector, if norm > 0.0 { norm.recip() } else { 0.0 });
        norm
    })?;
    verify_score_norms(&pairs.values, &norms, has_f32_tolerance)?;
    let is_orthogonal = |value: &f64| *value > MIN_ORTHOGONAL_FRACTION * pairs.values[0];
    let orthogonal_count =
        if has_f32_tolerance { 0 } else { pairs.values.partition_point(is_orthogonal) };
    if 2 * orthogonal_count < vectors.rows() {
        vectors = complete_orthonormal(vectors.as_faer(), vectors.rows())?;
    } else if orthogonal_count < vectors.rows() {
        let trailing = Matrix::from_faer(vectors.as_faer().get(orthogonal_count.., ..));
        vectors.truncate(orthogonal_count);
        vectors.append(&orthogonalize_against(vectors.as_faer(), trailing)?);
    }
    Ok(Eigenpairs { values: pairs.values, vectors })
}

//! The direct solver for tall data: one pass gives the means and the scatter matrix together.

use std::borrow::Cow;

use super::graded::Refinement;
use super::operator::{LazyScatterOperator, UncenteredScatterOperator};
use super::precision::{
    MIN_F32_FRACTION, MIN_MEASURED_FRACTION, estimate_trailing_residual, is_within_f32_range,
};
use super::{FitContext, Solution, graded};
use crate::data::Rows;
use crate::decomposition::pca::Pca;
use crate::decomposition::pca::verification::verify_residuals;
use crate::eigen::get_residual_tolerance;
use crate::error::{Error, Result};
use crate::linalg::{all_finite, scale_columns, scale_rows};
use crate::report::{FitReport, Precision, SolverKind};
use crate::statistics::Moments;

pub(super) fn solve(context: &FitContext<'_>, try_f32: bool) -> Result<Solution> {
    let (settings, rows) = (&context.problem.settings, context.rows);
    context.run_direct_solver(|| {
        if try_f32
            && let Ok(moments) = Moments::from_rows(rows, true)
            && let Ok(Some(mut solution)) = solve_f32_moments(settings, &moments, Some(rows))
        {
            solution.report.precision = context.get_reduced_precision();
            return Ok(solution);
        }
        solve_moments(settings, &Moments::from_rows(rows, false)?, Some(rows))
    })
}

/// Decomposes a scatter matrix of f32 products. Returns `None` if the result may miss the tolerance.
/// If `rows` are given, the residuals of small eigenvalues are measured on them.
pub(in super::super) fn solve_f32_moments(
    settings: &Pca,
    moments: &Moments,
    rows: Option<Rows<'_>>,
) -> Result<Option<Solution>> {
    let mut solution = solve_moments(settings, moments, None)?;
    let Solution { scaler, pairs, remainder, report, .. } = &mut solution;
    report.precision = Precision::Float32;
    // Standardization would amplify the underflow of f32 products in a column of smaller scale.
    let is_scale_safe = |scale: &f64| *scale > f64::from(f32::MIN_POSITIVE).cbrt();
    let is_within_range = |min_fraction| {
        is_within_f32_range(settings.components, &pairs.values, *remainder, min_fraction)
            && (!settings.standardize || scaler.scale().iter().all(is_scale_safe))
    };
    if is_within_range(MIN_F32_FRACTION) {
        return Ok(Some(solution));
    }
    let Some(rows) = rows.filter(|_| is_within_range(MIN_MEASURED_FRACTION)) else {
        return Ok(None);
    };
    let trace = pairs.values.iter().sum::<f64>() + *remainder;
    let count = settings.components.count_retained(&pairs.values, trace);
    let residual = estimate_trailing_residual(
        pairs,
        count,
        &mut LazyScatterOperator::new(rows, scaler, moments),
    )?;
    report.residual = report.residual.max(residual);
    report.passes += 1;
    Ok((residual <= get_residual_tolerance(true)).then_some(solution))
}

/// Decomposes the scatter matrix of `moments`. If `rows` are given, eigenvalues below its rounding
/// level are resolved from them.
pub(in super::super) fn solve_moments(
    settings: &Pca,
    moments: &Moments,
    rows: Option<Rows<'_>>,
) -> Result<Solution> {
    let scaler = settings.build_scaler(moments.to_column_moments());
    let mut scatter = match settings.is_centered {
        true => Cow::Borrowed(moments.scatter()),
        false => Cow::Owned(moments.compute_uncentered_scatter()?),
    };
    let factors = &scaler.affine().factor;
    if settings.standardize {
        scale_rows(scatter.to_mut().as_faer_mut(), factors);
        scale_columns(scatter.to_mut().as_faer_mut(), factors);
    }
    if !all_finite(scatter.as_slice()) {
        return Err(Error::overflow("a column's sum of squares"));
    }
    let (row_count, is_f32) = (moments.rows(), moments.is_f32);
    let max_rank = settings.get_max_rank(&moments.weights, moments.columns());
    let decompose = |refinement: Option<Refinement<'_>>| {
        graded::decompose(&scatter, settings.components, max_rank, refinement)
    };
    let (solution, remainder) = match rows {
        Some(rows) => decompose(Some(Refinement::from_data(&mut LazyScatterOperator::new(
            rows, &scaler, moments,
        )))),
        None if settings.is_centered => decompose(None),
        None => decompose(Some(Refinement {
            operator: &mut UncenteredScatterOperator { scaler: &scaler, moments },
            explicit_diagonal: &settings
                .center(true)
                .build_scaler(scaler.moments.clone())
                .compute_scatter_diagonal(),
        })),
    }?;
    // The residuals are measured on the scatter matrix, and omit the rounding error of its sums.
    let term_count = moments.weights.positive_count as f64;
    let sum_roundoff = (term_count * f64::EPSILON / 8.0).min(get_residual_tolerance(false));
    let residual = verify_residuals(&solution, is_f32)?.max(sum_roundoff);
    let report = FitReport::exact(SolverKind::Scatter, solution.iteration_count, residual);
    drop(scatter);
    let centered_scatter =
        (!settings.is_centered).then(|| moments.scatter().try_clone()).transpose()?;
    Ok(Solution {
        scaler,
        pairs: solution.pairs,
        remainder,
        row_count,
        report,
        is_f32,
        centered_scatter,
    })
}

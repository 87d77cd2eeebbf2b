//! The fixed-point iteration between the fills and PCA of the completed table.

use super::{
    Imputer, MEMORY_ADVICE, check_rows, estimate_copy_bytes, is_rank_resolved, rank, round_to_input,
};
use crate::data::{Input, Matrix, Output, Rows};
use crate::decomposition::pca::Pca;
use crate::error::{Error, Result};
use crate::report::Warning;
use crate::runtime::Run;
use crate::statistics::ColumnMoments;

/// The iteration ends when no fill changes by more than this many standard deviations of its
/// column. It is ten times the residual of an iterative PCA solver.
const TOLERANCE: f64 = 1e-7;

/// The tolerance for f32 input, above the rounding error of the observed cells.
const RELAXED_TOLERANCE: f64 = 1e-5;

/// After this many iterations any input gets that tolerance, since the rounding errors of tiny
/// components can keep the changes above `TOLERANCE`.
const MAX_STRICT_ITERATIONS: usize = 200;

/// The maximum number of PCA fits. Tables that determine their fills need 5 to 100.
const MAX_ITERATIONS: usize = 1000;

/// A change below this fraction of the values that a fill is computed from is rounding error.
const ROUNDOFF_FRACTION: f64 = 64.0 * f64::EPSILON;

/// The factor by which the bound on the extrapolation length changes, as in Varadhan's SQUAREM.
const STEP_BOUND_FACTOR: f64 = 4.0;

/// The bound on the extrapolation length times the last change, in standard deviations. Fills that
/// the observed cells do not determine drift at a constant rate, and would be extrapolated forever.
const MAX_EXTRAPOLATION: f64 = 0.25;

/// The memory of a missing cell: its index, and its fill in five iterates.
pub(super) const MISSING_CELL_BYTES: usize = size_of::<usize>() + 5 * size_of::<f64>();

/// The settings of an imputation.
#[derive(Clone, Copy)]
pub(crate) struct ImputationOptions {
    /// The centering and scaling of the columns. Its components are ignored.
    pub pca: Pca,
    /// The number of components. It is cross-validated if it is `None`, or is too large for the
    /// observed cells or for the columns' scales.
    pub rank: Option<usize>,
    pub is_nonnegative: bool,
}

/// The result of fitting an [`Imputer`].
pub(crate) struct Imputation {
    pub imputer: Imputer,
    /// The training rows as `imputer` fills them, or `None` if no cell is missing.
    pub completed: Option<Output>,
    pub warning: Option<Warning>,
}

impl ImputationOptions {
    /// Fits an imputer to `rows`, on the CPU.
    pub fn fit(&self, rows: Rows<'_>) -> Result<Imputation> {
        let rows = rows.normalize_weights()?;
        let moments = ColumnMoments::from_rows(rows)?;
        if let Some(column) = moments.weight_sums.iter().position(|sum| *sum == 0.0) {
            return Err(Error::EmptyColumn { column });
        }
        let is_complete = rows.check_finite().is_ok();
        if is_complete && rows.as_array().is_none() {
            return rows.run_on_device(false, || {
                let (options, rank) = self.resolve_rank(rows, &moments)?;
                let imputer = options.fit_imputer(rows, rank)?;
                Ok(Imputation { imputer, completed: None, warning: None })
            });
        }
        let bytes = estimate_copy_bytes(rows, rows.rows());
        Run::current().with_reserved_memory("imputation", bytes, MEMORY_ADVICE, || {
            let mut table = rows.to_matrix()?;
            check_rows(&table, rows.weights())?;
            let (imputer, warning) =
                rows.run_on_device(false, || self.complete(&mut table, rows, &moments))?;
            let completed = (!is_complete).then(|| round_to_input(table, rows)).transpose()?;
            Ok(Imputation { imputer, completed, warning })
        })
    }

    /// Returns the options and the rank of the imputer. If the rank is selected, so is whether to
    /// standardize, since a few columns of large scale would otherwise take all the components.
    fn resolve_rank(&self, rows: Rows<'_>, moments: &ColumnMoments) -> Result<(Self, usize)> {
        if let Some(rank) = self.rank
            && self.is_well_scaled(rank, moments)
            && rank::TableSize::measure(rows)?.is_identifiable(rank)
        {
            return Ok((*self, rank));
        }
        let options = Self { pca: self.pca.standardize(true), ..*self };
        if !self.is_well_scaled(rows.columns(), moments) {
            return Ok((options, rank::cross_validate(&options, rows, moments)?.rank));
        }
        let selection = rank::cross_validate(self, rows, moments)?;
        if self.pca.is_centered && !self.pca.standardize && !selection.is_exact() {
            let standardized = rank::cross_validate(&options, rows, moments)?;
            if standardized.is_better_than(&selection) {
                return Ok((options, standardized.rank));
            }
        }
        Ok((*self, selection.rank))
    }

    fn is_well_scaled(&self, rank: usize, moments: &ColumnMoments) -> bool {
        self.pca.standardize || is_rank_resolved(rank, &moments.variance())
    }

    /// Fills `table`, which is a copy of `rows`, in place.
    fn complete(
        &self,
        table: &mut Matrix,
        rows: Rows<'_>,
        moments: &ColumnMoments,
    ) -> Result<(Imputer, Option<Warning>)> {
        let (options, rank) = self.resolve_rank(table.as_rows().with_weights_of(rows), moments)?;
        let (tolerance, run) =
            (if rows.is_f32() { RELAXED_TOLERANCE } else { TOLERANCE }, Run::current());
        let bytes = MISSING_CELL_BYTES * table.as_slice().iter().filter(|it| it.is_nan()).count();
        run.with_reserved_memory("imputation", bytes, MEMORY_ADVICE, || {
            let mut iteration = Iteration::new(&options, table, rows, moments);
            let last = iteration.run(rank, tolerance, MAX_ITERATIONS, &run)?;
            let warning =
                (last.change > RELAXED_TOLERANCE).then_some(Warning::ImputationNotConverged {
                    iteration_count: MAX_ITERATIONS,
                    column: last.column,
                    change: last.change,
                });
            Ok((last.imputer, warning))
        })
    }

    fn fit_imputer(&self, rows: Rows<'_>, rank: usize) -> Result<Imputer> {
        let fit = || self.pca.components(rank).fit(rows);
        let model = Run::current().without_progress().enter(fit)?;
        Ok(Imputer { is_nonnegative: self.is_nonnegative, ..Imputer::from_pca(&model) })
    }
}

/// A table whose missing cells hold their current fills.
pub(super) struct Iteration<'a> {
    options: &'a ImputationOptions,
    pub table: &'a mut Matrix,
    /// Rows whose sample weights `table` has.
    source: Rows<'a>,
    /// The indices of the missing cells among the values of `table`.
    cells: Vec<usize>,
    /// The unit in which each column's changes and errors are measured: its standard deviation,
    /// unless the rounding error of a fill would then exceed the tolerance.
    units: Vec<f64>,
}

/// The result of one PCA fit and one update of the fills.
pub(super) struct Step {
    imputer: Imputer,
    /// The largest change of a fill, in the units of its column.
    change: f64,
    /// The column of that fill.
    column: usize,
}

impl<'a> Iteration<'a> {
    /// Fills each NaN of `table` with its column's mean in `moments`.
    pub fn new(
        options: &'a ImputationOptions,
        table: &'a mut Matrix,
        source: Rows<'a>,
        moments: &ColumnMoments,
    ) -> Self {
        let (means, values) = (moments.mean(), table.as_mut_slice());
        let cells: Vec<usize> = (0..values.len()).filter(|&cell| values[cell].is_nan()).collect();
        cells.iter().for_each(|&cell| values[cell] = means[cell % means.len()]);
        let deviations: Vec<f64> = moments.variance().into_iter().map(f64::sqrt).collect();
        let Pca { standardize, is_centered, .. } = options.pca;
        let get_scale =
            |deviation: f64| if standardize && deviation > 0.0 { deviation } else { 1.0 };
        let get_magnitude = |(&deviation, mean): (&f64, &f64)| {
            (deviation + if is_centered { 0.0 } else { mean.abs() }) / get_scale(deviation)
        };
        let score_magnitude = deviations.iter().zip(&means).map(get_magnitude).fold(0.0, f64::max);
        let get_unit = |(&deviation, mean): (&f64, &f64)| {
            let roundoff =
                ROUNDOFF_FRACTION * (mean.abs() + score_magnitude * get_scale(deviation));
            deviation.max(roundoff / TOLERANCE).max(f64::MIN_POSITIVE)
        };
        let units = deviations.iter().zip(&means).map(get_unit).collect();
        Self { options, table, source, cells, units }
    }

    /// Iterates from the current fills until a step changes them by at most `tolerance`, and
    /// reports its progress to `run`. The table then holds the fills of the last step's imputer.
    ///
    /// After every two steps, the fills are extrapolated by SQUAREM (Varadhan and Roland 2008).
    /// Unlike Anderson's method, it moves away from a fixed point that is unstable.
    pub fn run(
        &mut self,
        rank: usize,
        tolerance: f64,
        max_iterations: usize,
        run: &Run,
    ) -> Result<Step> {
        let (mut iterates, mut max_length) = (vec![self.get_fills()], 1.0);
        // If the fills are extrapolated: the last iterate, and the change that would discard them.
        let mut fallback: Option<(Vec<f64>, f64)> = None;
        let (mut iteration_count, mut progress) = (0, 0.0_f64);
        loop {
            run.check()?;
            let step = self.update_fills(rank, &iterates[iterates.len() - 1])?;
            iteration_count += 1;
            progress = progress.max(step.change.log(tolerance)).min(1.0);
            run.report_step("Imputing missing cells", progress);
            let is_relaxed =
                iteration_count > MAX_STRICT_ITERATIONS && step.change <= RELAXED_TOLERANCE;
            if step.change <= tolerance || is_relaxed || iteration_count == max_iterations {
                return Ok(step);
            }
            if let Some((fills, max_change)) = fallback.take() {
                if step.change > max_change {
                    self.set_fills(&fills);
                    max_length = f64::max(1.0, max_length / STEP_BOUND_FACTOR.powi(2));
                }
                iterates.clear();
            }
            iterates.push(self.get_fills());
            if let [first, second, third] = &mut iterates[..] {
                let length = self.compute_step_length(first, second, third).min(max_length);
                let length = length.min(MAX_EXTRAPOLATION / step.change).max(1.0);
                if length == max_length {
                    max_length *= STEP_BOUND_FACTOR;
                }
                for ((a, b), c) in first.iter_mut().zip(&*second).zip(&*third) {
                    *a += length * (2.0 * (b - *a) + length * ((c - b) - (b - *a)));
                }
                self.set_fills(first);
                fallback = (length > 1.0).then(|| (std::mem::take(third), length * step.change));
                iterates.truncate(1);
            }
        }
    }

    /// Fits PCA to the table, whose fills are `old_fills`, and fills it from that model.
    fn update_fills(&mut self, rank: usize, old_fills: &[f64]) -> Result<Step> {
        let rows = self.table.as_rows().with_weights_of(self.source);
        let imputer = self.options.fit_imputer(rows, rank)?;
        self.cells.iter().for_each(|&cell| self.table.as_mut_slice()[cell] = f64::NAN);
        imputer.fill_in_place(self.table)?;
        let mut step = Step { imputer, change: 0.0, column: 0 };
        for (&cell, old_fill) in self.cells.iter().zip(old_fills) {
            let (weight, unit) = self.get_weight_and_unit(cell);
            let change = (self.table.as_slice()[cell] - old_fill).abs() / unit;
            if change > step.change && weight > 0.0 {
                (step.change, step.column) = (change, cell % self.units.len());
            }
        }
        Ok(step)
    }

    /// Returns the norm of the first difference of three iterates over that of the second
    /// difference. A length of 1 extrapolates to the third iterate.
    fn compute_step_length(&self, first: &[f64], second: &[f64], third: &[f64]) -> f64 {
        let (mut first_sum, mut second_sum) = (0.0, 0.0);
        for (((&cell, a), b), c) in self.cells.iter().zip(first).zip(second).zip(third) {
            let (weight, unit) = self.get_weight_and_unit(cell);
            first_sum += weight * ((b - a) / unit).powi(2);
            second_sum += weight * (((c - b) - (b - a)) / unit).powi(2);
        }
        (first_sum / second_sum).sqrt()
    }

    /// Returns the sample weight of the row of `cell`, and the unit of its column.
    pub fn get_weight_and_unit(&self, cell: usize) -> (f64, f64) {
        let (row, column) = (cell / self.units.len(), cell % self.units.len());
        (self.source.weights().get(row), self.units[column])
    }

    fn get_fills(&self) -> Vec<f64> {
        self.cells.iter().map(|&cell| self.table.as_slice()[cell]).collect()
    }

    fn set_fills(&mut self, fills: &[f64]) {
        let values = self.table.as_mut_slice();
        self.cells.iter().zip(fills).for_each(|(&cell, fill)| values[cell] = *fill);
    }
}

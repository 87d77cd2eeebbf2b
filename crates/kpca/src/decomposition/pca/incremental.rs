//! PCA of rows that arrive in batches.

use super::solvers::Solution;
use super::truncated::TruncatedState;
use super::{Pca, PcaModel, solvers};
use crate::data::{Input, Matrix, Rows, WeightTotals};
use crate::decomposition::Components;
use crate::decomposition::preparation::reject_streaming;
use crate::error::{Error, Result};
use crate::runtime::Run;
use crate::statistics::{ColumnMoments, Moments};

/// The minimum row count of an update of the scatter matrix, at which the product runs at full
/// speed.
const MIN_UPDATE_ROW_COUNT: usize = 256;

/// PCA fitted a batch at a time. The result equals one fit on all rows, whatever the batch sizes.
///
/// ```
/// use kpca::{IncrementalPca, Input, Pca, datasets};
///
/// let x = datasets::swiss_roll(100, 0)?.rows;
/// let mut incremental = IncrementalPca::new(Pca::new().components(2));
/// for row in 0..100 {
///     incremental.partial_fit(x.as_rows().slice(row..row + 1))?;
/// }
/// assert_eq!(incremental.model()?.rows(), 100);
/// # Ok::<(), kpca::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct IncrementalPca {
    settings: Pca,
    is_truncated: bool,
    pub(crate) moments: Moments,
    /// The rows that are not yet in `moments`. Wide data stays here until it has as many rows as
    /// columns.
    pub(crate) buffered_rows: Matrix,
    /// The weight of each buffered row, which is positive.
    pub(crate) buffered_weights: Vec<f64>,
    pub(crate) truncated: Option<TruncatedState>,
}

impl IncrementalPca {
    /// Creates an estimator that has seen no rows.
    pub fn new(settings: Pca) -> Self {
        Self {
            settings,
            is_truncated: false,
            moments: Moments::new(),
            buffered_rows: Matrix::default(),
            buffered_weights: Vec::new(),
            truncated: None,
        }
    }

    /// Discards all rows seen, and sets whether only the leading components are kept between
    /// batches. That is approximate, but needs no d x d scatter matrix.
    pub fn truncated(self, truncated: bool) -> Self {
        Self { is_truncated: truncated, ..Self::new(self.settings) }
    }

    /// Returns the options that [`model`](Self::model) applies.
    pub fn settings(&self) -> Pca {
        self.settings
    }

    /// Returns whether only the leading components are kept between batches.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// Returns the number of rows seen, in which whole-number weights count repeated rows.
    pub fn rows(&self) -> usize {
        self.sum_weights().map_or(0, |weights| weights.row_count())
    }

    fn sum_weights(&self) -> Result<WeightTotals> {
        match &self.truncated {
            Some(truncated) => Ok(truncated.weights),
            None => Ok(self.moments.weights.merge(&self.get_buffered().weights().totals())?.0),
        }
    }

    fn get_buffered(&self) -> Rows<'_> {
        self.buffered_rows.as_rows().with_valid_weights(Some(&self.buffered_weights))
    }

    /// Returns the number of input columns, or 0 if no rows were seen.
    pub fn columns(&self) -> usize {
        self.truncated.as_ref().map_or(
            self.moments.columns().max(self.buffered_rows.columns()),
            TruncatedState::column_count,
        )
    }

    /// Adds a batch, with any sample weights that it has. After an error the state is unchanged.
    pub fn partial_fit(&mut self, x: impl Input) -> Result<()> {
        self.add(x.as_rows())?;
        // Buffered and truncated rows are held in f64, so their precision is recorded here.
        self.moments.is_f32 |= x.as_rows().is_f32();
        Ok(())
    }

    fn add(&mut self, batch: Rows<'_>) -> Result<()> {
        reject_streaming(self.settings.components, self.settings.imputes_missing)?;
        batch.check_not_empty()?;
        let (column_count, totals) = (batch.columns(), batch.weights().totals());
        totals.check()?;
        self.sum_weights()?.merge(&totals)?;
        if self.rows() > 0 {
            batch.check_feature_count(self.columns())?;
        }
        // The component count may exceed the current row count, but not the column count.
        self.settings.validate_shape(usize::MAX, column_count).map_err(|error| match self.settings.components {
            Components::Count(count) => Error::parameter("n_components", format!("is {count}, but the data has only {column_count} columns (n_features={column_count})")),
            _ => error,
        })?;
        if self.is_truncated {
            self.truncated =
                Some(TruncatedState::from_batch(self.truncated.as_ref(), &self.settings, batch)?);
            return Ok(());
        }
        let advice =
            "use truncated=True for an approximate update that keeps only the leading components";
        // The buffered rows, or the moments merged with them, take one more square matrix.
        let bytes = self
            .settings
            .estimate_streaming_bytes(column_count)
            .saturating_add(column_count.saturating_pow(2).saturating_mul(size_of::<f64>()));
        Run::current().check_budget("exact incremental PCA", bytes, advice)?;
        let min_row_count = if self.moments.rows() == 0 {
            column_count.max(MIN_UPDATE_ROW_COUNT)
        } else {
            MIN_UPDATE_ROW_COUNT
        };
        if batch.rows() >= min_row_count {
            return self.moments.add(batch);
        }
        batch.check_finite()?;
        if self.buffered_rows.rows() >= min_row_count {
            self.moments.add(
                self.buffered_rows.as_rows().with_valid_weights(Some(&self.buffered_weights)),
            )?;
            (self.buffered_rows, self.buffered_weights) = Default::default();
        }
        let indices: Vec<usize> = batch.weights().iter_positive().collect();
        self.buffered_rows.append(&if totals.has_zero {
            batch.gather(&indices)
        } else {
            batch.to_matrix()
        }?);
        self.buffered_weights
            .extend(batch.weights().select(&indices).unwrap_or_else(|| vec![1.0; indices.len()]));
        Ok(())
    }

    /// Returns each column's mean without a decomposition, or `None` if no rows were seen.
    pub(crate) fn mean(&self) -> Option<Vec<f64>> {
        let buffered =
            (self.buffered_rows.rows() > 0).then(|| ColumnMoments::from_rows(self.get_buffered()));
        let accumulated = (self.moments.rows() > 0).then(|| {
            let mut moments = self.moments.to_column_moments();
            moments.weight_sums.fill(self.moments.weights.sum);
            moments
        });
        let truncated = self.truncated.as_ref().map(|truncated| truncated.statistics.clone());
        let mut parts = [buffered.transpose().ok()?, accumulated, truncated].into_iter().flatten();
        let mut merged = parts.next()?;
        parts.for_each(|part| merged.merge(&part));
        Some(merged.mean())
    }

    /// Returns the model of the rows seen. Components beyond their rank have zero variance.
    pub fn model(&self) -> Result<PcaModel> {
        let is_f32 = self.moments.is_f32;
        let build_model =
            |solution, rows| PcaModel::new(&self.settings, Solution { is_f32, ..solution }, rows);
        match &self.truncated {
            Some(truncated) => build_model(truncated.to_solution(&self.settings), None),
            None if self.rows() == 0 => Err(Error::Empty { rows: 0, columns: 0 }),
            None if self.moments.rows() == 0 => {
                let rows = self.get_buffered();
                solvers::solve_rows(&self.settings, rows, |solution| {
                    build_model(solution, Some(rows))
                })
            }
            None if self.buffered_rows.rows() == 0 => {
                build_model(solvers::solve_moments(&self.settings, &self.moments, None)?, None)
            }
            None => {
                let mut moments = Moments::from_rows(self.get_buffered(), false)?;
                moments.merge(&self.moments)?;
                build_model(solvers::solve_moments(&self.settings, &moments, None)?, None)
            }
        }
    }
}

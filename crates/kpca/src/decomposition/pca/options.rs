//! The options of PCA, and its `fit` methods.

use super::solver_selection::{Problem, Resources};
use super::{PcaModel, Rotation, memory, solvers};
use crate::backend::{DataShape, get_backend};
use crate::data::{Input, Matrix, RowSource, Rows, WeightTotals, scan_with_row_offsets};
use crate::decomposition::Components;
use crate::decomposition::preparation::{
    Preparation, find_preparation_parameter, reject_streaming,
};
use crate::error::{Error, Result};
use crate::preprocessing::{ScalerModel, StandardScaler};
use crate::runtime::Run;
use crate::statistics::{ColumnMoments, Moments};

/// Below this total variance, the smaller components would underflow.
const MIN_TOTAL_VARIANCE: f64 = 1e-280;

/// The options of PCA. The result is exact for tall, wide and sparse data.
///
/// ```
/// use kpca::{Pca, datasets};
///
/// let x = datasets::swiss_roll(200, 0)?.rows;
/// let (model, scores) = Pca::new().components(2).standardize(true).fit_transform(&x)?;
/// assert_eq!((scores.rows(), scores.columns()), (200, 2));
/// assert!(model.explained_variance_ratio().iter().sum::<f64>() > 2.0 / 3.0);
/// # Ok::<(), kpca::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pca {
    pub(super) components: Components,
    pub(super) whiten: bool,
    pub(crate) standardize: bool,
    pub(crate) rotation: Option<Rotation>,
    pub(crate) imputes_missing: bool,
    pub(crate) seed: u64,
    pub(crate) is_centered: bool,
}

impl Default for Pca {
    fn default() -> Self {
        Self {
            components: Components::All,
            whiten: false,
            standardize: false,
            rotation: None,
            is_centered: true,
            imputes_missing: false,
            seed: 0,
        }
    }
}

impl Pca {
    /// Creates the default options: all components, with columns centered but not scaled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the components to keep: a count, a variance ratio, or another [`Components`].
    pub fn components(self, components: impl Into<Components>) -> Self {
        Self { components: components.into(), ..self }
    }

    /// Sets whether scores are scaled to variance 1. A component with no variance stays zero.
    pub fn whiten(self, whiten: bool) -> Self {
        Self { whiten, ..self }
    }

    /// Sets whether columns are first scaled to variance 1, as by [`StandardScaler`].
    pub fn standardize(self, standardize: bool) -> Self {
        Self { standardize, ..self }
    }

    /// Sets the rotation of the retained components. The model's axes, loadings, scores and
    /// variances are then the rotated ones, in descending order of variance.
    pub fn rotation(self, rotation: impl Into<Option<Rotation>>) -> Self {
        Self { rotation: rotation.into(), ..self }
    }

    /// Sets whether the column means are subtracted. Without that, the axes pass through the origin,
    /// and `standardize` only divides each column by its standard deviation.
    pub fn center(self, center: bool) -> Self {
        Self { is_centered: center, ..self }
    }

    /// Returns whether the column means are subtracted.
    pub fn centers(&self) -> bool {
        self.is_centered
    }

    /// Sets whether NaN is a missing cell, in the fit and in new rows. The fit is then that of the
    /// table as an [`Imputer`](crate::Imputer) completes it. The imputer has the requested count of
    /// components; without a count that the observed cells determine, it cross-validates its own.
    pub fn impute_missing(self, imputes_missing: bool) -> Self {
        Self { imputes_missing, ..self }
    }

    /// Seeds the permutations of [`Components::Parallel`].
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Returns the requested components.
    pub fn requested_components(&self) -> Components {
        self.components
    }

    /// Returns whether whitening is enabled.
    pub fn whitens(&self) -> bool {
        self.whiten
    }

    /// Fits data in memory.
    pub fn fit(&self, x: impl Input) -> Result<PcaModel> {
        self.fit_rows(x.as_rows())
    }

    fn fit_rows(&self, rows: Rows<'_>) -> Result<PcaModel> {
        rows.check_not_empty()?;
        let totals = rows.weights().totals();
        totals.check()?;
        self.validate_shape(totals.row_count(), rows.columns())?;
        if find_preparation_parameter(self.components, self.imputes_missing).is_some() {
            let fit = |components, rows: Rows<'_>| {
                self.components(components).impute_missing(false).fit_rows(rows)
            };
            let (preparation, mut model) = Preparation::run(&(*self).into(), rows, fit)?;
            preparation.attach_to_pca(&mut model);
            return Ok(model);
        }
        let model = rows.run_on_device(!rows.is_sparse(), || {
            solvers::solve_rows(self, rows, |solution| PcaModel::new(self, solution, Some(rows)))
        });
        let is_tiny = |value: f64| value != 0.0 && value * value < MIN_TOTAL_VARIANCE;
        let can_have_underflowed = match &model {
            Ok(model) => model.total_variance() < MIN_TOTAL_VARIANCE,
            Err(Error::Numerical(_)) => {
                rows.find(|value| value != 0.0 && !is_tiny(value)).is_none()
            }
            Err(_) => false,
        };
        if can_have_underflowed && rows.find(is_tiny).is_some() {
            let problem = "the values are too small for floating point to square; rescale the data";
            return Err(Error::Numerical(problem.into()));
        }
        model
    }

    /// Fits data in memory, and returns the model and the scores.
    pub fn fit_transform<I: Input>(&self, x: I) -> Result<(PcaModel, Matrix<I::Scalar>)> {
        let model = self.fit(&x)?;
        let scores = model.transform(x)?;
        Ok((model, scores))
    }

    /// Fits any number of streamed rows in one pass.
    pub fn fit_source(&self, source: &mut dyn RowSource) -> Result<PcaModel> {
        self.fit_moments(&self.accumulate_moments(source)?)
    }

    pub(crate) fn accumulate_moments(&self, source: &mut dyn RowSource) -> Result<Moments> {
        self.components.validate()?;
        reject_streaming(self.components, self.imputes_missing)?;
        let mut moments = Moments::new();
        scan_with_row_offsets(source, |chunk, _| {
            self.reserve_for_moments(chunk.columns()).and_then(|()| moments.add(chunk))
        })?;
        Ok(moments)
    }

    /// Returns the minimum working memory of `fit` for a dense f64 table of this shape.
    pub(crate) fn estimate_min_bytes(&self, row_count: usize, column_count: usize) -> usize {
        let entry_count = row_count * column_count;
        let problem = Problem {
            settings: *self,
            shape: DataShape {
                row_count,
                column_count,
                entry_count,
                is_sparse: false,
                is_bytes: false,
            },
            is_f32: false,
            pair_count: self.components.get_initial_count(row_count.min(column_count)),
            base_bytes: memory::estimate_column_bytes(column_count),
        };
        problem.estimate_min_bytes(Resources::from_current_run(), get_backend().data_cost_model())
    }

    /// Returns the working memory of `fit_source` and `fit_moments` for `column_count` columns.
    pub(crate) fn estimate_streaming_bytes(&self, column_count: usize) -> usize {
        let (thread_count, cost_model) =
            (Run::current().thread_count(), get_backend().data_cost_model());
        memory::estimate_direct_bytes(self, column_count, thread_count, cost_model)
    }

    /// Fails unless a scatter matrix of `column_count` columns can be accumulated and decomposed.
    fn reserve_for_moments(&self, column_count: usize) -> Result<()> {
        Run::current().check_budget(
            "the columns-by-columns scatter matrix",
            self.estimate_streaming_bytes(column_count),
            "raise max_memory, or fit the data in memory, where wide data needs no such matrix",
        )
    }

    /// Fits the rows that were added to `moments`.
    pub fn fit_moments(&self, moments: &Moments) -> Result<PcaModel> {
        self.check_moments(moments)?;
        PcaModel::new(self, solvers::solve_moments(self, moments, None)?, None)
    }

    /// Fails unless `moments` can be fitted with these options, within the budget.
    pub(super) fn check_moments(&self, moments: &Moments) -> Result<()> {
        moments.weights.check()?;
        reject_streaming(self.components, self.imputes_missing)?;
        self.validate_shape(moments.rows(), moments.columns())?;
        self.reserve_for_moments(moments.columns())
    }

    pub(super) fn build_scaler(&self, moments: ColumnMoments) -> ScalerModel {
        StandardScaler::new()
            .with_mean(self.is_centered)
            .with_std(self.standardize)
            .with_moments(moments)
    }

    /// Returns the maximum rank of a table. Centering removes one dimension from the rows' span.
    pub(super) fn get_max_rank(&self, weights: &WeightTotals, column_count: usize) -> usize {
        column_count.min(weights.positive_count - usize::from(self.is_centered))
    }

    pub(crate) fn validate_shape(&self, row_count: usize, column_count: usize) -> Result<()> {
        self.components.validate()?;
        let max_count = row_count.min(column_count);
        match self.components {
            _ if max_count == 0 => Err(Error::Empty { rows: row_count, columns: column_count }),
            Components::Count(count) if count > max_count => Err(Error::parameter(
                "n_components",
                format!(
                    "is {count}, but must be between 0 and {max_count}: the data has {row_count} rows and {column_count} columns (n_samples={row_count}, n_features={column_count})"
                ),
            )),
            Components::Mle if row_count < column_count => Err(Error::parameter(
                "n_components",
                format!(
                    "\"mle\" needs at least as many rows as columns, not {row_count} for {column_count}"
                ),
            )),
            _ => Ok(()),
        }
    }
}

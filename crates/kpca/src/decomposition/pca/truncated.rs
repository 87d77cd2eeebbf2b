//! The approximate incremental update of Ross, Lim, Lin and Yang (2008).

use super::solvers::{Solution, convert_to_axes, decompose_gram};
use super::{Pca, memory};
use crate::backend::{GramSide, get_backend};
use crate::data::{Affine, Input, Matrix, Rows, WeightTotals};
use crate::decomposition::Components;
use crate::error::{Error, Result};
use crate::linalg::{self, Eigenpairs};
use crate::report::{FitReport, SolverKind};
use crate::runtime::Run;
use crate::statistics::ColumnMoments;

/// The state keeps `2 * n_components + OVERSAMPLING` components, so that the discarded eigenvalues
/// are well below the last requested one.
const OVERSAMPLING: usize = 10;

/// The state of truncated incremental PCA.
#[derive(Clone, Debug)]
pub(crate) struct TruncatedState {
    /// The other fields are sums under the weights as these totals normalize them.
    pub weights: WeightTotals,
    pub statistics: ColumnMoments,
    /// The axes times their singular values. `factorᵀ factor` approximates the scatter matrix.
    pub factor: Matrix,
    /// The sum over all updates of the largest discarded eigenvalue, which bounds every
    /// eigenvalue's error.
    pub truncation_error_bound: f64,
}

/// Fails unless the dense stack of `batch` and `factor_row_count` more rows can be decomposed.
fn reserve_update(batch: Rows<'_>, factor_row_count: usize) -> Result<()> {
    let (row_count, column_count) = (batch.rows() + factor_row_count + 1, batch.columns());
    // The previous factor stays live until the update succeeds.
    let stack_bytes =
        (row_count + factor_row_count).saturating_mul(column_count * size_of::<f64>());
    let solver_bytes = memory::estimate_refinement_bytes(row_count.min(column_count)).max(
        memory::estimate_axes_bytes(
            factor_row_count.min(column_count),
            column_count,
            get_backend().data_cost_model(),
        ),
    );
    let advice = "use a smaller batch_size or fewer components, or raise max_memory";
    Run::current().check_budget(
        "truncated incremental PCA",
        stack_bytes.saturating_add(solver_bytes),
        advice,
    )
}

impl TruncatedState {
    pub fn column_count(&self) -> usize {
        self.statistics.column_count()
    }

    /// Returns the state after `batch` is added to `previous`.
    pub fn from_batch(previous: Option<&Self>, settings: &Pca, batch: Rows<'_>) -> Result<Self> {
        let (Components::Count(count), false) = (settings.components, settings.standardize) else {
            return Err(Error::parameter(
                "truncated",
                "needs n_components to be a count, and no standardization",
            ));
        };
        let rank = 2 * count + OVERSAMPLING;
        reserve_update(batch, rank)?;
        let previous_weights = previous.map(|previous| previous.weights).unwrap_or_default();
        let (weights, [previous_factor, _]) = previous_weights.merge(&batch.weights().totals())?;
        let batch = batch.normalize_weights_within(&weights)?;
        let mut statistics = ColumnMoments::from_finite_rows(batch)?;
        let mut stack =
            batch.map_to_matrix::<f64>(settings.build_scaler(statistics.clone()).affine())?;
        if let Some(roots) = batch.weights().compute_roots() {
            linalg::scale_rows(stack.as_faer_mut(), &roots);
        }
        if let Some(previous) = previous {
            let mut previous_statistics = previous.statistics.clone();
            previous_statistics.scale_weights(previous_factor);
            let [previous_count, batch_count] =
                [&previous_statistics, &statistics].map(|it| it.weight_sums[0]);
            let coefficient =
                (previous_count * batch_count / (previous_count + batch_count)).sqrt();
            // The difference of the rounded means would cancel for a column far from zero.
            stack.append(&Matrix::from_fn(settings.is_centered.into(), batch.columns(), |_, j| {
                let origin_difference = previous.statistics.origin[j] - statistics.origin[j];
                coefficient
                    * (origin_difference + (previous.statistics.offset[j] - statistics.offset[j]))
            }));
            let factor_start = stack.as_slice().len();
            stack.append(&previous.factor);
            linalg::scale(&mut stack.as_mut_slice()[factor_start..], previous_factor.sqrt());
            statistics.merge(&previous_statistics);
        }
        let side = if stack.rows() < stack.columns() { GramSide::Rows } else { GramSide::Columns };
        let identity = Affine::identity(batch.columns());
        let mut data =
            get_backend().prepare_centered_data(stack.as_rows(), (&identity).into(), side);
        let dimension = data.dimension();
        let (solution, _) = decompose_gram(&mut *data, Components::Count(rank + 1), dimension)?;
        let truncation_error_bound = previous
            .map_or(0.0, |previous| previous_factor * previous.truncation_error_bound)
            + solution.pairs.values.get(rank).unwrap_or(&0.0);
        let mut pairs = solution.pairs;
        pairs.truncate(rank.min(pairs.values.partition_point(|value| *value > 0.0)));
        let Eigenpairs { values, vectors: mut factor } =
            if side == GramSide::Rows { convert_to_axes(data, pairs, false)? } else { pairs };
        values
            .iter()
            .enumerate()
            .for_each(|(row, value)| linalg::scale(factor.row_mut(row), value.sqrt()));
        Ok(Self { weights, statistics, factor, truncation_error_bound })
    }

    pub(super) fn to_solution(&self, settings: &Pca) -> Solution {
        let values: Vec<f64> = self.factor.iter_rows().map(|row| linalg::dot(row, row)).collect();
        let vectors = Matrix::from_fn(values.len(), self.column_count(), |i, j| {
            self.factor[(i, j)] / values[i].sqrt()
        });
        let scaler = settings.build_scaler(self.statistics.clone());
        let trace: f64 = scaler.compute_scatter_diagonal().iter().sum();
        let last = values[..settings.components.count_retained(&values, trace)].last();
        let error = last
            .map_or(0.0, |last| self.truncation_error_bound / (last + self.truncation_error_bound));
        Solution {
            scaler,
            remainder: (trace - values.iter().sum::<f64>()).max(0.0),
            pairs: Eigenpairs { values, vectors },
            row_count: self.weights.row_count(),
            report: FitReport { exact: false, ..FitReport::exact(SolverKind::Truncated, 1, error) },
            is_f32: false,
            centered_scatter: None,
        }
    }
}

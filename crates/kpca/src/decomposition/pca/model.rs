//! The fitted PCA model.

use faer::MatMut;

use super::rotation::RotatedComponents;
use super::solvers::Solution;
use super::verification::verify_model;
use super::{Pca, memory, probabilistic, rank};
use crate::backend::{PreparedAxes, Projection, get_backend};
use crate::data::{Affine, Input, Layout, Matrix, Output, Rows, dispatch_precision};
use crate::decomposition::flip_row_signs;
use crate::decomposition::{
    Components, Imputer, Spectrum, map_imputed, spectrum_accessors, with_imputed,
};
use crate::eigen::{estimate_roundoff, get_residual_tolerance};
use crate::error::Result;
use crate::linalg::{
    self, Accumulate, AlignedMatrix, all_finite, matmul_into, orthogonalize_against,
};
use crate::preprocessing::ScalerModel;
use crate::random::Random;
use crate::runtime::cuda::Array;
use crate::runtime::{PackedCache, Run, get_chunk_row_count};
use crate::scalar::Scalar;

/// The minimum number of rows in a task, which amortizes a thread's read of all the axes.
const MIN_TASK_ROW_COUNT: usize = 96;

/// A fitted [`Pca`].
#[derive(Clone, Debug)]
pub struct PcaModel {
    pub(crate) scaler: ScalerModel,
    /// The orthonormal principal axes (k x d), before any rotation.
    pub(crate) axes: Matrix,
    pub(crate) rotated: Option<Box<RotatedComponents>>,
    pub(crate) whiten: bool,
    pub(crate) noise_variance: f64,
    pub(crate) spectrum: Spectrum,
    pub(crate) imputer: Option<Imputer>,
    /// The correlations (k x d) of an uncentered fit whose means are too large to derive them.
    pub(crate) correlations: Option<Matrix>,
    pub(crate) packed_cache: PackedCache,
}

/// The axes in the input's units, followed by the mean as an axis whose score is always 1.
struct InputAxes<T> {
    block: AlignedMatrix<T>,
    max_abs: f64,
}

/// Returns the relative residual that rounding the products and the axes to the input's precision
/// causes, for the smallest of the `eigenvalues` above the rounding level.
fn compute_min_residual(eigenvalues: &[f64], is_f32: bool) -> f64 {
    let epsilon = if is_f32 { f32::EPSILON.into() } else { f64::EPSILON };
    let is_resolved = |value: &&f64| {
        get_residual_tolerance(is_f32) * **value > estimate_roundoff(eigenvalues[0], is_f32)
    };
    eigenvalues.iter().rfind(is_resolved).map_or(0.0, |value| epsilon * eigenvalues[0] / value)
}

/// Returns the factor that whitens scores of this `variance`, or 0 if they have none.
pub(crate) fn invert_deviation(variance: f64) -> f64 {
    if variance > 0.0 { variance.sqrt().recip() } else { 0.0 }
}

/// Returns each of `axes` times `get_factor` of its entry in `variances`.
fn scale_axes(axes: &Matrix, variances: Vec<f64>, get_factor: impl Fn(f64) -> f64) -> Matrix {
    let mut axes = axes.clone();
    for (row, variance) in variances.into_iter().enumerate() {
        linalg::scale(axes.row_mut(row), get_factor(variance));
    }
    axes
}

impl PcaModel {
    /// Builds the model of `solution`. `rows` are the training rows, if they are in memory.
    pub(super) fn new(settings: &Pca, solution: Solution, rows: Option<Rows<'_>>) -> Result<Self> {
        let Solution {
            scaler,
            mut pairs,
            mut remainder,
            row_count,
            mut report,
            is_f32,
            centered_scatter,
        } = solution;
        let max_count = row_count.min(scaler.columns());
        let solver_trace = pairs.values.iter().sum::<f64>() + remainder;
        rank::remove_null_components(&mut pairs, &mut remainder, &scaler, is_f32);
        let trace = pairs.values.iter().sum::<f64>() + remainder;
        let count = match settings.components {
            Components::Count(count) => count,
            Components::VarianceRatio(_) => {
                settings.components.count_retained(&pairs.values, trace).max(1)
            }
            Components::All | Components::Parallel => max_count,
            Components::Mle => {
                probabilistic::estimate_rank_mle(&pairs.values, row_count, scaler.columns())
            }
        };
        let discarded_sum = remainder + pairs.values.iter().skip(count).sum::<f64>();
        pairs.truncate(count);
        if pairs.values.len() < count {
            // Whole-number weights can stand for many more rows than the solver has allowed for.
            let bytes = memory::estimate_axes_bytes(
                count,
                scaler.columns(),
                get_backend().data_cost_model(),
            );
            memory::check_budget(bytes, Run::current().budget())?;
            let random_vectors =
                Random::new(0).uniform_matrix(count - pairs.values.len(), scaler.columns());
            let null_axes = orthogonalize_against(pairs.vectors.as_faer(), random_vectors)?;
            pairs.vectors.append(&null_axes);
            pairs.values.resize(count, 0.0);
        }
        flip_row_signs(&mut pairs.vectors, is_f32)?;
        verify_model(&pairs, solver_trace, &scaler, is_f32)?;
        if report.exact {
            report.residual = report.residual.max(compute_min_residual(&pairs.values, is_f32));
            report.error_estimate = report.residual;
        }
        let spectrum = Spectrum {
            is_centered: settings.is_centered,
            ..Spectrum::new(pairs.values, trace, row_count, report)
        };
        let noise_variance = if count < max_count {
            discarded_sum / (max_count - count) as f64 / spectrum.degrees_of_freedom()
        } else {
            0.0
        };
        let (axes, whiten) = (pairs.vectors, settings.whiten);
        let mut model = Self {
            scaler,
            axes,
            rotated: None,
            whiten,
            noise_variance,
            spectrum,
            imputer: None,
            correlations: None,
            packed_cache: PackedCache::default(),
        };
        if let Some(method) = settings.rotation {
            model = model.rotate(method, is_f32)?;
        }
        model.store_correlations(centered_scatter, rows)?;
        Ok(model)
    }

    spectrum_accessors!();

    pub(crate) fn spectrum(&self) -> &Spectrum {
        &self.spectrum
    }

    /// Returns the spectrum, and the matrices that have a row for each component, for Kernel PCA to
    /// apply its conventions to.
    pub(crate) fn parts_mut(&mut self) -> (impl Iterator<Item = &mut Matrix>, &mut Spectrum) {
        self.packed_cache = PackedCache::default();
        (std::iter::once(&mut self.axes).chain(&mut self.correlations), &mut self.spectrum)
    }

    /// Returns the explained variance ratios of the principal components, before any rotation.
    pub fn unrotated_variance_ratio(&self) -> Vec<f64> {
        self.spectrum.get_principal_ratios()
    }

    /// Returns the number of input columns.
    pub fn columns(&self) -> usize {
        self.scaler.columns()
    }

    /// Returns the unit axes (k x d), which are scikit-learn's `components_`. They are orthogonal
    /// unless they are rotated.
    pub fn axes(&self) -> &Matrix {
        self.rotated.as_ref().map_or(&self.axes, |rotated| &rotated.axes)
    }

    /// Returns the axes times the standard deviations of their components.
    pub fn loadings(&self) -> Matrix {
        scale_axes(self.axes(), self.explained_variance(), f64::sqrt)
    }

    /// Returns the rows (k x d) whose inner products with a centered and scaled row are its scores.
    /// They are the axes, unless the model whitens or is rotated.
    pub fn score_axes(&self) -> Matrix {
        match &self.rotated {
            Some(rotated) => rotated.score_axes.clone(),
            None if self.whiten => self.get_scaled_axes(invert_deviation),
            None => self.axes.clone(),
        }
    }

    /// Returns the square roots of the eigenvalues.
    pub fn singular_values(&self) -> Vec<f64> {
        self.eigenvalues().iter().map(|value| value.sqrt()).collect()
    }

    /// Returns the point that is subtracted from each row: the column means, or zeros if the model
    /// is uncentered.
    pub fn mean(&self) -> &[f64] {
        &self.affine().shift
    }

    /// Returns each input column's population variance (`ddof = 0`).
    pub fn column_variance(&self) -> Vec<f64> {
        self.scaler.variance()
    }

    /// Returns the scaler, if the model was fitted with standardization.
    pub fn scaler(&self) -> Option<&ScalerModel> {
        self.scaler.scales().then_some(&self.scaler)
    }

    /// Returns whether scores are scaled to variance 1.
    pub fn whitens(&self) -> bool {
        self.whiten
    }

    /// Returns the mean variance of the discarded components.
    pub fn noise_variance(&self) -> f64 {
        self.noise_variance
    }

    /// Returns the map that centers and scales input rows.
    pub(crate) fn affine(&self) -> &Affine {
        self.scaler.affine()
    }

    /// Returns each principal axis times `get_factor` of its variance, before any rotation.
    pub(crate) fn get_scaled_axes(&self, get_factor: impl Fn(f64) -> f64) -> Matrix {
        scale_axes(&self.axes, self.spectrum.get_principal_variances(), get_factor)
    }

    /// Returns the scores (n x k) of `x` (n x d).
    pub fn transform<I: Input>(&self, x: I) -> Result<Matrix<I::Scalar>> {
        self.compute_scores(x.as_rows(), I::Scalar::IS_F32).map(Output::into_matrix)
    }

    pub(crate) fn compute_scores(&self, rows: Rows<'_>, use_f32: bool) -> Result<Output> {
        rows.check_feature_count(self.columns())?;
        map_imputed(self.imputer(), rows, self.components(), |rows| {
            rows.run_on_device(!rows.is_sparse(), || {
                self.prepare_axes().compute_scores(rows, use_f32)
            })
        })
    }

    /// Writes the scores of `rows` to `target`, in a GPU's memory.
    pub(crate) fn write_scores(&self, rows: Rows<'_>, target: &Array) -> Result<()> {
        rows.check_feature_count(self.columns())?;
        with_imputed(self.imputer(), rows, |rows| {
            rows.run_on_device(!rows.is_sparse(), || self.prepare_axes().write_scores(rows, target))
        })
    }

    fn prepare_axes(&self) -> Box<dyn PreparedAxes + '_> {
        let projection = Projection {
            centering: self.scaler.centering(),
            axes: self.rotated.as_ref().map_or(&self.axes, |rotated| &rotated.score_axes),
            score_factors: (self.whiten && self.rotated.is_none())
                .then(|| self.explained_variance().into_iter().map(invert_deviation).collect()),
            // A direction with no variance is arbitrary, and so is not part of the subspace.
            basis: self.axes.as_faer().subrows(0, self.spectrum.get_rank()),
        };
        get_backend().prepare_axes(projection, &self.packed_cache)
    }

    /// Returns the points of the fitted subspace (n x d, in the input's units) that have these
    /// `scores` (n x k).
    pub fn inverse_transform<I: Input>(&self, scores: I) -> Result<Matrix<I::Scalar>> {
        self.reconstruct(scores.as_rows(), I::Scalar::IS_F32).map(Output::into_matrix)
    }

    pub(crate) fn reconstruct(&self, scores: Rows<'_>, use_f32: bool) -> Result<Output> {
        self.spectrum.check_scores(scores)?;
        dispatch_precision!(use_f32, |T| self.reconstruct_as::<T>(scores))
    }

    fn reconstruct_as<T: Scalar>(&self, scores: Rows<'_>) -> Result<Matrix<T>> {
        let (row_count, count, column_count) = (scores.rows(), self.components(), self.columns());
        let (input_axes, identity) = (
            self.packed_cache.get_or_insert_with(|| self.build_input_axes())?,
            Affine::identity(count),
        );
        let run = Run::current();
        // The rows are divided equally among the threads. Too few rows form one product, which is
        // parallelized over its columns.
        let max_task_count = row_count / get_chunk_row_count(column_count).max(MIN_TASK_ROW_COUNT);
        let thread_count = run.get_thread_count_for(max_task_count);
        let task_row_count = match max_task_count / thread_count {
            0 => row_count.max(1),
            tasks_per_thread => row_count.div_ceil(tasks_per_thread * thread_count),
        };
        run.fill_rows(row_count, column_count, task_row_count, |row_range, out: &mut [T]| {
            let ones = vec![T::from_f64(1.0); row_range.len() * (count + 1)];
            let mut block = Matrix::new(ones, row_range.len(), count + 1)?;
            scores.read(
                row_range,
                0..count,
                &identity,
                block.as_mut_slice(),
                Layout::RowMajor(count + 1),
            );
            let reconstructed = MatMut::from_row_major_slice_mut(out, block.rows(), column_count);
            matmul_into(
                reconstructed,
                Accumulate::Replace,
                block.as_faer(),
                input_axes.block.view(),
            )?;
            // A bound from the k scores nearly always excludes overflow without a scan of the d
            // results.
            let absolute_sum: f64 = block.as_slice().iter().map(|score| score.to_f64().abs()).sum();
            if all_finite(&[T::from_f64(2.0 * absolute_sum * input_axes.max_abs)])
                || all_finite(out)
            {
                Ok(())
            } else {
                Err(scores.diagnose_non_finite("a reconstructed row"))
            }
        })
    }

    fn build_input_axes<T: Scalar>(&self) -> Result<InputAxes<T>> {
        let mut axes = if self.whiten { self.loadings() } else { self.axes().clone() };
        for axis in axes.as_mut_slice().chunks_exact_mut(self.columns()) {
            axis.iter_mut().zip(&self.affine().factor).for_each(|(value, factor)| *value /= factor);
        }
        axes.append(&Matrix::new(self.mean().to_vec(), 1, self.columns())?);
        let block = AlignedMatrix::copy_of(axes.as_faer(), self.columns())?;
        Ok(InputAxes { block, max_abs: linalg::max_abs(axes.as_slice()) })
    }

    /// Returns each row's squared distance from the fitted subspace, after any standardization.
    pub fn reconstruction_error(&self, x: impl Input) -> Result<Vec<f64>> {
        self.compute_reconstruction_errors(x.as_rows())
    }

    pub(crate) fn compute_reconstruction_errors(&self, rows: Rows<'_>) -> Result<Vec<f64>> {
        rows.check_feature_count(self.columns())?;
        self.check_orthonormal("the distance from the subspace")?;
        map_imputed(self.imputer(), rows, 1, |rows| {
            rows.run_on_device(!rows.is_sparse(), || {
                self.prepare_axes().compute_reconstruction_errors(rows)
            })
        })
    }
}

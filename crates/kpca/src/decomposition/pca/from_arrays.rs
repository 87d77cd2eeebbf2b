//! A PCA model that is built from arrays, or whose arrays are replaced.

use super::PcaModel;
use crate::data::{Matrix, check_matrix, check_nonnegative};
use crate::decomposition::{Spectrum, are_zeros_last};
use crate::error::{Error, Result};
use crate::linalg::{add_scaled_squares, is_orthonormal};
use crate::preprocessing::{ScalerModel, StandardScaler};
use crate::report::{FitReport, SolverKind};
use crate::runtime::PackedCache;

/// The relative error of a value that was rounded to f32 and then multiplied by a rounded factor.
const MAX_ROUNDING: f64 = 2.0 * f32::EPSILON as f64;

/// A cache entry: whether the axes with variance are orthonormal and precede the others.
struct HasOrthonormalBasis(bool);

fn create_empty_report() -> FitReport {
    FitReport::exact(SolverKind::Unknown, 0, f64::NAN)
}

impl PcaModel {
    /// Creates a model from its `axes` (k x d), the `mean` (d) of `row_count` training rows, and
    /// the `variances` (k) of their scores. It has no noise variance, and its total variance is NaN.
    ///
    /// The axes may be any vectors. Unless they are orthonormal,
    /// [`reconstruction_error`](Self::reconstruction_error), [`denoise`](Self::denoise),
    /// [`precision`](Self::precision) and [`score_samples`](Self::score_samples) fail.
    ///
    /// ```
    /// use kpca::{Matrix, PcaModel};
    ///
    /// let model = PcaModel::from_axes(Matrix::new(vec![0.0, 1.0], 1, 2)?, &[5.0, 1.0], &[4.0], 100)?;
    /// let x = Matrix::new(vec![8.0, 7.0], 1, 2)?;
    /// assert_eq!(model.transform(&x)?.as_slice(), [6.0]);
    /// assert_eq!(model.with_whitening(true).transform(&x)?.as_slice(), [3.0]);
    /// # Ok::<(), kpca::Error>(())
    /// ```
    pub fn from_axes(
        axes: Matrix,
        mean: &[f64],
        variances: &[f64],
        row_count: usize,
    ) -> Result<Self> {
        check_matrix("components_", &axes, mean.len())?;
        check_nonnegative("explained_variance_", variances, axes.rows())?;
        if row_count == 0 {
            return Err(Error::parameter("n_samples_", "must be positive"));
        }
        let spectrum = Spectrum::new(Vec::new(), f64::NAN, row_count, create_empty_report());
        // Each column has the variance that the components give it.
        let mut column_variances = vec![0.0; mean.len()];
        for (axis, variance) in axes.iter_rows().zip(variances) {
            let factor = variance * spectrum.degrees_of_freedom() / row_count as f64;
            add_scaled_squares(&mut column_variances, factor, axis);
        }
        let (settings, counts) =
            (StandardScaler::new().with_std(false), vec![row_count as f64; mean.len()]);
        let empty = Self {
            scaler: ScalerModel::from_statistics(settings, mean, &column_variances, &counts)?,
            axes: Matrix::zeros(0, mean.len())?,
            rotated: None,
            imputer: None,
            correlations: None,
            whiten: false,
            noise_variance: 0.0,
            spectrum,
            packed_cache: PackedCache::default(),
        };
        empty.with_axes(axes, variances)
    }

    /// Replaces the `axes` (k x d) and their `variances` (k), as [`from_axes`](Self::from_axes)
    /// takes them. k may change. Unless they are the fitted components, negated, reordered or
    /// dropped, the report then names no solver, and the model has no correlations. The components
    /// of a rotated model can only be negated and reordered.
    pub fn with_axes(mut self, axes: Matrix, variances: &[f64]) -> Result<Self> {
        check_matrix("components_", &axes, self.columns())?;
        let divisor = self.spectrum.degrees_of_freedom();
        let eigenvalues: Vec<f64> = variances.iter().map(|variance| variance * divisor).collect();
        check_nonnegative("explained_variance_", variances, axes.rows())?;
        check_nonnegative("explained_variance_", &eigenvalues, axes.rows())?;
        let sources = self.find_source_components(&axes, variances);
        self.correlations = self.correlations.zip(sources.as_ref()).map(|(old, sources)| {
            Matrix::from_fn(sources.len(), old.columns(), |i, j| {
                sources[i].1 * old[(sources[i].0, j)]
            })
        });
        if let Some(rotated) = self.rotated.take() {
            let count = self.components();
            let Some(sources) = sources.filter(|sources| sources.len() == count) else {
                let problem = "of a rotated model can only be negated, or reordered together with explained_variance_";
                return Err(Error::parameter("components_", problem));
            };
            let get_entry = |i: usize, j| sources[i].1 * rotated.matrix[(sources[i].0, j)];
            (self.spectrum.rotated_eigenvalues, self.packed_cache) = Default::default();
            return self.apply_rotation(rotated.method, Matrix::from_fn(count, count, get_entry));
        }
        (self.axes, self.spectrum.eigenvalues) = (axes, eigenvalues);
        self.packed_cache = PackedCache::default();
        if sources.is_none() {
            self.spectrum.report = create_empty_report();
        }
        Ok(self)
    }

    /// Returns the index and the sign of the distinct component that equals each of `axes` and
    /// `variances`, if each has one and the variances of zero are last.
    fn find_source_components(
        &self,
        axes: &Matrix,
        variances: &[f64],
    ) -> Option<Vec<(usize, f64)>> {
        let mut unused: Vec<_> = self.explained_variance().into_iter().enumerate().collect();
        let find_source = |(axis, variance): (&[f64], &f64)| {
            let (position, sign) =
                unused.iter().enumerate().find_map(|(position, &(index, old))| {
                    let pairs = || axis.iter().zip(self.axes().row(index));
                    let is_equal = |sign: &f64| {
                        (variance - old).abs() <= MAX_ROUNDING * old
                            && pairs().all(|(new, old)| (new - sign * old).abs() <= MAX_ROUNDING)
                    };
                    [1.0, -1.0].into_iter().find(is_equal).map(|sign| (position, sign))
                })?;
            Some((unused.remove(position).0, sign))
        };
        let sources = axes.iter_rows().zip(variances).map(find_source).collect::<Option<_>>();
        sources.filter(|_| are_zeros_last(variances))
    }

    /// Replaces the `mean` (d) that is subtracted from each row. The mean of any imputer moves by the
    /// same difference, so that rows which move with it keep their scores.
    pub fn with_mean(mut self, mean: &[f64]) -> Result<Self> {
        if !self.scaler.centers() {
            (self.spectrum.is_centered, self.spectrum.report) = (true, create_empty_report());
            self.correlations = None;
        }
        let scaler = self.scaler.with_mean(mean)?;
        if let Some(imputer) = &mut self.imputer {
            let differences =
                mean.iter().zip(&self.scaler.affine().shift).map(|(new, old)| new - old);
            imputer
                .affine
                .shift
                .iter_mut()
                .zip(differences)
                .for_each(|(it, difference)| *it += difference);
        }
        Ok(Self { scaler, packed_cache: PackedCache::default(), ..self })
    }

    /// Replaces the variance of the directions outside the subspace.
    pub fn with_noise_variance(self, noise_variance: f64) -> Result<Self> {
        check_nonnegative("noise_variance_", &[noise_variance], 1)?;
        Ok(Self { noise_variance, ..self })
    }

    /// Sets whether each score is divided by its standard deviation.
    pub fn with_whitening(self, whiten: bool) -> Self {
        Self { whiten, packed_cache: PackedCache::default(), ..self }
    }

    /// Returns whether the axes are known to be eigenvectors of the training rows' scatter matrix.
    pub(crate) fn has_solver_axes(&self) -> bool {
        self.report().solver != SolverKind::Unknown
    }

    /// Fails if the axes are not from a solver and are not orthonormal, as `result` needs them.
    pub(crate) fn check_orthonormal(&self, result: &str) -> Result<()> {
        let check = || {
            let basis = self.axes.as_faer().subrows(0, self.spectrum.get_rank());
            let is_sorted = are_zeros_last(&self.spectrum.eigenvalues);
            Ok(HasOrthonormalBasis(is_sorted && is_orthonormal(basis)?))
        };
        if self.has_solver_axes() || self.packed_cache.get_or_insert_with(check)?.0 {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "{result} needs components_ with orthonormal rows, of which those with an explained_variance_ of 0 are last"
        )))
    }
}

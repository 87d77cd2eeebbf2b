//! Pre-images: the inverse transform from scores to rows.
//!
//! Scores `z` define the point `P = mean + Σ z[j] v[j]` of feature space. For the linear kernel
//! that is a row. For the others it is seldom the image of any row, and the pre-image is the row
//! whose image is nearest: [`fixed_point`] finds it by iteration, [`distance`] interpolates the
//! training rows nearest to `P`, and [`learned`] regresses it on the scores.

mod cosine;
mod distance;
mod fixed_point;
mod learned;
mod minimizer;

use std::fmt;
use std::str::FromStr;

pub(crate) use cosine::compute_cosine_axes;
pub use learned::kernel_ridge;
use serde::{Deserialize, Serialize};

use crate::data::{Input, Matrix, Output, Rows, dispatch_precision};
use crate::decomposition::kernel_pca::{ExpansionModel, KernelPcaModel, Representation};
use crate::decomposition::pca::PcaModel;
use crate::decomposition::{Reduction, map_imputed};
use crate::error::{Error, Result};
use crate::kernel::KernelType;
use crate::linalg::{all_finite, max_abs};
use crate::report::Warning;
use crate::runtime::{Run, chunk_ranges};
use crate::scalar::Scalar;

/// The number of scores and coordinates in one chunk.
const CHUNK_VALUES: usize = 1 << 21;

/// Score differences below this fraction of the first component's standard deviation are rounding
/// error.
const SCORE_TOLERANCE: f64 = 1e-13;

/// The method of the inverse transform. PCA and the linear kernel always invert exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PreImage {
    /// The regression from [`KernelPcaModel::learn_inverse`] if the model has one, else the fixed
    /// point where it applies. For other kernels, `inverse_transform` uses `Learned` and `denoise`
    /// uses `Distance`, since with many components the regression would reproduce the noise.
    #[default]
    Auto,
    /// The iteration of Mika et al. (1999), for the RBF, cosine and positive polynomial kernels.
    FixedPoint,
    /// Kwok and Tsang's (2004) method, from the distances to the nearest training rows.
    Distance,
    /// Kernel ridge regression of the training rows on their scores. Unless the model has the map
    /// from [`KernelPcaModel::learn_inverse`], one is tuned and fitted on first use.
    Learned,
}

impl fmt::Display for PreImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for PreImage {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        let methods = [Self::Auto, Self::FixedPoint, Self::Distance, Self::Learned];
        Error::parse_choice("preimage", &name.replace('-', "_"), &methods)
    }
}

/// The result of an inverse transform.
#[derive(Clone, Debug)]
pub struct PreImages<T = f64> {
    /// The pre-images, `[row_count, column_count]`, in the units of the model's input. All are
    /// finite.
    pub rows: Matrix<T>,
    /// The ascending indices of the rows that hold only the best point found: the iteration did not
    /// converge, or the row to be denoised has a kernel value of zero with every training row.
    pub unconverged: Vec<usize>,
}

impl<T: Scalar> PreImages<T> {
    fn from_converged(rows: Matrix<T>) -> Self {
        Self { rows, unconverged: Vec::new() }
    }

    /// The warning for unconverged rows, if there are any.
    pub fn warning(&self) -> Option<Warning> {
        let (count, rows) = (self.unconverged.len(), self.rows.rows());
        (count > 0).then_some(Warning::PreImagesUnconverged { count, rows })
    }
}

/// The input of an inverse transform.
#[derive(Clone, Copy)]
pub(crate) enum PreimageInput<'a> {
    Scores(Rows<'a>),
    /// Rows to project on this many leading components. They are also the initial points.
    Noisy(Rows<'a>, usize),
}

/// [`PreImages`] in either scalar type.
type UntypedPreImages = (Output, Vec<usize>);

fn into_typed<T: Scalar>((rows, unconverged): UntypedPreImages) -> PreImages<T> {
    PreImages { rows: rows.into_matrix(), unconverged }
}

macro_rules! pre_image_methods {
    ($($model:ty),*) => {$(
        impl $model {
            /// The rows whose images in feature space are nearest to the points with these scores.
            pub fn inverse_transform<I: Input>(
                &self,
                scores: I,
                method: PreImage,
            ) -> Result<PreImages<I::Scalar>> {
                self.compute_preimages(PreimageInput::Scores(scores.as_rows()), method, I::Scalar::IS_F32).map(into_typed)
            }

            /// Projects rows on the components and returns the pre-images, with the rows as initial
            /// points.
            ///
            /// ```
            /// use kpca::{Kernel, KernelPca, Matrix, PreImage, datasets};
            ///
            /// let circles = datasets::circles(400, 0)?.rows;
            /// let model = KernelPca::new(Kernel::rbf(2.0)).components(8).fit(&circles)?;
            /// let denoised = model.denoise(Matrix::new(vec![1.3_f64, 0.0], 1, 2)?, PreImage::Auto)?;
            /// assert!(denoised.unconverged.is_empty());
            /// assert!((denoised.rows[(0, 0)] - 1.0).abs() < 0.15, "the row is near the outer ring");
            /// # Ok::<(), kpca::Error>(())
            /// ```
            pub fn denoise<I: Input>(&self, x: I, method: PreImage) -> Result<PreImages<I::Scalar>> {
                let source = PreimageInput::Noisy(x.as_rows(), self.components());
                self.compute_preimages(source, method, I::Scalar::IS_F32).map(into_typed)
            }
        }
    )*};
}

pre_image_methods!(Reduction, KernelPcaModel);

impl Reduction {
    pub(crate) fn compute_preimages(
        &self,
        source: PreimageInput<'_>,
        method: PreImage,
        is_f32: bool,
    ) -> Result<UntypedPreImages> {
        match self {
            Self::Pca(model) => Ok((model.compute_preimages(source, is_f32)?, Vec::new())),
            Self::Kernel(model) => model.compute_preimages(source, method, is_f32),
        }
    }
}

impl PcaModel {
    /// The nearest rows in the fitted subspace, in the input's units.
    pub fn denoise<I: Input>(&self, x: I) -> Result<Matrix<I::Scalar>> {
        let source = PreimageInput::Noisy(x.as_rows(), self.components());
        self.compute_preimages(source, I::Scalar::IS_F32).map(Output::into_matrix)
    }

    fn compute_preimages(&self, source: PreimageInput<'_>, is_f32: bool) -> Result<Output> {
        match source {
            PreimageInput::Scores(scores) => self.reconstruct(scores, is_f32),
            PreimageInput::Noisy(rows, component_count) => {
                self.check_orthonormal("denoising")?;
                // An axis with zero variance is arbitrary, and so is excluded from the subspace.
                let component_count =
                    component_count.min(self.eigenvalues().partition_point(|value| *value > 0.0));
                let mut scores = self.transform(rows)?;
                (0..scores.rows()).for_each(|row| scores.row_mut(row)[component_count..].fill(0.0));
                self.reconstruct(scores.as_rows(), is_f32)
            }
        }
    }
}

impl KernelPcaModel {
    fn compute_preimages(
        &self,
        source: PreimageInput<'_>,
        method: PreImage,
        is_f32: bool,
    ) -> Result<UntypedPreImages> {
        let expansion = match &self.representation {
            Representation::Linear { pca, .. } => {
                return Ok((pca.compute_preimages(source, is_f32)?, Vec::new()));
            }
            Representation::Expansion(expansion) => expansion,
            Representation::Precomputed { .. } => return Err(create_precomputed_error()),
        };
        let solve = |source: PreimageInput<'_>| {
            let mut unconverged = Vec::new();
            let rows = dispatch_precision!(is_f32, |T| solve_in_chunks::<T>(
                expansion,
                source,
                method,
                &mut unconverged
            ))?;
            Ok((rows, unconverged))
        };
        let PreimageInput::Noisy(rows, count) = source else { return solve(source) };
        map_imputed(self.imputer(), rows, self.columns(), |it| {
            solve(PreimageInput::Noisy(it, count))
        })
    }
}

fn create_precomputed_error() -> Error {
    Error::Unsupported(
        "a precomputed kernel has no input space to map back to; fit the rows with a built-in kernel"
            .into(),
    )
}

/// A [`PreImage`] method, resolved for one model.
enum PreimageSolver<'a> {
    FixedPoint(Box<fixed_point::FixedPointSolver<'a>>),
    Cosine,
    Distance,
    Learned,
}

impl<'a> PreimageSolver<'a> {
    fn select(
        expansion: &'a ExpansionModel,
        source: PreimageInput<'_>,
        method: PreImage,
    ) -> Result<Self> {
        let kernel = &expansion.projection.fitted_kernel.kernel;
        let has_fixed_point = matches!(kernel.kernel_type(), KernelType::Rbf | KernelType::Poly)
            && kernel.is_positive();
        Ok(match method {
            PreImage::Auto if expansion.preimage_state.ridge.is_some() => Self::Learned,
            PreImage::Learned => Self::Learned,
            PreImage::Distance => Self::Distance,
            // A constant kernel has no gradient.
            _ if expansion.spectrum.trace <= 0.0 => Self::Distance,
            _ if has_fixed_point => {
                Self::FixedPoint(Box::new(fixed_point::FixedPointSolver::new(expansion)?))
            }
            _ if kernel.kernel_type() == KernelType::Cosine => Self::Cosine,
            PreImage::Auto if matches!(source, PreimageInput::Noisy(..)) => Self::Distance,
            PreImage::Auto => Self::Learned,
            PreImage::FixedPoint => {
                let problem = format!(
                    "\"fixed_point\" needs a smooth, positive kernel (rbf, cosine, or poly of whole \
                     degree with coef0 >= 0), which this {} kernel is not; use \"auto\", \
                     \"distance\" or \"learned\"",
                    kernel.kernel_type()
                );
                return Err(Error::parameter("preimage", problem));
            }
        })
    }

    /// Returns the pre-images of `scores`, which may hold only the leading components.
    fn solve(
        &self,
        expansion: &ExpansionModel,
        scores: &Matrix,
        noisy: Option<Rows<'_>>,
    ) -> Result<PreImages> {
        match self {
            Self::FixedPoint(solver) => solver.compute_preimages(scores, noisy),
            Self::Cosine => {
                cosine::compute_preimages(expansion, scores, noisy).map(PreImages::from_converged)
            }
            Self::Distance => {
                distance::compute_preimages(expansion, scores).map(PreImages::from_converged)
            }
            Self::Learned => {
                learned::compute_preimages(expansion, scores).map(PreImages::from_converged)
            }
        }
    }
}

fn solve_in_chunks<T: Scalar>(
    expansion: &ExpansionModel,
    source: PreimageInput<'_>,
    method: PreImage,
    unconverged: &mut Vec<usize>,
) -> Result<Matrix<T>> {
    let (run, fitted_kernel) = (Run::current(), &expansion.projection.fitted_kernel);
    let input = match source {
        PreimageInput::Scores(scores) => {
            expansion.spectrum.check_scores(scores)?;
            scores.check_finite().map(|()| scores)?
        }
        PreimageInput::Noisy(rows, _) => fitted_kernel.check_rows(rows).map(|()| rows)?,
    };
    let (solver, columns) =
        (PreimageSolver::select(expansion, source, method)?, fitted_kernel.feature_count());
    // The chi2 kernel's input space holds no negative values.
    let lower_bound =
        if fitted_kernel.kernel_type() == KernelType::Chi2 { 0.0 } else { f64::NEG_INFINITY };
    let chunk_row_count =
        (CHUNK_VALUES / (columns + expansion.spectrum.eigenvalues.len())).max(512);
    let mut result = Matrix::<T>::zeros(input.rows(), columns)?;
    let chunks = chunk_ranges(0..input.rows(), chunk_row_count)
        .zip(result.as_mut_slice().chunks_mut(chunk_row_count * columns));
    for (range, out) in chunks {
        let [from, to] = [range.start, range.end].map(|row| row as f64 / input.rows() as f64);
        let chunk = input.slice(range.clone());
        let preimages = run.with_progress_range(from, to).enter(|| match source {
            PreimageInput::Scores(_) => solver.solve(expansion, &chunk.to_matrix()?, None),
            PreimageInput::Noisy(_, 0) => {
                solver.solve(expansion, &Matrix::zeros(chunk.rows(), 0)?, Some(chunk))
            }
            PreimageInput::Noisy(_, component_count) => {
                let scores = expansion.projection.evaluate(chunk, component_count)?;
                let mut preimages = solver.solve(expansion, &scores, Some(chunk))?;
                preimages.unconverged.extend(find_unsupported_rows(expansion, &scores));
                preimages.unconverged.sort_unstable();
                preimages.unconverged.dedup();
                Ok(preimages)
            }
        })?;
        for (out, &value) in out.iter_mut().zip(preimages.rows.as_slice()) {
            *out = T::from_f64(if value < lower_bound { lower_bound } else { value });
        }
        if !all_finite(out) {
            return Err(Error::overflow("a pre-image"));
        }
        unconverged.extend(preimages.unconverged.iter().map(|row| range.start + row));
    }
    Ok(result)
}

/// Returns the rows whose scores equal those of an infinitely distant row, and so do not locate it.
fn find_unsupported_rows(expansion: &ExpansionModel, scores: &Matrix) -> Vec<usize> {
    let Some(asymptotic_scores) = expansion.compute_asymptotic_sums() else { return Vec::new() };
    let tolerance = SCORE_TOLERANCE
        * (max_abs(&expansion.spectrum.eigenvalues) / expansion.spectrum.row_count as f64).sqrt();
    let is_asymptotic = |&row: &usize| {
        scores.row(row).iter().zip(&asymptotic_scores).all(|(a, b)| (a - b).abs() < tolerance)
    };
    (0..scores.rows()).filter(is_asymptotic).collect()
}

/// Returns the expansion coefficients, `[row_count, basis_row_count]`, of the points in feature
/// space that have these leading `scores`.
fn compute_coefficients(
    expansion: &ExpansionModel,
    scores: faer::MatRef<'_, f64>,
) -> Result<Matrix> {
    let dual_coefficients = expansion.projection.dual_coefficients();
    let mut coefficients =
        crate::linalg::matmul(scores, dual_coefficients.as_faer().subrows(0, scores.ncols()))?;
    let mean = dual_coefficients.row(dual_coefficients.rows() - 1);
    (0..scores.nrows())
        .for_each(|row| crate::linalg::add_scaled(coefficients.row_mut(row), 1.0, mean));
    Ok(coefficients)
}

//! A kernel with a numeric gamma and the shifts that keep its values accurate.

use std::borrow::Cow;
use std::f64::consts::LOG2_E;

use serde::{Deserialize, Serialize};

use super::{Kernel, KernelType};
use crate::data::{Affine, Rows};
use crate::error::{Error, Result};
use crate::linalg::{dot, max_abs, norm, scale};

/// The parameters that map two rows to a kernel value.
///
/// The values can differ from those of `kernel` by terms that depend on one row only, which
/// centering removes. Subtracting such terms early avoids cancellation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FittedKernel {
    pub kernel: Kernel,
    /// Maps input rows to coordinates in which gamma is 1, with base 2 for exponentials.
    pub affine: Affine,
    /// The vector that the cosine kernel subtracts from each unit row, or empty.
    pub reference_direction: Vec<f64>,
    /// Whether a distance-based kernel is evaluated as `k - 1`.
    pub use_expm1: bool,
    /// The input row whose feature vector the polynomial kernel subtracts from all others, or empty.
    pub reference_point: Vec<f64>,
}

impl FittedKernel {
    /// Applies `kernel`, whose gamma is a number, to rows that are first mapped by `affine`.
    pub fn new(kernel: &Kernel, affine: Affine) -> Self {
        // Folding gamma into the coordinates keeps them near 1, and so within the range of f32.
        let gamma = kernel.gamma().unwrap_or(1.0);
        let affine = affine.scaled(match kernel.kernel_type {
            KernelType::Rbf => (gamma * LOG2_E).sqrt(),
            KernelType::Laplacian | KernelType::Chi2 => gamma * LOG2_E,
            _ => gamma.sqrt(),
        });
        Self::with_unit_gamma(kernel.clone(), affine)
    }

    /// Applies `kernel` to coordinates that already include gamma.
    pub fn with_unit_gamma(kernel: Kernel, affine: Affine) -> Self {
        let (reference_direction, reference_point) = Default::default();
        Self { kernel, affine, reference_direction, use_expm1: false, reference_point }
    }

    pub fn kernel_type(&self) -> KernelType {
        self.kernel.kernel_type
    }

    pub fn feature_count(&self) -> usize {
        self.affine.shift.len()
    }

    /// Returns the coordinates of one input row.
    pub fn compute_coordinates(&self, row: &[f64]) -> Vec<f64> {
        row.iter().enumerate().map(|(column, &value)| self.affine.apply(column, value)).collect()
    }

    /// Returns the map from input rows to their coordinates minus those of the input row `origin`.
    pub fn get_affine_from(&self, origin: &[f64]) -> Affine {
        Affine { shift: origin.to_vec(), factor: self.affine.factor.clone() }
    }

    /// Returns the map from input rows to the vectors that kernel values are computed from.
    pub fn get_row_affine(&self) -> Cow<'_, Affine> {
        match self.reference_point.is_empty() {
            true => Cow::Borrowed(&self.affine),
            false => Cow::Owned(self.get_affine_from(&self.reference_point)),
        }
    }

    /// Returns the coordinates `m` of the reference point, if there is one, and `m·m + coef0`.
    pub fn get_reference(&self) -> Option<(Vec<f64>, f64)> {
        (!self.reference_point.is_empty()).then(|| {
            let point = self.compute_coordinates(&self.reference_point);
            let base = dot(&point, &point) + self.kernel.coef0();
            (point, base)
        })
    }

    /// Returns `k(x, x)` if it is the same for all rows.
    pub fn get_constant_diagonal(&self) -> Option<f64> {
        self.kernel_type().is_distance_based().then(|| f64::from(!self.use_expm1))
    }

    /// Fails if `rows` has the wrong column count or a value outside the kernel's domain.
    pub fn check_rows(&self, rows: Rows<'_>) -> Result<()> {
        rows.check_feature_count(self.feature_count())?;
        rows.check_finite()?;
        self.kernel.check_domain(rows)
    }
}

impl Kernel {
    /// Fails if the chi2 kernel would receive a finite negative value.
    pub(crate) fn check_domain(&self, rows: Rows<'_>) -> Result<()> {
        let find_negative = || rows.find(|value| value < 0.0 && value.is_finite());
        match (self.kernel_type == KernelType::Chi2).then(find_negative).flatten() {
            Some((row, column, _)) => Err(Error::Negative { row, column }),
            None => Ok(()),
        }
    }
}

/// Scales `row` to unit norm without overflow or underflow. A row of zeros is unchanged.
pub(crate) fn normalize_row(row: &mut [f64]) {
    let largest = max_abs(row);
    if largest > 0.0 {
        scale(row, largest.max(f64::MIN_POSITIVE).recip());
        scale(row, norm(row).recip());
    }
}

//! Pivot rows, and the features `f(x) = L⁻¹ k(pivots, x)` that they define.

use std::sync::Arc;

use faer::MatRef;
use serde::{Deserialize, Serialize};

use crate::backend::{FeatureMap, FeatureProducts, FeatureSums, ResidualSelection, get_backend};
use crate::data::{Matrix, OwnedData, Rows};
use crate::error::Result;
use crate::kernel::FittedKernel;
use crate::linalg::matmul;
use crate::runtime::PackedCache;

/// With `K(pivots, pivots) = L Lᵀ`, `f(x)·f(y)` is the part of `k(x, y)` that the pivots explain.
#[derive(Serialize, Deserialize)]
pub(crate) struct NystromBasis {
    pub kernel: FittedKernel,
    pub pivots: OwnedData,
    /// `L⁻¹`, `[m, m]`
    pub inverse: Matrix,
    #[serde(skip)]
    packed_cache: PackedCache,
}

impl NystromBasis {
    pub(super) fn new(kernel: &FittedKernel, pivots: OwnedData, inverse: Matrix) -> Self {
        Self { kernel: kernel.clone(), pivots, inverse, packed_cache: PackedCache::default() }
    }

    pub fn rank(&self) -> usize {
        self.inverse.rows()
    }

    /// Returns the basis of the first `rank` pivots.
    pub fn truncate(&self, rank: usize) -> Result<Self> {
        let rank = rank.min(self.rank());
        let pivots = OwnedData::copy_of(self.pivots.as_rows().slice(0..rank))?;
        Ok(Self::new(
            &self.kernel,
            pivots,
            Matrix::from_faer(self.inverse.as_faer().get(..rank, ..rank)),
        ))
    }

    pub fn get_feature_map(&self) -> Result<Arc<Box<dyn FeatureMap>>> {
        self.packed_cache.get_or_insert_with(|| {
            get_backend().prepare_feature_map(&self.kernel, self.pivots.as_rows(), &self.inverse)
        })
    }

    /// Returns the sums of the features of `rows` and of their products.
    pub fn accumulate_gram(&self, rows: Rows<'_>) -> Result<FeatureSums> {
        let selection = ResidualSelection::default();
        Ok(self.get_feature_map()?.accumulate_features(rows, FeatureProducts::Gram, selection)?.0)
    }

    /// Converts `directions` in feature space, `[k, m]`, to coefficients of the pivots' kernel values.
    pub fn compute_dual_coefficients(&self, directions: MatRef<'_, f64>) -> Result<Matrix> {
        matmul(directions, self.inverse.as_faer())
    }
}

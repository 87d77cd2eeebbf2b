//! Nyström factorizations `K ≈ F Fᵀ`, which the Cholesky, landmark and iterative solvers share.

mod basis;
mod covariance_sketch;
mod error_estimate;
mod feature_sums;
mod gram_pattern;
mod pivots;
mod preconditioner;

pub(crate) use basis::NystromBasis;
pub(crate) use covariance_sketch::CovarianceSketch;
pub(crate) use error_estimate::{ExplainedPart, get_residual_sample_size};
pub(crate) use gram_pattern::{bound_omitted_products, select_gram_blocks};
pub(crate) use pivots::{PivotStrategy, select_pivots};
pub(crate) use preconditioner::NystromPreconditioner;

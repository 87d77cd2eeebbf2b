//! The check of a GPU's fit against the CPU, which turns a faulty device kernel into an error.
//!
//! A training score is `√λ v[i]`, and the model's expansion at that row is `(K v)[i] / √λ`. Their
//! difference is row `i` of the residual over `√λ`. The CPU evaluates the expansion on a few rows.

use super::{KernelPcaModel, Representation};
use crate::backend::{device_mismatch_error, get_backend};
use crate::data::{Matrix, Rows};
use crate::eigen::get_residual_tolerance;
use crate::error::Result;
use crate::kernel::FittedKernel;
use crate::linalg::{matmul, max_abs};
use crate::random::Random;
use crate::report::Precision;
use crate::runtime::{Device, Run};
use crate::scalar::Scalar;

const SAMPLE_SIZE: usize = 8;

/// The accepted difference, as a multiple of the residual's tolerance.
const RESIDUAL_MARGIN: f64 = 10.0;

/// A bound on the rounding error of a kernel value, relative to the largest, on both devices.
const ENTRY_ROUNDOFF: f64 = 1e-11;

/// The CPU's kernel values between a sample of the training rows and a model's basis.
pub(super) struct CpuKernelRows {
    indices: Vec<usize>,
    /// `[basis rows, sampled rows]`
    values: Matrix,
}

impl CpuKernelRows {
    pub fn compute(kernel: &FittedKernel, rows: Rows<'_>, basis: Rows<'_>) -> Result<Self> {
        let indices = Random::new(0).sample_indices(rows.rows(), SAMPLE_SIZE);
        let (sample, count) = (rows.gather(&indices)?, indices.len());
        // With the sample as the basis, the model's rows are streamed and never packed whole.
        let values = Run::current().device(Device::CPU).without_progress().enter(|| {
            let identity = Matrix::identity(count);
            get_backend()
                .prepare_expansion(kernel, sample.view().into(), &identity, Precision::Float64)?
                .evaluate(basis, &vec![0.0; count], false)
        })?;
        Ok(Self { indices, values: values.into_matrix() })
    }
}

/// Fails if the `scores` of a sample of `rows` differ from the CPU's. `roundoff` is the absolute
/// rounding error of an eigenvalue, and `kernel_rows` are computed unless they are given. Nothing is
/// checked on the CPU itself.
pub(super) fn check_against_cpu<T: Scalar>(
    model: &KernelPcaModel,
    rows: Rows<'_>,
    scores: &Matrix<T>,
    roundoff: f64,
    kernel_rows: Option<&CpuKernelRows>,
) -> Result<()> {
    let (Representation::Expansion(expansion), true) =
        (&model.representation, Run::get_device() != Device::CPU)
    else {
        return Ok(());
    };
    let (projection, computed) = (&expansion.projection, &mut None);
    let CpuKernelRows { indices, values } = match kernel_rows {
        Some(kernel_rows) => kernel_rows,
        None => {
            let basis = projection.basis.as_rows();
            computed.insert(CpuKernelRows::compute(&projection.fitted_kernel, rows, basis)?)
        }
    };
    let coefficients = projection.dual_coefficients();
    let sums = matmul(coefficients.as_faer(), values.as_faer())?;
    let (tolerance, entry_error) = (
        get_residual_tolerance(T::IS_F32 || rows.is_f32()),
        ENTRY_ROUNDOFF * max_abs(values.as_slice()),
    );
    for (component, value) in
        model.eigenvalues().iter().enumerate().filter(|(_, value)| **value > 0.0)
    {
        let limit = RESIDUAL_MARGIN * (tolerance * value).max(roundoff) / value.sqrt()
            + entry_error * coefficients.row(component).iter().map(|c| c.abs()).sum::<f64>();
        for (sum, &row) in sums.row(component).iter().zip(indices) {
            let (actual, expected) =
                (scores[(row, component)].to_f64(), sum - projection.offsets()[component]);
            // A score that is not finite is reported by the invariants.
            if actual.is_finite() && (actual - expected).abs() > limit {
                return Err(device_mismatch_error("a training score", actual, expected));
            }
        }
    }
    Ok(())
}

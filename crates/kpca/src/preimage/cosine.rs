//! Pre-images for the cosine kernel. Its feature space is the unit sphere, so a pre-image is exact
//! up to its norm, which the kernel ignores.

use crate::data::{Matrix, Rows};
use crate::decomposition::kernel_pca::ExpansionModel;
use crate::error::Result;
use crate::kernel::normalize_row;
use crate::linalg::{self, Accumulate, add_scaled, matmul};
use crate::runtime::{Run, chunk_ranges, get_chunk_row_count};

/// Rows in one task.
const TASK_ROW_COUNT: usize = 48;

/// Returns the principal axes of the normalized rows followed by their mean,
/// `[component_count + 1, column_count]`.
pub(crate) fn compute_cosine_axes(expansion: &ExpansionModel) -> Result<Matrix> {
    let (fitted_kernel, coefficients) =
        (&expansion.projection.fitted_kernel, expansion.projection.dual_coefficients());
    let basis = expansion.projection.basis.as_rows();
    let mut directions = Matrix::zeros(coefficients.rows(), basis.columns())?;
    for range in
        chunk_ranges(0..basis.rows(), get_chunk_row_count(basis.columns()).max(TASK_ROW_COUNT))
    {
        Run::current().check()?;
        let mut unit_rows =
            basis.slice(range.clone()).map_to_matrix::<f64>(&fitted_kernel.affine)?;
        for row in 0..unit_rows.rows() {
            normalize_row(unit_rows.row_mut(row));
            add_scaled(unit_rows.row_mut(row), -1.0, &fitted_kernel.reference_direction);
        }
        let coefficients = coefficients.as_faer().get(.., range);
        linalg::matmul_into(
            directions.as_faer_mut(),
            Accumulate::Add,
            coefficients,
            unit_rows.as_faer(),
        )?;
    }
    add_scaled(
        directions.row_mut(coefficients.rows() - 1),
        1.0,
        &fitted_kernel.reference_direction,
    );
    Ok(directions)
}

/// Returns pre-images with the norms of the `noisy` rows, or else of the nearest training rows.
pub(super) fn compute_preimages(
    expansion: &ExpansionModel,
    scores: &Matrix,
    noisy: Option<Rows<'_>>,
) -> Result<Matrix> {
    let (directions, affine) =
        (compute_cosine_axes(expansion)?, &expansion.projection.fitted_kernel.affine);
    let (axes, mean) =
        (directions.as_faer().subrows(0, scores.columns()), directions.row(directions.rows() - 1));
    Run::current().fill_rows(scores.rows(), mean.len(), TASK_ROW_COUNT, |range, out: &mut [f64]| {
        let scores = scores.as_faer().get(range.clone(), ..);
        let reference_rows: Matrix = match noisy {
            Some(rows) => rows.slice(range).map_to_matrix(affine)?,
            None => {
                Rows::from(expansion.find_nearest_rows(scores)?.view()).map_to_matrix(affine)?
            }
        };
        let mut targets = matmul(scores, axes)?;
        for (row, out) in out.chunks_exact_mut(mean.len()).enumerate() {
            let (target, norm) =
                (targets.row_mut(row), reference_rows.as_faer().row(row).norm_l2());
            add_scaled(target, 1.0, mean);
            normalize_row(target);
            for (column, (out, value)) in out.iter_mut().zip(target).enumerate() {
                *out = affine.apply_inverse(column, norm * *value);
            }
        }
        Ok(())
    })
}

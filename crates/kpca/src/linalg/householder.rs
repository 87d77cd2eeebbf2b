//! Householder tridiagonalization of a symmetric matrix (LAPACK `sytrd`).
//!
//! Rows are reduced from last to first, so that the unreduced part is a leading block and each of
//! its rows is aligned to a cache line. The rank-2 updates of a panel are deferred and applied as
//! one matrix product (Dongarra, Hammarling and Sorensen, 1989), so each row costs one read of the
//! triangle. A triangle that exceeds the cache is first reduced to a band, by matrix products alone.

use faer::MatMut;
use faer::reborrow::Reborrow;

use super::band_reduction::reduce_to_band;
use super::bulge_chasing::{BulgeReflectors, STEP_ROW_COUNT};
use super::reflectors::{Reflectors, make_reflector};
use super::triangle::{ROWS_PER_TASK_PAIR, copy_triangle, split_triangle, subtract_products};
use super::{
    Accumulate, AlignedMatrix, add_scaled, copy, device_householder, dot, split_into_tiles,
};
use crate::data::Matrix;
use crate::error::Result;
use crate::runtime::Run;
use crate::runtime::cuda::Context;
use crate::simd::reflect::STRIP_MULTIPLE;
use crate::simd::{
    BLOCK_MULTIPLE, DIAGONAL_BLOCK, add_symmetric_product, gemm, gemm_nt, pad_to_cache_line,
};

/// Reflectors whose rank-2 updates are applied together (`nb` in LAPACK).
const PANEL_REFLECTORS: usize = 24;

/// Maximum task count of one symmetric matrix-vector product.
const MAX_TASK_COUNT: usize = 16;

/// From these dimensions two stages are faster than one, for no eigenvectors and for all of them.
/// The second stage's reflectors double the cost of each eigenvector.
const MIN_TWO_STAGE_DIMENSIONS: [f64; 2] = [1800.0, 4800.0];

/// Maximum number of eigenvectors that one task back-transforms.
const MAX_VECTORS_PER_TASK: usize = 96;

/// Minimum multiplication count at which the back-transformation uses threads.
const MIN_PARALLEL_MULTIPLICATIONS: usize = 1 << 21;

/// Up to this vector count or dimension, forming block reflectors costs more than it saves.
const MAX_UNBLOCKED_VECTORS: usize = 8;
const MAX_UNBLOCKED_DIMENSION: usize = 32;

/// The factorization `matrix = Q T Qᵀ`, where `T` is tridiagonal.
pub(super) struct Tridiagonalization {
    /// `Q`, or its left factor if there are `bulge_reflectors`.
    reflectors: Reflectors,
    bulge_reflectors: Option<BulgeReflectors>,
    pub diagonal: Vec<f64>,
    /// Element `i` is `T[i, i + 1]`, and the last element is zero.
    pub off_diagonal: Vec<f64>,
}

impl Tridiagonalization {
    /// Tridiagonalizes `factor * matrix`, whose entries must be at most about 1 in magnitude, by
    /// the faster method for `vector_count` eigenvectors.
    pub fn new(matrix: &Matrix, factor: f64, vector_count: usize) -> Result<Self> {
        if let Some(context) = device_householder::select_context(matrix.rows())? {
            return Self::on_device(context, matrix, factor);
        }
        let (dimension, [for_none, for_all]) = (matrix.rows() as f64, MIN_TWO_STAGE_DIMENSIONS);
        let threshold = for_none + (for_all - for_none) * vector_count as f64 / dimension;
        match dimension < threshold {
            true => Self::in_one_stage(matrix, factor),
            false => Self::in_two_stages(matrix, factor),
        }
    }

    fn on_device(context: &'static Context, matrix: &Matrix, factor: f64) -> Result<Self> {
        let (reflectors, [diagonal, off_diagonal]) =
            device_householder::tridiagonalize(context, matrix, factor)?;
        Ok(Self { reflectors, bulge_reflectors: None, diagonal, off_diagonal })
    }

    fn in_two_stages(matrix: &Matrix, factor: f64) -> Result<Self> {
        let (reflectors, mut band) = reduce_to_band(matrix, factor)?;
        let bulge_reflectors = Some(band.tridiagonalize()?);
        let [diagonal, off_diagonal] = [0, 1].map(|offset| band.get_subdiagonal(offset));
        Ok(Self { reflectors, bulge_reflectors, diagonal, off_diagonal })
    }

    fn in_one_stage(matrix: &Matrix, factor: f64) -> Result<Self> {
        let (run, dimension, width) =
            (Run::current(), matrix.rows(), pad_to_cache_line::<f64>(matrix.rows()));
        let mut work = copy_triangle(matrix, factor, DIAGONAL_BLOCK)?;
        // The deferred update is `leftᵀ right`, with rows v, w, ... in `left` and w, v, ... in
        // `right`.
        let depth = 2 * PANEL_REFLECTORS.min(dimension);
        let (mut left, mut right) =
            (AlignedMatrix::zeros(depth, width)?, AlignedMatrix::zeros(depth, width)?);
        let (mut diagonal, mut off_diagonal) = (vec![0.0; dimension], vec![0.0; dimension]);
        let (mut deferred_count, mut coefficients) = (0, vec![0.0; depth]);
        for row in (0..dimension).rev() {
            let padded_length = pad_to_cache_line::<f64>(row + 1);
            gemm(
                work.rows_mut(row..row + 1).subcols_mut(0, padded_length),
                Accumulate::Subtract,
                left.rows(0..deferred_count).subcols(row, 1).transpose(),
                right.rows(0..deferred_count).subcols(0, padded_length),
            );
            diagonal[row] = work.row(row)[row];
            // The blocked updates also write up to one tile height to the right of the diagonal.
            work.row_mut(row)[row..width.min(row + BLOCK_MULTIPLE)].fill(0.0);
            let Some(previous_row) = row.checked_sub(1) else { break };
            let (others, pivot) = work.row_mut(row).split_at_mut(previous_row);
            off_diagonal[previous_row] = make_reflector(&mut pivot[0], others);

            let v = work.rows(row..row + 1).subcols(0, padded_length);
            let mut w = multiply_symmetric(&run, &work, row, &work.row(row)[..padded_length])?;
            let mut coefficients = MatMut::from_row_major_slice_mut(
                &mut coefficients[..deferred_count],
                deferred_count,
                1,
            );
            gemm_nt(
                coefficients.as_mut(),
                Accumulate::Replace,
                right.rows(0..deferred_count).subcols(0, padded_length),
                v,
            );
            gemm(
                MatMut::from_row_major_slice_mut(&mut w, 1, padded_length),
                Accumulate::Subtract,
                coefficients.as_ref().transpose(),
                left.rows(0..deferred_count).subcols(0, padded_length),
            );
            let v = &work.row(row)[..padded_length];
            w[row..].fill(0.0);
            let w_dot_v = dot(&w, v);
            add_scaled(&mut w, -w_dot_v / 2.0, v);
            for (panel, rows) in [(&mut left, [v, &w]), (&mut right, [&w, v])] {
                panel.row_mut(deferred_count)[..padded_length].copy_from_slice(rows[0]);
                panel.row_mut(deferred_count + 1)[..padded_length].copy_from_slice(rows[1]);
            }
            deferred_count += 2;
            if deferred_count == depth {
                subtract_products(&run, &mut work, row, &left, &right)?;
                run.report_step("Decomposing", 1.0 - (row as f64 / dimension as f64).powi(3));
                deferred_count = 0;
            }
        }
        Ok(Self { reflectors: Reflectors(work), bulge_reflectors: None, diagonal, off_diagonal })
    }

    /// Multiplies each row of `vectors`, an eigenvector of `T`, by `Q`.
    pub fn back_transform(self, vectors: &mut Matrix) -> Result<()> {
        let (count, dimension) = (vectors.rows(), vectors.columns());
        let is_small = count <= MAX_UNBLOCKED_VECTORS || dimension <= MAX_UNBLOCKED_DIMENSION;
        if count == 0 || (is_small && self.bulge_reflectors.is_none()) {
            self.reflectors.apply_unblocked(vectors);
            return Ok(());
        }
        let run = Run::current()
            .with_threads_if(dimension * dimension * count >= MIN_PARALLEL_MULTIPLICATIONS);
        let blocks = run.enter(|| self.reflectors.into_blocks(dimension, count))?;
        let (padding_row_count, width_multiple) = match self.bulge_reflectors {
            Some(_) => (STEP_ROW_COUNT, STRIP_MULTIPLE),
            None => (0, DIAGONAL_BLOCK),
        };
        let task_count = count.div_ceil(MAX_VECTORS_PER_TASK).next_multiple_of(run.thread_count());
        let width = count.div_ceil(task_count).next_multiple_of(width_multiple);
        let tiles = split_into_tiles(vectors.as_faer_mut(), width, dimension);
        run.for_each(tiles.into_iter(), |(rows, _, tile)| {
            let width = rows.len().next_multiple_of(width_multiple);
            let mut panel = AlignedMatrix::zeros(dimension + padding_row_count, width)?;
            copy(panel.view_mut().get_mut(..dimension, ..rows.len()), tile.rb().transpose())?;
            self.bulge_reflectors.iter().try_for_each(|reflectors| reflectors.apply(&mut panel))?;
            blocks.apply(&mut panel)?;
            copy(tile, panel.view().get(..dimension, ..rows.len()).transpose())
        })
    }
}

/// Multiplies the leading block of size `dimension` by `vector`, which is padded with zeros.
fn multiply_symmetric(
    run: &Run,
    matrix: &AlignedMatrix,
    dimension: usize,
    vector: &[f64],
) -> Result<Vec<f64>> {
    let task_count = (2 * (dimension / ROWS_PER_TASK_PAIR)).clamp(1, MAX_TASK_COUNT);
    let multiply_rows = |rows| {
        let mut partial_sum = vec![0.0; vector.len()];
        add_symmetric_product(&mut partial_sum, matrix.view(), rows, vector);
        Ok(partial_sum)
    };
    if task_count == 1 {
        return multiply_rows(0..pad_to_cache_line::<f64>(dimension));
    }
    let mut total = vec![0.0; vector.len()];
    run.fold(
        split_triangle(dimension, task_count, DIAGONAL_BLOCK),
        || Ok(()),
        |(), rows| multiply_rows(rows),
        |partial_sum| add_scaled(&mut total, 1.0, &partial_sum),
    )?;
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::{matmul, max_abs};
    use crate::random::Random;

    /// The dimensions lie around multiples of the bandwidth and of the group size.
    #[test]
    fn two_stages_give_an_orthogonal_similarity() {
        let dimensions = [2, 3, 17, 48, 49, 50, 65, 96, 97, 98, 145, 301, 530];
        check_similarity(&dimensions, |matrix| Tridiagonalization::in_two_stages(matrix, 1.0));
    }

    #[test]
    #[ignore = "needs a GPU or the driver emulator"]
    fn cuda_gives_an_orthogonal_similarity() {
        let context = Context::open(0).unwrap();
        check_similarity(&[2, 3, 34, 259], |matrix| {
            Tridiagonalization::on_device(context, matrix, 1.0)
        });
    }

    /// The matrices are full, of rank 2, diagonal and block diagonal, so that some reflectors are zero.
    fn check_similarity(
        dimensions: &[usize],
        reduce: impl Fn(&Matrix) -> Result<Tridiagonalization>,
    ) {
        for &dimension in dimensions {
            let noise = Random::new(2).uniform_matrix(dimension, dimension);
            let patterns: [&dyn Fn(usize, usize) -> f64; 4] = [
                &|i, j| noise[(i, j)] + noise[(j, i)],
                &|i, j| noise[(0, i)] * noise[(0, j)] - noise[(1, i)] * noise[(1, j)],
                &|i, j| f64::from(i == j) * noise[(i, i)],
                &|i, j| f64::from(i / 70 == j / 70) * (noise[(i, j)] + noise[(j, i)]),
            ];
            for (pattern, threads) in patterns.into_iter().zip([1, 2, 3, 5]) {
                let matrix = Matrix::from_fn(dimension, dimension, pattern);
                let mut basis = Matrix::identity(dimension);
                let tridiagonal = Run::new().threads(threads).install(|| {
                    let result = reduce(&matrix).unwrap();
                    let tridiagonal =
                        Matrix::from_fn(dimension, dimension, |i, j| match i.abs_diff(j) {
                            0 => result.diagonal[i],
                            1 => result.off_diagonal[i.min(j)],
                            _ => 0.0,
                        });
                    assert_eq!(result.off_diagonal[dimension - 1], 0.0);
                    result.back_transform(&mut basis).unwrap();
                    tridiagonal
                });
                let (basis, tolerance) = (basis.as_faer(), 1e-15 * (dimension + 8) as f64);
                let mut gram = matmul(basis, basis.transpose()).unwrap();
                (0..dimension).for_each(|i| gram[(i, i)] -= 1.0);
                assert!(max_abs(gram.as_slice()) < tolerance, "dimension {dimension}");
                let product = matmul(basis, matrix.as_faer()).unwrap();
                let mut error = matmul(product.as_faer(), basis.transpose()).unwrap();
                add_scaled(error.as_mut_slice(), -1.0, tridiagonal.as_slice());
                assert!(max_abs(error.as_slice()) < tolerance, "dimension {dimension}");
            }
        }
    }
}

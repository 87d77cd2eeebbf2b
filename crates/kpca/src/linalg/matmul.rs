//! Multithreaded matrix products for operands of any layout. The depth is the inner dimension.

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};

use super::{Accumulate, AlignedMatrix, add_scaled, row_slice_mut, split_into_tiles};
use crate::data::Matrix;
use crate::error::Result;
use crate::runtime::{Run, chunk_ranges};
use crate::scalar::Scalar;
use crate::simd::{BLOCK_MULTIPLE, gemm, gemm_nt, pad_to_cache_line};

/// Minimum multiplication count at which threading saves more than its overhead.
const MIN_PARALLEL_MULTIPLICATIONS: usize = 1 << 20;

/// Maximum multiplication count of one task, which bounds the latency of cancellation.
const MAX_TASK_MULTIPLICATIONS: usize = 1 << 29;

/// Maximum entry count of an output for which a deep product is split along the depth.
const MAX_DEPTH_SPLIT_ENTRIES: usize = 1 << 15;

/// Up to this depth, memory traffic is dominated by the output, which is updated once for each
/// depth block. An output tile is then limited to `L2_TILE_ENTRIES`.
const MAX_OUTPUT_BOUND_DEPTH: usize = 256;
/// Entries of an output tile that fit in the L2 cache.
const L2_TILE_ENTRIES: usize = 1 << 15;

/// Returns `a b`, for `a` of shape `(m, k)` and `b` of shape `(k, n)`.
pub(crate) fn matmul(a: MatRef<'_, f64>, b: MatRef<'_, f64>) -> Result<Matrix> {
    let mut out = Matrix::zeros(a.nrows(), b.ncols())?;
    matmul_into(out.as_faer_mut(), Accumulate::Replace, a, b)?;
    Ok(out)
}

/// Computes `out = a b`, with the shapes of [`matmul`]. The rows of `out` must be contiguous.
pub(crate) fn matmul_into<T: Scalar>(
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) -> Result<()> {
    let (rows, columns, depth) = (a.nrows(), b.ncols(), a.ncols());
    let use_gemm_nt =
        a.col_stride() == 1 && b.row_stride() == 1 && (depth >= 4 * BLOCK_MULTIPLE || rows < 4);
    if !use_gemm_nt && b.col_stride() != 1 && columns > 1 {
        return matmul_into(out, mode, a, AlignedMatrix::<T>::copy_of(b, columns)?.view());
    }
    let multiply_serial =
        |out: MatMut<'_, T>, mode, a: MatRef<'_, T>, b: MatRef<'_, T>| match use_gemm_nt {
            true if a.nrows() >= b.ncols() => gemm_nt(out, mode, a, b.transpose()),
            true => gemm_nt(out.transpose_mut(), mode, b.transpose(), a),
            false => gemm(out, mode, a, b),
        };
    let multiplication_count = rows * columns * depth;
    if multiplication_count < MIN_PARALLEL_MULTIPLICATIONS {
        multiply_serial(out, mode, a, b);
        return Ok(());
    }
    let run = Run::current();
    let task_count = (multiplication_count / MAX_TASK_MULTIPLICATIONS).max(run.get_task_count());
    if rows * columns <= MAX_DEPTH_SPLIT_ENTRIES && depth > 4 * rows.max(columns) {
        if mode == Accumulate::Replace {
            out.fill(T::default());
        }
        let sign = T::from_f64(if mode == Accumulate::Subtract { -1.0 } else { 1.0 });
        let multiply_range = |(): &mut (), range: std::ops::Range<usize>| {
            let mut partial_sum = Matrix::zeros(rows, columns)?;
            multiply_serial(
                partial_sum.as_faer_mut(),
                Accumulate::Replace,
                a.get(.., range.clone()),
                b.get(range, ..),
            );
            Ok(partial_sum)
        };
        let add = |partial_sum: Matrix<T>| {
            (0..rows).for_each(|row| {
                add_scaled(row_slice_mut(out.rb_mut(), row), sign, partial_sum.row(row))
            })
        };
        return run.fold(
            chunk_ranges(0..depth, depth.div_ceil(task_count).next_multiple_of(BLOCK_MULTIPLE)),
            || Ok(()),
            multiply_range,
            add,
        );
    }
    // Limiting the tile height keeps the tile's rows of `a` in the L2 cache.
    let height = if rows > columns { rows.div_ceil(task_count) } else { rows }
        .next_multiple_of(8)
        .min(10 * BLOCK_MULTIPLE);
    let width = columns
        .div_ceil(task_count.div_ceil(rows.div_ceil(height)))
        .next_multiple_of(BLOCK_MULTIPLE);
    let width = match depth <= MAX_OUTPUT_BOUND_DEPTH {
        true => width.min((L2_TILE_ENTRIES / height).next_multiple_of(BLOCK_MULTIPLE)),
        false => width,
    };
    run.for_each(split_into_tiles(out, height, width).into_iter(), |(rows, columns, tile)| {
        multiply_serial(tile, mode, a.get(rows, ..), b.get(.., columns));
        Ok(())
    })
}

/// Adds `chunkᵀ chunk` to the lower triangle of the first `row_count` rows of `out` (BLAS `syrk`),
/// on this thread. Entries just above the diagonal are modified too. It is fastest when the rows of
/// `chunk` fill whole cache lines.
pub(crate) fn add_lower_gram<T: Scalar>(
    mut out: MatMut<'_, T>,
    chunk: MatRef<'_, T>,
    row_count: usize,
) {
    let cache_line_length = pad_to_cache_line::<T>(1);
    for columns in chunk_ranges(0..chunk.ncols(), 3 * cache_line_length) {
        let diagonal_end = row_count.min(columns.end);
        // The blocks on the diagonal come first, then the rectangle below them.
        for rows in chunk_ranges(columns.start..diagonal_end, cache_line_length)
            .chain(std::iter::once(diagonal_end..row_count))
        {
            let columns =
                columns.start..columns.end.min(rows.end.next_multiple_of(cache_line_length));
            gemm(
                out.rb_mut().get_mut(rows.clone(), columns.clone()),
                Accumulate::Add,
                chunk.get(.., rows).transpose(),
                chunk.get(.., columns),
            );
        }
    }
}

//! The kernel for `a bᵀ`: register-blocked dot products of contiguous rows.
//!
//! Each pair of rows has one vector accumulator, whose lanes are summed after the depth loop.
#![allow(unsafe_code)]

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};
use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch};

use super::{Accumulate, Vector, has_32_registers, is_avx2, level, load, prefetch, split_evenly};
use crate::scalar::Scalar;

/// Rows of `a` in one register block.
const BLOCK_ROWS: usize = 4;

/// Maximum rows of `b` in one cache block, so that they stay in the L2 cache. It is a multiple of
/// each register block's row count for `b`.
const L2_BLOCK_ROWS: usize = 66;

/// Returns the rows of `b` in one register block, and the depth of a block in bytes, which keeps
/// the current rows of `a` in the L1 cache.
const fn get_block_shape<S: Simd>() -> (usize, usize) {
    if has_32_registers::<S>() {
        (6, 6 << 10)
    } else if is_avx2::<S>() {
        (3, 4 << 10)
    } else {
        (2, 4 << 10)
    }
}

/// Computes `out = a bᵀ` for `a` of shape `(m, k)` and `b` of shape `(n, k)`, both with contiguous
/// rows. `a` is streamed from memory and `b` is reused from cache, so `a` should be the larger.
#[inline(never)]
pub(crate) fn gemm_nt<T: Scalar>(
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) {
    assert!(out.shape() == (a.nrows(), b.nrows()) && a.ncols() == b.ncols());
    assert!(
        a.ncols() <= 1
            || a.nrows() == 0
            || b.nrows() == 0
            || (a.col_stride() == 1 && b.col_stride() == 1)
    );
    if a.ncols() == 0 && mode == Accumulate::Replace {
        out.fill(T::default());
    }
    dispatch!(level(), simd => compute_depth_blocks(simd, out, mode, a, b));
}

#[inline(always)]
fn compute_depth_blocks<T: Scalar, S: Simd>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) {
    let max_depth = const { get_block_shape::<S>().1 } / size_of::<T>();
    for start in (0..a.ncols()).step_by(max_depth) {
        let mode = if start == 0 { mode } else { mode.continued() };
        let depth = max_depth.min(a.ncols() - start);
        for (first, rows) in split_evenly(b.nrows(), L2_BLOCK_ROWS) {
            let (out, b) =
                (out.rb_mut().subcols_mut(first, rows), b.submatrix(first, start, rows, depth));
            compute_register_blocks(simd, out, mode, a.subcols(start, depth), b);
        }
    }
}

#[inline(always)]
fn compute_register_blocks<T: Scalar, S: Simd>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) {
    let groups = split_evenly(b.nrows(), const { get_block_shape::<S>().0 });
    let mut first = 0;
    while first < a.nrows() {
        let rows = if a.nrows() - first >= BLOCK_ROWS { BLOCK_ROWS } else { 1 };
        for (group, (start, count)) in groups.clone().enumerate() {
            // Each group prefetches two of the next rows of `a`, which spreads the memory traffic.
            let prefetch_rows = [2 * group, 2 * group + 1].map(|row| {
                a.as_ptr().wrapping_offset(
                    (first + BLOCK_ROWS + row.min(BLOCK_ROWS - 1)) as isize * a.row_stride(),
                )
            });
            let (out, a, b) = (
                out.rb_mut().submatrix_mut(first, start, rows, count),
                a.subrows(first, rows),
                b.subrows(start, count),
            );
            macro_rules! call_microkernel {
                ($count:literal) => {
                    match rows {
                        BLOCK_ROWS => compute_block::<T, S, BLOCK_ROWS, $count>(
                            simd,
                            out,
                            mode,
                            a,
                            b,
                            prefetch_rows,
                        ),
                        _ => compute_block::<T, S, 1, $count>(simd, out, mode, a, b, prefetch_rows),
                    }
                };
            }
            match count {
                6 if const { get_block_shape::<S>().0 >= 6 } => call_microkernel!(6),
                5 if const { get_block_shape::<S>().0 >= 5 } => call_microkernel!(5),
                4 if const { get_block_shape::<S>().0 >= 4 } => call_microkernel!(4),
                3 if const { get_block_shape::<S>().0 >= 3 } => call_microkernel!(3),
                2 => call_microkernel!(2),
                _ => call_microkernel!(1),
            }
        }
        first += rows;
    }
}

/// The microkernel, for `A_ROWS × B_ROWS` dot products. [`gemm_nt`] has checked the depths and
/// strides.
#[inline(always)]
fn compute_block<T: Scalar, S: Simd, const A_ROWS: usize, const B_ROWS: usize>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    prefetch_rows: [*const T; 2],
) {
    assert!(a.nrows() == A_ROWS && b.nrows() == B_ROWS && out.shape() == (A_ROWS, B_ROWS));
    let lanes = Vector::<T, S>::LEN;
    let zero = Vector::<T, S>::splat(simd, T::default());
    let mut sums = [[zero; A_ROWS]; B_ROWS];
    let vector_depth = a.ncols() / lanes * lanes;
    let mut position = 0;
    while position < vector_depth {
        let mut right = [zero; B_ROWS];
        for (row, right) in right.iter_mut().enumerate() {
            // SAFETY: the row exists and is contiguous, and a whole register remains at `position`.
            *right = unsafe {
                load::<T, S>(simd, b.as_ptr().offset(row as isize * b.row_stride()).add(position))
            };
        }
        prefetch(prefetch_rows[0].wrapping_add(position));
        prefetch(prefetch_rows[1].wrapping_add(position));
        for row in 0..A_ROWS {
            // SAFETY: as above, for `a`, whose rows are as long.
            let left = unsafe {
                load::<T, S>(simd, a.as_ptr().offset(row as isize * a.row_stride()).add(position))
            };
            for (sums, right) in sums.iter_mut().zip(right) {
                sums[row] = left.mul_add(right, sums[row]);
            }
        }
        position += lanes;
    }
    let mut totals = [[T::default(); A_ROWS]; B_ROWS];
    sum_lanes::<T, S>(sums.as_flattened_mut(), totals.as_flattened_mut());
    for position in vector_depth..a.ncols() {
        for (j, totals) in totals.iter_mut().enumerate() {
            for (i, total) in totals.iter_mut().enumerate() {
                *total += a[(i, position)] * b[(j, position)];
            }
        }
    }
    for (j, totals) in totals.iter().enumerate() {
        for (i, total) in totals.iter().enumerate() {
            let slot = &mut out[(i, j)];
            *slot = mode.combine(|| *slot, *total);
        }
    }
}

/// Writes the horizontal sum of each register to `totals`. Registers are reduced pairwise, so that
/// every addition uses all lanes.
#[inline(always)]
fn sum_lanes<T: Scalar, S: Simd>(sums: &mut [Vector<T, S>], totals: &mut [T]) {
    let (lanes, mut count) = (Vector::<T, S>::LEN, sums.len());
    macro_rules! halve {
        ($($width:literal),*) => {$(
            if lanes >= $width {
                for pair in 0..count.div_ceil(2) {
                    let (a, b) = (sums[2 * pair], sums[(2 * pair + 1).min(count - 1)]);
                    sums[pair] = a.unzip_low(b) + a.unzip_high(b);
                }
                count = count.div_ceil(2);
            }
        )*};
    }
    // Unrolled by macro, since a loop would spill the accumulators to memory.
    halve!(2, 4, 8, 16);
    for (totals, sums) in totals.chunks_mut(lanes).zip(&sums[..count]) {
        totals.copy_from_slice(&sums.as_slice()[..totals.len()]);
    }
}

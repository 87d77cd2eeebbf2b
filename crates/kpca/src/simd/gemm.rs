//! The register-blocked GEMM microkernel, generalized to pairwise distances.
//!
//! A block of `out` is accumulated in registers by rank-one updates: each entry of a column of `a`
//! is broadcast and combined with 1 to 3 registers of a row of `b`. The loops run over depth
//! blocks, then column panels, then row blocks. The operands are not packed here; callers pack them
//! once. The depth is the inner dimension `k`.
#![allow(unsafe_code)]

use std::slice::from_raw_parts_mut;

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};
use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch};

use super::{
    Vector, has_32_registers, is_avx2, level, load, pad_to_cache_line, prefetch, prefetch_l1,
    prefetch_span, split_evenly,
};
use crate::scalar::Scalar;

/// Maximum depth of a block (`kc` in BLIS), so that the panel of `b` stays in the L1 cache. It is
/// halved for instruction sets with 16 registers, whose processors tend to have a smaller L1.
const MAX_DEPTH: usize = 128;

/// Prefetch distance in columns of `a`. The hardware prefetcher is slow to detect a large stride.
const PREFETCH_COLUMNS: isize = 8;

/// Prefetch distance in rows of `a`, used when `a` is row-major without padding.
const PREFETCH_ROWS: usize = 16;

/// Returns the height of the register block in rows and its width in registers. The accumulators,
/// one row of `b` and one broadcast entry of `a` must fit in the register file, with one temporary
/// unless the term is a single fused multiply-add.
const fn get_block_shape<F: Term, S: Simd>() -> (usize, usize) {
    if has_32_registers::<S>() {
        (8, 3)
    } else if F::IS_PRODUCT && is_avx2::<S>() {
        (4, 3)
    } else {
        (6, 2)
    }
}

/// Returns whether the microkernel is instantiated for a block of height `rows`.
const fn has_height<F: Term, S: Simd>(rows: usize) -> bool {
    let max_height = get_block_shape::<F, S>().0;
    rows == max_height || (F::IS_PRODUCT && rows < max_height)
}

/// How a product is combined with the existing content of the output, as `alpha` and `beta` in
/// BLAS.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Accumulate {
    Replace,
    Add,
    Subtract,
}

impl Accumulate {
    #[inline(always)]
    pub(super) fn combine<V: std::ops::Add<Output = V> + std::ops::Sub<Output = V>>(
        self,
        old: impl FnOnce() -> V,
        new: V,
    ) -> V {
        match self {
            Self::Replace => new,
            Self::Add => old() + new,
            Self::Subtract => old() - new,
        }
    }

    /// Returns the mode for every depth block after the first.
    pub(crate) fn continued(self) -> Self {
        if self == Self::Replace { Self::Add } else { self }
    }
}

/// The term `f(a, b)` of a sum over the depth. `f(0, 0)` must be 0, so that zero padding has no
/// effect.
pub(crate) trait Term {
    /// Whether the term is `a b`. Products are instantiated for every block height; distances only
    /// for the full height and one row, since their operands are padded.
    const IS_PRODUCT: bool = false;
    fn add<T: Scalar, S: Simd>(sum: Vector<T, S>, a: Vector<T, S>, b: Vector<T, S>)
    -> Vector<T, S>;
}

/// `a b`
pub(crate) struct Product;
/// `(a - b)²`
pub(crate) struct SquaredEuclidean;
/// `|a - b|`
pub(crate) struct Manhattan;
/// `(a - b)² / (a + b)`, for nonnegative `a` and `b`.
pub(crate) struct ChiSquared;

impl Term for Product {
    const IS_PRODUCT: bool = true;
    #[inline(always)]
    fn add<T: Scalar, S: Simd>(
        sum: Vector<T, S>,
        a: Vector<T, S>,
        b: Vector<T, S>,
    ) -> Vector<T, S> {
        a.mul_add(b, sum)
    }
}

impl Term for SquaredEuclidean {
    #[inline(always)]
    fn add<T: Scalar, S: Simd>(
        sum: Vector<T, S>,
        a: Vector<T, S>,
        b: Vector<T, S>,
    ) -> Vector<T, S> {
        (a - b).mul_add(a - b, sum)
    }
}

impl Term for Manhattan {
    #[inline(always)]
    fn add<T: Scalar, S: Simd>(
        sum: Vector<T, S>,
        a: Vector<T, S>,
        b: Vector<T, S>,
    ) -> Vector<T, S> {
        sum + (a - b).abs()
    }
}

impl Term for ChiSquared {
    #[inline(always)]
    fn add<T: Scalar, S: Simd>(
        sum: Vector<T, S>,
        a: Vector<T, S>,
        b: Vector<T, S>,
    ) -> Vector<T, S> {
        // The lower bound on the denominator makes 0 / 0 evaluate to 0.
        let min_denominator =
            Vector::<T, S>::splat(a.token(), T::from_f64(f32::MIN_POSITIVE.into()));
        ((a - b) / (a + b).max(min_denominator)).mul_add(a - b, sum)
    }
}

/// Computes `out = a b` for `a` of shape `(m, k)` and `b` of shape `(k, n)`. The rows of `out` and
/// of `b` must be contiguous.
pub(crate) fn gemm<T: Scalar>(
    out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) {
    accumulate_pairs::<Product, T>(out, mode, a, b);
}

/// Computes [`gemm`] for a `b` that is already in cache, while prefetching the matrix of the same
/// layout that starts `prefetch_offset` elements after `b`.
pub(crate) fn gemm_with_prefetch<T: Scalar>(
    out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    prefetch_offset: usize,
) {
    dispatch_gemm::<Product, T>(out, mode, a, b, Some(prefetch_offset as isize));
}

/// Computes `out[i, j] = Σₚ F(a[i, p], b[p, j])`, with the shapes and strides of [`gemm`].
pub(crate) fn accumulate_pairs<F: Term, T: Scalar>(
    out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) {
    dispatch_gemm::<F, T>(out, mode, a, b, None);
}

#[inline(never)]
fn dispatch_gemm<F: Term, T: Scalar>(
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    prefetch_offset: Option<isize>,
) {
    assert!(out.shape() == (a.nrows(), b.ncols()) && a.ncols() == b.nrows());
    assert!(
        b.ncols() <= 1
            || out.nrows() == 0
            || b.nrows() == 0
            || (out.col_stride() == 1 && b.col_stride() == 1)
    );
    if a.ncols() == 0 && mode == Accumulate::Replace {
        out.fill(T::default());
    }
    dispatch!(level(), simd => compute_depth_blocks::<F, T, _>(simd, out, mode, a, b, prefetch_offset));
}

#[inline(always)]
fn compute_depth_blocks<F: Term, T: Scalar, S: Simd>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    prefetch_offset: Option<isize>,
) {
    let max_depth = if const { has_32_registers::<S>() } { MAX_DEPTH } else { MAX_DEPTH / 2 };
    for (start, depth) in split_evenly(a.ncols(), max_depth) {
        let mode = if start == 0 { mode } else { mode.continued() };
        let (a, b) = (a.subcols(start, depth), b.subrows(start, depth));
        compute_column_panels::<F, T, S>(simd, out.rb_mut(), mode, a, b, prefetch_offset);
    }
}

#[inline(always)]
fn compute_column_panels<F: Term, T: Scalar, S: Simd>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    prefetch_offset: Option<isize>,
) {
    let lanes = Vector::<T, S>::LEN;
    let (registers, remainder) = (b.ncols() / lanes, b.ncols() % lanes);
    for (first, register_count) in split_evenly(registers, const { get_block_shape::<F, S>().1 }) {
        let (first, width) = (first * lanes, register_count * lanes);
        // The last panel is followed by the first panel of the next depth block.
        let next_offset = match first + width + remainder == b.ncols() {
            true => b.nrows() as isize * b.row_stride() - first as isize,
            false => width as isize,
        };
        compute_row_blocks::<F, T, S>(
            simd,
            out.rb_mut().subcols_mut(first, width),
            mode,
            a,
            b.subcols(first, width),
            prefetch_offset.unwrap_or(next_offset),
        );
    }
    if remainder > 0 {
        compute_remainder_columns::<F, T, S>(
            simd,
            out.subcols_mut(registers * lanes, remainder),
            mode,
            a,
            b.subcols(registers * lanes, remainder),
        );
    }
}

/// Computes the remainder columns, which do not fill a register, through zero-padded copies.
#[inline(never)]
fn compute_remainder_columns<F: Term, T: Scalar, S: Simd>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
) {
    const BUFFER_ROWS: usize = 32;
    const MAX_LANES: usize = 16;
    let lanes = Vector::<T, S>::LEN;
    let (mut padded_b, mut padded_out) =
        ([T::default(); MAX_DEPTH * MAX_LANES], [T::default(); BUFFER_ROWS * MAX_LANES]);
    for (padded, row) in padded_b.chunks_exact_mut(lanes).zip(b.row_iter()) {
        padded.iter_mut().zip(row.iter()).for_each(|(padded, value)| *padded = *value);
    }
    let padded_b = MatRef::from_row_major_slice(&padded_b[..b.nrows() * lanes], b.nrows(), lanes);
    for (first, rows) in split_evenly(a.nrows(), BUFFER_ROWS) {
        let block = MatMut::from_row_major_slice_mut(&mut padded_out[..rows * lanes], rows, lanes);
        compute_row_blocks::<F, T, S>(
            simd,
            block,
            Accumulate::Replace,
            a.subrows(first, rows),
            padded_b,
            0,
        );
        for (row, padded) in
            out.rb_mut().subrows_mut(first, rows).row_iter_mut().zip(padded_out.chunks_exact(lanes))
        {
            row.iter_mut().zip(padded).for_each(|(old, new)| *old = mode.combine(|| *old, *new));
        }
    }
}

/// Computes one column panel. The width of `b` is a whole number of registers, at most that of the
/// register block. The next panel starts `next_offset` elements after `b`.
#[inline(never)]
fn compute_row_blocks<F: Term, T: Scalar, S: Simd>(
    simd: S,
    mut out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    next_offset: isize,
) {
    let lanes = Vector::<T, S>::LEN;
    simd.vectorize(
        #[inline(always)]
        || {
            let blocks = split_evenly(a.nrows(), const { get_block_shape::<F, S>().0 });
            let is_contiguous = a.col_stride() == 1 && a.row_stride() == a.ncols() as isize;
            for (block_index, (first, rows)) in blocks.enumerate() {
                if is_contiguous {
                    let upcoming_rows =
                        a.as_ptr().wrapping_add((first + PREFETCH_ROWS) * a.ncols());
                    prefetch_span(upcoming_rows, rows * a.ncols());
                }
                // Successive row blocks prefetch successive cache lines of the next panel's rows.
                let b_prefetch_offset =
                    next_offset + (block_index % 4 * pad_to_cache_line::<T>(1)) as isize;
                macro_rules! call_microkernel {
                    ($rows:literal, $first:expr) => {{
                        let out = out.rb_mut().subrows_mut($first, $rows);
                        let a = a.subrows($first, $rows);
                        match b.ncols() / lanes {
                            3 if const { get_block_shape::<F, S>().1 == 3 } => {
                                compute_block::<F, T, S, $rows, 3>(
                                    simd,
                                    out,
                                    mode,
                                    a,
                                    b,
                                    b_prefetch_offset,
                                )
                            }
                            2 => compute_block::<F, T, S, $rows, 2>(
                                simd,
                                out,
                                mode,
                                a,
                                b,
                                b_prefetch_offset,
                            ),
                            _ => compute_block::<F, T, S, $rows, 1>(
                                simd,
                                out,
                                mode,
                                a,
                                b,
                                b_prefetch_offset,
                            ),
                        }
                    }};
                }
                match rows {
                    8 if const { has_height::<F, S>(8) } => call_microkernel!(8, first),
                    7 if const { has_height::<F, S>(7) } => call_microkernel!(7, first),
                    6 if const { has_height::<F, S>(6) } => call_microkernel!(6, first),
                    5 if const { has_height::<F, S>(5) } => call_microkernel!(5, first),
                    4 if const { has_height::<F, S>(4) } => call_microkernel!(4, first),
                    3 if const { has_height::<F, S>(3) } => call_microkernel!(3, first),
                    2 if const { has_height::<F, S>(2) } => call_microkernel!(2, first),
                    _ => {
                        for row in first..first + rows {
                            call_microkernel!(1, row);
                        }
                    }
                }
            }
        },
    );
}

/// The microkernel, for `ROWS` rows of `REGISTERS` registers. [`dispatch_gemm`] has checked the
/// depths and strides.
#[inline(always)]
fn compute_block<F: Term, T: Scalar, S: Simd, const ROWS: usize, const REGISTERS: usize>(
    simd: S,
    out: MatMut<'_, T>,
    mode: Accumulate,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    b_prefetch_offset: isize,
) {
    let lanes = Vector::<T, S>::LEN;
    assert!(
        a.nrows() == ROWS
            && out.nrows() == ROWS
            && b.ncols() == REGISTERS * lanes
            && out.ncols() == b.ncols()
    );
    let zero = Vector::<T, S>::splat(simd, T::default());
    let mut sums = [[zero; REGISTERS]; ROWS];
    for row in 0..ROWS {
        (0..REGISTERS).for_each(|register| {
            prefetch(
                out.as_ptr()
                    .wrapping_offset(row as isize * out.row_stride())
                    .wrapping_add(register * lanes),
            )
        });
    }
    let (mut a_column, mut b_row) = (a.as_ptr(), b.as_ptr());
    for _ in 0..a.ncols() {
        prefetch(b_row.wrapping_offset(b_prefetch_offset));
        prefetch_l1(a_column.wrapping_offset(PREFETCH_COLUMNS * a.col_stride()));
        let mut right = [zero; REGISTERS];
        for (register, right) in right.iter_mut().enumerate() {
            // SAFETY: `b_row` starts a contiguous row of `b`, which is REGISTERS registers long.
            *right = unsafe { load::<T, S>(simd, b_row.add(register * lanes)) };
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: `a_column` starts a column of `a`, which has ROWS rows.
            let left = Vector::<T, S>::splat(simd, unsafe {
                *a_column.offset(row as isize * a.row_stride())
            });
            for (sum, right) in sums.iter_mut().zip(right) {
                *sum = F::add::<T, S>(*sum, left, right);
            }
        }
        (a_column, b_row) =
            (a_column.wrapping_offset(a.col_stride()), b_row.wrapping_offset(b.row_stride()));
    }
    let (out_pointer, stride) = (out.as_ptr_mut(), out.row_stride());
    macro_rules! store_block {
        ($mode:expr) => {
            for (row, sums) in sums.iter().enumerate() {
                for (register, sum) in sums.iter().enumerate() {
                    let start = out_pointer.wrapping_offset(row as isize * stride);
                    // SAFETY: `out` is borrowed mutably, with ROWS contiguous rows of REGISTERS vectors.
                    let slot = unsafe { from_raw_parts_mut(start.add(register * lanes), lanes) };
                    let old = Vector::<T, S>::from_slice(simd, slot);
                    $mode.combine(|| old, *sum).store_slice(slot);
                }
            }
        };
    }
    match mode {
        Accumulate::Replace => store_block!(Accumulate::Replace),
        Accumulate::Add => store_block!(Accumulate::Add),
        Accumulate::Subtract => store_block!(Accumulate::Subtract),
    }
}

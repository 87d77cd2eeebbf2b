//! A matrix transpose fused with an affine map, in register blocks of 8 × 8.

use faer::MatRef;
use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch, f64x8};

use super::row_slice;
use super::{level, prefetch};
use crate::scalar::Scalar;

/// The dimension of the register block, and the minimum of both dimensions of the input.
pub(crate) const TRANSPOSE_BLOCK: usize = 8;

/// Writes the transpose of `(source - shift) * factor` to `out`, with row stride `stride`. The rows
/// of `source` must be contiguous. `shift` and `factor` have one entry for each row of `source` if
/// `PER_ROW`, and otherwise one for each column.
#[inline(never)]
pub(crate) fn transpose_block<S: Scalar, T: Scalar, const PER_ROW: bool>(
    source: MatRef<'_, S>,
    shift: &[f64],
    factor: &[f64],
    out: &mut [T],
    stride: usize,
) {
    dispatch!(level(), simd => transpose_block_simd::<_, S, T, PER_ROW>(simd, source, [shift, factor], out, stride));
}

#[inline(always)]
fn transpose_block_simd<V: Simd, S: Scalar, T: Scalar, const PER_ROW: bool>(
    simd: V,
    source: MatRef<'_, S>,
    [shift, factor]: [&[f64]; 2],
    out: &mut [T],
    stride: usize,
) {
    for first_row in iter_block_starts(source.nrows()) {
        let row_slices: [&[S]; TRANSPOSE_BLOCK] =
            std::array::from_fn(|i| row_slice(source, first_row + i));
        for first_column in iter_block_starts(source.ncols()) {
            let mut block = [f64x8::splat(simd, 0.0); TRANSPOSE_BLOCK];
            for (i, (row, slice)) in block.iter_mut().zip(row_slices).enumerate() {
                let slice = &slice[first_column..][..TRANSPOSE_BLOCK];
                prefetch(
                    slice.as_ptr().wrapping_offset(TRANSPOSE_BLOCK as isize * source.row_stride()),
                );
                let values = load_as_f64(simd, slice);
                *row = match PER_ROW {
                    true => (values - shift[first_row + i]) * factor[first_row + i],
                    false => {
                        (values - load_as_f64(simd, &shift[first_column..]))
                            * load_as_f64(simd, &factor[first_column..])
                    }
                };
            }
            // Three perfect shuffles of 8 rows transpose the block.
            for _ in 0..TRANSPOSE_BLOCK.ilog2() {
                let old = block;
                for i in 0..TRANSPOSE_BLOCK / 2 {
                    (block[2 * i], block[2 * i + 1]) =
                        old[i].interleave(old[i + TRANSPOSE_BLOCK / 2]);
                }
            }
            for (j, column) in block.into_iter().enumerate() {
                let out = &mut out[(first_column + j) * stride + first_row..][..TRANSPOSE_BLOCK];
                out.copy_from_slice(&column.to_array().map(T::from_f64));
            }
        }
    }
}

#[inline(always)]
fn load_as_f64<V: Simd, S: Scalar>(simd: V, values: &[S]) -> f64x8<V> {
    let values = &values[..TRANSPOSE_BLOCK];
    f64x8::load_array(simd, std::array::from_fn(|i| values[i].to_f64()))
}

/// Returns the starts of the blocks of [`TRANSPOSE_BLOCK`] that cover `0..count`. The last block
/// overlaps its predecessor, so that no remainder loop is needed.
#[inline(always)]
fn iter_block_starts(count: usize) -> impl Iterator<Item = usize> {
    (0..count).step_by(TRANSPOSE_BLOCK).map(move |first_row| first_row.min(count - TRANSPOSE_BLOCK))
}

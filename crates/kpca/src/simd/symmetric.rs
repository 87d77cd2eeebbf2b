//! The symmetric matrix-vector product (BLAS `symv`).
//!
//! Each entry of the lower triangle is loaded once, and used for both its row and its column.

use std::ops::Range;

use faer::MatRef;
use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch};

use super::row_slice;
use super::{Vector, level};

/// The dimension of the diagonal blocks, which must store both triangles: one cache line of f64.
pub(crate) const DIAGONAL_BLOCK: usize = 8;

/// Rows that are processed together, to amortize each load and store of `out`.
const BLOCK_ROWS: usize = 4;

/// Adds to `out` the terms of `matrix * vector` that come from `rows` of the lower triangle and
/// from their transpose. Both ends of `rows` must be multiples of [`DIAGONAL_BLOCK`].
#[inline(never)]
pub(crate) fn add_symmetric_product(
    out: &mut [f64],
    matrix: MatRef<'_, f64>,
    rows: Range<usize>,
    vector: &[f64],
) {
    dispatch!(level(), simd => add_symmetric_product_simd(simd, out, matrix, rows, vector));
}

#[inline(always)]
fn add_symmetric_product_simd<S: Simd>(
    simd: S,
    out: &mut [f64],
    matrix: MatRef<'_, f64>,
    rows: Range<usize>,
    vector: &[f64],
) {
    let lanes = Vector::<f64, S>::LEN;
    for first in rows.step_by(BLOCK_ROWS) {
        let diagonal_start = first / DIAGONAL_BLOCK * DIAGONAL_BLOCK;
        let row_slices: [&[f64]; BLOCK_ROWS] =
            std::array::from_fn(|row| row_slice(matrix, first + row));
        let row_factors: [f64; BLOCK_ROWS] = std::array::from_fn(|row| vector[first + row]);
        let mut sums = [Vector::<f64, S>::splat(simd, 0.0); BLOCK_ROWS];
        let [a, b, c, d] = row_slices;
        let split = |slice| <[f64]>::chunks_exact(slice, lanes);
        let columns = out[..diagonal_start].chunks_exact_mut(lanes).zip(vector.chunks_exact(lanes));
        for ((out, x), ((a, b), (c, d))) in
            columns.zip(split(a).zip(split(b)).zip(split(c).zip(split(d))))
        {
            let (x, mut column_sums) =
                (Vector::<f64, S>::from_slice(simd, x), Vector::<f64, S>::from_slice(simd, out));
            for (row, entries) in [a, b, c, d].into_iter().enumerate() {
                let entries = Vector::<f64, S>::from_slice(simd, entries);
                sums[row] = entries.mul_add(x, sums[row]);
                column_sums = entries.mul_add(row_factors[row], column_sums);
            }
            column_sums.store_slice(out);
        }
        for (row, mut sum) in sums.into_iter().enumerate() {
            for column in (diagonal_start..diagonal_start + DIAGONAL_BLOCK).step_by(lanes) {
                sum = Vector::<f64, S>::from_slice(simd, &row_slices[row][column..column + lanes])
                    .mul_add(
                        Vector::<f64, S>::from_slice(simd, &vector[column..column + lanes]),
                        sum,
                    );
            }
            out[first + row] += sum.reduce_sum();
        }
    }
}

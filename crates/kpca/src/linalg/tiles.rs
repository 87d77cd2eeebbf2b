//! Tiling, and parallel memory-bound operations on matrices, which would otherwise be serial
//! bottlenecks.

use std::ops::Range;

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};

use super::row_slice_mut;
use crate::data::Matrix;
use crate::error::Result;
use crate::runtime::{Run, chunk_ranges, get_chunk_row_count};
use crate::scalar::Scalar;

/// Minimum entry count at which a memory-bound loop takes longer than waking a thread.
const MIN_PARALLEL_ENTRIES: usize = 1 << 17;

/// The dimension of a square block that stays in the L1 cache while it is transposed.
const TRANSPOSE_TILE: usize = 32;

/// The row range, column range and entries of a submatrix.
pub(crate) type Tile<'a, T> = (Range<usize>, Range<usize>, MatMut<'a, T>);

/// Splits a matrix into tiles of at most `height` rows and `width` columns, in row-major order.
pub(crate) fn split_into_tiles<T>(
    mut rest: MatMut<'_, T>,
    height: usize,
    width: usize,
) -> Vec<Tile<'_, T>> {
    let mut tiles = Vec::new();
    for rows in chunk_ranges(0..rest.nrows(), height) {
        let mut tile_row;
        (tile_row, rest) = rest.split_at_row_mut(rows.len());
        for columns in chunk_ranges(0..tile_row.ncols(), width) {
            let tile;
            (tile, tile_row) = tile_row.split_at_col_mut(columns.len());
            tiles.push((rows.clone(), columns, tile));
        }
    }
    tiles
}

/// Calls `work` in parallel on each row index and row, and returns the results in row order. The
/// rows must be contiguous.
pub(crate) fn map_rows<T: Scalar, R: Send>(
    matrix: MatMut<'_, T>,
    work: impl Fn(usize, &mut [T]) -> R + Sync,
) -> Result<Vec<R>> {
    let map_tile = |first: usize, mut block: MatMut<'_, T>| -> Vec<R> {
        (0..block.nrows())
            .map(|row| work(first + row, row_slice_mut(block.rb_mut(), row)))
            .collect()
    };
    let (rows, columns) = matrix.shape();
    if rows * columns < MIN_PARALLEL_ENTRIES {
        return Ok(map_tile(0, matrix));
    }
    let tasks = split_into_tiles(matrix, get_chunk_row_count(columns), columns).into_iter();
    let results = Run::current().map(tasks, |(rows, _, tile)| Ok(map_tile(rows.start, tile)))?;
    Ok(results.into_iter().flatten().collect())
}

/// Copies `source`, of any layout, to `out`, whose rows must be contiguous.
pub(crate) fn copy<T: Scalar>(out: MatMut<'_, T>, source: MatRef<'_, impl Scalar>) -> Result<()> {
    let (rows, columns) = source.shape();
    if rows * columns < MIN_PARALLEL_ENTRIES {
        copy_tile(out, source);
        return Ok(());
    }
    let height = get_chunk_row_count(columns).max(TRANSPOSE_TILE).min(rows);
    Run::current().for_each(
        split_into_tiles(out, height, get_chunk_row_count(height)).into_iter(),
        |(rows, columns, out)| {
            copy_tile(out, source.get(rows, columns));
            Ok(())
        },
    )
}

fn copy_tile<T: Scalar>(mut out: MatMut<'_, T>, source: MatRef<'_, impl Scalar>) {
    let width = if source.col_stride() == 1 { source.ncols().max(1) } else { TRANSPOSE_TILE };
    for columns in chunk_ranges(0..source.ncols(), width) {
        for (index, row) in source.get(.., columns.clone()).row_iter().enumerate() {
            let out = row_slice_mut(out.rb_mut(), index)[columns.clone()].iter_mut();
            match row.try_as_row_major() {
                Some(row) => out
                    .zip(row.as_slice())
                    .for_each(|(out, value)| *out = T::from_f64(value.to_f64())),
                None => {
                    out.zip(row.iter()).for_each(|(out, value)| *out = T::from_f64(value.to_f64()))
                }
            }
        }
    }
}

pub(crate) fn transpose(matrix: &Matrix) -> Result<Matrix> {
    let mut out = Matrix::zeros(matrix.columns(), matrix.rows())?;
    copy(out.as_faer_mut(), matrix.as_faer().transpose())?;
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transpose_copy_and_map_rows_cover_all_entries_for_any_thread_count() {
        let shapes = [(0, 3), (3, 0), (5, 70), (3, 70_001), (70_001, 3), (401, 403)];
        for ((rows, columns), threads) in shapes.into_iter().flat_map(|it| [(it, 1), (it, 5)]) {
            let matrix = Matrix::from_fn(rows, columns, |i, j| (i * columns + j) as f64);
            Run::new().threads(threads).install(|| {
                let transposed = transpose(&matrix).unwrap();
                assert_eq!(transposed, Matrix::from_fn(columns, rows, |i, j| matrix[(j, i)]));
                let mut copied = Matrix::<f32>::zeros(rows, columns).unwrap();
                copy(copied.as_faer_mut(), matrix.as_faer()).unwrap();
                let check_row = |row, values: &mut [f32]| {
                    let copied = values.iter().map(|value| f64::from(*value));
                    copied.eq(matrix.row(row).iter().copied()).then_some(row)
                };
                let visited = map_rows(copied.as_faer_mut(), check_row).unwrap();
                assert_eq!(visited, (0..rows).map(Some).collect::<Vec<_>>());
            });
        }
    }
}

//! The blocks of the features' Gram matrix that a pass must compute, and a bound on the others.
//!
//! Features shrink quickly from pivot to pivot. Omitting the products of two groups of features adds
//! about `a b / λ` to the residual of eigenvalue `λ`, where `a` and `b` are the groups' sums of
//! squares. So each block of columns is computed only down to a last row, as in a skyline matrix.

use std::ops::Range;

use crate::backend::GramBlock;
use crate::linalg::norm;
use crate::runtime::chunk_ranges;
use crate::simd::{BLOCK_MULTIPLE, pad_to_cache_line};

/// Columns in one block: whole register blocks of f64.
const BLOCK_COLUMN_COUNT: usize = BLOCK_MULTIPLE / 2;

/// Returns the fewest products for which `a b` of each omitted block is within `tolerance`, or `None`
/// if all are needed. `squares` estimates each feature's sum of squares over all rows.
pub(crate) fn select_gram_blocks(squares: &[f64], tolerance: f64) -> Option<Vec<GramBlock>> {
    let rank = squares.len();
    let sum_squares = |features: Range<usize>| squares[features].iter().sum::<f64>();
    let can_omit_from = |row: usize, sum: f64| sum * sum_squares(row..rank) <= tolerance;
    let mut block_ends = (BLOCK_COLUMN_COUNT..rank).step_by(BLOCK_COLUMN_COUNT);
    let leading_count = block_ends.find(|&row| can_omit_from(row, sum_squares(row..rank)))?;
    let select_block = |columns: Range<usize>| {
        let mut rows = (leading_count..rank).step_by(pad_to_cache_line::<f64>(1));
        let row_end = rows.find(|&row| can_omit_from(row, sum_squares(columns.clone())));
        GramBlock { columns, row_end: row_end.unwrap_or(rank) }
    };
    Some(chunk_ranges(0..leading_count, BLOCK_COLUMN_COUNT).map(select_block).collect())
}

/// Returns a bound on `‖F D vector‖`, where `D` is the part of `Fᵀ F` that `blocks` omit, and
/// `squares` is the diagonal of `Fᵀ F`.
pub(crate) fn bound_omitted_products(blocks: &[GramBlock], squares: &[f64], vector: &[f64]) -> f64 {
    let bound_block = |rows: &Range<usize>, columns: &Range<usize>| {
        let [a, b] = [rows, columns].map(|group| squares[group.clone()].iter().sum::<f64>());
        a * b.sqrt() * norm(&vector[columns.clone()])
    };
    let trailing = blocks.last().map_or(0, |block| block.columns.end)..squares.len();
    let off_diagonal_bounds = blocks.iter().map(|GramBlock { columns, row_end }| {
        let rows = *row_end..squares.len();
        bound_block(&rows, columns) + bound_block(columns, &rows)
    });
    bound_block(&trailing, &trailing) + off_diagonal_bounds.sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::ResidualSelection;
    use crate::data::{Affine, Input, Matrix};
    use crate::kernel::{FittedKernel, Kernel};
    use crate::linalg::dot;
    use crate::nystrom::{PivotStrategy, select_pivots};
    use crate::random::Random;

    #[test]
    fn kept_products_are_exact_and_omitted_ones_are_within_the_bound() -> crate::Result<()> {
        let x = crate::datasets::circles(600, 0)?.rows;
        let (rows, kernel) =
            (x.as_rows(), FittedKernel::new(&Kernel::rbf(2.0), Affine::identity(2)));
        let strategy = PivotStrategy::Greedy { trial_cost: f64::INFINITY, max_useful_rank: 150 };
        let basis = select_pivots(&kernel, rows, strategy, 1e-13, 150, &mut Random::new(0))?.basis;
        let (rank, map, full) =
            (basis.rank(), basis.get_feature_map()?, basis.accumulate_gram(rows)?);
        let squares: Vec<f64> = (0..rank).map(|j| full.products[(j, j)]).collect();
        assert!(select_gram_blocks(&squares, 0.0).is_none());
        let blocks = select_gram_blocks(&squares, 1e-3).unwrap();
        let (partial, _) =
            map.accumulate_partial_gram(rows, &blocks, ResidualSelection::default())?;

        let omitted = Matrix::from_fn(rank + 1, rank + 1, |i, j| {
            let (actual, expected) =
                (partial.products[(i.max(j), i.min(j))], full.products[(i.max(j), i.min(j))]);
            let is_omitted = actual == 0.0 && i != j && i.max(j) < rank;
            assert!(is_omitted || (actual - expected).abs() < 1e-11, "at {i}, {j}");
            if is_omitted { expected } else { 0.0 }
        });
        assert!(omitted.as_slice().iter().filter(|value| **value != 0.0).count() > rank * rank / 4);

        let vector: Vec<f64> = squares.iter().map(|square| square.sqrt()).collect();
        let product: Vec<f64> = (0..rank).map(|i| dot(&omitted.row(i)[..rank], &vector)).collect();
        let error: Vec<f64> =
            map.compute_features(rows)?.iter_rows().map(|row| dot(row, &product)).collect();
        assert!(norm(&error) <= bound_omitted_products(&blocks, &squares, &vector));
        Ok(())
    }
}

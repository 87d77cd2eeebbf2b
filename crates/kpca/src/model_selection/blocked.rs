//! Folds of contiguous blocks of rows, for series in which neighboring rows are correlated.

use super::Split;
use super::groups::{
    MIN_DISTINCT_ROWS, SAMPLE_ROW_COUNT, find_first_occurrences, has_continuous_column,
};
use crate::data::Rows;
use crate::error::Result;

/// Each fit then has nine tenths of the rows, so its error is close to that of the full fit.
const FOLD_COUNT: usize = 10;

/// A long table is cut into this many blocks, so that each fold samples its whole length.
const MAX_BLOCK_COUNT: usize = 10 * FOLD_COUNT;

/// Minimum row count of a block, unless the block is a whole fold.
const MIN_BLOCK_LENGTH: usize = 200;

/// A block is also this many times as long as the gap, so that the gaps remove few training rows.
const MIN_BLOCK_LENGTH_PER_GAP: usize = 8;

/// The assignment of blocks to folds.
#[derive(Clone, Copy)]
pub(crate) struct BlockLayout {
    pub max_fold_count: usize,
    /// Whether each block is a single row, for independent rows that are sorted by group.
    pub is_interleaved: bool,
    /// The rows on each side of a held-out row that its fold should not train on.
    pub gap: usize,
}

impl Default for BlockLayout {
    fn default() -> Self {
        Self { max_fold_count: FOLD_COUNT, is_interleaved: false, gap: 0 }
    }
}

impl Split {
    /// Returns as many of the folds of `layout` as hold out `min_test_count` distinct rows, and at least two.
    /// Identical rows stay in one fold if the table has a continuous column.
    pub fn blocked(rows: Rows<'_>, min_test_count: f64, layout: BlockLayout) -> Result<Self> {
        let (row_count, mut ranks) = (rows.rows(), find_first_occurrences(rows)?);
        let mut distinct_count = 0;
        for row in 0..row_count {
            let is_first = ranks[row] == row;
            ranks[row] = if is_first { distinct_count } else { ranks[ranks[row]] };
            distinct_count += usize::from(is_first);
        }
        let sample = 0..row_count.min(SAMPLE_ROW_COUNT);
        let threshold = ranks[sample.clone()].iter().max().map_or(0, |rank| rank + 1) / 2;
        if !((MIN_DISTINCT_ROWS..row_count).contains(&distinct_count)
            && has_continuous_column(rows, sample, threshold))
        {
            (ranks, distinct_count) = ((0..row_count).collect(), row_count);
        }

        let max_folds = layout.max_fold_count.min(distinct_count);
        let min_block_length = MIN_BLOCK_LENGTH.max(MIN_BLOCK_LENGTH_PER_GAP * layout.gap);
        let block_count = match layout.is_interleaved {
            true => distinct_count,
            false => {
                ((distinct_count / min_block_length).min(MAX_BLOCK_COUNT) / max_folds).max(1)
                    * max_folds
            }
        };
        let required_folds = (min_test_count / distinct_count as f64 * max_folds as f64).ceil();
        let fold_count = (required_folds as usize).max(2).min(max_folds);
        let find_fold = |rank: usize| {
            let offset = rank * block_count / distinct_count % max_folds;
            (0..fold_count).find(|fold| fold * max_folds / fold_count == offset)
        };
        Ok(Self::new(fold_count, ranks.into_iter().map(find_fold)).with_gap(layout.gap))
    }
}

#[cfg(test)]
mod tests {
    use super::{BlockLayout, Split};
    use crate::data::{Input, Matrix};

    fn list_test_sets(row_count: usize, min_test_count: f64) -> Vec<Vec<usize>> {
        let x = Matrix::from_fn(row_count, 1, |row, _| row as f64);
        let split = Split::blocked(x.as_rows(), min_test_count, BlockLayout::default()).unwrap();
        (0..split.fold_count()).map(|fold| split.build_fold(fold).test).collect()
    }

    #[test]
    fn short_table_is_held_out_completely_in_ten_blocks() {
        let test_sets = list_test_sets(505, 2500.0);
        assert_eq!(test_sets.len(), 10);
        assert_eq!(test_sets.concat(), (0..505).collect::<Vec<_>>());
        assert_eq!(list_test_sets(3, 2500.0).len(), 3);
    }

    #[test]
    fn long_table_uses_two_folds_that_span_its_length() {
        let test_sets = list_test_sets(100_000, 2500.0);
        assert_eq!(test_sets.len(), 2);
        assert!(test_sets.iter().all(|test| test[0] < 10_000 && test[9999] >= 90_000));
        assert_eq!(list_test_sets(100_000, 250_000.0).len(), 10);
    }
}

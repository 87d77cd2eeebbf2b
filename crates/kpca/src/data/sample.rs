//! Priority sampling of rows, which does not depend on how a table is split into chunks.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{OwnedData, Rows, TopK, WeightedData, Weights};
use crate::error::Result;
use crate::runtime::{Run, chunk_ranges, get_chunk_row_count};

const TASK_ROWS_PER_SELECTED_ROW: usize = 32;

/// Returns `weight` over a uniform number in `(0, 1]` that depends only on `seed` and `row_index`.
/// The rows with the largest priorities are a sample in proportion to their weights.
pub fn draw_priority(weight: f64, seed: u64, row_index: u64) -> f64 {
    let hash = XxHash3_64::oneshot_with_seed(seed, &row_index.to_le_bytes());
    weight * (u64::MAX as f64 / (hash as f64 + 1.0))
}

/// The `capacity` rows with the largest priorities, in descending order of priority.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PrioritySample {
    capacity: usize,
    priorities: Vec<f64>,
    rows: Option<WeightedData>,
    /// The largest priority of a row that is not in the sample, or 0.
    max_excluded_priority: f64,
}

impl PrioritySample {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// The sampled rows with their own weights, or `None` while the sample is empty.
    pub fn rows(&self) -> Option<Rows<'_>> {
        self.rows.as_ref().map(WeightedData::as_rows)
    }

    /// The smallest priority, once the sample is full.
    pub fn threshold(&self) -> Option<f64> {
        self.priorities.last().copied().filter(|_| self.priorities.len() == self.capacity)
    }

    /// Returns the weights with which sums over the first `count` rows estimate sums over the table
    /// (Duffield, Lund and Thorup 2007), or `None` if the table is unweighted.
    pub fn compute_representative_weights(&self, count: usize) -> Option<Vec<f64>> {
        let threshold = self.priorities.get(count).unwrap_or(&self.max_excluded_priority);
        let weights = self.rows.as_ref()?.weights.as_ref()?.iter().take(count);
        Some(weights.map(|weight| weight.max(*threshold)).collect())
    }

    /// Returns all sampled rows with those weights, or `None` if the sample is empty.
    pub fn into_representative(self) -> Option<WeightedData> {
        let weights = self.compute_representative_weights(usize::MAX);
        self.rows.map(|rows| WeightedData { weights, ..rows })
    }

    /// Samples from `rows` in proportion to their weights. Those of positive weight are numbered
    /// from `first_row` in the whole table.
    pub fn insert_by_weight(&mut self, rows: Rows<'_>, seed: u64, first_row: u64) -> Result<()> {
        if self.capacity == 0 {
            return self.insert(rows, []);
        }
        let (run, weights) = (Run::current(), rows.weights().without_normalization());
        let count = self.capacity.saturating_add(1);
        // Each task selects `count` rows, so it must take many more.
        let task_row_count =
            count.saturating_mul(TASK_ROWS_PER_SELECTED_ROW).max(get_chunk_row_count(1));
        let mut next_number = first_row;
        let number_task = |range: Range<usize>| {
            let positive_count = weights.slice(range.clone()).totals().positive_count as u64;
            next_number = next_number.wrapping_add(positive_count);
            (range, next_number.wrapping_sub(positive_count))
        };
        let select = |(): &mut (), (range, first_number): (Range<usize>, u64)| {
            let mut selection = TopK::new(count);
            for (row, number) in range.filter(|&row| weights.get(row) > 0.0).zip(0..) {
                let number = first_number.wrapping_add(number);
                selection.push(draw_priority(weights.get(row), seed, number), || row);
            }
            Ok(selection)
        };
        let (tasks, mut selection) =
            (chunk_ranges(0..rows.rows(), task_row_count), TopK::new(count));
        run.fold(tasks.map(number_task), || Ok(()), select, |part| selection.merge(part))?;
        self.insert(rows, selection.into_sorted_vec())
    }

    /// Adds the rows of another sample. An empty sample adopts the capacity of `other`.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.capacity = self.capacity.max(other.capacity);
        self.max_excluded_priority = self.max_excluded_priority.max(other.max_excluded_priority);
        let candidates = other.priorities.iter().copied().zip(0..);
        other.rows().map_or(Ok(()), |rows| self.insert(rows, candidates))
    }

    /// Offers each `(priority, index into rows)` pair.
    pub fn insert(
        &mut self,
        rows: Rows<'_>,
        candidates: impl IntoIterator<Item = (f64, usize)>,
    ) -> Result<()> {
        let old_rows = self.rows().unwrap_or(rows);
        rows.check_feature_count(old_rows.columns())?;
        let mut selection = TopK::new(self.capacity.saturating_add(1));
        (self.priorities.iter().zip(0..)).for_each(|(&old, row)| selection.push(old, || (0, row)));
        candidates.into_iter().for_each(|(new, row)| selection.push(new, || (1, row)));
        let mut entries = selection.into_sorted_vec();
        let excluded = (entries.len() > self.capacity).then(|| entries.pop()).flatten();
        let (priorities, indices): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        if indices.iter().any(|&(table, _)| table == 1) {
            let weights = [old_rows, rows].map(|rows| rows.weights().without_normalization());
            let get_weight = |&(table, row): &(usize, usize)| weights[table].get(row);
            self.rows = Some(WeightedData {
                data: OwnedData::gather_from(&[old_rows, rows], &indices)?,
                weights: (!weights.iter().all(Weights::is_unit))
                    .then(|| indices.iter().map(get_weight).collect()),
            });
            self.priorities = priorities;
        }
        self.max_excluded_priority =
            self.max_excluded_priority.max(excluded.map_or(0.0, |it| it.0));
        Ok(())
    }
}

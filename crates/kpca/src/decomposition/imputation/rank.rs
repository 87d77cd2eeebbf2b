//! Selection of an imputer's rank, by its error on observed cells that are held out.

use std::collections::{BTreeMap, HashSet};

use super::iteration::{Iteration, MISSING_CELL_BYTES};
use super::{ImputationOptions, MEMORY_ADVICE};
use crate::data::{Input, Matrix, Rows};
use crate::error::Result;
use crate::linalg::mean;
use crate::random::Random;
use crate::runtime::Run;
use crate::statistics::ColumnMoments;

/// The candidates. The error changes slowly at a large rank, where a fit costs most.
const RANKS: [usize; 14] = [0, 1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64];

/// The search ends after this many candidates without an improvement.
const MAX_FAILURE_COUNT: usize = 3;

/// A larger rank must reduce the error to this fraction, which is beyond the effect of the tolerance.
const MAX_ERROR_RATIO: f64 = 0.995;

/// The first tolerance of the iteration, in standard deviations.
const INITIAL_TOLERANCE: f64 = 1e-2;

/// The tolerance is reduced to this fraction of the error, so that it does not affect the error.
const TOLERANCE_FRACTION: f64 = 0.05;

/// With a smaller root-mean-square error, in standard deviations, the table has no noise.
const MIN_ERROR: f64 = 1e-5;

/// A candidate that needs more iterations is close to overfitting.
const MAX_ITERATIONS: usize = 20;

/// Each fold holds out one of this many cells.
const FOLD_COUNT: usize = 10;

/// Folds are evaluated until they hold out this many cells, which gives the error to a few percent.
const TARGET_CELL_COUNT: usize = 2000;

/// The sample has about this many cells, within `SAMPLE_ROW_BOUNDS`.
const SAMPLE_CELL_COUNT: usize = 1 << 20;

/// The minimum and maximum row count of the sample: several for each of 64 components.
const SAMPLE_ROW_BOUNDS: [usize; 2] = [256, 2048];

/// The size of a table, in which copies of a row count once, since they do not constrain the fills.
pub(super) struct TableSize {
    row_count: usize,
    column_count: usize,
    observed_count: usize,
}

impl TableSize {
    /// Counts the distinct `rows` of positive weight, and their observed cells.
    pub fn measure(rows: Rows<'_>) -> Result<Self> {
        let (mut hashes, mut buffer, run) = (HashSet::new(), Vec::new(), Run::current());
        let (column_count, mut missing_count) = (rows.columns(), 0);
        for row in rows.weights().iter_positive() {
            run.check()?;
            if hashes.insert(rows.hash_row(row, &mut buffer)) {
                rows.for_each_stored(row, |_, value| missing_count += usize::from(value.is_nan()));
            }
        }
        let observed_count = hashes.len() * column_count - missing_count;
        Ok(Self { row_count: hashes.len(), column_count, observed_count })
    }

    /// Returns whether a model of `rank` has fewer parameters than the table has observed cells.
    /// Otherwise it reproduces those cells whatever the fills are.
    pub fn is_identifiable(&self, rank: usize) -> bool {
        let [k, n, d] = [rank, self.row_count, self.column_count].map(|count| count as f64);
        rank == 0 || (k < d.min(n - 1.0) && d + k * (n + d - k - 1.0) < self.observed_count as f64)
    }
}

fn get_sample_capacity(column_count: usize) -> usize {
    (SAMPLE_CELL_COUNT / column_count).clamp(SAMPLE_ROW_BOUNDS[0], SAMPLE_ROW_BOUNDS[1])
}

fn get_fold_count(cell_count: usize) -> usize {
    (FOLD_COUNT * TARGET_CELL_COUNT).div_ceil(cell_count).min(FOLD_COUNT)
}

/// Returns the memory of the sample and the folds for a table of this shape.
pub(super) fn estimate_bytes(
    row_count: usize,
    column_count: usize,
    missing_fraction: f64,
) -> usize {
    let cell_count = row_count.min(get_sample_capacity(column_count)) * column_count;
    let fill_bytes = (missing_fraction + 1.0 / FOLD_COUNT as f64) * MISSING_CELL_BYTES as f64;
    let fold_bytes = size_of::<f64>() + fill_bytes as usize;
    cell_count * (size_of::<f64>() + get_fold_count(cell_count) * fold_bytes)
}

/// A rank, and the root-mean-square error of its fills in standard deviations.
pub(super) struct Candidate {
    pub rank: usize,
    error: f64,
}

impl Candidate {
    pub fn is_exact(&self) -> bool {
        self.error < MIN_ERROR
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        self.error < MAX_ERROR_RATIO * other.error
    }
}

/// The rows of one fold, whose held-out cells are missing too.
struct Fold {
    table: Matrix,
    /// The indices of the held-out cells among the values of `table`.
    cells: Vec<usize>,
}

/// Returns the rank with the smallest error. `moments` are those of `rows`.
pub(super) fn cross_validate(
    options: &ImputationOptions,
    rows: Rows<'_>,
    moments: &ColumnMoments,
) -> Result<Candidate> {
    let missing_fraction = 1.0 - mean(&moments.weight_sums) / rows.weights().sum();
    let (hashes, (indices, weights)): (Vec<u64>, (Vec<usize>, Vec<f64>)) =
        sample_distinct_rows(rows)?.into_iter().unzip();
    let (column_count, run) = (rows.columns(), Run::current());
    let fold_count = get_fold_count(indices.len() * column_count);
    let bytes = estimate_bytes(indices.len(), column_count, missing_fraction);
    run.with_reserved_memory("selecting the rank for imputation", bytes, MEMORY_ADVICE, || {
        let sample = rows.gather(&indices)?;
        let folds = (0..fold_count).map(|fold| hold_out(&sample, &hashes, fold));
        let mut folds = folds.collect::<Result<Vec<_>>>()?;
        let fold_size = TableSize::measure(folds[0].table.as_rows())?;
        let source = sample.as_rows().with_valid_weights(Some(&weights));
        let mut iterations: Vec<_> = (folds.iter_mut())
            .map(|Fold { table, cells }| (Iteration::new(options, table, source, moments), &*cells))
            .collect();
        let (mut best, mut failure_count) = (Candidate { rank: 0, error: f64::INFINITY }, 0);
        let mut tolerance = INITIAL_TOLERANCE;
        for (index, rank) in RANKS.into_iter().enumerate() {
            if failure_count == MAX_FAILURE_COUNT
                || best.is_exact()
                || !fold_size.is_identifiable(rank)
            {
                break;
            }
            run.report_step("Selecting the rank for imputation", index as f64 / RANKS.len() as f64);
            let mut error = measure_error(&mut iterations, &sample, rank, tolerance)?;
            while error >= MIN_ERROR && 2.0 * TOLERANCE_FRACTION * error < tolerance {
                tolerance = TOLERANCE_FRACTION * error;
                error = measure_error(&mut iterations, &sample, rank, tolerance)?;
            }
            failure_count += 1;
            let candidate = Candidate { rank, error };
            if candidate.is_better_than(&best) {
                (best, failure_count) = (candidate, 0);
            }
        }
        Ok(best)
    })
}

/// Continues the iteration of each fold of `sample` at `rank`, and returns the root-mean-square
/// error of its held-out cells.
fn measure_error(
    folds: &mut [(Iteration<'_>, &Vec<usize>)],
    sample: &Matrix,
    rank: usize,
    tolerance: f64,
) -> Result<f64> {
    let (mut sum, mut weight_sum, run) = (0.0, 0.0, Run::current().without_progress());
    for (iteration, cells) in folds {
        iteration.run(rank, tolerance, MAX_ITERATIONS, &run)?;
        for &cell in cells.iter() {
            let (weight, unit) = iteration.get_weight_and_unit(cell);
            let difference = iteration.table.as_slice()[cell] - sample.as_slice()[cell];
            (sum, weight_sum) = (sum + weight * (difference / unit).powi(2), weight_sum + weight);
        }
    }
    Ok((sum / weight_sum.max(f64::MIN_POSITIVE)).sqrt())
}

/// Returns the index and total weight of the distinct rows with the smallest hashes, by hash. The
/// sample does not depend on the order of the rows, and no row's copy can reveal its held-out cells.
fn sample_distinct_rows(rows: Rows<'_>) -> Result<BTreeMap<u64, (usize, f64)>> {
    let capacity = get_sample_capacity(rows.columns());
    let (mut sample, mut buffer, run) = (BTreeMap::new(), Vec::new(), Run::current());
    for row in rows.weights().iter_positive() {
        run.check()?;
        let entry = sample.entry(rows.hash_row(row, &mut buffer)).or_insert((row, 0.0));
        entry.1 += rows.weights().get(row);
        if sample.len() > capacity {
            sample.pop_last();
        }
    }
    Ok(sample)
}

/// Copies `sample` without the observed cells of `fold`, which each row's hash selects.
fn hold_out(sample: &Matrix, hashes: &[u64], fold: usize) -> Result<Fold> {
    let (mut table, mut cells) = (sample.try_clone()?, Vec::new());
    for (row, &hash) in hashes.iter().enumerate() {
        let mut random = Random::new(hash);
        for (column, value) in table.row_mut(row).iter_mut().enumerate() {
            if random.index(FOLD_COUNT) == fold && !value.is_nan() {
                *value = f64::NAN;
                cells.push(row * sample.columns() + column);
            }
        }
    }
    Ok(Fold { table, cells })
}

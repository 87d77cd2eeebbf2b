//! Parallel construction of matrices.

use std::ops::Range;

use crate::data::Matrix;
use crate::error::Result;
use crate::runtime::{Run, chunk_ranges};
use crate::scalar::Scalar;

impl Run {
    /// Allocates a zero matrix of shape `(rows, columns)`, and calls `fill` in parallel on each
    /// chunk of `chunk_rows` rows.
    pub(crate) fn fill_rows<T: Scalar>(
        &self,
        rows: usize,
        columns: usize,
        chunk_rows: usize,
        fill: impl Fn(Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Matrix<T>> {
        self.fill_rows_with(rows, columns, chunk_rows, || Ok(()), |(), rows, out| fill(rows, out))
    }

    /// Runs `fill_rows` with a per-thread workspace, which `make_workspace` creates on first use.
    pub(crate) fn fill_rows_with<T: Scalar, S>(
        &self,
        rows: usize,
        columns: usize,
        chunk_rows: usize,
        make_workspace: impl Fn() -> Result<S> + Sync,
        fill: impl Fn(&mut S, Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Matrix<T>> {
        let mut matrix = Matrix::zeros(rows, columns)?;
        let tasks = chunk_ranges(0..rows, chunk_rows)
            .zip(matrix.as_mut_slice().chunks_mut(chunk_rows * columns.max(1)));
        self.for_each_with(tasks, make_workspace, |workspace, (rows, out)| {
            fill(workspace, rows, out)
        })?;
        Ok(matrix)
    }
}

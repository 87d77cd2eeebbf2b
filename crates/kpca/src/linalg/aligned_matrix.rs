use std::ops::Range;

use faer::{MatMut, MatRef};

use crate::error::Result;
use crate::runtime::AlignedBuffer;
use crate::scalar::Scalar;
use crate::simd::pad_to_cache_line;

/// A row-major matrix whose rows are aligned to cache lines, for the operands of SIMD kernels.
pub(crate) struct AlignedMatrix<T = f64> {
    values: AlignedBuffer<T>,
    rows: usize,
    columns: usize,
    stride: usize,
}

impl<T: Scalar> AlignedMatrix<T> {
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        // A stride of an odd number of cache lines spreads each column over all cache sets.
        let cache_line_length = pad_to_cache_line::<T>(1);
        let stride = (columns.div_ceil(cache_line_length) | 1) * cache_line_length;
        Ok(Self {
            values: AlignedBuffer::zeros(rows.saturating_mul(stride))?,
            rows,
            columns,
            stride,
        })
    }

    /// Copies `matrix`, and pads its rows with zeros to `columns` entries.
    pub fn copy_of(matrix: MatRef<'_, impl Scalar>, columns: usize) -> Result<Self> {
        let mut aligned = Self::zeros(matrix.nrows(), columns)?;
        super::copy(aligned.view_mut().subcols_mut(0, matrix.ncols()), matrix)?;
        Ok(aligned)
    }

    /// Moves the rows at `indices`, which must be ascending, to the first `indices.len()` rows.
    pub fn keep_rows(&mut self, indices: &[usize]) {
        for (target, &source) in
            indices.iter().enumerate().filter(|(target, source)| target != *source)
        {
            self.values.copy_within(
                source * self.stride..(source + 1) * self.stride,
                target * self.stride,
            );
        }
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.values
    }

    pub fn row(&self, row: usize) -> &[T] {
        &self.values[row * self.stride..][..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.values[row * self.stride..][..self.columns]
    }

    pub fn view(&self) -> MatRef<'_, T> {
        MatRef::from_row_major_slice(&self.values, self.rows, self.stride).subcols(0, self.columns)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, T> {
        MatMut::from_row_major_slice_mut(&mut self.values, self.rows, self.stride)
            .subcols_mut(0, self.columns)
    }

    pub fn rows(&self, rows: Range<usize>) -> MatRef<'_, T> {
        self.view().subrows(rows.start, rows.len())
    }

    pub fn rows_mut(&mut self, rows: Range<usize>) -> MatMut<'_, T> {
        self.view_mut().subrows_mut(rows.start, rows.len())
    }
}

use std::ops::{Index, IndexMut};

use faer::{MatMut, MatRef};

use super::{MatrixView, Scalar};
use crate::error::{Error, Result};
use crate::runtime::{allocate_zeroed, chunk_ranges};

/// An owned, dense, row-major matrix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix<T = f64> {
    values: Vec<T>,
    rows: usize,
    columns: usize,
}

pub(super) fn check_length(length: usize, rows: usize, columns: usize) -> Result<()> {
    if rows.checked_mul(columns) == Some(length) {
        return Ok(());
    }
    Err(Error::Input(format!("{length} values do not match the shape ({rows}, {columns})")))
}

impl<T: Scalar> Matrix<T> {
    /// Creates a matrix of shape `(rows, columns)` from row-major `values`.
    pub fn new(values: Vec<T>, rows: usize, columns: usize) -> Result<Self> {
        check_length(values.len(), rows, columns)?;
        Ok(Self { values, rows, columns })
    }

    /// Creates a zero matrix. Returns an error if the allocation fails.
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        Ok(Self { values: allocate_zeroed(rows.saturating_mul(columns))?, rows, columns })
    }

    /// Creates the matrix whose entry at `(row, column)` is `entry(row, column)`.
    pub fn from_fn(rows: usize, columns: usize, mut entry: impl FnMut(usize, usize) -> T) -> Self {
        let mut values = Vec::with_capacity(rows * columns);
        for row in 0..rows {
            values.extend((0..columns).map(|column| entry(row, column)));
        }
        Self { values, rows, columns }
    }

    /// Returns the number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Returns the number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Returns one row. Panics if `row` is out of range.
    pub fn row(&self, row: usize) -> &[T] {
        &self.values[row * self.columns..][..self.columns]
    }

    /// Returns one mutable row. Panics if `row` is out of range.
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.values[row * self.columns..][..self.columns]
    }

    /// Iterates over the rows.
    pub fn iter_rows(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.rows).map(|row| self.row(row))
    }

    /// Returns all values in row-major order.
    pub fn as_slice(&self) -> &[T] {
        &self.values
    }

    /// Returns all values in row-major order, mutably.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// Converts the matrix to its values in row-major order.
    pub fn into_vec(self) -> Vec<T> {
        self.values
    }

    /// Returns a borrowed view.
    pub fn view(&self) -> MatrixView<'_, T> {
        self.as_faer().into()
    }

    /// Returns a faer view.
    pub fn as_faer(&self) -> MatRef<'_, T> {
        MatRef::from_row_major_slice(&self.values, self.rows, self.columns)
    }

    pub(crate) fn as_faer_mut(&mut self) -> MatMut<'_, T> {
        MatMut::from_row_major_slice_mut(&mut self.values, self.rows, self.columns)
    }

    pub(crate) fn from_faer(matrix: MatRef<'_, T>) -> Self {
        let mut values = Vec::with_capacity(matrix.nrows() * matrix.ncols());
        for row in matrix.row_iter() {
            match row.try_as_row_major() {
                Some(row) => values.extend_from_slice(row.as_slice()),
                None => values.extend(row.iter()),
            }
        }
        Self { values, rows: matrix.nrows(), columns: matrix.ncols() }
    }

    /// Clones the matrix. Returns an error if the allocation fails.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::zeros(self.rows, self.columns)?;
        copy.values.copy_from_slice(&self.values);
        Ok(copy)
    }

    /// Copies the lower triangle of a square matrix onto the upper.
    pub(crate) fn mirror_lower(&mut self) {
        // Blocks of rows keep both the source and the destination in cache.
        for block in chunk_ranges(0..self.rows, 16) {
            for column in 0..block.end {
                for row in block.start.max(column + 1)..block.end {
                    self.values[column * self.columns + row] =
                        self.values[row * self.columns + column];
                }
            }
        }
    }

    /// Keeps the first `rows` rows.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        self.values.truncate(self.rows * self.columns);
        self.values.shrink_to_fit();
    }

    /// Appends the rows of `other`. The column counts must be equal unless `self` has no rows.
    pub(crate) fn append(&mut self, other: &Self) {
        assert!(self.rows == 0 || self.columns == other.columns);
        self.values.extend_from_slice(&other.values);
        (self.rows, self.columns) = (self.rows + other.rows, other.columns);
    }

    /// Converts the values to another scalar type.
    pub fn convert<U: Scalar>(self) -> Matrix<U> {
        let values = bytemuck::try_cast_vec(self.values).unwrap_or_else(|(_, values)| {
            values.iter().map(|value| U::from_f64(value.to_f64())).collect()
        });
        Matrix { values, rows: self.rows, columns: self.columns }
    }
}

impl Matrix {
    pub(crate) fn identity(dimension: usize) -> Self {
        Self::from_fn(dimension, dimension, |i, j| f64::from(i == j))
    }
}

impl<T: Scalar> Index<(usize, usize)> for Matrix<T> {
    type Output = T;
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.row(row)[column]
    }
}

impl<T: Scalar> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.row_mut(row)[column]
    }
}

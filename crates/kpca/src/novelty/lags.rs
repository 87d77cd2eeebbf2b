//! Time lags, for dynamic PCA (Ku, Storer and Georgakis 1995).

use crate::data::{Matrix, Rows};
use crate::error::Result;

/// The last `lag_count` rows of a series, newest first. An unknown value is NaN.
#[derive(Clone, Debug)]
pub(super) struct LagHistory(Vec<f64>);

impl LagHistory {
    pub fn new(lag_count: usize, column_count: usize) -> Self {
        Self(vec![f64::NAN; lag_count * column_count])
    }

    /// Returns each row followed by the rows before it, newest first:
    /// `[row_count, (lag_count + 1) * column_count]`. The history then ends with the last row.
    pub fn append_lags(&mut self, rows: Rows<'_>) -> Result<Matrix> {
        let (column_count, history_length) = (rows.columns(), self.0.len());
        let mut lagged = Matrix::zeros(rows.rows(), column_count + history_length)?;
        for row in 0..rows.rows() {
            let out = lagged.row_mut(row);
            rows.for_each_stored(row, |column, value| out[column] = value);
            out[column_count..].copy_from_slice(&self.0);
            self.0.copy_from_slice(&out[..history_length]);
        }
        Ok(lagged)
    }

    /// Appends a row whose values are all unknown.
    pub fn skip_row(&mut self, column_count: usize) {
        let history_length = self.0.len();
        self.0.splice(..0, std::iter::repeat_n(f64::NAN, column_count));
        self.0.truncate(history_length);
    }
}

use super::Rows;
use crate::error::{Error, Result};

/// A data matrix that is read in chunks of rows, and can be read repeatedly.
pub trait RowSource {
    /// Calls `visit` on each chunk in order, from the first row, and stops at the first error.
    fn scan(&mut self, visit: &mut dyn FnMut(Rows<'_>) -> Result<()>) -> Result<()>;
}

impl RowSource for Rows<'_> {
    fn scan(&mut self, visit: &mut dyn FnMut(Rows<'_>) -> Result<()>) -> Result<()> {
        visit(*self)
    }
}

/// Calls `visit` on each chunk and the global index of its first row. Errors report global row
/// indices.
pub(crate) fn scan_with_row_offsets(
    source: &mut dyn RowSource,
    mut visit: impl FnMut(Rows<'_>, usize) -> Result<()>,
) -> Result<()> {
    let (mut rows, mut columns) = (0, 0);
    source.scan(&mut |chunk| {
        let first_row = rows;
        (rows, columns) = (rows + chunk.rows(), chunk.columns());
        match chunk.rows() {
            0 => Ok(()),
            _ => visit(chunk, first_row).map_err(|error| error.with_row_offset(first_row)),
        }
    })?;
    if rows == 0 { Err(Error::Empty { rows, columns }) } else { Ok(()) }
}

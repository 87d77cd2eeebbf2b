//! A table that is a sparse matrix, whose entries a file lists in any order.
//!
//! A scan returns the whole table as one batch in CSR format.

use kpca::Scalar;

use super::values::{SparsePattern, Values, match_values};
use super::{
    Batch, BatchVisitor, Column, ColumnKind, Projection, ReadOptions, Reader, Table,
    check_columns_fit,
};
use crate::error::{CliError, Result, data_error, usage_error};
use crate::memory::TableSize;

/// An entry's row, column and value before it is sorted into the batch.
const UNSORTED_ENTRY_BYTES: usize = 2 * size_of::<u32>() + size_of::<f64>();

/// A row's offset in the batch, and its cursor while the entries are sorted.
const ROW_BYTES: usize = 2 * size_of::<usize>();

/// The 0-based row and column, and the value, of a stored entry.
pub type Entry = (usize, usize, f64);

/// The shape and the precision that a file declares.
#[derive(Clone, Copy)]
pub struct SparseHeader {
    pub row_count: usize,
    pub column_count: usize,
    /// An upper bound on the number of entries.
    pub entry_count: usize,
    pub is_float32: bool,
}

/// The reader of one sparse format.
pub trait EntryReader {
    /// Passes each entry to `visit`, after checking that it is within the declared shape.
    fn read_entries(&self, visit: &mut dyn FnMut(&[Entry])) -> Result<()>;
}

struct SparseReader {
    /// The header of the table, after any transposition.
    header: SparseHeader,
    entries: Box<dyn EntryReader>,
}

pub fn open(
    name: &str,
    mut header: SparseHeader,
    entries: impl EntryReader + 'static,
    options: &ReadOptions,
) -> Result<Table> {
    if options.transpose {
        (header.row_count, header.column_count) = (header.column_count, header.row_count);
    }
    let SparseHeader { row_count, column_count, entry_count, is_float32 } = header;
    if row_count == 0 || column_count == 0 {
        return Err(CliError::EmptyTable(name.to_owned()));
    }
    if options.iter_missing_codes().any(|[code, _]| code == 0.0) {
        return Err(usage_error!(
            "--na-values cannot include 0 for {name}, which is read as a sparse matrix without its \
             zeros. To read zeros as missing, save it as a dense npy file."
        ));
    }
    if u32::try_from(row_count).is_err() {
        return Err(data_error!(
            "{name} has {row_count} rows, and the limit of a sparse table is {}",
            u32::MAX
        ));
    }
    let reader = SparseReader { header, entries: Box::new(entries) };
    let mut size = TableSize {
        row_count,
        feature_count: column_count,
        column_count,
        reader_bytes: reader.get_working_bytes(),
        is_float32,
        sparse_entry_count: Some(entry_count),
        ..TableSize::default()
    };
    size.bytes = size.get_feature_bytes() + row_count * ROW_BYTES;
    check_columns_fit(name, &size, &options.budget)?;
    let columns = vec![Column { is_float32, ..Column::new("", ColumnKind::Number) }; column_count];
    Ok(Table::new(name, columns, false, options, reader))
}

impl SparseReader {
    fn get_working_bytes(&self) -> usize {
        let entry_bytes = self.header.entry_count.saturating_mul(UNSORTED_ENTRY_BYTES);
        entry_bytes.min(usize::MAX >> 8) + self.header.row_count * ROW_BYTES
    }
}

impl Reader for SparseReader {
    fn scan(&self, table: &Table, projection: &Projection, visit: BatchVisitor) -> Result<()> {
        let SparseHeader { row_count, column_count, entry_count, is_float32 } = self.header;
        let feature_count = projection.numeric_columns.len();
        // The carried columns follow the features.
        let mut targets = vec![None; column_count];
        let projected = projection.numeric_columns.iter().chain(&projection.text_columns);
        projected.enumerate().for_each(|(target, &column)| targets[column] = Some(target));
        let mut carried = vec![vec![0.0; row_count]; projection.text_columns.len()];
        let capacity = if feature_count > 0 { entry_count } else { 0 };
        let (mut positions, mut values) =
            (Vec::with_capacity(capacity), Values::with_capacity(capacity, is_float32));
        self.entries.read_entries(&mut |entries| {
            values.extend(entries.iter().filter_map(|&(row, column, value)| {
                let (row, column) =
                    if table.options.transpose { (column, row) } else { (row, column) };
                let target = targets[column].filter(|_| value != 0.0)?;
                if target >= feature_count {
                    carried[target - feature_count][row] += value;
                    return None;
                }
                positions.push((row as u32, target as u32));
                Some(value)
            }));
        })?;
        let (pattern, values) = match_values!(values, values => {
            let (pattern, values) = compress_rows(row_count, positions, values);
            (pattern, values.into())
        });
        let batch = Batch {
            weights: None,
            row_numbers: (1..=row_count).collect(),
            values,
            pattern: Some(pattern),
            feature_count,
            text_columns: carried.into_iter().map(FromIterator::from_iter).collect(),
        };
        visit(batch, 1.0)
    }

    fn get_declared_row_count(&self) -> Option<usize> {
        Some(self.header.row_count)
    }

    fn get_sparse_entry_count(&self) -> Option<usize> {
        Some(self.header.entry_count)
    }

    fn measure_memory(&self, _table: &Table, projection: &Projection) -> Result<(usize, usize)> {
        let carried_bytes =
            self.header.row_count * projection.text_columns.len() * size_of::<f64>();
        Ok((self.get_working_bytes() + carried_bytes, carried_bytes))
    }
}

/// Converts entries at any (row, column) `positions` to CSR. Entries at the same position are
/// added, as in SciPy.
fn compress_rows<T: Scalar>(
    row_count: usize,
    positions: Vec<(u32, u32)>,
    values: Vec<T>,
) -> (SparsePattern, Vec<T>) {
    let mut indptr = vec![0; row_count + 1];
    positions.iter().for_each(|&(row, _)| indptr[row as usize + 1] += 1);
    (0..row_count).for_each(|row| indptr[row + 1] += indptr[row]);
    if positions.is_sorted_by(|a, b| a < b) {
        let indices = positions.iter().map(|&(_, column)| column).collect();
        return (SparsePattern { indptr, indices }, values);
    }
    // A counting sort by row, which leaves each cursor at the end of its row.
    let mut cursors = indptr[..row_count].to_vec();
    let (mut indices, mut sorted) = (vec![0; values.len()], vec![T::from_f64(0.0); values.len()]);
    for ((row, column), value) in positions.into_iter().zip(values) {
        let cursor = &mut cursors[row as usize];
        (indices[*cursor], sorted[*cursor]) = (column, value);
        *cursor += 1;
    }
    let (mut row_entries, mut start, mut entry_count) = (Vec::new(), 0, 0);
    for (row, end) in cursors.into_iter().enumerate() {
        row_entries.clear();
        row_entries.extend((start..end).map(|entry| (indices[entry], sorted[entry].to_f64())));
        row_entries.sort_by_key(|&(column, _)| column);
        for duplicates in row_entries.chunk_by(|a, b| a.0 == b.0) {
            indices[entry_count] = duplicates[0].0;
            sorted[entry_count] = T::from_f64(duplicates.iter().map(|(_, value)| value).sum());
            entry_count += 1;
        }
        (start, indptr[row + 1]) = (end, entry_count);
    }
    indices.truncate(entry_count);
    sorted.truncate(entry_count);
    (SparsePattern { indptr, indices }, sorted)
}

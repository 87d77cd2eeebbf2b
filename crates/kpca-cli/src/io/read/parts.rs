//! Several files as one table, with their columns matched by name.
//!
//! Only one file is open at a time, so neither memory nor descriptors grow with the file count.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use parquet::basic::Type as Physical;

use super::directory::{self, Partition};
use super::options::format_row_ranges;
use super::source::ByteSource;
use super::values::Values;
use super::{
    Batch, BatchVisitor, Column, ColumnKind, Projection, ReadOptions, Reader, StringColumn, Table,
    cell, check_columns_fit, open_bytes, open_file,
};
use crate::error::{CliError, Result, data_error};
use crate::format::{
    MAX_LISTED_ITEMS, format_count, format_list, quote_shell_argument, quote_text,
};
use crate::io::parquet_types::DeclaredType;
use crate::io::write::ValueType;
use crate::memory::TableSize;

/// One file of a table.
#[derive(Clone)]
pub struct Part {
    pub path: PathBuf,
    partition: Partition,
    /// The bytes of a pipe, which cannot be opened again.
    spooled: Option<ByteSource>,
}

impl Part {
    /// Lists the files that `paths` name, directly or as directories.
    pub fn list(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        for path in paths {
            if path.is_dir() {
                let files = directory::list_files(path)?.into_iter();
                parts.extend(files.map(|(path, partition)| Self {
                    path,
                    partition,
                    spooled: None,
                }));
            } else {
                let spooled = (!path.is_file()).then(|| open_bytes(path)).transpose()?;
                parts.push(Self { path: path.clone(), partition: Vec::new(), spooled });
            }
        }
        Ok(parts)
    }

    /// Opens the file. A column that differs from one of `names` only in letter case takes that name.
    fn open(&self, options: &ReadOptions, names: &[String]) -> Result<Table> {
        let options = ReadOptions { part_path: Some(self.path.clone()), ..options.clone() };
        let source = self.spooled.clone().map_or_else(|| open_bytes(&self.path), Ok)?;
        let mut file = open_file(source, &options)?;
        let mut unmatched_names: HashSet<&String> = names.iter().collect();
        let unmatched_columns = file.columns.iter_mut();
        let unmatched_columns: Vec<_> =
            unmatched_columns.filter(|column| !unmatched_names.remove(&column.name)).collect();
        let unmatched_names = names.iter().filter(|name| unmatched_names.contains(name));
        let mut by_lowercase: HashMap<_, _> =
            unmatched_names.map(|name| (name.to_lowercase(), name)).collect();
        for column in unmatched_columns {
            if let Some(name) = by_lowercase.remove(&column.name.to_lowercase()) {
                column.name.clone_from(name);
            }
        }
        Ok(file)
    }

    fn get_partition_value(&self, name: &str) -> Option<&str> {
        self.partition.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// The rows of one file in the table.
struct RowRange {
    file_name: String,
    /// The number in the table of the file's first data row, and its number in the file.
    first_table_row: usize,
    first_file_row: usize,
}

struct PartsReader {
    parts: Vec<Part>,
    /// The options of each file.
    options: ReadOptions,
    /// The name of each column in the files. A model may rename the columns of the table.
    names: Vec<String>,
    row_count: Option<usize>,
    has_binary_part: bool,
    sparse_entry_count: Option<usize>,
    /// The ranges of the files that have been scanned.
    row_ranges: RefCell<Vec<RowRange>>,
}

/// The source of a projected column's cells in one file.
#[derive(Clone, Copy)]
enum CellSource<'a> {
    /// The file's column at this index.
    File(usize),
    /// The value of a partition key, or no text for an element of a list column of nulls.
    Constant(&'a str),
    /// The file has pandas' default index, which counts from 0 and is not stored.
    DefaultIndex,
}

/// Combines the descriptions that two files give of one column.
fn merge_column(column: &mut Column, other: Column) {
    let is_float32 = column.is_float32 && other.is_float32;
    let has_values = |column: &Column| column.kind != ColumnKind::Unusable && !column.is_null;
    if has_values(column) && has_values(&other) {
        column.kind = column.kind.max(other.kind);
        column.is_declared_text |= other.is_declared_text;
        column.is_boolean &= other.is_boolean;
        let types = column.declared_type.take().zip(other.declared_type);
        column.declared_type = types.and_then(|(first, second)| first.merge(second));
    } else if has_values(&other) || column.kind == ColumnKind::Unusable {
        *column = other;
    }
    column.is_float32 = is_float32;
}

pub fn open(name: &str, parts: &[Part], options: &ReadOptions) -> Result<Table> {
    let mut reader = PartsReader {
        parts: Vec::new(),
        options: options.clone(),
        names: Vec::new(),
        row_count: Some(0),
        has_binary_part: false,
        sparse_entry_count: None,
        row_ranges: RefCell::default(),
    };
    let (mut columns, mut indices) = (Vec::<Column>::new(), HashMap::new());
    let (mut first, mut notes, mut converted_bytes) = (None, Vec::new(), 0);
    let mut empty_names = Vec::new();
    for part in parts {
        let table = match part.open(options, &reader.names) {
            Err(CliError::EmptyTable(name)) => {
                empty_names.push(name);
                continue;
            }
            result => result?,
        };
        let (row_count, entry_count) =
            (table.reader.get_declared_row_count(), table.reader.get_sparse_entry_count());
        // Spark writes a file for a task that has no rows.
        if row_count == Some(0) {
            continue;
        }
        let traits = [(table.has_header, "has column names"), (entry_count.is_some(), "is sparse")];
        let (first_name, first_traits) = first.get_or_insert_with(|| (table.name.clone(), traits));
        if let Some((&(is_true, description), _)) =
            traits.iter().zip(first_traits).find(|(current, first)| current != &&**first)
        {
            let (with, without) =
                if is_true { (&table.name, &*first_name) } else { (&*first_name, &table.name) };
            return Err(data_error!(
                "{with} {description}, unlike {without}, so they cannot be read as one table"
            ));
        }
        reader.row_count =
            reader.row_count.zip(row_count).map(|(total, count)| total.saturating_add(count));
        reader.sparse_entry_count =
            entry_count.map(|count| count.saturating_add(reader.sparse_entry_count.unwrap_or(0)));
        reader.has_binary_part |= row_count.is_some();
        converted_bytes = table.converted_bytes.max(converted_bytes);
        for note in table.notes {
            notes.extend((!notes.contains(&note)).then_some(note));
        }
        let keys = part.partition.iter().map(|(key, _)| Column::new(key, ColumnKind::Unusable));
        for column in table.columns.into_iter().chain(keys) {
            match indices.get(&column.name) {
                Some(&index) => merge_column(&mut columns[index], column),
                None => {
                    indices.insert(column.name.clone(), columns.len());
                    reader.names.push(column.name.clone());
                    columns.push(column);
                }
            }
        }
        check_columns_fit(name, &TableSize::estimate_numeric(0, columns.len()), &options.budget)?;
        reader.parts.push(part.clone());
    }
    let Some((_, [(has_header, _), _])) = first else {
        return Err(CliError::EmptyTable(name.to_owned()));
    };
    for (key, _) in &reader.parts[0].partition {
        describe_partition_key(&mut columns[indices[key]], &reader.parts);
    }
    // A list column is not expanded in a file where its length is unknown.
    let list_names: HashSet<_> = columns.iter().filter_map(|it| it.list_name.clone()).collect();
    columns.retain(|it| {
        !(list_names.contains(it.name.as_str()) && (it.is_null || it.kind == ColumnKind::Unusable))
    });
    if !empty_names.is_empty() {
        notes.push(format!("skipped {}, with no rows of data", format_list(&empty_names)));
    }
    reader.names = columns.iter().map(|column| column.name.clone()).collect();
    let table = Table::new(name, columns, has_header, options, reader);
    Ok(Table { notes, converted_bytes, part_count: Some(parts.len()), ..table })
}

/// Makes `column`, a partition key of `parts`, a carried column.
fn describe_partition_key(column: &mut Column, parts: &[Part]) {
    let values = parts.iter().filter_map(|part| part.get_partition_value(&column.name));
    let is_integer = values.fold(ValueType::Integer, ValueType::widened_for) == ValueType::Integer;
    if column.kind == ColumnKind::Unusable {
        column.declared_type =
            is_integer.then(|| Arc::new(DeclaredType::from_physical(Physical::INT64)));
    }
    (column.kind, column.is_declared_text) = (ColumnKind::Text, true);
}

impl PartsReader {
    /// Returns the columns of `file` that hold those of `projection`, and the source of each
    /// projected column, numeric ones first.
    fn match_columns<'a>(
        &self,
        table: &Table,
        projection: &Projection,
        part: &'a Part,
        file: &Table,
    ) -> Result<(Projection, Vec<CellSource<'a>>)> {
        let (find_source, mut sources) = (self.create_source_finder(table, part, file), Vec::new());
        let mut match_list = |columns: &[usize]| {
            let mut matched = Vec::new();
            for &column in columns {
                let Some(source) = find_source(column) else {
                    let problem = self.describe_absent_column(table, column, file);
                    return Err(data_error!(
                        "{problem}. {}.",
                        self.format_remedy(table, projection)?
                    ));
                };
                if let CellSource::File(index) = source {
                    matched.push(index);
                }
                sources.push(source);
            }
            Ok(matched)
        };
        let numeric_columns = match_list(&projection.numeric_columns)?;
        let text_columns = match_list(&projection.text_columns)?;
        Ok((Projection { numeric_columns, text_columns }, sources))
    }

    /// Returns a function from a column index of `table` to its source in `file`, if it has one.
    fn create_source_finder<'a>(
        &self,
        table: &Table,
        part: &'a Part,
        file: &Table,
    ) -> impl Fn(usize) -> Option<CellSource<'a>> {
        let indices: HashMap<&str, usize> =
            file.columns.iter().map(|column| column.name.as_str()).zip(0..).collect();
        move |column| {
            let (name, Column { kind, list_name, .. }) =
                (&self.names[column], &table.columns[column]);
            let unexpanded_list = list_name.as_deref().and_then(|list| indices.get(list));
            match (indices.get(name.as_str()), part.get_partition_value(name), unexpanded_list) {
                (Some(&index), ..) => Some(CellSource::File(index)),
                (_, Some(value), _) => Some(CellSource::Constant(value)),
                (.., Some(&list)) if file.columns[list].is_null => Some(CellSource::Constant("")),
                _ => (*kind == ColumnKind::Index).then_some(CellSource::DefaultIndex),
            }
        }
    }

    /// Describes how `file` differs from the files that have `column` of `table`.
    fn describe_absent_column(&self, table: &Table, column: usize, file: &Table) -> String {
        let list_name = table.columns[column].list_name.as_deref();
        let get_list_length = |table: &Table| {
            table.count_list_elements(0..table.columns.len()).remove(&list_name?.to_lowercase())
        };
        let name = list_name.unwrap_or(&self.names[column]);
        let (file_name, quoted_name) = (&file.name, quote_text(name));
        match get_list_length(file).zip(get_list_length(table)) {
            Some((length, max_length)) => format!(
                "{file_name}, column {quoted_name}: the lists have {}, where another file's have {max_length}",
                format_count(length, "value"),
            ),
            None if !table.has_header => format!(
                "{file_name} has {}, where another file has {}",
                format_count(file.columns.len(), "column"),
                table.columns.len(),
            ),
            None if file.columns.iter().any(|column| column.name == name) => format!(
                "{file_name}, column {quoted_name} does not have lists of numbers of one length, as other files do"
            ),
            None => format!(
                "{file_name} lacks column {quoted_name}, which other files of the table have"
            ),
        }
    }

    /// Formats the flags that exclude every column of `projection` that some file lacks, or other
    /// advice if the job needs those columns.
    fn format_remedy(&self, table: &Table, projection: &Projection) -> Result<String> {
        let Projection { numeric_columns, text_columns } = projection;
        let get_name = |column: usize| {
            table.columns[column].list_name.as_deref().unwrap_or(&self.names[column])
        };
        let mut absent_names = BTreeSet::new();
        for part in &self.parts {
            let file = part.open(&self.options, &self.names)?;
            let find_source = self.create_source_finder(table, part, &file);
            let columns = numeric_columns.iter().chain(text_columns).copied();
            absent_names.extend(columns.filter(|&it| find_source(it).is_none()).map(get_name));
        }
        let is_absent = |&column: &usize| absent_names.contains(get_name(column));
        let absent_feature_count = numeric_columns.iter().copied().filter(is_absent).count();
        if absent_feature_count > 0
            && (self.options.has_model || absent_feature_count == numeric_columns.len())
        {
            return Ok("Give only files that have the same columns".to_owned());
        }
        let arguments = if table.has_header && absent_names.len() <= MAX_LISTED_ITEMS {
            absent_names.iter().map(|name| quote_shell_argument(name)).collect()
        } else {
            let positions = (0..table.columns.len()).filter(is_absent).map(|column| column + 1);
            vec![format_row_ranges(&positions.collect::<Vec<_>>()).join(",")]
        };
        let flags = format!("--exclude {}", arguments.join(" --exclude "));
        Ok(format!("Leave out the columns that are not in every file with {flags}"))
    }
}

/// Inserts the columns of `projection` that `file` does not store into `batch`.
fn insert_columns(
    mut batch: Batch,
    sources: &[CellSource],
    projection: &Projection,
    table: &Table,
) -> Result<Batch> {
    let (numeric_sources, text_sources) = sources.split_at(projection.numeric_columns.len());
    let create_cells = |source: CellSource, row_numbers: &[usize]| -> Option<StringColumn> {
        match source {
            CellSource::File(_) => None,
            CellSource::Constant(value) => Some(row_numbers.iter().map(|_| value).collect()),
            CellSource::DefaultIndex => Some(row_numbers.iter().map(|row| row - 1).collect()),
        }
    };
    let mut stored = std::mem::take(&mut batch.text_columns).into_iter();
    let texts = text_sources
        .iter()
        .map(|&source| create_cells(source, &batch.row_numbers).or_else(|| stored.next()));
    batch.text_columns = texts.flatten().collect();
    if batch.feature_count == numeric_sources.len() {
        return Ok(batch);
    }
    if batch.pattern.is_some() {
        return Err(data_error!(
            "a partition key of {}, which is sparse, cannot be analyzed",
            table.name
        ));
    }
    let inserted: Vec<_> =
        numeric_sources.iter().map(|&source| create_cells(source, &batch.row_numbers)).collect();
    let capacity = batch.row_count() * inserted.len();
    let mut values = Values::with_capacity(capacity, table.is_float32(projection));
    for row in 0..batch.row_count() {
        let mut stored = batch.iter_stored(row).map(|(_, value)| value);
        for (cells, &column) in inserted.iter().zip(&projection.numeric_columns) {
            let Some(cell) = cells.as_ref().map(|cells| cells.get(row)) else {
                values.extend(stored.next());
                continue;
            };
            let value = cell::parse_plain_number(cell).ok_or_else(|| {
                let column = table.format_column_names([column]);
                data_error!("{}, column {column}: {} is not a number", table.name, quote_text(cell))
            })?;
            values.extend([value]);
        }
    }
    Ok(Batch { values, feature_count: inserted.len(), ..batch })
}

impl Reader for PartsReader {
    fn scan(&self, table: &Table, projection: &Projection, visit: BatchVisitor) -> Result<()> {
        let (is_float32, mut last_row) = (table.is_float32(projection), 0);
        for (index, part) in self.parts.iter().enumerate() {
            let mut file = part.open(&self.options, &self.names)?;
            let (file_projection, sources) = self.match_columns(table, projection, part, &file)?;
            let is_normalized = |name: &String| {
                table.normalized_columns.iter().any(|&column| self.names[column] == *name)
            };
            file.normalized_columns = (0..file.columns.len())
                .filter(|&column| is_normalized(&file.columns[column].name))
                .collect();
            // Rows that are skipped directly below a header are no gap in the table.
            let first_file_row =
                (file.first_body_row..).find(|&row| !file.options.is_skipped(row)).unwrap_or(1);
            let first_table_row = last_row + 1;
            if index == self.row_ranges.borrow().len() {
                self.row_ranges.borrow_mut().push(RowRange {
                    file_name: part.path.display().to_string(),
                    first_table_row,
                    first_file_row,
                });
            }
            file.scan(&file_projection, &mut |batch, progress| {
                let mut batch = insert_columns(batch, &sources, projection, table)?;
                if !is_float32 {
                    batch.values.as_f64_mut();
                }
                batch
                    .row_numbers
                    .iter_mut()
                    .for_each(|row| *row = first_table_row + (*row - first_file_row));
                last_row = batch.row_numbers.last().copied().unwrap_or(last_row);
                let progress = match self.row_count {
                    Some(row_count) => last_row as f64 / row_count as f64,
                    None => (index as f64 + progress) / self.parts.len() as f64,
                };
                visit(batch, progress)
            })?;
        }
        Ok(())
    }

    fn get_declared_row_count(&self) -> Option<usize> {
        self.row_count
    }

    fn get_sparse_entry_count(&self) -> Option<usize> {
        self.sparse_entry_count
    }

    fn measure_memory(&self, table: &Table, projection: &Projection) -> Result<(usize, usize)> {
        let (mut reader_bytes, mut text_bytes) = (0, 0_usize);
        // Text needs no memory beyond the reader's buffers.
        for part in self.parts.iter().filter(|_| self.has_binary_part) {
            let file = part.open(&self.options, &self.names)?;
            let (file_projection, _) = self.match_columns(table, projection, part, &file)?;
            let bytes = file.reader.measure_memory(&file, &file_projection)?;
            (reader_bytes, text_bytes) =
                (reader_bytes.max(bytes.0), text_bytes.saturating_add(bytes.1));
        }
        Ok((reader_bytes, text_bytes.min(usize::MAX >> 8)))
    }

    fn locate_row(&self, row: usize) -> Option<(String, usize)> {
        let ranges = self.row_ranges.borrow();
        let range = ranges.iter().rfind(|range| range.first_table_row <= row)?;
        Some((range.file_name.clone(), range.first_file_row + (row - range.first_table_row)))
    }
}

//! Table readers for text, workbook, Parquet, npy, npz and Matrix Market files, which return rows in batches.
//!
//! A [`Table`] is an open file and its column schema. A [`Selection`] assigns a role to each
//! column. A [`Dataset`] is the validated selection, either cached in memory or streamed from the
//! file on each pass.

mod aggregate;
mod batch;
mod cell;
mod compression;
mod dataset;
mod dates;
mod directory;
mod follow;
mod foreign;
mod grid;
mod imputation;
mod matrix_market;
mod missing_codes;
mod npy;
mod npz;
mod options;
mod parquet;
mod parts;
mod roles;
mod selection;
mod source;
mod sparse;
mod statistics;
mod summary;
mod supplementary;
mod text;
mod time;
mod totals;
mod values;
mod weights;
mod workbook;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use batch::{Batch, StringColumn};
pub use cell::{is_missing_label, is_number};
pub use dataset::{Dataset, Requirements};
pub use dates::format_time;
pub use directory::is_ignored;
pub use options::{ColumnOptions, MissingPolicy, ReadOptions, SkippedRows, parse_encoding};
pub use selection::{InputSchema, Selection, TextState};
pub use values::Values;

use crate::error::{Result, data_error, usage_error};
use crate::format::{format_count, format_list, quote_text};
use crate::io::parquet_types::DeclaredType;
use crate::io::write::FileKind;
use crate::memory::{Budget, COLUMN_BYTES, TableSize};
use cell::Notation;
use parts::Part;
use source::ByteSource;

/// Maximum column count. Genotype panels, the widest tables in common use, stay below it.
const MAX_COLUMN_COUNT: usize = 5_000_000;

/// The kind of a column, from its declared type or inferred from the first rows. If the files
/// of a table disagree, the greatest kind applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ColumnKind {
    /// An empty column, or one of nested or binary values.
    Unusable,
    Number,
    /// Text and dates.
    Text,
    /// R's row names or pandas' index.
    Index,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// The name is nonempty and unique within the table.
    pub name: String,
    pub kind: ColumnKind,
    /// Whether the column is text or dates even if its cells parse as numbers.
    pub is_declared_text: bool,
    /// Whether the file stores the column's numbers as float32 or float16.
    pub is_float32: bool,
    /// Whether the cells are true and false, which are analyzed as 1 and 0.
    pub is_boolean: bool,
    /// Whether a Parquet file has only nulls in the column, whose type is then arbitrary.
    pub is_null: bool,
    /// The name of the Parquet list column that this column is an element of.
    pub list_name: Option<Arc<str>>,
    /// The column's type in a Parquet file, which a Parquet result keeps.
    pub declared_type: Option<Arc<DeclaredType>>,
}

impl Column {
    fn new(name: impl Into<String>, kind: ColumnKind) -> Self {
        Self {
            name: name.into(),
            kind,
            is_declared_text: false,
            is_float32: false,
            is_boolean: false,
            is_null: false,
            list_name: None,
            declared_type: None,
        }
    }
}

/// The indices of the columns that a scan returns. The two lists are disjoint.
#[derive(Clone, Debug, Default)]
pub struct Projection {
    pub numeric_columns: Vec<usize>,
    pub text_columns: Vec<usize>,
}

/// A callback that receives each batch and the fraction of the file read so far.
type BatchVisitor<'a> = &'a mut dyn FnMut(Batch, f64) -> Result<()>;

/// The reader of one file format.
trait Reader {
    fn scan(&self, table: &Table, projection: &Projection, visit: BatchVisitor) -> Result<()>;

    /// Returns the row count if the file's metadata has it. Such formats are also cheap to scan
    /// again.
    fn get_declared_row_count(&self) -> Option<usize> {
        None
    }

    /// Returns an upper bound on the number of stored entries if the table is a sparse matrix.
    fn get_sparse_entry_count(&self) -> Option<usize> {
        None
    }

    /// Returns the bytes that a scan of `projection` needs beyond the reader's buffers, and the
    /// estimated bytes of text that it returns.
    fn measure_memory(&self, _table: &Table, _projection: &Projection) -> Result<(usize, usize)> {
        Ok((0, 0))
    }

    /// Returns the file that holds a scanned `row` and its number there, if the table has several.
    fn locate_row(&self, _row: usize) -> Option<(String, usize)> {
        None
    }

    /// Returns the row number of the last scanned record that has delimiters but no values, or 0.
    fn get_last_empty_record(&self) -> usize {
        0
    }
}

pub struct Table {
    /// The name used in messages.
    pub name: String,
    pub columns: Vec<Column>,
    /// Whether the file has column names.
    pub has_header: bool,
    /// Notes for the summary on what the reader inferred.
    pub notes: Vec<String>,
    pub options: ReadOptions,
    /// The advice for missing cells, if the reader knows their cause.
    missing_cell_advice: Option<String>,
    /// The number of the row below the header or title, or 1 if there is neither.
    first_body_row: usize,
    /// The memory of a table that was converted to text in memory.
    converted_bytes: usize,
    /// The number of files, if the table is a directory or several files. Each applies the options
    /// to its own rows.
    part_count: Option<usize>,
    notation: Notation,
    /// Sorted indices of numeric columns that are read as text and rewritten with a decimal point.
    normalized_columns: Vec<usize>,
    /// The index of the column of sample weights, which is one of `normalized_columns`.
    weight_column: Option<usize>,
    reader: Box<dyn Reader>,
}

/// A file, standard input or several files, which can be opened as a table more than once.
#[derive(Clone)]
pub struct Source(Content);

#[derive(Clone)]
enum Content {
    File(ByteSource),
    Parts { name: String, parts: Arc<[Part]> },
}

impl Source {
    /// Opens a file, a directory, or standard input for "-".
    pub fn new(path: &Path) -> Result<Self> {
        Self::from_paths(&[path.to_owned()])
    }

    /// Opens one or more files or directories as one table. With no path, opens standard input.
    pub fn from_paths(paths: &[PathBuf]) -> Result<Self> {
        let name = match paths {
            [] => return Self::new(Path::new("-")),
            [path] if !path.is_dir() => return Ok(Self(Content::File(open_bytes(path)?))),
            [directory] => directory.display().to_string(),
            [first, others @ ..] => {
                format!("{} and {}", first.display(), format_count(others.len(), "other path"))
            }
        };
        Ok(Self(Content::Parts { name, parts: Part::list(paths)?.into() }))
    }

    pub fn name(&self) -> &str {
        match &self.0 {
            Content::File(source) => source.name(),
            Content::Parts { name, .. } => name,
        }
    }

    /// Reads up to `count` bytes from the start of a single file.
    fn read_prefix(&self, count: usize) -> Result<Vec<u8>> {
        if let Content::File(source) = &self.0 { source.read_prefix(count) } else { Ok(Vec::new()) }
    }

    /// Returns whether the file has the model signature: a header length, then JSON.
    pub fn is_model(&self) -> Result<bool> {
        Ok(FileKind::detect(&self.read_prefix(9)?) == FileKind::Model)
    }

    /// Returns the length of a single file.
    pub fn get_length(&self) -> usize {
        let Content::File(source) = &self.0 else { return 0 };
        usize::try_from(source.length()).unwrap_or(usize::MAX)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        self.read_prefix(usize::MAX)
    }

    /// Detects the format and reads the column schema.
    pub fn open(&self, options: &ReadOptions, budget: Budget) -> Result<Table> {
        let options = &ReadOptions { budget, ..options.clone() };
        let parts = if let Content::Parts { parts, .. } = &self.0 { &parts[..] } else { &[] };
        let mut skipped_paths = options.skip_rows.iter().filter_map(|rows| rows.path.as_ref());
        if let Some(path) = skipped_paths.find(|&path| parts.iter().all(|part| part.path != *path))
        {
            return Err(usage_error!(
                "cannot skip rows of {}, which is not one of several files of {}",
                path.display(),
                self.name()
            ));
        }
        match &self.0 {
            Content::File(source) => open_file(source.clone(), options),
            Content::Parts { name, parts } => parts::open(name, parts, options),
        }
    }
}

/// Opens the file at `path`, or standard input for "-", and decompresses it.
fn open_bytes(path: &Path) -> Result<ByteSource> {
    compression::decompress(ByteSource::open(path)?)
}

/// Detects the format of one file from its signature, and reads the column schema.
fn open_file(source: ByteSource, options: &ReadOptions) -> Result<Table> {
    let (name, signature) = (source.name(), source.read_prefix(foreign::SIGNATURE_BYTES)?);
    foreign::check_known_formats(name, &signature)?;
    match FileKind::detect(&signature) {
        _ if npz::is_npz(&source)? => npz::open(source, options),
        FileKind::Workbook => workbook::open(source, options),
        _ if options.sheet.is_some() && options.is_only_table => {
            Err(usage_error!("--sheet is for workbooks and npz files, and {name} is not one"))
        }
        FileKind::Parquet => parquet::open(source, options),
        FileKind::Npy => npy::open(source, options),
        FileKind::Model => Err(usage_error!("{name} is a model, where a table is expected")),
        _ if matrix_market::is_matrix_market(&signature) => matrix_market::open(source, options),
        _ if options.encoding.is_some() => text::open(source, options),
        _ => foreign::check_is_text(name, &signature).and_then(|()| text::open(source, options)),
    }
}

impl Table {
    fn new(
        name: &str,
        mut columns: Vec<Column>,
        has_header: bool,
        options: &ReadOptions,
        reader: impl Reader + 'static,
    ) -> Self {
        for (position, column) in columns.iter_mut().enumerate() {
            match column.kind {
                _ if !column.name.is_empty() => {}
                ColumnKind::Index => column.name = "id".into(),
                _ => column.name = format!("column{}", position + 1),
            }
        }
        // Index columns come last, so that a data column named "id" keeps its name.
        let (index_columns, data_columns): (Vec<_>, Vec<_>) =
            columns.iter_mut().partition(|column| column.kind == ColumnKind::Index);
        deduplicate_names(
            data_columns.into_iter().chain(index_columns).map(|column| &mut column.name),
        );
        let (name, options) = (name.to_owned(), options.clone());
        Self {
            name,
            columns,
            has_header,
            notes: Vec::new(),
            missing_cell_advice: None,
            options,
            first_body_row: 1,
            converted_bytes: 0,
            part_count: None,
            notation: Notation::PLAIN,
            normalized_columns: Vec::new(),
            weight_column: None,
            reader: Box::new(reader),
        }
    }

    /// Reads the columns of `projection` in row order, in nonempty batches. Missing numbers are
    /// NaN.
    fn scan(&self, projection: &Projection, visit: BatchVisitor) -> Result<()> {
        self.reader.scan(self, projection, &mut |mut batch, progress| {
            if !self.options.skip_rows.is_empty() && self.part_count.is_none() {
                batch = batch.filter(|batch, row| !self.options.is_skipped(batch.row_numbers[row]));
            }
            self.options.replace_missing_codes(&mut batch);
            let texts = batch.text_columns.iter_mut().zip(&projection.text_columns);
            for (texts, _) in
                texts.filter(|(_, column)| self.normalized_columns.binary_search(column).is_ok())
            {
                *texts = texts.iter().map(|cell| self.notation.normalize_number(cell)).collect();
            }
            batch.weights = self.parse_weights(&batch, projection)?;
            if batch.row_count() > 0 { visit(batch, progress) } else { Ok(()) }
        })
    }

    /// Returns whether a scan of `projection` returns f32 values.
    fn is_float32(&self, projection: &Projection) -> bool {
        projection.numeric_columns.iter().all(|&column| self.columns[column].is_float32)
    }

    /// Counts the elements of each list column among `columns`, by the list's lower-case name.
    fn count_list_elements(&self, columns: impl Iterator<Item = usize>) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for name in columns.filter_map(|column| self.columns[column].list_name.as_ref()) {
            *counts.entry(name.to_lowercase()).or_default() += 1;
        }
        counts
    }

    /// Returns the size of one batch in bytes. The reader's buffers hold four copies: encoded,
    /// decoded, as a batch, and merged with earlier batches.
    fn get_batch_bytes(&self) -> usize {
        self.options.budget.get_buffer_bytes() / 4
    }

    /// Formats the names of `columns` as a quoted list for a message.
    fn format_column_names(&self, columns: impl IntoIterator<Item = usize>) -> String {
        format_list(columns.into_iter().map(|column| quote_text(&self.columns[column].name)))
    }

    fn format_location(&self, row: usize, column: usize) -> String {
        let (name, row) = self.reader.locate_row(row).unwrap_or_else(|| (self.name.clone(), row));
        format_location(&name, row, &self.columns[column].name)
    }

    /// Formats the flag that skips a scanned `row`, in its own file if the table has several.
    fn format_skip_flag(&self, row: usize) -> String {
        let (part_path, row) =
            self.reader.locate_row(row).map_or((None, row), |(name, row)| (Some(name.into()), row));
        ReadOptions { part_path, ..self.options.clone() }.format_skip_flag(row)
    }

    /// Formats a row's number, with its file if the table has several.
    fn format_row(&self, row: usize) -> String {
        self.reader
            .locate_row(row)
            .map_or(format!("row {row}"), |(name, row)| format!("row {row} of {name}"))
    }
}

fn format_location(table: &str, row: usize, column: &str) -> String {
    format!("{table}, row {row}, column {}", quote_text(column))
}

fn check_column_count(name: &str, column_count: usize) -> Result<()> {
    if column_count > MAX_COLUMN_COUNT {
        return Err(data_error!(
            "{name} has {column_count} columns, and the limit is {MAX_COLUMN_COUNT}"
        ));
    }
    Ok(())
}

/// Fails unless the descriptions of a table's columns fit in memory, and all entries of a sparse
/// table. They are allocated before the dataset checks the whole job.
fn check_columns_fit(name: &str, size: &TableSize, budget: &Budget) -> Result<()> {
    check_column_count(name, size.column_count)?;
    let entry_bytes = size.sparse_entry_count.map_or(0, |_| size.reader_bytes + size.bytes);
    if !budget.has_available(size.column_count * COLUMN_BYTES + entry_bytes) {
        return Err(budget.create_error(name, budget.estimate_min_job_bytes(size), ""));
    }
    Ok(())
}

/// Renames duplicates as pandas does: x, x.1, x.2.
pub fn deduplicate_names<'a>(names: impl IntoIterator<Item = &'a mut String>) {
    let names: Vec<_> = names.into_iter().collect();
    let original_names: HashSet<String> = names.iter().map(|name| name.to_string()).collect();
    let mut duplicate_counts = HashMap::<String, usize>::new();
    for name in names {
        let Some(suffix) = duplicate_counts.get_mut(name) else {
            duplicate_counts.insert(name.clone(), 0);
            continue;
        };
        *name = loop {
            *suffix += 1;
            let renamed = format!("{name}.{suffix}");
            if !original_names.contains(&renamed) {
                break renamed;
            }
        };
    }
}

#[cfg(test)]
mod tests;

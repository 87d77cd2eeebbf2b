//! Parquet reader. It buffers a few pages per column, independently of the row group size.

mod decoder;
mod pages;
mod prefetch;
mod scan;
mod schema;

use std::io::BufReader;
use std::sync::Arc;

use bytes::Bytes;
use kpca::Run;
use parquet::basic::Type as Physical;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;

use super::cell::Notation;
use super::grid::{Grid, GridSize, NUMBER_TEXT_BYTES, TRANSPOSE_ALTERNATIVE};
use super::source::ByteSource;
use super::values::Values;
use super::{
    BatchVisitor, Column, ColumnKind, Projection, ReadOptions, Reader, Table, check_column_count,
    dates,
};
use crate::error::{CliError, Result, catch_reader_panic};
use crate::format::quote_text;
use crate::io::parquet_types::{DeclaredType, LogicalType};
use crate::memory::{Budget, TableSize};
use decoder::{ColumnBuffer, ColumnDecoder};
use pages::ColumnMemory;
use scan::Scan;
use schema::{Field, Schema};

/// The number of leading lists of a column whose lengths determine its width.
const SAMPLE_LIST_COUNT: usize = 64;

/// A list column is expanded if this fraction of the sampled lists has one length. A list of another
/// length is then an error. Below it the lists are sequences, such as tags or tokens.
const MIN_EQUAL_LENGTH_FRACTION: f64 = 0.75;

/// A decoded element of a list: its value, its two levels, and a copy of both as the buffers grow.
const ELEMENT_BYTES: usize = 24;

/// A primitive of the file's schema.
#[derive(Clone, Copy)]
struct Leaf {
    index: usize,
    logical_type: LogicalType,
    list_length: Option<usize>,
}

/// The location of a table column's values in the file.
#[derive(Clone, Copy)]
enum ColumnSource {
    /// A primitive, and the index into its lists if it has them.
    Leaf(Leaf, usize),
    /// pandas' `RangeIndex`.
    Range { start: i64, step: i64 },
}

struct ParquetReader {
    source: ByteSource,
    metadata: ParquetMetaData,
    row_count: usize,
    column_sources: Vec<ColumnSource>,
}

/// Calls `read`, and converts the library's errors and panics to errors that name the file.
fn read_file<T>(source: &ByteSource, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let name = source.name();
    catch_reader_panic(name, || read().map_err(|cause| CliError::from_read_error(name, cause)))
}

fn get_row_count(group: &RowGroupMetaData) -> usize {
    usize::try_from(group.num_rows()).unwrap_or(0)
}

pub fn open(source: ByteSource, options: &ReadOptions) -> Result<Table> {
    let name = source.name().to_owned();
    let metadata = read_file(&source, || ParquetMetaDataReader::new().parse_and_finish(&source))?;
    check_column_count(&name, metadata.file_metadata().schema_descr().num_columns())?;
    let schema = read_file(&source, || Schema::read(metadata.file_metadata()))?;
    let row_count = usize::try_from(metadata.file_metadata().num_rows()).unwrap_or(0);
    let mut reader = ParquetReader { source, metadata, row_count, column_sources: Vec::new() };
    let (mut columns, mut notes) = (Vec::new(), Vec::new());
    for mut field in schema.fields {
        field.column.is_null |= reader.has_only_nulls(field.leaf)
            && !field.is_list
            && field.column.kind != ColumnKind::Unusable;
        let list_length = match field.is_list {
            true => reader.detect_list_length(&mut field, &options.budget, &mut notes)?,
            false => None,
        };
        let leaf =
            Leaf { index: field.leaf, logical_type: field.declared_type.logical_type, list_length };
        let width = list_length.unwrap_or(1);
        let mut column =
            Column { declared_type: Some(Arc::new(field.declared_type)), ..field.column };
        if list_length.is_some() {
            let size = TableSize::estimate_numeric(row_count, columns.len() + width);
            super::check_columns_fit(&name, &size, &options.budget)?;
            column.list_name = Some(column.name.as_str().into());
            let create_element =
                |number| Column { name: format!("{}_{number}", column.name), ..column.clone() };
            columns.extend((1..=width).map(create_element));
        } else {
            column.kind = if field.is_list { ColumnKind::Unusable } else { column.kind };
            columns.push(column);
        }
        reader.column_sources.extend((0..width).map(|element| ColumnSource::Leaf(leaf, element)));
    }
    if let Some(index) = schema.range_index {
        let name =
            index.name.map(|name| name.as_str().map_or_else(|| name.to_string(), str::to_owned));
        let declared_type = Some(Arc::new(DeclaredType::from_physical(Physical::INT64)));
        columns.push(Column {
            declared_type,
            ..Column::new(name.unwrap_or_default(), ColumnKind::Index)
        });
        reader.column_sources.push(ColumnSource::Range { start: index.start, step: index.step });
    }
    let table = Table { notes, ..Table::new(&name, columns, true, options, reader) };
    if options.transpose { transpose_table(table, row_count) } else { detect_date_columns(table) }
}

/// Marks numeric columns that contain dates as text, as the text reader does.
fn detect_date_columns(mut table: Table) -> Result<Table> {
    for index in 0..table.columns.len() {
        let Column { name, kind, list_name, is_boolean, .. } = &table.columns[index];
        if *kind == ColumnKind::Number
            && list_name.is_none()
            && !is_boolean
            && dates::is_date_name(name)
        {
            let (is_valid_date, mut is_dates) = (dates::create_date_predicate(name), true);
            table.scan(
                &Projection { numeric_columns: vec![index], text_columns: Vec::new() },
                &mut |batch, _| {
                    is_dates &=
                        (0..batch.row_count()).all(|row| is_valid_date(batch.values.get(row)));
                    Ok(())
                },
            )?;
            if is_dates {
                (table.columns[index].kind, table.columns[index].is_declared_text) =
                    (ColumnKind::Text, true);
            }
        }
    }
    Ok(table)
}

fn transpose_table(table: Table, row_count: usize) -> Result<Table> {
    let mut texts: Vec<_> = (0..table.columns.len()).collect();
    texts.retain(|&column| table.columns[column].kind != ColumnKind::Unusable);
    texts.sort_by_key(|&column| table.columns[column].kind != ColumnKind::Index);
    let projection = Projection { numeric_columns: Vec::new(), text_columns: texts };
    let column_count = projection.text_columns.len();
    let cell_count = row_count.saturating_mul(column_count);
    let text_bytes = cell_count.saturating_mul(NUMBER_TEXT_BYTES);
    let text_bytes = text_bytes.max(table.reader.measure_memory(&table, &projection)?.1);
    let size = GridSize { row_count, column_count, cell_count, text_bytes };
    size.check(&table.name, &table.options, TRANSPOSE_ALTERNATIVE)?;
    let names = projection.text_columns.iter().map(|&column| &table.columns[column]);
    let mut grid = Grid::default();
    // The column names become row names. The empty top-left cell marks them as an index column.
    let has_names = names.clone().next().is_some_and(|first| first.kind != ColumnKind::Number);
    if has_names {
        grid.push(
            names.enumerate().map(|(index, column)| if index == 0 { "" } else { &column.name }),
        );
    }
    table.reader.scan(&table, &projection, &mut |batch, _| {
        (0..batch.row_count())
            .for_each(|row| grid.push(batch.text_columns.iter().map(|column| column.get(row))));
        Ok(())
    })?;
    let options = ReadOptions { header: has_names, no_header: !has_names, ..table.options.clone() };
    grid.open(&table.name, b'\t', Some(Notation::PLAIN), &options)
}

impl ParquetReader {
    /// Opens the decoder of `leaf` in a row group, whose pages `thread_count` threads decompress.
    fn open_decoder(
        &self,
        group: &RowGroupMetaData,
        leaf: Leaf,
        thread_count: usize,
        cells: ColumnBuffer,
    ) -> Result<ColumnDecoder> {
        read_file(&self.source, || {
            let chunk = group.column(leaf.index);
            let pages = prefetch::open_pages(&self.source, chunk, thread_count)?;
            let reader = get_column_reader(chunk.column_descr_ptr(), pages);
            Ok(ColumnDecoder::new(
                reader,
                chunk.column_descr(),
                leaf.logical_type,
                leaf.list_length,
                cells,
            ))
        })
    }

    /// Returns whether the statistics of the primitive at `index` count a null in every row.
    fn has_only_nulls(&self, index: usize) -> bool {
        self.metadata.row_groups().iter().all(|group| {
            let statistics = group.columns().get(index).and_then(|chunk| chunk.statistics());
            statistics.and_then(Statistics::null_count_opt) == Some(get_row_count(group) as u64)
        })
    }

    /// Returns the length of the lists of `field`. If they are not vectors of one length, adds the
    /// reason to `notes`. If they have no elements, marks the column as null.
    fn detect_list_length(
        &self,
        field: &mut Field,
        budget: &Budget,
        notes: &mut Vec<String>,
    ) -> Result<Option<usize>> {
        let name = quote_text(&field.column.name);
        if let Some(leaf) = field.sparse_index_leaf
            && !self.sample_list_lengths(leaf, budget)?.is_empty()
        {
            notes.push(format!(
                "column {name} has sparse Spark vectors; pyspark.ml.functions.vector_to_array converts them to lists"
            ));
            return Ok(None);
        }
        let mut lengths = self.sample_list_lengths(field.leaf, budget)?;
        lengths.sort_unstable();
        let Some(modal) = lengths.chunk_by(PartialEq::eq).max_by_key(|run| run.len()) else {
            field.column.is_null = true;
            return Ok(None);
        };
        if (modal.len() as f64) < MIN_EQUAL_LENGTH_FRACTION * lengths.len() as f64 {
            let (min, max) = (lengths[0], lengths[lengths.len() - 1]);
            notes.push(format!(
                "column {name} was left out: its lists have from {min} to {max} values"
            ));
            return Ok(None);
        }
        Ok(Some(modal[0]))
    }

    /// Returns the lengths of the first nonempty lists of the primitive at `index`.
    fn sample_list_lengths(&self, index: usize, budget: &Budget) -> Result<Vec<usize>> {
        let (name, mut lengths) = (self.source.name(), Vec::new());
        let leaf = Leaf { index, logical_type: LogicalType::Number, list_length: None };
        for group in self.metadata.row_groups() {
            let (mean_length, page_bytes) = read_file(&self.source, || {
                let chunk = group.column(index);
                let memory = ColumnMemory::measure(&self.source, chunk, 1)?;
                Ok((
                    chunk.num_values() / group.num_rows().max(1),
                    pages::get_peak_bytes(vec![memory], 1),
                ))
            })?;
            let mean_length = usize::try_from(mean_length).unwrap_or(0);
            check_column_count(name, mean_length)?;
            if !budget.has_available(page_bytes + mean_length * ELEMENT_BYTES) {
                let size = TableSize::estimate_numeric(self.row_count, mean_length);
                let size = TableSize { reader_bytes: page_bytes, ..size };
                return Err(budget.create_error(name, budget.estimate_min_job_bytes(&size), ""));
            }
            let mut decoder =
                self.open_decoder(group, leaf, 1, ColumnBuffer::Numbers(Values::default()))?;
            for _ in 0..get_row_count(group) {
                let length = read_file(&self.source, || decoder.read_list_length())?;
                lengths.extend((length > 0).then_some(length));
                if lengths.len() == SAMPLE_LIST_COUNT {
                    return Ok(lengths);
                }
            }
        }
        Ok(lengths)
    }
}

impl Reader for ParquetReader {
    fn scan(&self, table: &Table, projection: &Projection, visit: BatchVisitor) -> Result<()> {
        let scan = Scan::new(self, table, projection);
        crate::pipeline::prefetch(
            |emit| scan.read_batches(emit),
            |batch| {
                let end_row = batch.row_numbers.last().copied().unwrap_or(0);
                visit(batch, end_row as f64 / self.row_count.max(end_row) as f64)
            },
        )
    }

    fn get_declared_row_count(&self) -> Option<usize> {
        Some(self.row_count)
    }

    fn measure_memory(&self, table: &Table, projection: &Projection) -> Result<(usize, usize)> {
        let (scan, thread_count) =
            (Scan::new(self, table, projection), Run::current().thread_count());
        let (mut page_bytes, mut text_bytes) = (0, 0_usize);
        read_file(&self.source, || {
            for group in self.metadata.row_groups() {
                let chunks = || {
                    scan.iter_leaves().map(|leaf| {
                        (group.column(leaf.index), scan.count_page_threads(group, leaf))
                    })
                };
                let columns = chunks().map(|(chunk, count)| ColumnMemory::estimate(chunk, count));
                let mut bytes = pages::get_peak_bytes(columns.collect(), thread_count);
                // The page headers are read only if the footer's upper bound is significant.
                if bytes > table.get_batch_bytes() {
                    let columns = chunks()
                        .map(|(chunk, count)| ColumnMemory::measure(&self.source, chunk, count));
                    bytes = pages::get_peak_bytes(columns.collect::<Result<_, _>>()?, thread_count);
                }
                // A list that is too long is decoded before it is rejected.
                for leaf in scan.iter_leaves() {
                    let expected_count =
                        get_row_count(group).saturating_mul(leaf.list_length.unwrap_or(1));
                    let count = usize::try_from(group.column(leaf.index).num_values()).unwrap_or(0);
                    bytes +=
                        count.saturating_sub(expected_count).min(u32::MAX as usize) * ELEMENT_BYTES;
                }
                page_bytes = page_bytes.max(bytes);
                for &column in &projection.text_columns {
                    let formatted = group.num_rows().saturating_mul(NUMBER_TEXT_BYTES as i64);
                    let bytes = match self.column_sources[column] {
                        ColumnSource::Leaf(Leaf { index, list_length: None, .. }, _) => {
                            let chunk = group.column(index);
                            let bytes = chunk.unencoded_byte_array_data_bytes();
                            bytes.unwrap_or(chunk.uncompressed_size().max(formatted))
                        }
                        _ => formatted,
                    };
                    text_bytes = text_bytes.saturating_add(bytes.try_into().unwrap_or(0));
                }
            }
            Ok((page_bytes + self.metadata.memory_size(), text_bytes.min(usize::MAX >> 8)))
        })
    }
}

impl Length for ByteSource {
    fn len(&self) -> u64 {
        self.length()
    }
}

/// The library's implementation for `File` shares one position between threads; this one does not.
impl ChunkReader for ByteSource {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.with_position(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self.read_at(start, length) {
            Ok(bytes) if bytes.len() == length => Ok(bytes.into()),
            Ok(_) => Err(ParquetError::EOF("the file is truncated".into())),
            Err(error) => Err(ParquetError::External(error.into())),
        }
    }
}

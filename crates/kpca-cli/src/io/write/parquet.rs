//! Parquet writer. Text is compressed with Snappy, and empty cells are null.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, Repetition, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{DataType, DoubleType, FloatType, Int96};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{DEFAULT_PAGE_SIZE, EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type};

use super::{ColumnHeader, ColumnValues, Sink, ValueType};
use crate::format::quote_text;
use crate::io::parquet_types::{
    DeclaredType, LogicalType, NANOSECONDS_PER_DAY, arrow, parse_integer, parse_uuid,
};
use crate::io::read::{StringColumn, Values};
use crate::memory::PARQUET_CHUNK_BYTES;

/// Maximum initial row group size, which is large enough to read back quickly.
const MAX_GROUP_BYTES: usize = 16 << 20;

/// Smaller row groups and pages would compress poorly.
const MIN_GROUP_BYTES: usize = 256 << 10;

/// Text cells converted and passed to the library at a time. It checks a page's size after each call.
const TEXT_BATCH_ROWS: usize = 64;

/// Maximum row count of a tile in the transposition to columns, so that the input stays in cache.
const TRANSPOSE_TILE_ROWS: usize = 64;

/// The Julian day of 1970-01-01, from which INT96 timestamps count.
const EPOCH_JULIAN_DAY: i128 = 2_440_588;

/// The buffered values of one column of the current row group.
enum ColumnBuffer {
    Numbers(Values),
    Text(StringColumn, LogicalType),
}

pub struct Writer<'a> {
    file: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    pending: Vec<ColumnBuffer>,
    pending_bytes: usize,
    /// The size at which a row group is written.
    group_bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(
        out: &'a mut (dyn Write + Send),
        headers: &[ColumnHeader],
        buffer_bytes: usize,
    ) -> io::Result<Self> {
        let types: Vec<_> = headers.iter().map(select_type).collect();
        let schema = build_schema(headers, &types).map_err(to_io_error)?;
        let group_bytes = buffer_bytes.clamp(MIN_GROUP_BYTES, MAX_GROUP_BYTES);
        // A page is held three times: encoded, assembled and compressed.
        let page_bytes = (group_bytes / 4).min(DEFAULT_PAGE_SIZE);
        // Page statistics and offsets would stay in memory until the file is closed.
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_data_page_size_limit(page_bytes)
            .set_dictionary_page_size_limit(page_bytes)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(build_arrow_schema(headers, &types).map(|entry| vec![entry]));
        let mut pending = Vec::new();
        for (header, declared_type) in headers.iter().zip(&types) {
            if header.text_type.is_some() {
                pending
                    .push(ColumnBuffer::Text(StringColumn::default(), declared_type.logical_type));
                continue;
            }
            pending.push(ColumnBuffer::Numbers(Values::with_capacity(0, header.is_float32)));
            // Scores never repeat, so a dictionary or compression would only cost time.
            let path = ColumnPath::from(header.name.as_str());
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_compression(path, Compression::UNCOMPRESSED);
        }
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()));
        Ok(Self { file: file.map_err(to_io_error)?, pending, pending_bytes: 0, group_bytes })
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for pending in &mut self.pending {
            let Some(mut column) = group.next_column()? else { break };
            match pending {
                ColumnBuffer::Numbers(numbers) => {
                    match &*numbers {
                        Values::F32(values) => {
                            column.typed::<FloatType>().write_batch(values, None, None)
                        }
                        Values::F64(values) => {
                            column.typed::<DoubleType>().write_batch(values, None, None)
                        }
                    }?;
                    numbers.clear_and_reserve(0);
                }
                ColumnBuffer::Text(texts, logical_type) => {
                    write_text(column.untyped(), &std::mem::take(texts), *logical_type)?
                }
            }
            column.close()?;
        }
        group.close()?;
        // The footer grows with each row group. Keeping groups twice its size bounds both by the
        // square root of the table's size.
        let chunk_count = self.file.flushed_row_groups().len() * self.pending.len();
        self.group_bytes = self.group_bytes.max(2 * chunk_count * PARQUET_CHUNK_BYTES);
        self.pending_bytes = 0;
        Ok(())
    }
}

fn select_type(header: &ColumnHeader) -> Arc<DeclaredType> {
    header.declared_type.clone().unwrap_or_else(|| {
        Arc::new(DeclaredType::from_physical(match header.text_type {
            None if header.is_float32 => Physical::FLOAT,
            None | Some(ValueType::Real) => Physical::DOUBLE,
            Some(ValueType::Integer) => Physical::INT64,
            Some(ValueType::Text) => Physical::BYTE_ARRAY,
        }))
    })
}

fn build_schema(headers: &[ColumnHeader], types: &[Arc<DeclaredType>]) -> Result<Type> {
    let fields = headers.iter().zip(types).map(|(header, declared_type)| {
        let is_nullable = header.text_type.is_some();
        let repetition = if is_nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        declared_type.build_field(&header.name, repetition)
    });
    Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build()
}

/// Builds the metadata entry of the Arrow schema, if a carried column has an Arrow type and each
/// other column has a plain one.
fn build_arrow_schema(headers: &[ColumnHeader], types: &[Arc<DeclaredType>]) -> Option<KeyValue> {
    types.iter().find(|declared_type| declared_type.arrow_field.is_some())?;
    let fields = headers.iter().zip(types).map(|(header, declared_type)| {
        let (name, nullable) = (Some(header.name.clone()), header.text_type.is_some());
        Some(arrow::Field { name, nullable, ..declared_type.to_arrow_field()? })
    });
    Some(KeyValue::new(
        arrow::SCHEMA_KEY.into(),
        arrow::encode_schema(fields.collect::<Option<_>>()?),
    ))
}

/// Writes `texts` as the values of `logical_type` that they were formatted from.
fn write_text(
    column: &mut ColumnWriter,
    texts: &StringColumn,
    logical_type: LogicalType,
) -> Result<()> {
    use ColumnWriter::*;
    let parse = |cell: &str| parse_integer(cell, logical_type);
    let parse_bytes = |cell: &str, length: usize| match logical_type {
        LogicalType::Float16 => {
            Some(half::f16::from_f32(cell.parse().ok()?).to_le_bytes().to_vec())
        }
        LogicalType::Uuid => parse_uuid(cell).map(Vec::from),
        // Two's complement, most significant byte first.
        LogicalType::Decimal { .. } => parse(cell).map(|integer| {
            (0..length).rev().map(|byte| (integer >> (8 * byte).min(127)) as u8).collect()
        }),
        _ => Some(cell.into()),
    };
    // An unsigned integer is stored as the signed one with the same bits.
    match column {
        BoolColumnWriter(column) => write_cells(column, texts, |cell| Some(parse(cell)? != 0)),
        Int32ColumnWriter(column) => write_cells(column, texts, |cell| Some(parse(cell)? as i32)),
        Int64ColumnWriter(column) => {
            // The unit of one of several files may be too fine for a distant time in another.
            let is_time = matches!(
                logical_type,
                LogicalType::Timestamp { .. } | LogicalType::Duration { .. }
            );
            let overflowing_cell = OnceCell::new();
            write_cells(column, texts, |cell| {
                let integer = parse(cell)?;
                if is_time && i64::try_from(integer).is_err() {
                    overflowing_cell.get_or_init(|| cell.to_owned());
                }
                Some(integer as i64)
            })?;
            overflowing_cell.get().map_or(Ok(()), |cell| {
                let name = quote_text(column.get_descriptor().name());
                let message = format!(
                    "{cell} in column {name} overflows the finest time unit of the input files. \
                     Write CSV, or give the files one unit."
                );
                Err(ParquetError::External(message.into()))
            })
        }
        Int96ColumnWriter(column) => write_cells(column, texts, |cell| {
            let nanoseconds = parse(cell)?;
            let day = nanoseconds.div_euclid(NANOSECONDS_PER_DAY) + EPOCH_JULIAN_DAY;
            let time = nanoseconds.rem_euclid(NANOSECONDS_PER_DAY);
            Some(Int96::from(vec![time as u32, (time >> 32) as u32, day as u32]))
        }),
        FloatColumnWriter(column) => write_cells(column, texts, |cell| cell.parse().ok()),
        DoubleColumnWriter(column) => write_cells(column, texts, |cell| cell.parse().ok()),
        ByteArrayColumnWriter(column) => {
            write_cells(column, texts, |cell| parse_bytes(cell, size_of::<i128>()).map(Into::into))
        }
        FixedLenByteArrayColumnWriter(column) => {
            let length = column.get_descriptor().type_length() as usize;
            write_cells(column, texts, |cell| parse_bytes(cell, length).map(Into::into))
        }
    }
}

fn write_cells<T: DataType>(
    column: &mut ColumnWriterImpl<T>,
    texts: &StringColumn,
    parse: impl Fn(&str) -> Option<T::T>,
) -> Result<()> {
    let mut cells = texts.iter().peekable();
    while cells.peek().is_some() {
        let (mut values, mut levels) = (Vec::new(), Vec::new());
        for cell in cells.by_ref().take(TEXT_BATCH_ROWS) {
            let value = Some(cell).filter(|cell| !cell.is_empty()).and_then(&parse);
            levels.push(i16::from(value.is_some()));
            values.extend(value);
        }
        column.write_batch(&values, Some(&levels), None)?;
    }
    Ok(())
}

fn to_io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => io::Error::other(other),
    }
}

impl Sink for Writer<'_> {
    fn write(&mut self, columns: &[ColumnValues]) -> io::Result<()> {
        let texts = columns.iter().filter_map(|cells| match *cells {
            ColumnValues::Text(texts) => Some(texts),
            ColumnValues::Numbers(..) => None,
        });
        let (texts, row_count) = (texts.collect::<Vec<_>>(), ColumnValues::get_row_count(columns));
        let mut end = 0;
        while end < row_count {
            let start = end;
            while end < row_count.min(start + TRANSPOSE_TILE_ROWS)
                && self.pending_bytes < self.group_bytes
            {
                self.pending_bytes += columns.len() * size_of::<f64>();
                self.pending_bytes += texts.iter().map(|texts| texts.get(end).len()).sum::<usize>();
                end += 1;
            }
            for pair in self.pending.iter_mut().zip(columns) {
                match pair {
                    (ColumnBuffer::Numbers(values), ColumnValues::Numbers(matrix, column)) => {
                        let width = matrix.columns();
                        let rows =
                            matrix.as_slice()[start * width..end * width].chunks_exact(width);
                        values.extend(rows.map(|row| row[*column]))
                    }
                    (ColumnBuffer::Text(pending, _), ColumnValues::Text(texts)) => {
                        (start..end).for_each(|row| pending.push(texts.get(row)))
                    }
                    _ => return Err(io::Error::other("a column does not match its header")),
                }
            }
            if self.pending_bytes >= self.group_bytes {
                self.write_group().map_err(to_io_error)?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.pending_bytes > 0 {
            self.write_group().map_err(to_io_error)?;
        }
        self.file.close().map(drop).map_err(to_io_error)
    }
}

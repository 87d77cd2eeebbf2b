//! Reader for NumPy's npy format: one numeric array, row-major or column-major.

use std::io::{Read, Seek};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::source::ByteSource;
use super::values::Values;
use super::{
    Batch, BatchVisitor, Column, ColumnKind, Projection, ReadOptions, Reader, Table,
    check_columns_fit,
};
use crate::error::{CliError, Result, catch_reader_panic, data_error};
use crate::memory::TableSize;

/// NumPy's own default limit on a header's length.
const MAX_HEADER_BYTES: u64 = 10_000;

/// Minimum batch row count of a column-major file, within the budget, so that reads are not tiny.
const MIN_COLUMN_MAJOR_BATCH_ROWS: usize = 64;

/// A function that decodes bytes and appends the values.
type Decode = fn(&[u8], &mut Values);

/// The conversion of an array's items to numbers.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub item_bytes: usize,
    pub is_float32: bool,
    pub decode: Decode,
}

pub struct ArrayHeader(NpyHeader);

impl ArrayHeader {
    /// Reads the header of an array in the file `name`, which leaves `input` at the first value.
    pub fn read(name: &str, input: &mut dyn Read) -> Result<Self> {
        let create_error = || CliError::from_read_error(name, "the npy header is damaged");
        // The signature, the version and the header's length, which the library would allocate.
        let mut prefix = [0; 12];
        if input.read_exact(&mut prefix).is_err() || !matches!(prefix[6..], [1, ..] | [.., 0, 0]) {
            return Err(create_error());
        }
        let input = prefix.chain(input).take(MAX_HEADER_BYTES);
        catch_reader_panic(name, || {
            NpyHeader::from_reader(input).map(Self).map_err(|_| create_error())
        })
    }

    pub fn get_shape(&self) -> &[u64] {
        self.0.shape()
    }

    pub fn select_decoder(&self, name: &str) -> Result<Decoder> {
        if self.0.uses_pickled_array() {
            return Err(data_error!(
                "{name} holds pickled Python objects, which are not safe to read. Save an array of \
                 numbers: numpy.save(path, array.astype(float))."
            ));
        }
        let dtype = self.0.dtype();
        select_decoder(&dtype)
            .ok_or_else(|| data_error!("{name} holds {}, not real numbers", dtype.descr()))
    }
}

struct NpyReader {
    source: ByteSource,
    data_offset: u64,
    row_count: usize,
    column_count: usize,
    is_column_major: bool,
    decoder: Decoder,
}

pub fn open(mut source: ByteSource, options: &ReadOptions) -> Result<Table> {
    let name = source.name().to_owned();
    let header = ArrayHeader::read(&name, &mut source)?;
    let decoder @ Decoder { item_bytes, is_float32, .. } = header.select_decoder(&name)?;
    let (mut row_count, mut column_count) = match *header.get_shape() {
        [row_count] => (row_count, 1),
        [row_count, column_count] => (row_count, column_count),
        ref shape => {
            return Err(data_error!(
                "{name} has the shape {shape:?}; reshape it to rows by columns"
            ));
        }
    };
    let data_offset =
        source.stream_position().map_err(|cause| CliError::from_read_error(&name, cause))?;
    let length =
        row_count.checked_mul(column_count).and_then(|count| count.checked_mul(item_bytes as u64));
    match length {
        Some(0) => return Err(CliError::EmptyTable(name)),
        Some(length) if length <= source.length() - data_offset => {}
        _ => {
            return Err(data_error!(
                "{name} is truncated: it should hold {row_count} by {column_count} values"
            ));
        }
    }
    if options.transpose {
        (row_count, column_count) = (column_count, row_count);
    }
    let (row_count, column_count) = (row_count as usize, column_count as usize);
    check_columns_fit(
        &name,
        &TableSize::estimate_numeric(row_count, column_count),
        &options.budget,
    )?;
    let is_column_major = (header.0.order() == Order::Fortran) != options.transpose;
    let reader =
        NpyReader { source, data_offset, row_count, column_count, is_column_major, decoder };
    let is_boolean =
        matches!(header.0.dtype(), DType::Plain(item) if item.type_char() == TypeChar::Bool);
    Ok(Table::new(
        &name,
        vec![
            Column { is_float32, is_boolean, ..Column::new("", ColumnKind::Number) };
            column_count
        ],
        false,
        options,
        reader,
    ))
}

fn select_decoder(dtype: &DType) -> Option<Decoder> {
    let DType::Plain(item) = dtype else { return None };
    macro_rules! make_decoder {
        (from $from:expr, $widen:expr) => {
            (|bytes, values| {
                values.extend(bytes.as_chunks().0.iter().copied().map($from).map($widen))
            }) as Decode
        };
        ($type:ty, $widen:expr) => {
            if item.endianness() == Endianness::Big {
                make_decoder!(from<$type>::from_be_bytes, $widen)
            } else {
                make_decoder!(from<$type>::from_le_bytes, $widen)
            }
        };
    }
    let decode = match (item.type_char(), item.size_field()) {
        (TypeChar::Float, 8) => make_decoder!(f64, f64::from),
        (TypeChar::Float, 4) => make_decoder!(f32, f64::from),
        (TypeChar::Float, 2) => make_decoder!(half::f16, f64::from),
        (TypeChar::Int, 8) => make_decoder!(i64, |value| value as f64),
        (TypeChar::Int, 4) => make_decoder!(i32, f64::from),
        (TypeChar::Int, 2) => make_decoder!(i16, f64::from),
        (TypeChar::Int, 1) => make_decoder!(i8, f64::from),
        (TypeChar::Uint, 8) => make_decoder!(u64, |value| value as f64),
        (TypeChar::Uint, 4) => make_decoder!(u32, f64::from),
        (TypeChar::Uint, 2) => make_decoder!(u16, f64::from),
        (TypeChar::Uint | TypeChar::Bool, 1) => make_decoder!(u8, f64::from),
        _ => return None,
    };
    let item_bytes = item.size_field() as usize;
    let is_float32 = item.type_char() == TypeChar::Float && item_bytes <= size_of::<f32>();
    Some(Decoder { item_bytes, is_float32, decode })
}

impl NpyReader {
    /// Appends `count` values, starting at `index` in storage order.
    fn read(&self, index: usize, count: usize, values: &mut Values) -> Result<()> {
        let position = self.data_offset + (index * self.decoder.item_bytes) as u64;
        (self.decoder.decode)(
            &self.source.read_at(position, count * self.decoder.item_bytes)?,
            values,
        );
        Ok(())
    }

    fn read_batch(
        &self,
        first_row: usize,
        row_count: usize,
        projection: &Projection,
    ) -> Result<Batch> {
        let mut values =
            Values::with_capacity(row_count * self.column_count, self.decoder.is_float32);
        let (row_stride, column_stride) =
            if self.is_column_major { (1, row_count) } else { (self.column_count, 1) };
        if self.is_column_major {
            (0..self.column_count).try_for_each(|column| {
                self.read(column * self.row_count + first_row, row_count, &mut values)
            })?;
        } else {
            self.read(first_row * self.column_count, row_count * self.column_count, &mut values)?;
        }
        let mut batch = Batch::new(projection);
        batch.row_numbers.extend(first_row + 1..=first_row + row_count);
        if !self.is_column_major
            && projection.numeric_columns.iter().copied().eq(0..self.column_count)
        {
            return Ok(Batch { values, ..batch });
        }
        batch.values =
            Values::with_capacity(row_count * batch.feature_count, self.decoder.is_float32);
        for row in 0..row_count {
            let value = |column: &usize| values.get(row * row_stride + column * column_stride);
            batch.values.extend(projection.numeric_columns.iter().map(value));
            for (texts, column) in batch.text_columns.iter_mut().zip(&projection.text_columns) {
                texts.push_formatted(value(column));
            }
        }
        Ok(batch)
    }
}

impl Reader for NpyReader {
    fn scan(&self, table: &Table, projection: &Projection, visit: BatchVisitor) -> Result<()> {
        let max_bytes = table.get_batch_bytes();
        let max_row_count = max_bytes / (self.column_count * size_of::<f64>());
        let min_row_count =
            if self.is_column_major { MIN_COLUMN_MAJOR_BATCH_ROWS.min(max_row_count) } else { 1 };
        let batch_row_count =
            Batch::get_max_row_count(self.column_count, self.decoder.is_float32, max_bytes)
                .max(min_row_count);
        (0..self.row_count).step_by(batch_row_count).try_for_each(|first_row| {
            let row_count = batch_row_count.min(self.row_count - first_row);
            visit(
                self.read_batch(first_row, row_count, projection)?,
                (first_row + row_count) as f64 / self.row_count as f64,
            )
        })
    }

    fn get_declared_row_count(&self) -> Option<usize> {
        Some(self.row_count)
    }
}

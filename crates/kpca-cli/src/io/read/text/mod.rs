//! Reader for CSV, TSV and whitespace-aligned text.

mod blocks;
mod dialect;
mod header_block;
mod layout;
mod parse;
mod stream;
mod tokenizer;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use encoding_rs::Encoding;

pub use blocks::{Block, read_blocks};
pub use stream::TextStream;
pub use tokenizer::Delimiter;

use super::cell::{self, Notation, TypeCounts};
use super::grid::{Grid, GridSize, TRANSPOSE_ALTERNATIVE};
use super::source::ByteSource;
use super::{BatchVisitor, Column, ColumnKind, Projection, ReadOptions, Reader, Table};
use crate::error::{CliError, Result, data_error, usage_error};
use crate::pipeline;
use blocks::{
    MAX_ROW_BYTES, append_bytes, create_decoder, create_row_length_error,
    create_unclosed_quote_error, validate_text,
};
use dialect::Record;

/// Initial size of the sample used for format detection. It doubles until its second half has
/// `MIN_SAMPLE_LINE_COUNT` line ends.
const SAMPLE_BYTES: usize = 1 << 18;
const MIN_SAMPLE_LINE_COUNT: usize = 4;
const MAX_SAMPLE_RECORD_COUNT: usize = 1000;

/// Upper bound on the bytes of a block and its batch per byte of text: "1," becomes eight bytes.
const BLOCK_EXPANSION: usize = 5;

const COMMENT_ADVICE: &str = "looks like a comment. Skip such lines with --comment '#'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Header {
    Present,
    NotFound,
    Disabled,
}

/// The detected format of a text file.
#[derive(Clone)]
struct Format {
    encoding: Option<&'static Encoding>,
    delimiter: Delimiter,
    notation: Notation,
    header: Header,
    /// The 1-based row number of the first data row.
    first_row: usize,
    /// The number of cells per row, excluding trailing empty cells.
    column_count: usize,
    /// Whether `--comment '#'` is unused, and would skip neither the header nor sampled data.
    suggests_comment_flag: bool,
    /// The number of the last record parsed that has delimiters but no values, or 0.
    last_empty_record: Arc<AtomicUsize>,
}

/// A table whose format was detected from its first records.
struct SampledTable {
    table: Table,
    format: Format,
    /// Whether every row of the table was examined.
    is_sample_complete: bool,
    /// The error for sampled rows that are not data. A stream reports rows one at a time instead.
    row_check: Result<()>,
}

struct TextReader {
    source: ByteSource,
    format: Format,
}

pub fn open(source: ByteSource, options: &ReadOptions) -> Result<Table> {
    let (sample, is_complete) = read_sample(&source, options, false)?;
    let text = validate_text(&sample, 1, options.encoding, source.name())?;
    let delimiter = options.delimiter.unwrap_or_else(|| dialect::detect_delimiter(text, options));
    if options.transpose {
        measure_grid(&source, delimiter, options)?.check(
            source.name(),
            options,
            TRANSPOSE_ALTERNATIVE,
        )?;
        let (bytes, _) = read_sample(&source, options, true)?;
        let text = validate_text(&bytes, 1, options.encoding, source.name())?;
        return transpose_table(source.name(), text, delimiter, options);
    }
    let notation = options.get_notation();
    build_table(source.clone(), (text, is_complete), options.encoding, delimiter, notation, options)
}

/// Opens the text of a [`Grid`], whose notation may be known.
pub fn open_grid(
    source: ByteSource,
    delimiter: Delimiter,
    notation: Option<Notation>,
    options: &ReadOptions,
) -> Result<Table> {
    // The grid's comments have been removed.
    let options = &ReadOptions { comment: None, ..options.clone() };
    let (sample, is_complete) = read_sample(&source, &ReadOptions::default(), false)?;
    let text = validate_text(&sample, 1, None, source.name())?;
    build_table(source.clone(), (text, is_complete), None, delimiter, notation, options)
}

/// Reads the first complete lines, or the whole file if `read_all`. Also returns whether it reached
/// the end of the file.
fn read_sample(
    source: &ByteSource,
    options: &ReadOptions,
    read_all: bool,
) -> Result<(Vec<u8>, bool)> {
    let (mut input, name) =
        (create_decoder(source.with_position(0), options.encoding), source.name());
    let mut bytes = Vec::new();
    loop {
        let is_eof = append_bytes(&mut input, SAMPLE_BYTES.max(bytes.len()), &mut bytes, name)?;
        let prefix = &bytes[..bytes.len().min(1024)];
        if 4 * memchr::memchr_iter(0, prefix).count() > prefix.len() {
            return Err(data_error!(
                "{name} is not a table that kpca reads (text, a workbook, Parquet or npy). If it \
                 is UTF-16 text without a byte-order mark, add --encoding utf-16le."
            ));
        }
        if is_eof {
            return Ok((bytes, true));
        }
        let second_half = &bytes[bytes.len() / 2..];
        let line_end_count = memchr::memchr2_iter(b'\n', b'\r', second_half).count();
        let exceeds_row_limit = bytes.len() > MAX_ROW_BYTES;
        match memchr::memrchr2(b'\n', b'\r', &bytes) {
            Some(end)
                if !read_all && (line_end_count >= MIN_SAMPLE_LINE_COUNT || exceeds_row_limit) =>
            {
                bytes.truncate(end + 1);
                return Ok((bytes, false));
            }
            None if exceeds_row_limit => return Err(create_row_length_error(name, 1)),
            _ => {}
        }
    }
}

fn build_table(
    source: ByteSource,
    sample: (&str, bool),
    encoding: Option<&'static Encoding>,
    delimiter: Delimiter,
    notation: Option<Notation>,
    options: &ReadOptions,
) -> Result<Table> {
    let SampledTable { mut table, is_sample_complete, row_check, .. } =
        detect_table(source, sample, encoding, delimiter, notation, options)?;
    row_check?;
    if !is_sample_complete {
        infer_empty_column_kinds(&mut table)?;
    }
    Ok(table)
}

/// Detects the columns and the format from `text`, the start of `source`.
fn detect_table(
    source: ByteSource,
    (text, is_complete): (&str, bool),
    encoding: Option<&'static Encoding>,
    delimiter: Delimiter,
    notation: Option<Notation>,
    options: &ReadOptions,
) -> Result<SampledTable> {
    let name = source.name().to_owned();
    if options.comment.map(Delimiter::Byte) == Some(delimiter) {
        return Err(usage_error!("--comment must differ from the delimiter of {name}"));
    }
    let mut records = Vec::new();
    for record in dialect::parse_records(text, delimiter, options).take(MAX_SAMPLE_RECORD_COUNT) {
        match record {
            Ok(record) => records.push(record),
            Err(row) if text.lines().nth(row - 1).is_some_and(|line| line.starts_with("# ")) => {
                return Err(data_error!("{name}, row {row} {COMMENT_ADVICE}."));
            }
            Err(row) if is_complete || records.len() < 2 => {
                return Err(create_unclosed_quote_error(&name, row));
            }
            // The sample may end inside a quoted cell.
            Err(_) => break,
        }
    }
    if records.is_empty() {
        return Err(CliError::EmptyTable(name));
    }
    let layout = layout::detect_layout(&name, &records, options)?;
    let body = &records[layout.first_data_index..];
    let numeric_cells = body.iter().flat_map(|record| {
        let cells = record.cells.iter().zip(&layout.columns);
        cells.filter(|(_, column)| column.kind == ColumnKind::Number).map(|(cell, _)| cell.as_ref())
    });
    let mut columns = layout.columns.clone();
    // Trailing delimiters on every row do not define a column.
    while columns
        .pop_if(|column| column.kind == ColumnKind::Unusable && column.name.is_empty())
        .is_some()
    {}
    let is_sample_complete = is_complete && records.len() < MAX_SAMPLE_RECORD_COUNT;
    if !is_sample_complete && layout.header.is_none() {
        columns.clone_from(&layout.columns);
    }
    detect_boolean_columns(&mut columns, body, options);
    let header = match layout.header {
        Some(_) => Header::Present,
        None if options.no_header => Header::Disabled,
        None => Header::NotFound,
    };
    let comment_count =
        text.lines().take_while(|line| cell::is_comment(line, options.comment)).count();
    let first_body_row =
        1 + records[..layout.first_data_index].last().map_or(comment_count, |record| record.row);
    let format = Format {
        encoding,
        delimiter,
        notation: notation
            .or_else(|| dialect::detect_notation(numeric_cells))
            .unwrap_or(dialect::get_default_notation(delimiter)),
        header,
        first_row: if options.keeps_empty_records { first_body_row } else { body[0].row },
        column_count: columns.len(),
        suggests_comment_flag: layout.allows_comment_flag(&records, options),
        last_empty_record: Arc::default(),
    };
    let (has_header, notation) = (header == Header::Present, format.notation);
    let mut table = Table {
        notation,
        first_body_row,
        ..Table::new(
            &name,
            columns,
            has_header,
            options,
            TextReader { source, format: format.clone() },
        )
    };
    if let [title, ..] = &records[..layout.header.unwrap_or(layout.first_data_index)] {
        let start_row = records[layout.header.unwrap_or(layout.first_data_index)].row;
        let title = crate::format::quote_text(title.cells.join(" ").trim());
        let advice = match header_block::may_have_classes_above(&records, &layout, options) {
            true => "; if that is the class of a sample in each column, add --transpose",
            false => "",
        };
        table.notes.push(format!("the table starts at row {start_row}, below {title}{advice}"));
    }
    let row_check = header_block::check_sampled_rows(&name, &records, &layout, options);
    Ok(SampledTable { table, format, is_sample_complete, row_check })
}

/// Makes the text columns numeric whose cells in `records` are all true, false or missing.
fn detect_boolean_columns(columns: &mut [Column], records: &[Record], options: &ReadOptions) {
    for (index, column) in columns.iter_mut().enumerate() {
        let mut cells = records.iter().filter_map(|record| record.cells.get(index));
        if column.kind == ColumnKind::Text
            && !column.is_declared_text
            && cells.all(|cell| cell::parse_boolean(cell).is_some() || options.is_missing(cell))
        {
            (column.kind, column.is_boolean) = (ColumnKind::Number, true);
        }
    }
}

/// Infers the kind of each column that is empty in the sample, by scanning the whole file.
fn infer_empty_column_kinds(table: &mut Table) -> Result<()> {
    let indices = 0..table.columns.len();
    let texts: Vec<_> =
        indices.filter(|&index| table.columns[index].kind == ColumnKind::Unusable).collect();
    if texts.is_empty() {
        return Ok(());
    }
    let mut type_counts = vec![TypeCounts::default(); texts.len()];
    let projection = Projection { numeric_columns: Vec::new(), text_columns: texts };
    table.scan(&projection, &mut |batch, _| {
        for (counts, column) in type_counts.iter_mut().zip(&batch.text_columns) {
            column.iter().for_each(|cell| counts.add(table.options.classify_cell(cell)));
        }
        Ok(())
    })?;
    for (&index, counts) in projection.text_columns.iter().zip(type_counts) {
        table.columns[index].kind = match counts {
            TypeCounts { number_count: 0, text_count: 0 } => ColumnKind::Unusable,
            _ if counts.is_numeric() => ColumnKind::Number,
            _ => ColumnKind::Text,
        };
    }
    Ok(())
}

/// Counts the cells of a file, a block at a time.
fn measure_grid(
    source: &ByteSource,
    delimiter: Delimiter,
    options: &ReadOptions,
) -> Result<GridSize> {
    let (mut size, block_bytes) =
        (GridSize::default(), options.budget.get_buffer_bytes() / BLOCK_EXPANSION);
    for block in read_blocks(source, options.encoding, delimiter, options.comment, block_bytes) {
        let block = block?;
        let text = validate_text(&block.bytes, block.first_row, options.encoding, source.name())?;
        let mut tokenizer = tokenizer::Tokenizer::new(text, delimiter);
        size.text_bytes += text.len();
        // An unclosed quote is reported when the cells are read.
        while tokenizer.next_record() {
            tokenizer.skip_comment(options.comment);
            let Ok(cells) = tokenizer.read_remaining_fields() else { break };
            size.row_count += 1;
            size.cell_count += cells.len();
            size.column_count = size.column_count.max(cells.len());
        }
    }
    Ok(size)
}

fn transpose_table(
    name: &str,
    text: &str,
    delimiter: Delimiter,
    options: &ReadOptions,
) -> Result<Table> {
    // `skip_rows` applies to the transposed table.
    let line_options = ReadOptions { comment: options.comment, ..ReadOptions::default() };
    let lines = dialect::parse_records(text, delimiter, &line_options)
        .collect::<Result<Vec<Record>, usize>>()
        .map_err(|row| create_unclosed_quote_error(name, row))?;
    let lines = &lines[layout::count_comments_above_header(&lines, &line_options)..];
    let column_count = dialect::detect_column_count(lines);
    let mut grid = Grid::default();
    let is_title = |line: &&Record| {
        2 * line.cells.len() < column_count && line.count_numbers() < line.cells.len()
    };
    for (index, line) in lines.iter().skip_while(is_title).enumerate() {
        let cells = line.cells.iter().map(AsRef::as_ref);
        match line.cells.len() {
            length if length == column_count => grid.push(cells),
            // R omits the header cell of the row-name column.
            length if length + 1 == column_count && index == 0 && line.count_numbers() == 0 => {
                grid.push(std::iter::once("").chain(cells));
            }
            _ if line.looks_like_comment() => {
                return Err(data_error!("{name}, row {} {COMMENT_ADVICE}.", line.row));
            }
            length => {
                let (row, cells) = (line.row, crate::format::format_count(length, "cell"));
                return Err(data_error!(
                    "{name}, row {row} has {cells}, where most rows have {column_count}"
                ));
            }
        }
    }
    let separator = if delimiter == Delimiter::Byte(b';') { b';' } else { b'\t' };
    let notation = options.get_notation();
    grid.open(name, separator, notation, options)
}

impl Reader for TextReader {
    fn scan(&self, table: &Table, projection: &Projection, visit: BatchVisitor) -> Result<()> {
        let format = &self.format;
        let parser =
            parse::Parser::new(&table.name, &table.columns, &table.options, format, projection);
        // The other half of the reader's buffers is for the batches that the dataset merges.
        let max_bytes = table.options.budget.get_buffer_bytes() / 2;
        let block_bytes = pipeline::get_job_bytes(max_bytes) / BLOCK_EXPANSION;
        let blocks = read_blocks(
            &self.source,
            format.encoding,
            format.delimiter,
            table.options.comment,
            block_bytes,
        );
        pipeline::map_in_order(
            blocks.map(|block| {
                let block = block?;
                let bytes = block.bytes.len() * BLOCK_EXPANSION;
                Ok((block, bytes))
            }),
            max_bytes,
            |block| Ok((parser.parse_block(&block)?, block.progress)),
            |(batch, progress)| visit(batch, progress),
        )
    }

    fn get_last_empty_record(&self) -> usize {
        self.format.last_empty_record.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests;

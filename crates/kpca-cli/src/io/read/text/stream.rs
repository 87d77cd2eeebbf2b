//! Reads delimited text one record at a time, as it arrives, for `--follow`.
//!
//! The format is detected as for a file, from the lines up to the first row of data.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::blocks::{
    Block, MAX_ROW_BYTES, count_complete_records, create_decoder, create_row_length_error,
    validate_text,
};
use super::dialect::{self, Record};
use super::parse::Parser;
use super::{Format, SampledTable, detect_table};
use crate::error::{CliError, Result, data_error, usage_error};
use crate::io::read::cell::{Notation, is_comment};
use crate::io::read::compression::detect_codec;
use crate::io::read::matrix_market::is_matrix_market;
use crate::io::read::source::ByteSource;
use crate::io::read::{
    Batch, ColumnKind, ColumnOptions, InputSchema, Projection, ReadOptions, Selection, Table,
};
use crate::io::write::FileKind;

/// Maximum number of lines that are examined for the first row of data: more than any preamble.
const MAX_PREAMBLE_LINE_COUNT: usize = 100;

/// This many consecutive numeric rows of equal length are data, even if the model cannot use them.
const CONCLUSIVE_ROW_COUNT: usize = 3;

/// Maximum number of line breaks in the quoted cells of one record.
const MAX_CONTINUATION_LINE_COUNT: usize = 100;

/// Splits decoded input into lines that end in `\n`, without reading past a line's end.
struct LineReader {
    name: String,
    input: Box<dyn BufRead>,
    /// Lines that were read ahead, which are returned first.
    pending_lines: VecDeque<Vec<u8>>,
    /// Whether the last line ended in `\r`, so that a following `\n` belongs to it.
    is_after_carriage_return: bool,
}

impl LineReader {
    fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let (name, input): (String, Box<dyn Read>) = if path == Path::new("-") {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            let name = path.display().to_string();
            let file = File::open(path).map_err(|cause| CliError::from_read_error(&name, cause))?;
            (name, Box::new(file))
        };
        let input = Box::new(BufReader::new(create_decoder(input, options.encoding)));
        Ok(Self { name, input, pending_lines: VecDeque::new(), is_after_carriage_return: false })
    }

    /// Waits for the next line. One that exceeds `MAX_ROW_BYTES` is truncated just above that.
    fn read_line(&mut self) -> Result<Option<Vec<u8>>> {
        if let Some(line) = self.pending_lines.pop_front() {
            return Ok(Some(line));
        }
        let mut line = Vec::new();
        loop {
            let bytes = match self.input.fill_buf() {
                Ok([]) if line.is_empty() => return Ok(None),
                Ok([]) => break,
                Ok(bytes) => bytes,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return Err(CliError::from_read_error(&self.name, cause)),
            };
            if std::mem::take(&mut self.is_after_carriage_return) && bytes[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let length = end.unwrap_or(bytes.len());
            line.extend_from_slice(&bytes[..length.min(MAX_ROW_BYTES - line.len())]);
            self.is_after_carriage_return = bytes.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                break;
            }
        }
        line.push(b'\n');
        Ok(Some(line))
    }

    fn unread_lines(&mut self, lines: Vec<Vec<u8>>) {
        lines.into_iter().rev().for_each(|line| self.pending_lines.push_front(line));
    }
}

/// A table whose format was detected from the first lines of a stream.
struct Detection {
    table: Table,
    format: Format,
    selection: Selection,
}

/// The detection or its error, and whether later lines are unlikely to change it.
type Attempt = (Result<Detection>, bool);

pub struct TextStream {
    lines: LineReader,
    format: Format,
    /// Whether `--decimal` or a parsed cell has determined the decimal mark.
    is_notation_known: bool,
    /// The row number of the last record read.
    row: usize,
}

impl TextStream {
    /// Waits for the first row of data, and matches the table's columns to `model`.
    pub fn open(
        path: &Path,
        options: &ReadOptions,
        columns: &ColumnOptions,
        model: &InputSchema,
    ) -> Result<(Self, Table, Selection)> {
        let mut lines = LineReader::open(path, options)?;
        let name = lines.name.clone();
        let (mut sample, mut attempt_count) = (Vec::<Vec<u8>>::new(), 0);
        let mut result = Err(data_error!("{name} is empty"));
        while attempt_count < MAX_PREAMBLE_LINE_COUNT
            && let Some(line) = lines.read_line()?
        {
            use FileKind::{Model, Npy, Parquet, Workbook};
            if sample.is_empty()
                && matches!(FileKind::detect(&line), Workbook | Parquet | Npy | Model)
            {
                return Err(usage_error!(
                    "--follow reads lines of text, and {name} is a binary file"
                ));
            }
            if sample.is_empty() && (detect_codec(&line).is_some() || is_matrix_market(&line)) {
                return Err(usage_error!(
                    "--follow reads a row from each line of plain text; read {name} without it"
                ));
            }
            if line.len() > MAX_ROW_BYTES {
                return Err(create_row_length_error(&name, sample.len() + 1));
            }
            let is_ignored = line.trim_ascii().is_empty()
                || is_comment(&line, options.comment)
                || options.is_skipped(sample.len() + 1);
            sample.push(line);
            if is_ignored {
                continue;
            }
            attempt_count += 1;
            let detect = |lines: &[&[u8]]| {
                detect_format(
                    &name,
                    &String::from_utf8_lossy(&lines.concat()),
                    options,
                    columns,
                    model,
                )
            };
            let mut sample_lines: Vec<&[u8]> = sample.iter().map(Vec::as_slice).collect();
            let mut is_conclusive;
            (result, is_conclusive) = detect(&sample_lines);
            // A stray quote hides all later lines from the detection.
            let has_odd_quotes = |line: &[u8]| memchr::memchr_iter(b'"', line).count() % 2 == 1;
            if !is_conclusive && sample_lines.iter().any(|line| has_odd_quotes(line)) {
                sample_lines
                    .iter_mut()
                    .filter(|line| has_odd_quotes(line))
                    .for_each(|line| *line = b"\n");
                if let (Ok(detection), true) = detect(&sample_lines) {
                    (result, is_conclusive) = (Ok(detection), true);
                }
            }
            if is_conclusive {
                break;
            }
        }
        let Detection { table, format, selection } = result.map_err(|error| {
            validate_text(&sample.concat(), 1, options.encoding, &name).err().unwrap_or(error)
        })?;
        lines.unread_lines(sample);
        let format = Format { first_row: table.first_body_row, ..format };
        Ok((
            Self { lines, format, is_notation_known: options.decimal.is_some(), row: 0 },
            table,
            selection,
        ))
    }

    /// Waits for the next row of data. Returns `None` at the end of the input. The inner error
    /// describes a malformed row, after which reading can continue.
    pub fn read_row(
        &mut self,
        table: &Table,
        projection: &Projection,
    ) -> Result<Option<Result<Batch>>> {
        while let Some(record) = self.read_record(table, projection)? {
            self.row += 1;
            if self.row < self.format.first_row || table.options.is_skipped(self.row) {
                continue;
            }
            if record.len() > MAX_ROW_BYTES {
                return Ok(Some(Err(create_row_length_error(&table.name, self.row))));
            }
            let notation = self.detect_notation(&record, projection);
            let format = Format {
                notation: notation.unwrap_or(self.format.notation),
                ..self.format.clone()
            };
            match parse_record(record, self.row, table, &format, projection) {
                Ok(batch) if batch.row_count() == 0 => {}
                Ok(batch) => {
                    self.is_notation_known |= notation.is_some();
                    self.format = format;
                    return Ok(Some(Ok(batch)));
                }
                error => return Ok(Some(error)),
            }
        }
        Ok(None)
    }

    /// Waits for the next record. A line with an open quote continues on the following lines, unless
    /// one of them is a valid row by itself, so that a stray quote cannot stall the stream.
    fn read_record(&mut self, table: &Table, projection: &Projection) -> Result<Option<Vec<u8>>> {
        let Some(mut record) = self.lines.read_line()? else { return Ok(None) };
        let (first_line_length, mut continuation) = (record.len(), Vec::<Vec<u8>>::new());
        let is_valid_row = |line: &Vec<u8>| {
            parse_record(line.clone(), self.row + 2, table, &self.format, projection)
                .is_ok_and(|batch| batch.row_count() > 0)
        };
        loop {
            let (length, record_count) =
                count_complete_records(&record, self.format.delimiter, table.options.comment);
            if (length, record_count) == (record.len(), 1) {
                return Ok(Some(record));
            }
            let may_continue = record_count == 0
                && record.len() <= MAX_ROW_BYTES
                && continuation.len() < MAX_CONTINUATION_LINE_COUNT
                && !continuation.last().is_some_and(is_valid_row);
            let Some(line) = may_continue.then(|| self.lines.read_line()).transpose()?.flatten()
            else {
                self.lines.unread_lines(continuation);
                record.truncate(first_line_length);
                return Ok(Some(record));
            };
            record.extend_from_slice(&line);
            continuation.push(line);
        }
    }

    /// Returns the notation that `record` determines, if no earlier record has.
    fn detect_notation(&self, record: &[u8], projection: &Projection) -> Option<Notation> {
        let text = std::str::from_utf8(record).ok().filter(|_| !self.is_notation_known)?;
        let options = ReadOptions::default();
        let record = dialect::parse_records(text, self.format.delimiter, &options).next()?.ok()?;
        let cells =
            projection.numeric_columns.iter().filter_map(|&column| record.cells.get(column));
        dialect::detect_notation(cells.map(AsRef::as_ref))
    }
}

fn parse_record(
    bytes: Vec<u8>,
    row: usize,
    table: &Table,
    format: &Format,
    projection: &Projection,
) -> Result<Batch> {
    Parser::new(&table.name, &table.columns, &table.options, format, projection)
        .parse_block(&Block { bytes, first_row: row, progress: 0.0 })
}

/// Detects the format of the lines in `text`, and matches their columns to `model`.
fn detect_format(
    name: &str,
    text: &str,
    options: &ReadOptions,
    columns: &ColumnOptions,
    model: &InputSchema,
) -> Attempt {
    let delimiter = options.delimiter.unwrap_or_else(|| dialect::detect_delimiter(text, options));
    let records: Vec<Record> = dialect::parse_records(text, delimiter, options).flatten().collect();
    let Some((last, earlier)) = records.split_last() else {
        return (Err(CliError::EmptyTable(name.to_owned())), false);
    };
    let is_numeric = |record: &Record| {
        record.cells.len() == last.cells.len() && 2 * record.count_numbers() > record.cells.len()
    };
    let numeric_row_count = records.iter().rev().take_while(|record| is_numeric(record)).count();
    let has_data = numeric_row_count >= CONCLUSIVE_ROW_COUNT;
    let source = ByteSource::from_bytes(name, text.into());
    let notation = options.get_notation();
    let (mut table, format) =
        match detect_table(source, (text, false), None, delimiter, notation, options) {
            Ok(SampledTable { table, format, .. }) => {
                (table, Format { encoding: options.encoding, ..format })
            }
            Err(error) => return (Err(error), has_data),
        };

    // A malformed first row must not determine the number of columns.
    let find_last_value = |record: &Record| record.cells.iter().rposition(|cell| !cell.is_empty());
    let has_same_length = |record: &Record| {
        record.cells.len() == last.cells.len() || find_last_value(record) == find_last_value(last)
    };
    let is_length_confirmed = dialect::detect_column_count(&records) == last.cells.len()
        && (!table.has_header || earlier.iter().any(has_same_length));
    let kinds: Vec<ColumnKind> = table.columns.iter().map(|column| column.kind).collect();
    match select_columns(&mut table, columns, model) {
        Ok(selection) => {
            let count_features =
                |kind| selection.features.iter().filter(|&&column| kinds[column] == kind).count();
            let text_count = count_features(ColumnKind::Text);
            let is_data = count_features(ColumnKind::Number) > text_count
                || (table.has_header && text_count == 0);
            (Ok(Detection { table, format, selection }), is_length_confirmed && is_data)
        }
        Err(error) => {
            (Err(error), has_data || (table.has_header && is_length_confirmed && is_numeric(last)))
        }
    }
}

/// Matches the columns of `table` to `model`. A column that is empty so far is taken as text if it
/// is identified by its name or by the training table's layout, and as a feature if one is lacking.
fn select_columns(
    table: &mut Table,
    options: &ColumnOptions,
    model: &InputSchema,
) -> Result<Selection> {
    let column_count = table.columns.len();
    let is_identified = table.has_header
        || model.layout.as_ref().is_some_and(|layout| layout.column_count == column_count);
    let is_empty = |&column: &usize| table.columns[column].kind == ColumnKind::Unusable;
    let empty_columns: Vec<usize> = (0..column_count).filter(is_empty).collect();
    let mut select_with = |kind| {
        empty_columns.iter().for_each(|&column| table.columns[column].kind = kind);
        Selection::for_model(table, options, model)
    };
    select_with(if is_identified { ColumnKind::Text } else { ColumnKind::Unusable })
        .or_else(|error| select_with(ColumnKind::Number).map_err(|_| error))
}

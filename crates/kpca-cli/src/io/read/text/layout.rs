//! Detects the header, the first data row and the kind of each column.

use std::borrow::Cow;
use std::collections::HashSet;

use super::dialect::{Record, detect_column_count};
use crate::error::{CliError, Result, data_error};
use crate::io::read::cell::{CellType, TypeCounts, parse_boolean, parse_with_either_mark};
use crate::io::read::{Column, ColumnKind, ReadOptions, check_column_count, dates, roles};

/// Minimum length at which strictly monotonic values count as a series without uniform spacing.
const MIN_MONOTONIC_LENGTH: usize = 8;

/// Minimum data row count for a first row outside their range to be reported as ambiguous. With
/// fewer rows it may be outside by chance.
pub const MIN_ROWS_FOR_RANGE_TEST: usize = 10;

pub struct Layout {
    /// A column's name is empty if the file has none for it.
    pub columns: Vec<Column>,
    /// `header` and `first_data_index` are indices into the sampled records.
    pub header: Option<usize>,
    pub first_data_index: usize,
}

impl Layout {
    /// Returns whether `--comment '#'` is unused, and would skip neither the header nor a row of
    /// `records` whose name starts with "#".
    pub fn allows_comment_flag(&self, records: &[Record], options: &ReadOptions) -> bool {
        let is_named_with_hash = |record: &Record| {
            record.starts_with_hash()
                && !record.looks_like_comment()
                && record.count_numbers() > 0
                && self.columns[0].kind != ColumnKind::Number
        };
        options.comment.is_none()
            && !options.transpose
            && !self.header.is_some_and(|header| records[header].starts_with_hash())
            && !records[self.first_data_index..].iter().any(is_named_with_hash)
    }
}

/// The first rows of a table.
struct Sample<'a> {
    records: &'a [Record<'a>],
    options: &'a ReadOptions,
    column_count: usize,
    /// The indices of the columns whose cells are mostly numbers.
    numeric_columns: Vec<usize>,
}

/// Returns the number of leading records that start with "#" and are followed by a text header.
/// Without such a header the last of them may hold the column names, as NumPy writes them.
pub fn count_comments_above_header(records: &[Record], options: &ReadOptions) -> usize {
    let count = records.iter().take_while(|record| record.starts_with_hash()).count();
    let (comments, rest) = records.split_at(count);
    let Some(last) = comments.last().filter(|_| !options.no_header) else { return 0 };
    let sample = Sample::new(rest, options);
    let header = sample.find_first_numeric_row().and_then(|row| sample.find_text_header(row));
    let Some(header) = header.map(|index| &rest[index]) else { return 0 };
    // "#name,x,y" may be the header, above a row of units.
    let is_header = contains_all_names(last, &options.expected_names)
        || (last.cells.len() == header.cells.len()
            && !last.looks_like_comment()
            && count_distinct_names(header.cells.iter()) < header.cells.len());
    count - usize::from(is_header)
}

pub fn detect_layout(name: &str, records: &[Record], options: &ReadOptions) -> Result<Layout> {
    let comment_count = count_comments_above_header(records, options);
    let records = &records[comment_count..];
    let sample = Sample::new(records, options);
    let column_count = sample.column_count;
    check_column_count(name, column_count)?;

    let header = sample.find_header(name)?;
    let first_data_index = header.map_or_else(|| sample.find_first_data_row(), |header| header + 1);
    let body = &records[first_data_index..];
    if body.is_empty() {
        return Err(CliError::EmptyTable(name.to_owned()));
    }
    let names = header.map_or_else(Vec::new, |header| sample.extract_names(&records[header], body));
    let kinds =
        count_column_types(body.iter(), column_count.max(names.len())).into_iter().enumerate();
    let columns = kinds.map(|(index, counts)| {
        let name = names.get(index).copied().unwrap_or_default();
        let cells = body.iter().filter_map(|record| record.cells.get(index));
        let is_index = (index == 0 && header.is_some() && matches!(name, "" | "Unnamed: 0"))
            || roles::is_index_placeholder(name);
        let kind = match counts {
            TypeCounts { number_count: 0, text_count: 0 } => ColumnKind::Unusable,
            _ if is_index => ColumnKind::Index,
            _ if counts.is_numeric() && !is_date_column(name, cells.map(AsRef::as_ref)) => {
                ColumnKind::Number
            }
            _ => ColumnKind::Text,
        };
        Column {
            is_declared_text: kind == ColumnKind::Text && counts.is_numeric(),
            ..Column::new(name, kind)
        }
    });
    let mut columns: Vec<Column> = columns.collect();
    mark_code_columns(&mut columns, body);
    Ok(Layout {
        columns,
        header: header.map(|index| comment_count + index),
        first_data_index: comment_count + first_data_index,
    })
}

/// Makes the numeric columns of codes, such as zip codes, text. If they are the majority, the zeros
/// are the padding of a fixed-width export.
fn mark_code_columns(columns: &mut [Column], body: &[Record]) {
    let numeric_columns = (0..columns.len()).filter(|&i| columns[i].kind == ColumnKind::Number);
    let (codes, others): (Vec<usize>, Vec<usize>) = numeric_columns.partition(|&index| {
        let is_number = |record: &&Record| record.cell_types.get(index) == Some(&CellType::Number);
        let cells = body.iter().filter(is_number).map(|record| record.cells[index].as_ref());
        roles::is_code_column(&columns[index].name, cells)
    });
    for &index in codes.iter().filter(|_| codes.len() <= others.len()) {
        (columns[index].kind, columns[index].is_declared_text) = (ColumnKind::Text, true);
    }
}

pub fn count_distinct_names<'a>(cells: impl Iterator<Item = &'a Cow<'a, str>>) -> usize {
    cells.filter(|cell| !cell.is_empty()).collect::<HashSet<_>>().len()
}

fn count_column_types<'a>(
    records: impl Iterator<Item = &'a Record<'a>>,
    column_count: usize,
) -> Vec<TypeCounts> {
    let mut type_counts = vec![TypeCounts::default(); column_count];
    for record in records {
        type_counts
            .iter_mut()
            .zip(&record.cell_types)
            .for_each(|(counts, &cell_type)| counts.add(cell_type));
    }
    type_counts
}

fn is_date_column<'a>(name: &str, cells: impl Iterator<Item = &'a str>) -> bool {
    dates::is_date_name(name)
        && cells.filter_map(parse_with_either_mark).all(dates::create_date_predicate(name))
}

impl<'a> Sample<'a> {
    fn new(records: &'a [Record<'a>], options: &'a ReadOptions) -> Self {
        let column_count = detect_column_count(records);
        let numeric_records = records
            .iter()
            .filter(|record| record.cells.len() == column_count && record.count_numbers() > 0);
        let type_counts = count_column_types(numeric_records, column_count);
        let numeric_columns = (0..column_count).filter(|&column| type_counts[column].is_numeric());
        Self { records, options, column_count, numeric_columns: numeric_columns.collect() }
    }

    fn find_header(&self, name: &str) -> Result<Option<usize>> {
        let options = self.options;
        if options.no_header {
            return Ok(None);
        }
        let Some(first_numeric) = self.find_first_numeric_row() else {
            let is_data = self.records[0].cells.iter().all(|cell| parse_boolean(cell).is_some());
            return Ok((options.header || !is_data).then_some(0));
        };
        let leading_records = &self.records[..=first_numeric];
        let has_expected_names =
            |record: &Record| contains_all_names(record, &options.expected_names);
        let header = leading_records
            .iter()
            .position(has_expected_names)
            .or_else(|| self.find_text_header(first_numeric));
        if options.header {
            return Ok(header.or(Some(self.find_first_data_row())));
        }
        let create_ambiguity_error = |index: usize| {
            let row = self.records[index].row;
            data_error!(
                "{name}, row {row} could be column names or data. Specify which with --header or --no-header."
            )
        };
        let header = match header {
            None => self
                .is_numeric_header(first_numeric)
                .ok_or_else(|| create_ambiguity_error(first_numeric))?
                .then_some(first_numeric),
            header => header,
        };
        // If the model was fitted without a header, an unusual first row may be an anomaly to
        // detect.
        match header
            .filter(|&index| options.expects_no_header && self.records[index].count_numbers() > 0)
        {
            Some(index) => Err(create_ambiguity_error(index)),
            None => Ok(header),
        }
    }

    /// Counts the cell types of `record` in the numeric columns.
    fn count_types(&self, record: &Record) -> TypeCounts {
        self.numeric_columns
            .iter()
            .filter_map(|&column| record.cell_types.get(column).copied())
            .collect()
    }

    /// Returns the index of the first record that is mostly numeric or, in a sparse table, has any
    /// number.
    fn find_first_numeric_row(&self) -> Option<usize> {
        let find_first_with = |min_count: usize| {
            self.records.iter().position(|record| {
                let TypeCounts { number_count, text_count } = self.count_types(record);
                // A numeric header written by R may omit the cell of the row-name column.
                let has_full_width =
                    (self.column_count - 1..=self.column_count).contains(&record.cells.len());
                has_full_width && number_count > text_count && number_count >= min_count
            })
        };
        find_first_with(self.numeric_columns.len() / 2 + 1).or_else(|| find_first_with(1))
    }

    /// Returns the index of the text header above the data. Among consecutive text rows it is the
    /// first with a unique name for every numeric column: group names above it have empty cells,
    /// and a row of units below it is reported as invalid data.
    fn find_text_header(&self, first_numeric: usize) -> Option<usize> {
        let is_text_row = |&index: &usize| {
            let record = &self.records[index];
            let TypeCounts { number_count, text_count } = self.count_types(record);
            let nonempty_count = record.cells.iter().filter(|cell| !cell.is_empty()).count();
            // A comment in an extra column increases the table's width, but not the header's.
            let names_all_columns = text_count > 1 && text_count == self.numeric_columns.len();
            let is_wide = record.cells.len() + 1 >= self.column_count
                && (2 * nonempty_count >= self.column_count || names_all_columns);
            let is_title = nonempty_count == 1
                && record.cells.get(self.column_count - 1).is_none_or(|cell| cell.is_empty());
            // R shifts the names left by one cell if the table has row names.
            let is_shifted =
                record.cells.len() + 1 == self.column_count && record.count_numbers() == 0;
            is_wide && !is_title && (text_count > number_count || is_shifted)
        };
        let last = (0..first_numeric).rfind(is_text_row)?;
        let is_adjacent_text_row = |&index: &usize| {
            let mut rows_between = self.records[index].row + 1..self.records[index + 1].row;
            rows_between.all(|row| self.options.is_skipped(row)) && is_text_row(&index)
        };
        let first = (0..last).rev().take_while(is_adjacent_text_row).last().unwrap_or(last);
        let has_unique_names = |&index: &usize| {
            let cells = &self.records[index].cells;
            let names = self.numeric_columns.iter().filter_map(|&column| cells.get(column));
            cells.len() == self.records[last].cells.len()
                && count_distinct_names(names) >= self.numeric_columns.len()
                // Of several comment lines, only the last may hold the names.
                && !(self.records[index].looks_like_comment()
                    && self.records[index + 1].looks_like_comment())
        };
        (first..last).find(has_unique_names).or(Some(last))
    }

    /// Returns the index of the first data record of a table with no header: the first that is not
    /// a title.
    fn find_first_data_row(&self) -> usize {
        let is_title = |record: &Record| {
            let nonempty_count = record.cells.iter().filter(|cell| !cell.is_empty()).count();
            match record.count_numbers() {
                0 => {
                    record.cells.len() != self.column_count
                        || (self.column_count > 1 && nonempty_count == 1)
                }
                number_count => {
                    record.cells.len() != self.column_count
                        && 2 * number_count <= record.cells.len()
                }
            }
        };
        self.records.iter().position(|record| !is_title(record)).unwrap_or(0)
    }

    /// Returns whether the numeric record `first` is a header, such as years or wavelengths, or
    /// `None` if that is ambiguous.
    fn is_numeric_header(&self, first: usize) -> Option<bool> {
        let (record, body) = (&self.records[first], &self.records[first + 1..]);
        let first_cells = || body.iter().map(|record| record.cells[0].as_ref());
        let has_row_index = first_cells().zip(0_u32..).all(|(cell, row)| cell.parse() == Ok(row));
        let has_row_names =
            self.numeric_columns.first() != Some(&0) && first_cells().all(|cell| !cell.is_empty());
        let lacks_index_header =
            record.cells[0].is_empty() || record.cells.len() + 1 == self.column_count;
        if body.is_empty() || (lacks_index_header && (has_row_index || has_row_names)) {
            return Some(!body.is_empty());
        }
        let NumericRow { value_count, is_outlier, is_series, is_years } =
            NumericRow::compare(record, body, &self.numeric_columns);
        // As in "id,400,402".
        let has_text = self.count_types(record).text_count > 0;
        if !is_series {
            return match (is_outlier, is_years) {
                (true, _) if has_text || is_years => Some(true),
                (true, _) if value_count > 1 && body.len() >= MIN_ROWS_FOR_RANGE_TEST => None,
                (_, true) => None,
                _ => Some(false),
            };
        }
        // pandas writes default column names as 0, 1, 2 and float values as 0.0, 1.0, 2.0.
        let is_pandas = record.cells.iter().zip(0_u32..).all(|(cell, n)| cell.parse() == Ok(n))
            && body.iter().all(|record| record.cells.iter().any(|cell| cell.contains('.')));
        if is_pandas || is_outlier || has_text {
            Some(true)
        } else {
            (value_count < 3).then_some(false)
        }
    }

    /// Extracts the name of each column from `header`.
    fn extract_names(&self, header: &'a Record<'a>, body: &[Record]) -> Vec<&'a str> {
        let mut names: Vec<&str> = header.cells.iter().map(AsRef::as_ref).collect();
        // NumPy's savetxt writes its header as a comment.
        if names[0] == "#" && names.len() == self.column_count + 1 {
            names.remove(0);
        }
        names[0] = names[0].strip_prefix("# ").unwrap_or(names[0]);
        while names.len() > self.column_count && names.last() == Some(&"") {
            names.pop();
        }
        // R's write.table and pandas' to_string omit the header cell of the row-name column.
        let has_last_column =
            body.iter().any(|record| record.cells.last().is_some_and(|cell| !cell.is_empty()));
        if names.len() + 1 == self.column_count && has_last_column {
            names.insert(0, "");
        }
        names
    }
}

/// How the numbers of a record that may be a header differ from those of the records below it.
pub struct NumericRow {
    pub value_count: usize,
    /// Whether most numbers are far outside the range of their columns.
    pub is_outlier: bool,
    /// Whether the numbers are a series, or a sequence of years, unlike those of most other records.
    pub is_series: bool,
    pub is_years: bool,
}

impl NumericRow {
    pub fn compare(record: &Record, body: &[Record], numeric_columns: &[usize]) -> Self {
        let parse_value =
            |record: &Record, column: usize| parse_with_either_mark(record.cells.get(column)?);
        let columns = numeric_columns.iter().copied();
        let columns: Vec<_> =
            columns.filter(|&column| parse_value(record, column).is_some()).collect();
        let parse_values = |record: &Record| -> Vec<f64> {
            columns.iter().filter_map(|&column| parse_value(record, column)).collect()
        };
        let names = parse_values(record);
        let is_out_of_range = |(&column, &name): (&usize, &f64)| {
            let cells = body.iter().filter_map(|record| parse_value(record, column));
            let (min, max) = cells.fold((f64::MAX, f64::MIN), |(a, b), x| (a.min(x), b.max(x)));
            body.len() > 2 && (name < 2.0 * min - max || name > 2.0 * max - min)
        };
        let outlier_count =
            columns.iter().zip(&names).filter(|&pair| is_out_of_range(pair)).count();
        let is_distinctive = |predicate: fn(&[f64]) -> bool| {
            let matches = body.iter().filter(|record| predicate(&parse_values(record)));
            predicate(&names) && 2 * matches.count() < body.len()
        };
        Self {
            value_count: names.len(),
            is_outlier: 2 * outlier_count > columns.len(),
            is_series: is_distinctive(is_series),
            is_years: is_distinctive(is_year_sequence),
        }
    }
}

fn contains_all_names(record: &Record, names: &[String]) -> bool {
    let cells: HashSet<&str> = record.cells.iter().map(AsRef::as_ref).collect();
    !names.is_empty() && names.iter().all(|name| cells.contains(name.as_str()))
}

fn is_year_sequence(values: &[f64]) -> bool {
    let is_year = |value: &f64| value.fract() == 0.0 && (1800.0..2200.0).contains(value);
    let is_ordered = values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b);
    values.len() > 1 && is_ordered && values.iter().all(is_year)
}

/// Returns whether `values` are strictly monotonic, and either uniformly spaced or at least
/// `MIN_MONOTONIC_LENGTH` long.
fn is_series(values: &[f64]) -> bool {
    let steps: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let Some(&first) = steps.first() else { return false };
    let is_uniform = steps.iter().all(|step| (step - first).abs() <= 1e-6 * first.abs());
    steps.iter().all(|step| step * first > 0.0)
        && (values.len() >= MIN_MONOTONIC_LENGTH
            || (is_uniform && (steps.len() > 1 || first == 1.0)))
}

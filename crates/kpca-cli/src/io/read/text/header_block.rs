//! Detects sampled rows below the header that are not data: further header rows and comments.

use std::borrow::Cow;

use super::COMMENT_ADVICE;
use super::dialect::Record;
use super::layout::{Layout, MIN_ROWS_FOR_RANGE_TEST, NumericRow, count_distinct_names};
use crate::error::{Result, data_error};
use crate::format::{format_list, quote_text};
use crate::io::read::cell::CellType;
use crate::io::read::options::format_row_ranges;
use crate::io::read::totals::create_row_error;
use crate::io::read::{ColumnKind, ReadOptions, roles};

/// Maximum number of header rows below the column names.
const MAX_BLOCK_ROW_COUNT: usize = 50;

/// The records below the header, and the indices of the numeric and of the text columns.
struct Body<'a> {
    records: &'a [Record<'a>],
    numeric_columns: Vec<usize>,
    text_columns: Vec<usize>,
}

/// Fails with the flags that resolve it if the first data rows continue the header, or if some
/// rows are comments.
pub fn check_sampled_rows(
    name: &str,
    records: &[Record],
    layout: &Layout,
    options: &ReadOptions,
) -> Result<()> {
    if options.keep_totals {
        return Ok(());
    }
    let body = Body::new(records, layout);
    let comments: Vec<_> =
        body.records.iter().filter(|record| record.looks_like_comment()).collect();
    // Names that all start with "# " are data.
    if let [first, ..] = comments[..]
        && comments.len() < body.records.len()
        && layout.allows_comment_flag(records, options)
    {
        return Err(data_error!(
            "{name}, row {} {COMMENT_ADVICE}, or keep them with --keep-totals.",
            first.row
        ));
    }
    // `skip_rows` would have another meaning in the transposed table.
    let may_transpose = !options.transpose && options.skip_rows.is_empty();
    let create_groups_error = |groups: &Record, block: &[Record], alternative: &str| {
        let flags = body.format_transpose_flags(groups, layout.columns.len(), options);
        let rows: Vec<_> = block.iter().map(|record| record.row).collect();
        let skip_flag = options.format_skip_flag(format_row_ranges(&rows).join(","));
        data_error!(
            "{name}, row {} ({}) looks like a group for each column. If the columns are the \
             samples, read the table with {flags}. If the rows are, skip with {skip_flag}{alternative}.",
            groups.row,
            quote_text(body.get_row_name(groups)),
        )
    };
    // A model's names identify the header and the orientation.
    if may_transpose && options.expected_names.is_empty() {
        let block = &records[..body.find_names_index(layout, records)];
        let has_groups =
            |record: &&Record| body.is_filled(record) && body.has_sample_groups(record);
        if let Some(groups) = block.iter().find(has_groups) {
            return Err(create_groups_error(groups, block, ""));
        }
    }
    let Some(header) = layout.header.map(|index| &records[index]) else { return Ok(()) };
    let block = &body.records[..body.count_header_rows()];
    let Some(first) = block.first() else { return Ok(()) };
    if header.looks_like_comment() && first.count_numbers() > 0 && !options.transpose {
        return Err(data_error!(
            "{name}, row {} {COMMENT_ADVICE}, or read row {} as data with --keep-totals.",
            header.row,
            first.row
        ));
    }
    let may_be_data = block.iter().all(|record| body.iter_texts(record).next().is_none());
    let rows: Vec<_> = block.iter().map(|record| record.row).collect();
    let groups = block.iter().find(|record| body.has_sample_groups(record));
    if let Some(groups) = groups.filter(|_| may_transpose) {
        let alternative = if may_be_data { ", or keep the row with --keep-totals" } else { "" };
        return Err(create_groups_error(groups, block, alternative));
    }
    let examples = body.iter_cells(first).filter(|(cell, _)| !cell.is_empty());
    let examples = format_list(examples.map(|(cell, _)| quote_text(cell)));
    let description = format!("more of the header, such as units or types ({examples})");
    Err(create_row_error(name, options, &rows, &description, may_be_data))
}

/// Returns whether the first record is above the header, has a name, and assigns the numeric columns
/// to groups. Those may be classes of samples or kinds of variables.
pub fn may_have_classes_above(records: &[Record], layout: &Layout, options: &ReadOptions) -> bool {
    let (body, first) = (Body::new(records, layout), &records[0]);
    !options.transpose
        && layout.header > Some(0)
        && !first.cells[0].is_empty()
        && body.is_filled(first)
        && body.has_repeated_values(first)
}

impl<'a> Body<'a> {
    fn new(records: &'a [Record<'a>], layout: &Layout) -> Self {
        let find_columns = |kinds: &[ColumnKind]| {
            (0..layout.columns.len()).filter(|&i| kinds.contains(&layout.columns[i].kind)).collect()
        };
        Self {
            records: &records[layout.first_data_index..],
            numeric_columns: find_columns(&[ColumnKind::Number]),
            text_columns: find_columns(&[ColumnKind::Text, ColumnKind::Index]),
        }
    }

    /// Returns the index among all records of the one that names the columns, or 0. It is below the
    /// header of `layout` if a row of groups was taken for the header or for data.
    fn find_names_index(&self, layout: &Layout, records: &[Record]) -> usize {
        let header = layout.header.unwrap_or(layout.first_data_index);
        let group_rows = records[header..].iter().take_while(|row| self.has_sample_groups(row));
        let index = header + group_rows.count();
        let has_names = records[index..].split_first().is_some_and(|(record, rest)| {
            count_distinct_names(self.iter_texts(record)) == self.numeric_columns.len()
                || NumericRow::compare(record, rest, &self.numeric_columns).is_series
        });
        if has_names { index } else { layout.header.unwrap_or(0) }
    }

    /// Returns whether `record` is no comment, and has a value in most numeric columns. A heading
    /// over several columns is only in the first of them.
    fn is_filled(&self, record: &Record) -> bool {
        let value_count = self.iter_cells(record).filter(|(cell, _)| !cell.is_empty()).count();
        2 * value_count > self.numeric_columns.len() && !record.looks_like_comment()
    }

    /// Returns whether `record` has several values in the numeric columns, with two or more cells
    /// for each on average.
    fn has_repeated_values(&self, record: &Record) -> bool {
        let value_count = count_distinct_names(self.iter_cells(record).map(|(cell, _)| cell));
        (2..=self.numeric_columns.len() / 2).contains(&value_count)
    }

    /// Returns the first nonempty cell of `record` to the left of the numeric columns, or else its
    /// first cell.
    fn get_row_name<'r>(&self, record: &'r Record) -> &'r str {
        let mut cells = record.cells.iter().take(self.numeric_columns.first().map_or(0, |&i| i));
        cells.find(|cell| !cell.is_empty()).unwrap_or(&record.cells[0])
    }

    /// Yields the cells of `record` in the numeric columns, with their types.
    fn iter_cells<'r>(
        &self,
        record: &'r Record<'r>,
    ) -> impl Iterator<Item = (&'r Cow<'r, str>, CellType)> {
        let columns = self.numeric_columns.iter().filter(|&&column| column < record.cells.len());
        columns.map(|&column| (&record.cells[column], record.cell_types[column]))
    }

    fn iter_texts<'r>(&self, record: &'r Record<'r>) -> impl Iterator<Item = &'r Cow<'r, str>> {
        let cells = self.iter_cells(record);
        cells.filter(|(_, cell_type)| *cell_type == CellType::Text).map(|(cell, _)| cell)
    }

    fn count_numbers(&self, record: &Record) -> usize {
        self.iter_cells(record).filter(|(_, cell_type)| *cell_type == CellType::Number).count()
    }

    /// Returns the number of leading records that continue the header.
    fn count_header_rows(&self) -> usize {
        let max_count = MAX_BLOCK_ROW_COUNT.min(self.records.len() - 1);
        let is_header_row = |&index: &usize| {
            let (record, rest) = (&self.records[index], &self.records[index + 1..]);
            let (number_count, text_count) =
                (self.count_numbers(record), self.iter_texts(record).count());
            match (number_count, text_count) {
                // Orange's third header row is empty above the features.
                (0, 0) => {
                    index > 0
                        && record.cells[0].is_empty()
                        && self.iter_cells(record).all(|(cell, _)| cell.is_empty())
                }
                (0, _) => !self.has_recurring_text(record, rest),
                _ if text_count > number_count => count_distinct_names(self.iter_texts(record)) > 1,
                _ => self.is_numeric_header(record, rest),
            }
        };
        (0..max_count).take_while(is_header_row).count()
    }

    /// Returns whether the text of `record` also occurs among the numbers of `rest`, as a marker of
    /// missing values does.
    fn has_recurring_text(&self, record: &Record, rest: &[Record]) -> bool {
        let text = self.iter_texts(record).next();
        let mut data_rows = rest.iter().filter(|other| self.count_numbers(other) > 0);
        data_rows.any(|other| self.iter_texts(other).any(|cell| Some(cell) == text))
    }

    /// Returns whether the numbers of `record` name the columns, as years and wavelengths do.
    fn is_numeric_header(&self, record: &Record, rest: &[Record]) -> bool {
        let NumericRow { value_count, is_outlier, is_series, is_years } =
            NumericRow::compare(record, rest, &self.numeric_columns);
        let is_only_unnamed = self.text_columns.first() == Some(&0)
            && record.cells[0].is_empty()
            && rest.iter().all(|other| !other.cells[0].is_empty());
        let is_long_series = is_series && value_count > 2;
        let has_many_rows = rest.len() >= MIN_ROWS_FOR_RANGE_TEST;
        (is_only_unnamed && (is_years || is_long_series || (is_outlier && has_many_rows)))
            || (is_years && (is_outlier || is_long_series))
            || (is_long_series && is_outlier && has_many_rows)
            || (record.cells[0].split_whitespace().count() == 1 && self.has_sample_groups(record))
    }

    /// Returns whether `record` assigns the numeric columns to groups, as in a matrix with a sample
    /// in each column. The row is named like classes, or has text and is empty above the columns
    /// that describe the variables.
    fn has_sample_groups(&self, record: &Record) -> bool {
        let name = &record.cells[0];
        let is_empty = |&column: &usize| record.cells.get(column).is_some_and(|x| x.is_empty());
        let is_annotation = !name.is_empty()
            && !name.to_lowercase().contains("unit")
            && self.count_numbers(record) == 0
            && self.text_columns.iter().any(is_empty);
        self.has_repeated_values(record)
            && (is_annotation || roles::is_class_name(self.get_row_name(record)))
    }

    /// Formats the flags that transpose the table, and skip the columns without a group in `groups`.
    fn format_transpose_flags(
        &self,
        groups: &Record,
        column_count: usize,
        options: &ReadOptions,
    ) -> String {
        let is_annotation = |&column: &usize| {
            self.numeric_columns.binary_search(&column).is_err()
                || groups.cells.get(column).is_none_or(|cell| cell.is_empty())
        };
        let rows: Vec<usize> =
            (1..column_count).filter(is_annotation).map(|column| column + 1).collect();
        match format_row_ranges(&rows).join(",") {
            ranges if ranges.is_empty() => "--transpose".to_owned(),
            ranges => format!("--transpose {}", options.format_skip_flag(ranges)),
        }
    }
}

//! Command-line options for reading a table and for assigning column roles.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

use super::Batch;
use super::cell::{self, CellType, Notation};
use super::text::Delimiter;
use crate::format::quote_shell_argument;
use crate::memory::Budget;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading the table")]
pub struct ReadOptions {
    /// How to handle empty, NA and ? cells
    #[arg(long, value_enum, default_value_t, value_name = "WHAT", ignore_case = true)]
    pub missing: MissingPolicy,

    /// Other cells that mark a missing value, such as -999 or "Bad Input"
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "A,B")]
    pub na_values: Vec<String>,

    /// The sheet of a workbook or the array of an npz file, by name or by position from 1
    #[arg(long)]
    pub sheet: Option<String>,

    /// The file has one variable per line
    #[arg(long)]
    pub transpose: bool,

    /// The encoding of a text file that is not UTF-8, such as windows-1252, gbk or big5
    #[arg(long, value_parser = parse_encoding, value_name = "NAME")]
    pub encoding: Option<&'static Encoding>,

    /// What separates cells: one character, tab or space [default: detected from the file]
    #[arg(long, value_name = "CHARACTER")]
    pub delimiter: Option<Delimiter>,

    /// The decimal mark [default: detected from the file]
    #[arg(long, value_enum, value_name = "MARK", ignore_case = true)]
    pub decimal: Option<Decimal>,

    /// The first row holds the column names [default: detected from the file]
    #[arg(long, conflicts_with = "no_header")]
    pub header: bool,

    /// The first row is data
    #[arg(long)]
    pub no_header: bool,

    /// Rows of the file to skip, such as 2 or 1-3,180; or of one of several files, as in
    /// parts/a.csv:7
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    pub skip_rows: Vec<SkippedRows>,

    /// Skip the lines that start with this character, such as '#'
    #[arg(long, value_parser = parse_comment_marker, value_name = "CHARACTER")]
    pub comment: Option<u8>,

    /// Rows that look like totals, notes or a second header are data
    #[arg(long)]
    pub keep_totals: bool,

    /// The model's feature names. A row that contains all of them is the header.
    #[arg(skip)]
    pub expected_names: Vec<String>,

    /// The model was fitted on a table with no header.
    #[arg(skip)]
    pub expects_no_header: bool,

    /// Whether a model determines the features, so that `--exclude` cannot remove one.
    #[arg(skip)]
    pub has_model: bool,

    /// The path of the file that is read, if it is one of a table's several files.
    #[arg(skip)]
    pub part_path: Option<PathBuf>,

    /// The flag that sets `skip_rows`, if it is not `--skip-rows`.
    #[arg(skip)]
    pub skip_flag: Option<&'static str>,

    /// Whether `--missing impute` accepts a row whose cells are all missing.
    #[arg(skip)]
    pub accepts_empty_rows: bool,

    /// Whether a record with delimiters but no values is a row of missing cells, and not skipped.
    #[arg(skip)]
    pub keeps_empty_records: bool,

    /// Whether no other table uses these options, so that an inapplicable option is a usage error.
    #[arg(skip = true)]
    pub is_only_table: bool,

    /// The memory for reading the table and for the job that uses it.
    #[arg(skip)]
    pub budget: Budget,
}

pub(super) const MISSING_ADVICE: &str = "Use the observed cells of such rows with --missing impute, or leave the rows out with --missing drop.";

impl ReadOptions {
    /// Returns the notation that `--decimal` specifies.
    pub(super) fn get_notation(&self) -> Option<Notation> {
        self.decimal.map(|decimal| Notation::Known { decimal, allows_grouping: true })
    }

    /// Returns whether `cell` is a standard marker of a missing value, or one of `na_values`.
    pub(super) fn is_missing(&self, cell: &str) -> bool {
        cell::is_missing(cell)
            || self.na_values.iter().any(|marker| cell.eq_ignore_ascii_case(marker.trim()))
    }

    pub(super) fn classify_cell(&self, cell: &str) -> CellType {
        match cell::classify(cell) {
            _ if !self.na_values.is_empty() && self.is_missing(cell) => CellType::Missing,
            cell_type => cell_type,
        }
    }

    /// Iterates over the numbers among `na_values`, each with its float32 rounding.
    pub(super) fn iter_missing_codes(&self) -> impl Iterator<Item = [f64; 2]> {
        let codes = self.na_values.iter().filter_map(|text| Notation::PLAIN.parse(text.trim()));
        codes.map(|code| [code, f64::from(code as f32)])
    }

    /// Replaces those numbers by NaN.
    pub(super) fn replace_missing_codes(&self, batch: &mut Batch) {
        for codes in self.iter_missing_codes() {
            batch.map_values(|_, value| if codes.contains(&value) { f64::NAN } else { value });
        }
    }

    /// Formats the flag that makes `marker` a missing value, in addition to `na_values`.
    pub(super) fn format_na_flag(&self, marker: &str) -> String {
        let markers = self.na_values.iter().map(String::as_str).chain([marker]);
        // A final period must not be taken for the end of the sentence.
        let quote = |marker: &str| match quote_shell_argument(marker) {
            quoted if quoted.ends_with('.') => format!("'{quoted}'"),
            quoted => quoted,
        };
        format!("--na-values={}", markers.map(quote).collect::<Vec<_>>().join(","))
    }

    pub fn is_skipped(&self, row: usize) -> bool {
        self.skip_rows.iter().any(|SkippedRows { path, rows }| {
            rows.contains(&row) && (path.is_none() || *path == self.part_path)
        })
    }

    /// Formats each range of `skip_rows` in command-line syntax.
    pub fn format_skipped_rows(&self) -> Vec<String> {
        self.skip_rows.iter().map(SkippedRows::to_string).collect()
    }

    /// Formats the flag that skips `rows` in addition to `skip_rows`.
    pub fn format_skip_flag(&self, rows: impl ToString) -> String {
        let prefix =
            self.part_path.as_ref().map_or(String::new(), |path| format!("{}:", path.display()));
        let added = rows.to_string().split(',').map(|range| format!("{prefix}{range}")).collect();
        let mut ranges = [self.format_skipped_rows(), added].concat().join(",");
        if self.part_path.is_some() {
            ranges = quote_shell_argument(&ranges);
        }
        format!("{} {ranges}", self.skip_flag.unwrap_or("--skip-rows"))
    }
}

/// One item of `--skip-rows`.
#[derive(Clone, Debug)]
pub struct SkippedRows {
    /// The file among a table's several that the rows are in, or `None` for every file.
    pub path: Option<PathBuf>,
    pub rows: RangeInclusive<usize>,
}

impl FromStr for SkippedRows {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (path, rows) =
            text.rsplit_once(':').map_or((None, text), |(path, rows)| (Some(path), rows));
        Ok(Self { path: path.map(PathBuf::from), rows: parse_row_range(rows)? })
    }
}

impl fmt::Display for SkippedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.iter().try_for_each(|path| write!(f, "{}:", path.display()))?;
        f.write_str(&format_row_range(&self.rows))
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Columns, by name or by position from 1")]
pub struct ColumnOptions {
    /// The column of groups or classes: it colors plots and is not analyzed
    #[arg(long, value_name = "COLUMN")]
    pub label: Option<String>,

    /// Columns to carry to the output without analyzing them; the first names the rows
    #[arg(long, value_name = "COLUMN")]
    pub id: Vec<String>,

    /// The column of row weights for a fit: whole numbers count repeated rows, and other weights
    /// are rescaled to mean 1
    #[arg(long, value_name = "COLUMN")]
    pub weights: Option<String>,

    /// The columns to analyze, such as height,weight or 1-10 [default: all number columns]
    #[arg(long, value_name = "A,B")]
    pub columns: Vec<String>,

    /// Columns to leave out altogether
    #[arg(long, value_name = "A,B")]
    pub exclude: Vec<String>,

    /// The value of `--time`.
    #[arg(skip)]
    pub time: Option<String>,

    /// The values of `--supplementary`.
    #[arg(skip)]
    pub supplementary: Vec<String>,

    /// Whether the job is `monitor`, which uses a time column and text states.
    #[arg(skip)]
    pub is_monitored: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum MissingPolicy {
    /// Stop, and report their location
    #[default]
    Stop,
    /// Leave out the rows that have any
    Drop,
    /// Fill each with its column's mean
    Mean,
    /// Estimate each from the other cells of its row
    Impute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Decimal {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

pub fn parse_encoding(label: &str) -> Result<&'static Encoding, String> {
    // Python's and Windows' names that the Encoding Standard does not list.
    let label = match label.to_lowercase().as_str() {
        "latin-1" => "latin1",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        _ => label,
    };
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        "no such encoding; common ones are windows-1252, gbk, big5, shift_jis and utf-16le".into()
    })
}

fn parse_comment_marker(text: &str) -> Result<u8, &'static str> {
    match text.parse() {
        Ok(Delimiter::Byte(byte)) if byte.is_ascii_punctuation() => Ok(byte),
        _ => Err("give one punctuation mark that cannot occur in a number, such as '#'"),
    }
}

/// Formats ascending `rows` as ranges of consecutive numbers.
pub(super) fn format_row_ranges(rows: &[usize]) -> Vec<String> {
    let ranges = rows.chunk_by(|a, b| a + 1 == *b).map(|rows| rows[0]..=rows[rows.len() - 1]);
    ranges.map(|rows| format_row_range(&rows)).collect()
}

fn format_row_range(rows: &RangeInclusive<usize>) -> String {
    match (rows.start(), rows.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    }
}

/// Parses a 1-based index or inclusive range, such as "3" or "3-7".
pub fn parse_row_range(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 1 <= first && first <= last => Ok(first..=last),
        _ => Err("give a number from 1, or a range such as 1-3".into()),
    }
}

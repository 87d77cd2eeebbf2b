//! Tables that are loaded into memory before parsing: worksheets and transposed files.
//!
//! They are converted to delimited text, so that the text reader handles all headers, titles and
//! invalid cells.

use super::cell::Notation;
use super::source::ByteSource;
use super::text::{self, Delimiter};
use super::{ReadOptions, StringColumn, Table};
use crate::error::Result;
use crate::io::write::push_field;
use crate::memory::{Budget, TableSize};

/// Peak bytes per cell during conversion, over all its representations, excluding its text.
const CELL_BYTES: usize = 80;

/// Copies of a cell's text at that peak.
const TEXT_COPIES: usize = 3;

/// The size of a table that is converted in memory, before any transposition.
#[derive(Clone, Copy, Default)]
pub struct GridSize {
    pub row_count: usize,
    pub column_count: usize,
    /// The number of stored cells. Each empty cell takes a quarter of the memory of a stored one.
    pub cell_count: usize,
    pub text_bytes: usize,
}

impl GridSize {
    fn estimate_peak_bytes(&self) -> usize {
        let total_cell_count = self.row_count.saturating_mul(self.column_count);
        let empty_count = total_cell_count.saturating_sub(self.cell_count);
        (empty_count / 4 + self.cell_count + self.row_count)
            .saturating_mul(CELL_BYTES)
            .saturating_add(self.text_bytes.saturating_mul(TEXT_COPIES))
    }

    pub fn fits_in(&self, budget: &Budget) -> bool {
        budget.has_available(self.estimate_peak_bytes())
    }

    /// Fails if the conversion exceeds the memory budget.
    pub fn check(&self, name: &str, options: &ReadOptions, alternative: &str) -> Result<()> {
        let budget = &options.budget;
        if self.fits_in(budget) {
            return Ok(());
        }
        let size = match options.transpose {
            true => TableSize::estimate_numeric(self.column_count, self.row_count),
            false => TableSize::estimate_numeric(self.row_count, self.column_count),
        };
        // The converted text stays in memory, and so may a copy of it as carried columns.
        let size = TableSize { reader_bytes: 2 * self.text_bytes, ..size };
        let bytes = self.estimate_peak_bytes().max(budget.estimate_min_job_bytes(&size));
        Err(budget.create_error(name, bytes, alternative))
    }
}

/// The alternative that the memory error of `--transpose` suggests.
pub const TRANSPOSE_ALTERNATIVE: &str = "save it with one variable per column";

/// The length of a number's text, with its separator.
pub const NUMBER_TEXT_BYTES: usize = 20;

/// Lines of cells. All nonempty lines have the same length.
#[derive(Default)]
pub struct Grid {
    lines: Vec<StringColumn>,
}

impl Grid {
    pub fn push(&mut self, line: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.lines.push(line.into_iter().collect());
    }

    /// Opens the lines as rows, or as columns under `--transpose`.
    pub fn open(
        self,
        name: &str,
        separator: u8,
        notation: Option<Notation>,
        options: &ReadOptions,
    ) -> Result<Table> {
        let mut bytes = Vec::new();
        let mut write_row = |cells: &mut dyn Iterator<Item = &str>| {
            for (column, cell) in cells.enumerate() {
                bytes.extend((column > 0).then_some(separator));
                push_field(&mut bytes, cell, separator);
            }
            bytes.push(b'\n');
        };
        let mut name = name.to_owned();
        if options.transpose {
            name.push_str(" (transposed)");
            let count_nonempty =
                |line: &StringColumn| line.iter().filter(|cell| !cell.is_empty()).count();
            let max_nonempty_count = self.lines.iter().map(count_nonempty).max().unwrap_or(0);
            let is_title =
                |line: &&StringColumn| count_nonempty(line) <= 1 && max_nonempty_count > 2;
            let lines =
                self.lines.iter().skip_while(is_title).filter(|line| count_nonempty(line) > 0);
            let lines: Vec<_> = lines.collect();
            for row in 0..lines.first().map_or(0, |line| line.iter().len()) {
                write_row(&mut lines.iter().map(|line| line.get(row)));
            }
        } else {
            self.lines.iter().for_each(|line| write_row(&mut line.iter()));
        }
        drop(self);
        let converted_bytes = bytes.len();
        let source = ByteSource::from_bytes(&name, bytes);
        let table = text::open_grid(source, Delimiter::Byte(separator), notation, options)?;
        Ok(Table { converted_bytes, ..table })
    }
}

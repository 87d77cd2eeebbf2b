//! Column statistics from the first pass, and the validation that requires every row.

use kpca::internal::ColumnMoments;

use super::cell::{self, CellType, TypeCounts};
use super::missing_codes::Extremes;
use super::options::MISSING_ADVICE;
use super::totals::SummaryEvidence;
use super::{Batch, ColumnKind, MissingPolicy, Selection, Table};
use crate::error::{CliError, Result, data_error};
use crate::format::{format_count, format_integer, quote_shell_argument, quote_text};
use crate::io::write::ValueType;

/// Number of leading rows retained to detect row-number columns.
const MAX_HEAD_ROW_COUNT: usize = 1000;

/// Maximum value count of those rows, which limits them to about 0.5 MB in a wide table.
const MAX_HEAD_VALUE_COUNT: usize = 1 << 16;

pub struct ColumnStatistics {
    /// The number of rows read, including those that are dropped later.
    pub row_count: usize,
    /// The number of skipped rows above the last data row.
    pub skipped_count: usize,
    pub first_skipped_row: Option<usize>,
    /// The row number of the last data row.
    pub last_row: usize,
    /// The number of missing cells in each feature.
    pub missing_counts: Vec<usize>,
    pub incomplete_row_count: usize,
    /// The row number and column index of the first missing cell.
    first_missing: Option<(usize, usize)>,
    /// The row number of the first row whose features are all missing.
    first_empty_row: Option<usize>,
    missing_label_count: usize,
    /// The index of the label among the carried columns, if every row requires a label.
    required_label: Option<usize>,
    moments: ColumnMoments,
    pub extremes: Extremes,
    /// Whether a number looks like a code for missing values.
    pub has_missing_code: bool,
    /// The moments under `--weights`. `moments` stays unweighted, to detect rows of totals.
    weighted_moments: Option<ColumnMoments>,
    /// The narrowest output type of each carried column.
    pub types: Vec<ValueType>,
    pub type_counts: Vec<TypeCounts>,
    /// The row number and the text of the first cell of each carried column that is not a number.
    first_text_cells: Vec<Option<(usize, String)>>,
    /// Whether each carried column has a text other than that one.
    has_other_text: Vec<bool>,
    pub head: Batch,
    pub summary_evidence: SummaryEvidence,
}

impl ColumnStatistics {
    pub fn new(table: &Table, selection: &Selection, required_label: Option<usize>) -> Self {
        let (feature_count, carried_count) = (selection.features.len(), selection.carried.len());
        let get_initial_type = |&column: &usize| {
            if table.columns[column].is_declared_text {
                ValueType::Text
            } else {
                ValueType::Integer
            }
        };
        Self {
            row_count: 0,
            skipped_count: 0,
            first_skipped_row: None,
            last_row: 0,
            missing_counts: vec![0; feature_count],
            incomplete_row_count: 0,
            first_missing: None,
            first_empty_row: None,
            missing_label_count: 0,
            required_label,
            moments: ColumnMoments::empty(feature_count),
            extremes: Extremes::new(feature_count),
            has_missing_code: false,
            weighted_moments: None,
            types: selection.carried.iter().map(get_initial_type).collect(),
            type_counts: vec![TypeCounts::default(); carried_count],
            first_text_cells: vec![None; carried_count],
            has_other_text: vec![false; carried_count],
            head: Batch { feature_count, ..Batch::default() },
            summary_evidence: SummaryEvidence::default(),
        }
    }

    pub fn lacks_label(&self, batch: &Batch, row: usize) -> bool {
        self.required_label
            .is_some_and(|label| cell::is_missing_label(batch.text_columns[label].get(row)))
    }

    pub fn add(&mut self, batch: &Batch, table: &Table, selection: &Selection) -> Result<()> {
        self.count_skipped_rows(batch, table);
        let head_row_count =
            MAX_HEAD_ROW_COUNT.min(MAX_HEAD_VALUE_COUNT / batch.feature_count.max(1) + 3);
        let added_count = head_row_count.saturating_sub(self.row_count).min(batch.row_count());
        self.head.append(&batch.select(&Vec::from_iter(0..added_count)).into_dense());
        self.extremes.add(batch);
        self.summary_evidence.add(batch, self.row_count);
        self.row_count += batch.row_count();
        let is_finite = self.moments.add_unchecked(batch.view().without_weights())?;
        if batch.weights.iter().flatten().any(|weight| *weight > 0.0) {
            let create_empty = || ColumnMoments::empty(batch.feature_count);
            self.weighted_moments.get_or_insert_with(create_empty).add_unchecked(batch.view())?;
        }
        for row in 0..batch.row_count() {
            let is_row_finite =
                is_finite || batch.iter_stored(row).all(|(_, value)| value.is_finite());
            if !is_row_finite || self.lacks_label(batch, row) {
                self.add_incomplete_row(batch, row, table, selection)?;
            }
        }
        for (index, texts) in batch.text_columns.iter().enumerate() {
            let is_text = table.columns[selection.carried[index]].kind == ColumnKind::Text;
            let is_identifier = selection.has_role(selection.carried[index]);
            for (cell, &row_number) in texts.iter().zip(&batch.row_numbers) {
                self.types[index] = self.types[index].widened_for(cell);
                // As identifiers, 1.1 and 1.10 differ.
                if is_identifier
                    && self.types[index] == ValueType::Real
                    && !is_canonical_number(cell)
                {
                    self.types[index] = ValueType::Text;
                }
                if is_text {
                    let cell_type = table.options.classify_cell(cell);
                    self.type_counts[index].add(cell_type);
                    if cell_type == CellType::Text && !self.has_other_text[index] {
                        let (_, first) = self.first_text_cells[index]
                            .get_or_insert_with(|| (row_number, cell.to_owned()));
                        self.has_other_text[index] = first != cell;
                    }
                }
            }
        }
        Ok(())
    }

    /// Counts the gaps in the row numbers. Rows that `--skip-rows` removes above the first data row,
    /// such as units, are part of the header and shift no result.
    fn count_skipped_rows(&mut self, batch: &Batch, table: &Table) {
        for &row in &batch.row_numbers {
            let is_first = self.last_row == 0;
            let gap = if is_first { table.first_body_row } else { self.last_row + 1 }..row;
            for skipped_row in gap.filter(|&row| !(is_first && table.options.is_skipped(row))) {
                self.skipped_count += 1;
                self.first_skipped_row.get_or_insert(skipped_row);
            }
            self.last_row = row;
        }
    }

    fn add_incomplete_row(
        &mut self,
        batch: &Batch,
        row: usize,
        table: &Table,
        selection: &Selection,
    ) -> Result<()> {
        let row_number = batch.row_numbers[row];
        self.incomplete_row_count += 1;
        if batch.row(row).iter().all(|value| value.is_nan()) {
            self.first_empty_row.get_or_insert(row_number);
        }
        self.summary_evidence.add_incomplete_row(batch, row);
        for (index, value) in batch.iter_stored(row) {
            if value.is_infinite() {
                let location = table.format_location(row_number, selection.features[index]);
                return Err(data_error!(
                    "{location}: the value is infinite. Fix the cell, or empty it and use --missing."
                ));
            } else if value.is_nan() {
                self.missing_counts[index] += 1;
                self.first_missing.get_or_insert((row_number, selection.features[index]));
            }
        }
        if let (true, Some(label)) = (self.lacks_label(batch, row), selection.label) {
            self.missing_label_count += 1;
            self.first_missing.get_or_insert((row_number, label));
        }
        Ok(())
    }

    /// Returns each feature's mean, or NaN if it has no values.
    pub fn compute_means(&self) -> Vec<f64> {
        let moments = self.weighted_moments.as_ref().unwrap_or(&self.moments);
        let means = moments.mean().into_iter().zip(&self.missing_counts);
        means.map(|(mean, &count)| if count < self.row_count { mean } else { f64::NAN }).collect()
    }

    pub fn compute_variances(&self) -> impl Iterator<Item = f64> {
        self.moments.variance().into_iter()
    }

    /// Returns the sum of each feature's values.
    pub fn compute_sums(&self) -> Vec<f64> {
        let means = self.moments.mean().into_iter().zip(&self.missing_counts);
        means.map(|(mean, count)| mean * (self.row_count - count) as f64).collect()
    }

    /// Returns the only text among the numbers of carried column `index`, if it may mark missing
    /// values.
    pub fn get_marker(&self, index: usize) -> Option<&str> {
        let (_, text) = self.first_text_cells[index].as_ref()?;
        (!self.has_other_text[index] && cell::is_possible_marker(text)).then_some(text)
    }

    /// Runs the checks that require the statistics of every row.
    pub fn check(&self, table: &Table, selection: &Selection, is_new_fit: bool) -> Result<()> {
        if self.row_count == 0 {
            return Err(CliError::EmptyTable(table.name.clone()));
        }
        if is_new_fit {
            self.check_text_columns(table, selection)?;
        }
        self.check_missing(table, selection)
    }

    /// Rejects a column that was inferred as text from its first rows but is mostly numeric.
    fn check_text_columns(&self, table: &Table, selection: &Selection) -> Result<()> {
        for (index, &column) in selection.carried.iter().enumerate() {
            let is_inferred =
                !selection.has_role(column) && !table.columns[column].is_declared_text;
            if let (true, Some((row, cell))) = (is_inferred, &self.first_text_cells[index])
                && self.type_counts[index].is_numeric()
            {
                let name = quote_shell_argument(&table.columns[column].name);
                let remedy = self.get_marker(index).map_or("Fix the cells".to_owned(), |marker| {
                    format!("Read it as missing with {}", table.options.format_na_flag(marker))
                });
                return Err(data_error!(
                    "{}: {} is not a number, though most of the column is. {remedy}, carry the \
                     column with --id {name}, or leave it out with --exclude {name}.",
                    table.format_location(*row, column),
                    quote_text(cell),
                ));
            }
        }
        Ok(())
    }

    fn check_missing(&self, table: &Table, selection: &Selection) -> Result<()> {
        let Some((row, column)) = self.first_missing else { return Ok(()) };
        let missing_count = self.missing_counts.iter().sum::<usize>() + self.missing_label_count;
        let sparsest_feature = (0..self.missing_counts.len())
            .max_by_key(|&index| self.missing_counts[index])
            .unwrap_or(0);
        let exclude_advice = format!(
            "Column {} lacks {}; --exclude leaves a column out.",
            table.format_column_names([selection.features[sparsest_feature]]),
            format_count(self.missing_counts[sparsest_feature], "value"),
        );
        if let Some(row) = self.first_empty_row
            && table.options.missing == MissingPolicy::Impute
            && !table.options.accepts_empty_rows
        {
            return Err(table.create_empty_row_error(row));
        }
        let policy_advice = table.missing_cell_advice.as_deref().unwrap_or(MISSING_ADVICE);
        let advice = match table.options.missing {
            MissingPolicy::Drop if self.incomplete_row_count < self.row_count => return Ok(()),
            MissingPolicy::Mean | MissingPolicy::Impute if self.missing_label_count == 0 => {
                return Ok(());
            }
            MissingPolicy::Drop => format!("Dropping those rows leaves none. {exclude_advice}"),
            _ if self.missing_label_count > 0 => {
                "Leave those rows out with --missing drop. If NA or ? is a real class, rename it."
                    .to_owned()
            }
            _ if 2 * self.missing_counts[sparsest_feature] > self.row_count => {
                format!("{policy_advice} {exclude_advice}")
            }
            _ => policy_advice.to_owned(),
        };
        Err(data_error!(
            "{} has {} in {} of {}, the first at {}, column {}. {advice}",
            table.name,
            format_count(missing_count, "missing cell"),
            format_integer(self.incomplete_row_count),
            format_count(self.row_count, "row"),
            table.format_row(row),
            table.format_column_names([column]),
        ))
    }
}

/// Returns whether `cell` is not a number, or is unchanged by parsing and formatting it.
fn is_canonical_number(cell: &str) -> bool {
    cell.parse().ok().is_none_or(|value: f64| {
        [format!("{value}"), format!("{value:?}")].contains(&cell.to_owned())
    })
}

//! Finds the columns that give each row's time, for `monitor`.

use super::cell::{is_missing, parse_with_either_mark};
use super::dates::{contains_time_of_day, is_date_name, starts_with_date, to_unix_seconds};
use super::{ColumnKind, Projection, Table};
use crate::error::data_error;

/// Number of leading rows that are examined.
const SAMPLE_ROW_COUNT: usize = 100;

/// Returns the time column among `candidates`, or a date column and the time of day next to it, or
/// nothing. Cells that are dates are preferred to a column that has only the name of a time.
pub fn find_time_columns(table: &Table, mut candidates: Vec<usize>) -> Vec<usize> {
    candidates.retain(|&index| match table.columns[index].kind {
        ColumnKind::Number => index == 0 || is_date_name(&table.columns[index].name),
        kind => kind != ColumnKind::Unusable,
    });
    if candidates.is_empty() {
        return candidates;
    }
    let projection = Projection { numeric_columns: Vec::new(), text_columns: candidates };
    let mut head = Vec::new();
    // The scan is stopped after one batch. The first pass reports any error in the table.
    drop(table.scan(&projection, &mut |batch, _| {
        head = batch.text_columns;
        Err(data_error!("the sample is complete"))
    }));
    let samples: Vec<(usize, Vec<&str>)> = (projection.text_columns.iter().zip(&head))
        .map(|(&index, cells)| {
            (index, cells.iter().take(SAMPLE_ROW_COUNT).filter(|cell| !is_missing(cell)).collect())
        })
        .collect();
    // Midnight may be written without its time of day, so a majority suffices.
    let find_columns = |predicate: fn(&str) -> bool| -> Vec<usize> {
        let has_majority =
            |cells: &[&str]| 2 * cells.iter().filter(|cell| predicate(cell)).count() > cells.len();
        samples.iter().filter(|(_, cells)| has_majority(cells)).map(|(index, _)| *index).collect()
    };
    let (dates, times) = (find_columns(starts_with_date), find_columns(contains_time_of_day));
    if let Some(&date) = dates.iter().find(|date| times.contains(date)).or(dates.first()) {
        let has_separate_time = times.contains(&(date + 1)) && !dates.contains(&(date + 1));
        return (date..=date + usize::from(has_separate_time && !times.contains(&date))).collect();
    }
    let is_time = |(index, cells): &&(usize, Vec<&str>)| {
        let column = &table.columns[*index];
        let values: Vec<f64> =
            cells.iter().filter_map(|cell| parse_with_either_mark(cell)).collect();
        let is_increasing =
            values.is_sorted() && (values.len() == 1 || values.first() < values.last());
        match is_date_name(&column.name) {
            true => column.kind != ColumnKind::Number || is_increasing,
            false => is_increasing && values.iter().all(|&value| to_unix_seconds(value).is_some()),
        }
    };
    times
        .first()
        .or(samples.iter().find(is_time).map(|(index, _)| index))
        .into_iter()
        .copied()
        .collect()
}

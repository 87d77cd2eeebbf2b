//! The events of a series: their rows and times in the input, and the table of `--events`.

use std::collections::BTreeMap;

use kpca::{AlarmEvent, Matrix};

use super::scoring::{create_leading_headings, get_leading_names, pair_with_fractions};
use crate::error::Result;
use crate::io::read::{Batch, Dataset, StringColumn};
use crate::io::write::{AppendRows, ColumnHeader, ColumnValues, ValueType};
use crate::plot::{Event, RowLocation};

pub fn locate_row(data: &Dataset, batch: &Batch, row: usize) -> RowLocation {
    RowLocation { number: batch.row_numbers[row], time: data.get_time(batch, row) }
}

/// Converts the core's events, whose rows are indices in the series, to rows and times of the input.
#[derive(Default)]
pub struct EventLocator {
    /// The rows of earlier batches that can still become the start or the end of an event.
    pending_rows: BTreeMap<usize, RowLocation>,
    /// The number of rows in earlier batches.
    row_count: usize,
    event_count: usize,
}

impl EventLocator {
    /// Locates the `events` that ended in the next `batch`, and keeps the locations of the rows
    /// with the indices `pending_indices`.
    pub fn locate_events(
        &mut self,
        events: &[AlarmEvent],
        pending_indices: &[usize],
        data: &Dataset,
        batch: &Batch,
    ) -> Vec<Event> {
        let locate = |index: usize| match index.checked_sub(self.row_count) {
            Some(row) => locate_row(data, batch, row),
            None => self.pending_rows[&index].clone(),
        };
        let events: Vec<_> = (events.iter().zip(self.event_count + 1..))
            .map(|(event, number)| Event {
                number,
                start: locate(event.start),
                end: locate(event.end),
                alarm_count: event.alarm_count,
                outage_count: event.outage_count,
                peak_novelty: event.peak_novelty,
                leading_columns: pair_with_fractions(&event.leading_columns, &event.contributions),
            })
            .collect();
        self.pending_rows = pending_indices.iter().map(|&index| (index, locate(index))).collect();
        self.row_count += batch.row_count();
        self.event_count += events.len();
        events
    }
}

pub fn create_headings(data: &Dataset, column_count: usize) -> Vec<ColumnHeader> {
    let create_integer_heading = |name| ColumnHeader::text(name, ValueType::Integer);
    let mut headings = Vec::from(["event", "start_row", "end_row"].map(create_integer_heading));
    if let Some(time_type) = data.get_time_type() {
        headings.extend(["start_time", "end_time"].map(|name| ColumnHeader::text(name, time_type)));
    }
    headings.extend(["alarm_count", "outage_count"].map(create_integer_heading));
    headings.extend(create_leading_headings(column_count));
    headings.push(ColumnHeader::number("peak_novelty"));
    headings
}

/// Appends the row of `event`, in the order of [`create_headings`].
pub fn append_event(event: &Event, column_names: &[String], append: AppendRows) -> Result<()> {
    let cells = ([event.number, event.start.number, event.end.number]
        .map(|number| number.to_string())
        .into_iter())
    .chain([&event.start, &event.end].into_iter().filter_map(|row| row.time.clone()))
    .chain([event.alarm_count, event.outage_count].map(|count| count.to_string()))
    .chain(get_leading_names(&event.leading_columns, column_names).map(str::to_owned));
    let texts: Vec<StringColumn> = cells.map(|cell| [cell].into_iter().collect()).collect();
    let peak_novelty = Matrix::from_fn(1, 1, |_, _| event.peak_novelty);
    let columns =
        texts.iter().map(ColumnValues::Text).chain(ColumnValues::from_matrix(&peak_novelty));
    append(&columns.collect::<Vec<_>>())
}

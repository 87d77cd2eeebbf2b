//! Scores the rows to check, and writes their results, the events, the chart and the report.

use kpca::{AlarmEvent, AlarmSummary, Matrix, MonitorStream, NoveltyModel};

use super::events::{self, EventLocator, locate_row};
use crate::commands::outputs::Outputs;
use crate::commands::results::{ComputedColumns, ResultWriter, create_row_tagger};
use crate::commands::{Job, get_file_name};
use crate::console::Summary;
use crate::error::Result;
use crate::format::{format_count, format_integer, format_list, format_percent, sanitize_text};
use crate::io::read::{Batch, Dataset, StringColumn, TextState};
use crate::io::write::{AppendRows, ColumnHeader, ValueType};
use crate::plot::{self, Event, Limits, Observation, RowLocation};
use crate::report::MonitorPage;

/// Maximum number of leading columns in a result, which is as many as the core gives.
const LEADING_COLUMN_COUNT: usize = 3;

/// Maximum number of computed columns in the result.
pub const RESULT_COLUMN_COUNT: usize = 5 + LEADING_COLUMN_COUNT;

/// Maximum number of events that the summary lists.
const MAX_LISTED_EVENT_COUNT: usize = 5;

/// Scores a series one batch at a time, and passes its rows and events to the outputs.
struct Scorer<'a> {
    data: &'a Dataset,
    /// The names of the features, then those of the text states.
    column_names: &'a [String],
    stream: MonitorStream<'a>,
    /// The number of malformed rows that `stream` has been told of.
    skipped_count: usize,
    locator: EventLocator,
    page: MonitorPage<'a>,
    /// Whether a chart or a report needs the rows.
    has_figures: bool,
}

pub fn write_results(
    job: &mut Job,
    outputs: &Outputs,
    model: &NoveltyModel,
    data: &Dataset,
) -> Result<()> {
    let mut names = data.feature_names();
    names.extend(
        data.selection.states.iter().map(|state| data.table.columns[state.column].name.clone()),
    );
    let limits =
        Limits { spe: model.spe_limit(), t2: model.t2_limit(), t2_alarms: model.t2_alarms() };
    let mut scorer = Scorer {
        data,
        column_names: &names,
        stream: model.stream(),
        skipped_count: 0,
        locator: EventLocator::default(),
        page: MonitorPage::new(limits, model.false_alarm_rate(), &names),
        has_figures: outputs.has_figures(),
    };
    let mut write_rows = |append_event: AppendRows| {
        // The scores, and the contributions with the lagged rows that they are computed from.
        let intermediate_count =
            model.reduction().components() + 2 * (model.lags() + 1) * names.len();
        let results = ResultWriter::new(data, create_headings(names.len()));
        results
            .with_intermediate_count(intermediate_count)
            .write(job, outputs, |batch| scorer.score_batch(batch, append_event))?;
        scorer.add_events(
            scorer.stream.open_event().as_slice(),
            &[],
            &Batch::default(),
            append_event,
        )
    };
    match &outputs.events {
        Some(destination) => {
            let escaped_count =
                destination.write(&events::create_headings(data, names.len()), 0, write_rows)?;
            job.summary.add_table_output(destination.path(), escaped_count);
        }
        None => write_rows(&mut |_| Ok(()))?,
    }

    let (page, (_, totals)) = (scorer.page, scorer.stream.finish());
    let (provenance, title) =
        (job.create_provenance(data), format!("Control chart of {}", get_file_name(data)));
    describe_alarms(&totals, &page, &names, &mut job.summary);
    outputs.save_plot(job, || Ok(plot::plot_control_chart(page.trace(), &title)))?;
    outputs.save_report(job, |_| Ok(page.render(&totals, &provenance)))
}

fn create_headings(column_count: usize) -> impl Iterator<Item = ColumnHeader> {
    [
        ColumnHeader::number("SPE"),
        ColumnHeader::number("T2"),
        ColumnHeader::text("alarm", ValueType::Integer),
    ]
    .into_iter()
    .chain(create_leading_headings(column_count))
    .chain([
        ColumnHeader::number("novelty"),
        ColumnHeader::text("missing_count", ValueType::Integer),
    ])
}

pub fn create_leading_headings(column_count: usize) -> impl Iterator<Item = ColumnHeader> {
    (1..=LEADING_COLUMN_COUNT.min(column_count))
        .map(|rank| ColumnHeader::text(format!("leading_{rank}"), ValueType::Text))
}

/// Returns one cell for each of [`create_leading_headings`]: a column's name, or an empty string.
pub fn get_leading_names<'a>(
    leading_columns: &[(usize, f64)],
    column_names: &'a [String],
) -> impl Iterator<Item = &'a str> {
    (0..LEADING_COLUMN_COUNT.min(column_names.len()))
        .map(|rank| leading_columns.get(rank).map_or("", |&(column, _)| &column_names[column]))
}

pub fn pair_with_fractions(columns: &[usize], fractions: &[f64]) -> Vec<(usize, f64)> {
    columns.iter().map(|&column| (column, fractions[column])).collect()
}

impl Scorer<'_> {
    fn score_batch(
        &mut self,
        batch: &Batch,
        append_event: AppendRows,
    ) -> kpca::Result<ComputedColumns> {
        let data = self.data;
        (self.skipped_count..data.get_malformed_count()).for_each(|_| self.stream.skip_row());
        self.skipped_count = data.get_malformed_count();
        let find_changes = |state: &TextState| {
            let cells = data
                .get_text_column(batch, Some(state.column))
                .into_iter()
                .flat_map(StringColumn::iter);
            cells.map(|cell| state.is_changed(cell)).collect()
        };
        let changed_states: Vec<Vec<bool>> =
            data.selection.states.iter().map(find_changes).collect();
        let scored = self.stream.push_with_states(batch.view(), &changed_states)?;

        let (statistics, tag) = (&scored.statistics, create_row_tagger(data, batch));
        let mut alarms = scored.alarms.iter().peekable();
        let mut texts =
            vec![StringColumn::default(); 1 + LEADING_COLUMN_COUNT.min(self.column_names.len())];
        for row in 0..batch.row_count() {
            let alarm = alarms.next_if(|alarm| alarm.row == row);
            let leading_columns = alarm.map_or_else(Vec::new, |alarm| {
                pair_with_fractions(&alarm.leading_columns, &alarm.contributions)
            });
            texts[0].push_formatted(u8::from(alarm.is_some()));
            let names = get_leading_names(&leading_columns, self.column_names);
            texts[1..].iter_mut().zip(names).for_each(|(cells, name)| cells.push(name));
            if self.has_figures {
                let observation = Observation {
                    location: locate_row(data, batch, row),
                    spe: statistics.spe[row],
                    t2: statistics.t2[row],
                    novelty: statistics.novelty[row],
                    missing_count: statistics.missing_count[row],
                    leading_column: leading_columns.first().map(|&(column, _)| column),
                };
                self.page.push(tag(row).name, observation, &leading_columns);
            }
        }
        texts.push(statistics.missing_count.iter().collect());
        self.add_events(&scored.events, &self.stream.pending_rows(), batch, append_event)?;
        let columns = [&statistics.spe, &statistics.t2, &statistics.novelty];
        let numbers =
            Matrix::from_fn(batch.row_count(), columns.len(), |row, column| columns[column][row]);
        Ok(ComputedColumns { texts, numbers })
    }

    fn add_events(
        &mut self,
        events: &[AlarmEvent],
        pending_indices: &[usize],
        batch: &Batch,
        append_event: AppendRows,
    ) -> Result<()> {
        for event in self.locator.locate_events(events, pending_indices, self.data, batch) {
            events::append_event(&event, self.column_names, append_event)?;
            self.page.push_event(event);
        }
        Ok(())
    }
}

fn describe_alarms(
    totals: &AlarmSummary,
    page: &MonitorPage,
    names: &[String],
    summary: &mut Summary,
) {
    let percentage = format_percent(totals.alarm_count as f64 / totals.row_count as f64);
    let (alarms, rows) =
        (format_integer(totals.alarm_count), format_count(totals.row_count, "row"));
    let verdict = match (totals.exceeds_chance, totals.is_inconclusive) {
        (true, _) => "more than chance explains",
        (_, true) => "more than expected, but too few to rule out chance",
        _ => "no sign of a fault",
    };
    summary.add_line("Alarms", format!("{alarms} of {rows} ({percentage}): {verdict}"));
    let format_columns = |columns: &[(usize, f64)]| {
        format_list(columns.iter().map(|&(column, fraction)| {
            format!("{} ({})", sanitize_text(&names[column]), format_percent(fraction))
        }))
    };
    if totals.alarm_count > 0 {
        summary.add_line(
            "Led by",
            format_columns(&pair_with_fractions(&totals.leading_columns, &totals.contributions)),
        );
    }
    let format_location = |row: &RowLocation| match &row.time {
        Some(time) => format!("{} (row {})", sanitize_text(time), row.number),
        None => format!("row {}", row.number),
    };
    let mut events: Vec<&Event> =
        page.trace().events.iter_items().take(MAX_LISTED_EVENT_COUNT).collect();
    events.sort_by_key(|event| event.number);
    let count = match totals.event_count {
        0 => "none".to_owned(),
        count if count > events.len() => {
            format!("{}, of which the largest are", format_integer(count))
        }
        count => format_integer(count),
    };
    let lines = events.iter().map(|event| {
        let cause = match event.leading_columns.first() {
            Some(&(column, _)) if !event.is_outage() => {
                format!("led by {}", sanitize_text(&names[column]))
            }
            _ => "most cells missing".to_owned(),
        };
        format!("\n{} to {}, {cause}", format_location(&event.start), format_location(&event.end))
    });
    summary.add_line("Events", count + &lines.collect::<String>());
}

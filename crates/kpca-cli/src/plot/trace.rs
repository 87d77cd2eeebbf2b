//! A monitor's statistics and events over any number of rows, in bounded memory.
//!
//! Adjacent rows are merged into spans that keep the rows with their minimum and maximum (min-max
//! decimation), so that a single spike in a million rows is still drawn.

use std::rc::Rc;

use kpca::internal::TopK;
use serde::Serialize;

/// Maximum span count. It is even, since spans merge in pairs, and it limits the rows that a report
/// holds to about 2 MB.
pub const MAX_SPAN_COUNT: usize = 5_000;

/// Maximum number of events that are kept: about one per pixel of a chart's width.
const MAX_EVENT_COUNT: usize = 1_000;

/// The values above which a row is out of control.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub spe: f64,
    pub t2: f64,
    /// Whether T² raises alarms, or is only reported.
    pub t2_alarms: bool,
}

/// The position of a row in the input file and in time.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RowLocation {
    pub number: usize,
    pub time: Option<String>,
}

/// The monitoring statistics of one row.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub location: RowLocation,
    pub spe: f64,
    pub t2: f64,
    pub novelty: f64,
    pub missing_count: usize,
    /// The column with the largest contribution, if the row raises an alarm.
    pub leading_column: Option<usize>,
}

/// An episode of alarms.
#[derive(Clone, Debug, Default)]
pub struct Event {
    /// The position among all events, from 1.
    pub number: usize,
    pub start: RowLocation,
    pub end: RowLocation,
    pub alarm_count: usize,
    /// The number of its alarms that are rows with most cells missing.
    pub outage_count: usize,
    pub peak_novelty: f64,
    /// The leading columns with their fractions of the contributions, largest first.
    pub leading_columns: Vec<(usize, f64)>,
}

impl Event {
    /// Returns whether most of the alarms are rows with most cells missing.
    pub fn is_outage(&self) -> bool {
        2 * self.outage_count > self.alarm_count
    }
}

/// The rows with the minimum SPE, maximum SPE, minimum T² and maximum T² among adjacent rows.
#[derive(Clone)]
struct Span([Rc<Observation>; 4]);

impl Span {
    fn merge(&mut self, later: &Self) {
        let keys: [fn(&Observation) -> f64; 4] =
            [|row| -row.spe, |row| row.spe, |row| -row.t2, |row| row.t2];
        for ((extreme, other), key) in self.0.iter_mut().zip(&later.0).zip(keys) {
            if key(other) > key(extreme) {
                *extreme = other.clone();
            }
        }
    }

    fn merge_all(spans: &[Self]) -> Self {
        let mut merged = spans[0].clone();
        spans[1..].iter().for_each(|span| merged.merge(span));
        merged
    }
}

pub struct Trace {
    pub(crate) limits: Limits,
    spans: Vec<Span>,
    pub(crate) rows_per_span: usize,
    pub(crate) row_count: usize,
    pub(crate) alarm_count: usize,
    /// The events with the most alarms.
    pub(crate) events: TopK<Event>,
    pub(crate) event_count: usize,
}

impl Trace {
    pub fn new(limits: Limits) -> Self {
        let events = TopK::new(MAX_EVENT_COUNT);
        Self {
            limits,
            spans: Vec::new(),
            rows_per_span: 1,
            row_count: 0,
            alarm_count: 0,
            events,
            event_count: 0,
        }
    }

    /// Adds the next row.
    pub fn push(&mut self, observation: Observation) {
        if self.row_count == MAX_SPAN_COUNT * self.rows_per_span {
            self.spans = self.spans.chunks(2).map(Span::merge_all).collect();
            self.rows_per_span *= 2;
        }
        self.alarm_count += usize::from(observation.leading_column.is_some());
        let observation = Rc::new(observation);
        let span = Span(std::array::from_fn(|_| observation.clone()));
        match self.spans.get_mut(self.row_count / self.rows_per_span) {
            Some(last) => last.merge(&span),
            None => self.spans.push(span),
        }
        self.row_count += 1;
    }

    /// Adds the next event.
    pub fn push_event(&mut self, event: Event) {
        // The peak only decides between events with equal alarm counts.
        self.events.push(event.alarm_count as f64 - event.peak_novelty.recip(), || event);
        self.event_count += 1;
    }

    /// Returns the extreme rows of at most `max_span_count` spans, in row order.
    pub(crate) fn select_rows(&self, max_span_count: usize) -> Vec<Rc<Observation>> {
        let spans = self.spans.chunks(self.spans.len().div_ceil(max_span_count).max(1));
        let mut rows: Vec<_> = spans.flat_map(|spans| Span::merge_all(spans).0).collect();
        rows.sort_by_key(|row| row.location.number);
        rows.dedup_by_key(|row| row.location.number);
        rows
    }

    /// Returns the kept events in row order.
    pub(crate) fn list_events(&self) -> Vec<&Event> {
        let mut events: Vec<_> = self.events.iter_items().collect();
        events.sort_by_key(|event| event.number);
        events
    }
}

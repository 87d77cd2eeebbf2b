//! Grouping of alarms into events, by a Bernoulli CUSUM (Reynolds and Stoumbos 1999).
//!
//! The *evidence* of an episode is the log-likelihood ratio of a fault to normal operation. An alarm
//! raises it and a normal row lowers it, so a longer episode bridges a longer dip.

use super::Limits;
use crate::data::find_largest_indices;
use crate::linalg::{add_scaled, scale};

/// The number of leading columns of an alarm or an event.
const LEADING_COLUMN_COUNT: usize = 3;

/// The fraction of rows that raise an alarm under the alternative hypothesis. At a false-alarm rate
/// of 1%, a single alarm then bridges three rows, and an event thirteen.
const FAULT_ALARM_RATE: f64 = 0.7;

/// Independent normal rows reach this evidence less than once in e^16, or 9 million, rows. At a
/// false-alarm rate of 1% it takes four consecutive alarms.
const MIN_EVENT_EVIDENCE: f64 = 16.0;

/// A whole series exceeds chance at the log-likelihood ratio of a probability of about 0.1%.
const MIN_SERIES_EVIDENCE: f64 = 7.0;

/// The limits are estimates, so normal rows may exceed the nominal rate by this factor.
const RATE_TOLERANCE_FACTOR: f64 = 2.0;

/// An alarm count this many standard deviations above its mean is unusual for independent rows.
const UNUSUAL_COUNT_DEVIATIONS: f64 = 3.0;

/// A row that raises an alarm.
#[derive(Clone, Debug, PartialEq)]
pub struct Alarm {
    /// The row's index in its batch.
    pub row: usize,
    /// Each input column's fraction of the novelty. They sum to 1.
    pub contributions: Vec<f64>,
    /// Up to three columns, the largest contribution first.
    pub leading_columns: Vec<usize>,
}

/// An episode of alarms, with short dips bridged, that is too long or too extreme to be a false
/// alarm. Row indices count all rows of the series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlarmEvent {
    /// The row of the first alarm.
    pub start: usize,
    /// The row of the last alarm.
    pub end: usize,
    /// The number of alarms from `start` to `end`.
    pub alarm_count: usize,
    /// The number of those alarms that are rows with most cells missing.
    pub outage_count: usize,
    /// The first row that has `peak_novelty`.
    pub peak_row: usize,
    /// The largest novelty.
    pub peak_novelty: f64,
    /// Each input column's mean fraction over the alarms. They sum to 1.
    pub contributions: Vec<f64>,
    /// Up to three columns, the largest contribution first.
    pub leading_columns: Vec<usize>,
}

/// The totals of a series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlarmSummary {
    /// The number of rows.
    pub row_count: usize,
    /// The number of rows that raised an alarm.
    pub alarm_count: usize,
    /// The false-alarm rate times `row_count`.
    pub expected_alarm_count: f64,
    /// The number of alarms outside every event.
    pub isolated_alarm_count: usize,
    /// The number of events.
    pub event_count: usize,
    /// The number of rows with a missing cell.
    pub incomplete_row_count: usize,
    /// The number of rows with most cells missing.
    pub outage_count: usize,
    /// Whether an event, or the alarm count, is more than chance explains in a series of this length.
    pub exceeds_chance: bool,
    /// Whether the alarm count is well above the expected one, although it does not exceed chance:
    /// the series is short, or false alarms come in runs.
    pub is_inconclusive: bool,
    /// Each input column's mean fraction over the alarms of all events, or over all alarms if there
    /// is no event.
    pub contributions: Vec<f64>,
    /// Up to three columns, the largest contribution first.
    pub leading_columns: Vec<usize>,
}

pub(super) fn find_leading_columns(contributions: &[f64]) -> Vec<usize> {
    let mut columns = find_largest_indices(contributions.iter().copied(), LEADING_COLUMN_COUNT);
    columns.retain(|&column| contributions[column] > 0.0);
    columns
}

/// What the tracker needs to know of an alarm.
pub(super) struct AlarmRow<'a> {
    pub novelty: f64,
    pub contributions: &'a [f64],
    pub is_outage: bool,
    /// Whether the row is an event by itself.
    pub is_extreme: bool,
}

#[derive(Clone, Debug, Default)]
struct Episode {
    /// All alarms so far. The contributions are sums.
    alarms: AlarmEvent,
    /// The value of `alarms` at `peak_evidence`. Later alarms may be false alarms after the fault.
    confirmed: AlarmEvent,
    evidence: f64,
    peak_evidence: f64,
}

#[derive(Clone, Debug)]
pub(super) struct EventTracker {
    false_alarm_rate: f64,
    run_length: f64,
    /// The change in evidence for an alarm, and for a normal row.
    alarm_evidence: f64,
    normal_evidence: f64,
    episode: Option<Episode>,
    /// The totals so far. The contributions are sums over all alarms.
    summary: AlarmSummary,
    event_contribution_sums: Vec<f64>,
    max_event_evidence: f64,
}

impl EventTracker {
    pub fn new(limits: &Limits, column_count: usize) -> Self {
        let fault_rate = FAULT_ALARM_RATE.max((1.0 + limits.rate) / 2.0);
        Self {
            false_alarm_rate: limits.rate,
            run_length: limits.run_length,
            alarm_evidence: (fault_rate / limits.rate).ln(),
            normal_evidence: ((1.0 - fault_rate) / (1.0 - limits.rate)).ln(),
            episode: None,
            summary: AlarmSummary { contributions: vec![0.0; column_count], ..Default::default() },
            event_contribution_sums: vec![0.0; column_count],
            max_event_evidence: 0.0,
        }
    }

    /// Extends the sums of contributions to at least `column_count` columns.
    pub fn extend_columns(&mut self, column_count: usize) {
        for sums in [&mut self.summary.contributions, &mut self.event_contribution_sums] {
            sums.resize(column_count.max(sums.len()), 0.0);
        }
    }

    /// False alarms of autocorrelated rows come in runs, each of which counts as one.
    fn get_event_threshold(&self) -> f64 {
        MIN_EVENT_EVIDENCE * self.run_length
    }

    /// Adds the next row, and returns the event that it ends.
    pub fn push(&mut self, alarm: Option<AlarmRow<'_>>, is_incomplete: bool) -> Option<AlarmEvent> {
        let (row, threshold) = (self.summary.row_count, self.get_event_threshold());
        self.summary.row_count += 1;
        self.summary.incomplete_row_count += usize::from(is_incomplete);
        let Some(alarm) = alarm else {
            let episode = self.episode.as_mut()?;
            episode.evidence += self.normal_evidence;
            let has_ended =
                episode.evidence <= (episode.peak_evidence - MIN_EVENT_EVIDENCE).max(0.0);
            return if has_ended { self.close_episode() } else { None };
        };
        self.summary.alarm_count += 1;
        self.summary.outage_count += usize::from(alarm.is_outage);
        add_scaled(&mut self.summary.contributions, 1.0, alarm.contributions);

        let episode = self.episode.get_or_insert_with(|| {
            let contributions = vec![0.0; alarm.contributions.len()];
            let alarms = AlarmEvent { start: row, contributions, ..Default::default() };
            Episode { alarms, ..Default::default() }
        });
        let alarms = &mut episode.alarms;
        (alarms.end, alarms.alarm_count) = (row, alarms.alarm_count + 1);
        alarms.outage_count += usize::from(alarm.is_outage);
        add_scaled(&mut alarms.contributions, 1.0, alarm.contributions);
        if alarm.novelty > alarms.peak_novelty {
            (alarms.peak_row, alarms.peak_novelty) = (row, alarm.novelty);
        }
        episode.evidence += self.alarm_evidence;
        if alarm.is_extreme {
            episode.evidence = episode.evidence.max(episode.peak_evidence).max(threshold);
            self.summary.exceeds_chance = true;
        }
        if episode.evidence >= episode.peak_evidence {
            episode.peak_evidence = episode.evidence;
            episode.confirmed.clone_from(&episode.alarms);
        }
        None
    }

    /// Returns the rows that a later event can refer to.
    pub fn get_pending_rows(&self) -> Vec<usize> {
        let events = self.episode.iter().flat_map(|it| [&it.confirmed, &it.alarms]);
        let mut rows: Vec<usize> = events.flat_map(|it| [it.start, it.peak_row, it.end]).collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    /// Returns the open episode, if it has the evidence of an event.
    pub fn get_open_event(&self) -> Option<AlarmEvent> {
        let episode = self.episode.as_ref()?;
        (episode.peak_evidence >= self.get_event_threshold()).then(|| {
            let mut event = episode.confirmed.clone();
            scale(&mut event.contributions, (event.alarm_count as f64).recip());
            AlarmEvent { leading_columns: find_leading_columns(&event.contributions), ..event }
        })
    }

    fn close_episode(&mut self) -> Option<AlarmEvent> {
        let (event, episode) = (self.get_open_event(), self.episode.take()?);
        self.summary.isolated_alarm_count += episode.alarms.alarm_count;
        if event.is_some() {
            self.summary.event_count += 1;
            self.summary.isolated_alarm_count -= episode.confirmed.alarm_count;
            add_scaled(&mut self.event_contribution_sums, 1.0, &episode.confirmed.contributions);
            self.max_event_evidence = self.max_event_evidence.max(episode.peak_evidence);
        }
        event
    }

    /// Ends the series, and returns its last event and its totals.
    pub fn finish(mut self) -> (Option<AlarmEvent>, AlarmSummary) {
        let (event, mut summary) = (self.close_episode(), self.summary);
        let (row_count, alarm_count) = (summary.row_count as f64, summary.alarm_count as f64);
        summary.expected_alarm_count = self.false_alarm_rate * row_count;

        // An event could have started at any row. The count has a Poisson log-likelihood ratio.
        let event_evidence = self.max_event_evidence / self.run_length - row_count.max(1.0).ln();
        let tolerated_count = RATE_TOLERANCE_FACTOR * summary.expected_alarm_count;
        let excess_count = alarm_count - tolerated_count;
        let count_evidence = alarm_count * (alarm_count / tolerated_count).ln() - excess_count;
        summary.exceeds_chance |= event_evidence >= MIN_SERIES_EVIDENCE
            || (excess_count > 0.0 && count_evidence / self.run_length >= MIN_SERIES_EVIDENCE);
        let expected_count = summary.expected_alarm_count;
        let unusual_count = expected_count + UNUSUAL_COUNT_DEVIATIONS * expected_count.sqrt();
        summary.is_inconclusive =
            !summary.exceeds_chance && alarm_count > tolerated_count.max(unusual_count);

        if summary.event_count > 0 {
            summary.contributions = self.event_contribution_sums;
        }
        let total: f64 = summary.contributions.iter().sum();
        scale(&mut summary.contributions, total.max(1.0).recip());
        summary.leading_columns = find_leading_columns(&summary.contributions);
        (event, summary)
    }
}

//! Scoring of a series in batches, in constant memory.

use std::borrow::Cow;

use super::events::{AlarmRow, EventTracker, find_leading_columns};
use super::lags::LagHistory;
use super::{Alarm, AlarmEvent, AlarmSummary, NoveltyModel, Statistics};
use crate::data::{Input, Matrix, OwnedData, Rows};
use crate::error::{Error, Result};
use crate::linalg::scale;

/// The weight of a changed state in the contributions, where all columns together have weight 1.
const STATE_WEIGHT: f64 = 2.0;

/// The state of a series that is scored in batches of any size. The results do not depend on the
/// batches, and the memory does not grow with the series.
///
/// ```
/// use kpca::{Matrix, NoveltyDetector, datasets};
///
/// let model = NoveltyDetector::default().fit(&datasets::circles(400, 0)?.rows)?;
/// let mut stream = model.stream();
/// for x in [1.0, 1.0, 9.0, 9.0, 1.0] {
///     let batch = stream.push(Matrix::new(vec![x, 0.0], 1, 2)?)?;
///     assert_eq!(batch.alarms.len(), usize::from(x > 1.0));
/// }
/// let (event, summary) = stream.finish();
/// assert_eq!(event.map(|it| (it.start, it.end, it.leading_columns[0])), Some((2, 3, 0)));
/// assert!(summary.exceeds_chance);
/// # Ok::<(), kpca::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MonitorStream<'a> {
    model: Cow<'a, NoveltyModel>,
    history: LagHistory,
    tracker: EventTracker,
    /// From this novelty, a single row is an event.
    extreme_novelty: f64,
}

/// The results of one batch of a [`MonitorStream`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScoredBatch {
    /// The statistics of each row.
    pub statistics: Statistics,
    /// The rows that raise an alarm, in order.
    pub alarms: Vec<Alarm>,
    /// The events that ended with this batch. Their alarms can be in earlier batches.
    pub events: Vec<AlarmEvent>,
}

impl NoveltyModel {
    /// Starts scoring a series in batches.
    pub fn stream(&self) -> MonitorStream<'_> {
        MonitorStream::new(Cow::Borrowed(self))
    }

    /// Starts a stream that owns the model.
    pub fn into_stream(self) -> MonitorStream<'static> {
        MonitorStream::new(Cow::Owned(self))
    }

    /// Returns the events of the series `x`.
    pub fn find_alarm_events(&self, x: impl Input) -> Result<Vec<AlarmEvent>> {
        let mut stream = self.stream();
        let mut events = stream.push(x)?.events;
        events.extend(stream.finish().0);
        Ok(events)
    }
}

impl<'a> MonitorStream<'a> {
    fn new(model: Cow<'a, NoveltyModel>) -> Self {
        Self {
            history: model.create_history(),
            tracker: EventTracker::new(&model.limits, model.columns()),
            extreme_novelty: model.limits.compute_extreme_novelty(&model.reduction),
            model,
        }
    }

    /// Scores the next rows. After an error the state is unchanged, and the error's row index
    /// counts from the start of `x`.
    pub fn push(&mut self, x: impl Input) -> Result<ScoredBatch> {
        self.push_rows(x.as_rows(), &[])
    }

    /// As [`push`](Self::push), with discrete states that the caller compares itself, such as a
    /// text column. `changed_states[s][row]` says whether state `s` is abnormal in `row`, which
    /// raises an alarm as a change in a constant column does. State `s` is column `columns() + s`
    /// of the contributions.
    pub fn push_with_states(
        &mut self,
        x: impl Input,
        changed_states: &[Vec<bool>],
    ) -> Result<ScoredBatch> {
        self.push_rows(x.as_rows(), changed_states)
    }

    fn push_rows(&mut self, rows: Rows<'_>, changed_states: &[Vec<bool>]) -> Result<ScoredBatch> {
        if changed_states.iter().any(|state| state.len() != rows.rows()) {
            return Err(Error::Input(
                "each of changed_states must have a value for each row".into(),
            ));
        }
        let has_changed_state = |row: usize| changed_states.iter().any(|state| state[row]);
        let (model, mut history) = (&*self.model, self.history.clone());
        let (mut batch, mut is_forced) = (ScoredBatch::default(), Vec::new());
        model.for_each_chunk(&mut history, rows, |first_row, lagged| {
            batch.statistics.append(model.score_chunk(lagged)?.statistics);
            let statistics = &mut batch.statistics;
            let is_alarm = |row| statistics.novelty[row] > 1.0 || has_changed_state(row);
            let indices: Vec<usize> =
                (0..lagged.rows()).filter(|it| is_alarm(first_row + it)).collect();
            if indices.is_empty() {
                return Ok(());
            }
            let selected = OwnedData::gather(lagged, &indices)?;
            let scored = model.score_chunk(selected.as_rows())?;
            let contributions = model.compute_contributions(&scored)?;
            for (index, row) in indices.into_iter().map(|it| first_row + it).enumerate() {
                // A changed state outweighs the columns, which count only if they raise an alarm.
                let mut contributions = contributions.row(index).to_vec();
                let total = contributions.iter().sum::<f64>();
                scale(
                    &mut contributions,
                    if statistics.novelty[row] > 1.0 { total.recip() } else { 0.0 },
                );
                contributions
                    .extend(changed_states.iter().map(|it| STATE_WEIGHT * f64::from(it[row])));
                let total = contributions.iter().sum::<f64>();
                scale(&mut contributions, total.recip());
                if has_changed_state(row) {
                    statistics.force_alarm(row, &model.limits);
                }
                is_forced.push(has_changed_state(row) || !scored.forcing_columns[index].is_empty());
                let leading_columns = find_leading_columns(&contributions);
                batch.alarms.push(Alarm { row, contributions, leading_columns });
            }
            Ok(())
        })?;

        self.history = history;
        self.tracker.extend_columns(model.columns() + changed_states.len());
        let mut alarms = batch.alarms.iter().zip(is_forced).peekable();
        for (row, &missing_count) in batch.statistics.missing_count.iter().enumerate() {
            let novelty = batch.statistics.novelty[row];
            let alarm = alarms.next_if(|(alarm, _)| alarm.row == row);
            let alarm = alarm.map(|(alarm, is_forced)| AlarmRow {
                novelty,
                contributions: &alarm.contributions,
                is_outage: 2 * missing_count > model.columns(),
                is_extreme: is_forced || novelty >= self.extreme_novelty,
            });
            batch.events.extend(self.tracker.push(alarm, missing_count > 0));
        }
        Ok(batch)
    }

    /// Returns the component scores of the next rows. It updates the lags, but not the events.
    pub fn transform(&mut self, x: impl Input) -> Result<Matrix> {
        let (model, mut history) = (&*self.model, self.history.clone());
        let scores = model.map_preprocessed_rows(&mut history, x.as_rows(), true)?;
        self.history = history;
        Ok(scores)
    }

    /// Records that a row could not be read, so that later rows treat it as an unknown lag. It
    /// takes no row index.
    pub fn skip_row(&mut self) {
        self.history.skip_row(self.model.columns());
    }

    /// The indices of the rows so far that can become the `start`, `peak_row` or `end` of an event.
    /// A caller that labels events needs to keep the labels of these rows only.
    pub fn pending_rows(&self) -> Vec<usize> {
        self.tracker.get_pending_rows()
    }

    /// The event in progress, as it would be if the series ended now.
    pub fn open_event(&self) -> Option<AlarmEvent> {
        self.tracker.get_open_event()
    }

    /// Ends the series. Returns the event in progress, and the totals, which include that event.
    pub fn finish(self) -> (Option<AlarmEvent>, AlarmSummary) {
        self.tracker.finish()
    }
}

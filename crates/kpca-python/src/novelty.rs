//! A fitted `NoveltyDetector`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kpca::{AlarmEvent, Matrix, NoveltyDetector, NoveltyModel, Statistics};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::arrays::{Array, Table, map_table};
use crate::files::model_methods;
use crate::parameters::{read_flag, read_parameter};
use crate::reducer::Reducer;
use crate::reduction::Reduction;
use crate::running::{Options, format_warnings, run};

#[pyclass(frozen, module = "kpca._native")]
pub struct Monitor(pub NoveltyModel);

/// An event's start, end, leading columns, alarm count, outage count and peak novelty.
type EventTuple = (usize, usize, Vec<usize>, usize, usize, f64);

fn convert_event(event: AlarmEvent) -> EventTuple {
    (
        event.start,
        event.end,
        event.leading_columns,
        event.alarm_count,
        event.outage_count,
        event.peak_novelty,
    )
}

/// Returns a column each for SPE, T², novelty and the missing count, in float64.
fn convert_statistics(statistics: Statistics) -> Array {
    let missing_counts = statistics.missing_count.iter().map(|&count| count as f64).collect();
    let columns = [statistics.spe, statistics.t2, statistics.novelty, missing_counts];
    Matrix::from_fn(columns[0].len(), columns.len(), |row, column| columns[column][row]).into()
}

model_methods!(Monitor(NoveltyModel) {
    #[staticmethod]
    fn fit(
        estimator: &Bound<'_, PyAny>,
        reducer: Option<&Reducer>,
        whiten: Option<bool>,
        impute_missing: bool,
        x: Table<'_>,
        options: Options,
    ) -> PyResult<Self> {
        let rate = read_parameter(estimator, "false_alarm_rate", "a number between 0 and 1")?;
        let mut detector = match reducer {
            Some(reducer) => NoveltyDetector::new(reducer.0.clone()),
            None => NoveltyDetector::default().standardize(read_flag(estimator, "standardize")?),
        };
        if let Some(whiten) = whiten {
            detector = detector.whiten(whiten);
        }
        let lag_count = read_parameter(estimator, "lags", "an integer of zero or more")?;
        let detector = detector.false_alarm_rate(rate).lags(lag_count).impute_missing(impute_missing);
        let rows = x.rows()?;
        run(estimator.py(), options, || detector.fit(rows)).map(Self)
    }

    fn with_imputation(&self, impute_missing: bool) -> Self {
        let mut model = self.0.clone();
        model.set_impute_missing(impute_missing);
        Self(model)
    }

    #[getter]
    fn imputes_missing(&self) -> bool {
        self.0.imputes_missing()
    }

    #[getter]
    fn standardizes(&self) -> bool {
        self.0.standardizes()
    }

    #[getter]
    fn whitens(&self) -> bool {
        self.0.whitens()
    }

    #[getter]
    fn lag_count(&self) -> usize {
        self.0.lags()
    }

    fn calibrate(&self, py: Python<'_>, x: Table<'_>, options: Options) -> PyResult<Self> {
        let (mut model, rows) = (self.0.clone(), x.rows()?);
        run(py, options, || model.calibrate(rows))?;
        Ok(Self(model))
    }

    #[getter]
    fn column_count(&self) -> usize {
        self.0.columns()
    }

    fn reduction(&self) -> (&'static str, Reduction) {
        Reduction::with_class_name(self.0.reduction())
    }

    /// The false-alarm rate, and the limits of SPE and T².
    fn limits(&self) -> (f64, f64, f64) {
        (self.0.false_alarm_rate(), self.0.spe_limit(), self.0.t2_limit())
    }

    fn warnings(&self, feature_names: Option<Vec<String>>) -> Vec<String> {
        let format_row = |row| format!("row index {row}");
        let format_column = |column: usize| match feature_names.as_ref().and_then(|it| it.get(column)) {
            Some(name) => format!("column {name:?}"),
            None => format!("column index {column}"),
        };
        self.0.warnings().iter().map(|it| it.format_with_names(&format_row, &format_column)).collect()
    }

    fn limit_warnings(&self) -> Vec<String> {
        format_warnings(self.0.limit_warnings())
    }

    fn statistics(&self, py: Python<'_>, x: Table<'_>, options: Options) -> PyResult<Array> {
        let rows = x.rows()?;
        run(py, options, || self.0.statistics(rows)).map(convert_statistics)
    }

    fn preprocess(&self, py: Python<'_>, x: Table<'_>, options: Options) -> PyResult<Array> {
        map_table!(py, options, |x| self.0.preprocess(x))
    }

    fn find_events(&self, py: Python<'_>, x: Table<'_>, options: Options) -> PyResult<Vec<EventTuple>> {
        let rows = x.rows()?;
        let events = run(py, options, || self.0.find_alarm_events(rows))?;
        Ok(events.into_iter().map(convert_event).collect())
    }

    fn create_stream(&self) -> MonitorStream {
        MonitorStream(Mutex::new(self.0.clone().into_stream()))
    }

    fn contributions(&self, py: Python<'_>, x: Table<'_>, options: Options) -> PyResult<Array> {
        map_table!(py, options, |x| self.0.contributions(x))
    }
});

#[pyclass(frozen, module = "kpca._native")]
pub struct MonitorStream(Mutex<kpca::MonitorStream<'static>>);

impl MonitorStream {
    /// Releases the GIL while it waits, since the holder needs it to check for signals.
    fn lock_state(&self, py: Python<'_>) -> MutexGuard<'_, kpca::MonitorStream<'static>> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl MonitorStream {
    /// Returns the statistics of the rows, and the events that ended.
    fn push(
        &self,
        py: Python<'_>,
        x: Table<'_>,
        options: Options,
    ) -> PyResult<(Array, Vec<EventTuple>)> {
        let (stream, rows) = (&mut *self.lock_state(py), x.rows()?);
        let batch = run(py, options, || stream.push(rows))?;
        Ok((
            convert_statistics(batch.statistics),
            batch.events.into_iter().map(convert_event).collect(),
        ))
    }

    fn get_pending_rows(&self, py: Python<'_>) -> Vec<usize> {
        self.lock_state(py).pending_rows()
    }

    fn get_open_event(&self, py: Python<'_>) -> Option<EventTuple> {
        self.lock_state(py).open_event().map(convert_event)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Monitor>()?;
    module.add_class::<MonitorStream>()
}

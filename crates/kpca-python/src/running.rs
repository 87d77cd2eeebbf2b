//! Running the core without the GIL, while signals are handled and progress is reported.

use std::num::NonZeroIsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kpca::{Progress, Run, Warning};
use pyo3::intern;
use pyo3::prelude::*;

use crate::errors::{panic_to_exception, to_exception};
use crate::parameters::{parameter_error, read_parameter};

/// Calls shorter than this never reacquire the GIL, which can cost a whole switch interval.
const POLL_DELAY: Duration = Duration::from_millis(40);

/// The execution options of a call: `None` for the defaults, or an instance of
/// `kpca._running.Options`.
#[derive(Default)]
pub struct Options {
    run: Run,
    n_jobs: Option<NonZeroIsize>,
    listener: Option<Py<PyAny>>,
}

impl<'py> FromPyObject<'_, 'py> for Options {
    type Error = PyErr;

    fn extract(options: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if options.is_none() {
            return Ok(Self::default());
        }
        // Opening a device reads environment variables, which is safe only while the GIL is held.
        let device = options.getattr(intern!(options.py(), "device"))?.str()?;
        let mut run = Run::new().device(device.to_str()?.parse().map_err(to_exception)?);
        let expected = "a positive number of bytes, or None";
        if let Some(bytes) = read_parameter::<Option<f64>>(&options, "max_memory", expected)? {
            if bytes.is_nan() || bytes <= 0.0 {
                let value = options.getattr("max_memory")?;
                return Err(parameter_error("max_memory", expected, &value));
            }
            run = run.max_memory(bytes as usize);
        }
        let n_jobs = read_parameter(&options, "n_jobs", "a non-zero integer or None")?;
        Ok(Self { run, n_jobs, listener: Some(options.to_owned().unbind()) })
    }
}

/// Returns the default thread count within threadpoolctl's limits. It reads environment variables,
/// so it needs the GIL: `getenv` crashes if another thread assigns to `os.environ` meanwhile.
fn read_thread_count(py: Python<'_>) -> PyResult<usize> {
    let host_limit = py.import("kpca._running")?.call_method0("get_thread_limit")?.extract()?;
    Ok(kpca::internal::read_default_thread_count(host_limit))
}

/// State shared between the core's threads and the calling thread, which alone calls Python.
#[derive(Default)]
struct SharedProgress {
    notice: Option<Progress>,
    step: Option<(&'static str, f64)>,
    pending_error: Option<PyErr>,
}

fn lock_progress(shared: &Mutex<SharedProgress>) -> MutexGuard<'_, SharedProgress> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs signal handlers and passes the latest progress to `listener`.
fn poll_signals(
    py: Python<'_>,
    shared: &Mutex<SharedProgress>,
    listener: Option<&Py<PyAny>>,
) -> PyResult<()> {
    py.check_signals()?;
    let Some(listener) = listener else { return Ok(()) };
    let (notice, step) = {
        let mut shared = lock_progress(shared);
        (shared.notice.take(), shared.step.take())
    };
    if let Some(notice) = notice {
        listener.call_method1(py, "show_notice", (notice.to_string(),))?;
    }
    if let Some(step) = step {
        listener.call_method1(py, "show_progress", step)?;
    }
    Ok(())
}

pub fn format_warnings(warnings: &[Warning]) -> Vec<String> {
    warnings.iter().map(ToString::to_string).collect()
}

/// Runs `work` with the GIL released. Every call into the core that can take time goes through
/// here.
pub fn run<R: Send>(
    py: Python<'_>,
    options: Options,
    work: impl FnOnce() -> kpca::Result<R> + Send,
) -> PyResult<R> {
    let (mut work, mut result) = (Some(work), None);
    run_without_gil(py, options, &mut || {
        result = work.take().map(|work| work()).transpose()?;
        Ok(())
    })?;
    Ok(result.expect("`run_without_gil` calls `work` once"))
}

/// The part of [`run`] that is not generic, so that it is compiled once and not for each caller.
fn run_without_gil(
    py: Python<'_>,
    options: Options,
    work: &mut (dyn FnMut() -> kpca::Result<()> + Send),
) -> PyResult<()> {
    let Options { mut run, n_jobs, listener } = options;
    let shared = Arc::new(Mutex::new(SharedProgress::default()));
    let listener_to_close = listener.as_ref().map(|listener| listener.clone_ref(py));
    if listener.is_some() {
        let shared = shared.clone();
        run = run.on_progress(move |progress| match progress {
            Progress::Step { stage, fraction } => {
                lock_progress(&shared).step = Some((stage, fraction))
            }
            notice => lock_progress(&shared).notice = Some(notice),
        });
    }
    // As in joblib, -1 is all cores and -2 all but one.
    let n_jobs = n_jobs.map_or(-1, NonZeroIsize::get);
    run = if n_jobs > 0 {
        run.threads(n_jobs.unsigned_abs())
    } else {
        // Deferred, since a call on a few rows never needs the count and is faster than reading it.
        let shared = shared.clone();
        run.default_threads(move || match Python::try_attach(read_thread_count) {
            Some(Ok(count)) => count.saturating_add_signed(n_jobs + 1),
            Some(Err(error)) => {
                lock_progress(&shared).pending_error = Some(error);
                1
            }
            None => 1,
        })
    };
    let (polled, started) = (shared.clone(), Instant::now());
    let run = run.stop_when(move || {
        if lock_progress(&polled).pending_error.is_some() {
            return true;
        }
        if started.elapsed() < POLL_DELAY {
            return false;
        }
        match Python::try_attach(|py| poll_signals(py, &polled, listener.as_ref())) {
            Some(Ok(())) => return false,
            Some(Err(error)) => lock_progress(&polled).pending_error = Some(error),
            // The interpreter is shutting down.
            None => {}
        }
        true
    });

    let result = py.detach(|| catch_unwind(AssertUnwindSafe(|| run.install(work))));

    let pending_error = lock_progress(&shared).pending_error.take();
    if let Some(listener) = listener_to_close {
        listener.call_method0(py, "close")?;
    }
    match pending_error {
        Some(error) => Err(error),
        None => result.map_err(panic_to_exception)?.map_err(to_exception),
    }
}

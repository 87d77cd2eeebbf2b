//! The one place where the core's errors become exceptions.

use std::any::Any;

use kpca::Error;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pub fn to_exception(error: Error) -> PyErr {
    match error {
        Error::Memory { .. } | Error::Allocation { .. } => {
            PyMemoryError::new_err(error.to_string())
        }
        Error::NotConverged { .. } | Error::Device(_) => PyRuntimeError::new_err(error.to_string()),
        // The exception carries the loss curve for plotting, since no model is returned.
        Error::Diverged { ref losses, .. } => Python::attach(|py| {
            let exception = PyValueError::new_err(error.to_string());
            exception.value(py).setattr("loss_curve", losses).err().unwrap_or(exception)
        }),
        // The error kind selects the subclass, such as FileNotFoundError.
        Error::Io { ref source, .. } => match source.raw_os_error() {
            Some(number) if cfg!(unix) => PyOSError::new_err((number, error.to_string())),
            _ => std::io::Error::new(source.kind(), error.to_string()).into(),
        },
        Error::Caller(cause) => match cause.downcast::<PyErr>() {
            Ok(exception) => *exception,
            Err(other) => PyRuntimeError::new_err(other.to_string()),
        },
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// Carries an exception from Python code through the core, back to [`to_exception`].
pub fn wrap_exception(error: PyErr) -> Error {
    Error::Caller(Box::new(error))
}

/// PyO3's own exception for a panic escapes `except Exception`, and would end a whole grid search.
pub fn panic_to_exception(panic: Box<dyn Any + Send>) -> PyErr {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    PyRuntimeError::new_err(format!("internal error in kpca; please report it: {cause}"))
}

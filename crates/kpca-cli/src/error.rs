//! The command's error type.

use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kpca::internal::Message;

pub type Result<T, E = CliError> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum CliError {
    /// A file cannot be read, used or written.
    Data(String),
    /// The table with this name has no rows of data.
    EmptyTable(String),
    /// The arguments are invalid, regardless of the data.
    Usage(String),
    /// The reader of standard output closed the pipe.
    BrokenPipe,
}

impl CliError {
    pub fn from_read_error(name: &str, cause: impl Display) -> Self {
        Self::Data(format!("cannot read {name}: {cause}"))
    }

    pub fn from_write_error(name: impl Display, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => {
                cause.downcast().unwrap_or_else(|cause| data_error!("cannot write {name}: {cause}"))
            }
        }
    }
}

/// Creates a [`CliError::Data`] with a formatted message.
macro_rules! data_error {
    ($($message:tt)*) => { $crate::error::CliError::Data(format!($($message)*)) };
}

/// Creates a [`CliError::Usage`] with a formatted message.
macro_rules! usage_error {
    ($($message:tt)*) => { $crate::error::CliError::Usage(format!($($message)*)) };
}

pub(crate) use {data_error, usage_error};

impl Display for CliError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(message) | Self::Usage(message) => f.write_str(message),
            Self::EmptyTable(name) => write!(f, "{name} has no rows of data"),
            Self::BrokenPipe => f.write_str("the pipe is closed"),
        }
    }
}

impl std::error::Error for CliError {}

/// Wraps the error so that it propagates through the core and converts back unchanged.
impl From<CliError> for kpca::Error {
    fn from(error: CliError) -> Self {
        Self::Caller(Box::new(error))
    }
}

impl From<kpca::Error> for CliError {
    fn from(error: kpca::Error) -> Self {
        match error {
            kpca::Error::Caller(cause) => {
                cause.downcast().map_or_else(|cause| data_error!("{cause}"), |error| *error)
            }
            kpca::Error::Io { path, source } => Self::from_write_error(path.display(), source),
            kpca::Error::Parameter { .. } => Self::Usage(error.format_with(format_flag)),
            _ => Self::Data(error.format_with(format_flag)),
        }
    }
}

/// Returns the flag for the parameter with the Python name `parameter`.
pub fn format_flag(parameter: &str) -> String {
    match parameter {
        "n_components" => "--components".into(),
        "sample_weight" => "--weights".into(),
        "n_landmarks" => "--landmarks".into(),
        _ => format!("--{}", parameter.replace('_', "-")),
    }
}

/// Calls `read` and converts a panic into an error: file format libraries may panic on a corrupt file.
pub fn catch_reader_panic<T>(name: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(CliError::from_read_error(name, "the file is damaged")))
}

//! Serialization of models and accumulators. No other module imports this one.
//!
//! A model is converted to the records of [`v2`], which are flattened to the keys and tensors of a
//! [`document`] and stored in a safetensors [`container`]. [`v1`] migrates old files to such a
//! document. Accumulators use the unversioned [`wire`] encoding.

mod atomic_write;
mod container;
mod document;
mod model;
mod v1;
mod v2;
mod wire;

pub use atomic_write::write_atomically;
pub use model::{Model, SavedModel};

use crate::error::{Error, Result};

/// The version of the format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

/// A value that converts to bytes and back.
///
/// The bytes of a model are a model file, which every later release reads. The bytes of an
/// accumulator, such as [`Moments`](crate::Moments), are for trusted processes of one release.
pub trait Persist: Sized {
    /// Serializes the value.
    fn to_bytes(&self) -> Result<Vec<u8>>;

    /// Deserializes the output of [`to_bytes`](Self::to_bytes).
    fn from_bytes(bytes: &[u8]) -> Result<Self>;
}

/// Serializes `value`.
pub fn to_bytes(value: &impl Persist) -> Result<Vec<u8>> {
    value.to_bytes()
}

/// Deserializes the output of [`to_bytes`].
pub fn from_bytes<T: Persist>(bytes: &[u8]) -> Result<T> {
    T::from_bytes(bytes)
}

fn make_read_error(cause: impl std::fmt::Display) -> Error {
    Error::ModelFile(format!("it is damaged, truncated or in another format ({cause})"))
}

fn make_write_error(cause: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("cannot be saved: {cause}"))
}

//! The processor that runs the passes over the data.

use std::fmt;
use std::str::FromStr;

use super::cuda::Context;
use crate::error::{Error, Result};

/// The CPU, which is the default, or an NVIDIA GPU. [`Run::device`](super::Run::device) selects it.
///
/// Its text form is `cpu`, `cuda` or `cuda:N`. Parsing opens the device, as [`Device::cuda`] does.
#[derive(Clone, Copy, Default)]
pub struct Device(pub(crate) Option<&'static Context>);

impl Device {
    /// The CPU.
    pub const CPU: Self = Self(None);

    /// Returns the GPU with this `index`, which is opened once for each process. Fails with
    /// [`Error::Device`] if there is no such GPU or no recent NVIDIA driver, and after `fork`.
    pub fn cuda(index: usize) -> Result<Self> {
        Context::open(index).map(|context| Self(Some(context)))
    }

    /// Opens and returns the GPU whose memory holds the address `pointer`.
    pub fn from_pointer(pointer: u64) -> Result<Self> {
        Context::open_owner_of(pointer).map(|context| Self(Some(context)))
    }

    /// Fails unless this is a GPU.
    pub(crate) fn get_context(self) -> Result<&'static Context> {
        self.0.ok_or_else(|| Error::parameter("device", "must be a GPU to hold a DeviceMatrix"))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.0.map(|context| context.index) == other.0.map(|context| context.index)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase();
        match (name.as_str(), name.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::CPU),
            ("cuda", _) => Self::cuda(0),
            (_, Some(Ok(index))) => Self::cuda(index),
            _ => Err(Error::parameter(
                "device",
                format!("must be cpu, cuda or cuda:N, not {text:?}"),
            )),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(context) => write!(f, "cuda:{}", context.index),
            None => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! Novelty detection by the reconstruction error (SPE; Hoffmann 2007) and Hotelling's T².
//!
//! A row is extended by its lags, completed by imputation, whitened and then projected. Each step
//! but the last is optional.

mod contributions;
mod detector;
mod events;
mod imputation;
mod lags;
mod limits;
mod model;
mod screening;
mod serial;
mod statistics;
mod stream;
mod training;
mod whitening;

pub use detector::{DEFAULT_VARIANCE_RATIO, NoveltyDetector};
pub use events::{Alarm, AlarmEvent, AlarmSummary};
pub(crate) use limits::{EXTREME_NOVELTY, Limits};
pub use model::NoveltyModel;
pub use statistics::Statistics;
pub use stream::{MonitorStream, ScoredBatch};
pub(crate) use whitening::Whitening;

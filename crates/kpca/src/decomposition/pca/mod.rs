//! Principal component analysis.

mod correlations;
mod from_arrays;
mod incremental;
mod memory;
mod model;
mod options;
mod probabilistic;
mod rank;
mod rotation;
mod solver_selection;
mod solvers;
mod streamed;
mod truncated;
mod verification;

pub use incremental::IncrementalPca;
pub use model::PcaModel;
pub(crate) use model::invert_deviation;
pub use options::Pca;
pub(crate) use rotation::RotatedComponents;
pub use rotation::Rotation;
pub use streamed::StreamedPca;
pub(crate) use truncated::TruncatedState;

//! Splitters, and the cross-validation driver that classification, novelty detection and tuning use.

mod blocked;
mod driver;
mod groups;
mod labels;
mod split;
mod subset;

pub(crate) use blocked::BlockLayout;
pub(crate) use driver::{CrossValidation, FoldData, estimate_overhead_bytes};
pub(crate) use groups::group_duplicates;
pub use labels::Labels;
pub use split::{Fold, stratified_folds};
pub(crate) use split::{Split, check_fold_count};
pub(crate) use subset::{
    RowSubset, estimate_model_bytes, get_known_component_count, with_reserved_memory,
};

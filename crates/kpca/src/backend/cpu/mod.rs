//! The CPU back end.

mod centered_data;
mod kernel;
mod multi_vector;

pub(super) use kernel::{
    MAX_DIFFERENCE_COLUMN_COUNT, check_f32_range, estimate_entry_cost, estimate_roundoff_factor,
    get_kernel_shape, get_max_safe_squared_norm,
};

/// The CPU back end.
pub(crate) struct Cpu;

impl super::Backend for Cpu {}

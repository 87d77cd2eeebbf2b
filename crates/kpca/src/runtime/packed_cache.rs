use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::parallel::lock;
use super::{Device, Run};
use crate::error::Result;

/// A cache of a model's operands, packed for a back end. It holds one value for each type and
/// device, built on first use.
///
/// Clones of a model share the cache, so a model that changes its parameters must replace it.
#[derive(Clone, Default)]
pub(crate) struct PackedCache(Arc<Mutex<Vec<Entry>>>);

type Entry = (Device, Arc<dyn Any + Send + Sync>);

impl PackedCache {
    pub fn get_or_insert_with<L: Any + Send + Sync>(
        &self,
        build: impl FnOnce() -> Result<L>,
    ) -> Result<Arc<L>> {
        let device = Run::get_device();
        let find = |entries: &[Entry]| {
            let mut on_device = entries.iter().filter(|entry| entry.0 == device);
            on_device.find_map(|entry| entry.1.clone().downcast().ok())
        };
        if let Some(cached) = find(&lock(&self.0)) {
            return Ok(cached);
        }
        // The value is built outside the lock, so that no caller blocks where it cannot be
        // cancelled.
        let (built, mut entries) = (Arc::new(build()?), lock(&self.0));
        Ok(find(&entries).unwrap_or_else(|| {
            entries.push((device, built.clone()));
            built
        }))
    }
}

impl fmt::Debug for PackedCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

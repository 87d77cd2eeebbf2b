use std::fmt;
use std::sync::OnceLock;

use fearless_simd::Level;

use crate::runtime::Run;

/// A SIMD instruction set that this processor supports.
///
/// The widest set is used unless [`Run::instructions`] or the environment variable `KPCA_SIMD`
/// selects another.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet {
    name: &'static str,
    pub(crate) level: Level,
}

impl InstructionSet {
    /// Returns the supported sets, widest first: `avx512`, `avx2`, `sse4.2` and `baseline`, which
    /// is SSE2 on x86-64 and NEON on Arm.
    pub fn available() -> Vec<Self> {
        let mut sets = Vec::new();
        let mut add_if_supported =
            |name, level: Option<Level>| sets.extend(level.map(|level| Self { name, level }));
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        {
            let detected = Level::new();
            add_if_supported("avx512", detected.as_avx512().map(fearless_simd::Simd::level));
            add_if_supported("avx2", detected.as_avx2().map(fearless_simd::Simd::level));
            add_if_supported("sse4.2", detected.as_sse4_2().map(fearless_simd::Simd::level));
        }
        add_if_supported("baseline", Some(Level::baseline()));
        sets
    }

    /// Returns the set that calls on this thread use.
    pub fn current() -> Self {
        static DEFAULT: OnceLock<InstructionSet> = OnceLock::new();
        Run::get_instruction_override().unwrap_or_else(|| {
            *DEFAULT.get_or_init(|| {
                let (sets, requested) =
                    (Self::available(), std::env::var("KPCA_SIMD").unwrap_or_default());
                *sets.iter().find(|set| set.name == requested).unwrap_or(&sets[0])
            })
        })
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

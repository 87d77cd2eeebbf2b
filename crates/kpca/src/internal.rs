//! Items for the command and the Python package. They are not part of the stable API.

pub use crate::data::{TopK, draw_priority, find_largest_indices};
pub use crate::decomposition::kernel_pca::compute_eigenvector_coordinates;
pub use crate::decomposition::pca::StreamedPca;
pub use crate::decomposition::{KernelBasis, ScoreMap};
pub use crate::error::round_significant;
pub use crate::format::write_atomically;
pub use crate::inspection::{OutlierRanker, RobustScales};
pub use crate::novelty::DEFAULT_VARIANCE_RATIO;
pub use crate::preimage::kernel_ridge;
pub use crate::runtime::{UniformStage, allocate_with_capacity, read_default_thread_count};
pub use crate::statistics::{ColumnMoments, weighted_bincount};

use crate::error::Error;
use crate::report::Warning;
use crate::runtime::Progress;

/// Maps the Python name of a parameter to a front end's name for it.
pub type FormatParameter = fn(&str) -> String;

/// The parameters that the text of a message may refer to, by their Python names.
const PARAMETERS: [&str; 5] =
    ["n_components", "n_landmarks", "max_memory", "false_alarm_rate", "learning_rate"];

/// A message that refers to parameters. Its `Display` output uses their Python names.
pub trait Message {
    /// Formats the message with each parameter named by `format_parameter`. Text from the input,
    /// such as a path or a class name, is left unchanged.
    fn format_with(&self, format_parameter: FormatParameter) -> String;
}

impl Message for str {
    fn format_with(&self, format_parameter: FormatParameter) -> String {
        let rename = |text: String, name: &&str| text.replace(name, &format_parameter(name));
        // Elsewhere, "device" is an ordinary word.
        let text = self.replace("use device", &format!("use {}", format_parameter("device")));
        PARAMETERS.iter().fold(text, rename)
    }
}

impl Message for Error {
    fn format_with(&self, format_parameter: FormatParameter) -> String {
        match self {
            Self::Parameter { name, problem } => {
                format!("{} {}", format_parameter(name), problem.format_with(format_parameter))
            }
            Self::ModelFile(_) | Self::Io { .. } | Self::Caller(_) => self.to_string(),
            _ => self.to_string().format_with(format_parameter),
        }
    }
}

impl Message for Warning {
    fn format_with(&self, format_parameter: FormatParameter) -> String {
        match self {
            Self::ClassesNeverPredicted { .. } => self.to_string(),
            _ => self.to_string().format_with(format_parameter),
        }
    }
}

impl Message for Progress {
    fn format_with(&self, format_parameter: FormatParameter) -> String {
        self.describe(&format_parameter("n_landmarks"))
    }
}

/// Returns the clauses of the `advice` of an [`Error::Memory`] other than "raise max_memory", for a
/// front end that names a sufficient budget itself.
pub fn format_memory_alternatives(advice: &str, format_parameter: FormatParameter) -> String {
    let clauses: Vec<_> =
        advice.split(", ").filter(|clause| !clause.ends_with("raise max_memory")).collect();
    clauses.join(", ").trim_start_matches("or ").format_with(format_parameter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_renamed_and_input_text_is_not() {
        let error = Error::parameter("n_landmarks", "must be at least n_components");
        assert_eq!(
            error.format_with(str::to_uppercase),
            "N_LANDMARKS must be at least N_COMPONENTS"
        );
        let warning = Warning::ClassesNeverPredicted { classes: "max_memory".into() };
        assert_eq!(warning.format_with(str::to_uppercase), warning.to_string());
        for advice in
            ["raise max_memory, or set n_landmarks", "set n_landmarks, or raise max_memory"]
        {
            assert_eq!(format_memory_alternatives(advice, str::to_uppercase), "set N_LANDMARKS");
        }
    }
}

//! Gamma and the rules that choose it from the data.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A kernel's gamma, or a rule for it. The rules see the data after any standardization.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gamma {
    /// This number.
    Value(f64),
    /// One over the number of columns: scikit-learn's default.
    Auto,
    /// One over the median distance between different rows of a repeatable sample. The distance is
    /// the kernel's own for Laplacian and chi2, and otherwise the squared Euclidean.
    Median,
    /// One over the number of columns times the variance of all values, as in scikit-learn's SVC.
    Scale,
}

impl From<f64> for Gamma {
    fn from(value: f64) -> Self {
        Self::Value(value)
    }
}

impl FromStr for Gamma {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let rule = [Self::Auto, Self::Median, Self::Scale]
            .into_iter()
            .find(|rule| text.eq_ignore_ascii_case(&rule.to_string()));
        rule.or_else(|| text.parse().ok().map(Self::Value)).ok_or_else(|| {
            Error::parameter(
                "gamma",
                format!("must be a number, \"median\", \"scale\" or \"auto\", not {text:?}"),
            )
        })
    }
}

impl fmt::Display for Gamma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => value.fmt(f),
            rule => rule.serialize(f),
        }
    }
}

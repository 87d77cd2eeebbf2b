//! Kernel definitions. This module has no loops over data.

mod fitted;
mod gamma;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use fitted::{FittedKernel, normalize_row};
pub use gamma::Gamma;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::report::Warning;

/// The kernel functions, as scikit-learn defines them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KernelType {
    /// `x·y`
    Linear,
    /// `exp(-gamma |x - y|²)`
    Rbf,
    /// `exp(-gamma |x - y|₁)`
    Laplacian,
    /// `exp(-gamma Σ (x - y)² / (x + y))`, for nonnegative values.
    Chi2,
    /// `(gamma x·y + coef0)^degree`
    Poly,
    /// `tanh(gamma x·y + coef0)`
    Sigmoid,
    /// `x·y / (|x| |y|)`
    Cosine,
    /// The input is the kernel matrix: one column for each training row.
    Precomputed,
    /// A user-defined function.
    Custom,
}

impl KernelType {
    /// Whether the kernel is `exp(-gamma d)` for a distance `d`.
    pub fn is_distance_based(self) -> bool {
        matches!(self, Self::Rbf | Self::Laplacian | Self::Chi2)
    }

    /// Whether the kernel has a gamma.
    pub fn uses_gamma(self) -> bool {
        self.is_distance_based() || matches!(self, Self::Poly | Self::Sigmoid)
    }
}

impl fmt::Display for KernelType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for KernelType {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        let kernel_types = [
            Self::Linear,
            Self::Rbf,
            Self::Laplacian,
            Self::Chi2,
            Self::Poly,
            Self::Sigmoid,
            Self::Cosine,
            Self::Precomputed,
        ];
        Error::parse_choice("kernel", name, &kernel_types)
    }
}

type Function = dyn Fn(&[f64], &[f64]) -> f64 + Send + Sync;

#[derive(Clone)]
struct Custom(Arc<Function>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

impl Serialize for Custom {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("a file cannot hold the caller's own kernel function"))
    }
}

/// A kernel function of two rows. Its parameters are checked when a model is fitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    kernel_type: KernelType,
    gamma: Option<Gamma>,
    degree: f64,
    coef0: f64,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    function: Option<Custom>,
}

impl Kernel {
    pub(crate) fn new(kernel_type: KernelType, gamma: Option<Gamma>) -> Self {
        Self { kernel_type, gamma, degree: 3.0, coef0: 1.0, function: None }
    }

    /// See [`KernelType::Rbf`].
    pub fn rbf(gamma: impl Into<Gamma>) -> Self {
        Self::new(KernelType::Rbf, Some(gamma.into()))
    }

    /// See [`KernelType::Laplacian`].
    pub fn laplacian(gamma: impl Into<Gamma>) -> Self {
        Self::new(KernelType::Laplacian, Some(gamma.into()))
    }

    /// See [`KernelType::Chi2`].
    pub fn chi2(gamma: impl Into<Gamma>) -> Self {
        Self::new(KernelType::Chi2, Some(gamma.into()))
    }

    /// See [`KernelType::Poly`].
    pub fn poly(gamma: impl Into<Gamma>, degree: f64, coef0: f64) -> Self {
        Self { degree, coef0, ..Self::new(KernelType::Poly, Some(gamma.into())) }
    }

    /// See [`KernelType::Sigmoid`].
    pub fn sigmoid(gamma: impl Into<Gamma>, coef0: f64) -> Self {
        Self { coef0, ..Self::new(KernelType::Sigmoid, Some(gamma.into())) }
    }

    /// See [`KernelType::Cosine`].
    pub fn cosine() -> Self {
        Self::new(KernelType::Cosine, None)
    }

    /// The linear kernel, with which Kernel PCA equals PCA.
    pub fn linear() -> Self {
        Self::new(KernelType::Linear, None)
    }

    /// See [`KernelType::Precomputed`].
    pub fn precomputed() -> Self {
        Self::new(KernelType::Precomputed, None)
    }

    /// Any symmetric function of two rows. A model with such a kernel cannot be saved.
    pub fn custom(function: impl Fn(&[f64], &[f64]) -> f64 + Send + Sync + 'static) -> Self {
        Self { function: Some(Custom(Arc::new(function))), ..Self::new(KernelType::Custom, None) }
    }

    /// Parses the name of a [`KernelType`]. The default `gamma` is [`Gamma::Auto`].
    pub fn named(name: &str, gamma: Option<Gamma>, degree: f64, coef0: f64) -> Result<Self> {
        let kernel = Self { degree, coef0, ..Self::new(name.parse()?, gamma) };
        kernel.validate().map(|()| kernel)
    }

    /// Returns the kernel type.
    pub fn kernel_type(&self) -> KernelType {
        self.kernel_type
    }

    /// Returns gamma if the kernel uses it and it is numeric, as it always is in a fitted model.
    pub fn gamma(&self) -> Option<f64> {
        match self.gamma {
            Some(Gamma::Value(gamma)) if self.kernel_type.uses_gamma() => Some(gamma),
            _ => None,
        }
    }

    /// The polynomial kernel's degree.
    pub fn degree(&self) -> f64 {
        self.degree
    }

    /// The polynomial and sigmoid kernels' constant.
    pub fn coef0(&self) -> f64 {
        self.coef0
    }

    /// Returns this kernel with `gamma` replaced.
    pub fn with_gamma(self, gamma: impl Into<Gamma>) -> Self {
        Self { gamma: Some(gamma.into()), ..self }
    }

    /// Whether every matrix of this kernel is known to be positive semidefinite.
    pub fn is_positive(&self) -> bool {
        match self.kernel_type {
            KernelType::Linear
            | KernelType::Rbf
            | KernelType::Laplacian
            | KernelType::Chi2
            | KernelType::Cosine => true,
            KernelType::Poly => {
                self.degree.fract() == 0.0 && (self.coef0 >= 0.0 || self.degree <= 1.0)
            }
            KernelType::Sigmoid | KernelType::Precomputed | KernelType::Custom => false,
        }
    }

    /// Whether the parameters alone show that the kernel is not positive semidefinite in general.
    pub(crate) fn is_indefinite(&self) -> bool {
        matches!(self.kernel_type, KernelType::Poly | KernelType::Sigmoid) && !self.is_positive()
    }

    pub(crate) fn has_fractional_degree(&self) -> bool {
        self.kernel_type == KernelType::Poly && self.degree.fract() != 0.0
    }

    /// Returns the value or selection rule of gamma, if the kernel uses it.
    pub(crate) fn gamma_rule(&self) -> Option<Gamma> {
        self.kernel_type.uses_gamma().then(|| self.gamma.unwrap_or(Gamma::Auto))
    }

    pub(crate) fn function(&self) -> Option<&Function> {
        self.function.as_ref().map(|function| &*function.0)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let gamma = if let Some(Gamma::Value(gamma)) = self.gamma { gamma } else { 0.0 };
        for (name, value) in [("gamma", gamma), ("degree", self.degree)] {
            if !(0.0..f64::INFINITY).contains(&value) {
                return Err(Error::parameter(
                    name,
                    format!("must be a finite number of zero or more, not {value}"),
                ));
            }
        }
        if self.coef0.is_finite() {
            Ok(())
        } else {
            Err(Error::parameter("coef0", format!("must be finite, not {}", self.coef0)))
        }
    }

    /// Returns the warnings that depend only on the parameters.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = Warning> + use<> {
        let is_gamma_unused = self.gamma.is_some() && !self.kernel_type.uses_gamma();
        is_gamma_unused
            .then(|| Warning::GammaUnused { kernel: self.kernel_type.to_string() })
            .into_iter()
            .chain(self.is_indefinite().then_some(Warning::Indefinite))
    }
}

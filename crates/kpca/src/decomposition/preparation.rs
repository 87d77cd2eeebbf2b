//! The steps before a fit that need all rows in memory: parallel analysis and imputation.

use super::imputation::{
    self, ImputationOptions, Imputer, MEMORY_ADVICE, estimate_copy_bytes, estimate_iteration_bytes,
};
use super::kernel_pca::{KernelPcaModel, Representation};
use super::pca::{Pca, PcaModel};
use super::{Components, ParallelAnalysis, Reducer, Reduction, Spectrum};
use crate::data::{Input, Matrix, Rows};
use crate::error::{Error, Result};
use crate::kernel::KernelType;
use crate::report::Warning;
use crate::runtime::Run;

/// The results of those steps, which the model keeps.
pub(crate) struct Preparation {
    analysis: Option<ParallelAnalysis>,
    imputer: Option<Imputer>,
    pub warnings: Vec<Warning>,
}

impl Preparation {
    /// Runs the steps that `reducer` requests, and calls `fit` with the components to keep and the
    /// completed rows.
    pub fn run<T>(
        reducer: &Reducer,
        rows: Rows<'_>,
        fit: impl FnOnce(Components, Rows<'_>) -> Result<T>,
    ) -> Result<(Self, T)> {
        let mut outcome = Self::run_steps(reducer, rows, fit);
        // Each step reports only its own need, which would not suffice for the later ones.
        if let Err(Error::Memory { needed, .. }) = &mut outcome
            && reducer.needs_all_rows()
            && !rows.is_sparse()
        {
            *needed = estimate_bytes(reducer, rows)?.max(*needed);
        }
        outcome
    }

    fn run_steps<T>(
        reducer: &Reducer,
        rows: Rows<'_>,
        fit: impl FnOnce(Components, Rows<'_>) -> Result<T>,
    ) -> Result<(Self, T)> {
        let mut preparation = Self { analysis: None, imputer: None, warnings: Vec::new() };
        let mut components = reducer.get_components();
        rows.check_not_empty()?;
        if !reducer.imputes_missing() {
            rows.check_finite()?;
        }
        if components == Components::Parallel {
            let analysis = ParallelAnalysis::compute(reducer, rows)?;
            let count = analysis.significant_count();
            preparation.warnings.extend((count == 0).then_some(Warning::NoSignificantComponent));
            (components, preparation.analysis) = (Components::Count(count.max(1)), Some(analysis));
        }
        let mut completed = None;
        if reducer.imputes_missing() {
            let kernel_type = reducer.get_kernel_type();
            let rank = match components {
                Components::Count(count) if kernel_type == KernelType::Linear => Some(count),
                _ => None,
            };
            let is_nonnegative = kernel_type == KernelType::Chi2;
            let options = ImputationOptions { pca: reducer.to_plain_pca(), rank, is_nonnegative };
            let imputation = options.fit(rows)?;
            preparation.warnings.extend(imputation.warning);
            (preparation.imputer, completed) = (Some(imputation.imputer), imputation.completed);
        }
        let Some(completed) = completed else { return Ok((preparation, fit(components, rows)?)) };
        let bytes = estimate_copy_bytes(rows, rows.rows());
        let result =
            Run::current().with_reserved_memory("imputation", bytes, MEMORY_ADVICE, || {
                rows.run_on_device(true, || {
                    fit(components, completed.as_rows().with_weights_of(rows))
                })
            })?;
        Ok((preparation, result))
    }

    pub fn attach_to_pca(self, model: &mut PcaModel) {
        self.attach(&mut model.spectrum, &mut model.imputer);
    }

    pub fn attach_to_kernel_pca(self, model: &mut KernelPcaModel) {
        match &mut model.representation {
            Representation::Linear { pca, .. } => self.attach_to_pca(pca),
            Representation::Expansion(model) => {
                self.attach(&mut model.spectrum, &mut model.imputer)
            }
            Representation::Precomputed { .. } => {}
        }
    }

    fn attach(self, spectrum: &mut Spectrum, imputer: &mut Option<Imputer>) {
        spectrum.report.warnings.extend(self.warnings);
        (spectrum.parallel_analysis, *imputer) = (self.analysis, self.imputer);
    }
}

/// Returns a budget for the steps and the fit, unless the spectrum calls for many components.
fn estimate_bytes(reducer: &Reducer, rows: Rows<'_>) -> Result<usize> {
    /// More components than the steps select for most tables.
    const ASSUMED_COUNT: usize = 16;
    let (row_count, column_count) = (rows.rows(), rows.columns());
    let count = ASSUMED_COUNT.min(row_count).min(column_count);
    let pca = reducer.to_plain_pca().components(count).into();
    let fit_bytes = [reducer, &reducer.to_spectrum_options(count), &pca]
        .map(|it| it.estimate_min_bytes(row_count, column_count, false));
    let copy_bytes = estimate_copy_bytes(rows, row_count);
    let permutation_bytes =
        if reducer.get_components() == Components::Parallel { copy_bytes } else { 0 };
    let iteration_bytes =
        if reducer.imputes_missing() { estimate_iteration_bytes(rows)? } else { 0 };
    let step_bytes = copy_bytes + permutation_bytes.max(iteration_bytes);
    Ok(step_bytes.saturating_add(fit_bytes.into_iter().max().unwrap_or(0)))
}

/// Returns the name of the parameter that requests one of the steps, and its value.
pub(crate) fn find_preparation_parameter(
    components: Components,
    imputes_missing: bool,
) -> Option<(&'static str, &'static str)> {
    let parallel = (components == Components::Parallel).then_some(("n_components", "parallel"));
    parallel.or(imputes_missing.then_some(("missing", "impute")))
}

/// Fails if a fit that sees the rows in parts is asked for one of the steps.
pub(crate) fn reject_streaming(components: Components, imputes_missing: bool) -> Result<()> {
    find_preparation_parameter(components, imputes_missing).map_or(Ok(()), |(name, value)| {
        let problem = format!(
            "{value:?} needs all rows in memory, so it does not apply to a streamed, incremental or Dask fit; load the rows, or a sample of them"
        );
        Err(Error::parameter(name, problem))
    })
}

impl Reducer {
    /// Sets whether NaN is a missing cell, as [`Pca::impute_missing`] does.
    pub fn impute_missing(self, imputes_missing: bool) -> Self {
        match self {
            Self::Pca(settings) => settings.impute_missing(imputes_missing).into(),
            Self::Kernel(settings) => settings.impute_missing(imputes_missing).into(),
        }
    }

    /// Fails if the options rule out a streamed fit: they request imputation or parallel analysis.
    pub fn check_streaming(&self) -> Result<()> {
        reject_streaming(self.get_components(), self.imputes_missing())
    }

    /// Returns whether [`check_streaming`](Self::check_streaming) fails.
    pub fn needs_all_rows(&self) -> bool {
        self.check_streaming().is_err()
    }

    pub(crate) fn imputes_missing(&self) -> bool {
        match self {
            Self::Pca(settings) => settings.imputes_missing,
            Self::Kernel(settings) => settings.imputes_missing,
        }
    }

    fn get_kernel_type(&self) -> KernelType {
        match self {
            Self::Pca(_) => KernelType::Linear,
            Self::Kernel(settings) => settings.kernel.kernel_type(),
        }
    }

    /// Returns the default options of PCA, with this reducer's treatment of the columns and seed.
    pub(super) fn to_plain_pca(&self) -> Pca {
        let (standardize, center, seed) = match self {
            Self::Pca(it) => (it.standardize, it.is_centered, it.seed),
            Self::Kernel(it) => (it.standardize, it.is_centered, it.seed),
        };
        Pca::new().standardize(standardize).center(center).seed(seed)
    }

    /// Returns the options that compute only this reducer's first `count` variances, of complete
    /// rows.
    pub(super) fn to_spectrum_options(&self, count: usize) -> Self {
        match self {
            Self::Kernel(settings) if self.get_kernel_type() != KernelType::Linear => {
                let settings = settings.clone().components(count).impute_missing(false);
                settings.remove_zero_eigenvalues(false).into()
            }
            _ => self.to_plain_pca().components(count).into(),
        }
    }
}

impl Reduction {
    /// Returns the imputer, if the model accepts missing cells.
    pub fn imputer(&self) -> Option<&Imputer> {
        match self {
            Self::Pca(model) => model.imputer(),
            Self::Kernel(model) => model.imputer(),
        }
    }

    /// Makes a model that was fitted without imputation accept missing cells, and returns its
    /// imputer. PCA fills them from its components, and Kernel PCA from a linear model of the
    /// training rows that it stores.
    pub fn enable_imputation(&mut self) -> Result<&Imputer> {
        match self {
            Self::Pca(pca)
            | Self::Kernel(KernelPcaModel { representation: Representation::Linear { pca, .. } }) =>
            {
                if pca.imputer.is_none() {
                    imputation::check_components(pca)?;
                }
                let imputer = pca.imputer.take().unwrap_or_else(|| Imputer::from_pca(pca));
                Ok(pca.imputer.insert(imputer))
            }
            Self::Kernel(KernelPcaModel { representation: Representation::Expansion(model) }) => {
                let options = ImputationOptions {
                    pca: Pca::new()
                        .standardize(model.scaler.is_some())
                        .center(model.spectrum.is_centered),
                    rank: None,
                    is_nonnegative: model.projection.fitted_kernel.kernel_type()
                        == KernelType::Chi2,
                };
                let imputer = match model.imputer.take() {
                    Some(imputer) => imputer,
                    None => options.fit(model.training_rows())?.imputer,
                };
                Ok(model.imputer.insert(imputer))
            }
            Self::Kernel(_) => {
                Err(Error::parameter("missing", format!("\"impute\" {NEEDS_COLUMNS}")))
            }
        }
    }
}

/// The reason that neither step applies to a precomputed kernel.
pub(super) const NEEDS_COLUMNS: &str =
    "works on the columns of a table, so it needs a built-in kernel, not a precomputed one";

impl PcaModel {
    /// Returns the imputer, if the model accepts missing cells.
    pub fn imputer(&self) -> Option<&Imputer> {
        self.imputer.as_ref()
    }
}

impl KernelPcaModel {
    /// Returns the imputer, if the model accepts missing cells.
    pub fn imputer(&self) -> Option<&Imputer> {
        match &self.representation {
            Representation::Linear { pca, .. } => pca.imputer(),
            Representation::Expansion(expansion) => expansion.imputer.as_ref(),
            Representation::Precomputed { .. } => None,
        }
    }
}

macro_rules! impute_methods {
    ($($model:ty),*) => {$(
        impl $model {
            /// Returns a dense copy of `x` (n x d) with each NaN filled by the model's [`Imputer`].
            pub fn impute<I: Input>(&self, x: I) -> Result<Matrix<I::Scalar>> {
                let problem = "must be \"impute\" in the fit for the model to fill missing cells";
                self.imputer().ok_or_else(|| Error::parameter("missing", problem))?.impute(x)
            }
        }
    )*};
}

impute_methods!(PcaModel, KernelPcaModel, Reduction);

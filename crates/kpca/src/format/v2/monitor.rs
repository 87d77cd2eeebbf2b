//! The record of a novelty detector.

use super::{ScalerRecord, StatisticsRecord, Stored};
use crate::decomposition::Reduction;
use crate::error::Result;
use crate::format::container::Tensor;
use crate::format::document::{Document, Field, ensure, record};
use crate::kernel::KernelType;
use crate::novelty::{EXTREME_NOVELTY, Limits, NoveltyModel, Whitening};
use crate::preprocessing::StandardScaler;
use crate::report::Warning;
use crate::runtime::PackedCache;

record!(WhiteningRecord(whitening: &'a Whitening) {
    scaler: ScalerRecord<'a> = (&whitening.scaler).into(),
    axes: Tensor<'a> = (&whitening.axes).into(),
    variances: Tensor<'a> = (&whitening.variances).into(),
    residual_variance: f64 = whitening.residual_variance,
});

impl WhiteningRecord<'_> {
    fn to_model(&self, column_count: usize) -> Result<Whitening> {
        let (scaler, rank) = (self.scaler.to_model()?, self.variances.get_length());
        let (variances, residual_variance) =
            (self.variances.to_vector(rank)?, self.residual_variance);
        let is_positive = variances.iter().chain([&residual_variance]).all(|it| *it > 0.0);
        ensure(is_positive, "monitor.whitening", "have positive variances")?;
        let has_same_columns = scaler.columns() == column_count;
        ensure(has_same_columns, "monitor.whitening.scaler", "have the columns of the components")?;
        let axes = self.axes.to_matrix(rank, column_count)?;
        Ok(Whitening { scaler, axes, variances, residual_variance })
    }
}

record!(MonitorRecord(model: &'a NoveltyModel) {
    false_alarm_rate: f64 = model.false_alarm_rate(),
    spe_limit: f64 = model.spe_limit(),
    t2_limit: f64 = model.t2_limit(),
    distance_limit: Option<f64> = model.distance_threshold,
    statistics: StatisticsRecord<'a> = (&model.reference_scaler.moments).into(),
    lags: Option<usize> = Some(model.lag_count).filter(|count| *count > 0),
    whitening: Option<WhiteningRecord<'a>> = model.whitening.as_ref().map(Into::into),
    impute_missing: Option<bool> = model.imputes_missing.then_some(true),
    check_constant_columns: Option<bool> = (!model.checked_columns.is_empty()).then_some(true),
    run_length: Option<f64> = Some(model.limits.run_length).filter(|length| *length > 1.0),
    forced_novelty: Option<f64> = Some(model.limits.forced_novelty).filter(|it| *it != EXTREME_NOVELTY),
    warnings: Vec<Warning> = [&model.fit_warnings, model.limit_warnings()].concat(),
});

impl Stored for NoveltyModel {
    fn write<'a>(&'a self, document: &mut Document<'a>) -> Result<()> {
        MonitorRecord::from(self).write(document, "monitor");
        self.reduction.write(document)
    }

    fn read(document: &mut Document<'_>) -> Result<Self> {
        let (record, reduction) =
            (MonitorRecord::read(document, "monitor")?, Reduction::read(document)?);
        let (rate, spe, t2) = (record.false_alarm_rate, record.spe_limit, record.t2_limit);
        let is_positive = [rate, spe, t2].iter().chain(&record.distance_limit).all(|it| *it > 0.0);
        ensure(is_positive, "monitor", "have a positive false_alarm_rate and positive limits")?;
        let is_precomputed = reduction.kernel().kernel_type() == KernelType::Precomputed;
        ensure(!is_precomputed, "kernel.name", "not be precomputed in a monitor")?;
        let reference_scaler =
            StandardScaler::new().with_moments(record.statistics.to_moments(reduction.columns())?);
        let (lag_count, run_length) = (record.lags.unwrap_or(0), record.run_length.unwrap_or(1.0));
        let column_count = reduction.columns();
        let is_divisor = lag_count < column_count && column_count % (lag_count + 1) == 0;
        ensure(is_divisor, "monitor.lags", "be one less than a divisor of the column count")?;
        ensure(run_length >= 1.0, "monitor.run_length", "be at least 1")?;
        let forced_novelty = record.forced_novelty.unwrap_or(EXTREME_NOVELTY);
        ensure(forced_novelty > 1.0, "monitor.forced_novelty", "be above 1")?;
        let is_fit_warning = |it: &Warning| matches!(it, Warning::OutliersExcluded { .. });
        let (fit_warnings, warnings) = record.warnings.into_iter().partition(is_fit_warning);
        let mut model = Self {
            reduction,
            limits: Limits { rate, spe, t2, run_length, forced_novelty, warnings },
            reference_scaler,
            distance_threshold: record.distance_limit,
            whitening: record.whitening.map(|it| it.to_model(column_count)).transpose()?,
            lag_count,
            imputes_missing: record.impute_missing == Some(true),
            checked_columns: Vec::new(),
            fit_warnings,
            cache: PackedCache::default(),
        };
        if record.check_constant_columns == Some(true) {
            model.checked_columns = model.find_constant_columns();
        }
        Ok(model)
    }
}

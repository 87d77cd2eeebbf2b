//! The records of PCA and incremental PCA.

use serde_json::{Value, json};

use super::imputer::{read_imputer, write_imputer};
use super::{SpectrumRecord, StatisticsRecord, Stored, read_spectrum};
use crate::data::WeightTotals;
use crate::decomposition::Components;
use crate::decomposition::pca::{IncrementalPca, Pca, PcaModel, RotatedComponents, TruncatedState};
use crate::error::Result;
use crate::format::container::Tensor;
use crate::format::document::{Document, Field, ensure, make_key_error, record};
use crate::linalg::dot;
use crate::preprocessing::ScalerModel;
use crate::statistics::Moments;

/// Upper bound on a stored row count, so that adding later batches cannot overflow.
const MAX_ROW_COUNT: usize = usize::MAX / 4;

record!(PcaRecord(model: &'a PcaModel) {
    components: Tensor<'a> = (&model.axes).into(),
    whiten: bool = model.whitens(),
    noise_variance: f64 = model.noise_variance(),
});

record!(RotationRecord(rotated: &'a RotatedComponents) {
    method: String = rotated.method.to_string(),
    matrix: Tensor<'a> = (&rotated.matrix).into(),
});

impl Stored for PcaModel {
    fn write<'a>(&'a self, document: &mut Document<'a>) -> Result<()> {
        PcaRecord::from(self).write(document, "pca");
        self.rotated.as_deref().map(RotationRecord::from).write(document, "rotation");
        SpectrumRecord::from(self.spectrum()).write(document, "spectrum");
        self.correlations.as_ref().map(Tensor::from).write(document, "correlations");
        write_imputer(self.imputer(), document);
        self.scaler.write(document)
    }

    fn read(document: &mut Document<'_>) -> Result<Self> {
        let PcaRecord { components, whiten, noise_variance, .. } = document.read_field("pca")?;
        let (scaler, spectrum) = (ScalerModel::read(document)?, read_spectrum(document)?);
        ensure(noise_variance >= 0.0, "pca.noise_variance", "be >= 0")?;
        ensure(
            scaler.centers() == spectrum.is_centered,
            "scaler.with_mean",
            "equal spectrum.centered",
        )?;
        let axes = components.to_matrix(spectrum.eigenvalues.len(), scaler.columns())?;
        let model = Self {
            imputer: read_imputer(document, scaler.columns())?,
            correlations: Option::<Tensor>::read(document, "correlations")?
                .map(|tensor| tensor.to_matrix(axes.rows(), axes.columns()))
                .transpose()?,
            scaler,
            axes,
            rotated: None,
            whiten,
            noise_variance,
            spectrum,
            packed_cache: Default::default(),
        };
        let Some(record) = Option::<RotationRecord>::read(document, "rotation")? else {
            return Ok(model);
        };
        let matrix = record.matrix.to_matrix(model.components(), model.components())?;
        (record.method.parse().and_then(|method| model.apply_rotation(method, matrix)))
            .map_err(|cause| make_key_error("rotation", format_args!("is invalid: {cause}")))
    }
}

record!(WeightsRecord(totals: &'a WeightTotals) {
    positive_count: usize = totals.positive_count,
    sum: f64 = totals.sum,
    has_fraction: bool = totals.has_fraction,
});

impl<'a> WeightsRecord<'a> {
    pub(super) fn unless_unit(totals: &'a WeightTotals) -> Option<Self> {
        let is_unit = !totals.has_fraction && totals.sum == totals.positive_count as f64;
        (!is_unit).then(|| totals.into())
    }

    /// Returns the totals of `record`, or else those of `row_count` unweighted rows.
    pub(super) fn to_totals(
        record: Option<Self>,
        row_count: usize,
        key: &str,
    ) -> Result<WeightTotals> {
        let totals = record.map_or(WeightTotals::unit(row_count), |it| WeightTotals {
            positive_count: it.positive_count,
            sum: it.sum,
            has_fraction: it.has_fraction,
            has_zero: false,
        });
        let is_valid = (1..MAX_ROW_COUNT).contains(&totals.positive_count)
            && totals.sum > 0.0
            && totals.check().is_ok()
            && totals.row_count() == row_count;
        ensure(is_valid, key, "have a positive row count that matches its weights").map(|()| totals)
    }
}

record!(MomentsRecord(moments: &'a Moments) {
    row_count: usize = moments.rows(),
    weights: Option<WeightsRecord<'a>> = WeightsRecord::unless_unit(&moments.weights),
    origin: Tensor<'a> = (&moments.origin).into(),
    mean_offset: Tensor<'a> = (&moments.offset).into(),
    scatter: Tensor<'a> = moments.scatter().into(),
});

impl MomentsRecord<'_> {
    fn into_moments(self) -> Result<Moments> {
        let feature_count = self.origin.get_length();
        let is_valid = feature_count > 0 && (1..MAX_ROW_COUNT).contains(&self.row_count);
        ensure(is_valid, "incremental.moments", "have a valid row_count and at least one column")?;
        Ok(Moments {
            weights: WeightsRecord::to_totals(self.weights, self.row_count, "incremental.moments")?,
            origin: self.origin.to_vector(feature_count)?,
            offset: self.mean_offset.to_vector(feature_count)?,
            scatter: self.scatter.to_matrix(feature_count, feature_count)?,
            is_f32: false,
        })
    }
}

record!(LowRankRecord(state: &'a TruncatedState) {
    statistics: StatisticsRecord<'a> = (&state.statistics).into(),
    weights: Option<WeightsRecord<'a>> = WeightsRecord::unless_unit(&state.weights),
    factor: Tensor<'a> = (&state.factor).into(),
    error_bound: f64 = state.truncation_error_bound,
});

impl LowRankRecord<'_> {
    fn into_state(self) -> Result<TruncatedState> {
        let columns = self.statistics.to_moments(self.statistics.counts.get_length())?;
        let factor = self.factor.to_matrix(self.factor.get_length(), columns.column_count())?;
        let has_norms = factor.iter_rows().all(|row| dot(row, row).is_normal());
        ensure(has_norms, &self.factor.name, "have rows of finite, nonzero norm")?;
        let row_count = columns.weight_sums[0].round() as usize;
        let weights = WeightsRecord::to_totals(self.weights, row_count, "incremental.low_rank")?;
        ensure(self.error_bound >= 0.0, "incremental.low_rank.error_bound", "be >= 0")?;
        Ok(TruncatedState {
            weights,
            statistics: columns,
            factor,
            truncation_error_bound: self.error_bound,
        })
    }
}

record!(IncrementalRecord(model: &'a IncrementalPca) {
    n_components: Value = match model.settings().requested_components() {
        Components::Count(count) => json!(count),
        Components::VarianceRatio(variance_ratio) => json!(variance_ratio),
        other => json!(other),
    },
    whiten: bool = model.settings().whitens(),
    standardize: bool = model.settings().standardize,
    rotation: Option<String> = model.settings().rotation.map(|method| method.to_string()),
    centered: Option<bool> = (!model.settings().centers()).then_some(false),
    truncated: bool = model.is_truncated(),
    float32_input: Option<bool> = model.moments.is_f32.then_some(true),
    moments: Option<MomentsRecord<'a>> = (model.moments.rows() > 0).then(|| (&model.moments).into()),
    buffered_rows: Option<Tensor<'a>> = (model.buffered_rows.rows() > 0).then(|| (&model.buffered_rows).into()),
    buffered_weights: Option<Tensor<'a>> = model.buffered_weights.iter().any(|weight| *weight != 1.0).then(|| (&model.buffered_weights).into()),
    low_rank: Option<LowRankRecord<'a>> = model.truncated.as_ref().map(Into::into),
});

impl Stored for IncrementalPca {
    fn write<'a>(&'a self, document: &mut Document<'a>) -> Result<()> {
        IncrementalRecord::from(self).write(document, "incremental");
        Ok(())
    }

    fn read(document: &mut Document<'_>) -> Result<Self> {
        let record = IncrementalRecord::read(document, "incremental")?;
        let (value, key) = (record.n_components, "incremental.n_components");
        let components = match (serde::Deserialize::deserialize(&value), value.as_f64()) {
            (Ok(count), _) => Components::Count(count),
            (_, Some(variance_ratio)) => Components::VarianceRatio(variance_ratio),
            _ if value == "all" => Components::All,
            _ if value == "mle" => Components::Mle,
            _ => return Err(make_key_error(key, "must be a number, \"all\" or \"mle\"")),
        };
        let rotation = record.rotation.map(|name| name.parse()).transpose().map_err(|cause| {
            make_key_error("incremental.rotation", format_args!("is invalid: {cause}"))
        })?;
        let settings = Pca::new()
            .components(components)
            .whiten(record.whiten)
            .rotation(rotation)
            .center(record.centered.unwrap_or(true));
        let mut model =
            Self::new(settings.standardize(record.standardize)).truncated(record.truncated);
        model.moments =
            record.moments.map(MomentsRecord::into_moments).transpose()?.unwrap_or_default();
        model.moments.is_f32 = record.float32_input.unwrap_or(false);
        model.truncated = record.low_rank.map(LowRankRecord::into_state).transpose()?;
        if let Some(rows) = record.buffered_rows {
            let width = rows.shape.last().copied().unwrap_or(0);
            ensure(rows.get_length() > 0 && width > 0, &rows.name, "not be empty")?;
            let width = if model.moments.rows() > 0 { model.moments.columns() } else { width };
            model.buffered_rows = rows.to_matrix(rows.get_length(), width)?;
        }
        let row_count = model.buffered_rows.rows();
        model.buffered_weights = record
            .buffered_weights
            .map_or(Ok(vec![1.0; row_count]), |it| it.to_weights(row_count))?;
        let has_exact_state = model.moments.rows() + model.buffered_rows.rows() > 0;
        let has_other_state =
            if record.truncated { has_exact_state } else { model.truncated.is_some() };
        ensure(!has_other_state, "incremental.truncated", "match the stored state")?;
        let is_valid = model.rows() == 0
            || model.settings().validate_shape(usize::MAX, model.columns()).is_ok();
        ensure(is_valid, key, "be valid for the number of columns").map(|()| model)
    }
}

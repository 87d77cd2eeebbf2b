//! Additional fits on the sample: linear PCA for comparison, and the components after the kept
//! ones. They weight, center and whiten the rows as the model does.

use kpca::{
    Input, Kernel, KernelPca, KernelType, Matrix, Pca, PcaModel, Reducer, Reduction, Result, Rows,
};

use crate::plot::ScatterSample;
use crate::plot::sample::{MAX_PLOTTED_COMPONENTS, Point, WeightedPoints};

/// A component with a smaller variance ratio is rounding error, and is not plotted.
const MIN_VARIANCE_RATIO: f64 = 1e-24;

/// Rows of the input with the model's standardization applied, so that gamma has the same scale in a
/// refit.
pub struct ScaledRows {
    values: Matrix,
    weights: Vec<f64>,
}

impl ScaledRows {
    pub fn new(model: &Reduction, sample: &WeightedPoints) -> Result<Self> {
        Ok(Self { values: scale_values(model, &sample.points)?, weights: sample.weights.clone() })
    }

    pub fn as_weighted_rows(&self) -> Result<Rows<'_>> {
        self.values.as_rows().with_weights(&self.weights[..])
    }
}

/// The leading components of a fit.
pub struct Refit {
    pub model: Reduction,
    /// The variance ratios that are not zero.
    pub ratios: Vec<f64>,
}

impl Refit {
    /// Fits `MAX_PLOTTED_COMPONENTS` components of `kernel` to `rows`, with the settings of `model`.
    pub fn new(model: &Reduction, kernel: Kernel, rows: &ScaledRows) -> Result<Self> {
        let rows = rows.as_weighted_rows()?;
        let reducer = if kernel.kernel_type() == KernelType::Linear {
            let count = MAX_PLOTTED_COMPONENTS
                .min(rows.weights().iter_positive().count())
                .min(rows.columns());
            let whitens = model.as_linear().is_some_and(PcaModel::whitens);
            Reducer::from(Pca::new().components(count).whiten(whitens))
        } else {
            KernelPca::new(kernel).components(MAX_PLOTTED_COMPONENTS).into()
        };
        let model = reducer.center(model.centers()).fit(rows)?;
        let ratios = model.explained_variance_ratio().into_iter();
        Ok(Self { ratios: ratios.take_while(|&ratio| ratio > MIN_VARIANCE_RATIO).collect(), model })
    }

    /// Refits `model` with more components, unless it has enough.
    pub fn extend(model: &Reduction, rows: &ScaledRows) -> Result<Option<Self>> {
        let needs_extension = model.components() < MAX_PLOTTED_COMPONENTS;
        needs_extension.then(|| Self::new(model, model.kernel(), rows)).transpose()
    }
}

/// Returns whether a refit on the priority sample of `sample` repeats the fit of `model`.
pub fn is_same_fit(model: &Reduction, sample: &ScatterSample) -> bool {
    sample.get_priority_sample(usize::MAX).points.len() == sample.row_count()
        && model.report().exact
}

/// Flips the sign of each column of `scores` (points × components) that is negatively correlated
/// with the model's scores, so that plots are comparable.
pub fn align_signs(scores: &mut Matrix, points: &[&Point]) {
    for component in 0..scores.columns() {
        let products = (points.iter().zip(scores.iter_rows()))
            .filter_map(|(point, row)| Some(point.scores.get(component)? * row[component]));
        if products.sum::<f64>() < 0.0 {
            (0..scores.rows()).for_each(|row| scores[(row, component)] *= -1.0);
        }
    }
}

/// Returns the input values (points × columns) of `points`.
pub fn gather_values(points: &[&Point]) -> Matrix {
    let columns = points.first().map_or(0, |point| point.values.len());
    Matrix::from_fn(points.len(), columns, |row, column| points[row].values[column])
}

/// Returns the input values (points × columns) of `points`, standardized as by `model`.
pub fn scale_values(model: &Reduction, points: &[&Point]) -> Result<Matrix> {
    let values = gather_values(points);
    match model.scaler() {
        Some(scaler) => scaler.transform(&values),
        None => Ok(values),
    }
}

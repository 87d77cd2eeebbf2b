//! The first two components, refitted at gammas below and above the model's.

use kpca::{Error, Gamma, Kernel, KernelPca, Matrix, Reduction, Result};
use serde_json::json;

use super::refit::{self, ScaledRows};
use crate::format::{format_count, format_significant};
use crate::plot::ScatterSample;
use crate::plot::coloring::Coloring;
use crate::plot::scatter::Scatter;
use crate::report::page::{Tables, round_value};

/// Sample size of each refit: sufficient for a thumbnail, and small enough for six fits.
const SWEEP_ROWS: usize = 1_000;

/// Factors on gamma, with their captions. More are above 1 than below, because the gamma rules give
/// a large bandwidth, and a larger one approaches linear PCA.
const STEPS: [(f64, &str); 6] = [
    (1.0 / 16.0, "16× smaller"),
    (0.25, "4× smaller"),
    (1.0, ""),
    (4.0, "4× larger"),
    (16.0, "16× larger"),
    (64.0, "64× larger"),
];

pub struct GammaSweep {
    /// False if the model's kernel has no gamma, in which case an RBF kernel is used.
    pub uses_model_kernel: bool,
    pub is_distance_based: bool,
    pub steps: Vec<Step>,
    pub sample_size: Option<String>,
}

pub struct Step {
    pub gamma: String,
    pub caption: &'static str,
    pub is_used: bool,
    /// The SVG, or the error of the fit at this gamma.
    pub thumbnail: std::result::Result<String, Error>,
}

impl GammaSweep {
    pub fn new(model: &Reduction, sample: &ScatterSample, tables: &mut Tables) -> Result<Self> {
        let sweep_sample = sample.get_priority_sample(SWEEP_ROWS);
        let rows = ScaledRows::new(model, &sweep_sample)?;
        let scatter = Scatter::new(sweep_sample.points, Coloring::new(sample.labels()));
        let uses_model_kernel = model.kernel().gamma().is_some();
        let base_kernel = if uses_model_kernel {
            model.kernel()
        } else {
            let default_rbf = KernelPca::new(Kernel::rbf(Gamma::Median)).components(2);
            default_rbf.fit(rows.as_weighted_rows()?)?.kernel().clone()
        };
        let mut headings = vec!["row".to_owned()];
        let mut records: Vec<_> =
            scatter.points.iter().map(|point| vec![json!(point.number)]).collect();
        let steps = STEPS.iter().map(|&(factor, caption)| {
            let gamma = factor * base_kernel.gamma().unwrap_or(1.0);
            let settings =
                KernelPca::new(base_kernel.clone().with_gamma(gamma)).center(model.centers());
            let gamma = format_significant(gamma, 3);
            let scores = match settings.components(2).fit_transform(rows.as_weighted_rows()?) {
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                result => result.map(|(_, scores)| scores),
            };
            let thumbnail = scores.map(|mut scores| {
                refit::align_signs(&mut scores, &scatter.points);
                headings.extend(
                    (1..=scores.columns()).map(|number| format!("PC{number}_gamma_{gamma}")),
                );
                for (record, scores) in records.iter_mut().zip(scores.iter_rows()) {
                    record.extend(scores.iter().map(|&score| json!(round_value(score))));
                }
                render_thumbnail(&scatter, &scores, &gamma)
            });
            let is_used = factor == 1.0 && uses_model_kernel;
            Ok(Step {
                gamma,
                caption: match caption {
                    "" if is_used => "used here",
                    "" => "the median rule",
                    caption => caption,
                },
                is_used,
                thumbnail,
            })
        });
        let steps = steps.collect::<Result<_>>()?;
        tables.add("gamma", headings, records.into_iter().map(Into::into));
        Ok(Self {
            uses_model_kernel,
            is_distance_based: base_kernel.kernel_type().is_distance_based(),
            steps,
            sample_size: (scatter.points.len() < sample.row_count())
                .then(|| format_count(scatter.points.len(), "row")),
        })
    }
}

fn render_thumbnail(scatter: &Scatter, scores: &Matrix, gamma: &str) -> String {
    let titles = vec![String::new(); scores.columns()];
    let coordinates =
        scatter.compute_coordinates(&titles, |index, component| scores[(index, component)]);
    scatter.render_thumbnail(&coordinates, &format!("The first two components at gamma {gamma}"))
}

//! The variances of the kept components and of the next ones: the scree plot and the eigenvalues.

use kpca::{EigenvalueTable, PcaModel, Reduction, Result};
use serde_json::json;

use super::refit::{Refit, ScaledRows, is_same_fit};
use crate::format::{format_bounded_percent, format_count, format_significant};
use crate::plot::scree::MAX_BARS;
use crate::plot::{ScatterSample, Scree};
use crate::report::page::{Tables, round_value};

/// Maximum number of rows of the table of eigenvalues.
const MAX_LISTED_EIGENVALUES: usize = 20;

/// Creates the scree plot of `model`, whose later components are fitted on `sample`.
pub fn fit_scree(model: &Reduction, sample: &ScatterSample) -> Result<Scree> {
    let rows = ScaledRows::new(model, &sample.get_priority_sample(usize::MAX))?;
    Ok(create_scree(model, sample, Refit::extend(model, &rows)?.as_ref()))
}

pub fn create_scree(model: &Reduction, sample: &ScatterSample, extension: Option<&Refit>) -> Scree {
    let to_ratios = |variances: &[f64]| -> Vec<f64> {
        variances.iter().take(MAX_BARS).map(|variance| variance / model.total_variance()).collect()
    };
    let pca = model.as_linear();
    let mut ratios =
        pca.map_or_else(|| model.explained_variance_ratio(), PcaModel::unrotated_variance_ratio);
    ratios.truncate(MAX_BARS);
    let analysis = model.parallel_analysis();
    ratios.extend(
        analysis.map(|it| to_ratios(it.variances())).into_iter().flatten().skip(model.components()),
    );
    let exact_count = ratios.len();
    ratios.extend(extension.into_iter().flat_map(|refit| &refit.ratios).skip(exact_count));
    let mut notes = Vec::new();
    if pca.and_then(PcaModel::rotation).is_some() {
        notes.push("The variances are those before rotation.".into());
    }
    if ratios.len() > exact_count && !is_same_fit(model, sample) {
        let rows = format_count(sample.get_priority_sample(usize::MAX).points.len(), "row");
        notes.push(format!(
            "Components after PC{exact_count} are estimated from a sample of {rows}."
        ));
    }
    Scree {
        ratios,
        kept_count: model.components(),
        thresholds: analysis.map(|it| to_ratios(it.thresholds())).unwrap_or_default(),
        note: notes.join(" "),
    }
}

pub fn add_scree_table(tables: &mut Tables, scree: &Scree) {
    let headings =
        ["component", "variance_ratio", "cumulative_ratio", "kept", "parallel_threshold"];
    let column_count = headings.len() - usize::from(scree.thresholds.is_empty());
    let records = scree.iter_cumulative_ratios().enumerate().map(|(index, cumulative)| {
        let is_kept = u8::from(index < scree.kept_count);
        let mut record = vec![json!(format!("PC{}", index + 1))];
        record.extend([
            json!(round_value(scree.ratios[index])),
            json!(round_value(cumulative)),
            json!(is_kept),
        ]);
        record.push(json!(scree.thresholds.get(index).copied().map(round_value)));
        record[..column_count].into()
    });
    tables.add("scree", &headings[..column_count], records);
}

/// The table of eigenvalues in the page.
pub struct Eigenvalues {
    pub heading: String,
    /// The formatted eigenvalue, variance ratio and cumulative ratio of each component.
    pub rows: Vec<[String; 3]>,
}

impl Eigenvalues {
    /// Lists the components of `table`, then the later ones of `extension`.
    pub fn new(table: &EigenvalueTable, extension: Option<&Refit>, tables: &mut Tables) -> Self {
        let mut rows: Vec<[f64; 3]> = (0..table.eigenvalues.len().min(MAX_BARS))
            .map(|index| {
                [&table.eigenvalues, &table.variance_ratios, &table.cumulative_ratios]
                    .map(|it| it[index])
            })
            .collect();
        for ratio in extension.iter().flat_map(|refit| &refit.ratios).skip(rows.len()) {
            let (total, cumulative) = (rows[0][0] / rows[0][1], rows[rows.len() - 1][2]);
            rows.push([total * ratio, *ratio, cumulative + ratio]);
        }
        let records = rows.iter().zip(1..).map(|(row, number)| {
            let [eigenvalue, ratio, cumulative] = row.map(round_value);
            json!([format!("PC{number}"), eigenvalue, ratio, cumulative])
        });
        tables.add(
            "eigenvalues",
            ["component", "eigenvalue", "variance_ratio", "cumulative_ratio"],
            records,
        );
        let format_row = |&[eigenvalue, ratio, cumulative]: &[f64; 3]| {
            [
                format_significant(eigenvalue, 4),
                format_bounded_percent(ratio),
                format_bounded_percent(cumulative),
            ]
        };
        let mut heading = table.kind.to_string();
        heading[..1].make_ascii_uppercase();
        Self { heading, rows: rows.iter().take(MAX_LISTED_EIGENVALUES).map(format_row).collect() }
    }
}

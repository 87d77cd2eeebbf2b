//! The report of `kpca fit`.
//!
//! The model's statistics and the outlier ranking cover every row. Figures that need another fit
//! use a bounded sample, which the report states.

mod columns;
mod gamma;
mod outliers;
mod refit;
mod spectrum;

use askama::Template;
use kpca::internal::OutlierRanker;
use kpca::{Input, Kernel, PcaModel, Reduction, Result, Rotation};

use self::columns::{ColumnData, LoadingsRow};
use self::gamma::GammaSweep;
pub use self::outliers::MAX_LISTED_OUTLIERS;
use self::outliers::OutlierTable;
use self::refit::{Refit, ScaledRows};
use self::spectrum::Eigenvalues;
pub use self::spectrum::fit_scree;
use super::explorer::{Explorer, View};
use super::page::{self, Bar, PageLayout, Provenance, ResponsiveFigure, Tables};
use crate::format::{format_bounded_percent, format_count, format_integer, format_method};
use crate::interpretation::Interpretation;
use crate::plot::coloring::Coloring;
use crate::plot::legend::Legend;
use crate::plot::sample::{
    MAX_EXTRA_POINTS, MAX_PLOTTED_COMPONENTS, Point, WeightedPoints, sort_points,
};
use crate::plot::scatter::{Scatter, format_axis_titles};
use crate::plot::{Arrows, Loadings, LoadingsPlot, ScatterSample, ScorePlot, Scree};

/// Maximum sample size. A refit of this size takes a fraction of a second.
const MAX_SAMPLE_ROWS: usize = 5_000;

/// Maximum number of values in the sample, which limits the sample size of a wide table.
const MAX_SAMPLE_VALUES: usize = 4_000_000;

/// Minimum sample size, regardless of the column count.
const MIN_SAMPLE_ROWS: usize = 500;

/// Rows over which the gradients of a kernel model are averaged.
const GRADIENT_ROWS: usize = 1_000;

/// Returns the size of the priority sample, for `column_count` analyzed columns.
pub fn get_sample_row_count(column_count: usize) -> usize {
    (MAX_SAMPLE_VALUES / column_count.max(1)).clamp(MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
}

/// Returns the maximum number of rows whose values a report keeps, for `column_count` analyzed
/// columns.
pub fn get_max_point_count(column_count: usize) -> usize {
    get_sample_row_count(column_count) + MAX_EXTRA_POINTS
}

pub struct FitPage<'a> {
    pub model: &'a Reduction,
    pub interpretation: &'a Interpretation,
    pub loadings: &'a Loadings,
    /// A sample of the rows, with their input values.
    pub sample: &'a ScatterSample,
    pub ranker: &'a OutlierRanker<Point>,
    /// The indices of the components that the plots start with.
    pub axes: [usize; 2],
}

#[derive(Template)]
#[template(path = "fit.html")]
struct Page<'a> {
    layout: PageLayout,
    is_kernel: bool,
    rotation: Option<Rotation>,
    kept_count: usize,
    explained_percent: String,
    top_column_names: String,
    legend: &'a Legend,
    explorer: Explorer<'a>,
    /// The menu entries for the coordinates of the first view, and the two that are selected.
    choices: Vec<String>,
    axes: [usize; 2],
    /// The scatter plot for viewers without JavaScript.
    static_plot: String,
    sampling_note: Option<String>,
    biplot: Option<Biplot>,
    column_data: ColumnData,
    loadings: &'a Loadings,
    loadings_rows: Vec<LoadingsRow>,
    curves: Option<(ResponsiveFigure, Legend)>,
    scree: Option<(Scree, String)>,
    eigenvalues: Eigenvalues,
    importances: Vec<Bar>,
    importance_sample_size: Option<String>,
    outliers: OutlierTable,
    sweep: GammaSweep,
}

struct Biplot {
    legend: Legend,
    circle_legend: Legend,
    /// The biplot and the correlation circle for viewers without JavaScript.
    static_plots: [String; 2],
}

impl FitPage<'_> {
    pub fn render(&self, provenance: &Provenance) -> Result<String> {
        let Self { model, sample, loadings, interpretation, .. } = *self;
        let outliers = self.ranker.iter_outliers().map(|(_, point)| point);
        let points = sort_points(sample.collect_points().into_iter().chain(outliers));
        let scatter = Scatter::new(points, Coloring::new(sample.labels()));
        let rows = ScaledRows::new(model, &sample.get_priority_sample(usize::MAX))?;
        let refit = Refit::extend(model, &rows)?;
        let rotation = model.as_linear().and_then(PcaModel::rotation);
        // Later components are listed with the model's only if they continue its sequence.
        let extension =
            refit.as_ref().filter(|_| refit::is_same_fit(model, sample) && rotation.is_none());
        let (views, choices) = self.create_views(&scatter, &rows, extension)?;

        let (ratios, mut tables) = (model.explained_variance_ratio(), Tables::default());
        let titles = format_axis_titles(&ratios);
        let scree = ratios.iter().all(|ratio| !ratio.is_nan()).then(|| {
            let scree = spectrum::create_scree(model, sample, refit.as_ref());
            spectrum::add_scree_table(&mut tables, &scree);
            let description = "The variance explained by each component";
            let svg = page::render_svg((460.0, 350.0), description, |canvas, area| {
                scree.draw(canvas, area)
            });
            (scree, svg)
        });
        let eigenvalues = Eigenvalues::new(&interpretation.eigenvalues, extension, &mut tables);
        let gradient_sample = sample.get_priority_sample(GRADIENT_ROWS);
        let column_data = ColumnData::new(
            loadings,
            &interpretation.effects.contributions,
            &model.explained_variance(),
            extension.zip(Some(&ScaledRows::new(model, &gradient_sample)?)),
        )?;
        let columns = &interpretation.column_names;
        let importances = Bar::from_largest(columns, &self.compute_importances(&gradient_sample)?);
        tables.add("column-importance", ["column", "importance"], Bar::iter_records(&importances));
        let outliers = OutlierTable::new(self.ranker, columns, &mut tables);
        let sweep = GammaSweep::new(model, sample, &mut tables)?;

        let cumulative_ratio = interpretation.eigenvalues.cumulative_ratios.last();
        let explained_percent = format_bounded_percent(cumulative_ratio.copied().unwrap_or(0.0));
        let metrics = [
            ("rows", format_integer(sample.row_count())),
            ("columns used", format_integer(columns.len())),
            ("components kept", format_integer(ratios.len())),
            ("of the variance explained", explained_percent.clone()),
        ];
        let (kind, is_kernel) =
            (format!("{} report", format_method(model)), model.as_linear().is_none());
        Ok(page::render(&Page {
            layout: PageLayout::new(&kind, provenance, metrics, tables),
            is_kernel,
            rotation,
            kept_count: ratios.len(),
            explained_percent,
            top_column_names: Bar::format_dominant_names(&importances),
            legend: &scatter.coloring.legend,
            explorer: Explorer::new(&scatter, sample.row_count(), views),
            axes: if self.axes.iter().all(|&axis| axis < choices.len()) {
                self.axes
            } else {
                [0, 1]
            },
            choices,
            static_plot: page::render_static_plot("The scores of the rows", |canvas, area| {
                ScorePlot::new(sample, &titles).draw(canvas, area);
            }),
            sampling_note: scatter.describe_sampling(sample),
            biplot: (ratios.len() > 1).then(|| self.create_biplot(&titles)),
            column_data,
            loadings,
            loadings_rows: columns::list_loadings(loadings),
            curves: self.render_curves(&titles),
            scree,
            eigenvalues,
            importances,
            importance_sample_size: (is_kernel
                && gradient_sample.points.len() < sample.row_count())
            .then(|| format_count(gradient_sample.points.len(), "row")),
            outliers,
            sweep,
        }))
    }

    /// Returns the scores of the model, and of linear PCA on `rows` if it has a kernel, with the menu
    /// entries of the former.
    fn create_views(
        &self,
        scatter: &Scatter,
        rows: &ScaledRows,
        extension: Option<&Refit>,
    ) -> Result<(Vec<View>, Vec<String>)> {
        let (model, points) = (self.model, &scatter.points);
        let plotted_rows = refit::scale_values(model, points)?;
        let (kept_count, mut ratios) = (model.components(), model.explained_variance_ratio());
        ratios.extend(extension.iter().flat_map(|refit| &refit.ratios).skip(kept_count));
        let later_scores =
            extension.map(|refit| refit.model.transform(&plotted_rows)).transpose()?;
        let coordinates =
            scatter.compute_coordinates(&format_axis_titles(&ratios), |index, component| {
                match &later_scores {
                    Some(scores) if component >= kept_count => scores[(index, component)],
                    _ => points[index].scores[component],
                }
            });
        let choices = (1..=coordinates.len()).map(|number| match number {
            number if number <= kept_count => format!("PC{number}"),
            number if number <= ratios.len() => format!("PC{number} (not kept)"),
            _ => "Random offset".into(),
        });
        let choices = choices.collect();
        let mut views = vec![View::new(&format_method(model), coordinates)];
        if model.as_linear().is_none() {
            let linear = Refit::new(model, Kernel::linear(), rows)?;
            let mut scores = linear.model.transform(&plotted_rows)?;
            refit::align_signs(&mut scores, points);
            let score = |index, component| scores[(index, component)];
            let coordinates =
                scatter.compute_coordinates(&format_axis_titles(&linear.ratios), score);
            views.push(View::new("Linear PCA, for comparison", coordinates));
        }
        Ok((views, choices))
    }

    fn create_biplot(&self, titles: &[String]) -> Biplot {
        let loadings = self.loadings;
        let [arrows, correlations] = [&loadings.arrows, &loadings.correlations]
            .map(|values| Arrows::new(loadings, values, [0, 1]));
        let mut biplot = ScorePlot::new(self.sample, titles);
        biplot.add_arrows(arrows, loadings);
        Biplot {
            static_plots: [
                page::render_static_plot("The biplot", |canvas, area| biplot.draw(canvas, area)),
                page::render_static_plot("The correlation circle", |canvas, area| {
                    correlations.draw_circle(canvas, area, [&titles[0], &titles[1]]);
                }),
            ],
            legend: biplot.legend,
            circle_legend: correlations.create_circle_legend(),
        }
    }

    fn render_curves(&self, titles: &[String]) -> Option<(ResponsiveFigure, Legend)> {
        let components = (0..titles.len().min(MAX_PLOTTED_COMPONENTS)).collect();
        let plot = LoadingsPlot { loadings: self.loadings, components, titles };
        let description = "The loadings of each component, against the columns";
        let draw = |canvas: &mut _, area| plot.draw_curves(canvas, area);
        plot.has_curves().then(|| (ResponsiveFigure::new(description, draw), plot.create_legend()))
    }

    fn compute_importances(&self, sample: &WeightedPoints) -> Result<Vec<f64>> {
        let values = refit::gather_values(&sample.points);
        self.model.feature_importances(values.weighted(&sample.weights)?)
    }
}

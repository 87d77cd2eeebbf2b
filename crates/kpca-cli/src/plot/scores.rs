//! The plot of the scores, optionally with row names, group ellipses and the arrows of a biplot.

use kpca::internal::round_significant;
use kpca::{Ellipse, Input, Matrix};

use super::arrows::Arrows;
use super::axis::Axis;
use super::canvas::{Canvas, Rect};
use super::coloring::Coloring;
use super::figure::Figure;
use super::label_placer::LabelPlacer;
use super::legend::Legend;
use super::loadings::Loadings;
use super::panel::Panel;
use super::sample::{ScatterSample, WeightedPoints};
use super::scatter::{Coordinate, SCATTER_SIZE, Scatter, compute_positions};
use crate::format::format_significant;

/// The length of the longest arrow, as a fraction of the farthest point's distance from the origin.
const ARROW_LENGTH_FRACTION: f64 = 0.8;

const ELLIPSE_OPACITY: f64 = 0.08;

pub struct ScorePlot<'a> {
    sample: &'a ScatterSample,
    scatter: Scatter<'a>,
    coordinates: Vec<Coordinate>,
    draws_names: bool,
    /// The style index and the outline of each ellipse.
    ellipses: Vec<(usize, Vec<[f64; 2]>)>,
    /// The arrows, and the factor from their units to those of the scores.
    arrows: Option<(Arrows, f64)>,
    pub legend: Legend,
    subtitle: String,
}

impl<'a> ScorePlot<'a> {
    /// Plots the first two scores of each point, whose axes have these `titles`, or strips if there
    /// is one title.
    pub fn new(sample: &'a ScatterSample, titles: &[String]) -> Self {
        let scatter = Scatter::new(sample.collect_points(), Coloring::new(sample.labels()));
        Self {
            sample,
            coordinates: scatter.compute_score_coordinates(titles),
            draws_names: scatter.should_draw_names(),
            ellipses: Vec::new(),
            arrows: None,
            legend: scatter.coloring.legend.clone(),
            subtitle: scatter.describe_row_count(sample),
            scatter,
        }
    }

    pub fn set_draws_names(&mut self, draws_names: bool) {
        self.draws_names = draws_names;
    }

    /// Adds the ellipse that holds the fraction `level` of each group, or of all rows if they have no
    /// groups.
    pub fn add_ellipses(&mut self, level: f64) -> kpca::Result<()> {
        let coloring = &self.scatter.coloring;
        let fallback_style = coloring.styles.len() - 1;
        let has_groups = fallback_style > 0 && !coloring.is_continuous();
        let mut groups = vec![Vec::new(); coloring.styles.len()];
        let WeightedPoints { points, weights } = self.sample.collect_unbiased_points();
        for (point, weight) in points.into_iter().zip(weights) {
            let style =
                if has_groups { coloring.get_style_index(&point.label) } else { fallback_style };
            groups[style].push((point, weight));
        }
        // Blank and pooled labels are not a group.
        groups.truncate(groups.len() - usize::from(has_groups));
        for (style, points) in groups.into_iter().enumerate() {
            let scores = Matrix::from_fn(points.len(), 2, |row, axis| points[row].0.scores[axis]);
            let weights: Vec<f64> = points.iter().map(|(_, weight)| *weight).collect();
            let ellipse = Ellipse::fit(scores.weighted(&weights)?, level)?;
            self.ellipses.extend(ellipse.map(|ellipse| (style, ellipse.compute_outline())));
        }
        let rows = if has_groups { "each group" } else { "the rows" };
        let percent = format_significant(100.0 * level, 6);
        self.subtitle += &format!("; ellipses hold {percent}% of {rows}");
        Ok(())
    }

    /// Makes the plot a biplot, with `arrows` from `loadings`.
    pub fn add_arrows(&mut self, arrows: Arrows, loadings: &Loadings) {
        let get_length = |[x, y]: [f64; 2]| x.hypot(y);
        let max_distance = self.iter_points().map(get_length).fold(0.0, f64::max);
        let max_length =
            arrows.iter_tips().map(get_length).fold(loadings.min_reference_length, f64::max);
        let factor = round_significant(ARROW_LENGTH_FRACTION * max_distance / max_length, 1);
        let factor = if factor.is_normal() { factor } else { 1.0 };
        let label = format!("{} × {}", loadings.quantity, format_significant(factor, 1));
        self.legend.entries.extend(arrows.create_entries(&label));
        self.subtitle += &format!("; {}", arrows.describe_count());
        self.arrows = Some((arrows, factor));
    }

    fn iter_points(&self) -> impl Iterator<Item = [f64; 2]> {
        let values = self.coordinates[0].values.iter().zip(&self.coordinates[1].values);
        values.map(|(&x, &y)| [x, y])
    }

    fn create_axes(&self, area: Rect) -> [Axis; 2] {
        let axes = [0, 1].map(|index| &self.coordinates[index].axis);
        let outlines = self.ellipses.iter().flat_map(|(_, outline)| outline).copied();
        let mut points: Vec<_> = self.iter_points().chain(outlines).collect();
        match &self.arrows {
            // Equal scales preserve the angles between the arrows.
            Some((arrows, factor)) => {
                points.extend(
                    arrows.iter_tips().chain([[0.0; 2]]).map(|tip| tip.map(|it| factor * it)),
                );
                let titles = axes.map(|axis| axis.title.as_str());
                Panel::create_isometric_axes(area, titles, &points)
            }
            None if self.ellipses.is_empty() => axes.map(Axis::clone),
            None => [0, 1]
                .map(|index| Axis::linear(&axes[index].title, points.iter().map(|it| it[index]))),
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let [x, y] = self.create_axes(area);
        let panel = Panel::draw(canvas, area, &x, &y);
        for (style, outline) in &self.ellipses {
            let corners: Vec<_> = outline.iter().map(|&[x, y]| panel.to_pixels(x, y)).collect();
            canvas.fill_polygon(
                &corners,
                &self.scatter.coloring.styles[*style].color,
                ELLIPSE_OPACITY,
            );
        }
        self.scatter.draw(canvas, &panel, &self.coordinates);
        let mut placer = LabelPlacer::new(&panel);
        if self.draws_names {
            let positions = compute_positions(&panel, &self.coordinates);
            positions.into_iter().for_each(|position| placer.reserve_marker(position));
        }
        if let Some((arrows, factor)) = &self.arrows {
            arrows.draw(canvas, &panel, *factor, &mut placer);
        }
        if self.draws_names {
            self.scatter.draw_names(canvas, &panel, &self.coordinates, &mut placer);
        }
    }

    pub fn plot(&self, title: &str) -> Figure {
        let draw = |canvas: &mut Canvas, area| self.draw(canvas, area);
        Figure::compose(title, &self.subtitle, &self.legend, SCATTER_SIZE, draw)
    }
}

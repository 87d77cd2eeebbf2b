//! The points of a scatter plot, styled by label.

use kpca::internal::{draw_priority, find_largest_indices};
use serde::Serialize;

use super::axis::Axis;
use super::canvas::{Canvas, Font, Position, Rect};
use super::coloring::Coloring;
use super::label_placer::LabelPlacer;
use super::panel::{Panel, SMALL_FONT};
use super::sample::{MAX_PLOTTED_COMPONENTS, Point, ScatterSample};
use super::text;
use crate::format::{format_bounded_percent, format_count, format_integer};

/// The seeds of the drawing order and of the jitter, which are independent of the sample's.
const ORDER_SEED: u64 = 1;
const JITTER_SEED: u64 = 2;

/// The size in pixels of a standalone scatter plot.
pub(super) const SCATTER_SIZE: (f64, f64) = (680.0, 520.0);

/// Maximum point count at which row names are drawn by default.
const MAX_NAMED_POINTS: usize = 60;

/// Maximum number of row names that are drawn. More do not fit in a plot.
const MAX_DRAWN_NAMES: usize = 300;

/// A group with a smaller fraction of the points is drawn last, so that it is not covered.
const RARE_GROUP_FRACTION: f64 = 0.02;

/// Formats the axis title of each component, given their variance `ratios`.
pub fn format_axis_titles(ratios: &[f64]) -> Vec<String> {
    let format_title = |(&ratio, number): (&f64, usize)| match ratio.is_nan() {
        true => format!("PC{number}"),
        false => format!("PC{number} ({} of variance)", format_bounded_percent(ratio)),
    };
    ratios.iter().zip(1..).map(format_title).collect()
}

/// Returns the pixel position of each point, at the first two of `coordinates`.
pub fn compute_positions(panel: &Panel, coordinates: &[Coordinate]) -> Vec<Position> {
    let values = coordinates[0].values.iter().zip(&coordinates[1].values);
    values.map(|(&x, &y)| panel.to_pixels(x, y)).collect()
}

/// An axis and each point's value on it.
#[derive(Clone, Serialize)]
pub struct Coordinate {
    pub axis: Axis,
    pub values: Vec<f64>,
}

pub struct Scatter<'a> {
    /// The points, in drawing order.
    pub points: Vec<&'a Point>,
    /// Each point's index into the styles of `coloring`.
    pub styles: Vec<usize>,
    pub coloring: Coloring<'a>,
}

impl<'a> Scatter<'a> {
    pub fn new(points: Vec<&'a Point>, coloring: Coloring<'a>) -> Self {
        let mut styled: Vec<(&Point, usize)> = (points.into_iter())
            .map(|point| (point, coloring.get_style_index(&point.label)))
            .collect();
        let mut sizes = vec![0.0; coloring.styles.len()];
        for &(_, style) in &styled {
            sizes[style] += 1.0;
        }
        // Points with the fallback style are drawn first. The others are shuffled, so that the last
        // group in the table does not cover the first.
        let rare = RARE_GROUP_FRACTION * styled.len() as f64;
        styled.sort_by_key(|&(point, style)| {
            let colored = style + 1 < sizes.len();
            let on_top = sizes[style] < rare && !coloring.is_continuous();
            (colored, on_top, draw_uniform(point.index, ORDER_SEED).to_bits())
        });
        let (points, styles) = styled.into_iter().unzip();
        Self { points, styles, coloring }
    }

    /// Computes at least two coordinates from the scores stored in the points.
    pub fn compute_score_coordinates(&self, titles: &[String]) -> Vec<Coordinate> {
        self.compute_coordinates(titles, |index, component| self.points[index].scores[component])
    }

    /// Computes at least two coordinates from `score(point_index, component)`, which has a component for
    /// each of the axis `titles`.
    pub fn compute_coordinates(
        &self,
        titles: &[String],
        score: impl Fn(usize, usize) -> f64,
    ) -> Vec<Coordinate> {
        let mut coordinates: Vec<Coordinate> =
            (titles.iter().take(MAX_PLOTTED_COMPONENTS).enumerate())
                .map(|(component, title)| {
                    let values: Vec<f64> =
                        (0..self.points.len()).map(|index| score(index, component)).collect();
                    let axis = Axis::linear(title, values.iter().copied());
                    Coordinate { axis, values }
                })
                .collect();
        while coordinates.len() < 2 {
            coordinates.push(self.compute_jitter());
        }
        coordinates
    }

    /// Computes a substitute for a missing component: one horizontal strip per group, with jitter.
    fn compute_jitter(&self) -> Coordinate {
        /// Height of the jitter, as a fraction of a strip.
        const JITTER_HEIGHT: f64 = 0.7;
        let strip = |style: usize| if self.coloring.is_continuous() { 0 } else { style } as f64;
        let values = (self.points.iter().zip(&self.styles))
            .map(|(point, &style)| {
                JITTER_HEIGHT * (draw_uniform(point.index, JITTER_SEED) - 0.5) - strip(style)
            })
            .collect();
        let last = strip(self.styles.iter().copied().max().unwrap_or(0));
        let axis = Axis::from_range("random offset, to separate the points", -last - 0.5, 0.5);
        Coordinate { axis, values }
    }

    /// Returns the marker radius and opacity, which both decrease with the point count.
    pub fn get_radius_and_opacity(&self) -> (f64, f64) {
        let log_count = (self.points.len().max(1) as f64).log10();
        let radius = (6.2 - 1.1 * log_count).clamp(1.7, 4.2);
        let opacity = (1.25 - 0.17 * log_count).clamp(0.55, 0.9);
        (radius, opacity)
    }

    /// Draws the points at the first two of `coordinates`.
    pub fn draw(&self, canvas: &mut Canvas, panel: &Panel, coordinates: &[Coordinate]) {
        /// Markers are scaled down in a panel narrower than this many pixels.
        const FULL_SCALE_WIDTH: f64 = 380.0;
        let (radius, opacity) = self.get_radius_and_opacity();
        let styles = self.styles.iter().map(|&style| &self.coloring.styles[style]);
        let markers = compute_positions(panel, coordinates).into_iter().zip(styles);
        let scale = (panel.plot_area.width() / FULL_SCALE_WIDTH).min(1.0);
        canvas.draw_markers(markers, radius * scale, opacity);
    }

    /// Draws each row's name, or else its number. The rows farthest from the center of the panel take
    /// precedence.
    pub fn draw_names(
        &self,
        canvas: &mut Canvas,
        panel: &Panel,
        coordinates: &[Coordinate],
        placer: &mut LabelPlacer,
    ) {
        let positions = compute_positions(panel, coordinates);
        let center = panel.fractions_to_pixels(0.5, 0.5);
        let distances = positions.iter().map(|(x, y)| (x - center.0).hypot(y - center.1));
        let indices = find_largest_indices(distances, MAX_DRAWN_NAMES);
        let names: Vec<String> = (indices.iter().map(|&index| self.points[index]))
            .map(|point| point.name.clone().unwrap_or_else(|| point.number.to_string()))
            .collect();
        let font = Font { size: 10.0, ..SMALL_FONT };
        for (index, name) in
            indices.iter().zip(text::abbreviate(&names, text::MAX_PLOT_LABEL_WIDTH))
        {
            placer.draw_label(canvas, positions[*index], (1.0, -1.0), &name, font);
        }
    }

    /// Returns whether the rows have names, and are few enough for all of them to be drawn.
    pub fn should_draw_names(&self) -> bool {
        self.points.len() <= MAX_NAMED_POINTS
            && self.points.iter().any(|point| point.name.is_some())
    }

    /// Renders the points as a small SVG without ticks or titles.
    pub fn render_thumbnail(&self, coordinates: &[Coordinate], description: &str) -> String {
        let mut canvas = Canvas::new(280.0, 220.0, description);
        let panel = Panel {
            plot_area: Rect::new((0.5, 0.5), 279.0, 219.0),
            x: &coordinates[0].axis,
            y: &coordinates[1].axis,
        };
        panel.draw_frame(&mut canvas);
        self.draw(&mut canvas, &panel, coordinates);
        canvas.finish()
    }

    /// Describes how many of the table's rows are drawn.
    pub fn describe_row_count(&self, sample: &ScatterSample) -> String {
        (self.describe_sampling(sample)).unwrap_or_else(|| format_count(sample.row_count(), "row"))
    }

    /// Describes the sampling, or returns `None` if all rows are drawn.
    pub fn describe_sampling(&self, sample: &ScatterSample) -> Option<String> {
        let (drawn, rows) = (format_integer(self.points.len()), format_integer(sample.row_count()));
        let kind = if sample.is_weighted() { "weighted" } else { "uniform" };
        (self.points.len() < sample.row_count())
            .then(|| format!("{drawn} of {rows} rows (a {kind} sample, plus the most extreme)"))
    }
}

/// Returns a uniform number in (0, 1] that depends only on `index` and `seed`.
pub(super) fn draw_uniform(index: usize, seed: u64) -> f64 {
    draw_priority(1.0, seed, index as u64).recip()
}

//! The rows of a scatter plot: all rows of a small table, or a bounded subset of a large one.
//!
//! The subset is a priority sample (Duffield, Lund and Thorup 2007), which selects rows in proportion
//! to their weights, and so uniformly if they have none. It shows the distribution but omits outliers
//! and rare labels, so the extreme rows of each component and a sample of each label are kept too.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use kpca::internal::{TopK, draw_priority};

use super::coloring::{LabelCounts, MAX_GROUPS};
use super::text;

/// Default size of the priority sample. Additional points would only overlap.
const SAMPLE_ROWS: usize = 10_000;

/// Maximum number of components that are plotted.
pub const MAX_PLOTTED_COMPONENTS: usize = 10;

/// Number of rows kept at each end of each component.
const EXTREME_ROWS: usize = 20;

/// Number of rows kept for each label, so that rare labels are visible.
const ROWS_PER_LABEL: usize = 10;

/// Maximum number of points kept in addition to the priority sample.
pub const MAX_EXTRA_POINTS: usize =
    2 * MAX_PLOTTED_COMPONENTS * EXTREME_ROWS + MAX_GROUPS * ROWS_PER_LABEL;

/// Maximum number of marked rows that are kept.
const MAX_MARKED_ROWS: usize = 5_000;

/// The number, name and label of a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowTag<'a> {
    /// The row number in the input file.
    pub number: usize,
    pub name: Option<&'a str>,
    /// The value to color by. A number is written with a decimal point.
    pub label: Option<&'a str>,
}

pub struct Point {
    /// The zero-based index among the analyzed rows.
    pub index: usize,
    pub number: usize,
    pub name: Option<String>,
    pub label: String,
    pub scores: Vec<f64>,
    /// The row's input values, or empty if the caller passed none.
    pub values: Vec<f64>,
    /// The row's weight in the fit.
    pub weight: f64,
}

impl Point {
    pub fn new(index: usize, tag: RowTag, scores: &[f64], (values, weight): (&[f64], f64)) -> Self {
        Self {
            index,
            number: tag.number,
            name: tag.name.map(text::limit_name),
            label: tag.label.unwrap_or_default().into(),
            scores: scores[..scores.len().min(MAX_PLOTTED_COMPONENTS)].to_vec(),
            values: values.to_vec(),
            weight,
        }
    }
}

/// Points in table order, and the weights with which sums over them estimate sums over the table, up
/// to a common factor.
pub struct WeightedPoints<'a> {
    pub points: Vec<&'a Point>,
    pub weights: Vec<f64>,
}

/// The rows with the largest priorities, and the next one, whose priority is the threshold.
struct PrioritySample {
    capacity: usize,
    points: TopK<Rc<Point>>,
}

impl PrioritySample {
    fn new(capacity: usize) -> Self {
        Self { capacity, points: TopK::new(capacity + 1) }
    }

    /// Returns at most `row_count` rows, and the largest priority of the other rows, or 0.
    fn select(&self, row_count: usize) -> (Vec<&Point>, f64) {
        let mut entries = self.points.iter_sorted();
        let points = entries.by_ref().take(row_count.min(self.capacity));
        let points = points.map(|(_, point)| point.as_ref()).collect();
        (points, entries.next().map_or(0.0, |(priority, _)| priority.max(0.0)))
    }
}

pub struct ScatterSample {
    row_count: usize,
    component_count: usize,
    is_weighted: bool,
    overall: PrioritySample,
    /// The highest and the lowest rows on each component.
    extremes: Vec<[TopK<Rc<Point>>; 2]>,
    /// A sample of each of the first `MAX_GROUPS` labels.
    by_label: BTreeMap<String, PrioritySample>,
    marked: Vec<Point>,
    marked_count: usize,
    labels: Option<LabelCounts>,
}

impl ScatterSample {
    /// `label_column` names the column that colors the points, if any does.
    pub fn new(label_column: Option<&str>) -> Self {
        Self::with_sample_size(SAMPLE_ROWS, label_column)
    }

    pub(crate) fn with_sample_size(row_count: usize, label_column: Option<&str>) -> Self {
        Self {
            row_count: 0,
            component_count: 0,
            is_weighted: false,
            overall: PrioritySample::new(row_count),
            extremes: (0..MAX_PLOTTED_COMPONENTS)
                .map(|_| [(); 2].map(|()| TopK::new(EXTREME_ROWS)))
                .collect(),
            by_label: BTreeMap::new(),
            marked: Vec::new(),
            marked_count: 0,
            labels: label_column.map(LabelCounts::new),
        }
    }

    /// Adds the next row. All rows must have the same number of scores.
    pub fn push(&mut self, tag: RowTag, scores: &[f64]) {
        self.push_with_values(tag, scores, (&[], 1.0));
    }

    /// Adds the next row, which is drawn and marked unless `MAX_MARKED_ROWS` precede it.
    pub fn push_marked(&mut self, tag: RowTag, scores: &[f64]) {
        if self.marked.len() < MAX_MARKED_ROWS {
            self.marked.push(Point::new(self.row_count, tag, scores, (&[], 1.0)));
        }
        self.marked_count += 1;
        self.push(tag, scores);
    }

    /// Adds the next row, with its `input`: its values and its weight.
    pub(crate) fn push_with_values(&mut self, tag: RowTag, scores: &[f64], input: (&[f64], f64)) {
        let index = self.row_count;
        self.row_count += 1;
        self.component_count = scores.len();
        self.is_weighted |= input.1 != 1.0;
        let point = LazyCell::new(|| Rc::new(Point::new(index, tag, scores, input)));
        let clone_point = || Rc::clone(&point);

        // A row of weight 0 has a negative priority, so it is sampled only if all other rows are.
        let weight = if input.1 > 0.0 { input.1 } else { -1.0 };
        let priority = draw_priority(weight, 0, index as u64).min(f64::MAX);
        self.overall.points.push(priority, clone_point);
        for ([highest, lowest], &score) in self.extremes.iter_mut().zip(scores) {
            highest.push(score, clone_point);
            lowest.push(-score, clone_point);
        }
        if let Some(labels) = &mut self.labels {
            let label = tag.label.unwrap_or_default();
            if labels.add(label) == 1 && self.by_label.len() < MAX_GROUPS {
                self.by_label.insert(label.into(), PrioritySample::new(ROWS_PER_LABEL));
            }
            if let Some(sample) = self.by_label.get_mut(label) {
                sample.points.push(priority, clone_point);
            }
        }
    }

    pub(crate) fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns whether any row's weight is not 1.
    pub(crate) fn is_weighted(&self) -> bool {
        self.is_weighted
    }

    pub(crate) fn component_count(&self) -> usize {
        self.component_count
    }

    /// Returns the number of marked rows, whether they are kept or not.
    pub(crate) fn marked_count(&self) -> usize {
        self.marked_count
    }

    pub(crate) fn is_marked(&self, point: &Point) -> bool {
        self.marked.binary_search_by_key(&point.index, |marked| marked.index).is_ok()
    }

    pub(crate) fn labels(&self) -> Option<&LabelCounts> {
        self.labels.as_ref()
    }

    /// Returns a priority sample of at most `row_count` rows.
    pub(crate) fn get_priority_sample(&self, row_count: usize) -> WeightedPoints<'_> {
        let (points, threshold) = self.overall.select(row_count);
        let points = sort_points(points);
        // The threshold is the unit, so that unweighted rows keep the weight 1.
        let unit = if threshold > 0.0 { threshold } else { 1.0 };
        let weights = points.iter().map(|point| point.weight.max(threshold) / unit).collect();
        WeightedPoints { points, weights }
    }

    /// Returns the kept rows that were not selected by their scores.
    pub(crate) fn collect_unbiased_points(&self) -> WeightedPoints<'_> {
        let (mut points, overall_threshold) = self.overall.select(usize::MAX);
        let mut thresholds = BTreeMap::new();
        for (label, sample) in &self.by_label {
            let (label_points, threshold) = sample.select(usize::MAX);
            points.extend(label_points);
            thresholds.insert(label, threshold.min(overall_threshold));
        }
        let points = sort_points(points);
        let get_weight = |point: &&Point| {
            point.weight.max(*thresholds.get(&point.label).unwrap_or(&overall_threshold))
        };
        WeightedPoints { weights: points.iter().map(get_weight).collect(), points }
    }

    /// Returns all kept rows, in table order.
    pub(crate) fn collect_points(&self) -> Vec<&Point> {
        let extremes = self.extremes.iter().flatten().flat_map(TopK::iter_items).map(Rc::as_ref);
        sort_points(extremes.chain(&self.marked).chain(self.collect_unbiased_points().points))
    }
}

/// Returns the distinct `points` in table order.
pub fn sort_points<'a>(points: impl IntoIterator<Item = &'a Point>) -> Vec<&'a Point> {
    let mut points: Vec<&Point> = points.into_iter().collect();
    points.sort_by_key(|point| point.index);
    points.dedup_by_key(|point| point.index);
    points
}

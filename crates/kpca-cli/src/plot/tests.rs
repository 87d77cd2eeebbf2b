use std::collections::HashSet;
use std::path::Path;

use proptest::prelude::*;
use resvg::tiny_skia::Pixmap;
use resvg::usvg::roxmltree::Document;
use unicode_width::UnicodeWidthStr;

use super::axis::Axis;
use super::coloring::Coloring;
use super::palette::{MarkerStyle, VERMILLION};
use super::scatter::draw_uniform;
use super::*;

const LIMITS: Limits = Limits { spe: 2.0, t2: 5.0, t2_alarms: true };

fn create_sample(rows: usize, components: usize, label: impl Fn(usize) -> String) -> ScatterSample {
    let mut sample = ScatterSample::new(Some("kind"));
    for row in 0..rows {
        let scores: Vec<f64> = (0..components)
            .map(|component| draw_uniform(7 * row + component, rows as u64) - 0.5)
            .collect();
        push_row(&mut sample, row, &label(row), &scores);
    }
    sample
}

fn push_row(sample: &mut ScatterSample, row: usize, label: &str, scores: &[f64]) {
    let tag = RowTag { number: row + 1, name: None, label: Some(label) };
    sample.push(tag, scores);
}

fn plot_scores(sample: &ScatterSample, title: &str, ratios: &[f64]) -> Figure {
    let mut ratios = ratios.to_vec();
    ratios.resize(sample.component_count(), f64::NAN);
    ScorePlot::new(sample, &scatter::format_axis_titles(&ratios)).plot(title)
}

fn render_svg(figure: &Figure) -> String {
    String::from_utf8(figure.encode(Format::Svg).unwrap().bytes).unwrap()
}

/// Returns the text nodes of a figure's SVG.
fn extract_texts(figure: &Figure) -> Vec<String> {
    let svg = render_svg(figure);
    let document = Document::parse(&svg).unwrap();
    let nodes = document.descendants().filter(|node| node.is_text());
    nodes.map(|node| node.text().unwrap().into()).collect()
}

fn contains_text(figure: &Figure, text: &str) -> bool {
    extract_texts(figure).iter().any(|actual| actual == text)
}

#[test]
fn extension_determines_format() {
    assert_eq!(Format::from_path(Path::new("a.PNG")), Some(Format::Png));
    assert_eq!(Format::from_path(Path::new("a.svg")), Some(Format::Svg));
    assert_eq!(Format::from_path(Path::new("a.pdf")), None);
}

#[test]
fn markup_in_labels_is_escaped() {
    let labels = ["<script>x</script>", "a&b \"c\"", "=1+1", "红酒", "a\0\nb"];
    let sample = create_sample(20, 2, |row| labels[row % 5].into());
    let figure = plot_scores(&sample, "\"></svg>", &[0.5, 0.25]);
    for text in labels[..4].iter().chain(&["a  b", "\"></svg>"]) {
        assert!(contains_text(&figure, text), "{text}");
    }
    assert!(contains_text(&figure, "PC2 (25.0% of variance)"));
}

#[test]
fn sample_keeps_outlier_and_rare_label() {
    let mut sample =
        create_sample(100_000, 2, |row| ["rare", "common"][usize::from(row != 77)].into());
    push_row(&mut sample, 100_000, "common", &[0.0, -50.0]);
    let points = sample.collect_points();
    assert!(points.iter().any(|point| point.scores[1] == -50.0));
    assert!(points.iter().any(|point| point.label == "rare"));
    let first_half_count = points.iter().filter(|point| point.index < 50_000).count();
    assert!((4_800..5_300).contains(&first_half_count), "{first_half_count}");

    let figure = plot_scores(&sample, "", &[]);
    assert!(render_svg(&figure).len() < 1_000_000);
    assert!(contains_text(&figure, "100,000"), "the legend counts every row");
}

#[test]
fn numeric_labels_are_categorical_up_to_12_values() {
    let codes = create_sample(60, 2, |row| (row % 12).to_string());
    let coloring = Coloring::new(codes.labels());
    assert_eq!(["2", "10"].map(|code| coloring.get_style_index(code)), [2, 10]);

    let continuous = create_sample(60, 2, |row| format!("{row}.5").replace("7.5", ""));
    let coloring = Coloring::new(continuous.labels());
    assert!(coloring.is_continuous());
    let styles = ["0.5", "59.5", ""].map(|label| coloring.get_style_index(label));
    assert_eq!(styles, [0, 31, 32]);
}

#[test]
fn infrequent_labels_are_pooled() {
    let label = |row| if row % 3 == 0 { "z".into() } else { format!("id{row}") };
    let figure = plot_scores(&create_sample(300, 2, label), "", &[]);
    assert!(
        contains_text(&figure, "z")
            && contains_text(&figure, "(all others)")
            && contains_text(&figure, "191")
    );
}

#[test]
fn group_styles_are_distinct() {
    let styles: Vec<MarkerStyle> = (0..coloring::MAX_GROUPS).map(MarkerStyle::for_group).collect();
    assert!((0..styles.len()).all(|index| !styles[..index].contains(&styles[index])));
}

#[test]
fn degenerate_shapes_render_without_nan() {
    for (rows, components) in [(0, 2), (1, 1), (5, 0), (30, 1), (30, 40)] {
        let figure = plot_scores(&create_sample(rows, components, |row| row.to_string()), "t", &[]);
        assert!(contains_text(&figure, "t") && !render_svg(&figure).contains("NaN"));
    }
}

#[test]
fn png_renders_cjk_or_reports_missing_glyph() {
    let png = |label: &str| {
        let figure = plot_scores(&create_sample(3, 2, |_| label.into()), "", &[]);
        figure.encode(Format::Png).unwrap()
    };
    assert!(png("rosé").note.is_none());
    assert!(png("\u{10fffd}").note.unwrap().contains("No installed font"));
    // Two characters that no font has would give the same two boxes.
    let (red, white) = (png("红"), png("白"));
    assert_eq!(red.bytes == white.bytes, red.note.is_some());
}

#[test]
fn regions_have_class_colors() {
    let classes = ["right", "left"].map(String::from);
    let predict = |scores: &kpca::Matrix| {
        assert_eq!((scores.columns(), scores[(0, 2)]), (3, 0.0));
        let side = |row| usize::from(scores[(row, 0)] < 0.0);
        Ok((0..scores.rows()).map(side).collect())
    };
    let mut sample = ScatterSample::new(Some("side"));
    push_row(&mut sample, 0, "left", &[-1.0, -1.0, 5.0]);
    push_row(&mut sample, 1, "right", &[1.0, 1.0, 5.0]);
    let figure = plot_decision_regions(&sample, "", &[], &classes, &predict).unwrap();
    let pixmap = Pixmap::decode_png(&figure.encode(Format::Png).unwrap().bytes).unwrap();
    let [left, right] = [333, 1111].map(|x| pixmap.pixel(x, 555).unwrap());
    assert!(left.blue() > left.red() && right.red() > right.blue());
}

#[test]
fn decimation_preserves_single_spike() {
    let mut trace = Trace::new(LIMITS);
    for number in 1..=300_000 {
        let alarm = number == 123_457;
        trace.push(Observation {
            location: RowLocation { number, time: None },
            spe: if alarm { 90.0 } else { draw_uniform(number, 3) },
            t2: 1.0,
            leading_column: alarm.then_some(0),
            ..Observation::default()
        });
    }
    assert!(
        trace.select_rows(100).iter().any(|row| (row.location.number, row.spe) == (123_457, 90.0))
    );
    let figure = plot_control_chart(&trace, "");
    assert!(contains_text(&figure, "SPE (log scale)"));
    let svg = render_svg(&figure);
    // The one alarm, and the legend's entries for alarms and events.
    assert_eq!(svg.matches(VERMILLION).count(), 3);
    assert!(svg.len() < 200_000);
}

#[test]
fn sweep_subtitle_requires_best_candidate() {
    let candidate =
        |kernel, gamma, best| Candidate { kernel, gamma, components: 2, value: 0.5, best };
    let best = "Best, circled: rbf, gamma 0.25, 2 components";
    for scored in [true, false] {
        let candidates = [candidate("linear", None, false), candidate("rbf", Some(0.25), scored)];
        let figure = plot_sweep(&candidates, "", "accuracy");
        assert!(contains_text(&figure, "linear") && contains_text(&figure, "gamma"));
        assert_eq!(contains_text(&figure, best), scored);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn abbreviations_of_different_names_differ(
        names in prop::collection::hash_set("(a{30}|é{9}|红{20}|b|c){1,5}", 1..30),
        width in 12..50usize,
    ) {
        let names: Vec<String> = names.into_iter().collect();
        let abbreviations = text::abbreviate(&names, width);
        prop_assert_eq!(abbreviations.iter().collect::<HashSet<_>>().len(), names.len());
        for (name, abbreviation) in names.iter().zip(&abbreviations) {
            prop_assert!(abbreviation.width() <= width + " (30)".len());
            prop_assert!(name.width() > width || abbreviation == name);
        }
    }

    #[test]
    fn tick_positions_match_labels(low in -9.0..9.0, span in 0.01..9.0, power in -150..150) {
        let ends = [low, low + span].map(|end: f64| end * 10f64.powi(power));
        let axis = Axis::linear("", ends);
        prop_assert!((3..=9).contains(&axis.ticks.len()));
        for tick in &axis.ticks {
            let labeled_fraction = axis.to_fraction(tick.label.parse().unwrap());
            prop_assert!((labeled_fraction - tick.fraction).abs() < 1e-6);
        }
    }
}

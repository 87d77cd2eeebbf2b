//! The totals, the states and the lag history of a monitor's stream.

use kpca::{AlarmEvent, AlarmSummary, Input, Matrix, NoveltyDetector, NoveltyModel, Pca};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// Returns four independent, nearly Gaussian columns of variance 1.
fn make_normal_rows(row_count: usize, seed: u64) -> Matrix {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    Matrix::from_fn(row_count, 4, |_, _| (0..12).map(|_| random.random::<f64>() - 0.5).sum())
}

fn score_series(model: &NoveltyModel, x: &Matrix) -> (Vec<AlarmEvent>, AlarmSummary) {
    let mut stream = model.stream();
    let mut events = stream.push(x).unwrap().events;
    let (last_event, summary) = stream.finish();
    events.extend(last_event);
    (events, summary)
}

#[test]
fn summary_exceeds_chance_only_for_a_fault() {
    let model = NoveltyDetector::default().fit(make_normal_rows(500, 0)).unwrap();
    let normal = make_normal_rows(5000, 1);
    let (events, summary) = score_series(&model, &normal);
    assert!(events.is_empty() && !summary.exceeds_chance && summary.alarm_count > 10);
    assert_eq!(summary.isolated_alarm_count, summary.alarm_count);
    assert_eq!(summary.expected_alarm_count, 50.0);

    for length in [1, 20] {
        let mut faulty = normal.clone();
        (3000..3000 + length).for_each(|row| faulty[(row, 2)] += 12.0);
        let (events, summary) = score_series(&model, &faulty);
        let actual: Vec<_> = events.iter().map(|it| (it.start, it.end, it.alarm_count)).collect();
        assert_eq!(actual, [(3000, 2999 + length, length)]);
        assert!(summary.exceeds_chance);
        assert_eq!(summary.leading_columns[0], 2);
        assert_eq!(summary.isolated_alarm_count + length, summary.alarm_count);
    }

    // Alarms that are too far apart for an event still exceed chance by their count.
    let mut intermittent = normal;
    (0..5000).step_by(20).for_each(|row| intermittent[(row, 1)] = 4.5);
    let (events, summary) = score_series(&model, &intermittent);
    assert!(events.is_empty() && summary.exceeds_chance);
    assert_eq!(summary.leading_columns[0], 1);
}

#[test]
fn changed_state_is_an_event_that_leads_after_the_columns() {
    let model = NoveltyDetector::new(Pca::new().components(2)).fit(make_normal_rows(200, 0));
    let (model, rows) = (model.unwrap(), Matrix::<f64>::zeros(3, 4).unwrap());
    let mut stream = model.stream();
    assert!(stream.push_with_states(&rows, &[vec![true]]).is_err());
    let batch =
        stream.push_with_states(&rows, &[vec![false; 3], vec![false, true, false]]).unwrap();
    assert_eq!(batch.statistics.alarms(), [false, true, false]);
    assert_eq!(batch.alarms[0].contributions, [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(stream.pending_rows(), [1]);
    let (event, summary) = stream.finish();
    assert_eq!((event.unwrap().leading_columns, summary.leading_columns), (vec![5], vec![5]));
}

#[test]
fn skipped_row_is_a_missing_lag() {
    let detector = NoveltyDetector::new(Pca::new().components(3)).lags(2).impute_missing(true);
    let (model, mut rows) =
        (detector.fit(make_normal_rows(200, 0)).unwrap(), make_normal_rows(6, 1));
    rows.row_mut(2).fill(f64::NAN);
    let mut stream = model.stream();
    stream.transform(rows.as_rows().slice(0..2)).unwrap();
    stream.skip_row();
    let actual = stream.transform(rows.as_rows().slice(3..6)).unwrap();
    let expected = model.transform(&rows).unwrap();
    for (actual, expected) in actual.as_slice().iter().zip(&expected.as_slice()[9..]) {
        assert!((actual - expected).abs() < 1e-12, "{actual} != {expected}");
    }
}

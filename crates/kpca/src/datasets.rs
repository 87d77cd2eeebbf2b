//! Synthetic datasets whose classes linear PCA cannot separate.

use std::f64::consts::{PI, TAU};

use crate::data::Matrix;
use crate::error::{Error, Result};
use crate::random::Random;
use crate::runtime::Run;

/// A labeled dataset.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The data, with one sample per row.
    pub rows: Matrix,
    /// The class label of each row.
    pub labels: Vec<&'static str>,
}

/// Generates two concentric circles, of radius 1 (`outer`) and 0.2 (`inner`), with Gaussian noise
/// of standard deviation 0.1. The RBF kernel with gamma 2 separates them.
pub fn circles(rows: usize, seed: u64) -> Result<Sample> {
    generate_sample(rows, seed, 0.1, |row, position| {
        let (label, radius) = [("outer", 1.0), ("inner", 0.2)][row % 2];
        (label, [radius * (TAU * position).cos(), radius * (TAU * position).sin()])
    })
}

/// Generates two interleaving half circles, `upper` and `lower`, with Gaussian noise of standard
/// deviation 0.01. The RBF kernel with gamma 15 separates them.
pub fn moons(rows: usize, seed: u64) -> Result<Sample> {
    generate_sample(rows, seed, 0.01, |row, position| {
        let (sine, cosine) = (PI * position).sin_cos();
        [("upper", [cosine, sine]), ("lower", [1.0 - cosine, 0.5 - sine])][row % 2]
    })
}

/// Generates a three-dimensional Swiss roll, labeled `inner`, `middle` and `outer` by angle.
pub fn swiss_roll(rows: usize, seed: u64) -> Result<Sample> {
    let mut height_random = Random::new(!seed);
    generate_sample(rows, seed, 0.05, |_, position| {
        let angle = 1.5 * PI * (1.0 + 2.0 * position);
        (
            ["inner", "middle", "outer"][(3.0 * position) as usize],
            [angle * angle.cos(), 21.0 * height_random.uniform(), angle * angle.sin()],
        )
    })
}

/// Adds Gaussian noise to `get_point(row, position)`, where `position` is the curve parameter in
/// `[0, 1)`. Rows `2 i` and `2 i + 1` have the same `position`.
fn generate_sample<const COLUMNS: usize>(
    rows: usize,
    seed: u64,
    noise: f64,
    mut get_point: impl FnMut(usize, f64) -> (&'static str, [f64; COLUMNS]),
) -> Result<Sample> {
    if rows == 0 {
        return Err(Error::Empty { rows, columns: COLUMNS });
    }
    let bytes = rows.saturating_mul(size_of::<([f64; COLUMNS], &str)>());
    Run::current().check_budget("a sample of this size", bytes, "ask for fewer rows")?;
    let (mut sample, mut random) = (
        Sample { rows: Matrix::zeros(rows, COLUMNS)?, labels: Vec::with_capacity(rows) },
        Random::new(seed),
    );
    for row in 0..rows {
        let (label, center) = get_point(row, (row / 2) as f64 / rows.div_ceil(2) as f64);
        sample
            .rows
            .row_mut(row)
            .copy_from_slice(&center.map(|value| value + noise * random.normal()));
        sample.labels.push(label);
    }
    Ok(sample)
}

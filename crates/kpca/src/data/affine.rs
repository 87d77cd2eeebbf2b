use serde::{Deserialize, Serialize};

/// The per-column map `(x - shift) * factor`, which is applied in f64 while data is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Affine {
    pub shift: Vec<f64>,
    pub factor: Vec<f64>,
}

impl Affine {
    pub fn identity(columns: usize) -> Self {
        Self::from_shift(vec![0.0; columns])
    }

    pub fn from_shift(shift: Vec<f64>) -> Self {
        Self { factor: vec![1.0; shift.len()], shift }
    }

    /// Returns this map followed by a multiplication by `scale`.
    pub fn scaled(mut self, scale: f64) -> Self {
        self.factor.iter_mut().for_each(|factor| *factor *= scale);
        self
    }

    pub fn inverse(&self) -> Self {
        let shift =
            self.shift.iter().zip(&self.factor).map(|(shift, factor)| -shift * factor).collect();
        Self { shift, factor: self.factor.iter().map(|factor| factor.recip()).collect() }
    }

    #[inline(always)]
    pub fn apply(&self, column: usize, value: f64) -> f64 {
        (value - self.shift[column]) * self.factor[column]
    }

    #[inline(always)]
    pub fn apply_inverse(&self, column: usize, value: f64) -> f64 {
        value / self.factor[column] + self.shift[column]
    }
}

//! PCA of a table that is read once, in the precision of a fit in memory.

use super::solvers::solve_f32_moments;
use super::{Pca, PcaModel};
use crate::data::Rows;
use crate::error::Result;
use crate::statistics::Moments;

/// Accumulates [`Moments`], with f32 products if the rows are f32 and the spectrum of the first
/// chunk allows them.
pub struct StreamedPca {
    settings: Pca,
    moments: Moments,
    uses_f32: bool,
}

impl StreamedPca {
    /// Creates an accumulator for a fit with `settings`, whose component count may be lowered later.
    pub fn new(settings: Pca) -> Self {
        Self { settings, moments: Moments::new(), uses_f32: false }
    }

    /// Adds the next chunk of rows.
    pub fn add(&mut self, rows: Rows<'_>) -> Result<()> {
        if self.moments.rows() == 0 && rows.is_f32() {
            let mut moments = Moments::new();
            self.uses_f32 = moments.add_rows(rows, true).is_ok()
                && self.settings.check_moments(&moments).is_ok()
                && matches!(solve_f32_moments(&self.settings, &moments, None), Ok(Some(_)));
            if self.uses_f32 {
                return self.moments.merge(&moments);
            }
        }
        self.moments.add_rows(rows, self.uses_f32)
    }

    /// Fits the rows that were added. Returns `None` if f32 products do not resolve the spectrum of
    /// the whole table, which [`Pca::fit_source`] must then read again.
    pub fn finish(self, settings: &Pca) -> Result<Option<PcaModel>> {
        if !self.uses_f32 {
            return settings.fit_moments(&self.moments).map(Some);
        }
        settings.check_moments(&self.moments)?;
        let solution = solve_f32_moments(settings, &self.moments, None)?;
        solution.map(|solution| PcaModel::new(settings, solution, None)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Input, Matrix};
    use crate::random::Random;
    use crate::report::Precision;

    /// Fits two chunks of noise, in which the first column has these standard deviations.
    fn fit_chunks(scales: [f64; 2]) -> Option<Precision> {
        let mut random = Random::new(1);
        let x = Matrix::from_fn(2000, 40, |i, j| {
            random.normal() * if j == 0 { scales[i / 1000] } else { 1.0 }
        });
        let (x, settings) = (x.convert::<f32>(), Pca::new().components(3));
        let mut streamed = StreamedPca::new(settings);
        for rows in [0..1000, 1000..2000] {
            streamed.add(x.as_rows().slice(rows)).unwrap();
        }
        let model = streamed.finish(&settings).unwrap()?;
        let expected = settings.fit(x.convert::<f64>()).unwrap();
        for (actual, expected) in model.eigenvalues().iter().zip(expected.eigenvalues()) {
            assert!((actual / expected - 1.0).abs() < 1e-5);
        }
        Some(model.report().precision)
    }

    #[test]
    fn f32_products_are_kept_only_if_they_resolve_the_whole_table() {
        assert_eq!(fit_chunks([3.0, 3.0]), Some(Precision::Float32));
        assert_eq!(fit_chunks([1e4, 1e4]), Some(Precision::Float64));
        assert_eq!(fit_chunks([3.0, 1e4]), None);
    }
}

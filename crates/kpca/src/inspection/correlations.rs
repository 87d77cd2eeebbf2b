//! Correlations of the scores with the fitted columns and with supplementary ones.

use crate::data::{Input, Matrix, Rows};
use crate::decomposition::Reduction;
use crate::error::{Error, Result};
use crate::statistics::ScoreCorrelations;

impl Reduction {
    /// Returns the Pearson correlation of each column with the training scores (k x d). That of a
    /// constant column, or of a component with no variance, is 0.
    ///
    /// ```
    /// use kpca::{Matrix, Pca, Reducer};
    ///
    /// let x = Matrix::new(vec![1.0, -2.0, 2.0, -4.0, 4.0, -8.0], 3, 2)?;
    /// let correlations = Reducer::from(Pca::new().components(1)).fit(&x)?.correlations()?;
    /// assert!((correlations[(0, 0)] + 1.0).abs() < 1e-12 && correlations[(0, 1)] > 0.999);
    /// # Ok::<(), kpca::Error>(())
    /// ```
    pub fn correlations(&self) -> Result<Matrix> {
        let problem = match (self.as_linear(), self.as_expansion()) {
            (Some(pca), _) if pca.has_solver_axes() => return pca.compute_correlations(),
            (Some(_), _) => {
                "the correlations of assigned axes need the training rows; pass those as supplementary columns, as in get_correlations(X, X)"
            }
            (_, Some(expansion)) => match (&expansion.correlations, expansion.training_rows()) {
                (Some(correlations), _) => return correlations.try_clone(),
                (None, rows) if expansion.has_all_training_rows() => {
                    return self.supplementary_correlations(rows, rows);
                }
                _ => {
                    "this model stores neither its correlations nor all its training rows; pass those rows as supplementary columns, as in get_correlations(X, X)"
                }
            },
            _ => "a precomputed kernel has no input columns to correlate with the scores",
        };
        Err(Error::Unsupported(problem.into()))
    }

    /// Returns the correlations (k x s) of the scores of `x` (n x d) with other `columns` (n x s)
    /// of the same rows, under the weights of `x`. A NaN excludes its row from its column's.
    pub fn supplementary_correlations(&self, x: impl Input, columns: impl Input) -> Result<Matrix> {
        self.correlate_rows(x.as_rows(), columns.as_rows())
    }

    fn correlate_rows(&self, rows: Rows<'_>, columns: Rows<'_>) -> Result<Matrix> {
        rows.check_not_empty()?;
        let mut sums = ScoreCorrelations::new();
        sums.add(
            self.transform(rows)?.as_rows().with_weights_of(rows.normalize_weights()?),
            columns,
        )?;
        Ok(self.finish_correlations(&sums, columns.columns()))
    }

    /// Returns the correlations (k x `column_count`) of this model's scores from their `sums`.
    pub fn finish_correlations(&self, sums: &ScoreCorrelations, column_count: usize) -> Matrix {
        let correlations = sums.compute().unwrap_or_default();
        // The scores of a component with no variance are rounding error.
        let rank = self.spectrum().get_rank().min(correlations.rows());
        Matrix::from_fn(self.components(), column_count, |i, j| {
            if i < rank && j < correlations.columns() { correlations[(i, j)] } else { 0.0 }
        })
    }
}

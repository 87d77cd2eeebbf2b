use std::ops::Range;

use faer::MatRef;

use super::Method;
use super::descent::History;
use super::design::{axpy_inline, score_block};
use super::loss::{argmax, compute_softmax};
use super::scaling::FeatureStatistics;
use crate::data::{Affine, Input, Layout, Matrix, Rows};
use crate::error::{Error, Result};
use crate::report::Warning;
use crate::runtime::{Run, chunk_ranges, get_chunk_row_count};
use crate::simd::vectorized;

/// The number of values that are centered and then scored while they are in the L1 cache.
const BLOCK_VALUES: usize = 1 << 12;

/// The minimum row count of a block, which amortizes reading the coefficients.
const MIN_BLOCK_ROWS: usize = 8;

/// A fitted [`Classifier`](super::Classifier).
#[derive(Clone, Debug)]
pub struct ClassifierModel {
    pub(crate) method: Method,
    pub(crate) classes: Vec<String>,
    /// `[column_count + 1, output_count]`, for centered rows. The last row holds the intercepts.
    pub(crate) coefficients: Matrix,
    /// Subtracting large column means before the product avoids cancellation in the scores.
    pub(crate) centering: Affine,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) history: History,
    pub(crate) statistics: FeatureStatistics,
}

impl ClassifierModel {
    /// The kind of classifier.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The number of input columns.
    pub fn columns(&self) -> usize {
        self.centering.shift.len()
    }

    /// The names of the classes.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The coefficients, `[class_count, column_count]`. Two classes have a single row, whose score
    /// is positive for the second.
    pub fn coefficients(&self) -> Matrix {
        Matrix::from_faer(self.coefficients.as_faer().subrows(0, self.columns()).transpose())
    }

    /// The constant term of each row of [`coefficients`](Self::coefficients).
    pub fn intercepts(&self) -> Vec<f64> {
        let mut intercepts = self.coefficients.row(self.columns()).to_vec();
        for (row, &shift) in self.coefficients.iter_rows().zip(&self.centering.shift) {
            if shift != 0.0 {
                axpy_inline(&mut intercepts, -shift, row);
            }
        }
        intercepts
    }

    /// The loss in each epoch, or before each Newton step, summed over the rows: the number of
    /// misclassified rows, half the squared error, or the log loss plus the penalty.
    pub fn loss_curve(&self) -> &[f64] {
        &self.history.losses
    }

    /// The warnings of the fit.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Whether the model supports [`probabilities`](Self::probabilities).
    pub fn has_probabilities(&self) -> bool {
        self.method == Method::Logistic
    }

    /// Each row's class, as an index into [`classes`](Self::classes).
    pub fn predict(&self, x: impl Input) -> Result<Vec<usize>> {
        self.predict_rows(x.as_rows())
    }

    /// Each row's score for each row of [`coefficients`](Self::coefficients).
    pub fn decision_function<I: Input>(&self, x: I) -> Result<Matrix<I::Scalar>> {
        self.compute_scores(x.as_rows()).map(Matrix::convert)
    }

    /// Each row's probability of each class, for logistic regression.
    pub fn probabilities<I: Input>(&self, x: I) -> Result<Matrix<I::Scalar>> {
        self.compute_probabilities(x.as_rows()).map(Matrix::convert)
    }

    fn predict_rows(&self, rows: Rows<'_>) -> Result<Vec<usize>> {
        let select_class = |scores: &[f64]| match scores {
            [score] => usize::from(*score > 0.0),
            _ => argmax(scores),
        };
        Ok(self.compute_scores(rows)?.iter_rows().map(select_class).collect())
    }

    fn compute_probabilities(&self, rows: Rows<'_>) -> Result<Matrix> {
        if !self.has_probabilities() {
            let problem =
                format!("{} gives no probabilities; use logistic regression", self.method);
            return Err(Error::Unsupported(problem));
        }
        let (scores, class_count) = (self.compute_scores(rows)?, self.classes.len());

        Run::current().fill_rows(
            rows.rows(),
            class_count,
            get_chunk_row_count(class_count),
            |range, out| {
                // The first of two classes keeps a score of zero.
                for (row, out) in range.zip(out.chunks_exact_mut(class_count)) {
                    match scores.row(row) {
                        &[score] => out[1] = score,
                        scores => out.copy_from_slice(scores),
                    }
                }
                compute_softmax(out, class_count);
                Ok(())
            },
        )
    }

    fn compute_scores(&self, rows: Rows<'_>) -> Result<Matrix> {
        rows.check_feature_count(self.columns())?;
        let output_count = self.coefficients.columns();
        let uncentered_intercepts = rows.is_sparse().then(|| self.intercepts());
        let chunk_row_count =
            get_chunk_row_count(rows.stored_count() / rows.rows().max(1)).max(MIN_BLOCK_ROWS);
        let fill = |block: &mut Vec<f64>, range: Range<usize>, out: &mut [f64]| {
            match &uncentered_intercepts {
                Some(intercepts) => self.score_sparse(rows.slice(range), intercepts, out),
                None => self.score_dense(rows.slice(range), block, out),
            }
            // NaN and infinity propagate to the scores, even through a zero coefficient.
            let is_finite = out.iter().fold(true, |all, score| all & score.is_finite());
            if is_finite { Ok(()) } else { Err(rows.diagnose_non_finite("a score")) }
        };
        Run::current().fill_rows_with(
            rows.rows(),
            output_count,
            chunk_row_count,
            || Ok(Vec::new()),
            fill,
        )
    }

    fn score_dense(&self, rows: Rows<'_>, block: &mut Vec<f64>, out: &mut [f64]) {
        let (columns, output_count) = (self.columns(), self.coefficients.columns());
        let chunk_row_count = (BLOCK_VALUES / columns).max(MIN_BLOCK_ROWS);
        for (range, out) in chunk_ranges(0..rows.rows(), chunk_row_count)
            .zip(out.chunks_mut(chunk_row_count * output_count))
        {
            let row_count = range.len();
            block.resize(row_count * columns, 0.0);
            rows.read(range, 0..columns, &self.centering, block, Layout::RowMajor(columns));
            score_block(
                MatRef::from_row_major_slice(block, row_count, columns),
                self.coefficients.as_slice(),
                out,
            );
        }
    }

    fn score_sparse(&self, rows: Rows<'_>, intercepts: &[f64], out: &mut [f64]) {
        let coefficients = self.coefficients.as_slice();
        vectorized!(for (row, scores) in out.chunks_exact_mut(intercepts.len()).enumerate() {
            if let &[mut sum] = intercepts {
                rows.for_each_stored(row, |column, value| sum += value * coefficients[column]);
                scores[0] = sum;
                continue;
            }
            scores.copy_from_slice(intercepts);
            rows.for_each_stored(
                row,
                #[inline(always)]
                |column, value| axpy_inline(scores, value, self.coefficients.row(column)),
            );
        });
    }
}

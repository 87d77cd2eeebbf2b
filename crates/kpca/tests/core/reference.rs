//! A simple reference implementation: direct differences, explicit centering and Jacobi rotations.

use kpca::{Kernel, KernelType, Matrix, SparseView};

/// A seeded pseudorandom number generator.
pub struct SplitMix64(pub u64);

impl SplitMix64 {
    pub fn unit(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d049bb133111eb);
        ((z ^ (z >> 31)) >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn normal(&mut self) -> f64 {
        (0..12).map(|_| self.unit()).sum::<f64>() - 6.0
    }
}

/// Generates correlated columns of decreasing variance.
pub fn make_data(rows: usize, columns: usize, seed: u64) -> Matrix {
    let (mut random, mut previous) = (SplitMix64(seed), 0.0);
    Matrix::from_fn(rows, columns, |_, j| {
        previous =
            if j == 0 { 0.0 } else { 0.4 * previous } + random.normal() / (1.0 + j as f64).sqrt();
        previous
    })
}

pub fn map_entries(x: &Matrix, map: impl Fn(usize, f64) -> f64) -> Matrix {
    Matrix::from_fn(x.rows(), x.columns(), |i, j| map(j, x[(i, j)]))
}

pub struct CsrMatrix(Vec<usize>, Vec<u32>, Vec<f64>, usize);

impl CsrMatrix {
    pub fn from_dense(x: &Matrix) -> Self {
        let mut sparse = Self(vec![0], Vec::new(), Vec::new(), x.columns());
        for row in x.iter_rows() {
            for (column, &value) in row.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                sparse.1.push(column as u32);
                sparse.2.push(value);
            }
            sparse.0.push(sparse.2.len());
        }
        sparse
    }

    pub fn view(&self) -> SparseView<'_> {
        SparseView::new(&self.0, &self.1, &self.2, self.3).unwrap()
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn evaluate_kernel(kernel: &Kernel, x: &[f64], y: &[f64]) -> f64 {
    let gamma = kernel.gamma().unwrap_or(1.0);
    let exp_distance = |term: fn(f64, f64) -> f64| {
        (-gamma * x.iter().zip(y).map(|(a, b)| term(*a, *b)).sum::<f64>()).exp()
    };
    match kernel.kernel_type() {
        KernelType::Rbf => exp_distance(|a, b| (a - b).powi(2)),
        KernelType::Laplacian => exp_distance(|a, b| (a - b).abs()),
        KernelType::Chi2 => {
            exp_distance(|a, b| if a + b > 0.0 { (a - b).powi(2) / (a + b) } else { 0.0 })
        }
        KernelType::Poly => (gamma * dot(x, y) + kernel.coef0()).powf(kernel.degree()),
        KernelType::Sigmoid => (gamma * dot(x, y) + kernel.coef0()).tanh(),
        KernelType::Cosine => dot(x, y) / (dot(x, x) * dot(y, y)).sqrt().max(f64::MIN_POSITIVE),
        _ => dot(x, y),
    }
}

pub fn compute_kernel_matrix(kernel: &Kernel, x: &Matrix, y: &Matrix) -> Matrix {
    Matrix::from_fn(x.rows(), y.rows(), |i, j| evaluate_kernel(kernel, x.row(i), y.row(j)))
}

/// Orthogonalizes `vectors` by one-sided Jacobi rotations, and sorts them by descending norm.
fn orthogonalize(mut vectors: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for _ in 0..60 {
        let mut is_converged = true;
        for j in 1..vectors.len() {
            let (earlier, later) = vectors.split_at_mut(j);
            for a in earlier {
                let b = &mut later[0];
                let (aa, bb, ab) = (dot(a, a), dot(b, b), dot(a, b));
                if ab.abs() > 1e-14 * (aa * bb).sqrt() {
                    is_converged = false;
                    let (sine, cosine) = (0.5 * (2.0 * ab / (aa - bb)).atan()).sin_cos();
                    a.iter_mut().zip(b.iter_mut()).for_each(|(a, b)| {
                        (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a)
                    });
                }
            }
        }
        if is_converged {
            break;
        }
    }
    vectors.sort_by(|a, b| dot(b, b).total_cmp(&dot(a, a)));
    vectors
}

/// Computes the PCA scores, with one component per row and arbitrary signs.
pub fn compute_pca_scores(x: &Matrix) -> Vec<Vec<f64>> {
    let center_column = |j: usize| {
        let column: Vec<f64> = x.iter_rows().map(|row| row[j] - x[(0, j)]).collect();
        let mean = column.iter().sum::<f64>() / column.len() as f64;
        column.iter().map(|value| value - mean).collect()
    };
    orthogonalize((0..x.columns()).map(center_column).collect())
}

pub struct KernelReference {
    pub values: Vec<f64>,
    pub trace: f64,
    vectors: Vec<Vec<f64>>,
    means: Vec<f64>,
}

impl KernelReference {
    pub fn new(kernel: &Matrix) -> Self {
        let row_count = kernel.rows();
        let means =
            kernel.iter_rows().map(|row| row.iter().sum::<f64>() / row_count as f64).collect();
        let mut reference = Self { values: Vec::new(), trace: 0.0, vectors: Vec::new(), means };
        let mut rows: Vec<Vec<f64>> =
            kernel.iter_rows().map(|row| reference.center_row(row)).collect();
        // The shift makes the matrix positive definite, so its SVD is its eigendecomposition.
        let shift = rows.iter().map(|row| dot(row, row)).sum::<f64>().sqrt() * 1.1;
        for (i, row) in rows.iter_mut().enumerate() {
            reference.trace += row[i];
            row[i] += shift;
        }
        for vector in orthogonalize(rows) {
            let largest =
                vector.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap();
            let norm = dot(&vector, &vector).sqrt();
            reference.values.push(norm - shift);
            reference
                .vectors
                .push(vector.iter().map(|value| value / norm.copysign(largest)).collect());
        }
        reference
    }

    fn center_row(&self, row: &[f64]) -> Vec<f64> {
        let offset = (self.means.iter().sum::<f64>() - row.iter().sum::<f64>()) / row.len() as f64;
        row.iter().zip(&self.means).map(|(value, mean)| value - mean + offset).collect()
    }

    /// Computes `count` scores per row of `kernel`, which has shape `(new rows, training rows)`.
    pub fn scores(&self, kernel: &Matrix, count: usize) -> Matrix {
        Matrix::from_fn(kernel.rows(), count, |i, j| {
            dot(&self.center_row(kernel.row(i)), &self.vectors[j]) / self.values[j].sqrt()
        })
    }

    pub fn squared_distance_from_mean(&self, kernel_diagonal: f64, row: &[f64]) -> f64 {
        kernel_diagonal
            + (self.means.iter().sum::<f64>() - 2.0 * row.iter().sum::<f64>()) / row.len() as f64
    }
}

/// Asserts that all errors are within `tolerance` times the maximum absolute expected value.
#[track_caller]
pub fn assert_near(actual: &[f64], expected: &[f64], tolerance: f64, context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    let max_abs = expected.iter().fold(0.0_f64, |max_abs, value| max_abs.max(value.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance * max_abs,
            "{context}: {actual} != {expected} at index {index}"
        );
    }
}

/// Asserts that each element has a relative error within `tolerance`.
#[track_caller]
pub fn assert_each_near(actual: &[f64], expected: &[f64], tolerance: f64, context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    actual
        .iter()
        .zip(expected)
        .for_each(|(actual, expected)| assert_near(&[*actual], &[*expected], tolerance, context));
}

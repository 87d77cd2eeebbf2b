//! Triangular and orthogonal factorizations.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::lu::partial_pivoting as lu;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::{householder, triangular_inverse};
use faer::{Conj, Mat, MatRef, Par};

use super::{Accumulate, add_scaled, factorize, matmul, matmul_into, scale};
use crate::data::Matrix;
use crate::error::Result;

/// An unblocked pivoted Cholesky factorization of a small matrix (LAPACK `pstf2`), computed one
/// pivot at a time.
pub(crate) struct PivotedCholesky<'a> {
    matrix: &'a Matrix,
    /// One column of the factor for each pivot.
    columns: Vec<Vec<f64>>,
    pub pivots: Vec<usize>,
    /// The diagonal of the Schur complement of the current pivots.
    pub residual: Vec<f64>,
}

impl<'a> PivotedCholesky<'a> {
    pub fn new(matrix: &'a Matrix) -> Self {
        let residual = (0..matrix.rows()).map(|i| matrix[(i, i)]).collect();
        Self { matrix, columns: Vec::new(), pivots: Vec::new(), residual }
    }

    /// Pivots on the largest residual while it exceeds `tolerance`, up to `max_rank` pivots.
    pub fn greedy(matrix: &'a Matrix, tolerance: f64, max_rank: usize) -> Self {
        let mut factor = Self::new(matrix);
        while factor.pivots.len() < max_rank {
            let largest = factor.residual.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1));
            match largest {
                Some((pivot, &residual)) if residual > tolerance => factor.push(pivot),
                _ => break,
            }
        }
        factor
    }

    /// Appends the column for `pivot`, whose residual must be positive.
    pub fn push(&mut self, pivot: usize) {
        let mut column = self.matrix.row(pivot).to_vec();
        self.columns.iter().for_each(|earlier| add_scaled(&mut column, -earlier[pivot], earlier));
        column[pivot] = self.residual[pivot];
        scale(&mut column, self.residual[pivot].sqrt().recip());
        self.residual
            .iter_mut()
            .zip(&column)
            .for_each(|(residual, value)| *residual -= value * value);
        self.residual[pivot] = 0.0;
        self.columns.push(column);
        self.pivots.push(pivot);
    }

    /// Returns the factor's column for the last pivot.
    pub fn last_column(&self) -> &[f64] {
        &self.columns[self.columns.len() - 1]
    }

    /// Returns the lower triangular factor of the principal submatrix of the pivots, in pivot
    /// order.
    pub fn lower(&self) -> Matrix {
        let count = self.pivots.len();
        Matrix::from_fn(
            count,
            count,
            |i, j| if j <= i { self.columns[j][self.pivots[i]] } else { 0.0 },
        )
    }
}

/// Returns the inverse `X` of the lower triangular `L`, with a small left residual `X L - I`, which
/// makes `X b` accurate.
pub(crate) fn invert_lower(lower: Matrix) -> Result<Matrix> {
    let mut inverse = Matrix::zeros(lower.rows(), lower.rows())?;
    factorize(lower.rows(), move |par| {
        // faer's residual is small on the right, so it inverts the transpose.
        let transposed = inverse.as_faer_mut().transpose_mut();
        triangular_inverse::invert_upper_triangular(transposed, lower.as_faer().transpose(), par);
        inverse
    })
}

/// The upper Cholesky factor of a positive definite matrix, for repeated solves.
pub(crate) struct Cholesky(Matrix);

impl Cholesky {
    /// Factorizes the upper triangle of `matrix`. Returns `None` if it is not positive definite.
    pub fn new(mut matrix: Matrix) -> Result<Option<Self>> {
        factorize(matrix.rows(), move |par| {
            factor_in_place(&mut matrix, par).then_some(Self(matrix))
        })
    }

    pub fn solve(&self, rhs: &mut [f64]) {
        let upper = &self.0;
        for i in 0..rhs.len() {
            rhs[i] /= upper[(i, i)];
            let (solved, rest) = rhs.split_at_mut(i + 1);
            add_scaled(rest, -solved[i], &upper.row(i)[i + 1..]);
        }
        for i in (0..rhs.len()).rev() {
            rhs[i] = (rhs[i] - super::dot(&upper.row(i)[i + 1..], &rhs[i + 1..])) / upper[(i, i)];
        }
    }
}

/// Overwrites the upper triangle with `U`, where `matrix = Uᵀ U`. Returns whether `matrix` is
/// positive definite.
fn factor_in_place(matrix: &mut Matrix, par: Par) -> bool {
    let scratch =
        llt::factor::cholesky_in_place_scratch::<f64>(matrix.rows(), par, Default::default());
    let mut memory = MemBuffer::new(scratch);
    // faer prefers columns to be contiguous, and a symmetric matrix is its own transpose.
    let lower = matrix.as_faer_mut().transpose_mut();
    llt::factor::cholesky_in_place(
        lower,
        Default::default(),
        par,
        MemStack::new(&mut memory),
        Default::default(),
    )
    .is_ok()
}

/// Solves `matrix X = rhs` by Cholesky factorization, for a symmetric `(n, n)` matrix and `rhs` of
/// shape `(n, k)`. Returns `None` if `matrix` is not positive definite.
pub(crate) fn solve_positive_definite(
    mut matrix: Matrix,
    mut rhs: Matrix,
) -> Result<Option<Matrix>> {
    factorize(matrix.rows(), move |par| {
        factor_in_place(&mut matrix, par).then_some(())?;
        llt::solve::solve_in_place(
            matrix.as_faer().transpose(),
            rhs.as_faer_mut(),
            par,
            MemStack::new(&mut []),
        );
        Some(rhs)
    })
}

/// Solves `matrix X = rhs` by LU factorization with partial pivoting, for a symmetric `(n, n)`
/// matrix and `rhs` of shape `(n, k)`. Returns `None` if `matrix` is singular.
pub(crate) fn solve(mut matrix: Matrix, mut rhs: Matrix) -> Result<Option<Matrix>> {
    factorize(matrix.rows(), move |par| {
        let dimension = matrix.rows();
        let scratch = lu::factor::lu_in_place_scratch::<usize, f64>(
            dimension,
            dimension,
            par,
            Default::default(),
        );
        let mut memory =
            MemBuffer::new(scratch.or(lu::solve::solve_in_place_scratch::<usize, f64>(
                dimension,
                rhs.columns(),
                par,
            )));
        let stack = MemStack::new(&mut memory);
        let (mut permutation, mut inverse_permutation) =
            (vec![0_usize; dimension], vec![0; dimension]);
        let (_, row_permutation) = lu::factor::lu_in_place(
            matrix.as_faer_mut().transpose_mut(),
            &mut permutation,
            &mut inverse_permutation,
            par,
            stack,
            Default::default(),
        );
        let factors = matrix.as_faer().transpose();
        lu::solve::solve_in_place(factors, factors, row_permutation, rhs.as_faer_mut(), par, stack);
        rhs.as_slice().iter().all(|value| value.is_finite()).then_some(rhs)
    })
}

/// Projects the linearly independent rows of `others` onto the orthogonal complement of the
/// orthonormal rows of `vectors`, and orthonormalizes them. Both have the same column count.
pub(crate) fn orthogonalize_against(
    vectors: MatRef<'_, f64>,
    mut others: Matrix,
) -> Result<Matrix> {
    // The second Gram-Schmidt pass restores the orthogonality lost to cancellation in the first.
    for _ in 0..2 {
        let coefficients = matmul(others.as_faer(), vectors.transpose())?;
        matmul_into(others.as_faer_mut(), Accumulate::Subtract, coefficients.as_faer(), vectors)?;
        others = complete_orthonormal(others.as_faer(), others.rows())?;
    }
    Ok(others)
}

/// Returns `count` orthonormal rows, by Householder QR. For each `k <= vectors.nrows()`, the first
/// `k` span the first `k` rows of `vectors`, which must be linearly independent.
pub(crate) fn complete_orthonormal(vectors: MatRef<'_, f64>, count: usize) -> Result<Matrix> {
    let (vector_count, dimension) = vectors.shape();
    let mut reflectors = Matrix::from_faer(vectors);
    let mut result = Matrix::zeros(count, dimension)?;
    (0..count).for_each(|i| result[(i, i)] = 1.0);
    if vector_count == 0 {
        return Ok(result);
    }
    let equivalent_dimension = ((count * count) as f64 * dimension as f64).cbrt() as usize;
    factorize(equivalent_dimension, move |par: Par| {
        let block_size = qr::recommended_block_size::<f64>(dimension, vector_count);
        let apply_scratch =
            householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<f64>(
                dimension, block_size, count,
            );
        let mut memory = MemBuffer::new(apply_scratch.or(qr::qr_in_place_scratch::<f64>(
            dimension,
            vector_count,
            block_size,
            par,
            Default::default(),
        )));
        let stack = MemStack::new(&mut memory);
        let mut block_factors = Mat::zeros(block_size, vector_count);
        qr::qr_in_place(
            reflectors.as_faer_mut().transpose_mut(),
            block_factors.as_mut(),
            par,
            stack,
            Default::default(),
        );
        householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
            reflectors.as_faer().transpose(),
            block_factors.as_ref(),
            Conj::No,
            result.as_faer_mut().transpose_mut(),
            par,
            stack,
        );
        result
    })
}

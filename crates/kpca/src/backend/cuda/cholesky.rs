//! The blocked update of a partial Cholesky factor, which stays on the GPU.

use bytemuck::{Pod, Zeroable};

use super::kernel_rows::KernelRows;
use super::matmul::{multiply, multiply_into};
use crate::backend::CholeskyFactor;
use crate::backend::cpu::estimate_roundoff_factor;
use crate::data::{Matrix, Rows};
use crate::error::Result;
use crate::kernel::FittedKernel;
use crate::linalg::{Accumulate, add_scaled};
use crate::runtime::cuda::{Array, Context, Function};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SolveParameters {
    rows: u64,
    lower: u64,
    pivots: u64,
    pivot_count: u64,
    column_count: u64,
}

pub(super) struct CudaCholeskyFactor<'a> {
    kernel: &'a FittedKernel,
    rows: Rows<'a>,
    packed: KernelRows,
    squared_norms: Vec<f64>,
    /// One row for each pivot.
    factor: Array,
    pivots: Vec<usize>,
    residuals: Vec<f64>,
    /// The indices of the last Schur block, and their rows of the Schur complement.
    schur_rows: Option<(Vec<usize>, Array)>,
}

impl<'a> CudaCholeskyFactor<'a> {
    pub fn new(
        context: &'static Context,
        kernel: &'a FittedKernel,
        rows: Rows<'a>,
        max_rank: usize,
    ) -> Result<Self> {
        let packed = KernelRows::new(context, kernel, rows, false)?;
        let (residuals, squared_norms) =
            (packed.compute_diagonal(kernel)?, packed.download_squared_norms()?);
        let factor = Array::allocate(context, max_rank, rows.rows(), false)?;
        Ok(Self {
            kernel,
            rows,
            packed,
            squared_norms,
            factor,
            pivots: Vec::new(),
            residuals,
            schur_rows: None,
        })
    }
}

impl CholeskyFactor for CudaCholeskyFactor<'_> {
    fn residuals(&self) -> &[f64] {
        &self.residuals
    }

    fn estimate_roundoff_factor(&self, index: usize) -> f64 {
        estimate_roundoff_factor(self.kernel, self.squared_norms[index])
    }

    fn compute_schur_block(
        &mut self,
        indices: &[usize],
        gram_scale: Option<f64>,
    ) -> Result<(Matrix, Option<Matrix>)> {
        let gathered = self.rows.gather(indices)?;
        let gathered =
            KernelRows::new(self.factor.context, self.kernel, gathered.view().into(), false)?;
        let rows = gathered.compute_block(self.kernel, &self.packed)?;
        let factor = self.factor.rows(0..self.pivots.len()).transpose();
        multiply_into(&rows, Accumulate::Subtract, &factor.gather_rows(indices)?, &factor)?;
        let block = rows.gather_columns(indices)?.to_matrix()?;
        self.kernel.check_values(block.as_slice())?;
        let compute_gram = |scale: f64| {
            let scaled =
                Array::allocate(rows.context, rows.row_count(), rows.column_count(), false)?;
            scaled.write_scaled(scale, &rows)?;
            multiply(&scaled, &scaled)?.to_matrix()
        };
        let gram = gram_scale.map(compute_gram).transpose()?;
        self.schur_rows = Some((indices.to_vec(), rows));
        Ok((block, gram))
    }

    fn append_pivots(&mut self, indices: &[usize], lower: &Matrix) -> Result<()> {
        let (row_indices, schur_rows) = self.schur_rows.take().expect("a Schur block was computed");
        let find_position = |pivot| row_indices.iter().position(|index| index == pivot);
        let positions: Option<Vec<usize>> = indices.iter().map(find_position).collect();
        let (context, rank) = (self.factor.context, self.pivots.len());
        let rows = self.factor.rows(rank..rank + indices.len());
        rows.assign(
            &schur_rows.gather_rows(&positions.expect("a pivot is in the last Schur block"))?,
        )?;
        let (lower, pivots) =
            (Array::upload(context, lower.as_faer())?, Array::from_indices(context, indices)?);
        let parameters = SolveParameters {
            rows: rows.pointer(),
            lower: lower.pointer(),
            pivots: pivots.pointer(),
            pivot_count: indices.len() as u64,
            column_count: rows.column_count() as u64,
        };
        rows.launch_elementwise(Function::SolveLower, rows.column_count(), &parameters)?;
        let squares = rows.sum_columns()?.squares.to_vec()?;
        self.kernel.check_values(&squares)?;
        add_scaled(&mut self.residuals, -1.0, &squares);
        indices.iter().for_each(|&pivot| self.residuals[pivot] = 0.0);
        self.pivots.extend(indices);
        Ok(())
    }

    fn extract_pivot_factor(&self) -> Result<(Vec<usize>, Matrix)> {
        let rank = self.pivots.len();
        let mut lower =
            self.factor.rows(0..rank).gather_columns(&self.pivots)?.transpose().to_matrix()?;
        (0..rank).for_each(|row| lower.row_mut(row)[row + 1..].fill(0.0));
        Ok((self.pivots.clone(), lower))
    }
}

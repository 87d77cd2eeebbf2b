//! The blocked update of a partial Cholesky factor.

use super::{
    KernelBlock, PANEL_WIDTH, PackedRows, TILE_PANEL_COUNT, TileRegion, compute_symmetric_matrix,
    for_each_tile,
};
use crate::backend::CholeskyFactor;
use crate::data::{Matrix, OwnedData, Rows};
use crate::error::Result;
use crate::kernel::{FittedKernel, KernelType};
use crate::linalg::{self, Accumulate, AlignedMatrix, matmul, matmul_into};
use crate::runtime::Run;
use crate::simd::vectorized;

pub(super) struct CpuCholeskyFactor<'a> {
    kernel: &'a FittedKernel,
    rows: Rows<'a>,
    packed: PackedRows<f64>,
    /// One row for each pivot, padded to whole panels.
    factor: AlignedMatrix,
    pivots: Vec<usize>,
    residuals: Vec<f64>,
    /// The indices of the last Schur block and their rows of the Schur complement, if computed.
    schur_rows: Option<(Vec<usize>, Matrix)>,
}

impl<'a> CpuCholeskyFactor<'a> {
    pub fn new(kernel: &'a FittedKernel, rows: Rows<'a>, max_rank: usize) -> Result<Self> {
        let packed = kernel.pack(rows, rows.is_sparse())?;
        let residuals = kernel.compute_diagonal(&packed)?;
        let factor = AlignedMatrix::zeros(max_rank, packed.panel_count() * PANEL_WIDTH)?;
        Ok(Self { kernel, rows, packed, factor, pivots: Vec::new(), residuals, schur_rows: None })
    }

    /// Returns the packed rows at `indices`, and their columns of the factor.
    fn gather(&self, indices: &[usize]) -> Result<(PackedRows<f64>, Matrix)> {
        let rows = OwnedData::gather(self.rows, indices)?;
        let columns = Matrix::from_fn(self.pivots.len(), indices.len(), |j, i| {
            self.factor.row(j)[indices[i]]
        });
        Ok((self.kernel.pack(rows.as_rows(), self.packed.is_sparse())?, columns))
    }

    /// Returns the rows of the Schur complement for a result of `gather`.
    fn compute_schur_rows(&self, (packed, columns): &(PackedRows<f64>, Matrix)) -> Result<Matrix> {
        let mut rows = Matrix::zeros(packed.row_count, self.packed.panel_count() * PANEL_WIDTH)?;
        let block = KernelBlock::new(self.kernel, packed, &self.packed);
        let tasks = linalg::split_into_tiles(
            rows.as_faer_mut(),
            PANEL_WIDTH,
            TILE_PANEL_COUNT * PANEL_WIDTH,
        );
        Run::current().for_each(tasks.into_iter(), |(rows, columns, mut out)| {
            let [rows, columns] = [rows, columns]
                .map(|range| range.start / PANEL_WIDTH..range.end.div_ceil(PANEL_WIDTH));
            for_each_tile(&block, TileRegion::full(rows, columns), &mut |tile| {
                out.copy_from(tile.view());
                Ok(())
            })
        })?;
        let factor = self.factor.rows(0..self.pivots.len());
        matmul_into(
            rows.as_faer_mut(),
            Accumulate::Subtract,
            columns.as_faer().transpose(),
            factor,
        )?;
        Ok(rows)
    }
}

/// Returns the relative rounding error of the kernel values of a row with this `squared_norm`, in
/// units of epsilon.
pub(in crate::backend) fn estimate_roundoff_factor(
    kernel: &FittedKernel,
    squared_norm: f64,
) -> f64 {
    match kernel.kernel_type() {
        KernelType::Poly => 1.0 + kernel.kernel.degree(),
        // A distance that is computed from a product inherits the rounding error of the norms.
        _ => 1.0 + squared_norm.min(super::get_max_safe_squared_norm(false)),
    }
}

impl CholeskyFactor for CpuCholeskyFactor<'_> {
    fn residuals(&self) -> &[f64] {
        &self.residuals
    }

    fn estimate_roundoff_factor(&self, index: usize) -> f64 {
        estimate_roundoff_factor(self.kernel, -self.packed.negated_squared_norms[index])
    }

    fn compute_schur_block(
        &mut self,
        indices: &[usize],
        gram_scale: Option<f64>,
    ) -> Result<(Matrix, Option<Matrix>)> {
        let gathered = self.gather(indices)?;
        let (mut block, columns) =
            (compute_symmetric_matrix(self.kernel, &gathered.0)?, gathered.1.as_faer());
        matmul_into(block.as_faer_mut(), Accumulate::Subtract, columns.transpose(), columns)?;
        self.schur_rows = None;
        let Some(gram_scale) = gram_scale else { return Ok((block, None)) };
        let rows = self.compute_schur_rows(&gathered)?;
        let mut scaled = rows.try_clone()?;
        linalg::scale(scaled.as_mut_slice(), gram_scale);
        self.schur_rows = Some((indices.to_vec(), rows));
        Ok((block, Some(matmul(scaled.as_faer(), scaled.as_faer().transpose())?)))
    }

    fn append_pivots(&mut self, indices: &[usize], lower: &Matrix) -> Result<()> {
        let (row_indices, schur_rows) = match self.schur_rows.take() {
            Some(cached) => cached,
            None => (indices.to_vec(), self.compute_schur_rows(&self.gather(indices)?)?),
        };
        // Forward substitution is backward stable, unlike a product with the inverse of `lower`.
        let stride = self.factor.stride();
        let new_rows = &mut self.factor.as_mut_slice()[self.pivots.len() * stride..];
        for (j, pivot) in indices.iter().enumerate() {
            let position = row_indices.iter().position(|index| index == pivot);
            let schur_row = schur_rows.row(position.expect("a pivot is in the last Schur block"));
            let (solved_rows, row) = new_rows.split_at_mut(j * stride);
            let row = &mut row[..schur_row.len()];
            row.copy_from_slice(schur_row);
            for (solved_row, coefficient) in solved_rows.chunks_exact(stride).zip(lower.row(j)) {
                linalg::add_scaled(row, -coefficient, solved_row);
            }
            linalg::scale(row, lower[(j, j)].recip());
            indices.iter().enumerate().for_each(|(i, &index)| row[index] = lower[(i, j)]);
            vectorized!(for (residual, value) in self.residuals.iter_mut().zip(&*row) {
                *residual -= value * value;
            });
        }
        indices.iter().for_each(|&pivot| self.residuals[pivot] = 0.0);
        self.pivots.extend(indices);
        Ok(())
    }

    fn extract_pivot_factor(&self) -> Result<(Vec<usize>, Matrix)> {
        let rank = self.pivots.len();
        let mut lower = Matrix::zeros(rank, rank)?;
        for j in 0..rank {
            (j..rank).for_each(|i| lower[(i, j)] = self.factor.row(j)[self.pivots[i]]);
        }
        Ok((self.pivots.clone(), lower))
    }
}

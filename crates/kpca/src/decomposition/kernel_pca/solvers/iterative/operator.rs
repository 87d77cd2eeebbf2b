//! The operator `D H K Hᵀ D` of [`KernelCentering`]. It centers and scales the vectors and their
//! products, never the matrix.

use std::ops::Range;

use faer::MatRef;

use crate::backend::{
    KernelShape, KernelSource, MultiVector, SymmetricKernel, get_backend, get_negligible_value,
};
use crate::data::{Matrix, Weights};
use crate::decomposition::Components;
use crate::decomposition::kernel_pca::centering::KernelCentering;
use crate::decomposition::kernel_pca::problem::Problem;
use crate::eigen::{BlockOperator, DavidsonOptions, STAGE, estimate_roundoff};
use crate::error::Result;
use crate::linalg::{self, Accumulate};
use crate::nystrom::NystromPreconditioner;
use crate::random::Random;
use crate::report::Precision;
use crate::runtime::Run;

/// A vector of random signs is scaled by about a matrix's Frobenius norm, which is at least its
/// spectral norm and is usually tens of times more. This factor covers an unlikely draw.
const PROBE_MARGIN: f64 = 2.5;

pub(super) struct CenteredKernel<'a> {
    matrix: Box<dyn SymmetricKernel + 'a>,
    weights: Weights<'a>,
    /// The square roots of the weights, as one vector, unless the rows are unweighted.
    roots: Option<Box<dyn MultiVector>>,
    is_centered: bool,
    shape: KernelShape,
    precision: Precision,
    /// See [`Problem::get_removed_mean`].
    removed_mean: f64,
    truncation_bound: f64,
    components: Components,
    /// Set by the first pass, which also multiplies the vector of weights.
    centering: Option<KernelCentering>,
    /// The products with vectors of random signs, which the first pass computes too.
    probe_products: Box<dyn MultiVector>,
    probe_count: usize,
    pub preconditioner: Option<NystromPreconditioner>,
}

impl<'a> CenteredKernel<'a> {
    pub fn new(
        problem: &Problem<'a>,
        shape: KernelShape,
        matrix: Box<dyn SymmetricKernel + 'a>,
        precision: Precision,
        probe_count: usize,
    ) -> Result<Self> {
        let weights = problem.rows.weights();
        let upload = |roots: Vec<f64>| {
            let mut vector = get_backend().allocate_vectors(1, roots.len())?;
            let roots = MatRef::from_row_major_slice(&roots, 1, roots.len());
            vector.upload(0, roots).map(|()| vector)
        };
        let negligible_value = match problem.get_kernel_source() {
            KernelSource::Computed(kernel, _) => {
                get_negligible_value(kernel, precision == Precision::Float32)
            }
            KernelSource::Precomputed { .. } => 0.0,
        };
        Ok(Self {
            matrix,
            weights,
            roots: weights.compute_roots().map(upload).transpose()?,
            is_centered: problem.settings.is_centered,
            shape,
            precision,
            removed_mean: problem.get_removed_mean(),
            truncation_bound: negligible_value * weights.sum(),
            components: problem.settings.components,
            centering: None,
            probe_products: get_backend().allocate_vectors(probe_count, shape.row_count)?,
            probe_count,
            preconditioner: None,
        })
    }

    /// Returns a bound on `‖self - other‖`. Both must have made their first pass.
    pub fn bound_difference(self, other: &Self) -> Result<f64> {
        let (mut differences, count) = (self.probe_products, self.probe_count);
        let identity = Matrix::identity(count);
        differences.combine(0, Accumulate::Subtract, &identity, &*other.probe_products, 0)?;
        Ok(PROBE_MARGIN * linalg::norm(&differences.scale(count, 1.0)?))
    }

    pub fn trace(&self) -> f64 {
        self.centering.as_ref().map_or(0.0, |centering| centering.trace)
    }

    pub fn into_centering(self) -> KernelCentering {
        self.centering.expect("a solve makes at least one pass")
    }

    /// Applies `D H D⁻¹`, which is the projection that removes the direction of `√w` if the kernel
    /// is centered.
    fn center(&self, vectors: &mut dyn MultiVector, range: Range<usize>) -> Result<()> {
        match &self.roots {
            _ if !self.is_centered => Ok(()),
            None => vectors.center(range),
            Some(roots) => {
                let mut means = vectors.compute_inner_products(range.clone(), &**roots, 1)?;
                linalg::scale(means.as_mut_slice(), self.weights.sum().recip());
                vectors.combine(range.start, Accumulate::Subtract, &means, &**roots, 0)
            }
        }
    }

    /// Returns the shifts with which the back end applies `Hᵀ` to unweighted `vectors`.
    fn compute_shifts(&self, vectors: &dyn MultiVector, range: Range<usize>) -> Result<Vec<f64>> {
        match self.is_centered && self.roots.is_none() {
            true => vectors.compute_means(range),
            false => Ok(vec![0.0; range.len()]),
        }
    }

    /// Applies `Hᵀ D` to the first `count` vectors, if there are weights.
    fn weight_inputs(&self, vectors: &mut dyn MultiVector, count: usize) -> Result<()> {
        let Some(roots) = &self.roots else { return Ok(()) };
        self.center(vectors, 0..count)?;
        vectors.scale_entries(0..count, &**roots)
    }

    /// Applies `D H` to products with `K`.
    fn finish_products(&self, products: &mut dyn MultiVector, range: Range<usize>) -> Result<()> {
        if let Some(roots) = &self.roots {
            products.scale_entries(range.clone(), &**roots)?;
        }
        self.center(products, range)
    }

    /// Multiplies `vectors`, the probes and the vector of weights by `K` together.
    fn apply_first_pass(
        &mut self,
        (vectors, range): (&dyn MultiVector, Range<usize>),
        (products, start): (&mut dyn MultiVector, usize),
    ) -> Result<()> {
        let (vector_count, weights, run) = (range.len(), self.weights, Run::current());
        let probes = vector_count..vector_count + self.probe_count;
        let (mut block, mut random) = (self.allocate_vectors(probes.end + 1)?, Random::new(0));
        block.copy_from(0, vectors, range)?;
        block.fill_random(probes.clone(), &mut random, f64::signum)?;
        let entries: Vec<f64> = weights.iter().collect();
        block.upload(probes.end, MatRef::from_row_major_slice(&entries, 1, entries.len()))?;
        self.weight_inputs(&mut *block, probes.end)?;
        let mut shifts = self.compute_shifts(&*block, 0..probes.end)?;
        shifts.push(0.0);

        let mut block_products = self.allocate_vectors(probes.end + 1)?;
        self.matrix.multiply(
            (&*block, 0..probes.end + 1),
            &shifts,
            (&mut *block_products, 0),
            &mut |fraction| run.report_step(STAGE, fraction),
        )?;
        products.copy_from(start, &*block_products, 0..vector_count)?;
        self.finish_products(&mut *block_products, probes.clone())?;
        self.probe_products.copy_from(0, &*block_products, probes.clone())?;
        let mut row_means = block_products.download(probes.end..probes.end + 1)?.into_vec();
        let weight_sum = weights.sum();
        row_means.iter_mut().for_each(|sum| *sum /= weight_sum);
        self.centering = Some(KernelCentering::new(
            row_means,
            &self.matrix.compute_diagonal()?,
            weights,
            self.is_centered,
        ));
        Ok(())
    }
}

impl BlockOperator for CenteredKernel<'_> {
    fn dimension(&self) -> usize {
        self.shape.row_count
    }

    fn allocate_vectors(&self, count: usize) -> Result<Box<dyn MultiVector>> {
        get_backend().allocate_vectors(count, self.dimension())
    }

    fn apply(
        &mut self,
        (vectors, range): (&dyn MultiVector, Range<usize>),
        (products, start): (&mut dyn MultiVector, usize),
    ) -> Result<()> {
        let targets = start..start + range.len();
        if self.centering.is_none() {
            self.apply_first_pass((vectors, range), (products, start))?;
        } else {
            let (run, count, shifts) =
                (Run::current(), range.len(), self.compute_shifts(vectors, range.clone())?);
            let mut weighted =
                self.roots.as_ref().map(|_| self.allocate_vectors(count)).transpose()?;
            if let Some(block) = &mut weighted {
                block.copy_from(0, vectors, range.clone())?;
                self.weight_inputs(&mut **block, count)?;
            }
            let inputs = weighted.as_deref().map_or((vectors, range), |block| (block, 0..count));
            self.matrix.multiply(inputs, &shifts, (products, start), &mut |fraction| {
                run.report_step(STAGE, fraction)
            })?;
        }
        self.finish_products(products, targets)
    }

    fn estimate_roundoff_bound(&self, max_eigenvalue: f64) -> f64 {
        let entry_scale = self.centering.as_ref().map_or(0.0, |centering| centering.entry_scale);
        let root = (self.weights.sum() * self.weights.iter().fold(0.0, f64::max)).sqrt();
        // A precomputed matrix is centered in f64 as it is read.
        estimate_roundoff(max_eigenvalue + entry_scale * root, self.precision == Precision::Float32)
            + estimate_roundoff(self.removed_mean * root, false)
    }

    fn get_truncation_bound(&self) -> f64 {
        self.truncation_bound
    }

    fn count_required_pairs(&self, values: &[f64]) -> Option<usize> {
        // One extra, since the model's sum of the eigenvalues can round the other way.
        let count = self.components.count_retained(values, self.trace()) + 1;
        matches!(self.components, Components::VarianceRatio(_)).then_some(count)
    }

    fn improve_start(
        &self,
        vectors: &mut dyn MultiVector,
        options: &DavidsonOptions,
    ) -> Result<()> {
        self.preconditioner
            .as_ref()
            .map_or(Ok(()), |preconditioner| preconditioner.improve_start(vectors, options))
    }

    fn precondition(&self, residuals: &mut dyn MultiVector, ritz_values: &[f64]) -> Result<()> {
        self.preconditioner
            .as_ref()
            .map_or(Ok(()), |preconditioner| preconditioner.apply(residuals, ritz_values))
    }
}

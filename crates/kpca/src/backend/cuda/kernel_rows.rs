//! Rows in a kernel's coordinates on the GPU, and the kernel matrix between two sets of them.

use std::ops::Range;
use std::sync::OnceLock;

use super::chunks::for_each_range;
use super::matmul::multiply_into;
use super::packed::{Packed, TILE_SIZE};
use super::tiles::{Epilogue, PairTerm, TileFunction, TiledMatrix};
use crate::backend::cpu::{MAX_DIFFERENCE_COLUMN_COUNT, get_max_safe_squared_norm};
use crate::data::Rows;
use crate::error::Result;
use crate::kernel::{FittedKernel, KernelType};
use crate::linalg::{Accumulate, max_abs};
use crate::runtime::chunk_ranges;
use crate::runtime::cuda::{Array, Context, Map};
use crate::simd;

/// With more vectors, the fused product's partial sums leave the L2 cache, and a stored block is faster.
const MAX_FUSED_VECTOR_COUNT: usize = 128;

pub(super) struct KernelRows {
    pub packed: Packed,
    /// `‖x‖²` in the kernel's coordinates, `[1, n]`.
    squared_norms: Array,
    /// Each row's product with the reference point, over the base, `[1, n]`.
    ratios: Option<Array>,
    max_squared_norm: OnceLock<f64>,
}

/// Scales the rows of `coordinates` to unit norm as they are read, without overflow or underflow.
fn normalize_rows(coordinates: &Array) -> Result<Array> {
    let apply = |factors: &[f64]| {
        Array::from_slice(coordinates.context, factors)
            .map(|factors| coordinates.map_rows(Map::Factor, &factors))
    };
    let mut factors = coordinates.sum_rows()?.magnitudes.to_vec()?;
    factors.iter_mut().for_each(|norm| *norm = norm.clamp(f64::MIN_POSITIVE, f64::MAX).recip());
    let squares = apply(&factors)?.sum_rows()?.squares.to_vec()?;
    for (factor, square) in factors.iter_mut().zip(squares) {
        *factor = if square > 0.0 { *factor / square.sqrt() } else { 0.0 };
    }
    apply(&factors)
}

impl KernelRows {
    pub fn new(
        context: &'static Context,
        kernel: &FittedKernel,
        rows: Rows<'_>,
        is_f32: bool,
    ) -> Result<Self> {
        let (row_count, column_count) = (rows.rows(), rows.columns());
        let (shape, kernel_type) = ((row_count, column_count), kernel.kernel_type());
        let packed =
            Packed::allocate_kernel_rows(context, shape, is_f32, kernel_type.is_distance_based())?;
        let allocate_row = || Array::allocate(context, 1, row_count, false);
        let (affine, reference) = (kernel.get_row_affine(), kernel.get_reference());
        let (squared_norms, ratios) =
            (allocate_row()?, reference.is_some().then(allocate_row).transpose()?);
        for_each_range(context, row_count, column_count + 16, |range| {
            let mut coordinates = rows
                .slice(range.clone())
                .to_array(context, 0..column_count)?
                .with_affine(&affine)?;
            if kernel_type == KernelType::Cosine {
                coordinates = normalize_rows(&coordinates)?;
            }
            if !kernel.reference_direction.is_empty() {
                coordinates = coordinates.map_columns(
                    Map::Offset,
                    &Array::from_slice(context, &kernel.reference_direction)?,
                );
            }
            let squares = coordinates.sum_rows()?.squares;
            squared_norms.columns(range.clone()).assign(&squares)?;
            let ratios = ratios.as_ref().map(|ratios| ratios.columns(range.clone()));
            let terms = match ratios.as_ref().zip(reference.as_ref()) {
                Some((ratios, (point, base))) => {
                    let scaled: Vec<f64> = point.iter().map(|value| value / base).collect();
                    let scaled = Array::from_slice(context, &scaled)?;
                    multiply_into(ratios, Accumulate::Replace, &scaled, &coordinates)?;
                    Some((1.0, ratios))
                }
                None => (kernel_type == KernelType::Rbf).then_some((-1.0, &squares)),
            };
            packed.write(range.start, &coordinates, Some(&squares), terms)
        })?;
        Ok(Self { packed, squared_norms, ratios, max_squared_norm: OnceLock::new() })
    }

    /// Views a `range` of rows that starts at a tile.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (squared_norms, max_squared_norm) =
            (self.squared_norms.columns(range.clone()), self.max_squared_norm.clone());
        let ratios = self.ratios.as_ref().map(|ratios| ratios.columns(range.clone()));
        Self { packed: self.packed.slice(range), squared_norms, ratios, max_squared_norm }
    }

    pub fn download_squared_norms(&self) -> Result<Vec<f64>> {
        self.squared_norms.to_vec()
    }

    pub fn compute_max_squared_norm(&self) -> Result<f64> {
        if let Some(value) = self.max_squared_norm.get() {
            return Ok(*value);
        }
        let value = max_abs(&self.download_squared_norms()?);
        Ok(*self.max_squared_norm.get_or_init(|| value))
    }

    /// Returns `k(x, x)` for each row.
    pub fn compute_diagonal(&self, kernel: &FittedKernel) -> Result<Vec<f64>> {
        let row_count = self.packed.row_count;
        if let Some(value) = kernel.get_constant_diagonal() {
            return Ok(vec![value; row_count]);
        }
        let ratios = self.ratios.as_ref().map(Array::to_vec).transpose()?;
        kernel.map_squared_norms(self.download_squared_norms()?, ratios)
    }

    /// Returns `K(self, right)`, which is evaluated when it is used.
    pub fn pair_with<'a>(
        &'a self,
        kernel: &FittedKernel,
        right: &'a Self,
    ) -> Result<TiledMatrix<'a>> {
        let (limit, reference) =
            (get_max_safe_squared_norm(self.packed.is_f32), kernel.get_reference());
        // The side with fewer rows is cheaper to measure.
        let [first, second] = if self.packed.row_count < right.packed.row_count {
            [self, right]
        } else {
            [right, self]
        };
        let (pair_term, scale) = match kernel.kernel_type() {
            KernelType::Laplacian => (PairTerm::Manhattan, -1.0),
            KernelType::Chi2 => (PairTerm::ChiSquared, -1.0),
            KernelType::Rbf
                if self.packed.depth <= MAX_DIFFERENCE_COLUMN_COUNT
                    || (first.compute_max_squared_norm()? > limit
                        && second.compute_max_squared_norm()? > limit) =>
            {
                (PairTerm::SquaredEuclidean, -1.0)
            }
            KernelType::Rbf => (PairTerm::Product, 2.0),
            _ => (PairTerm::Product, 1.0),
        };
        let epilogue = match kernel.get_epilogue() {
            _ if reference.is_some() => Epilogue::ShiftedPower,
            simd::Epilogue::Identity => Epilogue::Identity,
            simd::Epilogue::Exp2 => Epilogue::Exp2,
            simd::Epilogue::Exp2Minus1 => Epilogue::Exp2Minus1,
            simd::Epilogue::Tanh => Epilogue::Tanh,
            simd::Epilogue::Power(_) => Epilogue::Power,
        };
        let function = TileFunction {
            pair_term: pair_term as u64,
            epilogue: epilogue as u64,
            scale,
            constant: reference.map_or(kernel.get_constant(), |(_, base)| base),
            degree: kernel.kernel.degree(),
        };
        Ok(TiledMatrix { left: &self.packed, right: &right.packed, function })
    }

    /// Returns the entries of `K(self, right)`.
    pub fn compute_block(&self, kernel: &FittedKernel, right: &Self) -> Result<Array> {
        self.pair_with(kernel, right)?.compute_entries()
    }

    /// Writes `K(self, right) vectorsᵀ` to `target`.
    pub fn multiply_into(
        &self,
        kernel: &FittedKernel,
        right: &Self,
        vectors: &Array,
        target: &Array,
    ) -> Result<()> {
        let (count, is_f32) = (vectors.row_count(), self.packed.is_f32);
        if is_f32 || count <= MAX_FUSED_VECTOR_COUNT {
            let matrix = self.pair_with(kernel, right)?;
            // Each chunk recomputes the kernel, which must not cost more than its products.
            let chunk_length = self.packed.depth.next_multiple_of(MAX_FUSED_VECTOR_COUNT);
            return chunk_ranges(0..count, chunk_length).try_for_each(|range| {
                let packed = Packed::from_vectors(&vectors.rows(range.clone()), is_f32)?;
                matrix.multiply(&packed, &target.columns(range))
            });
        }
        // The packed copy of the vectors is made in parts of the depth that fit the workspace.
        let (context, height) = (target.context, count.next_multiple_of(TILE_SIZE));
        for_each_range(context, right.packed.row_count, height, |columns| {
            let (right, depth) =
                (right.slice(columns.clone()), columns.len().next_multiple_of(TILE_SIZE));
            let vectors = Packed::from_matrix(&vectors.columns(columns.clone()), depth)?;
            for_each_range(context, self.packed.row_count, depth + count, |rows| {
                let block =
                    self.slice(rows.clone()).pair_with(kernel, &right)?.compute_operand()?;
                let function = TileFunction::default();
                let product = TiledMatrix { left: &block, right: &vectors, function };
                product.write_product(&target.rows(rows), 1.0, columns.start > 0, false)
            })
        })
    }
}

//! The host side of `tile.cuh`: launches of the tile kernels.

use bytemuck::{Pod, Zeroable};

use super::chunks::wait_and_check;
use super::packed::{BLOCK_SIZE, Packed, PackedParameters, TILE_SIZE, VECTOR_PANEL_SIZE};
use crate::error::Result;
use crate::runtime::chunk_ranges;
use crate::runtime::cuda::{Array, Function, Launch};

/// These follow from the constants of the device code.
const WARP_ROWS: usize = 4;
const WARP_COLUMNS: usize = 2;
const THREAD_COUNT: usize = 256;
const STAGE_BYTES_PER_OPERAND: usize = 16 << 10;
const EXP2_TABLE_BYTES: usize = 2048;

/// The shared memory that the driver reserves for each thread block.
const RESERVED_SHARED_BYTES: usize = 1024;

/// Thread blocks for each multiprocessor, at least, so that the last wave is a small part of a launch.
const WAVE_COUNT: usize = 8;

/// The tiles that one thread block takes, at most. Their products are summed in the tiles' precision.
const MAX_STRIP_LENGTH: usize = 16;

/// Multiplications for each multiprocessor in one launch, at most: about 20 ms at the full rate.
const MAX_LAUNCH_COST: usize = 1 << 32;

/// The rate of f32 over that of f64, on a card without fast f64.
const SLOW_F64_FACTOR: usize = 32;

/// Depth blocks in one part of a split sum, at least.
const MIN_SPLIT_BLOCK_COUNT: usize = 16;

/// The term that is summed over the coordinates of two rows.
#[derive(Clone, Copy)]
pub(super) enum PairTerm {
    Product,
    SquaredEuclidean,
    Manhattan,
    ChiSquared,
}

#[derive(Clone, Copy)]
pub(super) enum Epilogue {
    Identity,
    Exp2,
    Exp2Minus1,
    Tanh,
    Power,
    ShiftedPower,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct TileFunction {
    pub pair_term: u64,
    pub epilogue: u64,
    pub scale: f64,
    pub constant: f64,
    pub degree: f64,
}

impl Default for TileFunction {
    /// The plain matrix product.
    fn default() -> Self {
        Self { scale: 1.0, ..Self::zeroed() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Write,
    WriteLower,
    Multiply,
    MultiplySymmetric,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct TileParameters {
    left: PackedParameters,
    right: PackedParameters,
    vectors: PackedParameters,
    function: TileFunction,
    mode: u64,
    operands_per_slab: u32,
    operands_per_stage: u32,
    has_terms: u32,
    panel_count: u32,
    depth: u32,
    tile_count: u32,
    steps: [u32; 2],
    strip_count: u32,
    stage_bytes: u32,
    slabs: u64,
    row_stride: u64,
    slab_stride: u64,
    cache: u64,
    cached_step_count: u32,
    is_cache_filled: u32,
}

impl TileParameters {
    fn with_slabs(self, slabs: &Array, slab_stride: usize) -> Self {
        let (row_stride, slab_stride) = (slabs.column_count() as u64, slab_stride as u64);
        Self { slabs: slabs.pointer(), row_stride, slab_stride, ..self }
    }
}

/// The stored tiles of the first steps of a symmetric product.
pub(super) struct TileCache {
    /// Room for `[steps, tile rows * TILE_SIZE²]` entries.
    pub tiles: Array,
    pub is_filled: bool,
}

/// The matrix `function(left rightᵀ)`, which is never held whole unless it is asked for.
pub(super) struct TiledMatrix<'a> {
    pub left: &'a Packed,
    pub right: &'a Packed,
    pub function: TileFunction,
}

impl TiledMatrix<'_> {
    /// The steps of a symmetric product, each of which has one tile for each tile row.
    pub fn symmetric_step_count(packed: &Packed) -> usize {
        packed.tile_count() / 2 + 1
    }

    fn uses_tensor_cores(&self) -> bool {
        self.function.pair_term == PairTerm::Product as u64
    }

    fn build_parameters(&self, mode: Mode) -> TileParameters {
        let [left, right] = [self.left, self.right].map(match self.uses_tensor_cores() {
            true => Packed::to_parameters,
            false => Packed::to_plain_parameters,
        });
        TileParameters {
            left,
            right,
            function: self.function,
            mode: mode as u64,
            depth: self.left.depth as u32,
            tile_count: self.left.tile_count() as u32,
            operands_per_slab: left.depth_operand_count as u32,
            ..TileParameters::default()
        }
    }

    fn get_scalar_bytes(&self) -> usize {
        if self.left.is_f32 { size_of::<f32>() } else { size_of::<f64>() }
    }

    /// Returns the kernel, and how many of its thread blocks should share a multiprocessor.
    fn select_function(&self) -> (Function, usize) {
        let TileFunction { epilogue, degree, .. } = self.function;
        let is_inlined = [Epilogue::Identity as u64, Epilogue::Exp2 as u64].contains(&epilogue)
            || (epilogue == Epilogue::Power as u64 && [2.0, 3.0].contains(&degree));
        match (self.uses_tensor_cores(), self.left.is_f32) {
            (true, false) => (Function::ProductTilesF64, 1),
            (true, true) if is_inlined => {
                (Function::InlinedTilesF32, 1 + usize::from(self.left.context().architecture >= 90))
            }
            (true, true) => (Function::ProductTilesF32, 1),
            (false, false) => (Function::DistanceTilesF64, 1),
            (false, true) => (Function::DistanceTilesF32, 1),
        }
    }

    /// Launches the kernel with the longest stages that its share of the shared memory holds.
    fn launch(&self, mut parameters: TileParameters, split_count: usize) -> Result<()> {
        let (context, (function, block_count)) = (self.left.context(), self.select_function());
        let (stage_count, table_bytes) = match context.architecture {
            ..80 => (2, 0),
            _ => (3, usize::from(matches!(function, Function::ProductTilesF64)) * EXP2_TABLE_BYTES),
        };
        let workspace_bytes =
            WARP_ROWS * TILE_SIZE * BLOCK_SIZE * self.get_scalar_bytes() + table_bytes;
        let max_bytes = (context.max_shared_bytes + RESERVED_SHARED_BYTES) / block_count;
        let operand_bytes = stage_count * STAGE_BYTES_PER_OPERAND;
        // Cached tiles have no operands, and the distance kernels read theirs through the L1 cache.
        let has_operands = self.uses_tensor_cores() && parameters.is_cache_filled == 0;
        parameters.operands_per_slab *= u32::from(has_operands);
        parameters.has_terms = u32::from(has_operands && parameters.left.terms != 0);
        let max_count = parameters.operands_per_slab;
        let free_bytes = max_bytes.saturating_sub(RESERVED_SHARED_BYTES + workspace_bytes);
        let operand_count = (free_bytes / operand_bytes).min(max_count as usize).max(1);
        parameters.operands_per_stage = operand_count as u32;
        parameters.stage_bytes = (operand_count * STAGE_BYTES_PER_OPERAND) as u32;
        let launch = Launch {
            grid: (self.left.tile_count() * parameters.strip_count as usize, split_count),
            thread_count: THREAD_COUNT,
            shared_bytes: operand_count * operand_bytes + workspace_bytes,
        };
        context.launch(function, launch, &parameters)
    }

    /// Computes the f64 entries as `split_count` slabs of partial sums. Returns the first, and their stride.
    fn write_slabs(&self, mode: Mode, split_count: usize) -> Result<(Array, usize)> {
        let [height, width] = [self.left, self.right]
            .map(|side| side.row_count.next_multiple_of(TILE_SIZE / WARP_COLUMNS));
        // `sum_slabs` also reads the tiles that `Mode::WriteLower` skips.
        let allocate =
            if matches!(mode, Mode::WriteLower) { Array::zeros } else { Array::allocate };
        let slabs = allocate(self.left.context(), split_count * height, width, false)?;
        let mut parameters = self.build_parameters(mode).with_slabs(&slabs, height * width);
        parameters.strip_count = self.right.tile_count() as u32;
        parameters.steps = [0, parameters.strip_count];
        parameters.operands_per_slab = parameters.operands_per_slab.div_ceil(split_count as u32);
        self.launch(parameters, split_count)?;
        Ok((slabs.rows(0..self.left.row_count).columns(0..self.right.row_count), height * width))
    }

    /// Returns the number of strips with which the row tiles occupy every multiprocessor.
    fn get_parallel_strip_count(&self) -> usize {
        (WAVE_COUNT * self.left.context().multiprocessor_count).div_ceil(self.left.tile_count())
    }

    /// Returns all entries, in f64 only.
    pub fn compute_entries(&self) -> Result<Array> {
        Ok(self.write_slabs(Mode::Write, 1)?.0)
    }

    /// Returns all entries in f64, as the operand of a further product.
    pub fn compute_operand(&self) -> Result<Packed> {
        let (context, step_count) = (self.left.context(), self.right.tile_count());
        let shape = (self.left.row_count, step_count * TILE_SIZE);
        let operand = Packed::allocate(context, shape, TILE_SIZE, false)?;
        // A product with no vectors only fills its cache.
        let parameters = TileParameters {
            steps: [0, step_count as u32],
            strip_count: self.get_parallel_strip_count().min(step_count) as u32,
            cache: operand.to_parameters().operands,
            cached_step_count: step_count as u32,
            ..self.build_parameters(Mode::Multiply)
        };
        self.launch(parameters, 1).map(|()| operand)
    }

    /// Writes or adds `scale` times a plain product, whose sums are split if it has few tiles. With
    /// `is_lower`, entries above the diagonal are unspecified.
    pub fn write_product(
        &self,
        target: &Array,
        scale: f64,
        is_accumulated: bool,
        is_lower: bool,
    ) -> Result<()> {
        let (rows, columns) = (self.left.tile_count(), self.right.tile_count());
        let (mode, tile_count) = if is_lower {
            (Mode::WriteLower, rows * (rows + 1) / 2)
        } else {
            (Mode::Write, rows * columns)
        };
        let (block_count, processor_count) =
            (self.left.depth.div_ceil(BLOCK_SIZE), self.left.context().multiprocessor_count);
        let max_count = (WAVE_COUNT * processor_count / tile_count).clamp(1, processor_count);
        let split_count =
            block_count.div_ceil(block_count.div_ceil(max_count).max(MIN_SPLIT_BLOCK_COUNT));
        let (slab, stride) = self.write_slabs(mode, split_count)?;
        target.write_slab_sum(&slab, (split_count, stride), scale, is_accumulated)
    }

    /// Writes the product with the transpose of `vectors`, `[k, columns]`, to `target`, `[rows, k]`.
    pub fn multiply(&self, vectors: &Packed, target: &Array) -> Result<()> {
        self.multiply_by_steps(vectors, target, None, &mut |_| {})
    }

    /// As `multiply`. With a `cache`, the matrix is symmetric and only half of its tiles are computed.
    pub fn multiply_by_steps(
        &self,
        vectors: &Packed,
        target: &Array,
        cache: Option<&TileCache>,
        report_progress: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let (context, tile_count, is_symmetric) =
            (target.context, self.left.tile_count(), cache.is_some());
        let (mode, step_count) = match is_symmetric {
            true => (Mode::MultiplySymmetric, Self::symmetric_step_count(self.left)),
            false => (Mode::Multiply, self.right.tile_count()),
        };
        let (height, width) =
            (tile_count * TILE_SIZE, vectors.row_count.next_multiple_of(BLOCK_SIZE));
        let (launch_length, max_strip_count) =
            self.plan_launches(step_count, width, is_symmetric)?;
        let max_slab_count =
            WARP_COLUMNS * max_strip_count + usize::from(is_symmetric) * launch_length;
        let slabs = Array::allocate(context, max_slab_count * height, width, self.left.is_f32)?;
        let first_slab = slabs.rows(0..self.left.row_count).columns(0..vectors.row_count);
        let mut parameters = self.build_parameters(mode).with_slabs(&slabs, height * width);
        parameters.vectors = vectors.to_parameters();
        parameters.panel_count = vectors.row_count.div_ceil(VECTOR_PANEL_SIZE) as u32;
        let cached_count = cache.map_or(0, |cache| cache.tiles.row_count());
        parameters.cached_step_count = cached_count as u32;
        let parts = [0..cached_count, cached_count..step_count];
        for steps in parts.into_iter().flat_map(|part| chunk_ranges(part, launch_length)) {
            let cache = cache.filter(|_| steps.start < cached_count);
            (parameters.cache, parameters.is_cache_filled) =
                cache.map_or((0, 0), |cache| (cache.tiles.pointer(), cache.is_filled.into()));
            if steps.start > 0 {
                wait_and_check(context)?;
                report_progress(steps.start as f64 / step_count as f64);
            }
            let strip_count = max_strip_count.min(steps.len());
            (parameters.steps, parameters.strip_count) =
                ([steps.start as u32, steps.end as u32], strip_count as u32);
            self.launch(parameters, 1)?;
            let transposed_count =
                steps.clone().filter(|step| is_symmetric && 2 * step % tile_count != 0).count();
            let slab_count = WARP_COLUMNS * strip_count + transposed_count;
            target.write_slab_sum(
                &first_slab,
                (slab_count, height * width),
                1.0,
                steps.start > 0,
            )?;
        }
        report_progress(1.0);
        Ok(())
    }

    /// Returns the steps in one launch and its strip count, within the limits on time and memory.
    fn plan_launches(
        &self,
        step_count: usize,
        vector_count: usize,
        is_symmetric: bool,
    ) -> Result<(usize, usize)> {
        let (context, tile_count) = (self.left.context(), self.left.tile_count());
        let slowdown = if context.has_fast_f64 || self.left.is_f32 { 1 } else { SLOW_F64_FACTOR };
        let step_cost = tile_count
            * TILE_SIZE
            * TILE_SIZE
            * (self.left.depth + 2 * vector_count + 32)
            * slowdown;
        let slab_bytes = tile_count * TILE_SIZE * vector_count * self.get_scalar_bytes();
        let slab_count =
            context.get_workspace_bytes(WARP_COLUMNS * step_count * slab_bytes)? / slab_bytes;
        let max_strip_count = (slab_count / WARP_COLUMNS).max(1);
        let max_length = (MAX_LAUNCH_COST * context.multiprocessor_count / step_cost)
            .min(if is_symmetric { slab_count } else { max_strip_count * MAX_STRIP_LENGTH });
        let length = step_count.div_ceil(step_count.div_ceil(max_length.max(1)));
        let parallel_count = self.get_parallel_strip_count();
        Ok((
            length,
            length.div_ceil(MAX_STRIP_LENGTH).max(parallel_count).min(max_strip_count).min(length),
        ))
    }
}

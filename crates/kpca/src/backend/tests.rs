//! Conformance of a back end to its traits, against plain loops.

use super::*;
use crate::data::{Affine, DeviceMatrix, Input, Matrix, Rows, SparseMatrix, draw_priority};
use crate::error::Result;
use crate::kernel::{FittedKernel, Kernel, KernelType};
use crate::linalg::{Accumulate, invert_lower, max_abs};
use crate::random::Random;
use crate::report::Precision;
use crate::runtime::{Device, PackedCache};

const F64_TOLERANCE: f64 = 1e-10;
const F32_TOLERANCE: f64 = 1e-4;
const PRECISIONS: [(Precision, f64); 2] =
    [(Precision::Float64, F64_TOLERANCE), (Precision::Float32, F32_TOLERANCE)];

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    let limit = tolerance * max_abs(expected).max(1.0);
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= limit,
            "entry {index} is {actual}, expected {expected}"
        );
    }
}

#[track_caller]
fn assert_matrix_close(actual: &Matrix, expected: &Matrix, tolerance: f64) {
    assert_eq!(actual.rows(), expected.rows());
    assert_close(actual.as_slice(), expected.as_slice(), tolerance);
}

fn build_vector(length: usize, get_entry: impl Fn(usize) -> f64) -> Vec<f64> {
    (0..length).map(get_entry).collect()
}

fn sum_terms(count: usize, get_term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(get_term).sum()
}

fn multiply(a: &Matrix, b: &Matrix) -> Matrix {
    Matrix::from_fn(a.rows(), b.columns(), |i, j| sum_terms(b.rows(), |l| a[(i, l)] * b[(l, j)]))
}

fn transpose(a: &Matrix) -> Matrix {
    Matrix::from_fn(a.columns(), a.rows(), |i, j| a[(j, i)])
}

fn map_entries(a: &Matrix, map: impl Fn(usize, usize, f64) -> f64) -> Matrix {
    Matrix::from_fn(a.rows(), a.columns(), |i, j| map(i, j, a[(i, j)]))
}

/// Returns nonnegative multiples of 1/64, which are exact in f32. A third of them are zero.
fn generate_data(row_count: usize, column_count: usize) -> Matrix {
    let uniform = Random::new(row_count as u64).uniform_matrix(row_count, column_count);
    map_entries(&uniform, |i, j, u| f64::from((i + j) % 3 != 0) * (64.0 * u + 33.0).floor() / 64.0)
}

/// Calls `check` on `x` as dense f64, dense f32 and sparse input, and in the memory of the current GPU.
fn for_each_storage(x: &Matrix, check: impl Fn(Rows<'_>) -> Result<()>) -> Result<()> {
    check(x.as_rows())?;
    check(x.clone().convert::<f32>().as_rows())?;
    if let device @ Device(Some(_)) = Run::get_device() {
        check(DeviceMatrix::upload(x, device)?.as_rows())?;
    }
    check(SparseMatrix::copy_of(x.as_rows()).view().as_rows())
}

fn evaluate_kernel(kernel: &Kernel, x: &[f64], y: &[f64]) -> f64 {
    let sum = |get_term: fn(f64, f64) -> f64| sum_terms(x.len(), |c| get_term(x[c], y[c]));
    let (gamma, dot) = (kernel.gamma().unwrap_or(1.0), sum(|a, b| a * b));
    match kernel.kernel_type() {
        KernelType::Rbf => (-gamma * sum(|a, b| (a - b).powi(2))).exp(),
        KernelType::Laplacian => (-gamma * sum(|a, b| (a - b).abs())).exp(),
        KernelType::Chi2 => (-gamma * sum(|a, b| (a - b).powi(2) / (a + b).max(1e-300))).exp(),
        KernelType::Poly => (gamma * dot + kernel.coef0()).powf(kernel.degree()),
        KernelType::Sigmoid => (gamma * dot + kernel.coef0()).tanh(),
        KernelType::Cosine => dot / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
        _ => dot,
    }
}

fn evaluate_block(kernel: &Kernel, x: &Matrix, y: &Matrix) -> Matrix {
    Matrix::from_fn(x.rows(), y.rows(), |i, j| evaluate_kernel(kernel, x.row(i), y.row(j)))
}

fn copy_to_backend(backend: &dyn Backend, values: &Matrix) -> Result<Box<dyn MultiVector>> {
    let mut vectors = backend.allocate_vectors(values.rows(), values.columns())?;
    vectors.upload(0, values.as_faer())?;
    Ok(vectors)
}

fn check_operator(backend: &dyn Backend, source: KernelSource<'_>, k: &Matrix) -> Result<()> {
    let (n, shifts) = (k.rows(), [0.0, 0.25, -1.0]);
    let vectors = Random::new(1).uniform_matrix(3, n);
    let expected = multiply(&map_entries(&vectors, |i, _, value| value - shifts[i]), k);
    let block = copy_to_backend(backend, &vectors)?;
    let costs = backend.get_kernel_cost_model();
    let shape = (costs.get_shape)(source);
    assert_eq!(shape.row_count, n);
    for (precision, tolerance) in PRECISIONS {
        assert!((costs.estimate_operator_bytes)(&shape, precision, 3, 1) > 0);
        // The triangle takes at least `2 n²` bytes, so these cache none, part and all of it.
        for max_bytes in [0, n * n, usize::MAX] {
            let mut operator = backend.build_symmetric_operator(source, precision, max_bytes)?;
            assert!(operator.stored_bytes() <= max_bytes);
            assert_close(&operator.compute_diagonal()?, &build_vector(n, |i| k[(i, i)]), tolerance);
            // The first product fills the cache, and the second reads it.
            for _ in 0..2 {
                let (mut products, mut progress) = (backend.allocate_vectors(4, n)?, 0.0);
                let report_progress = &mut |fraction| progress = fraction;
                operator.multiply(
                    (&*block, 0..3),
                    &shifts,
                    (&mut *products, 1),
                    report_progress,
                )?;
                assert_matrix_close(&products.download(1..4)?, &expected, tolerance);
                assert_eq!(progress, 1.0);
            }
        }
    }
    Ok(())
}

fn check_block_products(
    backend: &dyn Backend,
    fitted: &FittedKernel,
    rows: Rows<'_>,
    k: &Matrix,
) -> Result<()> {
    let vectors = Random::new(1).uniform_matrix(3, k.rows());
    for split in [0, SPLIT_MULTIPLE].into_iter().filter(|&split| split < k.rows()) {
        let is_in_block = |i: usize, j: usize| split == 0 || (i < split) != (j < split);
        let expected =
            multiply(&vectors, &map_entries(k, |i, j, value| f64::from(is_in_block(i, j)) * value));
        for (precision, tolerance) in PRECISIONS {
            let mut product =
                backend.prepare_block_product(fitted, rows, split, precision, usize::MAX)?;
            for _ in 0..2 {
                assert_matrix_close(&product(vectors.as_faer())?, &expected, tolerance);
            }
        }
    }
    Ok(())
}

fn check_kernel_values(
    backend: &dyn Backend,
    fitted: &FittedKernel,
    rows: Rows<'_>,
    k: &Matrix,
) -> Result<()> {
    let (n, offsets) = (k.rows(), [0.5, -2.0]);
    check_block_products(backend, fitted, rows, k)?;
    assert_matrix_close(&backend.compute_kernel_matrix(fitted, rows)?, k, F64_TOLERANCE);
    let diagonal = backend.compute_kernel_diagonal(fitted, rows)?;
    assert_close(&diagonal, &build_vector(n, |i| k[(i, i)]), F64_TOLERANCE);
    if fitted.kernel_type().is_distance_based() {
        let mut actual = backend.compute_distances(fitted, rows)?;
        let mut expected: Vec<f64> =
            (0..n).flat_map(|i| &k.row(i)[..i]).map(|value| -value.log2()).collect();
        actual.sort_unstable_by(f64::total_cmp);
        expected.sort_unstable_by(f64::total_cmp);
        assert_close(&actual, &expected, F64_TOLERANCE);
    }
    let coefficients = Random::new(2).uniform_matrix(3, n);
    let outputs = multiply(k, &transpose(&coefficients));
    let expected = Matrix::from_fn(n - 2, 2, |i, j| outputs[(i + 2, j)] - offsets[j]);
    for (precision, tolerance) in PRECISIONS {
        let expansion = backend.prepare_expansion(fitted, rows, &coefficients, precision)?;
        let actual =
            expansion.evaluate(rows.slice(2..n), &offsets, precision == Precision::Float32)?;
        assert_matrix_close(&actual.into_matrix(), &expected, tolerance);
    }
    check_operator(backend, KernelSource::Computed(fitted, rows), k)
}

/// Factors with rows 0, 1 and 2 as pivots, and checks the Nyström features of those pivots.
fn check_nystrom(
    backend: &dyn Backend,
    fitted: &FittedKernel,
    rows: Rows<'_>,
    k: &Matrix,
) -> Result<()> {
    let (n, mut schur, mut features) = (k.rows(), k.clone(), Matrix::zeros(k.rows(), 3)?);
    let mut factor = backend.prepare_cholesky_factor(fitted, rows, 3)?;
    assert!(factor.estimate_roundoff_factor(0) >= 1.0);
    for (indices, pivots, scale) in
        [([0, 1, n - 1], &[0, 1][..], None), ([4, 2, 5], &[2], Some(0.5))]
    {
        let (block, gram) = factor.compute_schur_block(&indices, scale)?;
        assert_matrix_close(
            &block,
            &Matrix::from_fn(3, 3, |i, j| schur[(indices[i], indices[j])]),
            F64_TOLERANCE,
        );
        if let Some(scale) = scale {
            let scaled = Matrix::from_fn(3, n, |i, j| scale * schur[(indices[i], j)]);
            assert_matrix_close(
                &gram.unwrap(),
                &multiply(&scaled, &transpose(&scaled)),
                F64_TOLERANCE,
            );
        }
        for &p in pivots {
            (p..n).for_each(|i| features[(i, p)] = schur[(i, p)] / schur[(p, p)].sqrt());
            schur = map_entries(&schur, |i, j, value| value - features[(i, p)] * features[(j, p)]);
        }
        let lower =
            Matrix::from_fn(pivots.len(), pivots.len(), |i, j| features[(pivots[i], pivots[j])]);
        factor.append_pivots(pivots, &lower)?;
        assert_close(factor.residuals(), &build_vector(n, |i| schur[(i, i)]), F64_TOLERANCE);
    }
    let (pivots, lower) = factor.extract_pivot_factor()?;
    assert_eq!(pivots, [0, 1, 2]);
    assert_close(lower.as_slice(), &features.as_slice()[..9], F64_TOLERANCE);

    let (inverse, origin) = (invert_lower(lower)?, [0.5, -0.25, 0.125]);
    let map = backend.prepare_feature_map(fitted, rows.slice(0..3), &inverse)?;
    assert_matrix_close(&map.compute_features(rows)?, &features, F64_TOLERANCE);
    let (stored, scatter) = map.store_features(rows, Some(&origin))?;
    let means = build_vector(3, |j| sum_terms(n, |i| features[(i, j)]) / n as f64);
    let centered = map_entries(&features, |_, j, value| value - means[j]);
    assert_matrix_close(&scatter, &multiply(&transpose(&centered), &centered), F32_TOLERANCE);
    let values = Random::new(6).uniform_matrix(2, n);
    let (mut vectors, coordinates) =
        (copy_to_backend(backend, &values)?, multiply(&values, &centered));
    assert_matrix_close(&stored.multiply(&*vectors, 2)?, &coordinates, F32_TOLERANCE);
    stored.add_combinations(coordinates.as_faer(), &mut *vectors)?;
    let expected = map_entries(&multiply(&coordinates, &transpose(&centered)), |i, j, sum| {
        sum + values[(i, j)]
    });
    assert_matrix_close(&vectors.download(0..2)?, &expected, F32_TOLERANCE);

    let augment = |origin: [f64; 3]| {
        Matrix::from_fn(4, n, |j, i| if j < 3 { features[(i, j)] - origin[j] } else { 1.0 })
    };
    let gram = multiply(&augment([0.0; 3]), &transpose(&augment([0.0; 3])));
    let projected = multiply(&augment(origin), &Matrix::from_fn(n, 3, |i, j| k[(i, j)]));
    for (products, expected, sampling) in [
        (FeatureProducts::None, Matrix::default(), None),
        (FeatureProducts::Gram, gram, Some((3, 10))),
        (FeatureProducts::Projected { coefficients: &inverse, origin: &origin }, projected, None),
    ] {
        let (mut sums, selected) =
            map.accumulate_features(rows, products, ResidualSelection { count: 2, sampling })?;
        if matches!(products, FeatureProducts::Gram) {
            sums.products.mirror_lower();
        }
        assert_matrix_close(&sums.products, &expected, F64_TOLERANCE);
        let traces = [k, &schur].map(|matrix| sum_terms(n, |i| matrix[(i, i)]));
        assert_close(&[sums.kernel_trace, sums.residual_trace], &traces, F64_TOLERANCE);
        assert_eq!((sums.row_count, selected.len()), (n, 2));
        let priorities = build_vector(n, |i| {
            sampling.map_or(schur[(i, i)], |(seed, first)| {
                draw_priority(schur[(i, i)].abs(), seed, first + i as u64)
            })
        });
        for (priority, index) in selected {
            assert_close(&[priority], &[priorities[index]], F64_TOLERANCE);
            assert!(priorities.iter().filter(|other| **other > 1.000_001 * priority).count() < 2);
        }
    }
    Ok(())
}

/// Derivatives are defined up to a constant factor, so both sides are normalized.
fn check_derivative(backend: &dyn Backend, fitted: &FittedKernel, rows: Rows<'_>) -> Result<()> {
    let normalize = |values: &[f64]| build_vector(values.len(), |i| values[i] / max_abs(values));
    let (kernel, basis, n, d) = (&fitted.kernel, rows.to_matrix()?, rows.rows(), rows.columns());
    let points = map_entries(&generate_data(3, d), |_, _, value| value + 0.125);
    let coefficients = Random::new(3).uniform_matrix(3, n);
    let derivative = backend.prepare_derivative(fitted, rows)?;
    let sum_differences = |power: i32| {
        Matrix::from_fn(3, d, |output, column| {
            let [above, below] = [1e-6, -1e-6].map(|step| {
                let moved = map_entries(&points, |_, j, it| it + step * f64::from(j == column));
                multiply(&coefficients, &evaluate_block(kernel, &basis, &moved))
            });
            sum_terms(3, |i| (above[(output, i)] - below[(output, i)]).powi(power))
        })
    };
    let sums = derivative.accumulate_gradients(points.as_rows(), coefficients.as_faer())?;
    for (actual, expected) in
        [(sums.values, sum_differences(1)), (sums.squares, sum_differences(2))]
    {
        assert_close(&normalize(actual.as_slice()), &normalize(expected.as_slice()), 1e-6);
    }

    let values = evaluate_block(kernel, &points, &basis);
    let weights = map_entries(&values, |i, b, value| {
        coefficients[(i, b)]
            * match kernel.kernel_type() {
                KernelType::Poly => value.powf(1.0 - kernel.degree().recip()),
                KernelType::Sigmoid => 1.0 - value * value,
                _ => value,
            }
    });
    let expected = Matrix::from_fn(3, d + 2, |i, j| {
        sum_terms(n, |b| match j.checked_sub(d) {
            None => weights[(i, b)] * fitted.affine.apply(j, basis[(b, j)]),
            Some(0) => weights[(i, b)],
            Some(_) => weights[(i, b)].abs(),
        })
    });
    let coordinates = map_entries(&points, |_, j, value| fitted.affine.apply(j, value));
    let sums = derivative
        .compute_weighted_sums(&coordinates, &coefficients.iter_rows().collect::<Vec<_>>())?;
    let actual = Matrix::from_faer(sums.view().subcols(0, d + 2));
    assert_close(&normalize(actual.as_slice()), &normalize(expected.as_slice()), F64_TOLERANCE);
    Ok(())
}

fn check_centered_data(backend: &dyn Backend, rows: Rows<'_>, is_mean_small: bool) -> Result<()> {
    let (x, n, d) = (rows.to_matrix()?, rows.rows(), rows.columns());
    let affine = Affine {
        shift: build_vector(d, |j| sum_terms(n, |i| x[(i, j)]) / n as f64),
        factor: build_vector(d, |j| if is_mean_small { 1.0 } else { 0.5 + (j % 3) as f64 }),
    };
    let centered = map_entries(&x, |_, j, value| (value - affine.shift[j]) * affine.factor[j]);
    let centering = Centering { affine: &affine, is_mean_small };
    for (side, m) in [(GramSide::Rows, transpose(&centered)), (GramSide::Columns, centered)] {
        let (mut data, p) = (backend.prepare_centered_data(rows, centering, side), m.columns());
        assert_eq!(data.dimension(), p);
        // These are two rows of a Householder reflection, so they are orthonormal.
        let axes = Matrix::from_fn(2, p, |i, j| f64::from(i == j) - 2.0 / p as f64);
        let (gram, scores) = (multiply(&transpose(&m), &m), multiply(&m, &transpose(&axes)));
        let compute_errors = |rank| {
            build_vector(m.rows(), |i| {
                sum_terms(p, |j| {
                    (m[(i, j)] - sum_terms(rank, |l| scores[(i, l)] * axes[(l, j)])).powi(2)
                })
            })
        };
        let (cache, factors) = (PackedCache::default(), [2.0, 0.5]);
        let projection = Projection {
            centering,
            axes: &axes,
            score_factors: Some(factors.into()),
            basis: axes.as_faer().subrows(0, 1),
        };
        let prepared =
            (side == GramSide::Columns).then(|| backend.prepare_axes(projection, &cache));
        for (use_f32, tolerance) in [(false, F64_TOLERANCE), (true, F32_TOLERANCE)] {
            let (actual, sums) = data.compute_gram(use_f32)?;
            assert_matrix_close(&actual, &gram, tolerance);
            assert_close(
                &sums,
                &build_vector(p, |j| sum_terms(m.rows(), |i| m[(i, j)])),
                10.0 * tolerance,
            );
            if let Some(prepared) = &prepared {
                let expected = map_entries(&scores, |_, j, score| factors[j] * score);
                assert_matrix_close(
                    &prepared.compute_scores(rows, use_f32)?.into_matrix(),
                    &expected,
                    tolerance,
                );
                assert_close(
                    &prepared.compute_reconstruction_errors(rows)?,
                    &compute_errors(1),
                    F64_TOLERANCE,
                );
            }
        }
        let mut products = axes.clone();
        data.multiply(axes.as_faer(), products.as_faer_mut(), "Multiplying")?;
        assert_matrix_close(&products, &multiply(&axes, &gram), F64_TOLERANCE);
        assert_close(
            &data.compute_reconstruction_errors(axes.as_faer())?,
            &compute_errors(2),
            F64_TOLERANCE,
        );
        assert_matrix_close(&data.project(axes.as_faer())?, &transpose(&scores), F64_TOLERANCE);
    }
    let (costs, shape) = (backend.data_cost_model(), DataShape::from(rows));
    let estimates = [
        backend.estimate_centered_data_bytes(rows, 1 << 30),
        costs.estimate_gram_cost(shape),
        costs.estimate_product_cost(shape, 2, 2),
        costs.estimate_gram_bytes(shape.gram_dimension(), 1),
        costs.estimate_product_bytes(shape, 2, 1),
        costs.estimate_axes_bytes(2, d),
    ];
    assert!(estimates.iter().all(|estimate| (0.0..f64::INFINITY).contains(estimate)));
    Ok(())
}

fn check_multi_vector(backend: &dyn Backend, n: usize) -> Result<()> {
    let check = |vectors: &dyn MultiVector, expected: &Matrix| {
        vectors.read(0..expected.rows(), &mut |actual| {
            assert_matrix_close(&Matrix::from_faer(actual), expected, F64_TOLERANCE);
            Ok(())
        })
    };
    let (values, rotation) =
        (Random::new(4).uniform_matrix(3, n), Random::new(5).uniform_matrix(2, 3));
    let (mut source, mut target) =
        (backend.allocate_vectors(4, n)?, backend.allocate_vectors(3, n)?);
    source.update(1..4, &mut |out| crate::linalg::copy(out, values.as_faer()))?;
    let rotated = multiply(&rotation, &values);
    for (mode, factor) in
        [(Accumulate::Subtract, -1.0), (Accumulate::Replace, 1.0), (Accumulate::Add, 2.0)]
    {
        target.combine(1, mode, &rotation, &*source, 1)?;
        check(
            &*target,
            &Matrix::from_fn(3, n, |i, j| if i == 0 { 0.0 } else { factor * rotated[(i - 1, j)] }),
        )?;
    }
    source.compact(&[1, 2, 3])?;
    let (mut copy, means) = (
        backend.allocate_vectors(3, n)?,
        build_vector(2, |i| sum_terms(n, |j| values[(i + 1, j)]) / n as f64),
    );
    copy.copy_from(0, &*source, 1..3)?;
    assert_close(&copy.compute_means(0..2)?, &means, F64_TOLERANCE);
    copy.center(0..2)?;
    check(&*copy, &Matrix::from_fn(2, n, |i, j| values[(i + 1, j)] - means[i]))?;
    let expected = map_entries(&multiply(&rotated, &transpose(&values)), |_, _, value| 2.0 * value);
    assert_matrix_close(
        &target.compute_inner_products(1..3, &*source, 3)?,
        &expected,
        F64_TOLERANCE,
    );
    source.rotate(&rotation)?;
    let norms = build_vector(2, |i| sum_terms(n, |j| rotated[(i, j)].powi(2)).sqrt());
    assert_close(&source.scale(2, -3.0)?, &[3.0 * norms[0], 3.0 * norms[1]], F64_TOLERANCE);
    check(&*source, &map_entries(&rotated, |_, _, value| -3.0 * value))?;
    target.normalize(3)?;
    check(
        &*target,
        &Matrix::from_fn(
            3,
            n,
            |i, j| if i == 0 { 0.0 } else { rotated[(i - 1, j)] / norms[i - 1] },
        ),
    )
}

/// The vectors are longer than one task of an upload.
fn check_random_vectors(backend: &dyn Backend) -> Result<()> {
    let (mut vectors, mut random) = (backend.allocate_vectors(3, 20_001)?, Random::new(7));
    vectors.fill_random(1..3, &mut random, f64::abs)?;
    vectors.fill_random(0..1, &mut random, f64::abs)?;
    let expected = Random::new(7).uniform_matrix(3, 20_001);
    let expected = Matrix::from_fn(3, 20_001, |i, j| expected[((i + 2) % 3, j)].abs());
    assert_matrix_close(&vectors.download(0..3)?, &expected, 0.0);
    Ok(())
}

/// The rows are longer than one stage of a GPU's pipeline, and the output counts lie on both sides
/// of its fused product's limit, which grows with the column count. Each output must be accurate at
/// its own magnitude.
fn check_scaled_expansions(backend: &dyn Backend) -> Result<()> {
    let get_scale = |index: usize| 2_f64.powi(20 * (index % 3) as i32 - 20);
    let kernels = [Kernel::linear(), Kernel::rbf(0.02), Kernel::laplacian(0.02)];
    let shapes = [(83, 19), (83, 131), (139, 259)];
    for (kernel, (d, count)) in kernels.iter().flat_map(|kernel| shapes.map(|it| (kernel, it))) {
        let (basis, queries) = (generate_data(131, d), generate_data(9, d));
        let is_linear = kernel.kernel_type() == KernelType::Linear;
        let get_row_scale = |row| if is_linear { get_scale(row) } else { 1.0 };
        let rows = map_entries(&queries, |i, _, value| value * get_row_scale(i));
        let fitted = FittedKernel::new(kernel, Affine::identity(d));
        for (precision, tolerance) in PRECISIONS {
            let uniform = Random::new(2).uniform_matrix(count, 131);
            let coefficients = map_entries(&uniform, |i, _, value| value * get_scale(i));
            let actual: Matrix = backend
                .prepare_expansion(&fitted, basis.as_rows(), &coefficients, precision)?
                .evaluate(rows.as_rows(), &vec![0.0; count], false)?
                .into_matrix();
            assert_matrix_close(
                &map_entries(&actual, |i, j, value| value / get_row_scale(i) / get_scale(j)),
                &multiply(&evaluate_block(kernel, &queries, &basis), &transpose(&uniform)),
                tolerance / 20.0,
            );
        }
    }
    Ok(())
}

/// The Laplacian kernel of one column is 2 to the power of minus a difference.
fn check_exponential(backend: &dyn Backend) -> Result<()> {
    let x = Matrix::from_fn(60, 1, |i, _| (i as f64).powi(3) / 4096.0);
    let fitted = FittedKernel::new(&Kernel::laplacian(std::f64::consts::LN_2), Affine::identity(1));
    let values = backend.compute_kernel_matrix(&fitted, x.as_rows())?;
    let ratios = map_entries(&values, |i, j, value| value * (x[(i, 0)] - x[(j, 0)]).abs().exp2());
    assert_close(ratios.as_slice(), &[1.0; 3600], 4.0 * f64::EPSILON);
    Ok(())
}

/// The RBF kernel of many columns takes a GPU's product kernel, whose exponential is a table. These
/// rows have exact squared distances.
fn check_product_exponential(backend: &dyn Backend) -> Result<()> {
    let x = Matrix::from_fn(60, 8, |i, j| if j == 0 { (i * i) as f64 / 1024.0 } else { 0.0 });
    let fitted = FittedKernel::new(&Kernel::rbf(std::f64::consts::LN_2), Affine::identity(8));
    let values = backend.compute_kernel_matrix(&fitted, x.as_rows())?;
    let ratios = map_entries(&values, |i, j, value| value * (x[(i, 0)] - x[(j, 0)]).powi(2).exp2());
    assert_close(ratios.as_slice(), &[1.0; 3600], 4.0 * f64::EPSILON);
    Ok(())
}

/// Prints each case before it runs, so that a failure's output identifies it.
fn check_backend(backend: &dyn Backend, shapes: &[(usize, usize)]) -> Result<()> {
    let kernels = [
        Kernel::linear(),
        Kernel::cosine(),
        Kernel::rbf(0.7),
        Kernel::laplacian(0.4),
        Kernel::chi2(0.3),
        Kernel::poly(0.5, 3.0, 1.5),
        Kernel::sigmoid(0.6, 0.2),
    ];
    for &(n, d) in shapes {
        let x = generate_data(n, d);
        for kernel in &kernels {
            let (fitted, k) =
                (FittedKernel::new(kernel, Affine::identity(d)), evaluate_block(kernel, &x, &x));
            for_each_storage(&x, |rows| {
                println!("{}, {:?}", kernel.kernel_type(), DataShape::from(rows));
                check_kernel_values(backend, &fitted, rows, &k)?;
                if kernel.is_positive() {
                    check_nystrom(backend, &fitted, rows, &k)?;
                }
                if kernel.kernel_type().uses_gamma() {
                    check_derivative(backend, &fitted, rows)?;
                }
                Ok(())
            })?;
        }
        let (gram, row_terms) = (multiply(&x, &transpose(&x)), build_vector(n, |i| x[(i, 0)]));
        let column_centering = &Affine::from_shift(build_vector(n, |i| -row_terms[i]));
        let k = map_entries(&gram, |i, j, value| value + row_terms[i] + row_terms[j]);
        for_each_storage(&gram, |matrix| {
            println!("precomputed, {:?}", DataShape::from(matrix));
            check_operator(
                backend,
                KernelSource::Precomputed { matrix, column_centering, row_terms: &row_terms },
                &k,
            )
        })?;
        for table in [transpose(&x), x] {
            for_each_storage(&table, |rows| {
                println!("centered data, {:?}", DataShape::from(rows));
                check_centered_data(backend, rows, false)?;
                check_centered_data(backend, rows, true)
            })?;
        }
        check_multi_vector(backend, n)?;
    }
    check_random_vectors(backend)?;
    check_exponential(backend)?;
    check_product_exponential(backend)?;
    check_scaled_expansions(backend)
}

#[test]
fn cpu_backend_matches_plain_loops() -> Result<()> {
    // Sizes on both sides of a panel (48), and one that takes several tiles (480) and tasks.
    check_backend(&*get_backend(), &[(7, 5), (47, 5), (49, 5), (601, 5)])
}

#[test]
#[ignore = "needs a GPU or the driver emulator"]
fn cuda_backend_matches_plain_loops() -> Result<()> {
    // One, two and three tiles (128), and rows of less and more than one block (8).
    let shapes = [(7, 5), (65, 4), (130, 19), (259, 8)];
    Run::new().device(Device::cuda(0)?).install(|| check_backend(&*get_backend(), &shapes))
}

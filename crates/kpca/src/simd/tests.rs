//! Tests of each SIMD kernel against a scalar reference, on every available instruction set.

use super::gemm::Term;
use super::*;
use crate::data::Matrix;
use crate::runtime::Run;

fn for_each_instruction_set(test: impl Fn()) {
    InstructionSet::available()
        .into_iter()
        .for_each(|set| Run::new().instructions(set).install(&test));
}

fn make_matrix<T: Scalar>(rows: usize, columns: usize, seed: usize) -> Matrix<T> {
    Matrix::from_fn(rows, columns, |i, j| {
        T::from_f64(((i * 31 + j * 17 + seed * 7) % 23) as f64 / 8.0)
    })
}

fn check_sums<T: Scalar>(
    term: fn(f64, f64) -> f64,
    kernel: impl Fn(&mut Matrix<T>, Accumulate, &Matrix<T>, &Matrix<T>),
) {
    for (rows, columns, depth) in
        (1..=17).flat_map(|n| [(n, 5 * n, 3), (48, n, 0), (n + 30, 48, 131), (n, n, 1601)])
    {
        for (mode, beta, alpha) in [
            (Accumulate::Replace, 0.0, 1.0),
            (Accumulate::Add, 1.0, 1.0),
            (Accumulate::Subtract, 1.0, -1.0),
        ] {
            let (a, b, before) = (
                make_matrix::<T>(rows, depth, 1),
                make_matrix::<T>(depth, columns, 2),
                make_matrix::<T>(rows, columns, 3),
            );
            let mut out = before.clone();
            kernel(&mut out, mode, &a, &b);
            for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
                let sum: f64 =
                    (0..depth).map(|p| term(a[(i, p)].to_f64(), b[(p, j)].to_f64())).sum();
                let expected = beta * before[(i, j)].to_f64() + alpha * sum;
                let tolerance = if T::IS_F32 { 1e-5 } else { 1e-13 } * (1.0 + sum);
                assert!(
                    (out[(i, j)].to_f64() - expected).abs() <= tolerance,
                    "{rows} x {columns} x {depth}"
                );
            }
        }
    }
}

fn check_term<F: Term>(term: fn(f64, f64) -> f64) {
    for_each_instruction_set(|| {
        check_sums::<f64>(term, |out, mode, a, b| {
            accumulate_pairs::<F, _>(out.as_faer_mut(), mode, a.as_faer(), b.as_faer())
        });
        check_sums::<f32>(term, |out, mode, a, b| {
            accumulate_pairs::<F, _>(out.as_faer_mut(), mode, a.as_faer(), b.as_faer())
        });
    });
}

#[test]
fn pairwise_sums_match_scalar_reference() {
    check_term::<Product>(|a, b| a * b);
    check_term::<SquaredEuclidean>(|a, b| (a - b).powi(2));
    check_term::<Manhattan>(|a, b| (a - b).abs());
    check_term::<ChiSquared>(|a, b| if a + b > 0.0 { (a - b).powi(2) / (a + b) } else { 0.0 });
}

#[test]
fn gemm_nt_matches_scalar_product() {
    fn multiply_nt<T: Scalar>(out: &mut Matrix<T>, mode: Accumulate, a: &Matrix<T>, b: &Matrix<T>) {
        gemm_nt(
            out.as_faer_mut(),
            mode,
            a.as_faer(),
            Matrix::from_faer(b.as_faer().transpose()).as_faer(),
        );
    }
    for_each_instruction_set(|| {
        check_sums::<f64>(|a, b| a * b, multiply_nt);
        check_sums::<f32>(|a, b| a * b, multiply_nt);
    });
}

fn evaluate_epilogue<T: Scalar>(epilogue: Epilogue, inputs: &[f64]) -> Vec<(f64, f64)> {
    let inputs: Vec<T> = inputs.iter().map(|&value| T::from_f64(value)).collect();
    let mut values = inputs.clone();
    apply_epilogue(
        epilogue,
        &mut values,
        T::from_f64(1.0),
        &[T::default()],
        &vec![T::default(); inputs.len()],
    );
    inputs.iter().zip(values).map(|(input, value)| (input.to_f64(), value.to_f64())).collect()
}

fn check_epilogue(epilogue: Epilogue, exact: fn(f64) -> f64, inputs: &[f64], ulps: f64) {
    for_each_instruction_set(|| {
        for (results, epsilon) in [
            (evaluate_epilogue::<f64>(epilogue, inputs), f64::EPSILON),
            (evaluate_epilogue::<f32>(epilogue, inputs), f32::EPSILON.into()),
        ] {
            for (input, value) in results {
                assert!(
                    (value - exact(input)).abs() <= ulps * epsilon * exact(input).abs(),
                    "{epilogue:?} at {input}: {value}"
                );
            }
        }
    });
}

#[test]
fn epilogues_meet_their_error_bounds() {
    let negative: Vec<f64> = (0..4096).map(|i| -60.0 * 0.993_f64.powi(i)).collect();
    let signed: Vec<f64> = negative.iter().flat_map(|&value| [value, -value]).collect();
    let near_one: Vec<f64> = (0..64).map(|i| 0.5 + f64::from(i) / 37.0).collect();
    check_epilogue(Epilogue::Exp2, f64::exp2, &negative, 2.0);
    check_epilogue(Epilogue::Exp2Minus1, |t| (t * std::f64::consts::LN_2).exp_m1(), &negative, 4.0);
    check_epilogue(Epilogue::Tanh, f64::tanh, &signed, 4.0);
    check_epilogue(Epilogue::Power(0.0), |_| 1.0, &signed, 0.0);
    check_epilogue(Epilogue::Power(11.0), |t| t.powf(11.0), &near_one, 8.0);
    check_epilogue(Epilogue::Power(2.5), |t| t.powf(2.5), &near_one, 1.0);
}

#[test]
fn exp2_flushes_underflow_and_nan_to_zero() {
    let inputs = [-600.0, -1e30, f64::NEG_INFINITY, f64::NAN].repeat(16);
    for_each_instruction_set(|| {
        assert!(
            evaluate_epilogue::<f64>(Epilogue::Exp2, &inputs)
                .iter()
                .all(|&(_, value)| value == 0.0)
        );
        assert!(
            evaluate_epilogue::<f32>(Epilogue::Exp2Minus1, &inputs)
                .iter()
                .all(|&(_, value)| value == -1.0)
        );
    });
}

//! Vectorized `exp2`, `exp2 - 1` and `tanh`.
//!
//! The range reduction is `2^t = 2^n (1 + r p(r))`, where `n` is the integer nearest `t`, `r = t -
//! n`, and `p` is the Chebyshev interpolant of `(2^r - 1) / r` on `|r| <= 1/2`. The leading `1` is
//! kept out of `p`, so that `2^t - 1` has no cancellation. With AVX-512, which looks up a table in
//! one permute instruction, `2^t` rounds `n` to a multiple of `1 / lanes` instead. That gives a
//! smaller `r` and a `p` of lower degree.
//!
//! The tests assert a relative error of at most 2 ulp for `2^t`, and 4 ulp for `2^t - 1` and
//! `tanh`.

use std::hint::black_box;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::Vector;
use crate::scalar::Scalar;

/// Coefficients of `p` for f64, in descending degree. The approximation error is below 1.3e-17.
const F64_COEFFICIENTS: &[f64] = &[
    4.4549605981865186e-10,
    7.072585949269223e-9,
    1.0178062445845774e-7,
    1.321544258792169e-6,
    1.525273382983612e-5,
    1.540353044173605e-4,
    1.3333558146416936e-3,
    9.618129107606888e-3,
    0.0555041086648216,
    0.24022650695910097,
    std::f64::consts::LN_2,
];

/// Coefficients of `p` for f32, in descending degree. The approximation error is below 8e-9.
const F32_COEFFICIENTS: &[f64] = &[
    1.545316294512069e-4,
    1.3390863364671234e-3,
    9.618082557277852e-3,
    0.05550357114219078,
    0.24022650760568126,
    0.6931471880262288,
];

/// Coefficients of `p` for f64 with the table, on `|r| <= 1/16`. The error is below 7e-18.
const F64_TABLE_COEFFICIENTS: &[f64] = &[
    1.525342958649691e-5,
    1.5404433819347582e-4,
    1.3333558132838856e-3,
    9.618129089983302e-3,
    0.05550410866482224,
    0.24022650695910933,
    std::f64::consts::LN_2,
];

/// Coefficients of `p` for f32 with the table, on `|r| <= 1/32`. The error is below 3e-9.
const F32_TABLE_COEFFICIENTS: &[f64] =
    &[0.05550508525196963, 0.2402335515698872, std::f64::consts::LN_2];

/// The lookup table of `2^(i/16)`. A register of 8 lanes uses every second entry.
const EXP2_TABLE: [f64; 16] = [
    1.0,
    1.0442737824274138,
    1.0905077326652577,
    1.1387886347566916,
    1.189207115002721,
    1.241857812073484,
    1.2968395546510096,
    1.3542555469368927,
    std::f64::consts::SQRT_2,
    1.4768261459394993,
    1.5422108254079407,
    1.6104903319492543,
    1.681792830507429,
    1.7562521603732995,
    1.8340080864093424,
    1.9152065613971474,
];

/// Computes `2^t`, or `2^t - 1` if `MINUS_ONE`, on `N` registers with `t <= 0`. A positive `t` is
/// rounding error and is clamped to 0.
///
/// `2^t` is flushed to zero for `t < -bias / 2`, so that a product of two results is never
/// subnormal, which would be slow. NaN, which only an overflowed distance produces, is treated as
/// negative infinity.
#[inline(always)]
pub(super) fn exp2<T: Scalar, S: Simd, const MINUS_ONE: bool, const N: usize>(
    simd: S,
    mut t: [Vector<T, S>; N],
) -> [Vector<T, S>; N] {
    // The rounding error of a table entry would be amplified by the cancellation in `2^t - 1`.
    let use_table = !MINUS_ONE && const { cfg!(target_arch = "x86_64") && S::f64s::LEN == 8 };
    let coefficients = match (T::IS_F32, use_table) {
        (false, false) => F64_COEFFICIENTS,
        (true, false) => F32_COEFFICIENTS,
        (false, true) => F64_TABLE_COEFFICIENTS,
        (true, true) => F32_TABLE_COEFFICIENTS,
    };
    let (mantissa_bits, bias) = if T::IS_F32 { (23, 127.0) } else { (52, 1023.0) };
    let shift = mantissa_bits - if use_table { Vector::<T, S>::LEN.ilog2() } else { 0 };
    let broadcast = |value: f64| Vector::<T, S>::splat(simd, T::from_f64(value));
    // Adding this constant rounds `t` to `n`, and leaves `n + bias` in the low mantissa bits.
    let rounding_bias = broadcast((3_u64 << (shift - 1)) as f64 + bias);
    let (mut r, mut powers) = (t, t);
    for i in 0..N {
        let clamped = t[i].min(broadcast(0.0));
        let rounded = clamped + rounding_bias;
        r[i] = clamped - (rounded - rounding_bias);
        let mut power = rounded.to_bits() << shift;
        if use_table {
            // The shift put the fractional part `f` of `n` in the mantissa, which gives `1 + f`.
            // Adding the difference of the bit patterns corrects it to `2^f`.
            let lanes = Vector::<T, S>::LEN;
            let exact = Vector::<T, S>::from_fn(simd, |i| T::from_f64(EXP2_TABLE[i * 16 / lanes]));
            let linear =
                Vector::<T, S>::from_fn(simd, |i| T::from_f64(1.0 + i as f64 / lanes as f64));
            let corrections = Vector::<T, S>::from_bits(exact.to_bits() - linear.to_bits());
            power += look_up::<T, S>(simd, corrections, rounded).to_bits();
        }
        powers[i] = Vector::<T, S>::from_bits(power);
    }
    // Horner's rule is a dependency chain, so the `N` registers are interleaved. `black_box` hides
    // the coefficients; otherwise the compiler unrolls the loop and serializes the registers.
    let mut p = [broadcast(coefficients[0]); N];
    for &coefficient in if N > 1 { black_box(&coefficients[1..]) } else { &coefficients[1..] } {
        for i in 0..N {
            p[i] = p[i].mul_add(r[i], broadcast(coefficient));
        }
    }
    for i in 0..N {
        let (in_range, power) = (t[i].simd_ge(broadcast(-bias / 2.0)), powers[i]);
        t[i] = if MINUS_ONE {
            in_range.select((p[i] * r[i]).mul_add(power, power - broadcast(1.0)), broadcast(-1.0))
        } else {
            in_range.select(p[i].mul_add(r[i], broadcast(1.0)) * power, broadcast(0.0))
        };
    }
    t
}

/// Returns the lanes of `table` indexed by the low bits of `keys`. Requires AVX-512.
#[inline(always)]
#[allow(unused_variables)]
fn look_up<T: Scalar, S: Simd>(simd: S, table: Vector<T, S>, keys: Vector<T, S>) -> Vector<T, S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        use std::arch::x86_64::{__m512i, _mm512_permutexvar_epi32, _mm512_permutexvar_epi64};

        use fearless_simd::{kernel, u8x64};

        kernel!(
            #[inline(always)]
            fn permute(avx512: Avx512, is_f32: bool, table: __m512i, keys: __m512i) -> __m512i {
                match is_f32 {
                    true => _mm512_permutexvar_epi32(keys, table),
                    false => _mm512_permutexvar_epi64(keys, table),
                }
            }
        );
        let table = u8x64::from_slice(avx512, bytemuck::cast_slice(table.as_slice()));
        let keys = u8x64::from_slice(avx512, bytemuck::cast_slice(keys.as_slice()));
        let selected =
            u8x64::simd_from(avx512, permute(avx512, T::IS_F32, table.into(), keys.into()));
        return Vector::<T, S>::from_slice(simd, bytemuck::cast_slice(selected.as_slice()));
    }
    unreachable!("no other instruction set has registers of 512 bits")
}

/// Computes `tanh |x| = -m / (m + 2)` with `m = exp(-2 |x|) - 1`, and applies the sign of `x`.
#[inline(always)]
pub(super) fn tanh<T: Scalar, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let [expm1] =
        exp2::<T, S, true, 1>(simd, [x.abs() * T::from_f64(-2.0 * std::f64::consts::LOG2_E)]);
    (expm1 / (expm1 + T::from_f64(2.0))).copysign(x)
}

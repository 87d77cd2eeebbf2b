//! The elementwise epilogue that maps inner products or distances to kernel values while the tile
//! is still in cache.

use fearless_simd::prelude::*;
use fearless_simd::{Simd, dispatch};

use super::exp::{exp2, tanh};
use super::{Vector, has_32_registers, level};
use crate::scalar::Scalar;

/// Registers whose exponentials are interleaved to hide the latency of the dependent multiply-adds.
/// With one register, half of the arithmetic units are idle.
const INTERLEAVED_REGISTERS: usize = 6;

/// An elementwise function of `t`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Epilogue {
    Identity,
    /// `2^t`, for `t <= 0`.
    Exp2,
    /// `2^t - 1`, for `t <= 0`.
    Exp2Minus1,
    Tanh,
    Power(f64),
}

/// Computes `values[i, j] = epilogue(scale * values[i, j] + row_terms[i] + column_terms[j])`.
///
/// `values` is row-major with shape `(row_terms.len(), column_terms.len())`. Each row must fill a
/// whole number of cache lines.
#[inline(never)]
pub(crate) fn apply_epilogue<T: Scalar>(
    epilogue: Epilogue,
    values: &mut [T],
    scale: T,
    row_terms: &[T],
    column_terms: &[T],
) {
    dispatch!(level(), simd => apply_epilogue_simd(simd, epilogue, values, scale, row_terms, column_terms));
}

#[inline(always)]
fn apply_epilogue_simd<T: Scalar, S: Simd>(
    simd: S,
    epilogue: Epilogue,
    values: &mut [T],
    scale: T,
    row_terms: &[T],
    column_terms: &[T],
) {
    let lanes = Vector::<T, S>::LEN;
    // Processes a row in groups of `$size` registers, and returns the unprocessed remainder.
    macro_rules! map_groups {
        ($size:expr, $row:expr, $terms:expr, $row_term:expr, $t:pat => $value:expr) => {{
            let (mut chunks, mut terms) =
                ($row.chunks_exact_mut($size * lanes), $terms.chunks_exact($size * lanes));
            for (chunks, terms) in chunks.by_ref().zip(terms.by_ref()) {
                let mut group = [Vector::<T, S>::splat(simd, $row_term); $size];
                for (i, t) in group.iter_mut().enumerate() {
                    let term = Vector::<T, S>::from_slice(simd, &terms[i * lanes..][..lanes]) + *t;
                    *t = Vector::<T, S>::from_slice(simd, &chunks[i * lanes..][..lanes])
                        .mul_add(scale, term);
                }
                let $t = group;
                for (i, value) in $value.iter().enumerate() {
                    value.store_slice(&mut chunks[i * lanes..][..lanes]);
                }
            }
            (chunks.into_remainder(), terms.remainder())
        }};
    }
    let rows = values.chunks_exact_mut(column_terms.len()).zip(row_terms);
    macro_rules! map_each {
        ($t:ident => $value:expr) => {
            for (row, &row_term) in rows {
                map_groups!(1, row, column_terms, row_term, [$t] => [$value]);
            }
        };
    }
    macro_rules! map_exp2 {
        ($use_expm1:literal) => {
            for (row, &row_term) in rows {
                let (row, terms) = match const { has_32_registers::<S>() } {
                    true => (row, column_terms),
                    false => map_groups!(INTERLEAVED_REGISTERS, row, column_terms, row_term,
                        t => exp2::<T, S, $use_expm1, _>(simd, t)),
                };
                map_groups!(1, row, terms, row_term, t => exp2::<T, S, $use_expm1, _>(simd, t));
            }
        };
    }
    match epilogue {
        Epilogue::Identity => map_each!(t => t),
        Epilogue::Exp2 => map_exp2!(false),
        Epilogue::Exp2Minus1 => map_exp2!(true),
        Epilogue::Tanh => map_each!(t => tanh::<T, S>(simd, t)),
        Epilogue::Power(2.0) => map_each!(t => t * t),
        Epilogue::Power(3.0) => map_each!(t => t * t * t),
        Epilogue::Power(degree) if degree == f64::from(degree as u32) => {
            map_each!(t => powi::<T, S>(simd, t, degree as u32))
        }
        Epilogue::Power(degree) => {
            map_each!(t => t);
            let value_count = row_terms.len() * column_terms.len();
            values[..value_count]
                .iter_mut()
                .for_each(|value| *value = T::from_f64(value.to_f64().powf(degree)));
        }
    }
}

/// Computes `base^degree` by left-to-right binary exponentiation.
#[inline(always)]
fn powi<T: Scalar, S: Simd>(simd: S, base: Vector<T, S>, degree: u32) -> Vector<T, S> {
    let mut power = Vector::<T, S>::splat(simd, T::from_f64(1.0));
    for bit in (0..u32::BITS - degree.leading_zeros()).rev() {
        power *= power;
        if degree >> bit & 1 == 1 {
            power *= base;
        }
    }
    power
}

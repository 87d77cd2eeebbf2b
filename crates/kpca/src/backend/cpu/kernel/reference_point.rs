//! The polynomial kernel relative to a reference point, for rows whose spread is small beside their norm.
//!
//! Its plain values then share their leading digits, which centering would cancel. With the
//! reference point `m`, it is evaluated as `k(x, y) - k(x, m) - k(m, y) + k(m, m)`. Let
//! `x = m + u`, `y = m + v`, `s = m·m + coef0`, `a = m·u / s` and `b = m·v / s`. Then
//!
//! ```text
//! x·y + coef0 = g + w,   where g = s (1 + a) (1 + b) and w = u·v - s a b,
//! ```
//!
//! and the value is `((g + w)ᵖ - gᵖ) + sᵖ ((1 + a)ᵖ - 1) ((1 + b)ᵖ - 1)`. Each difference of powers
//! has a form that does not cancel.

use std::array::from_fn;
use std::ops::Range;

use super::PANEL_WIDTH;
use crate::kernel::FittedKernel;
use crate::scalar::Scalar;
use crate::simd::vectorized;

/// Integer degrees up to this one are evaluated by repeated multiplication.
const MAX_MULTIPLIED_DEGREE: f64 = 16.0;

/// Values that are computed together in vector registers.
const LANES: usize = PANEL_WIDTH / 3;

/// The terms that depend on one row only, padded with zeros to whole panels.
pub(super) struct ShiftTerms {
    degree: f64,
    /// `s`
    base: f64,
    /// `a`
    ratios: Vec<f64>,
    /// `(1 + a)ᵖ - 1`
    increments: Vec<f64>,
}

impl ShiftTerms {
    pub fn new(fitted: &FittedKernel, base: f64, ratios: Vec<f64>) -> Self {
        let degree = fitted.kernel.degree();
        let increments = ratios
            .iter()
            .map(|&ratio| compute_power_difference([1.0], [ratio], degree)[0])
            .collect();
        Self { degree, base, ratios, increments }
    }

    /// Replaces the products `u·v` of `rows` with whole panels of `right` by kernel values.
    pub fn apply_to_tile<T: Scalar>(
        &self,
        rows: Range<usize>,
        right: &Self,
        columns: Range<usize>,
        values: &mut [T],
    ) {
        let base_power = self.base.powf(self.degree);
        let [ratios, increments] = [&right.ratios, &right.increments]
            .map(|terms| terms[columns.clone()].as_chunks::<LANES>().0);
        vectorized!(for (row, values) in rows.zip(values.chunks_exact_mut(columns.len())) {
            let chunks = values.as_chunks_mut::<LANES>().0.iter_mut();
            for (values, (ratios, increments)) in chunks.zip(ratios.iter().zip(increments)) {
                *values = self.compute_values(base_power, row, *values, *ratios, *increments);
            }
        });
    }

    /// Replaces each row's `u·u` by `k(x, x)`.
    pub fn apply_to_diagonal(&self, values: &mut [f64]) {
        let base_power = self.base.powf(self.degree);
        for (row, value) in values.iter_mut().enumerate() {
            [*value] = self.compute_values(
                base_power,
                row,
                [*value],
                [self.ratios[row]],
                [self.increments[row]],
            );
        }
    }

    /// `base_power` is `sᵖ`. `ratios` and `increments` belong to the other rows.
    #[inline(always)]
    fn compute_values<T: Scalar, const N: usize>(
        &self,
        base_power: f64,
        row: usize,
        products: [T; N],
        ratios: [f64; N],
        increments: [f64; N],
    ) -> [T; N] {
        let (base, ratio, increment) =
            (self.base, self.ratios[row], base_power * self.increments[row]);
        let differences: [f64; N] = compute_power_difference(
            from_fn(|i| base * (1.0 + ratio) * (1.0 + ratios[i])),
            from_fn(|i| products[i].to_f64() - base * ratio * ratios[i]),
            self.degree,
        );
        from_fn(|i| T::from_f64(differences[i] + increment * increments[i]))
    }
}

/// Returns `(base + delta)ᵖ - baseᵖ` without cancellation.
#[inline(always)]
fn compute_power_difference<const N: usize>(
    base: [f64; N],
    delta: [f64; N],
    degree: f64,
) -> [f64; N] {
    if degree != f64::from(degree as u8) || degree > MAX_MULTIPLIED_DEGREE {
        return from_fn(|i| match delta[i] / base[i] {
            ratio @ -0.5..0.5 => base[i].powf(degree) * (degree * ratio.ln_1p()).exp_m1(),
            _ => (base[i] + delta[i]).powf(degree) - base[i].powf(degree),
        });
    }
    let (mut differences, mut powers) = (delta, base);
    for _ in 1..degree as u8 {
        for i in 0..N {
            differences[i] = differences[i] * (base[i] + delta[i]) + powers[i] * delta[i];
            powers[i] *= base[i];
        }
    }
    differences
}

//! The explicit feature map of the polynomial kernel.

use crate::data::{Affine, Input, Layout, Matrix, Output, Rows, dispatch_precision};
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::linalg::all_finite;
use crate::runtime::{Run, get_chunk_row_count};
use crate::scalar::Scalar;

/// Above this degree the multinomial coefficients can overflow.
const MAX_DEGREE: u32 = 100;

/// Returns features whose dot products are `(gamma x·y + coef0)^degree`, so that PCA on them is
/// Kernel PCA.
///
/// There is one for each monomial of the given degree, and of every lower degree unless `coef0` is
/// zero. They are ordered by degree, then lexicographically: `1, a, b, a², ab, b²`.
///
/// ```
/// let x = kpca::Matrix::new(vec![3.0, 4.0], 1, 2)?;
/// let features = kpca::polynomial_features(&x, 2, 1.0, 0.0)?;
/// assert_eq!(features.row(0), [9.0, 12.0 * 2.0_f64.sqrt(), 16.0]);
/// # Ok::<(), kpca::Error>(())
/// ```
pub fn polynomial_features<I: Input>(
    x: I,
    degree: u32,
    gamma: f64,
    coef0: f64,
) -> Result<Matrix<I::Scalar>> {
    compute_features(x.as_rows(), degree, gamma, coef0, I::Scalar::IS_F32).map(Output::into_matrix)
}

/// The product of the monomial at index `parent` and `column`, its highest variable, which has
/// `exponent` in the product.
#[derive(Clone, Copy)]
struct Monomial {
    parent: usize,
    column: usize,
    exponent: u32,
    degree: u32,
    /// The coefficient of this monomial in the expansion of `(1 + x₁ + x₂ + ...)^degree`.
    multinomial_coefficient: f64,
}

fn compute_features(
    rows: Rows<'_>,
    degree: u32,
    gamma: f64,
    coef0: f64,
    use_f32: bool,
) -> Result<Output> {
    Kernel::poly(gamma, degree.into(), coef0).validate()?;
    if coef0 < 0.0 {
        return Err(Error::parameter(
            "coef0",
            "must be zero or more for the kernel to have a real feature map",
        ));
    }
    if degree > MAX_DEGREE {
        return Err(Error::parameter("degree", format!("must be at most {MAX_DEGREE}")));
    }
    rows.check_not_empty()?;
    rows.check_finite()?;
    let (run, column_count) = (Run::current(), rows.columns());
    let monomial_count = (1..=degree).fold(1.0, |monomial_count, step| {
        monomial_count * (column_count as f64 + f64::from(step)) / f64::from(step)
    });
    let bytes = monomial_count * (rows.rows() * size_of::<f64>() + size_of::<Monomial>()) as f64;
    run.check_budget(
        "the explicit feature map",
        bytes as usize,
        "lower the degree, or use the polynomial kernel, which needs no such map",
    )?;

    let monomials = enumerate_monomials(column_count, degree);
    let first_index = if coef0 > 0.0 {
        0
    } else {
        monomials.partition_point(|monomial| monomial.degree < degree)
    };
    let compute_coefficient = |monomial: &Monomial| {
        (monomial.multinomial_coefficient * coef0.powi((degree - monomial.degree) as i32)).sqrt()
    };
    let coefficients: Vec<f64> = monomials[first_index..].iter().map(compute_coefficient).collect();
    let scaling = Affine::identity(column_count).scaled(gamma.sqrt());
    dispatch_precision!(use_f32, |T| run.fill_rows(
        rows.rows(),
        coefficients.len(),
        get_chunk_row_count(coefficients.len()),
        |row_range, out: &mut [T]| {
            let (mut row, mut values) = (vec![0.0; column_count], vec![1.0; monomials.len()]);
            for (index, out) in row_range.zip(out.chunks_exact_mut(coefficients.len())) {
                rows.read(
                    index..index + 1,
                    0..column_count,
                    &scaling,
                    &mut row,
                    Layout::RowMajor(column_count),
                );
                (1..values.len()).for_each(|i| {
                    values[i] = values[monomials[i].parent] * row[monomials[i].column]
                });
                out.iter_mut().zip(values[first_index..].iter().zip(&coefficients)).for_each(
                    |(out, (value, coefficient))| *out = T::from_f64(value * coefficient),
                );
            }
            if all_finite(out) { Ok(()) } else { Err(Error::overflow("a polynomial feature")) }
        }
    ))
}

fn enumerate_monomials(column_count: usize, degree: u32) -> Vec<Monomial> {
    let mut monomials = vec![Monomial {
        parent: 0,
        column: 0,
        exponent: 0,
        degree: 0,
        multinomial_coefficient: 1.0,
    }];
    let mut parent = 0;
    while let Some(&base) = monomials.get(parent).filter(|base| base.degree < degree) {
        monomials.extend((base.column..column_count).map(|column| {
            let exponent = if column == base.column { base.exponent + 1 } else { 1 };
            let multinomial_coefficient = base.multinomial_coefficient
                * f64::from(degree - base.degree)
                / f64::from(exponent);
            Monomial { parent, column, exponent, degree: base.degree + 1, multinomial_coefficient }
        }));
        parent += 1;
    }
    monomials
}

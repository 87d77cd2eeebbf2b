//! `bincount` and `counting_sort`.

use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::arrays::contiguous;
use crate::running::{Options, run};

/// Evaluates `$body` with the array `$values` as a slice, of the widest type of its kind of number.
macro_rules! with_slice {
    ($values:ident => $body:expr) => {
        match $values.getattr("dtype")?.getattr("kind")?.extract::<char>()? {
            'i' => with_slice!(i64, $values => $body),
            'u' => with_slice!(u64, $values => $body),
            _ => with_slice!(f64, $values => $body),
        }
    };
    ($number:ty, $values:ident => $body:expr) => {{
        let array = contiguous::<$number>($values)?;
        let $values = array.as_slice()?;
        $body
    }};
}

#[pyfunction]
fn bincount<'py>(
    values: &Bound<'py, PyAny>,
    weights: Option<&Bound<'py, PyAny>>,
    min_length: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, options) = (values.py(), Options::default());
    let Some(weights) = weights else {
        let counts =
            with_slice!(values => run(py, options, || kpca::bincount(values, min_length))?);
        return Ok(counts.into_pyarray(py).into_any());
    };
    let weights = contiguous::<f64>(weights)?;
    let weights = weights.as_slice()?;
    let sums = with_slice!(values => run(py, options, || kpca::internal::weighted_bincount(values, weights, min_length))?);
    Ok(sums.into_pyarray(py).into_any())
}

#[pyfunction]
fn counting_sort<'py>(values: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = values.py();
    Ok(
        with_slice!(values => run(py, Options::default(), || kpca::counting_sort(values))?.into_pyarray(py).into_any()),
    )
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(bincount, module)?)?;
    module.add_function(wrap_pyfunction!(counting_sort, module)?)
}

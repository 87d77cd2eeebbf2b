//! The explicit feature map of the polynomial kernel.

use pyo3::prelude::*;

use crate::arrays::{Array, Table, map_table};
use crate::parameters::parameter_error;
use crate::running::Options;

#[pyfunction]
fn polynomial_features(
    x: Table<'_>,
    degree: &Bound<'_, PyAny>,
    gamma: f64,
    coef0: f64,
) -> PyResult<Array> {
    let py = degree.py();
    let degree =
        degree.extract().map_err(|_| parameter_error("degree", "a positive integer", degree))?;
    map_table!(py, Options::default(), |x| kpca::polynomial_features(x, degree, gamma, coef0))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(polynomial_features, module)?)
}

//! The steps of a distributed fit, for Dask. Summaries and plans are serialized as bytes.

use kpca::persist::{Persist, from_bytes, to_bytes};
use kpca::{Error, LandmarkPlan, LandmarkSums, Moments, RowSample, ScoreExtremes};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::arrays::Table;
use crate::reducer::Reducer;
use crate::reduction::Reduction;
use crate::running::{Options, run};

type Summary = PyResult<Vec<u8>>;

fn merge_parts<T: Persist>(
    py: Python<'_>,
    parts: &[PyBackedBytes],
    options: Options,
    merge: fn(&mut T, &T) -> kpca::Result<()>,
) -> Summary {
    run(py, options, || {
        let (first, rest) = parts.split_first().ok_or(Error::Empty { rows: 0, columns: 0 })?;
        let mut total = from_bytes(first)?;
        rest.iter().try_for_each(|part| merge(&mut total, &from_bytes(part)?))?;
        to_bytes(&total)
    })
}

#[pyfunction]
fn compute_moments(py: Python<'_>, x: Table<'_>, options: Options) -> Summary {
    let (mut moments, rows) = (Moments::new(), x.rows()?);
    run(py, options, || moments.add(rows).and_then(|()| to_bytes(&moments)))
}

#[pyfunction]
fn merge_moments(py: Python<'_>, parts: Vec<PyBackedBytes>, options: Options) -> Summary {
    merge_parts(py, &parts, options, Moments::merge)
}

#[pyfunction]
fn fit_moments(
    py: Python<'_>,
    reducer: &Reducer,
    moments: &[u8],
    options: Options,
) -> PyResult<Reduction> {
    run(py, options, || {
        let moments = from_bytes(moments)?;
        Ok(Reduction(match &reducer.0 {
            kpca::Reducer::Pca(settings) => settings.fit_moments(&moments)?.into(),
            kpca::Reducer::Kernel(settings) => settings.fit_moments(&moments)?.into(),
        }))
    })
}

fn kernel_required_error() -> Error {
    Error::Unsupported("this step is for Kernel PCA".into())
}

#[pyfunction]
fn create_empty_sample(py: Python<'_>, reducer: &Reducer) -> Summary {
    run(py, Options::default(), || match &reducer.0 {
        kpca::Reducer::Kernel(settings) => to_bytes(&RowSample::new(settings)?),
        kpca::Reducer::Pca(_) => Err(kernel_required_error()),
    })
}

#[pyfunction]
fn sample_rows(
    py: Python<'_>,
    empty: &[u8],
    x: Table<'_>,
    first_row: u64,
    options: Options,
) -> Summary {
    let rows = x.rows()?;
    run(py, options, || {
        let mut sample: RowSample = from_bytes(empty)?;
        sample.add(rows, first_row)?;
        to_bytes(&sample)
    })
}

#[pyfunction]
fn merge_samples(py: Python<'_>, parts: Vec<PyBackedBytes>, options: Options) -> Summary {
    merge_parts(py, &parts, options, RowSample::merge)
}

#[pyfunction]
fn plan_landmarks(py: Python<'_>, sample: &[u8], options: Options) -> Summary {
    run(py, options, || to_bytes(&LandmarkPlan::new(&from_bytes(sample)?)?))
}

#[pyfunction]
fn compute_landmark_sums(
    py: Python<'_>,
    plan: &[u8],
    x: Table<'_>,
    first_row: u64,
    options: Options,
) -> Summary {
    let rows = x.rows()?;
    run(py, options, || to_bytes(&from_bytes::<LandmarkPlan>(plan)?.sums(rows, first_row)?))
}

#[pyfunction]
fn merge_landmark_sums(py: Python<'_>, parts: Vec<PyBackedBytes>, options: Options) -> Summary {
    merge_parts(py, &parts, options, LandmarkSums::merge)
}

#[pyfunction]
fn fit_landmarks(
    py: Python<'_>,
    plan: &[u8],
    sums: &[u8],
    options: Options,
) -> PyResult<Reduction> {
    run(py, options, || {
        Ok(Reduction(from_bytes::<LandmarkPlan>(plan)?.finish(&from_bytes(sums)?)?.into()))
    })
}

fn get_kernel_model(model: &Reduction) -> kpca::Result<&kpca::KernelPcaModel> {
    match &model.0 {
        kpca::Reduction::Kernel(model) => Ok(model),
        kpca::Reduction::Pca(_) => Err(kernel_required_error()),
    }
}

#[pyfunction]
fn compute_score_extremes(
    py: Python<'_>,
    model: &Reduction,
    x: Table<'_>,
    options: Options,
) -> Summary {
    let (mut extremes, rows) = (ScoreExtremes::new(), x.rows()?);
    run(py, options, || {
        extremes.add_scores_of(get_kernel_model(model)?, rows)?;
        to_bytes(&extremes)
    })
}

#[pyfunction]
fn merge_score_extremes(py: Python<'_>, parts: Vec<PyBackedBytes>, options: Options) -> Summary {
    merge_parts(py, &parts, options, |total: &mut ScoreExtremes, other| {
        total.merge(other);
        Ok(())
    })
}

#[pyfunction]
fn flip_signs(py: Python<'_>, model: &Reduction, extremes: &[u8]) -> PyResult<Reduction> {
    run(py, Options::default(), || {
        let mut model = get_kernel_model(model)?.clone();
        model.orient(&from_bytes(extremes)?);
        Ok(Reduction(model.into()))
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    [
        wrap_pyfunction!(compute_moments, module),
        wrap_pyfunction!(merge_moments, module),
        wrap_pyfunction!(fit_moments, module),
        wrap_pyfunction!(create_empty_sample, module),
        wrap_pyfunction!(sample_rows, module),
        wrap_pyfunction!(merge_samples, module),
        wrap_pyfunction!(plan_landmarks, module),
        wrap_pyfunction!(compute_landmark_sums, module),
        wrap_pyfunction!(merge_landmark_sums, module),
        wrap_pyfunction!(fit_landmarks, module),
        wrap_pyfunction!(compute_score_extremes, module),
        wrap_pyfunction!(merge_score_extremes, module),
        wrap_pyfunction!(flip_signs, module),
    ]
    .into_iter()
    .try_for_each(|function| module.add_function(function?))
}

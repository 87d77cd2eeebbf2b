//! Model files and pickles, both in the core's format.

use std::ops::Deref;
use std::path::PathBuf;

use kpca::{Model, SavedModel};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::classify::{Classifier, Pipeline};
use crate::incremental::IncrementalPca;
use crate::novelty::Monitor;
use crate::reduction::Reduction;
use crate::running::{Options, run};
use crate::scaler::Scaler;

/// The entry of a file's notes that holds an estimator's parameters.
const METADATA_KEY: &str = "python";

/// Read access to the model `M` of a class, which holds it directly or behind a mutex.
pub trait ModelAccess<M> {
    fn get_model(&self, py: Python<'_>) -> impl Deref<Target = M>;
}

impl<M> ModelAccess<M> for M {
    fn get_model(&self, _: Python<'_>) -> impl Deref<Target = M> {
        self
    }
}

/// Declares the `#[pymethods]` of a class that wraps a model: pickling, `save`, and `$methods`.
///
/// A pickle stores the class name and the argument of its constructor, so both must stay stable.
macro_rules! model_methods {
    ($class:ident($model:ty) { $($methods:tt)* }) => {
        #[pymethods]
        impl $class {
            #[new]
            fn new(py: Python<'_>, pickled: &[u8]) -> PyResult<Self> {
                let model: $model = run(py, Options::default(), || kpca::persist::from_bytes(pickled))?;
                Ok(Self(model.into()))
            }

            fn __reduce__(&self, py: Python<'_>) -> PyResult<(Py<pyo3::types::PyType>, (Vec<u8>,))> {
                let model = &*$crate::files::ModelAccess::<$model>::get_model(&self.0, py);
                let bytes = run(py, Options::default(), || kpca::persist::to_bytes(model))?;
                Ok((py.get_type::<Self>().unbind(), (bytes,)))
            }

            fn save(
                &self,
                py: Python<'_>,
                path: std::path::PathBuf,
                feature_names: Option<Vec<String>>,
                metadata: &str,
            ) -> PyResult<()> {
                let model = $crate::files::ModelAccess::<$model>::get_model(&self.0, py).clone();
                $crate::files::save(py, model, path, feature_names, metadata)
            }

            $($methods)*
        }
    };
}
pub(crate) use model_methods;

/// The body of a model's `save` method. `metadata` is JSON.
pub fn save(
    py: Python<'_>,
    model: impl Into<Model>,
    path: PathBuf,
    feature_names: Option<Vec<String>>,
    metadata: &str,
) -> PyResult<()> {
    let metadata =
        serde_json::from_str(metadata).map_err(|error| PyValueError::new_err(error.to_string()))?;
    let mut saved = SavedModel { columns: feature_names, ..SavedModel::new(model) };
    saved.notes.insert(METADATA_KEY.into(), metadata);
    run(py, Options::default(), || saved.save(path))
}

/// Returns the name of the estimator class for `model`, and the model as a Python object.
fn wrap_model(py: Python<'_>, model: Model) -> PyResult<(&'static str, Py<PyAny>)> {
    Ok(match model {
        Model::Classifier(model) => {
            let model = Classifier(model);
            (model.class_name(), model.into_py_any(py)?)
        }
        Model::Pipeline(model) => ("ComponentClassifier", Pipeline(model).into_py_any(py)?),
        Model::Monitor(model) => ("NoveltyDetector", Monitor(model).into_py_any(py)?),
        Model::Scaler(model) => ("StandardScaler", Scaler(model).into_py_any(py)?),
        Model::Pca(model) => ("PCA", Reduction(model.into()).into_py_any(py)?),
        Model::KernelPca(model) => ("KernelPCA", Reduction(model.into()).into_py_any(py)?),
        Model::IncrementalPca(state) => {
            ("IncrementalPCA", IncrementalPca::from(state).into_py_any(py)?)
        }
    })
}

#[derive(IntoPyObject)]
struct LoadedModel(&'static str, Py<PyAny>, Option<Vec<String>>, Option<String>);

/// A model file's estimator class, model, column names and notes.
#[pyfunction]
fn load(py: Python<'_>, path: PathBuf) -> PyResult<LoadedModel> {
    let saved = run(py, Options::default(), || SavedModel::load(path))?;
    let (class, model) = wrap_model(py, saved.model)?;
    Ok(LoadedModel(
        class,
        model,
        saved.columns,
        saved.notes.get(METADATA_KEY).map(ToString::to_string),
    ))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(load, module)?)
}

//! The linear classifiers, and the pipeline of a reduction and one of them.

use kpca::{ClassifierModel, Labels, Method, PipelineModel};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use crate::arrays::{Array, Table, contiguous, map_table};
use crate::errors::to_exception;
use crate::files::model_methods;
use crate::parameters::{read_flag, read_parameter};
use crate::reducer::Reducer;
use crate::reduction::Reduction;
use crate::running::{Options, format_warnings, run};

type Indices<'py> = Bound<'py, PyArray1<isize>>;

fn to_index_array(py: Python<'_>, indices: Vec<usize>) -> Indices<'_> {
    indices.into_iter().map(usize::cast_signed).collect::<Vec<_>>().into_pyarray(py)
}

/// An argument that is a pair: each row's class as an index, and the names of the classes.
pub struct Targets(pub Labels);

impl<'py> FromPyObject<'_, 'py> for Targets {
    type Error = PyErr;

    fn extract(pair: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (codes, classes): (Bound<'_, PyAny>, _) = pair.extract()?;
        let codes = contiguous::<usize>(&codes)?.as_slice()?.to_vec();
        Labels::from_codes(codes, classes).map(Self).map_err(to_exception)
    }
}

/// A classifier's settings.
#[pyclass(frozen, module = "kpca._native")]
struct Trainer(kpca::Classifier);

#[pymethods]
impl Trainer {
    /// Reads the parameters that all classifiers share from `estimator`.
    #[new]
    fn new(estimator: &Bound<'_, PyAny>, method: &str, seed: u64) -> PyResult<Self> {
        let rate = match estimator.getattr("learning_rate")?.eq("auto")? {
            true => None,
            false => {
                Some(read_parameter(estimator, "learning_rate", "a positive number or 'auto'")?)
            }
        };
        let batch: Option<usize> =
            read_parameter(estimator, "batch_size", "a positive integer or None")?;
        let tol: Option<f64> = read_parameter(estimator, "tol", "a number or None")?;
        let settings = method.parse::<kpca::Classifier>().map_err(to_exception)?;
        let settings = settings
            .learning_rate(rate)
            .batch_size(batch)
            .tol(tol)
            .max_iter(read_parameter(estimator, "max_iter", "a positive integer")?)
            .intercept(read_flag(estimator, "fit_intercept")?)
            .shuffle(read_flag(estimator, "shuffle")?);
        Ok(Self(settings.seed(seed)))
    }

    /// Returns these settings with the penalty and solver of logistic regression.
    fn with_logistic_parameters(
        &self,
        estimator: &Bound<'_, PyAny>,
        penalized: bool,
        gradient_descent: bool,
    ) -> PyResult<Self> {
        let c = read_parameter(estimator, "C", "a positive number")?;
        let l1_ratio: Option<f64> = read_parameter(estimator, "l1_ratio", "a number or None")?;
        let lasso = estimator.getattr("penalty")?.eq("l1")?;
        let settings = self.0.clone().c(if penalized { c } else { f64::INFINITY });
        let settings = settings.l1_ratio(l1_ratio.unwrap_or(f64::from(u8::from(lasso))));
        Ok(Self(settings.gradient_descent(gradient_descent)))
    }

    fn fit(&self, py: Python<'_>, x: Table<'_>, y: Targets) -> PyResult<Classifier> {
        let rows = x.rows()?;
        run(py, Options::default(), || self.0.fit(rows, &y.0)).map(Classifier)
    }

    fn partial_fit(
        &self,
        py: Python<'_>,
        model: Option<&Classifier>,
        x: Table<'_>,
        y: Targets,
    ) -> PyResult<Classifier> {
        let (rows, model) = (x.rows()?, model.map(|model| &model.0));
        run(py, Options::default(), || self.0.partial_fit(model, rows, &y.0)).map(Classifier)
    }

    fn fit_pipeline(
        &self,
        py: Python<'_>,
        reducer: &Reducer,
        x: Table<'_>,
        y: Targets,
        options: Options,
    ) -> PyResult<Pipeline> {
        let (rows, pipeline) = (x.rows()?, kpca::Pipeline::new(reducer.0.clone(), self.0.clone()));
        run(py, options, || pipeline.fit(rows, &y.0)).map(Pipeline)
    }

    /// `split` is the number of folds and their seed.
    fn cross_validate<'py>(
        &self,
        py: Python<'py>,
        reducer: &Reducer,
        x: Table<'_>,
        y: Targets,
        split: (usize, u64),
        options: Options,
    ) -> PyResult<Validation<'py>> {
        let (rows, pipeline) = (x.rows()?, kpca::Pipeline::new(reducer.0.clone(), self.0.clone()));
        let result = run(py, options, || pipeline.cross_validate(rows, &y.0, split.0, split.1))?;
        Ok(Validation(
            result.accuracy,
            result.fold_accuracies.into(),
            to_index_array(py, result.confusion.concat()),
            to_index_array(py, result.predicted),
            result.balanced_accuracy,
            to_index_array(py, result.unpredicted_classes),
            result.warnings.iter().map(ToString::to_string).collect(),
        ))
    }
}

/// Accuracy, each fold's accuracy, the confusion matrix in row-major order, predictions, balanced
/// accuracy, the classes that were never predicted, and warnings.
#[derive(IntoPyObject)]
struct Validation<'py>(f64, Array, Indices<'py>, Indices<'py>, f64, Indices<'py>, Vec<String>);

/// Declares a class with the methods that a classifier and a pipeline share, and `$methods`.
macro_rules! predictor {
    ($class:ident($model:ty) { $($methods:tt)* }) => {
        #[pyclass(frozen, module = "kpca._native")]
        pub struct $class(pub $model);

        model_methods!($class($model) {
            #[getter]
            fn column_count(&self) -> usize {
                self.0.columns()
            }

            fn classes(&self) -> Vec<String> {
                self.0.classes().to_vec()
            }

            fn warnings(&self) -> Vec<String> {
                format_warnings(self.0.warnings().as_ref())
            }

            fn predict<'py>(
                &self,
                py: Python<'py>,
                x: Table<'_>,
                options: Options,
            ) -> PyResult<Indices<'py>> {
                let rows = x.rows()?;
                Ok(to_index_array(py, run(py, options, || self.0.predict(rows))?))
            }

            fn decision_function(
                &self,
                py: Python<'_>,
                x: Table<'_>,
                options: Options,
            ) -> PyResult<Array> {
                map_table!(py, options, |x| self.0.decision_function(x))
            }

            fn probabilities(
                &self,
                py: Python<'_>,
                x: Table<'_>,
                options: Options,
            ) -> PyResult<Array> {
                map_table!(py, options, |x| self.0.probabilities(x))
            }

            $($methods)*
        });
    };
}

predictor!(Classifier(ClassifierModel) {
    /// Returns the name of the estimator class for this model.
    pub fn class_name(&self) -> &'static str {
        match self.0.method() {
            Method::Logistic => "LogisticRegression",
            Method::Perceptron => "Perceptron",
            Method::Adaline => "Adaline",
        }
    }

    fn coefficients(&self) -> Array {
        self.0.coefficients().into()
    }

    fn intercepts(&self) -> Array {
        self.0.intercepts().into()
    }

    fn loss_curve(&self) -> Array {
        self.0.loss_curve().into()
    }
});

predictor!(Pipeline(PipelineModel) {
    fn reduction(&self) -> (&'static str, Reduction) {
        Reduction::with_class_name(self.0.reduction())
    }

    fn classifier(&self) -> Classifier {
        Classifier(self.0.classifier().clone())
    }
});

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Trainer>()?;
    module.add_class::<Classifier>()?;
    module.add_class::<Pipeline>()
}

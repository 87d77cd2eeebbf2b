//! Arrays in GPU memory, exchanged through `__cuda_array_interface__`.

use kpca::{Device, DeviceMatrix, DeviceView, Rows, Scalar};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Array, Table};
use crate::errors::to_exception;
use crate::running::{Options, run};

/// A view of a `kpca._device.DeviceTable`, which has checked the dimensions and the dtype.
pub struct DeviceTable<'py> {
    rows: Rows<'py>,
    _owner: Bound<'py, PyAny>,
}

impl<'py> DeviceTable<'py> {
    /// Returns `None` if `table` is not on a GPU.
    pub fn try_new(table: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let name = intern!(table.py(), "__cuda_array_interface__");
        let Some(interface) = table.getattr_opt(name)? else { return Ok(None) };
        let rows = match interface.get_item("typestr")?.extract::<&str>()?.ends_with("f4") {
            true => read_interface::<f32>(&interface)?.into(),
            false => read_interface::<f64>(&interface)?.into(),
        };
        Ok(Some(Self { rows, _owner: table.clone() }))
    }

    pub fn rows(&self) -> Rows<'_> {
        self.rows
    }
}

fn read_interface<'py, T: Scalar>(interface: &Bound<'py, PyAny>) -> PyResult<DeviceView<'py, T>> {
    let pointer = interface.get_item("data")?.get_item(0)?.extract()?;
    let [row_count, column_count]: [usize; 2] = interface.get_item("shape")?.extract()?;
    let item_bytes = size_of::<T>() as isize;
    // The interface gives strides in bytes, and none for a row-major array.
    let strides = match interface.call_method1("get", ("strides",))?.extract()? {
        None::<[isize; 2]> => (column_count as isize, 1),
        Some(bytes) if bytes.iter().all(|stride| stride % item_bytes == 0) => {
            (bytes[0] / item_bytes, bytes[1] / item_bytes)
        }
        Some(bytes) => {
            return Err(PyValueError::new_err(format!(
                "X has the strides {bytes:?}, which are not multiples of its {item_bytes}-byte \
                 elements; pass a contiguous copy"
            )));
        }
    };
    // Opening a device reads environment variables, which is safe only while the GIL is held.
    Device::from_pointer(pointer).map_err(to_exception)?;
    // The work that this waits for can include a Python callback, so the GIL is released.
    #[allow(unsafe_code, reason = "the array is in another library's memory")]
    // SAFETY: The interface guarantees that the pointer, shape and strides describe memory that is
    // valid while its owner is alive, and `DeviceTable` holds the owner for as long as the view.
    let view = interface.py().detach(|| unsafe {
        DeviceView::from_raw_parts(pointer, (row_count, column_count), strides)
    });
    view.map_err(to_exception)
}

/// Scores in GPU memory, which the input's library copies.
#[pyclass(frozen, module = "kpca._native")]
pub struct DeviceScores {
    pointer: u64,
    shape: (usize, usize),
    is_f32: bool,
    owner: Option<Box<dyn Send + Sync>>,
}

impl Drop for DeviceScores {
    fn drop(&mut self) {
        // Freeing the matrix waits for the device, so the GIL is released.
        Python::try_attach(|py| py.detach(|| drop(self.owner.take())));
    }
}

impl<T: Scalar> From<DeviceMatrix<T>> for Array {
    fn from(matrix: DeviceMatrix<T>) -> Self {
        Self::Device(DeviceScores {
            pointer: matrix.pointer(),
            shape: (matrix.rows(), matrix.columns()),
            is_f32: T::IS_F32,
            owner: Some(Box::new(matrix)),
        })
    }
}

#[pymethods]
impl DeviceScores {
    /// The values are complete, so the interface names no stream to wait for.
    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("shape", self.shape)?;
        interface.set_item("typestr", if self.is_f32 { "<f4" } else { "<f8" })?;
        // PyTorch rejects a read-only array.
        interface.set_item("data", (self.pointer, false))?;
        interface.set_item("version", 3)?;
        Ok(interface)
    }
}

/// Returns the name of the device that holds `x`.
#[pyfunction]
fn get_device(x: Table<'_>) -> PyResult<String> {
    Ok(x.rows()?.device().to_string())
}

/// Returns a float64 copy of `x` in host memory.
#[pyfunction]
fn download(py: Python<'_>, x: Table<'_>) -> PyResult<Array> {
    let rows = x.rows()?;
    run(py, Options::default(), || rows.to_matrix()).map(Array::from)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(get_device, module)?)?;
    module.add_function(wrap_pyfunction!(download, module)?)?;
    module.add_class::<DeviceScores>()
}

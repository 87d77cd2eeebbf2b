"""Arrays in GPU memory: PyTorch's, CuPy's, JAX's and any other with `__cuda_array_interface__`.

No array library is imported here: one that made the input is in `sys.modules` already.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native


class DeviceArray:
    """An array on a GPU. This class serves an unknown library, and gives NumPy arrays."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def to_floats(self) -> Any:
        """Return the array as float32 or float64, with all work that writes it already queued.

        A 16-bit or smaller float is converted to float32, and an integer to float64.
        """
        return self._array

    def download(self) -> NDArray[Any]:
        """Return a copy in host memory."""
        table = DeviceTable(self)
        return _native.download(table).astype(table.dtype, copy=False)

    def create_array(self, values: Any) -> Any:
        """Copy `values`, a NumPy array or any array on this device, to this library and device."""
        return values if isinstance(values, np.ndarray) else DeviceArray(values).download()


class _TorchArray(DeviceArray):
    def to_floats(self) -> Any:
        # The interface refuses a tensor that requires a gradient, and ignores a lazy negation.
        tensor = self._array.detach().resolve_neg()
        if tensor.is_floating_point():
            return tensor.float() if tensor.element_size() < 4 else tensor
        return tensor if tensor.is_complex() else tensor.double()

    def download(self) -> NDArray[Any]:
        tensor = self.to_floats() if self._array.is_floating_point() else self._array
        return tensor.numpy(force=True)

    def create_array(self, values: Any) -> Any:
        torch = sys.modules["torch"]
        if isinstance(values, torch.Tensor):
            return values.clone()
        return torch.tensor(values, device=self._array.device)


class _CupyArray(DeviceArray):
    def to_floats(self) -> Any:
        array = self._array
        if array.dtype.kind == "c" or array.dtype in (np.float32, np.float64):
            return array
        with array.device:
            return array.astype(np.float64 if array.dtype.kind in "iub" else np.float32)

    def download(self) -> NDArray[Any]:
        return (self._array if self._array.dtype.kind in "iub" else self.to_floats()).get()

    def create_array(self, values: Any) -> Any:
        with self._array.device:
            return sys.modules["cupy"].array(values)


class _JaxArray(DeviceArray):
    def to_floats(self) -> Any:
        array = self._array
        if array.dtype.kind in "iub":
            # This is float32 unless `jax_enable_x64` is set.
            array = array.astype(float)
        elif array.dtype.itemsize < 4:
            array = array.astype(np.float32)
        # JAX can return an array before the work that writes it is queued on the device.
        return array.block_until_ready()

    def download(self) -> NDArray[Any]:
        return np.asarray(self._array if self._array.dtype.kind in "iub" else self.to_floats())

    def create_array(self, values: Any) -> Any:
        (device,) = self._array.devices()
        # JAX holds no reference to `values`, so its copy must be complete before they are freed.
        return sys.modules["jax"].numpy.array(values, device=device).block_until_ready()


def _is_instance(X: Any, module_name: str, class_name: str) -> bool:
    # The module is incomplete while another thread imports it.
    return isinstance(X, getattr(sys.modules.get(module_name), class_name, ()))


def try_wrap_device_array(X: Any) -> DeviceArray | None:
    """Return X as a `DeviceArray` if it is on one CUDA device, and otherwise None."""
    if isinstance(X, np.ndarray):
        return None
    if _is_instance(X, "torch", "Tensor"):
        return _TorchArray(X) if X.is_cuda else None
    if _is_instance(X, "cupy", "ndarray"):
        return _CupyArray(X)
    if _is_instance(X, "jax", "Array"):
        device, *other_devices = X.devices()
        is_cuda = "cuda" in device.client.platform_version.lower()
        return _JaxArray(X) if is_cuda and not other_devices else None
    return DeviceArray(X) if hasattr(X, "__cuda_array_interface__") else None


def to_host(X: Any) -> Any:
    """Return a NumPy copy of X if it is on a GPU, and otherwise X."""
    array = try_wrap_device_array(X)
    return X if array is None else array.download()


def convert_like(X: Any, result: Any) -> Any:
    """Return `result` in the library and on the device of X if X is on a GPU; else unchanged."""
    array = try_wrap_device_array(X)
    return result if array is None else array.create_array(result)


class DeviceTable:
    """A float matrix on a GPU, which the native module reads in place."""

    def __init__(self, array: DeviceArray) -> None:
        self._array, self._floats = array, array.to_floats()
        self.__cuda_array_interface__ = interface = self._floats.__cuda_array_interface__
        self.shape, self.dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        if len(self.shape) != 2 or 0 in self.shape:
            raise ValueError(
                f"X must have two dimensions, with a row and a column at least, not the shape "
                f"{self.shape}"
            )
        if self.dtype not in (np.float32, np.float64):
            raise ValueError(f"X on a GPU must be float32 or float64, not {self.dtype}")
        if interface.get("mask") is not None:
            raise ValueError("X on a GPU must not have a mask; drop or fill the masked entries")

    def copy(self) -> Any:
        """Return a table with the same values that is independent of the input."""
        values = self._array.create_array(self._floats)
        array = try_wrap_device_array(values)
        return values if array is None else DeviceTable(array)

    def __reduce__(self) -> Any:
        # A pickle must load on a machine that has no GPU.
        return np.asarray, (to_host(self._floats),)

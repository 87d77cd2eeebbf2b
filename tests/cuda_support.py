"""The CUDA driver, real or emulated, and arrays and processes that use it."""

import ctypes
import multiprocessing
import os
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

try:
    DRIVER = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
except OSError:
    DRIVER = None

IS_EMULATOR = hasattr(DRIVER, "kpca_is_emulator")

needs_emulator = pytest.mark.skipif(not IS_EMULATOR, reason="needs the CUDA driver emulator")


def call_driver(name, *arguments):
    """Call a driver function in the primary context of device 0."""
    context = ctypes.c_void_p()
    assert DRIVER.cuInit(0) == 0
    assert DRIVER.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert DRIVER.cuCtxPushCurrent_v2(context) == 0
    status = getattr(DRIVER, name)(*arguments)
    assert DRIVER.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert status == 0, f"{name} returned {status}"


class DeviceBuffer:
    """An allocation on device 0."""

    def __init__(self, byte_count):
        self.pointer, self.byte_count = ctypes.c_uint64(), ctypes.c_size_t(byte_count)
        call_driver(
            "cuMemAlloc_v2", ctypes.byref(self.pointer), ctypes.c_size_t(max(byte_count, 1))
        )
        weakref.finalize(self, call_driver, "cuMemFree_v2", self.pointer).atexit = False


class DriverArray:
    """A copy on device 0 of `select_view(values)`, with the strides of that view."""

    def __init__(self, values, select_view=lambda values: values):
        self._host = np.array(values, order="C")
        self._buffer = DeviceBuffer(self._host.nbytes)
        self.overwrite(self._host)
        view = select_view(self._host)
        offset = view.ctypes.data - self._host.ctypes.data
        self.__cuda_array_interface__ = {
            "shape": view.shape,
            "typestr": view.dtype.str,
            "data": (self._buffer.pointer.value + offset, False),
            "strides": None if view.flags.c_contiguous else view.strides,
            "version": 3,
        }

    def overwrite(self, values):
        self._host[...] = values
        source = ctypes.c_void_p(self._host.ctypes.data)
        call_driver("cuMemcpyHtoD_v2", self._buffer.pointer, source, self._buffer.byte_count)


def download_contiguous(array):
    interface = array.__cuda_array_interface__
    assert interface.get("strides") is None
    values = np.empty(interface["shape"], interface["typestr"])
    target, source = ctypes.c_void_p(values.ctypes.data), ctypes.c_uint64(interface["data"][0])
    call_driver("cuMemcpyDtoH_v2", target, source, ctypes.c_size_t(values.nbytes))
    return values


class MockCupyArray(DriverArray):
    """The part of `cupy.ndarray` that kpca uses, since CuPy cannot run on the emulator."""

    device = nullcontext()

    def __init__(self, values):
        is_host = isinstance(values, np.ndarray)
        super().__init__(values if is_host else download_contiguous(values))
        self.dtype, self.shape = self._host.dtype, self._host.shape

    def get(self):
        return download_contiguous(self)

    def astype(self, dtype):
        return MockCupyArray(self.get().astype(dtype))


def get_free_bytes():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def _update_environment(variables):
    os.environ.update(variables)


@contextmanager
def start_worker(**variables):
    """Yield a function that runs `function(*arguments)` in one new process.

    The driver and kpca read the environment `variables` once in each process.
    """
    variables = {name: str(value) for name, value in variables.items()}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _update_environment, (variables,)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def make_table(row_count, column_count, dtype=np.float64, seed=0):
    """Return positive, skewed columns of different scales, which every kernel accepts."""
    values = np.random.default_rng(seed).gamma(4, 0.25, (row_count, column_count))
    return (values * np.geomspace(1.5, 0.5, column_count)).astype(dtype)

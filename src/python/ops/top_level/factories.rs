//! New tensors that follow a formula or another tensor. The basic ones are in [`crate::python::factory`].

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::ops::internal as ops;
use crate::python::errors::type_error;
use crate::python::factory::{self, try_borrow};
use crate::python::ops::arguments::count;
use crate::python::tensor::PyTensor;
use crate::python::tensor::memory_format::MemoryFormat;
use crate::{DType, Device, Result, Scalar, Tensor};

/// Defines functions that make a tensor, and `$register`. Each also takes `dtype`, `device` and `requires_grad`.
///
/// The brackets hold the start of the Python signature. The arrow points to the default of the body's dtype.
macro_rules! factories {
    ($register:ident; $(
        $(#[$($attribute:tt)*])*
        fn $name:ident($($argument:ident: $Argument:ty),*)
        [$($signature:tt)*] -> $default:expr, |$dtype:ident| $body:block
    )*) => {
        $(
            #[pyfunction]
            $(#[$($attribute)*])*
            #[pyo3(signature = ($($signature)*, $dtype=None, device=None, requires_grad=false))]
            #[allow(clippy::too_many_arguments)]
            fn $name(
                py: Python<'_>, $($argument: $Argument,)* $dtype: Option<DType>, device: Option<Device>,
                requires_grad: bool
            ) -> PyResult<PyTensor> {
                let $dtype = $dtype.unwrap_or($default);
                let made = $crate::python::ops::run(py, stringify!($name), usize::MAX, move || {
                    Tensor::from($body?).to(device.unwrap_or_default())
                })?;
                PyTensor(made).flagged(requires_grad)
            }
        )*

        pub(super) fn $register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_function(wrap_pyfunction!($name, module)?)?;)*
            Ok(())
        }
    };
}
pub(super) use factories;

factories! {
    register_formulas;

    /// A tensor of no dimensions that holds `s`, float32 by default.
    fn scalar_tensor(s: Scalar) [s, *] -> DType::F32, |dtype| {
        Tensor::full(&[], s, dtype)
    }

    /// A matrix of `n` rows and `m` columns, by default `n`, with ones on the diagonal and zeros elsewhere.
    fn eye(n: isize, m: Option<isize>) [n, m=None, *] -> DType::F32, |dtype| {
        ops::eye(count("n", n)?, count("m", m.unwrap_or(n))?, dtype)
    }

    /// `steps` evenly spaced numbers from `start` to `end`, both included.
    fn linspace(start: f64, end: f64, steps: isize) [start, end, steps, *] -> DType::F32, |dtype| {
        ops::linspace([start, end], count("steps", steps)?, None, dtype)
    }

    /// `base` to the powers that `linspace` gives.
    fn logspace(start: f64, end: f64, steps: isize, base: f64)
    [start, end, steps, base=10.0, *] -> DType::F32, |dtype| {
        ops::linspace([start, end], count("steps", steps)?, Some(base), dtype)
    }

    /// A Hann window. A `periodic` one is the start of a symmetric one that is longer by one.
    fn hann_window(window_length: isize, periodic: bool) [window_length, periodic=true, *] -> DType::F32, |dtype| {
        ops::cosine_window(count("window_length", window_length)?, periodic, [0.5, 0.5], dtype)
    }

    /// A Hamming window: `alpha - beta * cos(angle)` over one turn.
    fn hamming_window(window_length: isize, periodic: bool, alpha: f64, beta: f64)
    [window_length, periodic=true, alpha=0.54, beta=0.46, *] -> DType::F32, |dtype| {
        ops::cosine_window(count("window_length", window_length)?, periodic, [alpha, beta], dtype)
    }

    /// A Kaiser window.
    fn kaiser_window(window_length: isize, periodic: bool, beta: f64)
    [window_length, periodic=true, beta=12.0, *] -> DType::F32, |dtype| {
        ops::kaiser_window(count("window_length", window_length)?, periodic, beta, dtype)
    }
}

/// `data` as a tensor, copied only if it must be: a tensor stays itself, and a NumPy array shares its memory.
#[pyfunction]
#[pyo3(signature = (data, dtype=None, device=None))]
fn as_tensor<'py>(
    data: &Bound<'py, PyAny>,
    dtype: Option<DType>,
    device: Option<Device>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = data.py();
    let tensor = match data.cast::<PyTensor>() {
        Ok(own) => own.clone(),
        Err(_) => match try_borrow(data)? {
            Some(borrowed) => Bound::new(py, PyTensor(borrowed))?,
            None => Bound::new(py, factory::tensor(data, dtype, device, false)?)?,
        },
    };
    PyTensor::to(&tensor, &PyTuple::empty(py), device, dtype, false, false, None)
}

factory::like! {
    /// `empty` in the shape of `input`, and by default its dtype and device.
    empty_like() [*] |shape, dtype, _| ops::empty(shape, dtype);
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(as_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(factory::empty, module)?)?;
    module.add_function(wrap_pyfunction!(empty_like, module)?)?;
    register_formulas(module)
}

/// Defines methods that call a factory of sizes, with the tensor's dtype and device as the defaults.
macro_rules! sized_like_own {
    ($($(#[$attribute:meta])* $name:ident: $factory:path;)*) => {
        #[pymethods]
        impl PyTensor {$(
            $(#[$attribute])*
            #[pyo3(signature = (*extents, size=None, dtype=None, device=None, requires_grad=false))]
            #[pyo3(text_signature = "($self, *size, dtype=None, device=None, requires_grad=False)")]
            fn $name(
                &self, extents: &Bound<'_, PyTuple>, size: Option<&Bound<'_, PyAny>>, dtype: Option<DType>,
                device: Option<Device>, requires_grad: bool,
            ) -> PyResult<Self> {
                $factory(extents, size, dtype.or(Some(self.0.dtype())), device.or(Some(self.0.device())), requires_grad)
            }
        )*}
    };
}
sized_like_own! {
    /// Zeros, by default of this tensor's dtype and on its device.
    new_zeros: factory::zeros;
    /// Ones, by default of this tensor's dtype and on its device.
    new_ones: factory::ones;
    /// `empty`, by default of this tensor's dtype and on its device.
    new_empty: factory::empty;
}

#[pymethods]
impl PyTensor {
    /// `fill_value` in every element, by default of this tensor's dtype and on its device.
    #[pyo3(signature = (size, fill_value, *, dtype=None, device=None, requires_grad=false))]
    fn new_full(
        &self,
        size: &Bound<'_, PyAny>,
        fill_value: Scalar,
        dtype: Option<DType>,
        device: Option<Device>,
        requires_grad: bool,
    ) -> PyResult<Self> {
        factory::full(size, fill_value, dtype.or(Some(self.0.dtype())), device.or(Some(self.0.device())), requires_grad)
    }

    /// A copy of `data`, by default of this tensor's dtype and on its device.
    #[pyo3(signature = (data, dtype=None, *, device=None, requires_grad=false))]
    fn new_tensor(
        &self,
        data: &Bound<'_, PyAny>,
        dtype: Option<DType>,
        device: Option<Device>,
        requires_grad: bool,
    ) -> PyResult<Self> {
        factory::tensor(data, dtype.or(Some(self.0.dtype())), device.or(Some(self.0.device())), requires_grad)
    }

    /// `new_empty` of sizes, or `new_tensor` of a list or an array.
    #[pyo3(name = "new", signature = (*args))]
    fn new_like_own(&self, args: &Bound<'_, PyTuple>) -> PyResult<Self> {
        of_sizes_or_values("new", args, self.0.dtype(), self.0.device())
    }

    /// A float32 tensor: `empty` of sizes, or a copy of a list or an array.
    #[new]
    #[pyo3(signature = (*args))]
    fn construct(args: &Bound<'_, PyTuple>) -> PyResult<Self> {
        of_sizes_or_values("Tensor", args, DType::F32, Device::Cpu)
    }
}

/// What torch's old constructors make. They tell a shape from a tuple of values by its class, which our shapes lack.
fn of_sizes_or_values(name: &str, args: &Bound<'_, PyTuple>, dtype: DType, device: Device) -> PyResult<PyTensor> {
    let (dtype, device) = (Some(dtype), Some(device));
    match args.extract::<(Bound<'_, PyAny>,)>() {
        Ok((only,)) if only.is_exact_instance_of::<PyTuple>() => Err(type_error(format!(
            "{name}() cannot tell whether a tuple is a shape or values; unpack a shape, as in {name}(*x.shape), \
             and give values as a list"
        ))),
        Ok((only,)) if !only.is_instance_of::<PyTuple>() && only.hasattr("__len__")? => {
            factory::tensor(&only, dtype, device, false)
        }
        _ if args.is_empty() => factory::empty(&PyTuple::new(args.py(), [0])?, None, dtype, device, false),
        _ => factory::empty(args, None, dtype, device, false),
    }
}

//! Python's numbers and nested lists.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyRange, PyTuple};

use crate::limits::MAX_RANK;
use crate::python::errors::{type_error, value_error};
use crate::python::type_name;
use crate::tensor::{Array, Shape};
use crate::{DType, Scalar, Tensor};

impl FromPyObject<'_, '_> for Scalar {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(float) = object.cast::<PyFloat>() {
            return Ok(Self::Float(float.value()));
        }
        // Extracting a bool looks up the name of the class, which would cost each integer as much as a small operation.
        if object.is_exact_instance_of::<PyInt>()
            && let Ok(integer) = object.extract()
        {
            return Ok(Self::Int(integer));
        }
        if let Ok(flag) = object.extract() {
            return Ok(Self::Bool(flag));
        }
        let not_a_number = || type_error(format!("expected a number, not {}", type_name(&object)));
        if !object.is_instance_of::<PyInt>()
            && let Some(rank) = object.getattr_opt("ndim")?
        {
            crate::python::interop::torch::require_item(&object)?;
            let item = if rank.eq(0)? { Some(object.call_method0("item")?) } else { None };
            return item
                .filter(|item| item.is_instance_of::<PyInt>() || item.is_instance_of::<PyFloat>())
                .ok_or_else(not_a_number)?
                .extract();
        }
        if object.hasattr("__index__")? {
            let too_large = |_| value_error(format!("{} does not fit in 64 bits", *object));
            return object.extract().map(Self::Int).or_else(|_| object.extract().map(Self::UInt)).map_err(too_large);
        }
        object.extract().map(Self::Float).map_err(|_| not_a_number())
    }
}

impl<'py> IntoPyObject<'py> for Scalar {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self {
            Self::Int(value) => value.into_bound_py_any(py),
            Self::UInt(value) => value.into_bound_py_any(py),
            Self::Float(value) => value.into_bound_py_any(py),
            Self::Bool(value) => value.into_bound_py_any(py),
        }
    }
}

/// A tensor of a number, or of nested sequences of them.
pub(crate) fn from_nested(data: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Tensor> {
    let mut flat = Flattener::default();
    flat.add(data, 0)?;
    let dtype = match (dtype, &flat.dtypes[..]) {
        (Some(dtype), _) => dtype,
        (None, &[only]) if flat.from_arrays == flat.values.len() => only,
        (None, dtypes) if dtypes.contains(&DType::F64) => DType::F64,
        (None, _) => Scalar::common_dtype(&flat.values),
    };
    Ok(Tensor::from_scalars(&flat.shape, dtype, |index| flat.values[index])?)
}

/// Collects the values of nested sequences in row-major order, and infers their shape.
#[derive(Default)]
struct Flattener {
    shape: Shape,
    /// Whether the first innermost entry has been reached, which fixes the shape.
    has_shape: bool,
    values: Vec<Scalar>,
    /// The dtypes of the arrays among the entries, and how many of the values came from them.
    dtypes: Vec<DType>,
    from_arrays: usize,
}

impl Flattener {
    fn add(&mut self, data: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        let ragged = || value_error(format!("the nested sequences differ in length or depth at dimension {depth}"));
        let is_sequence = |data: &Bound<'_, PyAny>| {
            data.is_instance_of::<PyList>() || data.is_instance_of::<PyTuple>() || data.is_instance_of::<PyRange>()
        };
        let is_plain = data.is_exact_instance_of::<PyFloat>() || data.is_instance_of::<PyInt>() || is_sequence(data);
        if !is_plain && let Some(tensor) = super::factory::try_borrow(data)? {
            if !self.dtypes.contains(&tensor.dtype()) {
                self.dtypes.push(tensor.dtype());
            }
            self.from_arrays += tensor.numel();
            return self.add(&to_nested(data.py(), &tensor.array_anywhere("tensor()")?.on_host()?)?, depth);
        }
        if !is_sequence(data) {
            self.has_shape = true;
            self.values.push(data.extract()?);
            return if depth == self.shape.len() { Ok(()) } else { Err(ragged()) };
        }
        if depth == MAX_RANK {
            return Err(value_error(format!("the sequences are nested deeper than the limit of {MAX_RANK}")));
        }
        let items = data.py().get_type::<PyTuple>().call1((data,))?.cast_into::<PyTuple>()?;
        if !self.has_shape {
            self.shape.push(items.len());
            self.has_shape = items.is_empty();
        }
        if self.shape.get(depth) != Some(&items.len()) {
            return Err(ragged());
        }
        items.iter().try_for_each(|item| self.add(&item, depth + 1))
    }
}

/// The elements as nested lists; a number if there are no dimensions.
pub(crate) fn to_nested<'py>(py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyAny>> {
    fn build<'py>(py: Python<'py>, array: &Array, dim: usize, outer: usize) -> PyResult<Bound<'py, PyAny>> {
        let Some(&extent) = array.shape().get(dim) else { return array.get(outer)?.into_pyobject(py) };
        py.check_signals()?;
        let list = PyList::empty(py);
        for index in 0..extent {
            list.append(build(py, array, dim + 1, outer * extent + index)?)?;
        }
        Ok(list.into_any())
    }
    array.check_scalar()?;
    build(py, array, 0, 0)
}

/// Integers given one by one, or as one sequence: `zeros(2, 3)` or `zeros((2, 3))`.
pub(crate) fn spread(arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<isize>> {
    match arguments.get_item(0) {
        Ok(only) if arguments.len() == 1 => integers(&only),
        _ => integers(arguments),
    }
}

/// [`spread`], or the same integers given by keyword: `zeros(size=(2, 3))`.
pub(crate) fn spread_or(arguments: &Bound<'_, PyTuple>, named: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<isize>> {
    match named {
        None => spread(arguments),
        Some(named) if arguments.is_empty() => integers(named),
        Some(_) => Err(type_error("the integers are given both by position and by keyword".into())),
    }
}

/// An integer, or a sequence of them.
pub(crate) fn integers(argument: &Bound<'_, PyAny>) -> PyResult<Vec<isize>> {
    let one = |item: &Bound<'_, PyAny>| match item.extract()? {
        Scalar::Int(value) => Ok(value as isize),
        other @ (Scalar::UInt(_) | Scalar::Float(_) | Scalar::Bool(_)) => {
            Err(type_error(format!("expected an integer that fits in 63 bits, not {other}")))
        }
    };
    match argument.try_iter() {
        Ok(items) => items.map(|item| one(&item?)).collect(),
        Err(_) => Ok(vec![one(argument)?]),
    }
}

/// `extents` as a shape.
pub(crate) fn shape(extents: Vec<isize>) -> PyResult<Vec<usize>> {
    let negative = |_| value_error(format!("shape {extents:?} has a negative extent"));
    extents.iter().map(|&extent| usize::try_from(extent).map_err(negative)).collect()
}

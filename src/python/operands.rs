//! The right-hand side of an assignment or a comparison: a tensor, an array, a list or a number.

use pyo3::prelude::*;

use super::detach_if_long;
use super::factory::try_borrow;
use super::nested::from_nested;
use super::tensor::PyTensor;
use crate::{DType, Scalar, Tensor};

/// Writes `source` over the elements. A number that the dtype cannot hold is an error.
pub(super) fn assign(target: &Tensor, source: &Bound<'_, PyAny>) -> PyResult<()> {
    let dtype = target.array("writing")?.dtype();
    let is_number = |tensor: &Tensor| tensor.shape().is_empty() && !source.is_instance_of::<PyTensor>();
    let values =
        try_borrow(source)?.filter(|tensor| !is_number(tensor)).map_or_else(|| from_nested(source, Some(dtype)), Ok)?;
    // SAFETY: as with NumPy, it is for the user not to use memory on one thread while another writes to it.
    Ok(detach_if_long(source.py(), target.nbytes(), || unsafe { target.copy_(&values) })?)
}

/// `own == other`, or with `!wanted` `own != other`. A number is first rounded to a floating-point tensor's dtype, as in torch.
pub(super) fn compare<'py>(own: &Tensor, other: &Bound<'py, PyAny>, wanted: bool) -> PyResult<Bound<'py, PyAny>> {
    let py = other.py();
    let other = match (try_borrow(other)?, other.extract::<Scalar>()) {
        (Some(tensor), _) => tensor,
        (None, Ok(number)) if own.dtype().is_float() => Tensor::full(&[], number, own.dtype())?,
        (None, Ok(number @ Scalar::Float(_))) => Tensor::full(&[], number, DType::F64)?,
        (None, Ok(number)) => Tensor::full(&[], number, Scalar::common_dtype(&[number]))?,
        (None, Err(_)) => return Ok(py.NotImplemented().into_bound(py)),
    };
    let equal = detach_if_long(py, own.nbytes() + other.nbytes(), || own.equals(&other, wanted))?;
    Ok(Bound::new(py, PyTensor(equal))?.into_any())
}

//! Converts the key of `tensor[key]`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PyList, PyRange, PySlice, PyString, PyTuple};

use super::factory::try_borrow;
use super::nested::from_nested;
use crate::ops::internal::IndexEntry;
use crate::python::errors::type_error;
use crate::python::type_name;
use crate::{DType, Scalar, Subscript, Tensor};

pub(crate) fn subscripts(key: &Bound<'_, PyAny>) -> PyResult<Vec<IndexEntry>> {
    let index = |entry: &Bound<'_, PyAny>| match index_tensor(entry)? {
        Some(tensor) => Ok(IndexEntry::Tensor(tensor)),
        None => subscript(entry).map(IndexEntry::Basic),
    };
    match key.cast::<PyTuple>() {
        Ok(entries) => entries.iter().map(|entry| index(&entry)).collect(),
        // As in torch, a list that cannot be positions stands for a tuple.
        Err(_) => match key.cast::<PyList>() {
            Ok(entries) if entries.iter().any(|entry| is_never_a_position(&entry)) => {
                entries.iter().map(|entry| index(&entry)).collect()
            }
            _ => Ok(vec![index(key)?]),
        },
    }
}

fn is_never_a_position(entry: &Bound<'_, PyAny>) -> bool {
    entry.is_instance_of::<PySlice>() || entry.is_none() || entry.is_instance_of::<PyEllipsis>()
}

/// The entries, if they give a view.
pub(crate) fn only_basic(entries: &[IndexEntry]) -> Option<Vec<Subscript>> {
    entries.iter().map(|entry| if let IndexEntry::Basic(basic) = entry { Some(*basic) } else { None }).collect()
}

/// The positions or the mask that `entry` is, if it is not a single integer or another basic subscript.
fn index_tensor(entry: &Bound<'_, PyAny>) -> PyResult<Option<Tensor>> {
    let is_list =
        entry.is_instance_of::<PyList>() || entry.is_instance_of::<PyTuple>() || entry.is_instance_of::<PyRange>();
    if is_list || entry.is_instance_of::<PyBool>() {
        let tensor = from_nested(entry, None)?;
        return Ok(Some(if tensor.numel() == 0 { tensor.to_dtype(DType::I64)? } else { tensor }));
    }
    if entry.is_instance_of::<PyInt>() || is_never_a_position(entry) {
        return Ok(None);
    }
    Ok(try_borrow(entry)?.filter(|tensor| {
        !tensor.shape().is_empty() || matches!(tensor.dtype(), DType::Bool | DType::U8) || tensor.dtype().is_float()
    }))
}

fn subscript(entry: &Bound<'_, PyAny>) -> PyResult<Subscript> {
    if entry.is_none() {
        return Ok(Subscript::NewAxis);
    }
    if entry.is_instance_of::<PyEllipsis>() {
        return Ok(Subscript::Ellipsis);
    }
    if !entry.is_instance_of::<PySlice>() {
        return position(entry).map(Subscript::At);
    }
    let bound = |name: &Bound<'_, PyString>| {
        Some(entry.getattr(name))
            .filter(|bound| !bound.as_ref().is_ok_and(|bound| bound.is_none()))
            .map(|bound| bound.and_then(|bound| position(&bound).or_else(|_| bound.extract())))
            .transpose()
    };
    let py = entry.py();
    let (start, end) = (bound(intern!(py, "start"))?, bound(intern!(py, "stop"))?);
    Ok(Subscript::Range { start, end, step: bound(intern!(py, "step"))?.unwrap_or(1) })
}

/// An integer. One that overflows is clamped, which leaves it out of range for any tensor.
fn position(entry: &Bound<'_, PyAny>) -> PyResult<isize> {
    match entry.extract() {
        Ok(Scalar::Int(position)) => Ok(position as isize),
        Ok(Scalar::UInt(_)) | Err(_) if entry.is_instance_of::<PyInt>() => {
            Ok(if entry.lt(0)? { isize::MIN } else { isize::MAX })
        }
        Ok(Scalar::UInt(_) | Scalar::Float(_) | Scalar::Bool(_)) | Err(_) => Err(type_error(format!(
            "a tensor is indexed by integers, slices, None, ..., and tensors or lists of positions or bools, not by {}",
            type_name(entry)
        ))),
    }
}

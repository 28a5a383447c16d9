//! What goes between a tensor's brackets.

use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PySlice, PyTuple};

use super::errors::type_error;
use super::type_name;
use crate::{Scalar, Subscript};

pub(super) fn subscripts(key: &Bound<'_, PyAny>) -> PyResult<Vec<Subscript>> {
    match key.cast::<PyTuple>() {
        Ok(entries) => entries.iter().map(|entry| subscript(&entry)).collect(),
        Err(_) => Ok(vec![subscript(key)?]),
    }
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
    let bound = |name: &str| {
        Some(entry.getattr(name))
            .filter(|bound| !bound.as_ref().is_ok_and(|bound| bound.is_none()))
            .map(|bound| position(&bound?))
            .transpose()
    };
    Ok(Subscript::Range { start: bound("start")?, end: bound("stop")?, step: bound("step")?.unwrap_or(1) })
}

/// An integer. One too large for any tensor is out of range all the same when it is clamped.
fn position(entry: &Bound<'_, PyAny>) -> PyResult<isize> {
    match entry.extract() {
        Ok(Scalar::Int(position)) => Ok(position as isize),
        Ok(Scalar::UInt(_)) | Err(_) if entry.is_instance_of::<pyo3::types::PyInt>() => {
            Ok(if entry.lt(0)? { isize::MIN } else { isize::MAX })
        }
        _ => Err(type_error(format!(
            "a tensor is indexed by integers, slices, None and ..., not by {}",
            type_name(entry)
        ))),
    }
}

//! A tensor's views and subscripts.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::PyTensor;
use super::factory;
use super::nested::{integers, spread_or};
use super::subscript::{only_basic, subscripts};
use crate::python::errors::{type_error, value_error};
use crate::python::ops::assign;
use crate::{DType, ops};

#[pymethods]
impl PyTensor {
    /// The tensor under a new shape, in which one extent may be -1. It copies only if it must.
    #[pyo3(signature = (*values, shape=None), text_signature = "($self, *shape)")]
    fn reshape(&self, values: &Bound<'_, PyTuple>, shape: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let extents = spread_or(values, shape)?;
        self.0.view(&extents).or_else(|_| self.work(values.py(), |tensor| tensor.reshape(&extents))).map(Self)
    }

    /// Like `reshape`, but an error where that would copy. Given a dtype, it shows the same bytes as that.
    #[pyo3(signature = (*shape, size=None, dtype=None), text_signature = "($self, *shape)")]
    fn view(
        &self,
        shape: &Bound<'_, PyTuple>,
        size: Option<&Bound<'_, PyAny>>,
        dtype: Option<DType>,
    ) -> PyResult<Self> {
        if let Some(dtype) = dtype {
            if !shape.is_empty() || size.is_some() {
                return Err(type_error("view() takes a shape or a dtype, not both".into()));
            }
            return Ok(Self(self.0.view_dtype(dtype)?));
        }
        match spread_or(shape, size) {
            Ok(extents) => Ok(Self(self.0.view(&extents)?)),
            Err(error) => Ok(Self(self.0.view_dtype(shape.extract::<(DType,)>().map_err(|_| error)?.0)?)),
        }
    }

    /// Merges the dimensions from `start_dim` to `end_dim`.
    #[pyo3(signature = (start_dim=0, end_dim=-1), text_signature = "($self, start_dim=0, end_dim=-1)")]
    fn flatten(&self, py: Python<'_>, start_dim: isize, end_dim: isize) -> PyResult<Self> {
        self.work(py, |tensor| tensor.flatten(start_dim, end_dim)).map(Self)
    }

    /// A view with two dimensions swapped.
    fn transpose(&self, dim0: isize, dim1: isize) -> PyResult<Self> {
        Ok(Self(self.0.transpose(dim0, dim1)?))
    }

    /// The transposed view of a tensor of at most two dimensions.
    pub(in crate::python) fn t(&self) -> PyResult<Self> {
        match self.ndim() {
            0..=2 => self.transpose(0, -1),
            rank => {
                Err(value_error(format!("t() takes at most 2 dimensions, not {rank}; use transpose() or permute()")))
            }
        }
    }

    /// A view with all dimensions reversed.
    #[getter(T)]
    fn reversed(&self) -> PyResult<Self> {
        match self.ndim() as isize {
            0..=2 => self.t(),
            rank => Ok(Self(self.0.permute(&(0..rank).rev().collect::<Vec<_>>())?)),
        }
    }

    /// A view with the dimensions in the given order.
    #[pyo3(signature = (*values, dims=None), text_signature = "($self, *dims)")]
    fn permute(&self, values: &Bound<'_, PyTuple>, dims: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Self(self.0.permute(&spread_or(values, dims)?)?))
    }

    /// A view of `length` positions of `dim`, from `start` on.
    fn narrow(&self, dim: isize, start: isize, length: usize) -> PyResult<Self> {
        Ok(Self(self.0.narrow(dim, start, length)?))
    }

    /// A view with a new dimension of one.
    fn unsqueeze(&self, dim: isize) -> PyResult<Self> {
        Ok(Self(self.0.unsqueeze(dim)?))
    }

    /// A view with the last two dimensions swapped.
    #[getter(mT)]
    fn matrix_transpose(&self) -> PyResult<Self> {
        self.transpose(-2, -1)
    }

    /// A view in which dimensions of one are repeated. An extent of -1 keeps the tensor's own.
    #[pyo3(signature = (*values, size=None), text_signature = "($self, *size)")]
    fn expand(&self, values: &Bound<'_, PyTuple>, size: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Self(self.0.expand(&spread_or(values, size)?)?))
    }

    /// Short for `expand(other.shape)`.
    fn expand_as(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.expand(&PyTuple::new(other.py(), factory::borrow(other)?.shape())?, None)
    }

    /// Short for `view(other.shape)`.
    fn view_as(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.view(&PyTuple::new(other.py(), factory::borrow(other)?.shape())?, None, None)
    }

    /// Short for `reshape(other.shape)`.
    fn reshape_as(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.reshape(&PyTuple::new(other.py(), factory::borrow(other)?.shape())?, None)
    }

    /// A view with `dim` cut into dimensions of the given `sizes`, of which one may be -1.
    fn unflatten(&self, dim: isize, sizes: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.unflatten(dim, &integers(sizes)?)?))
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let entries = subscripts(key)?;
        match only_basic(&entries) {
            Some(basic) => Ok(Self(self.0.slice(&basic)?)),
            None => Ok(Self(
                self.work(key.py(), |tensor| {
                    ops::internal::index(tensor, &entries).map_err(|error| error.about("indexing"))
                })?
                .into(),
            )),
        }
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        assign(&self.0, &subscripts(key)?, value)
    }
}

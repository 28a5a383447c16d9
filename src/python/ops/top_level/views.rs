//! Views, and splitting into them. The methods that every tensor needs are in [`crate::python::tensor`].

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::{Result, bail};
use crate::ops::internal as ops;
use crate::python::nested::{integers, shape};
use crate::python::ops::arguments::{Either, Integers, Parts, count, dim_or_axis, spread_tensors};
use crate::python::ops::{functions, operations, run};
use crate::python::tensor::{PyTensor, This};
use crate::{Subscript, Tensor};

operations! {
    register;

    /// Views of consecutive parts along `dim`: of one size, which the last may fall short of, or of a list of sizes.
    fn split(input: Tensor, split_size: Option<Integers>, dim: isize, split_size_or_sections: Option<Integers>)
    [split_size=None, dim=0, *, split_size_or_sections=None] -> Parts {
        let ((Some(sizes), None) | (None, Some(sizes))) = (split_size, split_size_or_sections) else {
            bail!(Type, "it takes either split_size or split_size_or_sections");
        };
        ops::split(&input, &sizes.counts("a size")?, sizes.is_single, dim).map(Parts)
    }

    /// Views of consecutive parts along `dim`, whose sizes add up to its extent.
    fn split_with_sizes(input: Tensor, split_sizes: Integers, dim: isize) [split_sizes, dim=0] -> Parts {
        ops::split(&input, &split_sizes.counts("a size")?, false, dim).map(Parts)
    }

    /// Views along `dim`: exactly this many of about equal size, or of what lies between a list of positions.
    fn tensor_split(
        input: Tensor, indices_or_sections: Option<Integers>, dim: isize, indices: Option<Integers>,
        sections: Option<isize>
    ) [indices_or_sections=None, /, dim=0, *, indices=None, sections=None] -> Parts {
        let ((Some(cuts), None, None) | (None, Some(cuts), None) | (None, None, Some(cuts))) =
            (indices_or_sections, indices, sections.map(Integers::single))
        else {
            bail!(Type, "it takes either indices or sections");
        };
        match cuts {
            Integers { values, is_single: true } => ops::split_evenly(&input, count("sections", values[0])?, dim),
            Integers { values, is_single: false } => ops::split_at(&input, &values, dim),
        }
        .map(Parts)
    }

    /// At most `chunks` views of about equal size along `dim`.
    fn chunk(input: Tensor, chunks: isize, dim: isize, axis: Option<isize>) [chunks, dim=0, *, axis=None] -> Parts {
        ops::chunk(&input, count("chunks", chunks)?, axis.unwrap_or(dim)).map(Parts)
    }

    /// A view of each slice along `dim`.
    fn unbind(input: Tensor, dim: isize, axis: Option<isize>) [dim=0, *, axis=None] -> Parts {
        ops::unbind(&input, axis.unwrap_or(dim)).map(Parts)
    }

    /// A view of the slice at `index` along `dim`.
    fn select(input: Tensor, dim: isize, index: isize) [dim, index] -> PyTensor {
        ops::subscript_along(&input, dim, Subscript::At(index)).map(PyTensor)
    }

    /// A view without those of `dim` whose extent is one, or without every such dimension.
    fn squeeze(input: Tensor, dim: Option<Integers>, axis: Option<Integers>) [dim=None, *, axis=None] -> PyTensor {
        ops::squeeze(&input, dim_or_axis(dim, axis)?.as_ref().map(|dims| &dims.values[..])).map(PyTensor)
    }

    /// A view with each dimension of `source` at its `destination`. The others keep their order.
    fn movedim(input: Tensor, source: Integers, destination: Integers) [source, destination] -> PyTensor {
        ops::movedim(&input, &source.values, &destination.values).map(PyTensor)
    }

    /// A view with two dimensions swapped.
    fn swapaxes(input: Tensor, axis0: isize, axis1: isize) [axis0, axis1] -> PyTensor {
        input.transpose(axis0, axis1).map(PyTensor)
    }

    /// A view in which dimensions of one are repeated to fill `size`.
    fn broadcast_to(input: Tensor, size: Integers) [size] -> PyTensor {
        input.expand(&size.values).map(PyTensor)
    }

    /// A view of the diagonal of two dimensions, as the last one. A positive `offset` moves it along `dim2`.
    fn diagonal(input: Tensor, offset: isize, dim1: isize, dim2: isize) [offset=0, dim1=0, dim2=1] -> PyTensor {
        ops::diagonal(&input, offset, [dim1, dim2]).map(PyTensor)
    }

    /// A view of the tensor's storage with these strides. It must stay inside the storage.
    fn as_strided(input: Tensor, size: Integers, stride: Integers, storage_offset: Option<isize>)
    [size, stride, storage_offset=None] -> PyTensor {
        let offset = storage_offset.map(|offset| count("storage_offset", offset)).transpose()?;
        ops::as_strided(&input, &size.counts("a size")?, &stride.counts("a stride")?, offset).map(PyTensor)
    }
}

functions! {
    register_plain;

    /// The tensor under a new shape, in which one extent may be -1. It copies only if it must.
    fn reshape(input: Tensor, shape: Integers) [shape] -> PyTensor {
        input.reshape(&shape.values).map(PyTensor)
    }

    /// A view with two dimensions swapped.
    fn transpose(input: Tensor, dim0: isize, dim1: isize) [dim0, dim1] -> PyTensor {
        input.transpose(dim0, dim1).map(PyTensor)
    }

    /// A view with the dimensions in the given order.
    fn permute(input: Tensor, dims: Integers) [dims] -> PyTensor {
        input.permute(&dims.values).map(PyTensor)
    }

    /// A view with a new dimension of one.
    fn unsqueeze(input: Tensor, dim: isize) [dim] -> PyTensor {
        input.unsqueeze(dim).map(PyTensor)
    }

    /// Merges the dimensions from `start_dim` to `end_dim`.
    fn flatten(input: Tensor, start_dim: isize, end_dim: isize) [start_dim=0, end_dim=-1] -> PyTensor {
        input.flatten(start_dim, end_dim).map(PyTensor)
    }

    /// A view with `dim` cut into dimensions of the given `sizes`, of which one may be -1.
    fn unflatten(input: Tensor, dim: isize, sizes: Integers) [dim, sizes] -> PyTensor {
        input.unflatten(dim, &sizes.values).map(PyTensor)
    }

    /// A view of `length` positions of `dim`, from `start` on.
    fn narrow(input: Tensor, dim: isize, start: isize, length: isize) [dim, start, length] -> PyTensor {
        input.narrow(dim, start, count("length", length)?).map(PyTensor)
    }

    /// A plain tensor over the same memory.
    fn detach(input: Tensor) [] -> PyTensor {
        Ok(PyTensor(input.detach()))
    }

    /// The number of elements.
    fn numel(input: Tensor) [] -> usize {
        Ok(input.numel())
    }
}

/// The transposed view of a tensor of at most two dimensions.
#[pyfunction]
fn t(input: Tensor) -> PyResult<PyTensor> {
    PyTensor(input).t()
}

/// For each vector, a view of the whole grid in which it runs along its own dimension. "xy" swaps the first two.
#[pyfunction]
#[pyo3(signature = (*tensors, indexing=None))]
fn meshgrid(tensors: &Bound<'_, PyTuple>, indexing: Option<&str>) -> PyResult<Parts> {
    let vectors = spread_tensors(tensors)?;
    run(tensors.py(), "meshgrid", 0, || match indexing.unwrap_or("ij") {
        known @ ("ij" | "xy") => ops::meshgrid(&vectors, known == "xy").map(Parts),
        other => bail!(Value, "indexing is \"ij\" or \"xy\", not {other:?}"),
    })
}

/// A view of each tensor in the shape that they all broadcast to.
#[pyfunction]
#[pyo3(signature = (*tensors))]
fn broadcast_tensors(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Parts> {
    run(py, "broadcast_tensors", 0, || ops::broadcast_tensors(&tensors).map(Parts))
}

/// The shape that all of `shapes` broadcast to.
#[pyfunction]
#[pyo3(signature = (*shapes))]
fn broadcast_shapes<'py>(shapes: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyTuple>> {
    let all = shapes.iter().map(|one| shape(integers(&one)?)).collect::<PyResult<Vec<_>>>()?;
    PyTuple::new(shapes.py(), run(shapes.py(), "broadcast_shapes", 0, || ops::broadcast_shapes(&all))?)
}

macro_rules! at_least {
    ($($name:ident: $rank:literal),*) => {$(
        /// The tensor, or a tuple of the tensors, viewed with at least as many dimensions as the name says.
        #[pyfunction]
        #[pyo3(signature = (*tensors))]
        fn $name(tensors: &Bound<'_, PyTuple>) -> PyResult<Either<PyTensor, Parts>> {
            if let Ok((only,)) = tensors.extract::<(Tensor,)>() {
                return Ok(Either::Left(PyTensor(ops::at_least(&only, $rank)?)));
            }
            let views = spread_tensors(tensors)?.iter().map(|one| ops::at_least(one, $rank)).collect::<Result<_>>()?;
            Ok(Either::Right(Parts(views)))
        }
    )*};
}
at_least!(atleast_1d: 1, atleast_2d: 2, atleast_3d: 3);

pub(super) fn register_by_hand(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let functions = [
        wrap_pyfunction!(t, module)?,
        wrap_pyfunction!(meshgrid, module)?,
        wrap_pyfunction!(broadcast_tensors, module)?,
        wrap_pyfunction!(broadcast_shapes, module)?,
        wrap_pyfunction!(atleast_1d, module)?,
        wrap_pyfunction!(atleast_2d, module)?,
        wrap_pyfunction!(atleast_3d, module)?,
    ];
    functions.into_iter().try_for_each(|function| module.add_function(function))
}

/// Makes the tensor itself show `view`.
fn reviewed(this: This<'_>, view: PyTensor) -> This<'_> {
    this.get().0.set_content(view.0.content());
    this
}

#[pymethods]
impl PyTensor {
    /// A view of the windows of `size` that start `step` apart along `dimension`. A new last one runs through each.
    fn unfold(&self, py: Python<'_>, dimension: isize, size: isize, step: isize) -> PyResult<Self> {
        run(py, "unfold", 0, || {
            ops::windows_along(&self.0, dimension, count("size", size)?, count("step", step)?).map(Self)
        })
    }

    /// `squeeze` in place. It returns the tensor.
    #[pyo3(signature = (dim=None))]
    fn squeeze_(this: This<'_>, dim: Option<Integers>) -> PyResult<This<'_>> {
        squeeze(this.py(), this.get().0.clone(), dim, None).map(|view| reviewed(this, view))
    }

    /// `unsqueeze` in place. It returns the tensor.
    fn unsqueeze_(this: This<'_>, dim: isize) -> PyResult<This<'_>> {
        unsqueeze(this.py(), this.get().0.clone(), dim).map(|view| reviewed(this, view))
    }

    /// `transpose` in place. It returns the tensor.
    fn transpose_(this: This<'_>, dim0: isize, dim1: isize) -> PyResult<This<'_>> {
        transpose(this.py(), this.get().0.clone(), dim0, dim1).map(|view| reviewed(this, view))
    }

    /// `t` in place. It returns the tensor.
    fn t_(this: This<'_>) -> PyResult<This<'_>> {
        this.get().t().map(|view| reviewed(this, view))
    }
}

//! Copies that join, repeat and reorder elements.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Operand};
use crate::python::nested::spread_or;
use crate::python::ops::arguments::{Integers, count, dim_or_axis, dims};
use crate::python::ops::{functions, in_place_operations, operations, run};
use crate::python::tensor::PyTensor;
use crate::python::tensor::memory_format::MemoryFormat;
use crate::tensor::Array;
use crate::{Scalar, Tensor};

operations! {
    register;

    /// Each slice along `dim`, or each element, `repeats` times in a row. A vector has a count for each.
    fn repeat_interleave(
        input: Tensor, repeats: Operand, dim: Option<isize>, output_size: Option<isize>, axis: Option<isize>
    ) [repeats, dim=None, *, output_size=None, axis=None] -> Array {
        let dim = dim_or_axis(dim, axis)?;
        let result = match repeats {
            Operand::Tensor(counts) => ops::repeat_each(&input, &counts, dim)?,
            Operand::Number(Scalar::Int(each)) => {
                ops::repeat_interleave(&input, count("repeats", each as isize)?, dim)?
            }
            Operand::Number(other) => bail!(Type, "repeats must be an integer or a tensor, not {other}"),
        };
        let found = result.shape()[crate::tensor::resolve_dim(dim.unwrap_or(0), result.shape().len())?];
        match output_size {
            Some(size) if size != found as isize => bail!(Value, "output_size is {size}, but the repeats give {found}"),
            _ => Ok(result),
        }
    }

    /// The elements moved along `dims`, or in the flattened tensor. Those that leave one end enter at the other.
    fn roll(input: Tensor, shifts: Integers, dims: Option<Integers>) [shifts, dims=None] -> Array {
        ops::roll(&input, &shifts.values, self::dims(&dims))
    }

    /// The differences between neighbours along `dim`, taken `n` times, after `prepend` and `append` are joined on.
    fn diff(input: Tensor, n: isize, dim: isize, prepend: Option<Tensor>, append: Option<Tensor>)
    [n=1, dim=-1, prepend=None, append=None] -> Array {
        ops::diff(&input, count("n", n)?, dim, [prepend.as_ref(), append.as_ref()])
    }

    /// The matrix that has a vector on its `diagonal`, or a copy of that of a matrix.
    fn diag(input: Tensor, diagonal: isize) [diagonal=0] -> Array {
        ops::diag(&input, diagonal)
    }

    /// Square matrices of zeros in `dim1` and `dim2`, with the rows of the input on the diagonal at `offset`.
    fn diag_embed(input: Tensor, offset: isize, dim1: isize, dim2: isize) [offset=0, dim1=-2, dim2=-1] -> PyTensor {
        ops::movedim(&ops::diag_embed(&input, offset)?.into(), &[-2, -1], &[dim1, dim2])?.contiguous().map(PyTensor)
    }
}

in_place_operations! {
    register_in_place;

    /// A copy with zeros over each matrix's `diagonal`.
    fn tril, tril_(input: Tensor, diagonal: i64) [diagonal=0] {
        ops::triangle(&input, diagonal, false)
    }

    /// A copy with zeros under each matrix's `diagonal`.
    fn triu, triu_(input: Tensor, diagonal: i64) [diagonal=0] {
        ops::triangle(&input, diagonal, true)
    }
}

functions! {
    register_plain;

    /// The tensors one after another along `dim`.
    fn cat(tensors: Vec<Tensor>, dim: isize, axis: Option<isize>) [dim=0, *, axis=None] -> Array {
        ops::cat(&tensors, axis.unwrap_or(dim))
    }

    /// Tensors of one shape, along a new dimension `dim`.
    fn stack(tensors: Vec<Tensor>, dim: isize, axis: Option<isize>) [dim=0, *, axis=None] -> Array {
        ops::stack(&tensors, axis.unwrap_or(dim))
    }

    /// The tensors side by side: along the second dimension, or the only one.
    fn hstack(tensors: Vec<Tensor>) [] -> Array {
        let are_matrices = tensors.first().is_some_and(|first| first.shape().len() > 1);
        joined_at_rank(&tensors, 1, are_matrices.into())
    }

    /// The tensors one under another. A vector counts as a row.
    fn vstack(tensors: Vec<Tensor>) [] -> Array {
        joined_at_rank(&tensors, 2, 0)
    }

    /// A copy that is reversed along `dims`.
    fn flip(input: Tensor, dims: Integers) [dims] -> Array {
        ops::flip(&input, &dims.values)
    }

    /// The whole tensor, this many times along each of the last dimensions.
    fn tile(input: Tensor, dims: Integers) [dims] -> Array {
        ops::tile(&input, &dims.counts("a count")?)
    }

    /// A plain copy, which is row-major unless `memory_format` says otherwise.
    fn clone(input: Tensor, memory_format: Option<MemoryFormat>) [*, memory_format=None] -> PyTensor {
        MemoryFormat::arrange(memory_format, input.copy()?).map(PyTensor)
    }
}

#[pymethods]
impl PyTensor {
    /// The whole tensor, this many times along each dimension.
    #[pyo3(signature = (*values, repeats=None), text_signature = "($self, *repeats)")]
    fn repeat(&self, values: &Bound<'_, PyTuple>, repeats: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
        let counts = Integers::list(spread_or(values, repeats)?);
        run(values.py(), "repeat", self.0.nbytes(), || ops::repeat(&self.0, &counts.counts("a count")?))
    }

    /// The whole tensor, this many times along each of the last dimensions.
    #[pyo3(signature = (*values, dims=None), text_signature = "($self, *dims)")]
    fn tile(&self, values: &Bound<'_, PyTuple>, dims: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
        tile(values.py(), self.0.clone(), Integers::list(spread_or(values, dims)?))
    }

    /// A copy that is reversed along `dims`.
    #[pyo3(signature = (*values, dims=None), text_signature = "($self, *dims)")]
    fn flip(&self, values: &Bound<'_, PyTuple>, dims: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
        flip(values.py(), self.0.clone(), Integers::list(spread_or(values, dims)?))
    }
}

fn joined_at_rank(tensors: &[Tensor], rank: usize, dim: isize) -> Result<Array> {
    ops::cat(&tensors.iter().map(|tensor| ops::at_least(tensor, rank)).collect::<Result<Vec<_>>>()?, dim)
}

//! Operations that read or write the elements at given positions.

use pyo3::prelude::*;

use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Combine, IndexEntry, Operand};
use crate::python::ops::arguments::{Either, Parts};
use crate::python::ops::operators::write;
use crate::python::ops::{in_place_operations, operations, run};
use crate::python::tensor::{PyTensor, This};
use crate::tensor::Array;
use crate::{Scalar, Subscript, Tensor};

operations! {
    register;

    /// The slices along `dim` at the positions in the vector `index`.
    fn index_select(input: Tensor, dim: isize, index: Tensor) [dim, index] -> Array {
        ops::index_select(&input, dim, &index)
    }

    /// For each element of `index`, the input's at the same place, but at that position along `dim`.
    fn gather(input: Tensor, dim: isize, index: Tensor) [dim, index] -> Array {
        ops::gather(&input, dim, &index)
    }

    /// The elements at `index` in the flattened tensor.
    fn take(input: Tensor, index: Tensor) [index] -> Array {
        ops::take(&input, &index)
    }

    /// A `gather` in which the other dimensions are broadcast. Without `dim`, both are flattened.
    fn take_along_dim(input: Tensor, indices: Tensor, dim: Option<isize>) [indices, dim=None] -> Array {
        match dim {
            Some(dim) => ops::take_along_dim(&input, &indices, dim),
            None => ops::take(&input, &indices.flatten(0, -1)?),
        }
    }

    /// The elements where `mask` is set, as a vector.
    fn masked_select(input: Tensor, mask: Tensor) [mask] -> Array {
        ops::masked_select(&input, &mask)
    }

    /// A row of coordinates for each element that is not zero, or `as_tuple` a vector for each dimension.
    fn nonzero(input: Tensor, as_tuple: bool) [*, as_tuple=false] -> Either<Array, Parts> {
        if as_tuple {
            return ops::nonzero_columns(&input).map(Parts).map(Either::Right);
        }
        ops::nonzero(&input).map(Either::Left)
    }

    /// A row of coordinates for each element that is not zero.
    fn argwhere(input: Tensor) [] -> Array {
        ops::nonzero(&input)
    }

    /// A copy with `src` as the slice at `index` along `dim`.
    fn select_scatter(input: Tensor, src: Tensor, dim: isize, index: isize) [src, dim, index] -> Array {
        ops::with_part(&input, &src, |copy| ops::subscript_along(copy, dim, Subscript::At(index)))
    }

    /// A copy with `src` as the slices `start:end:step` along `dim`.
    fn slice_scatter(input: Tensor, src: Tensor, dim: isize, start: Option<isize>, end: Option<isize>, step: isize)
    [src, dim=0, start=None, end=None, step=1] -> Array {
        ops::with_part(&input, &src, |copy| ops::subscript_along(copy, dim, Subscript::Range { start, end, step }))
    }
}

/// Like `in_place_operations`, for bodies that give an update of their first argument. The method in place applies it
/// to the tensor, and so touches only the elements that change. The other forms apply it to a copy.
macro_rules! updates {
    ($register:ident; $(
        $(#[$($attribute:tt)*])*
        fn $name:ident, $in_place:ident($first:ident: Tensor $(, $argument:ident: $Argument:ty)*)
        [$($signature:tt)*] $body:block
    )*) => {
        operations! {
            $register;
            $(
                $(#[$($attribute)*])*
                fn $name($first: Tensor $(, $argument: $Argument)*) [$($signature)*] -> PyTensor {
                    let $first = $first.copy()?;
                    write(&$body?);
                    Ok(PyTensor($first))
                }
            )*
        }

        #[pymethods]
        impl PyTensor {$(
            /// The operation in place. It returns the tensor.
            #[pyo3(signature = ($($signature)*))]
            fn $in_place(this: This<'_> $(, $argument: $Argument)*) -> PyResult<This<'_>> {
                let $first = this.get().0.clone();
                run(this.py(), stringify!($in_place), $first.nbytes(), move || {
                    ops::make_writable(&$first)?;
                    write(&$body?);
                    Ok(())
                })?;
                Ok(this)
            }
        )*}
    };
}

updates! {
    register_updates;

    /// The inverse of `gather`: a copy with each element of `src`, or `value`, at its position in `index` along `dim`.
    fn scatter, scatter_(
        input: Tensor, dim: isize, index: Tensor, src: Option<Operand>, value: Option<Scalar>, reduce: Option<String>
    ) [dim, index, src=None, *, value=None, reduce=None] {
        let source = match (src, value) {
            (Some(source), None) => source,
            (None, Some(value)) => value.into(),
            _ => bail!(Type, "it takes either src or value"),
        };
        let combine = match reduce.as_deref() {
            None => Combine::Replace,
            Some("add") => Combine::Sum,
            Some("multiply") => Combine::Prod,
            Some(other) => bail!(Value, "reduce is None, \"add\" or \"multiply\", not {other:?}"),
        };
        ops::scatter(&input, dim, &index, &source, combine)
    }

    /// A `scatter` that adds.
    fn scatter_add, scatter_add_(input: Tensor, dim: isize, index: Tensor, src: Tensor) [dim, index, src] {
        ops::scatter(&input, dim, &index, &src.into(), Combine::Sum)
    }

    /// A copy with `alpha` times the slices of `source` added to those at the vector `index` along `dim`.
    fn index_add, index_add_(input: Tensor, dim: isize, index: Tensor, source: Tensor, alpha: Scalar)
    [dim, index, source, *, alpha=Scalar::Int(1)] {
        ops::write_slices(&input, (dim, &index), &source, alpha, Combine::Sum)
    }

    /// A copy with the slices of `source` in place of those at the vector `index` along `dim`.
    fn index_copy, index_copy_(input: Tensor, dim: isize, index: Tensor, source: Tensor) [dim, index, source] {
        ops::write_slices(&input, (dim, &index), &source, Scalar::Int(1), Combine::Replace)
    }

    /// A copy with `value` all over the slices at the vector `index` along `dim`.
    fn index_fill, index_fill_(input: Tensor, dim: isize, index: Tensor, value: Scalar) [dim, index, value] {
        ops::index_fill(&input, dim, &index, value)
    }

    /// A copy after `copy[indices] = values`, or with `accumulate` after adding them. `None` stands for `:`.
    fn index_put, index_put_(input: Tensor, indices: Vec<Option<Tensor>>, values: Tensor, accumulate: bool)
    [indices, values, accumulate=false] {
        let whole = || IndexEntry::Basic(Subscript::Range { start: None, end: None, step: 1 });
        let entries: Vec<_> = indices.into_iter().map(|index| index.map_or_else(whole, IndexEntry::Tensor)).collect();
        ops::index_put(&input, &entries, &ops::without_leading_ones(values)?, adding_if(accumulate))
    }
}

in_place_operations! {
    register_in_place;

    /// A `scatter` that reduces the values of each position by "sum", "prod", "mean", "amax" or "amin".
    fn scatter_reduce, scatter_reduce_(
        input: Tensor, dim: isize, index: Tensor, src: Tensor, reduce: String, include_self: bool
    ) [dim, index, src, reduce, *, include_self=true] {
        ops::scatter_reduce(&input, (dim, &index), &src, reduction(&reduce)?, include_self)
    }

    /// A copy with the first elements of `source`, in order, where `mask` is set.
    fn masked_scatter, masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) [mask, source] {
        ops::masked_scatter(&input, &mask, &source)
    }

    /// The inverse of `take`: a copy with `source` at `index` in the flattened tensor, added if `accumulate`.
    fn put, put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool) [index, source, accumulate=false] {
        ops::put(&input, &index, &source, adding_if(accumulate))
    }
}

fn adding_if(accumulate: bool) -> Combine {
    if accumulate { Combine::Sum } else { Combine::Replace }
}

fn reduction(name: &str) -> Result<Option<Combine>> {
    Ok(match name {
        "sum" => Some(Combine::Sum),
        "prod" => Some(Combine::Prod),
        "amax" | "max" => Some(Combine::Max),
        "amin" | "min" => Some(Combine::Min),
        "mean" => None,
        other => bail!(Value, "reduce is \"sum\", \"prod\", \"mean\", \"amax\" or \"amin\", not {other:?}"),
    })
}

//! Random tensors, beyond `rand` and `randn`.

use pyo3::prelude::*;

use super::factories::factories;
use crate::error::{Result, bail};
use crate::ops::internal::{self as ops, Operand};
use crate::python::factory::{NoGenerator, like};
use crate::python::ops::arguments::{Integers, count};
use crate::python::ops::operations;
use crate::python::tensor::memory_format::MemoryFormat;
use crate::python::tensor::{PyTensor, This};
use crate::tensor::Array;
use crate::{DType, Device, Tensor};

operations! {
    register_draws;

    /// For each row of weights, `num_samples` positions that are drawn in proportion to them.
    fn multinomial(input: Tensor, num_samples: isize, replacement: bool, generator: Option<NoGenerator>)
    [num_samples, replacement=false, *, generator=None] -> Array {
        ops::multinomial(&input, count("num_samples", num_samples)?, replacement)
    }

    /// Ones with the probability that each element gives, or with `p`, and otherwise zeros.
    fn bernoulli(input: Tensor, p: Option<f64>, generator: Option<NoGenerator>) [p=None, *, generator=None] -> Array {
        ops::bernoulli(&input.shape(), &p.map_or((&input).into(), Operand::from), input.dtype())
    }
}

factories! {
    register_factories;

    /// Random integers from `low` up to but excluding `high`, int64 by default. `randint(high, size)` starts at zero.
    fn randint(low: Option<i64>, high: Option<Integers>, size: Option<Integers>, generator: Option<NoGenerator>)
    [low=None, high=None, size=None, *, generator=None] -> DType::I64, |dtype| {
        let _ = generator;
        let (high, size) = match (high, size) {
            (Some(high), size) if high.is_single => (Some(high.values[0] as i64), size),
            (Some(size), None) | (None, Some(size)) => (None, Some(size)),
            (Some(_), Some(_)) | (None, None) => (None, None),
        };
        let Some(size) = size else { bail!(Type, "it takes (high, size) or (low, high, size)") };
        let (low, high) = bounds(low, high)?;
        ops::randint(&size.counts("a size")?, low, high, dtype)
    }

    /// The integers below `n` in a random order, int64 by default.
    fn randperm(n: isize, generator: Option<NoGenerator>) [n, *, generator=None] -> DType::I64, |dtype| {
        let _ = generator;
        ops::randperm(count("n", n)?, dtype)
    }

    /// Random values from normal distributions: in the shape of the tensors `mean` and `std`, or for numbers in `size`.
    fn normal(mean: Operand, std: Operand, size: Option<Integers>, generator: Option<NoGenerator>)
    [mean, std=Operand::from(1.0), size=None, *, generator=None]
    -> first_tensor([&mean, &std]).map_or(DType::F32, Tensor::dtype), |dtype| {
        let _ = generator;
        let shape = match (size, first_tensor([&mean, &std]), first_tensor([&std, &mean])) {
            (Some(size), None, _) => size.counts("a size")?,
            (None, Some(first), Some(last)) => ops::broadcast_shapes(&[first.shape(), last.shape()])?.to_vec(),
            _ => bail!(Type, "it takes a size with two numbers, and none with a tensor"),
        };
        ops::normal(&shape, &mean, &std, dtype)
    }
}

fn first_tensor(operands: [&Operand; 2]) -> Option<&Tensor> {
    operands.into_iter().find_map(|operand| if let Operand::Tensor(tensor) = operand { Some(tensor) } else { None })
}

/// One bound alone is the upper one.
fn bounds(low: Option<i64>, high: Option<i64>) -> Result<(i64, i64)> {
    match (low, high) {
        (Some(low), Some(high)) => Ok((low, high)),
        (Some(high), None) | (None, Some(high)) => Ok((0, high)),
        (None, None) => bail!(Type, "it needs high"),
    }
}

like! {
    /// `rand` in the shape of `input`, and by default its dtype and device.
    rand_like() [*] |shape, dtype, _| Tensor::rand(shape, dtype);
    /// `randn` in the shape of `input`, and by default its dtype and device.
    randn_like() [*] |shape, dtype, _| Tensor::randn(shape, dtype);
    /// `randint` in the shape of `input`, and by default its dtype and device.
    randint_like(low: Option<i64>, high: Option<i64>) [low=None, high=None, *] |shape, dtype, _| {
        bounds(low, high).and_then(|(low, high)| ops::randint(shape, low, high, dtype)).map(Tensor::from)
    };
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(rand_like, module)?)?;
    module.add_function(wrap_pyfunction!(randn_like, module)?)?;
    module.add_function(wrap_pyfunction!(randint_like, module)?)?;
    register_draws(module)
}

#[pymethods]
impl PyTensor {
    /// Fills the tensor with random values from `low` up to but excluding `to`, and returns it.
    #[pyo3(signature = (low=0.0, /, to=1.0, *, generator=None))]
    fn uniform_(this: This<'_>, low: f64, to: f64, generator: Option<NoGenerator>) -> PyResult<This<'_>> {
        let _ = generator;
        Self::replaced(this, "uniform_", |own| ops::uniform(&own.shape(), low, to, own.dtype()))
    }

    /// Fills the tensor with random values from a normal distribution, and returns it.
    #[pyo3(signature = (mean=0.0, std=1.0, *, generator=None))]
    fn normal_(this: This<'_>, mean: f64, std: f64, generator: Option<NoGenerator>) -> PyResult<This<'_>> {
        let _ = generator;
        Self::replaced(this, "normal_", |own| ops::normal(&own.shape(), &mean.into(), &std.into(), own.dtype()))
    }

    /// Fills the tensor with random values from the exponential distribution of rate `lambd`, and returns it.
    #[pyo3(signature = (lambd=1.0, *, generator=None))]
    fn exponential_(this: This<'_>, lambd: f64, generator: Option<NoGenerator>) -> PyResult<This<'_>> {
        let _ = generator;
        Self::replaced(this, "exponential_", |own| ops::exponential(&own.shape(), lambd, own.dtype()))
    }

    /// Fills the tensor with ones with probability `p` and otherwise with zeros, and returns it.
    #[pyo3(signature = (p=Operand::from(0.5), *, generator=None))]
    fn bernoulli_(this: This<'_>, p: Operand, generator: Option<NoGenerator>) -> PyResult<This<'_>> {
        let _ = generator;
        Self::replaced(this, "bernoulli_", |own| ops::bernoulli(&own.shape(), &p, own.dtype()))
    }
}

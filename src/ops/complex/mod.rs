//! The few operations on complex numbers that rotary embeddings and spectrograms need.
//!
//! Kernels never see a complex dtype: each operation here works on views of the real and imaginary parts.

#[cfg(feature = "python")]
mod stft;

use std::borrow::Borrow;

use crate::error::{Result, bail};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::index::IndexEntry;
use crate::ops::kernel::{Operand, dense, existing_axis};
use crate::tensor::{Array, DType, Scalar, Subscript, Tensor};

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::stft::{StftOptions, stft};
    pub(crate) use super::{conj, parts, polar, view_as_complex, view_as_real};
}

pub(super) fn is_complex(operand: &Operand) -> bool {
    matches!(operand, Operand::Tensor(tensor) if tensor.dtype().is_complex())
}

/// A view with a last dimension of two: the real part, and the imaginary part.
pub(crate) fn view_as_real(input: &Tensor) -> Result<Tensor> {
    let Some(real) = input.dtype().real_part().filter(|_| input.dtype().is_complex()) else {
        bail!(Type, "it takes complex numbers, not {}", input.dtype())
    };
    input.unsqueeze(-1)?.view_dtype(real)
}

/// The inverse of [`view_as_real`].
pub(crate) fn view_as_complex(input: &Tensor) -> Result<Tensor> {
    let Some(complex) =
        DType::ALL.into_iter().find(|dtype| dtype.is_complex() && dtype.real_part() == Some(input.dtype()))
    else {
        bail!(Type, "the parts of complex numbers are float32 or float64, not {}", input.dtype());
    };
    if input.shape().last() != Some(&2) {
        bail!(Value, "the last dimension must hold the two parts, unlike that of shape {:?}", input.shape());
    }
    input.view_dtype(complex)?.squeeze(Some(-1))
}

/// Views of the real parts, and of the imaginary parts.
pub(crate) fn parts(input: &Tensor) -> Result<[Tensor; 2]> {
    let pairs = view_as_real(input)?;
    let part = |position| pairs.slice(&[Subscript::Ellipsis, Subscript::At(position)]);
    Ok([part(0)?, part(1)?])
}

/// Complex numbers from their parts, which are broadcast.
fn from_parts(real: &Tensor, imaginary: &Tensor) -> Result<Array> {
    let shape = crate::ops::kernel::broadcast(&[&real.shape(), &imaginary.shape()])?;
    let [real, imaginary] = [dense(real)?.broadcast(&shape)?, dense(imaginary)?.broadcast(&shape)?].map(Tensor::from);
    from_pairs(crate::ops::stack(&[&real, &imaginary], -1)?)
}

fn from_pairs(pairs: impl Into<Tensor>) -> Result<Array> {
    view_as_complex(&pairs.into())?.array("it")
}

/// Complex numbers from their magnitudes and angles.
#[cfg(feature = "python")]
pub(crate) fn polar(magnitude: &Tensor, angle: &Tensor) -> Result<Array> {
    from_parts(&magnitude.mul(angle.cos()?)?, &magnitude.mul(angle.sin()?)?)
}

pub(super) fn abs(input: &Tensor) -> Result<Array> {
    let [real, imaginary] = parts(input)?;
    binary(Binary::Hypot, &real.into(), &imaginary.into())
}

/// The complex conjugates. Other numbers are their own.
#[cfg(feature = "python")]
pub(crate) fn conj(input: &Tensor) -> Result<Tensor> {
    if !input.dtype().is_complex() {
        return Ok(input.clone());
    }
    let [real, imaginary] = parts(input)?;
    Ok(from_parts(&real, &imaginary.neg()?)?.into())
}

/// The real and the imaginary part of any operand.
fn split(operand: &Operand) -> Result<[Operand; 2]> {
    match operand {
        Operand::Tensor(tensor) if is_complex(operand) => Ok(parts(tensor)?.map(Operand::from)),
        Operand::Tensor(_) | Operand::Number(_) => Ok([operand.clone(), Scalar::Int(0).into()]),
    }
}

/// The sum or the difference of two operands, of which at least one is complex.
pub(super) fn by_parts(operation: Binary, left: &Operand, right: &Operand) -> Result<Array> {
    let ([a, b], [c, d]) = (split(left)?, split(right)?);
    let real = binary(operation, &a, &c)?;
    // Only the real parts see the dtype of a real operand.
    let imaginary = binary(operation, &b, &d)?.cast(real.dtype())?;
    from_parts(&real.into(), &imaginary.into())
}

/// The product of two operands, of which at least one is complex.
pub(super) fn mul(left: &Operand, right: &Operand) -> Result<Array> {
    let ([a, b], [c, d]) = (split(left)?, split(right)?);
    let product = |left, right| binary(Binary::Mul, left, right).map(Operand::from);
    let real = binary(Binary::Sub, &product(&a, &c)?, &product(&b, &d)?)?;
    let imaginary = binary(Binary::Add, &product(&a, &d)?, &product(&b, &c)?)?;
    from_parts(&real.into(), &imaginary.into())
}

/// Complex tensors one after another along `dim`.
pub(super) fn cat(tensors: &[impl Borrow<Tensor>], dim: isize) -> Result<Array> {
    let pairs = tensors.iter().map(|tensor| view_as_real(tensor.borrow())).collect::<Result<Vec<_>>>()?;
    let along = existing_axis(dim, &tensors[0].borrow().shape())?;
    from_pairs(crate::ops::index::join_along(&pairs, along as isize)?)
}

/// A copy of what `input[entries]` picks.
pub(super) fn index(input: &Tensor, entries: &[IndexEntry]) -> Result<Array> {
    // This keeps the entries, and any ellipsis among them, off the dimension of the parts.
    let whole = IndexEntry::Basic(Subscript::Range { start: None, end: None, step: 1 });
    from_pairs(crate::ops::index::index(&view_as_real(input)?, &[entries, &[whole]].concat())?)
}

//! The few operations on complex numbers that rotary embeddings and spectrograms need.
//!
//! Kernels never see a complex dtype: each operation here works on views of the real and imaginary parts.

#[cfg(feature = "python")]
mod stft;

use crate::error::{Result, bail};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::kernel::{Operand, dense};
use crate::tensor::{Array, DType, Scalar, Subscript, Tensor};

/// See [`ops::internal`](super::internal).
#[cfg(feature = "python")]
pub(super) mod internal {
    pub(crate) use super::stft::{StftOptions, stft};
    pub(crate) use super::{parts, polar, view_as_complex, view_as_real};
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
    view_as_complex(&crate::ops::stack(&[&real, &imaginary], -1)?)?.array("it")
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

/// The product of two operands, of which at least one is complex.
pub(super) fn mul(left: &Operand, right: &Operand) -> Result<Array> {
    let split = |operand: &Operand| match operand {
        Operand::Tensor(tensor) if is_complex(operand) => parts(tensor).map(|parts| parts.map(Operand::from)),
        Operand::Tensor(_) | Operand::Number(_) => Ok([operand.clone(), Scalar::Int(0).into()]),
    };
    let ([a, b], [c, d]) = (split(left)?, split(right)?);
    let product = |left, right| binary(Binary::Mul, left, right).map(Operand::from);
    let real = binary(Binary::Sub, &product(&a, &c)?, &product(&b, &d)?)?;
    let imaginary = binary(Binary::Add, &product(&a, &d)?, &product(&b, &c)?)?;
    from_parts(&real.into(), &imaginary.into())
}

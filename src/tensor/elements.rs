//! Reading a tensor's elements as Rust values.

use core::marker::PhantomData;
use core::ops::Deref;

use super::{Array, DType, Device, Element, Scalar, Tensor, reserved};
use crate::error::{Remedy, Result, err};
use crate::prelude::*;

impl Tensor {
    /// The value of a tensor that has one element.
    pub fn item(&self) -> Result<Scalar> {
        let array = self.array_anywhere("item()")?;
        if array.numel() != 1 {
            let error =
                err!(Value, "only a tensor of one element is a number, but this one has shape {:?}", array.shape());
            return Err(error.with_values(1usize, array.numel()));
        }
        Ok(array.pick(&[0])?[0])
    }

    /// The elements of a row-major tensor on the CPU, without a copy.
    pub fn as_slice<T: Element>(&self) -> Result<Elements<T>> {
        let array = self.array("as_slice()")?;
        if array.dtype() != T::DTYPE {
            let error = err!(Type, "the tensor holds {}, not {}", array.dtype(), T::DTYPE);
            return Err(error.with_values(T::DTYPE.name(), array.dtype().name()));
        }
        let Some(bytes) = array.contiguous_bytes() else {
            let error = err!(Value, "the tensor is not row-major");
            return Err(error.with_remedy(Remedy::advice("call contiguous() first")));
        };
        array.check()?;
        if bytemuck::checked::try_cast_slice::<u8, T>(bytes).is_err() {
            let error = err!(Value, "the tensor's bools are not all 0 or 1");
            return Err(error.with_remedy(Remedy::advice("to_vec() reads them")));
        }
        Ok(Elements(array, PhantomData))
    }

    /// The elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let tensor = match self.to(Device::Cpu)? {
            flags if flags.dtype() == DType::Bool => flags.to_dtype(DType::U8)?.to_dtype(DType::Bool)?,
            numbers => numbers.contiguous()?,
        };
        let elements = tensor.as_slice()?;
        let mut copy = reserved(elements.len())?;
        copy.extend_from_slice(&elements);
        Ok(copy)
    }
}

/// A tensor's elements as a slice. It keeps their memory alive.
///
/// Bools are checked on each dereference, so take the slice once, outside a loop.
pub struct Elements<T>(Array, PhantomData<T>);

impl<T: Element> Deref for Elements<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::checked::cast_slice(self.0.storage().bytes_in(self.0.byte_span()))
    }
}

//! Mapped memory for a library that reads it through pointers, and asks less of its alignment than we do.

use crate::io::populate;
use crate::store::open::stored_dtype;
use crate::store::read;
use crate::tensor::{Array, Value};
use crate::{DType, Result, Store, Tensor};

impl Store {
    /// The mapped bytes of each tensor that a load would copy only because it is misaligned.
    ///
    /// Tensors with checksums are left out, and so is everything if the file cannot be mapped.
    pub(crate) fn misaligned_bytes(&self) -> Result<Vec<(String, Tensor)>> {
        let (listing, policy) = (self.listing()?, self.options.policy);
        let index = &listing.checkpoint.index;
        let is_misaligned = |&position: &u32| {
            let entry = index.entry(position);
            let (source, dtype) = (index.source(entry), stored_dtype(entry));
            entry.derivation.is_none()
                && entry.encoding.dtype().is_ok_and(|own| own == dtype)
                && entry.len() > 0
                && index.checksums(entry).is_none()
                && source.memory().is_none()
                && policy.zero_copy.unwrap_or(source.favours_views())
                && !source.is_aligned(entry.bytes.start, dtype.size())
        };
        let positions: Vec<_> = listing.order().iter().copied().filter(is_misaligned).collect();
        let views = read::view_bytes(&listing.checkpoint, &positions, policy)?;
        let named = positions.iter().zip(views).map(|(&position, bytes)| {
            let len = bytes.len();
            Ok((listing.name(position).into(), Array::new(bytes, DType::U8, &[len])?.into()))
        });
        named.collect()
    }
}

/// Does now what a first read of mapped `tensors` would do: it checks their checksums, and brings their pages in.
pub(crate) fn page_in(tensors: &[Tensor]) -> Result<()> {
    for tensor in tensors {
        let value = tensor.value()?;
        value.check()?;
        if let Value::Dense(array) = &value {
            populate(array.storage(), 0..array.storage().len());
        }
    }
    Ok(())
}

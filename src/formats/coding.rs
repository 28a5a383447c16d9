//! Elements that cannot be used as they lie in a file, because they are compressed or big-endian.

use crate::Result;
use crate::io::Deflated;
use crate::tensor::{Array, DType, Geometry};

/// How some bytes of a file become a tensor.
#[derive(Debug, PartialEq)]
pub(crate) struct Coding {
    pub deflated: Option<Deflated>,
    /// The bytes of a header that precede the elements.
    pub(super) skip: usize,
    pub(super) dtype: DType,
    pub(super) is_big_endian: bool,
    /// The tensor among the elements, within which it is known to lie.
    pub view: Geometry,
}

impl Coding {
    pub fn decode(&self, bytes: &[u8]) -> Result<Array> {
        let (size, span) = (self.dtype.size(), self.view.span().unwrap_or_default());
        let skip = self.skip + span.start as usize * size;
        let elements = Array::build(self.dtype, &[span.len()], |target| {
            match self.deflated {
                Some(deflated) => deflated.inflate(bytes, skip, target)?,
                None => target.copy_from_slice(&bytes[skip..][..target.len()]),
            }
            if self.is_big_endian {
                let number = if self.dtype.is_complex() { size / 2 } else { size };
                target.chunks_exact_mut(number).for_each(<[u8]>::reverse);
            }
            Ok(())
        })?;
        elements.view(Geometry { offset: self.view.offset - span.start, ..self.view.clone() })
    }
}

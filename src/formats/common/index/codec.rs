//! Elements that cannot be used as a file stores them: compressed, big-endian, in a pickle or in protobuf fields.

use crate::error::{Remedy, Result, err};
#[cfg(feature = "std")]
use crate::formats::onnx::Unpacking;
use crate::io::Deflated;
use crate::tensor::{Array, DType};

/// How some bytes of a file become a run of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Codec {
    pub deflated: Option<Deflated>,
    /// The bytes of a header that precede the elements.
    pub(in crate::formats) skip: usize,
    pub dtype: DType,
    pub(in crate::formats) is_big_endian: bool,
    pub count: usize,
    pub embedded: Option<Embedded>,
    #[cfg(feature = "std")]
    pub(in crate::formats) unpacking: Option<Unpacking>,
}

/// What is special about the elements of an array that lies inside a pickle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Embedded {
    /// The length of the UTF-8 text that spells them with a character for each byte, if they are not plain bytes.
    pub(in crate::formats) text_len: Option<usize>,
    /// Whether it only accompanies the file's tensors, as a random state does, and so must not stop their mapping.
    pub is_incidental: bool,
}

impl Codec {
    /// One that only copies `count` elements.
    #[cfg(feature = "std")]
    pub(in crate::formats) fn plain(dtype: DType, count: usize) -> Self {
        Self { deflated: None, skip: 0, dtype, is_big_endian: false, count, embedded: None, unpacking: None }
    }

    /// For an array in a compressed pickle: the inflation that all its arrays share, and what is left to do after it.
    pub fn stages(&self) -> Option<(Self, Self)> {
        let deflated = self.deflated.filter(|_| self.embedded.is_some())?;
        let count = deflated.len as usize;
        let inflation = Self { skip: 0, dtype: DType::U8, is_big_endian: false, count, embedded: None, ..*self };
        Some((inflation, Self { deflated: None, ..*self }))
    }

    /// `bytes` are the whole base. A codec that has [stages](Self::stages) is run as those instead.
    pub fn decode(&self, bytes: &[u8]) -> Result<Array> {
        let (size, skip) = (self.dtype.size(), self.skip);
        Array::build(self.dtype, &[self.count], |target| {
            #[cfg(feature = "std")]
            if let Some(unpacking) = self.unpacking {
                return unpacking.unpack(bytes, self.dtype, target);
            }
            match self.deflated {
                #[cfg(not(feature = "std"))]
                Some(_) => crate::error::bail!(Format, "inflating needs fatwood's `std` feature"),
                #[cfg(feature = "std")]
                Some(deflated) => deflated.inflate(bytes, skip, target)?,
                None => match self.embedded.and_then(|embedded| embedded.text_len) {
                    Some(len) => encode_latin1(&bytes[skip..][..len], target)?,
                    None => target.copy_from_slice(&bytes[skip..][..target.len()]),
                },
            }
            if self.is_big_endian {
                let number = if self.dtype.is_complex() { size / 2 } else { size };
                target.chunks_exact_mut(number).for_each(<[u8]>::reverse);
            }
            Ok(())
        })
    }
}

/// Fills `target` with the code of each character of the UTF-8 `text`, which must have just so many, all below 256.
pub(in crate::formats) fn encode_latin1(text: &[u8], target: &mut [u8]) -> Result<()> {
    let (mut position, mut is_valid) = (0, true);
    // Half of the characters take two bytes, at random, so a branch on that would mostly be mispredicted.
    for byte in target {
        let [first, second] = [position, position + 1].map(|at| text.get(at).copied().unwrap_or(0));
        let is_pair = first >= 0x80;
        is_valid &= !is_pair | ((first & 0xFE == 0xC2) & (second & 0xC0 == 0x80));
        *byte = if is_pair { first << 6 | second & 0x3F } else { first };
        position += 1 + usize::from(is_pair);
    }
    if is_valid && position == text.len() {
        return Ok(());
    }
    Err(err!(Format, "the pickle's text does not spell its elements; the file is damaged")
        .with_remedy(Remedy::FetchAgain))
}

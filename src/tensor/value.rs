//! What a tensor holds, and how such a thing is described without its data.

use alloc::sync::Arc;
use core::ops::Range;

use super::geometry::byte_len;
use super::quant::{BurnFormat, GgmlType, QuantFormat, Quantized};
use super::{Array, DType, Device, Spelling, Storage};
use crate::error::{Remedy, Result, err};
use crate::prelude::*;

/// The content of a tensor at one moment.
#[derive(Clone)]
pub(crate) enum Value {
    Dense(Array),
    Quantized(Quantized),
}

/// How a tensor's elements are turned into bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Encoding {
    Dense(DType, Spelling),
    Quantized(Arc<QuantFormat>),
    /// Something that a file declares and that cannot be read, with the reason.
    Unreadable(Arc<str>),
}

impl Encoding {
    pub fn plain(dtype: DType) -> Self {
        Self::Dense(dtype, Spelling::Usual)
    }

    /// Its format, if it is quantized in Burn's way.
    pub fn burn_format(&self) -> Option<&BurnFormat> {
        match self {
            Self::Quantized(format) => format.burn(),
            Self::Dense(..) | Self::Unreadable(_) => None,
        }
    }

    pub fn burn_format_mut(&mut self) -> Option<&mut BurnFormat> {
        match self {
            Self::Quantized(format) => match Arc::make_mut(format) {
                QuantFormat::Burn(format) => Some(format),
                QuantFormat::Ggml(_) => None,
            },
            Self::Dense(..) | Self::Unreadable(_) => None,
        }
    }

    /// The type of its blocks, if they are a GGUF file's.
    pub fn ggml_type(&self) -> Option<GgmlType> {
        match self {
            Self::Quantized(format) => format.ggml(),
            Self::Dense(..) | Self::Unreadable(_) => None,
        }
    }

    /// The dtype, or why the tensor cannot be read.
    pub fn dtype(&self) -> Result<DType> {
        match self {
            Self::Dense(dtype, _) => Ok(*dtype),
            Self::Quantized(_) => Ok(DType::Quantized),
            Self::Unreadable(reason) => Err(err!(Format, "{reason}").with_remedy(Remedy::ExcludeTensor)),
        }
    }

    /// The bytes that a tensor of `shape` takes in a file.
    pub fn stored_len(&self, shape: &[usize]) -> Result<usize> {
        match self {
            Self::Dense(dtype, spelling) => byte_len(shape, spelling.stored(*dtype).size()),
            Self::Quantized(format) => Ok(format.byte_len(shape)),
            Self::Unreadable(_) => self.dtype().map(DType::size),
        }
    }
}

impl Value {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(array) => array.dtype(),
            Self::Quantized(_) => DType::Quantized,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(array) => array.shape(),
            Self::Quantized(quantized) => quantized.shape(),
        }
    }

    pub fn nbytes(&self) -> usize {
        match self {
            Self::Dense(array) => array.nbytes(),
            Self::Quantized(quantized) => quantized.storage().len(),
        }
    }

    pub fn storage(&self) -> &Storage {
        match self {
            Self::Dense(array) => array.storage(),
            Self::Quantized(quantized) => quantized.storage(),
        }
    }

    pub fn device(&self) -> Device {
        self.storage().device()
    }

    /// The address of the first element.
    pub fn as_ptr(&self) -> *mut u8 {
        match self {
            Self::Dense(array) => array.as_ptr(),
            Self::Quantized(quantized) => quantized.storage().as_ptr(),
        }
    }

    /// The addresses that a write through this value could reach.
    pub fn writable_addresses(&self) -> Range<usize> {
        match self {
            Self::Dense(array) if array.storage().is_writable() => array.addresses(),
            Self::Dense(_) | Self::Quantized(_) => 0..0,
        }
    }

    pub fn is_same_view(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dense(own), Self::Dense(other)) => own.is_same_view(other),
            (Self::Quantized(own), Self::Quantized(other)) => own.is_same_view(other),
            (Self::Dense(_), Self::Quantized(_)) | (Self::Quantized(_), Self::Dense(_)) => false,
        }
    }

    /// [`Array::check`] for any value.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Dense(array) => array.check(),
            Self::Quantized(quantized) => quantized.check(),
        }
    }

    /// This value, if the host can read it, as `operation` needs.
    pub fn readable(self, operation: &str) -> Result<Self> {
        if self.device() != Device::Cpu {
            let error = err!(Type, "{operation} needs a tensor on the CPU, but this one is on {}", self.device());
            return Err(error.with_values("cpu", &*self.device().to_string()).with_remedy(Remedy::MoveToCpu));
        }
        Ok(self)
    }

    /// The plain elements, which `operation` needs.
    pub fn dense(self, operation: &str) -> Result<Array> {
        match self {
            Self::Dense(array) => Ok(array),
            Self::Quantized(_) => Err(err!(Type, "{operation} needs plain elements, but the tensor is quantized")
                .with_remedy(Remedy::Dequantize)),
        }
    }

    /// The elements as `dtype`, dequantized if need be.
    pub fn cast(self, dtype: DType) -> Result<Array> {
        match self {
            Self::Dense(array) => array.cast(dtype),
            Self::Quantized(quantized) => quantized.dequantize(Default::default())?.cast(dtype),
        }
    }

    /// A copy in memory of its own.
    pub fn copy(&self) -> Result<Self> {
        Ok(match self {
            Self::Dense(array) => Self::Dense(array.copy_as(array.dtype())?),
            Self::Quantized(_) => self.copy_to(self.device().into(), DType::Quantized)?,
        })
    }
}

//! Quantized tensors, in the bytes that Burn uses or in the blocks of a GGUF file.

mod arrangement;
mod codes;
mod data;
mod decode;
mod distortion;
mod encode;
mod format;
mod ggml;
mod scheme;

pub use arrangement::{Blocks, Packing, Reading};
pub use scheme::{Dialect, QuantScheme, QuantValue, ScaleType};

pub(crate) use data::Quantized;
pub(crate) use decode::Decoder;
#[cfg(feature = "std")]
pub(crate) use decode::PackedRows;
pub(crate) use distortion::Distortion;
#[cfg(feature = "python")]
pub(crate) use encode::default_block;
pub(crate) use encode::quantize;
pub(crate) use format::{BurnFormat, QuantFormat};
pub(crate) use ggml::GgmlType;
pub(crate) use scheme::QuantStore;

use super::{Tensor, Value};
use crate::Result;

impl Tensor {
    /// Quantizes symmetrically to 8 or 4 `bits`, with one f32 scale for each `block` or for the tensor.
    ///
    /// A block that is not a run of the flattened tensor always takes [`Dialect::Burn22`], because
    /// Burn 0.21's back ends disagree on what it means.
    ///
    /// ```
    /// use fatwood::{Dialect, Reading, Tensor};
    ///
    /// let weights = Tensor::from_slice(&[-127f32, 0.4, 1.6, 100.0], &[4])?;
    /// let small = weights.quantize(8, None, Dialect::Burn21)?;
    /// assert_eq!(small.dequantize(Reading::default())?.to_vec::<f32>()?, [-127.0, 0.0, 2.0, 100.0]);
    /// # Ok::<(), fatwood::Error>(())
    /// ```
    pub fn quantize(&self, bits: usize, block: Option<&[usize]>, dialect: Dialect) -> Result<Self> {
        let array = self.array("quantize()")?;
        let format = BurnFormat::choose(array.dtype(), array.shape(), bits, block, dialect)?;
        Ok(Value::Quantized(quantize(&array, &format.scheme)?).into())
    }

    /// The f32 numbers that a quantized tensor stands for. Any other tensor is returned as it is.
    pub fn dequantize(&self, reading: Reading) -> Result<Self> {
        match self.content().ready() {
            Some(Value::Quantized(quantized)) => Ok(quantized.dequantize(reading)?.into()),
            Some(Value::Dense(_)) | None => Ok(self.clone()),
        }
    }

    /// How the tensor's bytes are quantized, if they are in Burn's way. For a transposed view, the block is the stored one.
    pub fn scheme(&self) -> Option<QuantScheme> {
        match self.content().ready() {
            Some(Value::Quantized(quantized)) => quantized.format().burn().map(|format| format.scheme.clone()),
            Some(Value::Dense(_)) | None => None,
        }
    }

    /// GGUF's name for the tensor's blocks, such as `"Q4_K"`, if it is quantized as in such a file.
    pub fn gguf_type(&self) -> Option<&'static str> {
        self.ggml_type().map(GgmlType::name)
    }

    pub(crate) fn ggml_type(&self) -> Option<GgmlType> {
        match self.content().ready() {
            Some(Value::Quantized(quantized)) => quantized.format().ggml(),
            Some(Value::Dense(_)) | None => None,
        }
    }
}

//! The argument `memory_format`.

use pyo3::prelude::*;

use crate::Tensor;
use crate::error::{Result, bail};
use crate::python::errors::value_error;

/// The order in which a new tensor's elements lie.
#[derive(Clone, Copy)]
pub(crate) enum MemoryFormat {
    /// Whatever the operation gives, which for a copy is row-major.
    Preserve,
    /// Row-major.
    Contiguous,
    /// The second of this many dimensions lies innermost.
    ChannelsLast(usize),
}

impl FromPyObject<'_, '_> for MemoryFormat {
    type Error = PyErr;

    /// One of our names, or torch's object.
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.str()?.to_str()?.trim_start_matches("torch.") {
            "preserve_format" => Ok(Self::Preserve),
            "contiguous_format" => Ok(Self::Contiguous),
            "channels_last" => Ok(Self::ChannelsLast(4)),
            "channels_last_3d" => Ok(Self::ChannelsLast(5)),
            other => Err(value_error(format!("expected a memory format, such as contiguous_format, not {other}"))),
        }
    }
}

impl MemoryFormat {
    /// `tensor` if there is no format or it already lies that way, and otherwise a copy that does.
    pub fn arrange(format: Option<Self>, tensor: Tensor) -> Result<Tensor> {
        let rank = match format {
            None | Some(Self::Preserve) => return Ok(tensor),
            Some(Self::Contiguous) => return tensor.contiguous(),
            Some(Self::ChannelsLast(rank)) if rank == tensor.shape().len() => rank as isize,
            Some(Self::ChannelsLast(rank)) => {
                bail!(Value, "this memory format needs {rank} dimensions, unlike shape {:?}", tensor.shape())
            }
        };
        let moved = tensor.permute(&[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())?;
        if moved.is_contiguous() {
            return Ok(tensor);
        }
        moved.contiguous()?.permute(&[0, rank - 1].into_iter().chain(1..rank - 1).collect::<Vec<_>>())
    }
}

//! File formats. Each turns bytes into an [`Index`], and knows nothing of modules or filters.
//!
//! A format is one folder and one row of the table below. Detection, the extensions that a folder's checkpoint may have
//! and the lists of formats in messages all follow from the table. `shards` joins files of any format into one index.

mod burnpack;
mod common;
#[cfg(feature = "std")]
mod distributed;
#[cfg(feature = "std")]
mod gguf;
#[cfg(feature = "std")]
mod numpy;
#[cfg(feature = "std")]
mod onnx;
#[cfg(feature = "std")]
mod pytorch;
#[cfg(feature = "std")]
pub(crate) mod safetensors;
#[cfg(feature = "std")]
pub(crate) mod shards;
#[cfg(feature = "std")]
mod torchscript;
pub(crate) mod tree;

pub use common::index::{Layout, LayoutMap};

#[cfg(feature = "python")]
pub(crate) use common::detect::saved_len;
pub(crate) use common::detect::{read_index, read_nested_index};
pub(crate) use common::index::{Codec, Derivation, Entry, Ignored, Index, Labels};
pub(crate) use common::write_plan::{TensorToWrite, WritePlan};

// Detection tries the rows in order. `common/table.rs` explains the columns. New rows go last, which keeps each
// variant's number.
common::table::formats! {
    /// Burn's `.bpk`.
    #[default]
    Burnpack {
        name: "burnpack",
        family: "Burnpack",
        extensions: ["bpk"],
        labels: ["burnpack"],
        readers: [burnpack::READER],
        writer: Some(&burnpack::WRITER),
    }
    /// Hugging Face's `.safetensors`.
    Safetensors {
        name: "safetensors",
        family: "safetensors",
        extensions: ["safetensors"],
        // Transformers demands the name of a framework.
        labels: ["pt", "np", "tf", "flax", "mlx", "safetensors"],
        readers: [safetensors::READER],
        writer: Some(&safetensors::WRITER),
        feature: "std",
    }
    /// What `torch.save` writes, as a zip archive, in the legacy format, or as the tar archive before that.
    PyTorch {
        name: "pytorch",
        family: "PyTorch",
        extensions: ["bin", "pt", "pth", "ckpt"],
        labels: [],
        readers: [pytorch::ZIP_READER, pytorch::LEGACY_READER, pytorch::TAR_READER],
        writer: None,
        feature: "std",
    }
    /// NumPy's `.npz`.
    Npz {
        name: "npz",
        family: "NumPy",
        extensions: ["npz"],
        labels: [],
        readers: [numpy::NPZ_READER],
        writer: None,
        feature: "std",
    }
    /// NumPy's `.npy`.
    Npy {
        name: "npy",
        family: "NumPy",
        extensions: ["npy"],
        labels: [],
        readers: [numpy::NPY_READER],
        writer: None,
        feature: "std",
    }
    /// llama.cpp's `.gguf`.
    Gguf {
        name: "gguf",
        family: "GGUF",
        extensions: ["gguf"],
        labels: [],
        readers: [gguf::READER],
        writer: None,
        feature: "std",
    }
    /// The initializers of an ONNX model.
    Onnx {
        name: "onnx",
        family: "ONNX",
        extensions: ["onnx"],
        labels: [],
        readers: [onnx::READER],
        writer: None,
        feature: "std",
    }
    /// What `torch.jit.save` writes.
    TorchScript {
        name: "torchscript",
        family: "PyTorch",
        // It shares `.pt` with the row above, and a `.ptl` is usually an export beside the checkpoint.
        extensions: [],
        labels: [],
        readers: [torchscript::READER],
        writer: None,
        feature: "std",
    }
    /// A folder that `torch.distributed.checkpoint` wrote with its own writer.
    TorchDistributed {
        name: "distcp",
        family: "PyTorch",
        // No single `.distcp` file is a checkpoint.
        extensions: [],
        labels: [],
        readers: [distributed::READER],
        writer: None,
        feature: "std",
    }
}

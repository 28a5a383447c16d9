//! Models in a folder that we recognize by their names, and do not read.

use crate::error::{Error, Remedy, err};

/// The file that makes a folder a pipeline of diffusers.
pub(super) const PIPELINE: &str = "model_index.json";
const DISTRIBUTED: &str = "shards of a distributed checkpoint";

/// What `file` is part of, if that is a model that we do not read.
pub(super) fn kind_of(file: &str) -> Option<&'static str> {
    let name = file.to_ascii_lowercase();
    // Some extensions are as common for data.
    let mentions_model = name.contains("model") || name.contains("weights");
    Some(match name.rsplit_once('.')? {
        _ if name.starts_with('.') => return None,
        _ if name == PIPELINE => "a diffusers pipeline",
        (_, "distcp") => DISTRIBUTED,
        (_, "keras" | "tflite") => "a TensorFlow model",
        (_, "h5" | "pb") if mentions_model => "a TensorFlow model",
        (_, shard) if shard.starts_with("data-00000-of-") => "a TensorFlow checkpoint",
        (_, "msgpack") if mentions_model => "a Flax model",
        (_, "ocdbt") => "an Orbax checkpoint",
        (_, "mpk") => "a Burn record in MessagePack",
        (_, "nemo") => "a NeMo archive",
        (_, "pdparams") => "a PaddlePaddle model",
        ("openvino_model", "xml") => "an OpenVINO model",
        _ => return None,
    })
}

/// The error for a folder whose model is `file`, of this `kind`. The `readable` files beside it are not opened instead.
pub(super) fn error(file: &str, kind: &str, readable: &[&str], subfolders: impl FnOnce() -> Vec<String>) -> Error {
    let beside = match readable {
        [] => String::new(),
        _ => format!("; the files beside it, such as {readable:?}, may not be the model"),
    };
    if file == PIPELINE {
        let mut parts = subfolders();
        parts.retain(|name| !name.starts_with('.'));
        parts.sort_unstable();
        let parts = if parts.is_empty() { String::new() } else { format!(" {parts:?}") };
        return err!(Value, "the folder holds {kind}, whose several models are in its subfolders{parts}{beside}")
            .with_remedy(Remedy::advice("name one subfolder or file"));
    }
    if kind == DISTRIBUTED {
        return err!(Format, "the folder holds {kind}, such as {file:?}, but not their \".metadata\"{beside}")
            .with_remedy(Remedy::advice("check that the save finished, and that no copy skipped that hidden file"));
    }
    let error = err!(Format, "the folder holds {kind} ({file:?}), which fatwood does not read{beside}");
    error.with_remedy(Remedy::advice(match readable {
        [] => "get the model as safetensors",
        _ => "to open one of those, name it",
    }))
}

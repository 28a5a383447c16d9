//! The Rust side of `fatwood.safetensors`.

mod file;
mod save;

pub(crate) use file::{PySafetensorsFile, deserialize_safetensors};
pub(crate) use save::{safetensors_dtypes, save_safetensors, serialize_safetensors, spell_for_safetensors};

//! Reading and writing one safetensors file as the official library does, for `fatwood.safetensors`.
//!
//! Unlike a [`Store`](super::Store), these take a path as it is. They know no folders, shards, layouts or ties.

mod file;
mod save;
mod subscripts;

pub(crate) use file::{Access, SafetensorsFile};
pub(crate) use save::SafetensorsWriter;
pub(crate) use subscripts::check_subscripts;

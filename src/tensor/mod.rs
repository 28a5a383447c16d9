//! Tensors: dtypes, memory, views, casts and quantized data.

mod array;
mod content;
mod device;
mod display;
mod dtype;
mod elements;
mod factory;
mod geometry;
mod handle;
mod id;
mod initializer;
mod kernels;
mod memory;
pub(crate) mod quant;
mod random;
mod value;
mod views;

pub use device::{Device, DeviceMap};
pub use dtype::{BoolStore, DType, Element, Scalar};
pub use elements::Elements;
pub use handle::Tensor;
pub use id::ParamId;
pub use memory::StorageKind;
pub use random::manual_seed;
pub use views::Subscript;

pub(crate) use array::Array;
pub(crate) use content::Content;
pub(crate) use device::{
    Backend, Download, Move, Reservation, SlabPart, Staging, Upload, UploadTarget, allocate_on, as_a_load, copy_all,
    copy_to_devices, move_all, upload, wait_for_devices,
};
pub(crate) use display::tuple;
#[cfg(feature = "std")]
pub(crate) use dtype::float8::small_float;
pub(crate) use dtype::{BoolByte, Number, Spelling, with_number};
pub(crate) use geometry::{Geometry, Shape, byte_len, resolve_dim};
pub(crate) use handle::Role;
pub(crate) use initializer::{Fill, Initializer};
pub(crate) use kernels::{cast, concat_shape, gather, overflow};
#[cfg(feature = "std")]
pub(crate) use memory::prefetch_once;
pub(crate) use memory::{
    Allocation, CACHE_LINE, HUGE_PAGE, LateCheck, MemorySpace, RawSlice, STACK_BUFFER_BYTES, Scratch, Storage, Threads,
    prefetch, reserved,
};
pub(crate) use random::Seed;
pub(crate) use value::{Encoding, Value};
pub(crate) use views::{infer_shape, kept_lines};
#[cfg(feature = "python")]
pub(crate) use {geometry::Strides, memory::Foreign};

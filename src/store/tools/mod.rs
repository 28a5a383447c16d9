//! Work on whole checkpoints that needs no module: verifying, converting, summarizing and comparing.

#[cfg(feature = "python")]
mod changes;
#[cfg(feature = "python")]
mod convert;
#[cfg(feature = "python")]
mod examine;
#[cfg(feature = "python")]
mod kinds;
#[cfg(feature = "python")]
mod mapping;
#[cfg(feature = "python")]
mod quantizing;
mod verify;

pub use verify::Verification;

#[cfg(feature = "python")]
pub(crate) use {convert::ConvertOptions, examine::Listed, mapping::page_in, quantizing::Quantization};

//! Forward passes on the CPU, with torch's names and meanings.
//!
//! Elementwise operations, activations, reductions, indexing and matrix products are methods of
//! [`Tensor`](crate::Tensor). Layers, joining and splitting are the functions here. Both take a `&Parameter` or a
//! `&Buffer` as a `&Tensor`.
//!
//! ```
//! use fatwood::{Parameter, Tensor, ops};
//!
//! let weight = Parameter::new(&Tensor::from_slice(&[1f32, 2., -3., 1.], &[2, 2])?);
//! let x = Tensor::from_slice(&[1f32, 1.], &[1, 2])?;
//! let y = ops::linear(&x, &weight, None)?.relu()?.mul(2.0)?.add(&x)?;
//! assert_eq!(y.to_vec::<f32>()?, [7., 1.]);
//!
//! let error = weight.matmul(&x).unwrap_err();
//! assert_eq!(error.to_string(), "matmul(): shapes [2, 2] and [1, 2] cannot be multiplied");
//! # Ok::<(), fatwood::Error>(())
//! ```
//!
//! Inputs may have any strides, and are never written to. A negative dimension counts from the end. Dtypes are
//! promoted as in torch, except that a layer's result has the dtype of its input: its weights may have any
//! floating-point dtype, or be quantized. Half-precision floats are computed in `f32`, and rounded once at the end.

// Each folder's `mod.rs` holds its public functions and methods. In the files beside it, an operation first checks
// shapes and dtypes, and then calls a kernel that trusts them.
mod attention;
mod complex;
mod conv;
#[cfg(feature = "python")]
mod create;
mod elementwise;
mod index;
mod kernel;
mod matmul;
mod norm;
#[cfg(feature = "python")]
mod recurrent;
mod reduce;
#[cfg(feature = "python")]
mod resample;
mod simd;

pub use attention::{AttentionOptions, scaled_dot_product_attention};
pub use conv::{
    AvgPoolOptions, ConvOptions, MaxPoolOptions, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_max_pool1d,
    adaptive_max_pool2d, avg_pool1d, avg_pool2d, conv1d, conv2d, max_pool1d, max_pool2d,
};
pub use elementwise::{dropout, where_cond};
pub use index::{PadMode, cat, chunk, embedding, pad, split, split_with_sizes, stack, unbind};
pub use kernel::Operand;
pub use matmul::linear;
pub use norm::{NormOptions, batch_norm, group_norm, layer_norm, normalize, rms_norm};

use crate::error::Result;

/// The operations as the Python bindings call them: with all of torch's options, and with errors that do not yet name
/// the operation, since Python has names of its own, such as `add_` and `max`.
#[cfg(feature = "python")]
pub(crate) mod internal {
    pub(crate) use super::attention::attention;
    pub(crate) use super::attention::cache::extend_cache;
    pub(crate) use super::attention::rotary::rotary_embedding;
    pub(crate) use super::complex::internal::*;
    pub(crate) use super::conv::internal::*;
    pub(crate) use super::create::internal::*;
    pub(crate) use super::elementwise::internal::*;
    pub(crate) use super::index::internal::*;
    pub(crate) use super::kernel::{FusedActivation, Fusion, promote};
    pub(crate) use super::matmul::internal::*;
    pub(crate) use super::norm::internal::*;
    pub(crate) use super::recurrent::internal::*;
    pub(crate) use super::reduce::internal::*;
    pub(crate) use super::resample::internal::*;
    pub(crate) use super::simd::{limit as limit_simd, names as simd_levels};
    pub(crate) use super::{AttentionOptions, Operand, PadMode};
}

/// The outcome of the public operation `name`: its result as a public type, or an error that names it.
fn named<T: Into<U>, U>(name: &str, outcome: Result<T>) -> Result<U> {
    outcome.map(Into::into).map_err(|error| error.about(format_args!("{name}()")))
}

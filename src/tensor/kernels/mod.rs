//! The loops that copy and cast elements on the host.

#[cfg(all(test, feature = "std"))]
mod aliasing_tests;
mod assign;
mod cast;
mod copy;
pub(crate) mod overflow;
mod strided;
mod transpose;

pub(crate) use cast::cast;
pub(crate) use copy::concat_shape;
pub(crate) use strided::gather;

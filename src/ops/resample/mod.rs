//! Reading a signal, an image or a volume between its elements.

mod interpolate;
mod taps;

/// See [`ops::internal`](super::internal).
pub(super) mod internal {
    pub(crate) use super::interpolate::{Interpolation, TargetSize, interpolate};
}

//! Resizing, warping and rearranging a signal, an image or a volume.

mod grid;
mod interpolate;
mod shuffle;
mod taps;

/// See [`ops::internal`](super::internal).
pub(super) mod internal {
    pub(crate) use super::grid::{GridMode, GridPadding, Sampling, affine_grid, grid_sample};
    pub(crate) use super::interpolate::{Interpolation, TargetSize, interpolate};
    pub(crate) use super::shuffle::{channel_shuffle, pixel_shuffle, pixel_unshuffle};
}

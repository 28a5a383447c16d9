//! Moving elements between the channels and the pixels of an image.

use crate::error::{Result, bail};
use crate::ops::kernel::{dense, volume};
use crate::tensor::{Array, Tensor, byte_len};

/// `[.., channels * factor², height, width]` as `[.., channels, height * factor, width * factor]`.
pub(crate) fn pixel_shuffle(input: &Tensor, factor: usize) -> Result<Array> {
    let input = dense(input)?;
    let (outer, [channels, height, width]) = split_image(input.shape(), factor)?;
    let Some(channels) = factor.checked_mul(factor).filter(|area| channels % area == 0).map(|area| channels / area)
    else {
        bail!(Value, "the channels of shape {:?} are not a multiple of {factor} squared", input.shape());
    };
    let shape = [outer, &[channels, volume(&[height, factor]), volume(&[width, factor])]].concat();
    rearranged(&input, &[volume(outer) * channels, factor, factor, height, width], &[0, 3, 1, 4, 2], &shape)
}

/// The reverse of [`pixel_shuffle`].
pub(crate) fn pixel_unshuffle(input: &Tensor, factor: usize) -> Result<Array> {
    let input = dense(input)?;
    let (outer, [channels, height, width]) = split_image(input.shape(), factor)?;
    if height % factor != 0 || width % factor != 0 {
        bail!(Value, "the height and the width of shape {:?} are not multiples of {factor}", input.shape());
    }
    let (height, width) = (height / factor, width / factor);
    let shape = [outer, &[volume(&[channels, factor, factor]), height, width]].concat();
    rearranged(&input, &[volume(outer) * channels, height, factor, width, factor], &[0, 2, 4, 1, 3], &shape)
}

/// Interleaves the `groups` of channels of `[batch, channels, ..]`.
pub(crate) fn channel_shuffle(input: &Tensor, groups: usize) -> Result<Array> {
    let input = dense(input)?;
    match *input.shape() {
        [batch, channels, ref plane @ ..] if !plane.is_empty() && groups > 0 && channels % groups == 0 => {
            rearranged(&input, &[batch, groups, channels / groups, volume(plane)], &[0, 2, 1, 3], input.shape())
        }
        _ => {
            bail!(Value, "shape {:?} is not a batch of planes whose channels make {groups} equal groups", input.shape())
        }
    }
}

fn split_image(shape: &[usize], factor: usize) -> Result<(&[usize], [usize; 3])> {
    match shape.split_last_chunk() {
        _ if factor == 0 => bail!(Value, "the factor must be positive"),
        Some((outer, &image)) => Ok((outer, image)),
        None => bail!(Value, "it takes at least 3 dimensions, not shape {shape:?}"),
    }
}

/// A copy of `shape`, with the dimensions of `split` in the given `order`.
fn rearranged(input: &Array, split: &[usize], order: &[usize], shape: &[usize]) -> Result<Array> {
    if byte_len(shape, input.dtype().size())? == 0 {
        return Array::build(input.dtype(), shape, |_| Ok(()));
    }
    input.reshape(split)?.permuted(order)?.copy_as(input.dtype())?.reshape(shape)
}

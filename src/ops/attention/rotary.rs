//! Rotary position embeddings.

use crate::error::{Result, bail};
use crate::ops::kernel::{
    Real, SliceReader, broadcast, dense_floats, map_rows, promote, with_real, zip_slices, zip3_slices,
};
use crate::tensor::{Array, Tensor};

/// `input * cos + cat([-input[..., half:], input[..., :half]], -1) * sin`.
pub(crate) fn rotary_embedding(input: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Array> {
    let (input, cos, sin) = (dense_floats(input)?, dense_floats(cos)?, dense_floats(sin)?);
    let dtype = promote(promote(input.dtype(), cos.dtype())?, sin.dtype())?;
    let shape = broadcast(&[input.shape(), cos.shape(), sin.shape()])?;
    let Some(&len) = input.shape().last().filter(|&len| Some(len) == shape.last()) else {
        bail!(Value, "shape {:?} has no last dimension that fits shape {shape:?}", input.shape());
    };
    let (input, factors) = (input.broadcast(&shape)?, [cos.broadcast(&shape)?, sin.broadcast(&shape)?]);
    with_real!(dtype, T => rotate::<T>(&input, &factors, len))?.cast(dtype)
}

fn rotate<T: Real>(input: &Array, [cos, sin]: &[Array; 2], len: usize) -> Result<Array> {
    map_rows(input, len, (input.shape(), len), |scratch, number, row: &[T], output| {
        let (mut readers, range) = (<[SliceReader; 2]>::default(), number * len..(number + 1) * len);
        let [for_cos, for_sin] = &mut readers;
        let (cos, sin) = (for_cos.read_row::<T>(cos, range.clone())?, for_sin.read_row::<T>(sin, range)?);
        let (turned, (half, rest)) = (scratch.slice::<T>(len)?, (len / 2, len.div_ceil(2)));
        zip_slices(&row[half..], sin, &mut turned[..rest], &|x, sin| -x * sin);
        zip_slices(row, &sin[rest..], &mut turned[rest..], &|x, sin| x * sin);
        zip3_slices(row, cos, turned, output, &|x, cos, turned| x * cos + turned);
        Ok(())
    })
}

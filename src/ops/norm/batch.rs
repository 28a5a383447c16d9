//! Batch norm.

use super::affine::{Affine, channel_value, inverse_deviation, split_channels};
use crate::error::{Result, bail};
use crate::ops::kernel::{
    Real, add_slice, dense_floats, layer_parameter, map_rows, map_slice, parameter_as, slice_of, update_slice_with,
    with_real, zip3_slices,
};
use crate::tensor::{Array, DType, Tensor};

/// A batch norm in eval mode.
pub(crate) struct RunningNorm<'a> {
    /// The mean and the variance.
    pub running: [&'a Tensor; 2],
    pub affine: Affine<'a>,
    pub eps: f64,
}

impl RunningNorm<'_> {
    pub fn apply(&self, input: &Tensor) -> Result<Array> {
        batch_norm(input, Some(self.running), self.affine, self.eps)
    }

    /// A scale and a shift for each channel of `shape`, which first add `bias` and then do what the norm does.
    pub fn folded(&self, shape: &[usize], bias: Option<&[f32]>) -> Result<[Vec<f32>; 2]> {
        let checked = |name, tensor| parameter_as(name, tensor, &shape[1..2], shape, DType::F32);
        let (mean, var) = (checked("running_mean", self.running[0])?, checked("running_var", self.running[1])?);
        let [mut scales, mut shifts] = [(); 2].map(|()| vec![0.0; shape[1]]);
        let eps = self.eps as f32;
        map_slice(slice_of(&var), &mut scales, &move |var: f32| (var + eps).sqrt().recip());
        if let Some(weight) = self.affine.weight {
            update_slice_with(&mut scales, slice_of(&checked("weight", weight)?), &|scale, weight: f32| scale * weight);
        }
        bias.inspect(|bias| shifts.copy_from_slice(bias));
        update_slice_with(&mut shifts, slice_of(&mean), &|shift, mean: f32| shift - mean);
        update_slice_with(&mut shifts, &scales, &|shift, scale| shift * scale);
        if let Some(bias) = self.affine.bias {
            add_slice(&mut shifts, slice_of(&checked("bias", bias)?));
        }
        Ok([scales, shifts])
    }
}

/// Normalizes each channel by the running mean and variance.
pub(crate) fn batch_norm(input: &Tensor, running: Option<[&Tensor; 2]>, affine: Affine<'_>, eps: f64) -> Result<Array> {
    let inputs = BatchNormInputs::new(input, running, affine)?;
    let Some(running) = &inputs.running else { bail!(Value, "outside training it needs running_mean and running_var") };
    inputs.normalize(running, eps)
}

/// Normalizes each channel by the batch's own mean and variance, and moves the `running` ones towards those.
///
/// # Safety
///
/// The caller guarantees that nothing else reads or writes the running statistics meanwhile.
#[cfg(feature = "python")]
pub(crate) unsafe fn batch_norm_training(
    input: &Tensor,
    running: Option<[&Tensor; 2]>,
    affine: Affine<'_>,
    momentum: f64,
    eps: f64,
) -> Result<Array> {
    use crate::error::{Remedy, err};
    use crate::ops::kernel::{compute_dtype, moments};
    use crate::ops::reduce::ReductionRows;

    let inputs = BatchNormInputs::new(input, running, affine)?;
    let shape = inputs.input.shape();
    let count = shape[0] * inputs.plane;
    if count == 1 {
        let error = err!(Value, "training needs more than one value a channel, but the shape is {shape:?}");
        return Err(error.with_remedy(Remedy::advice("call eval()")));
    }
    let others: Vec<_> = (0..shape.len() as isize).filter(|&dim| dim != 1).collect();
    let rows = ReductionRows::new(&inputs.input, &others, false)?;
    let measure = |pick: fn((f64, f64)) -> f64| {
        let of_row = |row: &[f64]| {
            let (mean, squares) = moments(row);
            pick((mean, squares / count as f64))
        };
        rows.each(of_row)?.cast(compute_dtype(inputs.input.dtype()))
    };
    let own = [measure(|(mean, _)| mean)?, measure(|(_, var)| var)?];
    let result = inputs.normalize(&own, eps)?;
    if let Some((running, old)) = running.zip(inputs.running).filter(|_| count > 0) {
        // SAFETY: the caller guarantees exclusive use of the running statistics.
        unsafe { move_running(running, &old, &own, count as f64 / (count - 1) as f64, momentum)? };
    }
    Ok(result)
}

/// Moves the running mean and variance from their `old` values towards the `new` ones. The new variance is first
/// multiplied by `correction`.
///
/// # Safety
///
/// The caller guarantees that nothing else reads or writes the running statistics meanwhile.
#[cfg(feature = "python")]
pub(super) unsafe fn move_running(
    [running_mean, running_var]: [&Tensor; 2],
    old: &[Array; 2],
    new: &[Array; 2],
    correction: f64,
    momentum: f64,
) -> Result<()> {
    use crate::ops::elementwise::internal::write_back;
    use crate::ops::kernel::zip;

    let towards = |which: usize, factor: f64| {
        zip([&old[which], &new[which]], DType::F64, move |old: f64, new| old + momentum * (new * factor - old))
    };
    let (mean, var) = (towards(0, 1.0)?, towards(1, correction)?);
    // SAFETY: the caller guarantees exclusive use of the running statistics. Both new values are complete, so no
    // slice of the old ones is borrowed any more.
    unsafe { write_back(running_mean, mean).and_then(|()| write_back(running_var, var)) }
}

/// The arguments of a batch norm, whose shapes and dtypes have been checked.
struct BatchNormInputs {
    input: Array,
    channels: usize,
    /// The elements of one channel of one sample.
    plane: usize,
    affine: [Option<Array>; 2],
    /// The mean and the variance.
    running: Option<[Array; 2]>,
}

impl BatchNormInputs {
    fn new(input: &Tensor, running: Option<[&Tensor; 2]>, affine: Affine<'_>) -> Result<Self> {
        let input = dense_floats(input)?;
        let (channels, plane) = split_channels(&input)?;
        let affine = affine.checked(&[channels], &input)?;
        let checked = |name, tensor| layer_parameter(name, tensor, &[channels], &input);
        let running = match running {
            Some([mean, var]) => Some([checked("running_mean", mean)?, checked("running_var", var)?]),
            None => None,
        };
        Ok(Self { input, channels, plane, affine, running })
    }

    fn normalize(&self, statistics: &[Array; 2], eps: f64) -> Result<Array> {
        with_real!(self.input.dtype(), T => self.by_channel::<T>(statistics, eps))?.cast(self.input.dtype())
    }

    fn by_channel<T: Real>(&self, [mean, var]: &[Array; 2], eps: f64) -> Result<Array> {
        let Self { ref input, channels, plane, affine: [ref weight, ref bias], .. } = *self;
        let means = slice_of::<T>(mean);
        let scales = slice_of::<T>(var).iter().enumerate();
        let scales: Vec<T> = scales
            .map(|(channel, var)| inverse_deviation::<T>(var.as_f64(), eps) * channel_value(weight, channel, T::one()))
            .collect();
        if plane == 1 {
            return map_rows(input, channels, (input.shape(), channels), |_, _, row: &[T], output| {
                zip3_slices(row, means, &scales, output, &|x, mean, scale| (x - mean) * scale);
                bias.as_ref().inspect(|bias| add_slice(output, slice_of::<T>(bias)));
                Ok(())
            });
        }
        map_rows(input, plane, (input.shape(), plane), |_, number, row: &[T], output| {
            let channel = number % channels;
            let (mean, scale, shift) = (means[channel], scales[channel], channel_value(bias, channel, T::zero()));
            map_slice(row, output, &move |x| (x - mean) * scale + shift);
            Ok(())
        })
    }
}

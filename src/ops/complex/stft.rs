//! The short-time Fourier transform, as a matrix product of the frames with windowed waves.

use std::f64::consts::TAU;

use crate::error::{Result, bail};
use crate::ops::index::windows_along;
use crate::ops::kernel::{compute_dtype, dense_floats, slice_of};
use crate::ops::{PadMode, linear, pad};
use crate::tensor::{Array, DType, Tensor};

pub(crate) struct StftOptions<'a> {
    pub n_fft: usize,
    pub hop_length: Option<usize>,
    pub win_length: Option<usize>,
    pub window: Option<&'a Tensor>,
    /// How to pad both ends, so that each frame is centered on its position.
    pub center: Option<PadMode>,
    pub normalized: bool,
    pub onesided: bool,
}

/// The spectrum of a signal or a batch of them, as `[.., frequency, frame, 2]` with the two parts last.
pub(crate) fn stft(input: &Tensor, options: &StftOptions<'_>) -> Result<Tensor> {
    let (len, dtype) = (options.n_fft, compute_dtype(dense_floats(input)?.dtype()));
    let (hop, window_len) = (options.hop_length.unwrap_or(len / 4), options.win_length.unwrap_or(len));
    if !(1..=2).contains(&input.shape().len()) {
        bail!(Value, "it takes a signal or a batch of them, not shape {:?}", input.shape());
    }
    if hop == 0 || !(1..=len).contains(&window_len) {
        bail!(Value, "hop_length must be 1 or more and win_length from 1 to {len}, not {hop} and {window_len}");
    }
    let mut signal = input.to_dtype(dtype)?;
    if let Some(mode) = options.center {
        signal = pad(&signal, &[len as isize / 2; 2], mode)?;
    }
    let frames = windows_along(&signal, -1, len, hop)?;
    let window = options.window.map_or_else(|| Tensor::ones(&[window_len], dtype), |window| Ok(window.clone()))?;
    if window.shape() != [window_len] {
        bail!(Value, "the window must have shape [{window_len}], not {:?}", window.shape());
    }
    let waves = waves(&dense_floats(&window)?.copy_as(DType::F64)?, options)?.cast(dtype)?;
    let frames = frames.narrow(-1, (len - window_len) as isize / 2, window_len)?.contiguous()?;
    linear(&frames, &waves.into(), None)?.unflatten(-1, &[-1, 2])?.transpose(-2, -3)
}

/// Two rows for each frequency, its cosine and its negated sine, over the middle of a frame where the window lies.
fn waves(window: &Array, options: &StftOptions<'_>) -> Result<Array> {
    let (len, window) = (options.n_fft, slice_of::<f64>(window));
    let scale = if options.normalized { (len as f64).sqrt().recip() } else { 1.0 };
    let turn = Array::compute(&[len, 2], |points: &mut [f64]| {
        for (step, point) in points.chunks_mut(2).enumerate() {
            let (sine, cosine) = (TAU * step as f64 / len as f64).sin_cos();
            point.copy_from_slice(&[cosine * scale, -sine * scale]);
        }
        Ok(())
    })?;
    let (turn, frequencies) = (slice_of::<f64>(&turn), if options.onesided { len / 2 + 1 } else { len });
    Array::compute(&[2 * frequencies, window.len()], |waves: &mut [f64]| {
        for (row, wave) in waves.chunks_mut(window.len()).enumerate() {
            for ((sample, weight), time) in wave.iter_mut().zip(window).zip((len - window.len()) / 2..) {
                *sample = weight * turn[2 * (row / 2 * time % len) + row % 2];
            }
        }
        Ok(())
    })
}

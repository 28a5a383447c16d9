//! Complex numbers, and spectrograms.

use pyo3::prelude::*;

use crate::Tensor;
use crate::error::bail;
use crate::ops::internal::{self as ops, StftOptions};
use crate::python::ops::arguments::count;
use crate::python::ops::functional::pad_mode;
use crate::python::ops::{functions, operations, run};
use crate::python::tensor::PyTensor;
use crate::tensor::Array;

operations! {
    register;

    /// Whether the dtype is complex64 or complex128.
    fn is_complex(input: Tensor) [] -> bool {
        Ok(input.dtype().is_complex())
    }

    /// The complex conjugates, as a copy. A tensor of real numbers shares its memory with the result.
    fn conj(input: Tensor) [] -> PyTensor {
        ops::conj(&input).map(PyTensor)
    }

    /// The short-time Fourier transform of real signals, as `[..., frequency, frame]`.
    ///
    /// With `return_complex=False`, the two parts of each number lie in a last dimension.
    fn stft(
        input: Tensor, n_fft: isize, hop_length: Option<isize>, win_length: Option<isize>, window: Option<Tensor>,
        center: bool, pad_mode: &str, normalized: bool, onesided: Option<bool>, return_complex: Option<bool>
    ) [
        n_fft, hop_length=None, win_length=None, window=None, center=true, pad_mode="reflect", normalized=false,
        onesided=None, return_complex=None
    ] -> PyTensor {
        let Some(return_complex) = return_complex else {
            bail!(Type, "it needs return_complex, which is usually True")
        };
        let options = StftOptions {
            n_fft: count("n_fft", n_fft)?,
            hop_length: hop_length.map(|len| count("hop_length", len)).transpose()?,
            win_length: win_length.map(|len| count("win_length", len)).transpose()?,
            window: window.as_ref(),
            center: center.then_some(self::pad_mode(pad_mode, None)?),
            normalized,
            onesided: onesided.unwrap_or(true),
        };
        let pairs = ops::stft(&input, &options)?;
        Ok(PyTensor(if return_complex { ops::view_as_complex(&pairs)? } else { pairs }))
    }
}

functions! {
    register_plain;

    /// A view of complex numbers with a last dimension of two: the real part, and the imaginary part.
    fn view_as_real(input: Tensor) [] -> PyTensor {
        ops::view_as_real(&input).map(PyTensor)
    }

    /// A view of the pairs in the last dimension as complex numbers.
    fn view_as_complex(input: Tensor) [] -> PyTensor {
        ops::view_as_complex(&input).map(PyTensor)
    }

    /// Complex numbers from their magnitudes and angles.
    fn polar(abs: Tensor, angle: Tensor) [angle] -> Array {
        ops::polar(&abs, &angle)
    }
}

#[pymethods]
impl PyTensor {
    /// A view of the real parts.
    #[getter]
    fn real(&self) -> PyResult<Self> {
        Ok(Self(if self.0.dtype().is_complex() { ops::parts(&self.0)?[0].clone() } else { self.0.clone() }))
    }

    /// A view of the imaginary parts of complex numbers.
    #[getter]
    fn imag(&self, py: Python<'_>) -> PyResult<Self> {
        run(py, "imag", 0, || ops::parts(&self.0).map(|[_, imaginary]| Self(imaginary)))
    }
}

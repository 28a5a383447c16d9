//! Running sums, products and extremes along a dimension.

use super::fold::{dense_as, total_dtype};
use crate::error::Result;
use crate::ops::kernel::{ComputeType, along, map_rows, row_len};
use crate::tensor::{Array, DType, Tensor};

pub(crate) fn cumsum(input: &Tensor, dim: isize, dtype: Option<DType>) -> Result<Array> {
    running_total::<false>(input, dim, dtype)
}

#[cfg(feature = "python")]
pub(crate) fn cumprod(input: &Tensor, dim: isize, dtype: Option<DType>) -> Result<Array> {
    running_total::<true>(input, dim, dtype)
}

/// As in torch, floats accumulate in f64.
fn running_total<const MULTIPLIES: bool>(input: &Tensor, dim: isize, dtype: Option<DType>) -> Result<Array> {
    fn scan<T: ComputeType, const MULTIPLIES: bool>(rows: &Array) -> Result<Array> {
        map_rows(rows, row_len(rows), (rows.shape(), row_len(rows)), |_, _, row: &[T], output: &mut [T]| {
            let mut total = if MULTIPLIES { T::one() } else { T::zero() };
            for (output, &x) in output.iter_mut().zip(row) {
                total = if MULTIPLIES { total.times(x) } else { total.plus(x) };
                *output = total;
            }
            Ok(())
        })
    }
    let input = dense_as(input, dtype)?;
    let kernel = if input.dtype().is_float() { scan::<f64, MULTIPLIES> } else { scan::<i64, MULTIPLIES> };
    along(&input, dim, kernel)?.cast(dtype.unwrap_or(total_dtype(input.dtype())))
}

/// The most extreme element so far along `dim`, and its position. The last of equals wins, and so does NaN.
#[cfg(feature = "python")]
pub(crate) fn running_extreme(extreme: super::Extreme, input: &Tensor, dim: isize) -> Result<[Array; 2]> {
    use crate::ops::index::gather_array;
    use crate::ops::kernel::{dense, with_compute_type};

    let (input, is_greatest) = (dense(input)?, extreme == super::Extreme::Greatest);
    let positions = along(&input, dim, |rows| {
        let len = row_len(rows);
        with_compute_type!(input.dtype(), T => map_rows(rows, len, (rows.shape(), len), |_, _, row: &[T], output| {
            let mut best = 0;
            for (position, (output, &x)) in output.iter_mut().zip(row).enumerate() {
                if x.is_nan_value() || if is_greatest { x >= row[best] } else { x <= row[best] } {
                    best = position;
                }
                *output = best as i64;
            }
            Ok(())
        }))
    })?;
    Ok([gather_array(&input, dim, &positions)?, positions])
}

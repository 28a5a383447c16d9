//! What all operations share: reading their inputs, promoting dtypes, and the loops that feed their kernels.

mod compute_type;
mod epilogue;
mod fusion;
mod inputs;
mod loops;
mod math;
mod operand;
mod shapes;

pub use operand::Operand;

pub(crate) use compute_type::{ComputeType, Real, compute_dtype, with_compute_type, with_real};
pub(crate) use epilogue::Epilogue;
#[cfg(feature = "python")]
pub(crate) use epilogue::FusedActivation;
pub(crate) use fusion::Fusion;
pub(crate) use inputs::{
    check_floats, dense, dense_floats, dense_or_quantized, layer_parameter, parameter_as, unchecked,
};
#[cfg(feature = "python")]
pub(crate) use loops::zip_slices;
pub(crate) use loops::{
    ELEMENT_COST, SliceReader, TASK_LEN, add_slice, fold_slice, map, map_rows, map_slice, moments, slice_of, sum_of,
    update_slice, update_slice_with, zip, zip3, zip3_slices,
};
pub(crate) use math::{ROUNDER, exp_below_zero};
pub(crate) use operand::{as_float, common_dtype, promote};
#[cfg(feature = "python")]
pub(crate) use operand::{category, greatest_float};
pub(crate) use shapes::{along, at_least_1d, axis, broadcast, existing_axis, moved_last, row_len, volume};

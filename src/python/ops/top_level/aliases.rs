//! The second names that torch has for some operations.

use pyo3::prelude::*;

use crate::python::tensor::PyTensor;

/// Each alias, and the function that it stands for. It also names the method and the in-place method, if those exist.
const ALIASES: &[(&str, &str)] = &[
    ("absolute", "abs"),
    ("arccos", "acos"),
    ("arccosh", "acosh"),
    ("arcsin", "asin"),
    ("arcsinh", "asinh"),
    ("arctan", "atan"),
    ("arctan2", "atan2"),
    ("arctanh", "atanh"),
    ("clip", "clamp"),
    ("concat", "cat"),
    ("concatenate", "cat"),
    ("divide", "div"),
    ("greater", "gt"),
    ("greater_equal", "ge"),
    ("less", "lt"),
    ("less_equal", "le"),
    ("moveaxis", "movedim"),
    ("multiply", "mul"),
    ("negative", "neg"),
    ("not_equal", "ne"),
    ("subtract", "sub"),
    ("swapdims", "transpose"),
    ("true_divide", "div"),
];

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let class = module.py().get_type::<PyTensor>();
    for &(alias, name) in ALIASES {
        module.add(alias, module.getattr(name)?)?;
        for suffix in ["", "_"] {
            if let Some(method) = class.getattr_opt(format!("{name}{suffix}"))? {
                class.setattr(format!("{alias}{suffix}"), method)?;
            }
        }
    }
    Ok(())
}

//! Python's operators, and what the methods that work in place share.

// The wrappers that PyO3 generates for reflected operators trip this lint when they come from a macro.
#![allow(unsafe_op_in_unsafe_fn)]

use pyo3::basic::CompareOp;
use pyo3::prelude::*;

use super::arguments::Argument;
use super::run;
use crate::ops::internal::{self as ops, Binary, Operand, Pointwise, Unary, Update};
use crate::python::errors::type_error;
use crate::python::tensor::{PyTensor, This};
use crate::tensor::Array;
use crate::{Result, Tensor};

/// Writes `result` over `target`.
pub(super) fn overwrite(target: &Tensor, result: Array) -> Result<()> {
    // SAFETY: no slice of this memory is borrowed on this thread. As with NumPy, Python code must not use memory on
    // one thread while another writes to it.
    unsafe { ops::write_back(target, result) }
}

/// Writes `operation(target, other)` over `target`.
fn update(target: &Tensor, other: &Operand, operation: &Pointwise<'_>) -> Result<()> {
    // SAFETY: as in `overwrite`.
    unsafe { ops::update(target, other, operation) }
}

/// Writes `function` of each element of `target` over it.
pub(super) fn update_each(target: &Tensor, function: &(dyn Fn(&Tensor) -> Result<Array> + Sync)) -> Result<()> {
    update(target, &0.into(), &|own, _| function(own))
}

/// Applies `update` to its target.
pub(super) fn write(update: &Update) {
    // SAFETY: as in `overwrite`.
    unsafe { update.apply() }
}

fn binary(py: Python<'_>, name: &str, operation: Binary, left: Operand, right: Operand) -> PyResult<Array> {
    run(py, name, left.bytes().saturating_add(right.bytes()), || ops::binary(operation, &left, &right))
}

impl PyTensor {
    /// Writes `operation(self, other)` over the tensor.
    pub(super) fn update(
        &self,
        py: Python<'_>,
        name: &str,
        other: &Operand,
        operation: &Pointwise<'_>,
    ) -> PyResult<()> {
        run(py, name, self.0.nbytes(), || update(&self.0, other, operation))
    }

    pub(super) fn binary_in_place(
        &self,
        py: Python<'_>,
        name: &str,
        operation: Binary,
        other: &Operand,
    ) -> PyResult<()> {
        self.update(py, name, other, &|own, other| ops::binary(operation, &own.into(), other))
    }

    pub(super) fn unary_in_place(&self, py: Python<'_>, name: &str, function: Unary) -> PyResult<()> {
        run(py, name, self.0.nbytes(), || update_each(&self.0, &|own| ops::unary(function, own)))
    }

    /// Writes what `work` makes of the tensor over it, and returns the tensor.
    pub(super) fn replaced<'py>(
        this: This<'py>,
        name: &str,
        work: impl FnOnce(&Tensor) -> Result<Array> + Send,
    ) -> PyResult<This<'py>> {
        let own = &this.get().0;
        run(this.py(), name, own.nbytes(), || overwrite(own, work(own)?)).map(|()| this)
    }

    fn unary(&self, py: Python<'_>, name: &str, function: Unary) -> PyResult<Array> {
        run(py, name, self.0.nbytes(), || ops::unary(function, &self.0))
    }
}

macro_rules! bind_operators {
    ($($section:ident {$(
        #[doc = $doc:tt]
        $name:ident($other:ident) $(, $method:ident)?: $Variant:ident, $Rule:ident, $formula:expr
            $(, [$forward:ident, $reflected:ident, $in_place:ident])?;
    )*})*) => {
        #[pymethods]
        impl PyTensor {$($($(
            fn $forward(&self, py: Python<'_>, other: Operand) -> PyResult<Array> {
                binary(py, stringify!($name), Binary::$Variant, (&self.0).into(), other)
            }

            fn $reflected(&self, py: Python<'_>, other: Operand) -> PyResult<Array> {
                binary(py, stringify!($name), Binary::$Variant, other, (&self.0).into())
            }

            fn $in_place(&self, py: Python<'_>, other: Operand) -> PyResult<()> {
                self.binary_in_place(py, concat!(stringify!($name), "_"), Binary::$Variant, &other)
            }
        )?)*)*}
    };
}
ops::binary_table!(bind_operators);

fn without_modulus(modulus: Option<&Bound<'_, PyAny>>) -> PyResult<Binary> {
    modulus.map_or(Ok(Binary::Pow), |_| Err(type_error("pow() of a tensor takes no modulus".into())))
}

#[pymethods]
impl PyTensor {
    fn __pow__(&self, py: Python<'_>, other: Operand, modulus: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
        binary(py, "pow", without_modulus(modulus)?, (&self.0).into(), other)
    }

    fn __rpow__(&self, py: Python<'_>, other: Operand, modulus: Option<&Bound<'_, PyAny>>) -> PyResult<Array> {
        binary(py, "pow", without_modulus(modulus)?, other, (&self.0).into())
    }

    fn __ipow__(&self, py: Python<'_>, other: Operand, modulus: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        self.binary_in_place(py, "pow_", without_modulus(modulus)?, &other)
    }

    fn __matmul__(&self, py: Python<'_>, other: Tensor) -> PyResult<Array> {
        run(py, "matmul", self.0.nbytes().saturating_add(other.nbytes()), || ops::matmul(&self.0, &other))
    }

    fn __rmatmul__(&self, py: Python<'_>, other: Tensor) -> PyResult<Array> {
        Self(other).__matmul__(py, self.0.clone())
    }

    fn __neg__(&self, py: Python<'_>) -> PyResult<Array> {
        self.unary(py, "neg", Unary::Neg)
    }

    fn __pos__(this: This<'_>) -> This<'_> {
        this
    }

    fn __abs__(&self, py: Python<'_>) -> PyResult<Array> {
        self.unary(py, "abs", Unary::Abs)
    }

    fn __invert__(&self, py: Python<'_>) -> PyResult<Array> {
        self.unary(py, "bitwise_not", Unary::BitwiseNot)
    }

    fn __richcmp__(&self, py: Python<'_>, other: Operand, operator: CompareOp) -> PyResult<Array> {
        let (name, comparison) = match operator {
            CompareOp::Eq => ("eq", Binary::Eq),
            CompareOp::Ne => ("ne", Binary::Ne),
            CompareOp::Lt => ("lt", Binary::Lt),
            CompareOp::Le => ("le", Binary::Le),
            CompareOp::Gt => ("gt", Binary::Gt),
            CompareOp::Ge => ("ge", Binary::Ge),
        };
        binary(py, name, comparison, (&self.0).into(), other)
    }
}

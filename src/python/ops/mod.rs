//! Operations as functions, methods and operators.

mod activations;
mod arguments;
mod functional;
pub(super) mod fused;
mod layers;
mod operands;
mod operators;
mod top_level;
mod windows;

pub(super) use operands::assign;

use pyo3::prelude::*;

use super::detach_if_long;
use crate::Result;

/// Runs the operation `name`, which reads about `bytes`, and puts its name before its errors.
fn run<T: Send>(py: Python<'_>, name: &str, bytes: usize, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    Ok(detach_if_long(py, bytes, work)
        .map_err(|error| error.about(format_args!("{}()", name.trim_start_matches("r#").trim_start_matches('_'))))?)
}

/// Defines Python functions whose bodies need no GIL, and `$register`, which adds them to a module.
///
/// The brackets hold the Python signature after the first argument.
macro_rules! functions {
    ($register:ident; $(
        $(#[$($attribute:tt)*])*
        fn $name:ident($first:ident: $First:ty $(, $argument:ident: $Argument:ty)*)
        [$($signature:tt)*] -> $Output:ty $body:block
    )*) => {
        $(
            #[pyfunction]
            $(#[$($attribute)*])*
            #[pyo3(signature = ($first, $($signature)*))]
            #[allow(clippy::too_many_arguments)]
            fn $name(py: Python<'_>, $first: $First $(, $argument: $Argument)*) -> PyResult<$Output> {
                use $crate::python::ops::arguments::Argument;
                let bytes = Argument::bytes(&$first)$(.saturating_add(Argument::bytes(&$argument)))*;
                $crate::python::ops::run(py, stringify!($name), bytes, move || $body)
            }
        )*

        pub(super) fn $register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_function(wrap_pyfunction!($name, module)?)?;)*
            Ok(())
        }
    };
}

/// [`functions`] that are also methods of `Tensor`, with the tensor as their first argument.
macro_rules! operations {
    ($register:ident; $(
        $(#[$($attribute:tt)*])*
        fn $name:ident($first:ident: $First:ty $(, $argument:ident: $Argument:ty)*)
        [$($signature:tt)*] -> $Output:ty $body:block
    )*) => {
        $crate::python::ops::functions! {
            $register;
            $(
                $(#[$($attribute)*])*
                fn $name($first: $First $(, $argument: $Argument)*) [$($signature)*] -> $Output $body
            )*
        }

        #[pymethods]
        impl $crate::python::tensor::PyTensor {$(
            $(#[$($attribute)*])*
            #[pyo3(signature = ($($signature)*))]
            #[allow(clippy::too_many_arguments)]
            fn $name(&self, py: Python<'_> $(, $argument: $Argument)*) -> PyResult<$Output> {
                $name(py, <$First>::from(self.0.clone()) $(, $argument)*)
            }
        )*}
    };
}

/// [`operations`] that give an array, each with a second method that writes that over the tensor.
macro_rules! in_place_operations {
    ($register:ident; $(
        $(#[$($attribute:tt)*])*
        fn $name:ident, $in_place:ident($first:ident: $First:ty $(, $argument:ident: $Argument:ty)*)
        [$($signature:tt)*] $body:block
    )*) => {
        $crate::python::ops::operations! {
            $register;
            $(
                $(#[$($attribute)*])*
                fn $name($first: $First $(, $argument: $Argument)*) [$($signature)*] -> $crate::tensor::Array $body
            )*
        }

        #[pymethods]
        impl $crate::python::tensor::PyTensor {$(
            /// The operation in place. It returns the tensor.
            #[pyo3(signature = ($($signature)*))]
            fn $in_place(this: Bound<'_, Self> $(, $argument: $Argument)*) -> PyResult<Bound<'_, Self>> {
                Self::replaced(this, stringify!($in_place), move |own| {
                    let $first = <$First>::from(own.clone());
                    $body
                })
            }
        )*}
    };
}
use {functions, in_place_operations, operations};

/// Adds `ops`, whose functions the package exports, and `functional`, which `nn.functional` does.
pub(super) fn add_modules(parent: &Bound<'_, PyModule>) -> PyResult<()> {
    type Register = fn(&Bound<'_, PyModule>) -> PyResult<()>;
    let ops: &[Register] = &[layers::register_ops, top_level::register];
    let functional: &[Register] = &[
        functional::register,
        activations::register,
        activations::register_table,
        windows::register_1d,
        windows::register_2d,
        windows::register_3d,
        windows::register_blocks,
        layers::register_functional,
    ];
    for (name, registers) in [("ops", ops), ("functional", functional)] {
        let path = format!("fatwood._native.{name}");
        let module = PyModule::new(parent.py(), &path)?;
        registers.iter().try_for_each(|register| register(&module))?;
        super::interop::dispatch::route_all(&module)?;
        parent.py().import("sys")?.getattr("modules")?.set_item(path, &module)?;
        parent.setattr(name, module)?;
    }
    Ok(())
}

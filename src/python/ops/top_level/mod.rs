//! The functions that the package exports. Most are methods of `Tensor` too.

mod aliases;
mod arranging;
mod complex;
mod elementwise;
mod factories;
mod indexing;
mod products;
mod random;
mod reductions;
mod searching;
mod views;

use pyo3::prelude::*;

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let registers = [
        arranging::register,
        arranging::register_in_place,
        arranging::register_plain,
        complex::register,
        complex::register_plain,
        elementwise::register,
        elementwise::register_binary,
        elementwise::register_in_place,
        elementwise::register_plain,
        elementwise::register_unary,
        elementwise::register_with_options,
        factories::register,
        indexing::register,
        indexing::register_in_place,
        indexing::register_updates,
        products::register,
        products::register_by_hand,
        products::register_in_place,
        products::register_plain,
        random::register,
        random::register_factories,
        reductions::register,
        reductions::register_in_place,
        reductions::register_plain,
        searching::register,
        searching::register_plain,
        views::register,
        views::register_by_hand,
        views::register_plain,
        // Last, since it looks the others up.
        aliases::register,
    ];
    registers.iter().try_for_each(|register| register(module))
}

//! Nested state: saving it, loading it or one branch of it, converting it, and keeping it for each step of a training.

mod convert;
mod load;
mod save;
mod steps;
mod views;

pub(crate) use load::Branch;
pub(crate) use save::TreeBuilder;
pub(crate) use steps::Steps;
pub(crate) use views::StoredViews;

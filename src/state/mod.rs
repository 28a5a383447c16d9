//! The slots that hold a model's state.

mod buffer;
mod parameter;

pub use buffer::Buffer;
pub use parameter::Parameter;

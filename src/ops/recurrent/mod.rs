//! Recurrent layers: LSTM, GRU and the plain RNN, over a whole sequence or for one step.

mod cell;
mod layer;
mod stack;

/// See [`ops::internal`](super::internal).
pub(super) mod internal {
    pub(crate) use super::cell::Cell;
    pub(crate) use super::layer::CellWeights;
    pub(crate) use super::stack::{Sequences, Stack, recurrent, recurrent_cell};
}

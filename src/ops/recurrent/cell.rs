//! The arithmetic of one step, after its matrix products.

use crate::ops::kernel::{Real, update_slice_with, zip_slices, zip3_slices};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cell {
    Lstm,
    Gru,
    Tanh,
    Relu,
}

impl Cell {
    /// How many blocks of `hidden_size` rows the weights have.
    pub(super) fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
            Self::Tanh | Self::Relu => 1,
        }
    }

    /// Advances one sequence, given the projections of its input and of its hidden state. `gates` is as long as those.
    ///
    /// `memory` is the cell state of an LSTM, or the hidden state of a GRU, and is updated.
    pub(super) fn step<T: Real>(self, [input, hidden]: [&[T]; 2], gates: &mut [T], memory: &mut [T], output: &mut [T]) {
        let len = output.len();
        let (gate, squash) = (|a: T, b: T| (a + b).sigmoid(), |a: T, b: T| (a + b).hyperbolic_tangent());
        match self {
            // The gates are, in order: input, forget, candidate, output.
            Self::Lstm => {
                let (admit_and_keep, rest) = gates.split_at_mut(2 * len);
                let (candidate, reveal) = rest.split_at_mut(len);
                zip_slices(input, hidden, admit_and_keep, &gate);
                zip_slices(&input[2 * len..], &hidden[2 * len..], candidate, &squash);
                zip_slices(&input[3 * len..], &hidden[3 * len..], reveal, &gate);
                let (admit, keep) = admit_and_keep.split_at(len);
                update_slice_with(candidate, admit, &T::times);
                update_slice_with(memory, keep, &T::times);
                update_slice_with(memory, candidate, &T::plus);
                zip_slices(reveal, memory, output, &|reveal, x| reveal * x.hyperbolic_tangent());
            }
            // The gates are, in order: reset, update, candidate.
            Self::Gru => {
                let (reset_and_update, candidate) = gates.split_at_mut(2 * len);
                zip_slices(input, hidden, reset_and_update, &gate);
                let (reset, update) = reset_and_update.split_at(len);
                zip3_slices(reset, &input[2 * len..], &hidden[2 * len..], candidate, &|r: T, a, b| squash(a, r * b));
                zip3_slices(update, memory, candidate, output, &|update: T, old, new| (old - new) * update + new);
                memory.copy_from_slice(output);
            }
            Self::Tanh => zip_slices(input, hidden, output, &squash),
            Self::Relu => zip_slices(input, hidden, output, &|a, b| (a + b).max_or_nan(T::zero())),
        }
    }
}

//! One layer in one direction. The inputs of all steps are projected in one matrix product.

use std::ops::Range;

use bytemuck::cast_slice;

use super::cell::Cell;
use crate::error::{Result, err};
use crate::ops::kernel::{ELEMENT_COST, Real, add_slice, dense, dense_or_quantized, slice_of};
use crate::ops::matmul::internal::linear;
use crate::ops::matmul::{Matrix, Tile, dots};
use crate::parallel;
use crate::tensor::{Array, DType, Scratch, Tensor};

/// From this many steps on, narrow recurrent weights are widened once, and not in each step.
const STEPS_TO_WIDEN: usize = 4;
/// The weights that are read in order, whichever way a step goes through them.
const CHUNK: usize = 1 << 14;

/// The weights of one layer in one direction, under torch's names.
#[derive(Clone, Copy)]
pub(crate) struct CellWeights<'a> {
    pub weight_ih: &'a Tensor,
    pub weight_hh: &'a Tensor,
    pub bias_ih: Option<&'a Tensor>,
    pub bias_hh: Option<&'a Tensor>,
    /// An LSTM's projection.
    pub weight_hr: Option<&'a Tensor>,
}

/// The features of a sequence's hidden state, and of its memory. Only a projection makes them differ. Neither is zero.
#[derive(Clone, Copy)]
pub(super) struct StateSizes {
    pub hidden: usize,
    pub memory: usize,
}

pub(super) struct Layer<'a> {
    pub cell: Cell,
    pub weights: CellWeights<'a>,
    pub sizes: StateSizes,
}

impl Layer<'_> {
    /// Checks the weights against the state, and against an input of `features`.
    pub fn check(&self, features: usize) -> Result<()> {
        let (CellWeights { weight_ih, weight_hh, bias_ih, bias_hh, weight_hr }, sizes) = (self.weights, self.sizes);
        let rows = sizes.memory.saturating_mul(self.cell.gates());
        let shapes: [(_, _, &[usize]); 5] = [
            ("weight_ih", Some(weight_ih), &[rows, features]),
            ("weight_hh", Some(weight_hh), &[rows, sizes.hidden]),
            ("bias_ih", bias_ih, &[rows]),
            ("bias_hh", bias_hh, &[rows]),
            ("weight_hr", weight_hr, &[sizes.hidden, sizes.memory]),
        ];
        for (name, tensor, expected) in shapes {
            if let Some(found) = tensor.map(Tensor::shape).filter(|found| found != expected) {
                let given = format!("for {features} input features and a hidden size of {}", sizes.memory);
                let error = err!(Value, "{given}, {name} must have shape {expected:?}, not {found:?}");
                return Err(error.with_values(expected, &found[..]));
            }
        }
        Ok(())
    }

    /// Does all that needs no state: it projects the matrix `input`, and checks and converts the other weights.
    pub fn start<'a, T: Real>(
        &self,
        input: &Tensor,
        steps: usize,
        states: [&'a mut [T]; 2],
    ) -> Result<Recurrence<'a, T>> {
        let CellWeights { weight_ih, weight_hh, bias_ih, bias_hh, weight_hr } = self.weights;
        let is_float = |weight: &Tensor| weight.dtype().is_float() || weight.dtype() == DType::Quantized;
        let prepare = |weight: &Tensor| -> Result<Tensor> {
            let value = dense_or_quantized(weight)?;
            Ok(if is_float(weight) && steps >= STEPS_TO_WIDEN {
                value.cast(T::KIND)?.contiguous()?.into()
            } else {
                value.into()
            })
        };
        Ok(Recurrence {
            cell: self.cell,
            sizes: self.sizes,
            weight_hh: prepare(weight_hh)?,
            bias_hh: bias_hh.map(prepare).transpose()?,
            weight_hr: weight_hr.map(prepare).transpose()?,
            is_widened: steps >= STEPS_TO_WIDEN && [Some(weight_hh), bias_hh].into_iter().flatten().all(is_float),
            goes_backwards: false,
            from_inputs: linear(input, weight_ih, bias_ih)?,
            states,
        })
    }
}

/// A layer on its way through a sequence. Any thread can advance it.
pub(super) struct Recurrence<'a, T> {
    cell: Cell,
    sizes: StateSizes,
    weight_hh: Tensor,
    bias_hh: Option<Tensor>,
    weight_hr: Option<Tensor>,
    /// Whether those are row-major and hold `T`.
    is_widened: bool,
    goes_backwards: bool,
    from_inputs: Array,
    /// The hidden state and the memory of each sequence.
    states: [&'a mut [T]; 2],
}

impl<T: Real> Recurrence<'_, T> {
    /// The projections of the first `count` hidden states.
    ///
    /// A thread that is `alone` reads the weights forwards and backwards in turn. If they are a little too many for its
    /// cache, most are then still there.
    fn projected(&mut self, count: usize, is_alone: bool) -> Result<Array> {
        let (hidden, width) = (&self.states[0][..count * self.sizes.hidden], self.cell.gates() * self.sizes.memory);
        if !(is_alone && count == 1 && self.is_widened && T::KIND == DType::F32) {
            return linear(
                &array_of(hidden, &[count, self.sizes.hidden])?.into(),
                &self.weight_hh,
                self.bias_hh.as_ref(),
            );
        }
        self.goes_backwards ^= true;
        let (weights, rows) = (dense(&self.weight_hh)?, CHUNK.div_ceil(hidden.len()).next_multiple_of(16));
        Array::compute(&[1, width], |output: &mut [f32]| {
            let mut chunks = slice_of::<f32>(&weights).chunks(rows * hidden.len()).zip(output.chunks_mut(rows));
            while let Some((weights, output)) = if self.goes_backwards { chunks.next_back() } else { chunks.next() } {
                dots(cast_slice(hidden), &Matrix::row_major(weights, [output.len(), hidden.len()]), output);
            }
            if let Some(bias) = &self.bias_hh {
                add_slice(output, slice_of(&dense(bias)?));
            }
            Ok(())
        })
    }

    /// Takes the step that has `rows` of the input, and writes the hidden states to those of `output`.
    ///
    /// A step of `n` rows advances the first `n` sequences, and leaves the others alone.
    pub fn step(&mut self, rows: Range<usize>, is_alone: bool, output: &mut Tile<'_, T>) -> Result<()> {
        let from_hidden = self.projected(rows.len(), is_alone)?;
        let Self { cell, sizes, states: [hidden, memory], .. } = self;
        let (width, hidden) = (cell.gates() * sizes.memory, &mut hidden[..rows.len() * sizes.hidden]);
        let from_inputs = &slice_of::<T>(&self.from_inputs)[rows.start * width..rows.end * width];
        let mut next = Array::compute(&[rows.len(), sizes.memory], |next: &mut [T]| {
            let projections = from_inputs.chunks(width).zip(slice_of::<T>(&from_hidden).chunks(width));
            let tasks = projections.zip(memory.chunks_mut(sizes.memory).zip(next.chunks_mut(sizes.memory)));
            let cost = from_inputs.len().saturating_mul(ELEMENT_COST);
            parallel::compute(tasks, cost, |gates: &mut Scratch, (projections, (memory, next))| {
                cell.step(projections.into(), gates.slice(width)?, memory, next);
                Ok(())
            })
        })?;
        if let Some(weight_hr) = &self.weight_hr {
            next = linear(&next.into(), weight_hr, None)?;
        }
        hidden.copy_from_slice(slice_of(&next));
        rows.zip(hidden.chunks(sizes.hidden)).for_each(|(row, state)| output.line(row).copy_from_slice(state));
        Ok(())
    }
}

/// A copy of `elements`, which are as many as `shape` has.
pub(super) fn array_of<T: Real>(elements: &[T], shape: &[usize]) -> Result<Array> {
    Array::compute(shape, |copy| {
        copy.copy_from_slice(elements);
        Ok(())
    })
}

//! Checks a stack of recurrent layers, and runs it on sequences of one length or packed ones.

use std::ops::Range;

use super::cell::Cell;
use super::layer::{CellWeights, Layer, Recurrence, StateSizes, array_of};
use crate::error::{Result, bail, err};
use crate::ops::elementwise::internal::{check_probability, dropout};
use crate::ops::kernel::{Real, compute_dtype, dense, dense_floats, slice_of, volume, with_real};
use crate::ops::matmul::{Tile, tiles};
use crate::parallel;
use crate::tensor::{Array, DType, Tensor, reserved};

/// From this many multiply-adds on, a step keeps many threads busy.
const SHARED_STEP_COST: usize = 1 << 23;
/// The multiply-adds between two looks for an interrupt.
const ROUND_COST: usize = 1 << 29;

/// How the input holds its sequences.
pub(crate) enum Sequences<'a> {
    /// `[length, batch, features]`, or with `batch_first` the first two swapped.
    Padded { batch_first: bool },
    /// `[rows, features]`, a step after the other. A step has a row for each sequence that is long enough.
    Packed { batch_sizes: &'a Tensor },
}

pub(crate) struct Stack<'a> {
    pub cell: Cell,
    /// For each layer and direction: both weights, then any biases, then any projection.
    pub params: &'a [Tensor],
    pub has_biases: bool,
    pub layers: usize,
    pub bidirectional: bool,
    /// The probability of dropping an element between two layers.
    pub dropout: f64,
}

/// The last layer's output at each step, and then each of the final states.
///
/// The `states` are the hidden one and for an LSTM the cell's, each `[layers * directions, batch, features]`.
pub(crate) fn recurrent(
    input: &Tensor,
    sequences: &Sequences<'_>,
    states: &[Tensor],
    stack: &Stack<'_>,
) -> Result<Vec<Array>> {
    check_probability(stack.dropout)?;
    let mut input = dense_floats(input)?;
    let steps = match *sequences {
        Sequences::Padded { .. } if input.shape().len() != 3 => {
            bail!(Value, "it takes 3 dimensions, not shape {:?}", input.shape())
        }
        Sequences::Padded { batch_first } => {
            input = if batch_first { input.permuted(&[1, 0, 2])? } else { input };
            step_rows(std::iter::repeat_n(input.shape()[1], input.shape()[0]))?
        }
        Sequences::Packed { batch_sizes } => packed_steps(input.shape(), batch_sizes)?,
    };
    let Some(batch) = steps.first().map(Range::len) else { bail!(Value, "a sequence needs at least one step") };
    let directions = 1 + usize::from(stack.bidirectional);
    let (states, sizes) = check_states(stack.cell, states, &[stack.layers.saturating_mul(directions), batch])?;
    let layers = stack.layers(sizes, directions)?;
    let mut results = Run { layers: &layers, directions, dropout: stack.dropout, steps: &steps }.on(&input, &states)?;
    if let Sequences::Padded { batch_first: true } = sequences {
        results[0] = results[0].permuted(&[1, 0, 2])?;
    }
    Ok(results)
}

/// The states after one step on `[batch, features]`. Each state is `[batch, hidden_size]`.
pub(crate) fn recurrent_cell(
    cell: Cell,
    input: &Tensor,
    states: &[Tensor],
    weights: CellWeights<'_>,
) -> Result<Vec<Array>> {
    let input = dense_floats(input)?;
    let &[batch, _] = input.shape() else { bail!(Value, "it takes 2 dimensions, not shape {:?}", input.shape()) };
    let (states, sizes) = check_states(cell, states, &[batch])?;
    if sizes.hidden != sizes.memory {
        bail!(Value, "the hidden state has {} features, but the cell state has {}", sizes.hidden, sizes.memory);
    }
    let (layers, steps) = ([Layer { cell, weights, sizes }], step_rows([batch].into_iter())?);
    Ok(Run { layers: &layers, directions: 1, dropout: 0.0, steps: &steps }.on(&input, &states)?.split_off(1))
}

/// The rows of each step, given how many each has.
fn step_rows(counts: impl ExactSizeIterator<Item = usize>) -> Result<Vec<Range<usize>>> {
    let mut steps: Vec<Range<usize>> = reserved(counts.len())?;
    for count in counts {
        let start = steps.last().map_or(0, |rows| rows.end);
        steps.push(start..start.saturating_add(count));
    }
    Ok(steps)
}

fn packed_steps(shape: &[usize], batch_sizes: &Tensor) -> Result<Vec<Range<usize>>> {
    if batch_sizes.dtype() != DType::I64 || batch_sizes.shape().len() != 1 {
        bail!(
            Type,
            "batch_sizes must be a vector of int64, not {} of shape {:?}",
            batch_sizes.dtype(),
            batch_sizes.shape()
        );
    }
    let batch_sizes = dense(batch_sizes)?.contiguous()?;
    let counts = slice_of::<i64>(&batch_sizes);
    if !counts.is_sorted_by(|earlier, later| earlier >= later) || counts.last().is_some_and(|&last| last < 1) {
        bail!(Value, "batch_sizes must be positive, and must not increase");
    }
    let steps = step_rows(counts.iter().map(|&count| count as usize))?;
    let rows = steps.last().map_or(0, |rows| rows.end);
    if shape.len() != 2 || shape[0] != rows {
        bail!(Value, "batch_sizes add up to {rows}, so the data must be a matrix of that many rows, not {shape:?}");
    }
    Ok(steps)
}

/// Checks that each state has the dimensions `outer`, and then some features.
fn check_states(cell: Cell, states: &[Tensor], outer: &[usize]) -> Result<(Vec<Array>, StateSizes)> {
    if states.len() != 1 + usize::from(cell == Cell::Lstm) {
        bail!(Value, "hx must hold a hidden state and a cell state, not {} tensors", states.len());
    }
    let states = states.iter().map(dense_floats).collect::<Result<Vec<_>>>()?;
    let features = |state: &Array| match state.shape().split_last() {
        Some((&features, found)) if found == outer && features > 0 => Ok(features),
        _ => Err(err!(Value, "a state must have shape {outer:?} and then its features, not {:?}", state.shape())),
    };
    let sizes = StateSizes { hidden: features(&states[0])?, memory: features(&states[states.len() - 1])? };
    Ok((states, sizes))
}

impl Stack<'_> {
    /// Each layer in each direction. As in torch, states of different sizes mean that there are projections.
    fn layers(&self, sizes: StateSizes, directions: usize) -> Result<Vec<Layer<'_>>> {
        let projects = sizes.hidden != sizes.memory;
        let each = 2 + 2 * usize::from(self.has_biases) + usize::from(projects);
        let (expected, found) = (self.layers.saturating_mul(directions * each), self.params.len());
        if found != expected || found == 0 {
            bail!(
                Value,
                "num_layers={} with these options and states needs {expected} params, not {found}",
                self.layers
            );
        }
        let layers = self.params.chunks(each).map(|params| {
            let weights = CellWeights {
                weight_ih: &params[0],
                weight_hh: &params[1],
                bias_ih: params.get(2).filter(|_| self.has_biases),
                bias_hh: params.get(3).filter(|_| self.has_biases),
                weight_hr: params.last().filter(|_| projects),
            };
            Layer { cell: self.cell, weights, sizes }
        });
        Ok(layers.collect())
    }
}

struct Run<'a> {
    /// Each layer's forward direction, followed by its backward one if there are two.
    layers: &'a [Layer<'a>],
    directions: usize,
    dropout: f64,
    steps: &'a [Range<usize>],
}

impl Run<'_> {
    /// The output and the final states, in the dtype of `input`, whose leading dimensions hold the rows of the steps.
    fn on(&self, input: &Array, states: &[Array]) -> Result<Vec<Array>> {
        let (outer, features) = input.shape().split_at(input.shape().len() - 1);
        let outputs = self.layers[0].sizes.hidden.saturating_mul(self.directions);
        for (number, layer) in self.layers.iter().enumerate() {
            layer.check(if number < self.directions { features[0] } else { outputs })?;
        }
        let wide = input.clone().cast(compute_dtype(input.dtype()))?;
        let results = with_real!(input.dtype(), T => self.compute::<T>(wide, states, &[outer, &[outputs]].concat()))?;
        results.into_iter().map(|result| result.cast(input.dtype())).collect()
    }

    fn compute<T: Real>(&self, mut sequence: Array, states: &[Array], shape: &[usize]) -> Result<Vec<Array>> {
        let copy = |state: &Array| state.copy_as(T::KIND).map(|state| slice_of::<T>(&state).to_vec());
        let (mut hidden, mut memory) = (copy(&states[0])?, copy(&states[states.len() - 1])?);
        let (batch, sizes) = (self.steps[0].len(), self.layers[0].sizes);
        for (depth, layers) in self.layers.chunks(self.directions).enumerate() {
            if depth > 0 && self.dropout > 0.0 {
                sequence = dropout(&sequence.into(), self.dropout)?;
            }
            let input = Tensor::from(sequence);
            sequence = Array::compute(shape, |output: &mut [T]| {
                let own = |states, features: usize| {
                    <[T]>::chunks_mut(states, (batch * features).max(1)).skip(depth * self.directions)
                };
                let states = own(&mut hidden, sizes.hidden).zip(own(&mut memory, sizes.memory));
                let started = layers
                    .iter()
                    .zip(states)
                    .map(|(layer, states)| layer.start(&input, self.steps.len(), states.into()));
                let shape = [output.len() / self.directions / sizes.hidden, self.directions * sizes.hidden];
                let outputs = tiles(output, shape, [shape[0], sizes.hidden]);
                self.advance(
                    started.zip(outputs).map(|(started, output)| Ok((started?, output))).collect::<Result<_>>()?,
                )
            })?;
        }
        let finals = states.iter().zip([hidden, memory]).map(|(state, elements)| array_of(&elements, state.shape()));
        [Ok(sequence)].into_iter().chain(finals).collect()
    }

    /// Takes each direction through all steps. Steps that are too small to share get a thread for each direction.
    fn advance<T: Real>(&self, mut directions: Vec<(Recurrence<'_, T>, Tile<'_, T>)>) -> Result<()> {
        let (Layer { cell, sizes, .. }, count) = (&self.layers[0], self.steps.len());
        let cost = volume(&[self.steps[0].len() + 12, cell.gates(), sizes.memory, sizes.hidden]);
        let is_apart = cost < SHARED_STEP_COST || parallel::num_threads() <= directions.len();
        let is_alone = is_apart && directions.len() > 1 || parallel::threads_for(cost) == 1;
        let round = ROUND_COST.div_ceil(cost);
        for first in (0..count).step_by(round) {
            let tasks = directions.iter_mut().enumerate();
            let total = if is_apart { cost.saturating_mul(round.min(count - first)) } else { 0 };
            parallel::compute(tasks, total, |(): &mut (), (direction, (recurrence, output))| {
                (first..count.min(first + round)).try_for_each(|step| {
                    recurrence.step(
                        self.steps[if direction == 0 { step } else { count - 1 - step }].clone(),
                        is_alone,
                        output,
                    )
                })
            })?;
            parallel::poll_interrupt()?;
        }
        Ok(())
    }
}

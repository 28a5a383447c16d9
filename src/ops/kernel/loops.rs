//! The loops that feed kernels. They turn arrays of any dtype and strides into slices, on several threads.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::compute_type::{Real, vectorized};
use super::shapes::{broadcast, volume};
use crate::error::Result;
use crate::parallel;
use crate::tensor::{Array, DType, Number, Scratch, cast};

/// The elements of one task, and of one call of a kernel, whose slices stay in the L1 cache.
pub(crate) const TASK_LEN: usize = 1 << 14;
const BLOCK_LEN: usize = 1 << 11;
/// What an element of a pass over memory costs, in multiply-adds.
pub(crate) const ELEMENT_COST: usize = 16;
/// The independent accumulators of a fold, enough to fill the vector registers of a loop.
const ACCUMULATORS: usize = 16;

/// Reads part of an array as a slice: in place where it can, and otherwise through a buffer of its own.
#[derive(Default)]
pub(crate) struct SliceReader {
    slice: Scratch,
    gathered: Scratch,
}

impl SliceReader {
    /// The elements at `range` in row-major order.
    pub fn read<'a, T: Number>(&'a mut self, array: &'a Array, range: Range<usize>) -> Result<&'a [T]> {
        if range.is_empty() { Ok(&[]) } else { self.bytes(array, T::KIND, range).map(cast_slice) }
    }

    /// [`Self::read`] for a range within one row, which is in place if that row is contiguous.
    pub fn read_row<'a, T: Number>(&'a mut self, array: &'a Array, range: Range<usize>) -> Result<&'a [T]> {
        match array.elements() {
            Some(all) if array.geometry().strides.last() == Some(&1) && !range.is_empty() => {
                Ok(all.slice(array.geometry().position(range.start) as usize, range.len()))
            }
            _ => self.read(array, range),
        }
    }

    fn bytes<'a>(&'a mut self, array: &'a Array, dtype: DType, range: Range<usize>) -> Result<&'a [u8]> {
        match array.contiguous_bytes() {
            Some(bytes) if array.dtype() == dtype => Ok(&bytes[range.start * dtype.size()..range.end * dtype.size()]),
            _ => self.copy(array, dtype, range),
        }
    }

    /// A copy of the elements at `range`, which is not empty.
    pub fn copy(&mut self, array: &Array, dtype: DType, range: Range<usize>) -> Result<&[u8]> {
        let slice = self.slice.slice(range.len().saturating_mul(dtype.size()))?;
        array.read_run(range.start, dtype, slice, self.gathered.allocation())?;
        Ok(slice)
    }
}

/// The elements of a row-major array of `T`.
pub(crate) fn slice_of<T: Number>(array: &Array) -> &[T] {
    assert!(array.dtype() == T::KIND);
    cast_slice(array.contiguous_bytes().unwrap_or_else(|| unreachable!("it was made row-major")))
}

type Kernel<'a> = dyn Fn([&[u8]; 3], &mut [u8]) + Sync + 'a;

/// Broadcasts up to three `inputs`, and calls `kernel` on slices of them, each read as the dtype that it is paired
/// with. The kernel writes elements of `computed`, which are then cast to `dtype`.
fn elementwise(inputs: &[(&Array, DType)], computed: DType, dtype: DType, kernel: &Kernel<'_>) -> Result<Array> {
    let shape = broadcast(&inputs.iter().map(|(input, _)| input.shape()).collect::<Vec<_>>())?;
    let count = volume(&shape);
    let expand = |&(input, read_as): &(&Array, DType)| {
        let is_repeated = input.numel() < count / 2 && input.numel() <= TASK_LEN;
        Ok((if is_repeated { input.clone().cast(read_as)? } else { input.clone() }.broadcast(&shape)?, read_as))
    };
    let inputs = inputs.iter().map(expand).collect::<Result<Vec<_>>>()?;
    Array::compute_bytes(dtype, &shape, |output| {
        let tasks = output.chunks_mut(TASK_LEN * dtype.size()).enumerate();
        let cost = count.saturating_mul(ELEMENT_COST);
        parallel::compute(tasks, cost, |(readers, wide): &mut ([SliceReader; 3], Scratch), (task, output)| {
            for (block, output) in output.chunks_mut(BLOCK_LEN * dtype.size()).enumerate() {
                let (first, len) = (task * TASK_LEN + block * BLOCK_LEN, output.len() / dtype.size());
                let mut slices: [&[u8]; 3] = Default::default();
                for ((slice, reader), (input, read_as)) in slices.iter_mut().zip(readers.iter_mut()).zip(&inputs) {
                    *slice = reader.bytes(input, *read_as, first..first + len)?;
                }
                if computed == dtype {
                    kernel(slices, output);
                } else {
                    let wide = wide.slice(len * computed.size())?;
                    kernel(slices, wide);
                    cast(wide, computed, output, dtype);
                }
            }
            Ok(())
        })
    })
}

/// `function` of each element, as `dtype`.
pub(crate) fn map<T: Number, O: Number>(
    input: &Array,
    dtype: DType,
    function: impl Fn(T) -> O + Sync,
) -> Result<Array> {
    elementwise(&[(input, T::KIND)], O::KIND, dtype, &|[slice, ..], output| {
        map_slice(cast_slice(slice), cast_slice_mut(output), &function);
    })
}

/// `function` of each pair of elements, as `dtype`.
pub(crate) fn zip<T: Number, O: Number>(
    [left, right]: [&Array; 2],
    dtype: DType,
    function: impl Fn(T, T) -> O + Sync,
) -> Result<Array> {
    elementwise(&[(left, T::KIND), (right, T::KIND)], O::KIND, dtype, &|[left, right, _], output| {
        zip_slices(cast_slice(left), cast_slice(right), cast_slice_mut(output), &function);
    })
}

/// `function` of each three elements, as `dtype`.
pub(crate) fn zip3<A: Number, T: Number>(
    [first, left, right]: [&Array; 3],
    dtype: DType,
    function: impl Fn(A, T, T) -> T + Sync,
) -> Result<Array> {
    elementwise(&[(first, A::KIND), (left, T::KIND), (right, T::KIND)], T::KIND, dtype, &|slices, output| {
        zip3_slices(
            cast_slice(slices[0]),
            cast_slice(slices[1]),
            cast_slice(slices[2]),
            cast_slice_mut(output),
            &function,
        );
    })
}

/// An array of `shape`, computed row by row: each `len` elements of `input` give `output_len` of the result. The
/// kernel is called as `kernel(scratch, row_index, input_row, output_row)`.
pub(crate) fn map_rows<T: Number, O: Number>(
    input: &Array,
    len: usize,
    (shape, output_len): (&[usize], usize),
    kernel: impl Fn(&mut Scratch, usize, &[T], &mut [O]) -> Result<()> + Sync,
) -> Result<Array> {
    // Strided rows are gathered fastest eight at a time.
    let least = if input.geometry().is_contiguous() || len > 4 * TASK_LEN { 1 } else { 8 };
    let rows = (TASK_LEN / len.max(output_len).max(1)).max(least);
    Array::compute(shape, |output: &mut [O]| {
        let cost = input.numel().saturating_mul(ELEMENT_COST);
        let tasks = output.chunks_mut(rows * output_len).enumerate();
        parallel::compute(tasks, cost, |(reader, scratch): &mut (SliceReader, Scratch), (task, output)| {
            let first = task * rows;
            let band = reader.read(input, first * len..(first + output.len() / output_len) * len)?;
            let mut outputs = output.chunks_mut(output_len).enumerate();
            outputs.try_for_each(|(row, output)| kernel(scratch, first + row, &band[row * len..][..len], output))
        })
    })
}

vectorized! {
    pub(crate) fn map_slice<T: Copy, O>(slice: &[T], output: &mut [O], function: &impl Fn(T) -> O) {
        for (output, &element) in output.iter_mut().zip(slice) {
            *output = function(element);
        }
    }

    pub(crate) fn zip_slices<T: Copy, O>(left: &[T], right: &[T], output: &mut [O], function: &impl Fn(T, T) -> O) {
        for (output, (&left, &right)) in output.iter_mut().zip(left.iter().zip(right)) {
            *output = function(left, right);
        }
    }

    pub(crate) fn zip3_slices<A: Copy, T: Copy>(
        first: &[A], left: &[T], right: &[T], output: &mut [T], function: &impl Fn(A, T, T) -> T,
    ) {
        for ((output, &first), (&left, &right)) in output.iter_mut().zip(first).zip(left.iter().zip(right)) {
            *output = function(first, left, right);
        }
    }

    /// Replaces each element by `function` of it.
    pub(crate) fn update_slice<T: Copy>(slice: &mut [T], function: &impl Fn(T) -> T) {
        for element in slice {
            *element = function(*element);
        }
    }

    /// Replaces each element by `function` of it and its partner in `other`.
    pub(crate) fn update_slice_with<T: Copy, A: Copy>(slice: &mut [T], other: &[A], function: &impl Fn(T, A) -> T) {
        for (element, &other) in slice.iter_mut().zip(other) {
            *element = function(*element, other);
        }
    }

    /// Combines the `term` of each element, in no fixed order. Combining `start` with a term any number of times
    /// must not change the result.
    pub(crate) fn fold_slice<T: Copy>(
        slice: &[T], start: T, term: &impl Fn(T) -> T, combine: &impl Fn(T, T) -> T,
    ) -> T {
        let mut accumulators = [start; ACCUMULATORS];
        let (groups, rest) = slice.as_chunks::<ACCUMULATORS>();
        for group in groups {
            for (accumulator, &element) in accumulators.iter_mut().zip(group) {
                *accumulator = combine(*accumulator, term(element));
            }
        }
        let total = if groups.is_empty() { start } else { combine_accumulators(&accumulators, combine) };
        rest.iter().fold(total, |total, &element| combine(total, term(element)))
    }
}

/// Combines the accumulators of a loop pairwise. Inlined, it would lead the compiler to give that loop narrow vectors.
#[inline(never)]
fn combine_accumulators<T: Copy, const N: usize>(accumulators: &[T; N], combine: &impl Fn(T, T) -> T) -> T {
    let (mut accumulators, mut len) = (*accumulators, N);
    while len > 1 {
        len /= 2;
        for accumulator in 0..len {
            accumulators[accumulator] = combine(accumulators[accumulator], accumulators[accumulator + len]);
        }
    }
    accumulators[0]
}

/// Adds each element of `other`, such as a bias, to its partner in `slice`.
#[inline]
pub(crate) fn add_slice<T: Real>(slice: &mut [T], other: &[T]) {
    update_slice_with(slice, other, &|x, other| x + other);
}

/// The sum of the `term` of each element. Its error does not grow with the length.
pub(crate) fn sum_of<T: Real>(slice: &[T], term: impl Fn(T) -> T) -> f64 {
    slice.chunks(BLOCK_LEN).fold(0.0, |sum, block| sum + fold_slice(block, T::zero(), &term, &|a, b| a + b).as_f64())
}

/// The mean, and the sum of the squared distances from it.
pub(crate) fn moments<T: Real>(slice: &[T]) -> (T, f64) {
    // Measuring from one of the elements makes the mean of equal ones exact, where a norm would blow any error up.
    let pivot = slice.first().copied().filter(|first| first.is_finite()).unwrap_or(T::zero());
    let mean = T::of(pivot.as_f64() + sum_of(slice, move |x| x - pivot) / slice.len() as f64);
    (mean, sum_of(slice, move |x| (x - mean) * (x - mean)))
}

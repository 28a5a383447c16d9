//! Parts of recipes, which are taken as near to the files as can be, so that the rest is never read.

use std::ops::Range;
use std::sync::Arc;

use super::TensorSnapshot;
use super::lazy::{Lazy, Origin, Step, Stored};
use crate::Result;
use crate::io::CHUNK;
use crate::tensor::{DType, Geometry, Shape, Subscript, kept_lines};

/// The bytes of a large tensor that are in memory at a time while it is copied or examined.
pub(super) const BLOCK: usize = 16 << 20;
/// The same for one whose rows lie across the file's, so that each block passes over all of it.
const CROSSWISE_BLOCK: usize = 64 << 20;

impl TensorSnapshot {
    /// Lazily what `tensor[subscripts]` is in Python. Making it reads only those elements, and the checked chunks
    /// that they lie in. A quantized or a compressed tensor is read whole, and the first gives `f32`.
    pub fn slice(&self, subscripts: &[Subscript]) -> Result<Self> {
        let mut slice = self.with_lazy(self.lazy_handle().slice(subscripts))?;
        slice.id = None;
        Ok(slice)
    }
}

impl Lazy {
    fn slice(self: &Arc<Self>, subscripts: &[Subscript]) -> Result<Arc<Self>> {
        self.encoding.dtype()?;
        let (lines, result) = kept_lines(subscripts, &self.shape)?;
        let shape: Shape = lines.iter().map(Geometry::numel).collect();
        let is_reversed = |line: &Geometry| line.strides[0] < 0 && line.numel() > 1;
        let forwards = |line: &Geometry| (line.span().unwrap_or_default().start as usize, line.strides[0].abs());
        let mut part = self.plain()?.cut(&lines.iter().map(forwards).collect::<Vec<_>>(), &shape, true)?;
        if lines.iter().any(is_reversed) {
            let turn = |line: &Geometry| if is_reversed(line) { (line.numel() - 1, -1) } else { (0, 1) };
            part = part.rearranged(Step::Cut(lines.iter().map(turn).collect()), shape.clone())?;
        }
        if result == shape { Ok(part) } else { part.rearranged(Step::Reshape, result) }
    }

    /// The part of `shape` that `cuts` give, none of which runs backwards.
    fn cut(self: &Arc<Self>, cuts: &[(usize, isize)], shape: &[usize], is_slice: bool) -> Result<Arc<Self>> {
        let over = |step: &Step, inputs| Ok(Self::derived(step.clone(), inputs, self.encoding.clone(), shape.into()));
        match &self.origin {
            _ if *shape == *self.shape => Ok(self.clone()),
            Origin::Stored(stored) => Ok(self.through(stored, self.window(stored).cut(cuts, shape), is_slice)),
            Origin::Derived(Step::Cast, inputs) if inputs[0].dtype() != Some(DType::Quantized) => {
                over(&Step::Cast, vec![inputs[0].cut(cuts, shape, is_slice)?])
            }
            Origin::Derived(step @ Step::Transpose(first, second), inputs) => {
                let (mut cuts, mut turned) = (cuts.to_vec(), shape.to_vec());
                cuts.swap(*first, *second);
                turned.swap(*first, *second);
                over(step, vec![inputs[0].cut(&cuts, &turned, is_slice)?])
            }
            Origin::Derived(Step::Cut(earlier), inputs) if earlier.iter().all(|(_, step)| *step > 0) => {
                let both = |(&(first, stride), &(start, step)): (&(usize, isize), &(usize, isize))| {
                    (first + start * stride as usize, stride.saturating_mul(step))
                };
                inputs[0].cut(&earlier.iter().zip(cuts).map(both).collect::<Vec<_>>(), shape, is_slice)
            }
            Origin::Derived(step @ Step::Concat(dim), inputs) => {
                let (start, stride) = (cuts[*dim].0, cuts[*dim].1 as usize);
                let count_before = |position: usize| position.saturating_sub(start).div_ceil(stride).min(shape[*dim]);
                let (mut parts, mut end) = (Vec::new(), 0);
                for input in inputs {
                    let (first, (mut cuts, mut shape)) = (end, (cuts.to_vec(), shape.to_vec()));
                    end += input.shape[*dim];
                    shape[*dim] = count_before(end) - count_before(first);
                    if shape[*dim] > 0 || (parts.is_empty() && end == self.shape[*dim]) {
                        cuts[*dim].0 = (start + count_before(first) * stride).saturating_sub(first);
                        parts.push(input.cut(&cuts, &shape, is_slice)?);
                    }
                }
                if parts.len() == 1 { Ok(parts.swap_remove(0)) } else { over(step, parts) }
            }
            _ => self.rearranged(Step::Cut(cuts.into()), shape.into()),
        }
    }

    fn window(&self, stored: &Stored) -> Geometry {
        stored.window.as_deref().cloned().unwrap_or_else(|| Geometry::contiguous(&self.shape))
    }

    /// Other elements of what `stored` shows.
    fn through(&self, stored: &Stored, window: Geometry, is_slice: bool) -> Arc<Self> {
        let mut stored = stored.clone();
        stored.policy.is_slice |= is_slice;
        let window = if window.numel() == 0 { Geometry::contiguous(&window.shape) } else { window };
        let shape = window.shape.clone();
        stored.window = Some(Box::new(window));
        Self::new(self.encoding.clone(), shape, Origin::Stored(stored))
    }

    /// The bytes of it that are worth making at a time, if a part takes no more than its share to make.
    fn block_len(&self) -> Option<usize> {
        match &self.origin {
            _ if self.dtype().is_none_or(|dtype| dtype == DType::Quantized) => None,
            Origin::Stored(stored) if !self.window(stored).is_contiguous() => Some(CROSSWISE_BLOCK),
            Origin::Stored(_) | Origin::Held(..) => Some(BLOCK),
            Origin::Derived(Step::Transpose(..), inputs) => inputs[0].block_len().and(Some(CROSSWISE_BLOCK)),
            Origin::Derived(Step::Cut(cuts), _) if cuts.iter().any(|(_, step)| *step < 0) => None,
            Origin::Derived(Step::Cast | Step::Cut(_) | Step::Concat(_), inputs) => {
                inputs.iter().try_fold(BLOCK, |len, input| Some(len.max(input.block_len()?)))
            }
            _ => None,
        }
    }

    fn covering(self: &Arc<Self>, elements: Range<usize>) -> Result<(Arc<Self>, Range<usize>)> {
        let (dim, len) = (self.shape.iter().position(|&extent| extent > 1), elements.len());
        let Some(dim) = dim.filter(|_| len < self.shape.iter().product()) else { return Ok((self.clone(), elements)) };
        if let Origin::Stored(stored) = &self.origin
            && self.window(stored).is_contiguous()
        {
            let offset = self.window(stored).offset + elements.start as isize;
            return Ok((self.through(stored, Geometry { offset, ..Geometry::contiguous(&[len]) }, false), 0..len));
        }
        let row = self.shape[dim + 1..].iter().product::<usize>();
        let rows = |elements: Range<usize>| {
            let (first, mut shape, mut cuts) =
                (elements.start / row, self.shape.clone(), vec![(0, 1); self.shape.len()]);
            (cuts[dim].0, shape[dim]) = (first, elements.end.div_ceil(row) - first);
            self.cut(&cuts, &shape, false).map(|part| (part, elements.start - first * row..elements.end - first * row))
        };
        if row <= len {
            return rows(elements);
        }
        // They lie in one long row, or at the end of one and the start of the next.
        let within_a_row = |elements| rows(elements).and_then(|(part, elements)| part.covering(elements));
        let middle = (elements.start / row + 1) * row;
        if elements.end <= middle {
            return within_a_row(elements);
        }
        let flat = |elements| {
            let (part, at) = within_a_row(elements)?;
            part.reshape(&[-1])?.rearranged(Step::Cut([(at.start, 1)].into()), [at.len()][..].into())
        };
        Ok((Self::concat(&[&flat(elements.start..middle)?, &flat(middle..elements.end)?], 0)?, 0..len))
    }

    /// How many elements to make at a time, or all. Any fewer are a multiple of [`CHUNK`].
    pub(super) fn block_size(&self) -> usize {
        const { assert!((BLOCK / 16).is_multiple_of(CHUNK)) };
        let count = self.shape.iter().product::<usize>().max(1);
        self.block_len().zip(self.dtype()).map_or(count, |(len, dtype)| count.min(len / dtype.size()))
    }
}

impl TensorSnapshot {
    /// A part that holds `elements` in row-major order and not many more, and where those are in it.
    pub(super) fn covering(&self, elements: Range<usize>) -> Result<(Self, Range<usize>)> {
        let (part, elements) =
            self.lazy_handle().covering(elements).map_err(|error| error.about_tensor(self.full_path()))?;
        Ok((self.with_lazy(Ok(part))?, elements))
    }
}

//! Reading a large tensor a block at a time, for callers that only pass it on: a save, a comparison, statistics.

use alloc::sync::Arc;
use core::ops::Range;

use super::budget::{BLOCK, BUDGET};
use crate::Result;
use crate::io::CHUNK;
use crate::store::TensorSnapshot;
use crate::store::snapshot::{LazyTensor, Origin, Step};
use crate::tensor::{DType, Geometry};

impl LazyTensor {
    /// The bytes of it to read at a time, or `None` if a part costs as much as the whole.
    ///
    /// Where rows cut across the stored ones, each block passes over the whole tensor, so blocks are as large as can be.
    fn block_len(&self) -> Option<usize> {
        match &self.origin {
            _ if self.dtype().is_none_or(|dtype| dtype == DType::Quantized) => None,
            Origin::Stored(stored) if !self.window(stored).is_contiguous() => Some(BUDGET),
            Origin::Stored(_) | Origin::Held(..) => Some(BLOCK),
            Origin::Derived(Step::Transpose(..), inputs) => inputs[0].block_len().and(Some(BUDGET)),
            Origin::Derived(Step::Cast, inputs) if inputs[0].is_stored_ggml() => Some(BLOCK),
            Origin::Derived(Step::Cut(cuts), _) if cuts.iter().any(|(_, step)| *step < 0) => None,
            Origin::Derived(Step::Cast | Step::Cut(_) | Step::Concat(_), inputs) => {
                inputs.iter().try_fold(BLOCK, |len, input| Some(len.max(input.block_len()?)))
            }
            Origin::Derived(Step::Reshape | Step::View(_) | Step::Decode(_) | Step::Quantize | Step::Make(_), _)
            | Origin::Deferred(_) => None,
        }
    }

    fn is_stored_ggml(&self) -> bool {
        matches!(self.origin, Origin::Stored(_)) && self.encoding.ggml_type().is_some()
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
    pub(crate) fn block_size(&self) -> usize {
        const { assert!((BLOCK / 16).is_multiple_of(CHUNK)) };
        let count = self.shape.iter().product::<usize>().max(1);
        self.block_len().zip(self.dtype()).map_or(count, |(len, dtype)| count.min(len / dtype.size()))
    }
}

impl TensorSnapshot {
    /// A part that holds `elements` in row-major order and not many more, and where those are in it.
    pub(crate) fn covering(&self, elements: Range<usize>) -> Result<(Self, Range<usize>)> {
        let (part, elements) =
            self.lazy_arc().covering(elements).map_err(|error| error.about_tensor(self.full_path()))?;
        Ok((self.with_lazy(Ok(part))?, elements))
    }
}

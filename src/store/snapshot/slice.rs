//! Slices of lazy tensors. A slice is pushed down towards the file, so that the rest is never read.

use alloc::sync::Arc;

use super::{LazyTensor, Origin, Step, Stored};
use crate::Result;
use crate::prelude::*;
use crate::store::TensorSnapshot;
use crate::tensor::{DType, Geometry, Shape, Subscript, kept_lines};

/// For each dimension: the first position to keep, and the distance to the next.
type Cuts = [(usize, isize)];

impl TensorSnapshot {
    /// A lazy slice, like `tensor[subscripts]` in Python. Only its elements are read, or the checksummed chunks that hold
    /// them. A compressed tensor, or one that is quantized in Burn's way, is read whole.
    /// A slice of a quantized one is `f32`.
    pub fn slice(&self, subscripts: &[Subscript]) -> Result<Self> {
        let mut slice = self.with_lazy(self.lazy_arc().slice(subscripts))?;
        slice.id = None;
        Ok(slice)
    }
}

impl LazyTensor {
    fn slice(self: &Arc<Self>, subscripts: &[Subscript]) -> Result<Arc<Self>> {
        self.encoding.dtype()?;
        let (lines, result) = kept_lines(subscripts, &self.shape)?;
        let shape: Shape = lines.iter().map(Geometry::numel).collect();
        let is_reversed = |line: &Geometry| line.strides[0] < 0 && line.numel() > 1;
        let forwards = |line: &Geometry| (line.span().unwrap_or_default().start as usize, line.strides[0].abs());
        let mut part = self.dequantized()?.cut(&lines.iter().map(forwards).collect::<Vec<_>>(), &shape, true)?;
        if lines.iter().any(is_reversed) {
            let turn = |line: &Geometry| if is_reversed(line) { (line.numel() - 1, -1) } else { (0, 1) };
            part = part.rearranged(Step::Cut(lines.iter().map(turn).collect()), shape.clone())?;
        }
        if result == shape { Ok(part) } else { part.rearranged(Step::Reshape, result) }
    }

    /// The part of `shape` that `cuts` give, none of which runs backwards.
    pub(crate) fn cut(self: &Arc<Self>, cuts: &Cuts, shape: &[usize], is_slice: bool) -> Result<Arc<Self>> {
        let over = |step: &Step, inputs| Ok(Self::derived(step.clone(), inputs, self.encoding.clone(), shape.into()));
        if *shape == *self.shape {
            return Ok(self.clone());
        }
        if let Origin::Derived(Step::Cast, inputs) = &self.origin
            && let Some((blocks, cuts)) = inputs[0].blocks_around(cuts, shape, is_slice)
        {
            let floats = Self::derived(Step::Cast, vec![blocks.clone()], self.encoding.clone(), blocks.shape.clone());
            return if *shape == *floats.shape { Ok(floats) } else { floats.rearranged(Step::Cut(cuts), shape.into()) };
        }
        match &self.origin {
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
            Origin::Held(..) | Origin::Deferred(_) | Origin::Derived(..) => {
                self.rearranged(Step::Cut(cuts.into()), shape.into())
            }
        }
    }

    /// If this is a GGUF file's blocks: those that hold the part of `shape` that `cuts` give, and its cuts of them.
    fn blocks_around(&self, cuts: &Cuts, shape: &[usize], is_slice: bool) -> Option<(Arc<Self>, Arc<Cuts>)> {
        let (Origin::Stored(stored), Some(kind)) = (&self.origin, self.encoding.ggml_type()) else { return None };
        let (last, len) = (shape.len() - 1, kind.block_len());
        let (start, step) = if shape[last] == 0 { (0, 1) } else { cuts[last] };
        let end = shape[last].checked_sub(1).map_or(0, |steps| start + steps * step as usize + 1);

        let (mut outer, mut covered) = (cuts.to_vec(), Shape::from_slice(shape));
        (outer[last], covered[last]) = ((start / len * kind.block_bytes(), 1), (end.div_ceil(len) - start / len) * len);
        let whole = Geometry::contiguous(&kind.shape_of_bytes(&self.shape)?);
        let window = stored.window.as_deref().unwrap_or(&whole).cut(&outer, &kind.shape_of_bytes(&covered)?);
        let origin = self.through(stored, window, is_slice).origin.clone();
        let inner = (0..=last).map(|dim| if dim == last { (start % len, step) } else { (0, 1) });
        Some((Self::new(self.encoding.clone(), covered, origin), inner.collect()))
    }

    pub(crate) fn window(&self, stored: &Stored) -> Geometry {
        stored.window.as_deref().cloned().unwrap_or_else(|| Geometry::contiguous(&self.shape))
    }

    /// Another `window` on the entry that `stored` refers to.
    pub(crate) fn through(&self, stored: &Stored, window: Geometry, is_slice: bool) -> Arc<Self> {
        let mut stored = stored.clone();
        stored.policy.is_slice |= is_slice;
        let window = if window.numel() == 0 { Geometry::contiguous(&window.shape) } else { window };
        let shape = window.shape.clone();
        stored.window = Some(Box::new(window));
        Self::new(self.encoding.clone(), shape, Origin::Stored(stored))
    }
}

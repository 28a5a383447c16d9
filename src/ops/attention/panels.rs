//! Attention in float32, with a query in each lane. The softmax then needs no sum across lanes.
//!
//! The keys come a block at a time, and the sums so far are rescaled when a greater score turns up, as in
//! FlashAttention. So the scores stay in the L1 cache however many keys there are.

use super::{AttentionPlan, Task};
use crate::error::Result;
use crate::ops::kernel::{exp_below_zero, update_slice, volume};
use crate::ops::matmul::panel::{self, MAX_WIDTH, PanelShape};
use crate::ops::matmul::{MatrixBatch, PanelBuffers, tiles};
use crate::ops::simd::{MAX_LANES, Simd, with_simd};
use crate::parallel;
use crate::tensor::{DType, Scratch};

const KEY_BLOCK: usize = 128;

#[derive(Default)]
struct Buffers {
    space: PanelBuffers,
    work: Scratch,
    /// The mask's part for a panel of queries, and where in the mask that starts. Heads mostly share it.
    mask: (Scratch, Option<(isize, usize)>),
}

impl AttentionPlan {
    /// Fills `output`, in which a row holds the results of `heads` heads. There is at least one key and one feature.
    pub(super) fn by_panels(&self, output: &mut [f32], heads: usize, cost: usize) -> Result<()> {
        let [queries, depth, keys, features] = self.sizes();
        let (shape, mask) = (PanelShape::current(), self.mask.clone().map(MatrixBatch::from));
        let tasks = tiles(output, [queries, heads * features], [shape.even_width(queries), features]);
        parallel::compute(tasks, cost, |Buffers { space, work, mask: (known, known_at) }: &mut Buffers, mut tile| {
            let Task { head, rows, seen, inputs: [query, key, value] } = self.task(&tile, heads);
            let width = rows.len().next_multiple_of(shape.lanes);
            let (packed, rest) = work.slice::<f32>((depth + KEY_BLOCK + features) * width)?.split_at_mut(depth * width);
            let (scores, sums) = rest.split_at_mut(KEY_BLOCK * width);
            panel::pack(&query.0.panel(query.1, rows.clone(), 0..depth, space)?, width, packed);

            let mut softmax = Softmax::new(self.scale as f32, width);
            if let Some(mask) = &mask {
                let known = known.slice::<f32>(volume(&[keys, shape.width]))?;
                let start = Some((mask.geometry.position((head * queries + rows.start) * keys), rows.start));
                if std::mem::replace(known_at, start) != start {
                    panel::pack(&mask.panel(head, rows.clone(), 0..seen, space)?, width, known);
                    if mask.holds(DType::Bool) {
                        update_slice(&mut known[..seen * width], &|sees| (sees - 0.5) * f32::INFINITY);
                    }
                }
                *if mask.holds(DType::Bool) { &mut softmax.caps } else { &mut softmax.bias } = Some(known);
            }
            softmax.first_query = self.is_causal.then_some(rows.start);

            for first in (0..seen).step_by(KEY_BLOCK) {
                let block = first..seen.min(first + KEY_BLOCK);
                let scores = &mut scores[..block.len() * width];
                panel::multiply(&key.0.panel(key.1, block.clone(), 0..depth, space)?, packed, width, scores, false);
                with_simd!(simd => softmax.weigh(simd, first, scores, sums));
                let values = value.0.panel(value.1, block, 0..features, space)?.transposed();
                panel::multiply(&values, scores, width, sums, first > 0);
            }
            let inverses = softmax.totals.map(|total| if total == 0.0 { 0.0 } else { total.recip() });
            with_simd!(simd => for at in (0..width).step_by(shape.lanes) {
                scale_columns(simd, sums, width, at, simd.load(&inverses[at..]));
            });
            panel::unpack(sums, width, None, &mut tile, [0, 0]);
            Ok(())
        })
    }
}

/// The softmax of a panel of queries, as far as the keys have come.
struct Softmax<'a> {
    scale: f32,
    width: usize,
    /// A mask of floats, with a row for each key.
    bias: Option<&'a [f32]>,
    /// A mask of bools, as the infinity that each score may reach.
    caps: Option<&'a [f32]>,
    /// The panel's first query, if a query sees only the keys up to its own position.
    first_query: Option<usize>,
    peaks: [f32; MAX_WIDTH],
    totals: [f32; MAX_WIDTH],
}

/// The caps of a causal mask: a vector that starts `n` before the middle hides its first `n` lanes.
const CAUSAL_CAPS: [[f32; MAX_LANES]; 2] = [[f32::NEG_INFINITY; MAX_LANES], [f32::INFINITY; MAX_LANES]];

impl Softmax<'_> {
    fn new(scale: f32, width: usize) -> Self {
        // A finite peak gives weights of zero, and not NaN, to a query that sees no key.
        let (peaks, totals) = ([f32::MIN; MAX_WIDTH], [0.0; MAX_WIDTH]);
        Self { scale, width, bias: None, caps: None, first_query: None, peaks, totals }
    }

    /// Turns the `scores` of the keys from `first` on into weights, and brings the `sums` so far to their scale.
    ///
    /// A cap turns a NaN into its own infinity, so a hidden score has no effect and a visible one still gives NaN.
    #[inline(always)]
    fn weigh<S: Simd>(&mut self, simd: S, first: usize, scores: &mut [f32], sums: &mut [f32]) {
        let (width, scale) = (self.width, simd.splat(self.scale));
        for at in (0..width).step_by(S::LANES) {
            let old_peak = simd.load(&self.peaks[at..]);
            let mut peak = old_peak;
            for (line, key) in scores.chunks_exact_mut(width).zip(first..) {
                let line = &mut line[at..][..S::LANES];
                let mut score = simd.mul(simd.load(line), scale);
                if let Some(bias) = self.bias {
                    score = simd.add(score, simd.load(&bias[key * width + at..]));
                }
                if let Some(caps) = self.caps {
                    score = simd.at_most(simd.load(&caps[key * width + at..]), score);
                }
                if let Some(query) = self.first_query.filter(|query| key > query + at) {
                    let hidden = (key - query - at).min(S::LANES);
                    let hides = simd.load(&CAUSAL_CAPS.as_flattened()[MAX_LANES - hidden..]);
                    score = simd.at_most(hides, score);
                }
                peak = simd.at_least(peak, score);
                simd.store(line, score);
            }
            let factor = exp_below_zero(simd, simd.sub(old_peak, peak));
            let mut total = simd.zero();
            for line in scores.chunks_exact_mut(width) {
                let line = &mut line[at..][..S::LANES];
                let weight = exp_below_zero(simd, simd.sub(simd.load(line), peak));
                total = simd.add(total, weight);
                simd.store(line, weight);
            }
            let total = simd.mul_add(simd.load(&self.totals[at..]), factor, total);
            simd.store(&mut self.totals[at..], total);
            simd.store(&mut self.peaks[at..], peak);
            if first > 0 {
                scale_columns(simd, sums, width, at, factor);
            }
        }
    }
}

#[inline(always)]
fn scale_columns<S: Simd>(simd: S, panel: &mut [f32], width: usize, at: usize, factors: S::Vector) {
    for line in panel.chunks_exact_mut(width) {
        let line = &mut line[at..][..S::LANES];
        simd.store(line, simd.mul(simd.load(line), factors));
    }
}

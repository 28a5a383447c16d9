//! Scaled dot-product attention, a few queries at a time, so that all the scores never exist at once.

#[cfg(feature = "python")]
pub(super) mod cache;
mod dots;
mod panels;
#[cfg(feature = "python")]
pub(super) mod rotary;

use std::ops::Range;

use crate::error::{Remedy, Result, err};
use crate::ops::elementwise::{check_probability, dropout_formula};
use crate::ops::kernel::{
    Real, SliceReader, add_slice, broadcast, dense, dense_floats, promote, update_slice_with, volume, with_real,
};
use crate::ops::matmul::{Matrix, MatrixBatch, PanelBuffers, Tile, tiles};
use crate::ops::named;
use crate::ops::reduce::{greatest, to_probabilities};
use crate::parallel;
use crate::tensor::{Array, BoolByte, DType, Scratch, Shape, Tensor};

/// How many scores a thread holds at a time. It holds more if [`FEWEST_QUERIES`] need them.
const SCORES: usize = 1 << 15;
/// A product of fewer queries than this is slow.
const FEWEST_QUERIES: usize = 48;
/// With fewer queries, most lanes of a panel would be idle.
const FEWEST_FOR_PANELS: usize = 3;
/// What a score costs beside its two products, in multiply-adds.
const SOFTMAX_COST: usize = 48;

/// The options of [`scaled_dot_product_attention`]. By default, every query sees every key.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct AttentionOptions<'a> {
    attn_mask: Option<&'a Tensor>,
    dropout_p: f64,
    is_causal: bool,
    scale: Option<f64>,
    enable_gqa: bool,
}

impl<'a> AttentionOptions<'a> {
    /// Bools that are set where a query sees a key, or floats that are added to the scores.
    pub fn attn_mask(self, attn_mask: Option<&'a Tensor>) -> Self {
        Self { attn_mask, ..self }
    }

    /// The probability of dropping an attention weight.
    pub fn dropout_p(self, dropout_p: f64) -> Self {
        Self { dropout_p, ..self }
    }

    /// Whether query `i` sees only the keys up to `i`.
    pub fn is_causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// What the scores are multiplied by. The default is one over the root of a query's length.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether several neighbouring query heads may share one head of keys and values.
    pub fn enable_gqa(self, enable_gqa: bool) -> Self {
        Self { enable_gqa, ..self }
    }
}

/// `softmax(query × keyᵀ * scale + mask) × value`, each of which is `[.., heads, length, features]`.
///
/// A query that sees no key gives zeros, as in torch.
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: AttentionOptions<'_>,
) -> Result<Tensor> {
    named("scaled_dot_product_attention", attention(query, key, value, &options))
}

pub(crate) fn attention(query: &Tensor, key: &Tensor, value: &Tensor, options: &AttentionOptions<'_>) -> Result<Array> {
    AttentionPlan::new([query, key, value], options)?.compute()
}

struct AttentionPlan {
    /// Queries, keys and values, each with the number of query heads that share one of its matrices.
    inputs: [(MatrixBatch, usize); 3],
    mask: Option<Array>,
    dropout: Option<(f64, Array)>,
    is_causal: bool,
    scale: f64,
    /// What the batches of the three inputs broadcast to. Its last dimension is the heads.
    batch: Shape,
    dtype: DType,
    /// Whether the heads of each query lie side by side. Those of the result then do too, so joining them is free.
    is_interleaved: bool,
}

/// What one tile of the output is computed from.
struct Task<'a> {
    /// The query head, counted through the whole batch.
    head: usize,
    /// The queries.
    rows: Range<usize>,
    /// How many keys the last of those sees.
    seen: usize,
    /// Queries, keys and values, each with the position of this head's matrix.
    inputs: [(&'a MatrixBatch, usize); 3],
}

impl AttentionPlan {
    /// Checks the queries, keys, values and options.
    fn new([query, key, value]: [&Tensor; 3], options: &AttentionOptions<'_>) -> Result<Self> {
        let arrays = [dense_floats(query)?, dense_floats(key)?, dense_floats(value)?];
        let dtype = promote(promote(arrays[0].dtype(), arrays[1].dtype())?, arrays[2].dtype())?;
        let shapes = arrays.each_ref().map(Array::shape);
        let mismatch = || {
            let [query, key, value] = shapes;
            err!(Value, "queries of shape {query:?}, keys of shape {key:?} and values of shape {value:?} do not fit")
        };
        let (queries, depth, keys) = match shapes {
            [[.., queries, depth], [.., keys, key_depth], [.., values, _]] if (depth, keys) == (key_depth, values) => {
                (*queries, *depth, *keys)
            }
            _ => return Err(mismatch()),
        };
        let mut batches = shapes.map(|shape| Shape::from_slice(&shape[..shape.len() - 2]));
        let mut sharing = [1; 3];
        if let Some(&heads) = batches[0].last().filter(|heads| options.enable_gqa && **heads > 0) {
            for (batch, sharing) in batches.iter_mut().zip(&mut sharing) {
                if let Some(own) = batch.last_mut().filter(|own| heads.is_multiple_of(**own)) {
                    (*sharing, *own) = (heads / *own, heads);
                }
            }
        }
        let Ok(batch) = broadcast(&batches.each_ref().map(|batch| &batch[..])) else {
            let error = mismatch();
            return Err(if options.enable_gqa { error } else { error.with_remedy(Remedy::EnableGqa) });
        };
        let batched = |which: usize| {
            let mut batch = batch.clone();
            batch.last_mut().into_iter().for_each(|heads| *heads /= sharing[which]);
            Ok::<_, crate::Error>((MatrixBatch::from(arrays[which].clone()).batched(&batch)?, sharing[which]))
        };
        let scores = [&batch, &[queries, keys][..]].concat();
        check_probability(options.dropout_p)?;
        let draws = (options.dropout_p > 0.0).then(|| dense(&Tensor::rand(&scores, DType::F32)?)).transpose()?;
        Ok(Self {
            inputs: [batched(0)?, batched(1)?, batched(2)?],
            mask: options.attn_mask.map(|mask| broadcast_mask(mask, &scores)).transpose()?,
            dropout: draws.map(|draws| (options.dropout_p, draws)),
            is_causal: options.is_causal,
            scale: options.scale.unwrap_or((depth as f64).sqrt().recip()),
            is_interleaved: matches!(arrays[0].geometry().strides[..], [_, head, query, _] if head < query)
                && batch.len() == 2,
            batch,
            dtype,
        })
    }

    /// The number of queries and the features of each, and then the same for the values.
    #[inline(always)]
    fn sizes(&self) -> [usize; 4] {
        let ([queries, depth], [keys, width]) = (self.inputs[0].0.shape(), self.inputs[2].0.shape());
        [queries, depth, keys, width]
    }

    /// The task for `tile`, which lies within one of the `heads` heads that a row of the output holds.
    #[inline(always)]
    fn task<T: Real>(&self, tile: &Tile<'_, T>, heads: usize) -> Task<'_> {
        let ([.., keys, width], (rows, columns)) = (self.sizes(), tile.ranges());
        let head = tile.batch * heads + columns.start / width;
        let seen = if self.is_causal { keys.min(rows.end) } else { keys };
        Task { head, rows, seen, inputs: self.inputs.each_ref().map(|(batched, sharing)| (batched, head / sharing)) }
    }

    fn compute(&self) -> Result<Array> {
        let Self { ref batch, dtype, is_interleaved, .. } = *self;
        let [queries, depth, keys, width] = self.sizes();
        let (heads, stored) = match batch[..] {
            [outer, heads] if is_interleaved => (heads, vec![outer, queries, heads, width]),
            _ => (1, [batch, &[queries, width][..]].concat()),
        };
        let cost = volume(&[volume(batch), queries, keys, depth + width + SOFTMAX_COST]);
        let is_narrow = dtype != DType::F64 && keys * depth > 0;
        let result = if is_narrow && self.dropout.is_none() && queries >= FEWEST_FOR_PANELS {
            Array::compute(&stored, |output| self.by_panels(output, heads, cost))
        } else if is_narrow && queries < FEWEST_FOR_PANELS && self.suits_dots() {
            Array::compute(&stored, |output| self.by_dots(output, heads, cost))
        } else {
            with_real!(dtype, T => Array::compute(&stored, |output: &mut [T]| self.run(output, heads, cost)))
        };
        let result = result?.cast(dtype)?;
        if is_interleaved { result.permuted(&[0, 2, 1, 3]) } else { Ok(result) }
    }

    /// Fills `output`, in which a row holds the results of `heads` heads.
    fn run<T: Real>(&self, output: &mut [T], heads: usize, cost: usize) -> Result<()> {
        let [queries, depth, keys, width] = self.sizes();
        let band = (SCORES / keys.max(1)).max(FEWEST_QUERIES);
        let tasks = tiles(output, [queries, heads * width], [band, width]);
        parallel::compute(tasks, cost, |space: &mut ([PanelBuffers; 2], Scratch, SliceReader), mut tile| {
            let ([first, second], scores, reader) = space;
            let Task { head, rows, seen, inputs: [query, key, value] } = self.task(&tile, heads);
            let scores = scores.slice::<T>(rows.len().saturating_mul(seen))?;
            let left = query.0.panel(query.1, rows.clone(), 0..depth, first)?;
            let right = key.0.panel(key.1, 0..seen, 0..depth, second)?.transposed();
            if seen > 0 {
                Tile::whole(scores, [rows.len(), seen]).multiply(left, right, T::of(self.scale), false);
                for (scores, row) in scores.chunks_mut(seen).zip(rows.clone()) {
                    let (visible, hidden) = scores.split_at_mut(if self.is_causal { seen.min(row + 1) } else { seen });
                    hidden.fill(T::zero());
                    self.to_weights(visible, (head * queries + row) * keys, reader)?;
                }
            }
            let right = value.0.panel(value.1, 0..seen, 0..width, second)?;
            tile.multiply(Matrix::row_major(scores, [rows.len(), seen]), right, T::one(), false);
            Ok(())
        })
    }

    /// Turns one query's scores into weights. `first` is the index of its first score in the mask.
    fn to_weights<T: Real>(&self, scores: &mut [T], first: usize, reader: &mut SliceReader) -> Result<()> {
        let range = first..first + scores.len();
        match &self.mask {
            Some(mask) if mask.dtype() == DType::Bool => {
                let hide = |score, sees: BoolByte| if sees.is_set() { score } else { T::neg_infinity() };
                update_slice_with(scores, reader.read_row(mask, range.clone())?, &hide);
            }
            Some(mask) => add_slice(scores, reader.read_row(mask, range.clone())?),
            None => {}
        }
        match greatest(scores) {
            peak if peak == T::neg_infinity() => scores.fill(T::zero()),
            peak => to_probabilities(scores, peak),
        }
        if let Some((p, draws)) = &self.dropout {
            update_slice_with(scores, reader.read(draws, range)?, &dropout_formula(*p));
        }
        Ok(())
    }
}

fn broadcast_mask(mask: &Tensor, scores: &[usize]) -> Result<Array> {
    let mask = dense(mask)?;
    if mask.dtype().integer_range().is_some() {
        let error = err!(Type, "the mask must hold bools or floats, not {}", mask.dtype());
        return Err(error.with_remedy(Remedy::advice("ne(0) makes bools")));
    }
    let Ok(geometry) = mask.geometry().broadcast(scores) else {
        let error = err!(Value, "a mask of shape {:?} does not broadcast to scores of shape {scores:?}", mask.shape());
        return Err(error.with_values(scores, mask.shape()));
    };
    mask.view(geometry)
}

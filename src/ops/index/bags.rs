//! Sums, means and maxima over bags of embeddings.

use std::ops::Range;

use super::gather::embedding;
use crate::error::{Result, bail};
use crate::ops::kernel::{
    ELEMENT_COST, Real, check_floats, compute_dtype, dense, layer_parameter, slice_of, update_slice, update_slice_with,
    volume, with_real,
};
use crate::ops::norm::internal::renorm;
use crate::parallel;
use crate::tensor::{Array, DType, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BagMode {
    Sum,
    Mean,
    Max,
}

pub(crate) struct BagOptions<'a> {
    pub mode: BagMode,
    /// Where each bag starts in a vector of ids. A matrix of ids has a bag in each row instead.
    pub offsets: Option<&'a Tensor>,
    /// Whether the last offset is the end of the last bag.
    pub include_last_offset: bool,
    pub per_sample_weights: Option<&'a Tensor>,
    /// An id that counts as absent.
    pub padding_idx: Option<isize>,
    /// The order of a norm, and the limit to which a row is scaled down.
    pub max_norm: Option<(f64, f64)>,
}

/// Reduces the rows of `table` in each bag of `ids`. An empty bag gives zeros.
pub(crate) fn embedding_bag(ids: &Tensor, table: &Tensor, options: &BagOptions<'_>) -> Result<Array> {
    check_floats(table.dtype())?;
    let bags = Bags::new(&ids.shape(), options)?;
    let mut rows = embedding(ids, table)?;
    let (dtype, count, width) = (rows.dtype(), table.shape()[0] as i64, table.shape()[1]);
    rows = rows.cast(compute_dtype(dtype))?.contiguous()?;
    if let Some((order, limit)) = options.max_norm {
        rows = renorm(&rows.into(), order, limit)?;
    }
    let padding = match options.padding_idx.map(|id| id as i64) {
        Some(id) if !(-count..count).contains(&id) => {
            bail!(Value, "padding_idx {id} is out of range for {count} embeddings")
        }
        padding => padding.map(|id| id.rem_euclid(count)),
    };
    let factors = match options.per_sample_weights {
        Some(_) if options.mode != BagMode::Sum => bail!(Value, "per_sample_weights need mode \"sum\""),
        Some(factors) => Some(layer_parameter("per_sample_weights", factors, &ids.shape(), &rows)?),
        None => None,
    };
    let ids = dense(ids)?.cast(DType::I64)?.contiguous()?;
    let members = Members { ids: slice_of(&ids), rows: &rows, factors: factors.as_ref(), padding };
    with_real!(dtype, T => members.reduce::<T>(&bags, width, options.mode))?.cast(dtype)
}

enum Bags {
    Rows {
        count: usize,
        len: usize,
    },
    /// Each bag runs from one of these to the next.
    Bounds(Vec<usize>),
}

impl Bags {
    fn new(ids: &[usize], options: &BagOptions<'_>) -> Result<Self> {
        let (len, offsets) = match (ids, options.offsets) {
            (&[count, len], None) => return Ok(Self::Rows { count, len }),
            (&[len], Some(offsets)) => (len, dense(offsets)?),
            _ => bail!(Value, "it takes a matrix of ids, or a vector with offsets, but the shape is {ids:?}"),
        };
        if offsets.shape().len() != 1 || offsets.dtype().integer_range().is_none() {
            bail!(
                Value,
                "offsets must be a vector of integers, not {} of shape {:?}",
                offsets.dtype(),
                offsets.shape()
            );
        }
        let offsets = offsets.cast(DType::I64)?.contiguous()?;
        let starts = slice_of::<i64>(&offsets).iter().map(|&start| usize::try_from(start).unwrap_or(usize::MAX));
        let bounds: Vec<_> = starts.chain((!options.include_last_offset).then_some(len)).collect();
        if !bounds.is_sorted() || bounds.len() > 1 && bounds[0] != 0 || bounds.last() != Some(&len) {
            bail!(Value, "offsets must rise from 0 to at most {len}, and with include_last_offset must end there");
        }
        Ok(Self::Bounds(bounds))
    }

    fn count(&self) -> usize {
        match self {
            Self::Rows { count, .. } => *count,
            Self::Bounds(bounds) => bounds.len() - 1,
        }
    }

    fn range(&self, bag: usize) -> Range<usize> {
        match self {
            Self::Rows { len, .. } => bag * len..(bag + 1) * len,
            Self::Bounds(bounds) => bounds[bag]..bounds[bag + 1],
        }
    }
}

/// The ids of all bags, each with its row and its factor.
struct Members<'a> {
    ids: &'a [i64],
    rows: &'a Array,
    factors: Option<&'a Array>,
    padding: Option<i64>,
}

impl Members<'_> {
    fn reduce<T: Real>(&self, bags: &Bags, width: usize, mode: BagMode) -> Result<Array> {
        let (rows, factors) = (slice_of::<T>(self.rows), self.factors.map(slice_of::<T>));
        Array::compute(&[bags.count(), width], |output: &mut [T]| {
            let cost = volume(&[rows.len(), ELEMENT_COST]);
            parallel::compute(output.chunks_mut(width).enumerate(), cost, |(): &mut (), (bag, output)| {
                output.fill(T::zero());
                let mut count = 0;
                for member in bags.range(bag).filter(|&member| Some(self.ids[member]) != self.padding) {
                    let (row, factor) = (&rows[member * width..][..width], factors.map_or(T::one(), |all| all[member]));
                    if mode == BagMode::Max && count > 0 {
                        update_slice_with(output, row, &|peak, x: T| if x > peak { x } else { peak });
                    } else {
                        update_slice_with(output, row, &move |sum, x: T| sum + x * factor);
                    }
                    count += 1_usize;
                }
                if mode == BagMode::Mean && count > 0 {
                    update_slice(output, &move |sum| sum / T::of(count as f64));
                }
                Ok(())
            })
        })
    }
}

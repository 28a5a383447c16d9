//! Looking at a store's tensors a block at a time: what each is, its statistics, and how it differs from another's.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::Result;
use crate::parallel::progress::{self, Counter, Flow};
use crate::parallel::{self, lock};
use crate::store::names::select;
use crate::store::read;
use crate::store::snapshot::leaders;
use crate::store::{Store, TensorSnapshot};
use crate::tensor::{Allocation, Array, DType, Encoding, Scalar, cast};

pub(crate) const BINS: usize = 16;
/// The elements that one thread looks at in one go.
const RUN: usize = 1 << 15;

/// What the index says of one tensor.
pub(crate) struct Listed {
    pub snapshot: TensorSnapshot,
    /// The position of the first that it is tied to, if that is another.
    pub tied_to: Option<usize>,
    /// How it is quantized, or why it cannot be read.
    pub remark: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Statistics {
    /// The least and the greatest of the finite values.
    pub range: Option<(f64, f64)>,
    pub mean: f64,
    pub nans: u64,
    pub infinities: u64,
    /// The finite values in equal parts of the range.
    pub histogram: [u64; BINS],
}

/// How two tensors of one shape compare.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    /// Whether they have the same dtype and the same bits.
    pub is_identical: bool,
    /// The largest absolute difference: infinite where only one is NaN, and `None` if they hold no numbers to subtract.
    pub error: Option<f64>,
}

impl Store {
    /// The tensors that the filter chooses, whether or not they can be read, and whatever their layout.
    pub(crate) fn list(&self) -> Result<Vec<Listed>> {
        let snapshots = select(self.get_all_snapshots()?, self.options.filter.as_ref())?;
        let leaders = leaders(snapshots.iter().map(TensorSnapshot::lazy));
        let listed = |(position, (snapshot, leader)): (usize, (TensorSnapshot, usize))| {
            let remark = match &snapshot.lazy().encoding {
                Encoding::Dense(..) => None,
                Encoding::Quantized(format) => Some(format.to_string()),
                Encoding::Unreadable(reason) => Some(reason.to_string()),
            };
            Listed { snapshot, tied_to: Some(leader).filter(|&leader| leader != position), remark }
        };
        Ok(snapshots.into_iter().zip(leaders).enumerate().map(listed).collect())
    }

    /// The stored names of the tensors that an index lists, and whose bytes are nowhere.
    pub(crate) fn absent(&self) -> Result<Vec<String>> {
        Ok(self.listing()?.checkpoint.index.absent.clone())
    }

    /// By name, the literals of what the file holds and no load gives. A name that stands for several things has none.
    pub(crate) fn ignored_literals(&self) -> Result<BTreeMap<String, Option<String>>> {
        let mut literals = BTreeMap::new();
        for one in self.listing()?.checkpoint.left_out()? {
            literals.entry(one.name).and_modify(|known| *known = None).or_insert(one.literal);
        }
        Ok(literals)
    }

    /// The statistics of each of `snapshots` that holds numbers. Those of a complex one are over both of its parts.
    pub(crate) fn summarize(&self, snapshots: &[TensorSnapshot]) -> Result<Vec<Option<Statistics>>> {
        let total =
            || 2 * snapshots.iter().filter(|one| has_numbers(one)).map(|one| one.data_len() as u64).sum::<u64>();
        let each = |snapshot: &TensorSnapshot| has_numbers(snapshot).then(|| summarize(snapshot)).transpose();
        progress::track(self.options.progress.as_ref(), Flow::Examined, total, || snapshots.iter().map(each).collect())
    }

    /// Compares the two of each pair, which have one shape.
    pub(crate) fn compare(&self, pairs: &[[TensorSnapshot; 2]]) -> Result<Vec<Comparison>> {
        let total = || pairs.iter().map(|[first, _]| first.data_len() as u64).sum();
        progress::track(self.options.progress.as_ref(), Flow::Examined, total, || pairs.iter().map(compare).collect())
    }
}

fn has_numbers(snapshot: &TensorSnapshot) -> bool {
    snapshot.dtype().is_some_and(|dtype| dtype.packed_bits().is_none()) && !is_undecodable(snapshot)
}

fn is_undecodable(snapshot: &TensorSnapshot) -> bool {
    snapshot.lazy().encoding.ggml_type().is_some_and(|kind| !kind.is_decodable())
}

/// Calls `look` on several threads with runs of the same elements of each of `snapshots`.
fn each_run<const N: usize>(snapshots: [&TensorSnapshot; N], look: impl Fn([Run<'_>; N]) + Sync) -> Result<()> {
    let (counter, count) = (Counter::of(Flow::Examined), snapshots[0].shape().iter().product::<usize>());
    let mut sources = Vec::new();
    for snapshot in snapshots {
        let snapshot = &snapshot.with_lazy(snapshot.lazy_arc().dequantized())?;
        // What cannot be made in blocks is made once.
        sources.push(match snapshot.lazy().block_size() < count {
            true => snapshot.clone(),
            false => TensorSnapshot::from_tensor(snapshot.full_path(), &made(snapshot)?.into()),
        });
    }
    let block = sources.iter().map(|source| source.lazy().block_size()).min().unwrap_or(1);
    for first in (0..count).step_by(block) {
        let len = block.min(count - first);
        let part = |source: &TensorSnapshot| {
            source.covering(first..first + len).and_then(|(part, at)| Ok((made(&part)?, at.start)))
        };
        let parts = sources.iter().map(part).collect::<Result<Vec<_>>>()?;
        parallel::for_each(
            (0..len).step_by(RUN),
            parallel::num_threads(),
            |spaces: &mut Vec<[Allocation; 3]>, skipped| {
                spaces.resize_with(N, Default::default);
                let runs = parts
                    .iter()
                    .zip(spaces)
                    .map(|((array, at), space)| Run::read(array, at + skipped, RUN.min(len - skipped), space));
                runs.collect::<Result<Vec<_>>>()?
                    .try_into()
                    .map(&look)
                    .map_err(|_| unreachable!("there is one for each"))
            },
        )?;
        counter.add((snapshots[0].data_len() as f64 * len as f64 / count as f64) as usize);
        parallel::poll_interrupt()?;
    }
    Ok(())
}

/// The elements on the host.
fn made(snapshot: &TensorSnapshot) -> Result<Array> {
    let value = read::sources(&[snapshot])?.swap_remove(0);
    value.as_array().and_then(Array::on_host).map_err(|error| error.about_tensor(snapshot.full_path()))
}

/// Some elements, as they are and as numbers.
struct Run<'a> {
    dtype: DType,
    bytes: &'a [u8],
    numbers: &'a [f64],
}

impl<'a> Run<'a> {
    fn read(array: &Array, first: usize, count: usize, [own, wide, spare]: &'a mut [Allocation; 3]) -> Result<Self> {
        let bytes = own.scratch(count * array.dtype().size())?;
        array.read_run(first, array.dtype(), bytes, spare)?;
        let Some(real) = array.dtype().real_part() else {
            return Ok(Self { dtype: array.dtype(), bytes, numbers: &[] });
        };
        let numbers = wide.scratch(bytes.len() / real.size() * size_of::<f64>())?;
        cast(bytes, real, numbers, DType::F64);
        Ok(Self { dtype: array.dtype(), bytes, numbers: bytemuck::cast_slice(numbers) })
    }

    fn largest_distance(&self, other: &Self) -> f64 {
        // An f64 does not tell large integers apart.
        if self.dtype.integer_range().and(other.dtype.integer_range()).is_some() {
            let integer = |run: &Self, at: usize| {
                Scalar::read(run.dtype, &run.bytes[at * run.dtype.size()..][..run.dtype.size()]).truncated()
            };
            let distances =
                (0..self.numbers.len()).filter_map(|at| Some(integer(self, at)?.abs_diff(integer(other, at)?)));
            return distances.max().unwrap_or(0) as f64;
        }
        let distance = |(&a, &b): (&f64, &f64)| match (a - b).abs() {
            _ if a == b || a.is_nan() && b.is_nan() => 0.0,
            unordered if unordered.is_nan() => f64::INFINITY,
            distance => distance,
        };
        let mut distances = self.numbers.iter().zip(other.numbers).map(distance);
        match self.dtype.is_complex() {
            true => core::iter::from_fn(|| Some(distances.next()?.hypot(distances.next()?))).fold(0.0, f64::max),
            false => distances.fold(0.0, f64::max),
        }
    }
}

fn summarize(snapshot: &TensorSnapshot) -> Result<Statistics> {
    let found = Mutex::new(Statistics::default());
    each_run([snapshot], |[Run { numbers, .. }]| {
        let finite = numbers.iter().filter(|number| number.is_finite());
        let (low, high, count) =
            finite.fold((f64::MAX, f64::MIN, 0), |(low, high, count), &x| (x.min(low), x.max(high), count + 1));
        let nans = if count < numbers.len() { numbers.iter().filter(|number| number.is_nan()).count() } else { 0 };
        let mut found = lock(&found);
        found.nans += nans as u64;
        found.infinities += (numbers.len() - count - nans) as u64;
        if count > 0 {
            found.range = Some(found.range.map_or((low, high), |known| (low.min(known.0), high.max(known.1))));
        }
    })?;
    let Some((low, high)) = lock(&found).range else { return Ok(*lock(&found)) };
    // Values are halved for the range, and divided by the largest for the sum, since either could overflow.
    let (width, unit) = (high / 2.0 - low / 2.0, low.abs().max(high.abs()).max(f64::MIN_POSITIVE));
    each_run([snapshot], |[Run { numbers, .. }]| {
        let (mut histogram, mut sum) = ([0; BINS], 0.0);
        for number in numbers.iter().filter(|number| number.is_finite()) {
            histogram[(((number / 2.0 - low / 2.0) / width * BINS as f64) as usize).min(BINS - 1)] += 1;
            sum += number / unit;
        }
        let mut found = lock(&found);
        found.histogram.iter_mut().zip(histogram).for_each(|(all, own)| *all += own);
        found.mean += sum;
    })?;
    let found = *lock(&found);
    Ok(Statistics { mean: found.mean / found.histogram.iter().sum::<u64>() as f64 * unit, ..found })
}

fn compare([first, second]: &[TensorSnapshot; 2]) -> Result<Comparison> {
    if is_undecodable(first) || is_undecodable(second) {
        let values = read::sources(&[first, second])?;
        let (own, other) = (values[0].as_array()?.on_host()?, values[1].as_array()?.on_host()?);
        let is_identical = first.lazy().encoding == second.lazy().encoding && own.to_bytes()? == other.to_bytes()?;
        return Ok(Comparison { is_identical, error: None });
    }
    let is_complex = |snapshot: &TensorSnapshot| snapshot.dtype().is_some_and(DType::is_complex);
    let subtracts = has_numbers(first) && has_numbers(second) && is_complex(first) == is_complex(second);
    let found =
        Mutex::new(Comparison { is_identical: first.dtype() == second.dtype(), error: subtracts.then_some(0.0) });
    each_run([first, second], |[own, other]| {
        let error = own.largest_distance(&other);
        let (is_identical, mut found) = (own.bytes == other.bytes, lock(&found));
        *found = Comparison {
            is_identical: found.is_identical && is_identical,
            error: found.error.map(|known| known.max(error)),
        };
    })?;
    Ok(*lock(&found))
}

//! Draws from distributions. They follow [`manual_seed`](crate::manual_seed), but are not torch's numbers.

use crate::error::{Result, bail};
use crate::ops::elementwise::{Binary, binary};
use crate::ops::kernel::{
    Operand, Real, check_floats, compute_dtype, dense, dense_floats, greatest_float, map, map_rows, row_len, slice_of,
    with_real, zip,
};
use crate::tensor::{Array, BoolByte, DType, Seed, Tensor};

/// Floats from `low` up to but excluding `high`.
pub(crate) fn uniform(shape: &[usize], low: f64, high: f64, dtype: DType) -> Result<Array> {
    check_floats(dtype)?;
    if !(low <= high && greatest_float(dtype).is_some_and(|limit| (high - low).max(high).max(-low) <= limit)) {
        bail!(Value, "{low} to {high} is no range that {dtype} holds");
    }
    let draws = dense(&Tensor::rand(shape, compute_dtype(dtype))?)?;
    let values = with_real!(dtype, T => map(&draws, dtype, move |draw: T| T::of(low) + T::of(high - low) * draw))?;
    // Rounding can reach the excluded end.
    let end = Operand::from(high).as_dtype(dtype)?;
    with_real!(dtype, T => zip([&values, &end], dtype, move |value: T, end| {
        if value < end { value } else { T::of(low) }
    }))
}

/// Floats of the normal distribution. `mean` and `deviation` are broadcast to `shape`.
pub(crate) fn normal(shape: &[usize], mean: &Operand, deviation: &Operand, dtype: DType) -> Result<Array> {
    check_floats(dtype)?;
    check_each(deviation, "the standard deviation", "0 or more", |deviation| deviation >= 0.0)?;
    let scaled = binary(Binary::Mul, &Tensor::randn(shape, compute_dtype(dtype))?.into(), deviation)?;
    binary(Binary::Add, &scaled.into(), mean)?.cast(dtype)
}

/// Floats of the exponential distribution with this `rate`.
pub(crate) fn exponential(shape: &[usize], rate: f64, dtype: DType) -> Result<Array> {
    check_floats(dtype)?;
    check_each(&rate.into(), "the rate", "more than 0", |rate| rate > 0.0)?;
    map(&dense(&Tensor::rand(shape, DType::F64)?)?, dtype, move |draw: f64| -(-draw).ln_1p() / rate)
}

/// Ones with the given `probability`, which is broadcast to `shape`, and otherwise zeros.
pub(crate) fn bernoulli(shape: &[usize], probability: &Operand, dtype: DType) -> Result<Array> {
    DType::Bool.check_cast(dtype)?;
    check_each(probability, "a probability", "from 0 to 1", |chance| (0.0..=1.0).contains(&chance))?;
    let (draws, chances) = (dense(&Tensor::rand(shape, DType::F64)?)?, probability.as_dtype(DType::F64)?);
    zip([&draws, &chances.broadcast(shape)?], dtype, |draw: f64, chance| BoolByte::new(draw < chance))
}

fn check_each(operand: &Operand, what: &str, range: &str, is_valid: fn(f64) -> bool) -> Result<()> {
    match slice_of::<f64>(&operand.as_dtype(DType::F64)?.copy_as(DType::F64)?).iter().find(|&&value| !is_valid(value)) {
        Some(value) => bail!(Value, "{what} must be {range}, not {value}"),
        None => Ok(()),
    }
}

/// Refuses a dtype that would wrap or round some of the integers from `low` to `last`.
fn check_holds(dtype: DType, low: i64, last: i64) -> Result<()> {
    let exact = dtype.mantissa_digits().map(|digits| (-(1 << digits), 1 << digits));
    let (least, greatest) = dtype.integer_range().or(exact).unwrap_or((0, 1));
    if i128::from(low) < least || i128::from(last) > greatest {
        bail!(Value, "{dtype} does not hold every integer from {low} to {last}");
    }
    Ok(())
}

/// Integers from `low` up to but excluding `high`.
pub(crate) fn randint(shape: &[usize], low: i64, high: i64, dtype: DType) -> Result<Array> {
    if low >= high {
        bail!(Value, "low must be less than high, but they are {low} and {high}");
    }
    check_holds(dtype, low, high - 1)?;
    let mut random = Seed::next().generator(0);
    let draw = |values: &mut [i64]| {
        values.fill_with(|| random.i64(low..high));
        Ok(())
    };
    Array::compute(shape, draw)?.cast(dtype)
}

/// The integers below `count`, in a random order.
pub(crate) fn randperm(count: usize, dtype: DType) -> Result<Array> {
    check_holds(dtype, 0, count as i64 - 1)?;
    let mut random = Seed::next().generator(0);
    let shuffle = |values: &mut [i64]| {
        values.iter_mut().zip(0..).for_each(|(value, number)| *value = number);
        random.shuffle(values);
        Ok(())
    };
    Array::compute(&[count], shuffle)?.cast(dtype)
}

/// For each row of `weights`, `count` positions that are drawn in proportion to them.
pub(crate) fn multinomial(weights: &Tensor, count: usize, replacement: bool) -> Result<Array> {
    let (weights, seed) = (dense_floats(weights)?, Seed::next());
    let (len, shape) = match *weights.shape() {
        [_] => (row_len(&weights), vec![count]),
        [rows, len] => (len, vec![rows, count]),
        ref shape => bail!(Value, "it takes a vector or a matrix, not shape {shape:?}"),
    };
    if count == 0 || count > len && !replacement {
        bail!(Value, "it cannot draw {count} of {len} categories");
    }
    map_rows(&weights, len, (&shape, count), |scratch, number, row: &[f64], drawn: &mut [i64]| {
        let total: f64 = row.iter().sum();
        if !(total.is_finite() && total > 0.0 && row.iter().all(|&weight| weight >= 0.0)) {
            bail!(Value, "the weights must be finite, not negative and not all zero, unlike those of row {number}");
        }
        let mut random = seed.generator(number);
        if replacement {
            let (ends, mut sum): (&mut [f64], _) = (scratch.slice(len)?, 0.0);
            for (end, weight) in ends.iter_mut().zip(row) {
                sum += weight;
                *end = sum / total;
            }
            drawn.fill_with(|| {
                let draw = random.f64();
                ends.partition_point(|&end| end <= draw) as i64
            });
            return Ok(());
        }
        // Each category waits an exponential time with its weight as the rate, and the first to arrive are drawn.
        let arrivals: &mut [[f64; 2]] = scratch.slice(len)?;
        for ((arrival, weight), position) in arrivals.iter_mut().zip(row).zip(0u64..) {
            let time = if *weight > 0.0 { (-(-random.f64()).ln_1p()).ln() - weight.ln() } else { f64::INFINITY };
            *arrival = [time, position as f64];
        }
        let earlier = |a: &[f64; 2], b: &[f64; 2]| a[0].total_cmp(&b[0]);
        arrivals.select_nth_unstable_by(count - 1, earlier);
        arrivals[..count].sort_unstable_by(earlier);
        drawn.iter_mut().zip(&*arrivals).for_each(|(slot, [_, position])| *slot = *position as i64);
        Ok(())
    })
}

//! Which elements along one dimension give each element of a resized result, and with what weights.
//!
//! Positions are computed in the compute type and in torch's order, since rounding decides which element is nearest.

use crate::error::Result;
use crate::ops::kernel::Real;
use crate::tensor::reserved;

/// The parameter of the cubic kernel. Antialiasing follows Pillow, which uses the other one.
const SHARP_CUBIC: f64 = -0.75;
const SMOOTH_CUBIC: f64 = -0.5;

/// One dimension of a resize. Neither extent is zero.
#[derive(Clone, Copy)]
pub(super) struct Resize {
    pub from: usize,
    pub to: usize,
    /// The caller's scale factor, which counts in place of the ratio of the extents.
    pub factor: Option<f64>,
    pub align_corners: bool,
}

/// For each output, `width` input positions with their weights.
pub(super) struct Taps<T> {
    pub width: usize,
    pub entries: Vec<(usize, T)>,
}

impl<T: Real> Taps<T> {
    fn new<const WIDTH: usize>(outputs: usize, taps: impl Fn(usize) -> [(usize, T); WIDTH]) -> Result<Self> {
        let mut entries = reserved(outputs.saturating_mul(WIDTH))?;
        entries.extend((0..outputs).flat_map(taps));
        Ok(Self { width: WIDTH, entries })
    }

    pub fn outputs(&self) -> usize {
        self.entries.len() / self.width
    }

    /// Whether each of `extent` inputs is copied to its own position.
    pub fn is_identity(&self, extent: usize) -> bool {
        let copies = |(out, taps): (usize, &[(usize, T)])| {
            taps.iter().all(|&(at, weight)| weight == if at == out { T::one() } else { T::zero() })
        };
        self.outputs() == extent && self.entries.chunks(self.width).enumerate().all(copies)
    }
}

impl Resize {
    /// The distance in the input between two neighbouring outputs.
    fn step<T: Real>(self) -> T {
        let ratio = |from: usize, to: usize| T::of(from as f64) / T::of(to as f64);
        match self.factor {
            _ if self.align_corners => ratio(if self.to > 1 { self.from - 1 } else { 0 }, (self.to - 1).max(1)),
            Some(factor) => T::of(factor.recip()),
            None => ratio(self.from, self.to),
        }
    }

    /// Where the centre of output `out` lies in the input.
    fn source<T: Real>(self, out: usize) -> T {
        let (step, out, half) = (self.step::<T>(), T::of(out as f64), T::of(0.5));
        if self.align_corners { step * out } else { step.mul_add(out + half, -half) }
    }

    fn clamped(self, position: i64) -> usize {
        position.clamp(0, self.from as i64 - 1) as usize
    }

    /// The element at or before `source`, and how far `source` is past it.
    fn split<T: Real>(self, source: T) -> (i64, T) {
        let before = (source.as_f64().floor() as i64).min(self.from as i64 - 1);
        (before, (source - T::of(before as f64)).max(T::zero()).min(T::one()))
    }

    /// The nearest element: to an output's centre if `is_exact`, and otherwise to its start.
    ///
    /// torch has a kernel of its own for a small image, which rounds differently.
    pub fn nearest<T: Real>(self, is_exact: bool, is_small_image: bool) -> Result<Taps<T>> {
        let position = |out: usize| match (is_exact, is_small_image) {
            (false, true) if self.to == self.from || self.to == 2 * self.from => (out / (self.to / self.from)) as f64,
            (false, true) => f64::from(self.step::<f32>() * out as f32),
            (true, true) => f64::from(self.step::<f32>()) * (out as f64 + 0.5),
            (false, false) => (self.step::<T>() * T::of(out as f64)).as_f64(),
            (true, false) => self.source::<T>(out).as_f64() + 0.5,
        };
        Taps::new(self.to, |out| [(self.clamped(position(out) as f32 as i64), T::one())])
    }

    pub fn linear<T: Real>(self) -> Result<Taps<T>> {
        if self.from == self.to {
            return Taps::new(self.to, |out| [(out, T::one())]);
        }
        Taps::new(self.to, |out| {
            let (before, past) = self.split(self.source::<T>(out).max(T::zero()));
            [(self.clamped(before), T::one() - past), (self.clamped(before + 1), past)]
        })
    }

    pub fn cubic<T: Real>(self) -> Result<Taps<T>> {
        Taps::new(self.to, |out| {
            let (before, past) = self.split(self.source::<T>(out));
            let weights = cubic_weights(past);
            [0, 1, 2, 3].map(|tap| (self.clamped(before + tap as i64 - 1), weights[tap]))
        })
    }

    /// A linear or cubic kernel that widens when it shrinks the input, so that every element counts.
    pub fn antialiased<T: Real>(self, is_cubic: bool) -> Result<Taps<T>> {
        if self.from == self.to {
            return self.linear();
        }
        let kernel = |x: T| if is_cubic { cubic(x, T::of(SMOOTH_CUBIC)) } else { (T::one() - x).max(T::zero()) };
        let (step, half) = (self.step::<T>(), T::of(0.5));
        let stretch = step.max(T::one());
        let reach = if is_cubic { stretch + stretch } else { stretch };
        let width = (2.0 * reach.as_f64().ceil() + 1.0).min(self.from as f64) as usize;
        let mut entries: Vec<(usize, T)> = reserved(self.to.saturating_mul(width))?;
        for out in 0..self.to {
            let centre = step * (T::of(out as f64) + half);
            let [start, end] = [-reach, reach].map(|side| (((centre + side).as_f64() + 0.5) as usize).min(self.from));
            let weight = |at: usize| kernel(((T::of(at as f64) - centre + half) / stretch).abs());
            let window = (start..end).take(width);
            let total = window.clone().fold(T::zero(), |total, at| total + weight(at));
            entries.extend(window.map(|at| (at, if total == T::zero() { weight(at) } else { weight(at) / total })));
            entries.resize((out + 1) * width, (start.min(self.from - 1), T::zero()));
        }
        Ok(Taps { width, entries })
    }
}

/// The weights of the four elements around a point that is `past` the second of them.
pub(super) fn cubic_weights<T: Real>(past: T) -> [T; 4] {
    [past + T::one(), past, T::one() - past, T::of(2.0) - past].map(|distance| cubic(distance, T::of(SHARP_CUBIC)))
}

/// Keys' cubic convolution kernel with parameter `a`, at a distance that is not negative.
fn cubic<T: Real>(x: T, a: T) -> T {
    if x >= T::of(2.0) {
        T::zero()
    } else if x >= T::one() {
        a * (x - T::one()) * (x - T::of(2.0)) * (x - T::of(2.0))
    } else {
        ((a + T::of(2.0)) * x - (a + T::of(3.0))) * x * x + T::one()
    }
}

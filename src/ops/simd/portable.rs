//! Plain arithmetic on four lanes, which the compiler turns into NEON or SSE2. With `SDOT` it has Arm's dot product.

use std::array::from_fn;
use std::ops::Range;

use super::{Dot, Simd};
use crate::ops::kernel::ComputeType;

type Vector = [f32; 4];

#[derive(Clone, Copy)]
pub(crate) struct Portable<const SDOT: bool>(());

impl Portable<false> {
    pub(super) const ANYWHERE: Self = Self(());
}

#[cfg(target_arch = "aarch64")]
impl Portable<true> {
    pub(super) fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

/// Defines methods that compute each `$lane` by itself.
macro_rules! lanewise {
    ($lane:ident; $(fn $name:ident($($argument:ident: $Type:ty),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $Type),*) -> Vector {
            from_fn(#[inline(always)] |$lane| $body)
        }
    )*};
}

impl<const SDOT: bool> Simd for Portable<SDOT> {
    const LANES: usize = 4;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };
    type Vector = Vector;
    type Mask = [usize; 2];

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "aarch64")]
        if SDOT {
            #[target_feature(enable = "dotprod")]
            fn with_sdot<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: `detect` found this feature.
            return unsafe { with_sdot(kernel) };
        }
        kernel()
    }

    #[inline(always)]
    unsafe fn read(self, source: *const f32) -> Vector {
        // SAFETY: the caller guarantees that a vector is readable.
        unsafe { source.cast::<Vector>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn read_masked(self, source: *const f32, [start, end]: [usize; 2], fill: Vector) -> Vector {
        // SAFETY: the caller guarantees that the lanes of the mask are readable.
        unsafe {
            if [start, end] == [0, 4] {
                return self.read(source);
            }
            from_fn(|at| if (start..end).contains(&at) { source.wrapping_add(at).read_unaligned() } else { fill[at] })
        }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, source: *const half::bf16) -> Vector {
        // SAFETY: the caller guarantees that four values are readable.
        unsafe { source.cast::<[u16; 4]>().read() }.map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    #[inline(always)]
    unsafe fn read_f16(self, source: *const half::f16) -> Vector {
        use half::slice::HalfFloatSliceExt;
        let mut floats = [0.0; 4];
        // SAFETY: the caller guarantees that four values are readable.
        unsafe { source.cast::<[half::f16; 4]>().read() }.convert_to_f32_slice(&mut floats);
        floats
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: Vector) {
        match target.first_chunk_mut() {
            Some(whole) => *whole = vector,
            None => target.iter_mut().zip(vector).for_each(|(target, lane)| *target = lane),
        }
    }

    #[inline(always)]
    fn mask(self, lanes: Range<usize>) -> [usize; 2] {
        [lanes.start, lanes.end]
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Vector {
        [value; 4]
    }

    lanewise! {
        at;
        fn add(a: Vector, b: Vector) = a[at] + b[at];
        fn sub(a: Vector, b: Vector) = a[at] - b[at];
        fn mul(a: Vector, b: Vector) = a[at] * b[at];
        fn mul_add(a: Vector, b: Vector, sum: Vector) =
            if cfg!(target_arch = "aarch64") { a[at].mul_add(b[at], sum[at]) } else { a[at] * b[at] + sum[at] };
        fn at_least(x: Vector, floor: Vector) = if floor[at] > x[at] { floor[at] } else { x[at] };
        fn at_most(x: Vector, cap: Vector) = if cap[at] < x[at] { cap[at] } else { x[at] };
        fn max_or_nan(a: Vector, b: Vector) = a[at].max_or_nan(b[at]);
        fn and(a: Vector, b: Vector) = f32::from_bits(a[at].to_bits() & b[at].to_bits());
        fn xor(a: Vector, b: Vector) = f32::from_bits(a[at].to_bits() ^ b[at].to_bits());
        fn shift_left(integers: Vector, bits: u32) = f32::from_bits(integers[at].to_bits() << bits);
        fn to_floats(integers: Vector) = integers[at].to_bits() as i32 as f32;
        fn lookup(table: Vector, indices: Vector) = table[indices[at].to_bits() as usize % 4];
    }

    #[inline(always)]
    fn store_bytes(self, target: &mut [u8], integers: Vector) {
        target[..4].copy_from_slice(&integers.map(|lane| lane.to_bits() as u8));
    }

    #[inline(always)]
    fn interleave(self, a: Vector, b: Vector) -> [Vector; 2] {
        [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
    }

    #[inline(always)]
    fn deinterleave(self, a: Vector, b: Vector) -> [Vector; 2] {
        [[a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]]
    }
}

impl Dot for Portable<false> {
    const OFFSETS_WEIGHTS: bool = false;

    lanewise! {
        at;
        fn dot(sums: Vector, weights: Vector, inputs: Vector) = {
            let pairs = weights[at].to_le_bytes().into_iter().zip(inputs[at].to_le_bytes());
            let products = pairs.map(|(weight, input)| i32::from(weight as i8) * i32::from(input as i8));
            f32::from_bits(sums[at].to_bits().wrapping_add_signed(products.sum()))
        };
    }
}

#[cfg(target_arch = "aarch64")]
impl Dot for Portable<true> {
    const OFFSETS_WEIGHTS: bool = false;

    #[inline(always)]
    fn dot(self, sums: Vector, weights: Vector, inputs: Vector) -> Vector {
        use std::arch::aarch64::float32x4_t;

        /// Its intrinsic is not stable.
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn sdot(mut sums: float32x4_t, weights: float32x4_t, inputs: float32x4_t) -> float32x4_t {
            // SAFETY: the instruction only computes in registers.
            unsafe {
                std::arch::asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sums, in(vreg) weights, in(vreg) inputs, options(pure, nomem, nostack),
                );
            }
            sums
        }
        // SAFETY: `detect` found this feature.
        bytemuck::cast(unsafe { sdot(bytemuck::cast(sums), bytemuck::cast(weights), bytemuck::cast(inputs)) })
    }
}

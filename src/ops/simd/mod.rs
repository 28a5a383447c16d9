//! Vectors of 32-bit lanes, for the kernels that a compiler cannot vectorise by itself.
//!
//! A kernel is generic over [`Simd`], and marked `#[inline(always)]` with all that it calls. [`with_simd!`] compiles it
//! once for each instruction set, and picks one at run time. The `gemm` crate's `pulp` has no transposes and no
//! integer dot products, which are most of what these kernels need.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod level;
mod portable;
mod strided;
#[cfg(test)]
mod tests;

use std::ops::Range;

use bytemuck::Pod;

pub(crate) use level::{DotLevel, FloatLevel, with_dot, with_simd};
#[cfg(feature = "python")]
pub(crate) use level::{limit, names};
pub(crate) use strided::{ANY_STRIDE, Strided, with_stride};

/// The lanes of the widest vector.
pub(crate) const MAX_LANES: usize = 16;

/// An instruction set. A value of the type proves that the processor has it.
pub(crate) trait Simd: Copy {
    const LANES: usize;
    const REGISTERS: usize;
    /// Floats, or for some methods their bits as integers.
    type Vector: Copy;
    /// Some of the lanes.
    type Mask: Copy;

    /// Runs `kernel` in a function that is compiled for this instruction set.
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// # Safety
    ///
    /// A whole vector at `source` must be readable. It need not be aligned.
    unsafe fn read(self, source: *const f32) -> Self::Vector;
    /// # Safety
    ///
    /// The lanes of `mask` must be readable. The others are taken from `fill`.
    unsafe fn read_masked(self, source: *const f32, mask: Self::Mask, fill: Self::Vector) -> Self::Vector;
    /// # Safety
    ///
    /// [`Self::LANES`] values at `source` must be readable.
    unsafe fn read_bf16(self, source: *const half::bf16) -> Self::Vector;
    /// # Safety
    ///
    /// [`Self::LANES`] values at `source` must be readable.
    unsafe fn read_f16(self, source: *const half::f16) -> Self::Vector;
    /// Writes as many lanes as `target` has room for.
    fn store(self, target: &mut [f32], vector: Self::Vector);
    /// Writes the lowest byte of each lane to the start of `target`.
    fn store_bytes(self, target: &mut [u8], integers: Self::Vector);

    /// The lanes in a range that ends at [`Self::LANES`] or before.
    fn mask(self, lanes: Range<usize>) -> Self::Mask;
    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + sum`, fused where the processor can.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    /// `floor` where that is greater than `x`, and otherwise `x`, as it is where either is NaN.
    fn at_least(self, x: Self::Vector, floor: Self::Vector) -> Self::Vector;
    /// `cap` where that is less than `x`, and otherwise `x`, as it is where either is NaN.
    fn at_most(self, x: Self::Vector, cap: Self::Vector) -> Self::Vector;
    fn max_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_left(self, integers: Self::Vector, bits: u32) -> Self::Vector;
    fn to_floats(self, integers: Self::Vector) -> Self::Vector;
    /// The lane of `table` at each of `indices`, modulo [`Self::LANES`].
    fn lookup(self, table: Self::Vector, indices: Self::Vector) -> Self::Vector;
    /// `a[0], b[0], a[1], b[1]` and so on.
    fn interleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// The even lanes of `a` and then `b`, and the odd ones.
    fn deinterleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    #[inline(always)]
    fn splat_bits(self, bits: u32) -> Self::Vector {
        self.splat(f32::from_bits(bits))
    }

    /// The first elements of `source`, and zeros past its end.
    #[inline(always)]
    fn load<T: Pod>(self, source: &[T]) -> Self::Vector {
        const { assert!(size_of::<T>() == 4) };
        // SAFETY: only lanes within `source` are read.
        unsafe {
            match source.len() {
                len if len >= Self::LANES => self.read(source.as_ptr().cast()),
                len => self.read_masked(source.as_ptr().cast(), self.mask(0..len), self.zero()),
            }
        }
    }

    /// The sum of the lanes of each vector, in the first four lanes.
    #[inline(always)]
    fn sums(self, vectors: [Self::Vector; 4]) -> Self::Vector {
        self.reduce(
            vectors,
            #[inline(always)]
            |a, b| self.add(a, b),
        )
    }

    /// Combines the lanes of each vector, into the first four lanes.
    #[inline(always)]
    fn reduce(
        self,
        [a, b, c, d]: [Self::Vector; 4],
        combine: impl Fn(Self::Vector, Self::Vector) -> Self::Vector,
    ) -> Self::Vector {
        let ([a, b], [c, d]) = (self.deinterleave(a, b), self.deinterleave(c, d));
        let [mut even, mut odd] = self.deinterleave(combine(a, b), combine(c, d));
        for _ in 2..Self::LANES.ilog2() {
            [even, odd] = self.deinterleave(combine(even, odd), self.zero());
        }
        combine(even, odd)
    }

    /// The transpose of `len` elements, at most a vector's, from `at` on in each row. The other vectors are zero.
    ///
    /// # Safety
    ///
    /// Those elements must be readable in the first [`Self::LANES`] rows.
    #[inline(always)]
    unsafe fn read_columns(self, rows: &[*const f32; MAX_LANES], at: usize, len: usize) -> [Self::Vector; MAX_LANES] {
        let mask = self.mask(0..len);
        // SAFETY: the caller guarantees that the lanes of the mask are readable.
        self.transpose(
            #[inline(always)]
            |row| unsafe { self.read_masked(rows[row].add(at), mask, self.zero()) },
        )
    }

    /// # Safety
    ///
    /// `len` elements at `target`, at most a vector's, must be writable, and nothing may refer to them.
    #[inline(always)]
    unsafe fn write(self, target: *mut f32, len: usize, vector: Self::Vector) {
        // SAFETY: the caller guarantees exclusive use of those elements.
        self.store(unsafe { std::slice::from_raw_parts_mut(target, len) }, vector);
    }

    /// Transposes the square whose rows `row` gives. The result has [`Self::LANES`] vectors, and then filler.
    #[inline(always)]
    fn transpose(self, mut row: impl FnMut(usize) -> Self::Vector) -> [Self::Vector; MAX_LANES] {
        let (mut rows, half) = ([self.zero(); MAX_LANES], Self::LANES / 2);
        unroll!(number in 16 => if number < Self::LANES { rows[number] = row(number) });
        unroll!(round in 4 => if 1 << round < Self::LANES {
            let old = rows;
            unroll!(pair in 8 => if pair < half {
                [rows[2 * pair], rows[2 * pair + 1]] = self.interleave(old[pair], old[pair + half]);
            });
        });
        rows
    }
}

/// An instruction set's products of bytes.
pub(crate) trait Dot: Simd {
    /// Whether [`Self::dot`] takes each weight as an unsigned byte, which is 128 more than its value.
    const OFFSETS_WEIGHTS: bool;

    /// Adds to each lane of `sums` the products of its four bytes of `weights` and of `inputs`. Nothing saturates.
    /// The inputs are signed, and never -128.
    fn dot(self, sums: Self::Vector, weights: Self::Vector, inputs: Self::Vector) -> Self::Vector;
}

/// Repeats `$body` with each index below the count. A loop that stayed a loop would keep its vectors in memory.
macro_rules! unroll {
    ($index:ident in 4 => $body:expr) => { unroll!(@ $index, $body, 0 1 2 3) };
    ($index:ident in 8 => $body:expr) => { unroll!(@ $index, $body, 0 1 2 3 4 5 6 7) };
    ($index:ident in 16 => $body:expr) => { unroll!(@ $index, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
    ($index:ident in 20 => $body:expr) => { unroll!(@ $index, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19) };
    (@ $index:ident, $body:expr, $($value:literal)*) => {{ $({ let $index: usize = $value; $body; })* }};
}
pub(crate) use unroll;

/// Defines methods of [`Simd`] or [`Dot`] whose bodies are intrinsics of the instruction set.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($($($word:ident)+ ($($argument:ident: $Type:ty),*) -> $Output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        $($word)+(self, $($argument: $Type),*) -> $Output {
            // SAFETY: `self` proves that the processor has these instructions. A method that takes a pointer is
            // itself unsafe, and its caller guarantees that the memory is readable.
            unsafe { $body }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use intrinsics;

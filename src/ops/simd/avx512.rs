//! AVX-512, with and without VNNI.

use std::arch::x86_64::*;
use std::ops::Range;

use super::{Dot, Simd, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        let has_base = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("bmi2");
        (has_base && (!VNNI || is_x86_feature_detected!("avx512vnni"))).then_some(Self(()))
    }
}

/// The lanes that each permutation takes from two vectors, of which the second has lanes 16 to 31.
const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
const EVEN: [u32; 16] = [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30];
const ODD: [u32; 16] = [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31];

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Vector = __m512;
    type Mask = __mmask16;

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2")]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2,avx512vnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(kernel) } else { plain(kernel) } }
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: __m512) {
        // SAFETY: `detect` found these instructions, and only lanes within `target` are written.
        unsafe {
            match target.len() {
                16.. => _mm512_storeu_ps(target.as_mut_ptr(), vector),
                len => _mm512_mask_storeu_ps(target.as_mut_ptr(), self.mask(0..len), vector),
            }
        }
    }

    #[inline(always)]
    fn mask(self, lanes: Range<usize>) -> __mmask16 {
        (!(u32::MAX << lanes.end) & u32::MAX << lanes.start) as u16
    }

    intrinsics! {
        unsafe fn read(source: *const f32) -> __m512 = _mm512_loadu_ps(source);
        unsafe fn read_masked(source: *const f32, mask: __mmask16, fill: __m512) -> __m512 =
            _mm512_mask_loadu_ps(fill, mask, source);
        unsafe fn read_bf16(source: *const half::bf16) -> __m512 =
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast()))));
        unsafe fn read_f16(source: *const half::f16) -> __m512 = _mm512_cvtph_ps(_mm256_loadu_si256(source.cast()));
        fn store_bytes(target: &mut [u8], integers: __m512) -> () =
            _mm_storeu_si128(target[..16].as_mut_ptr().cast(), _mm512_cvtepi32_epi8(_mm512_castps_si512(integers)));
        fn splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn mul_add(a: __m512, b: __m512, sum: __m512) -> __m512 = _mm512_fmadd_ps(a, b, sum);
        fn at_least(x: __m512, floor: __m512) -> __m512 = _mm512_max_ps(floor, x);
        fn at_most(x: __m512, cap: __m512) -> __m512 = _mm512_min_ps(cap, x);
        fn max_or_nan(a: __m512, b: __m512) -> __m512 =
            _mm512_mask_max_ps(a, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(a, a), a, b);
        fn and(a: __m512, b: __m512) -> __m512 = _mm512_and_ps(a, b);
        fn xor(a: __m512, b: __m512) -> __m512 = _mm512_xor_ps(a, b);
        fn shift_left(integers: __m512, bits: u32) -> __m512 =
            _mm512_castsi512_ps(_mm512_sllv_epi32(_mm512_castps_si512(integers), _mm512_set1_epi32(bits as i32)));
        fn to_floats(integers: __m512) -> __m512 = _mm512_cvtepi32_ps(_mm512_castps_si512(integers));
        fn lookup(table: __m512, indices: __m512) -> __m512 =
            _mm512_permutexvar_ps(_mm512_castps_si512(indices), table);
        fn interleave(a: __m512, b: __m512) -> [__m512; 2] = [
            _mm512_permutex2var_ps(a, _mm512_loadu_si512(LOW.as_ptr().cast()), b),
            _mm512_permutex2var_ps(a, _mm512_loadu_si512(HIGH.as_ptr().cast()), b),
        ];
        fn deinterleave(a: __m512, b: __m512) -> [__m512; 2] = [
            _mm512_permutex2var_ps(a, _mm512_loadu_si512(EVEN.as_ptr().cast()), b),
            _mm512_permutex2var_ps(a, _mm512_loadu_si512(ODD.as_ptr().cast()), b),
        ];
    }
}

impl Dot for Avx512<true> {
    const OFFSETS_WEIGHTS: bool = true;

    intrinsics! {
        fn dot(sums: __m512, weights: __m512, inputs: __m512) -> __m512 = {
            let (weights, inputs) = (_mm512_castps_si512(weights), _mm512_castps_si512(inputs));
            _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(sums), weights, inputs))
        };
    }
}

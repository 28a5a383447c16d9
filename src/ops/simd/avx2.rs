//! AVX2, with and without VNNI.

use std::arch::x86_64::*;
use std::ops::Range;

use super::{Dot, Simd, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        let has_base =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (has_base && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    type Vector = __m256;
    type Mask = __m256i;

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(kernel) } else { plain(kernel) } }
    }

    #[inline(always)]
    fn store(self, target: &mut [f32], vector: __m256) {
        /// A masked store is slow on AMD's processors, and a copy of any length is a call.
        #[inline(always)]
        fn both_ends<const N: usize>(lanes: &[f32; 8], target: &mut [f32]) {
            let last = target.len() - N;
            target[..N].copy_from_slice(&lanes[..N]);
            target[last..].copy_from_slice(&lanes[last..][..N]);
        }
        let lanes: [f32; 8] = bytemuck::cast(vector);
        match target.len() {
            // SAFETY: `detect` found this instruction, and `target` has room.
            8.. => unsafe { _mm256_storeu_ps(target.as_mut_ptr(), vector) },
            4.. => both_ends::<4>(&lanes, target),
            2.. => both_ends::<2>(&lanes, target),
            1 => target[0] = lanes[0],
            0 => {}
        }
    }

    intrinsics! {
        unsafe fn read(source: *const f32) -> __m256 = _mm256_loadu_ps(source);
        unsafe fn read_masked(source: *const f32, mask: __m256i, fill: __m256) -> __m256 =
            _mm256_or_ps(_mm256_maskload_ps(source, mask), _mm256_andnot_ps(_mm256_castsi256_ps(mask), fill));
        unsafe fn read_bf16(source: *const half::bf16) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()))));
        unsafe fn read_f16(source: *const half::f16) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(source.cast()));
        fn mask(lanes: Range<usize>) -> __m256i = {
            let numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let before = _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes.start as i32), numbers);
            _mm256_andnot_si256(before, _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes.end as i32), numbers))
        };
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn mul_add(a: __m256, b: __m256, sum: __m256) -> __m256 = _mm256_fmadd_ps(a, b, sum);
        fn at_least(x: __m256, floor: __m256) -> __m256 = _mm256_max_ps(floor, x);
        fn at_most(x: __m256, cap: __m256) -> __m256 = _mm256_min_ps(cap, x);
        fn max_or_nan(a: __m256, b: __m256) -> __m256 =
            _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a));
        fn store_bytes(target: &mut [u8], integers: __m256) -> () = {
            let words = _mm256_shuffle_epi8(_mm256_castps_si256(integers), _mm256_set1_epi32(0x0c08_0400));
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words));
            _mm_storel_epi64(target[..8].as_mut_ptr().cast(), bytes);
        };
        fn and(a: __m256, b: __m256) -> __m256 = _mm256_and_ps(a, b);
        fn xor(a: __m256, b: __m256) -> __m256 = _mm256_xor_ps(a, b);
        fn shift_left(integers: __m256, bits: u32) -> __m256 =
            _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_castps_si256(integers), _mm256_set1_epi32(bits as i32)));
        fn to_floats(integers: __m256) -> __m256 = _mm256_cvtepi32_ps(_mm256_castps_si256(integers));
        fn lookup(table: __m256, indices: __m256) -> __m256 =
            _mm256_permutevar8x32_ps(table, _mm256_castps_si256(indices));
        fn interleave(a: __m256, b: __m256) -> [__m256; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };
        fn deinterleave(a: __m256, b: __m256) -> [__m256; 2] = {
            let even = _mm256_castps_pd(_mm256_shuffle_ps::<0b10_00_10_00>(a, b));
            let odd = _mm256_castps_pd(_mm256_shuffle_ps::<0b11_01_11_01>(a, b));
            [
                _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(even)),
                _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(odd)),
            ]
        };
    }
}

impl<const VNNI: bool> Dot for Avx2<VNNI> {
    const OFFSETS_WEIGHTS: bool = VNNI;

    intrinsics! {
        fn dot(sums: __m256, weights: __m256, inputs: __m256) -> __m256 = {
            let (weights, inputs) = (_mm256_castps_si256(weights), _mm256_castps_si256(inputs));
            _mm256_castsi256_ps(if VNNI {
                _mm256_dpbusd_avx_epi32(_mm256_castps_si256(sums), weights, inputs)
            } else {
                // With the signs moved to the inputs, a pair of products is at most 2 × 128 × 127, which fits 16 bits.
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights));
                _mm256_add_epi32(_mm256_castps_si256(sums), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            })
        };
    }
}

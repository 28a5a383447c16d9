//! One block of each of ggml's types, as floats.
//!
//! Each function's comment gives the block's fields in order. `d` and `m` are float16. The products are taken in ggml's own
//! order, and never fused, so that every result has the same bits as there.

use half::f16;

use crate::tensor::dtype::float8::small_float;

/// The values that are decoded together. No type changes its scale within such a group.
const GROUP: usize = 16;
/// As wide as the floats that they become, which lets the compiler keep a group in vectors.
type Codes = [i32; GROUP];

/// The numbers that the 4-bit codes of the IQ4 types stand for.
const NON_LINEAR: [f32; 16] =
    [-127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0];
/// Twice each E2M1 float. ggml halves the scale instead, and has no negative zero.
const DOUBLED_E2M1: [f32; 16] =
    [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 0.0, -1.0, -2.0, -3.0, -4.0, -6.0, -8.0, -12.0];

#[inline(always)]
fn float16(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32_const()
}

/// The `index`th field of `bits`. Each `run` of bytes holds as many fields in its lowest bits, then the next ones above
/// those, and so on.
#[inline(always)]
fn field(bytes: &[u8], run: usize, bits: usize, index: usize) -> u8 {
    let layers = 8 / bits;
    bytes[index / (run * layers) * run + index % run] >> (index / run % layers * bits) & ((1 << bits) - 1)
}

/// A `group` of [fields](field), for a `run` of whole groups.
#[inline(always)]
fn fields(bytes: &[u8], run: usize, bits: usize, group: usize) -> Codes {
    let (layers, first) = (8 / bits, group * GROUP);
    let (bytes, shift) = (&bytes[first / (run * layers) * run + first % run..][..GROUP], first / run % layers * bits);
    codes(|lane| i32::from(bytes[lane]) >> shift & ((1 << bits) - 1))
}

/// A `group` of single bits, which follow one another from the lowest of the first byte.
#[inline(always)]
fn single_bits(bytes: &[u8], group: usize) -> Codes {
    let word = i32::from(u16::from_le_bytes([bytes[2 * group], bytes[2 * group + 1]]));
    codes(|lane| word >> lane & 1)
}

#[inline(always)]
fn codes(code: impl Fn(usize) -> i32) -> Codes {
    let mut codes = [0; GROUP];
    for (lane, slot) in codes.iter_mut().enumerate() {
        *slot = code(lane);
    }
    codes
}

/// Puts `high` above the `bits` of `low`.
#[inline(always)]
fn joined(low: Codes, bits: u32, high: Codes) -> Codes {
    codes(|lane| low[lane] | high[lane] << bits)
}

#[inline(always)]
fn groups(floats: &mut [f32]) -> impl Iterator<Item = (usize, &mut [f32; GROUP])> {
    floats.as_chunks_mut().0.iter_mut().enumerate()
}

#[inline(always)]
fn fill(floats: &mut [f32; GROUP], codes: Codes, number: impl Fn(i32) -> f32) {
    for (float, code) in floats.iter_mut().zip(codes) {
        *float = number(code);
    }
    // Without this barrier, the compiler spreads each vector across several groups, which is many times slower.
    core::hint::black_box(());
}

/// The signed number that `code` stands for, if `zero` stands for 0.
#[inline(always)]
fn centered(code: impl Into<i32>, zero: i32) -> f32 {
    (code.into() - zero) as f32
}

/// `d`, 4-bit codes.
#[inline(always)]
pub(super) fn q4_0(block: &[u8; 18], floats: &mut [f32; 32]) {
    let scale = float16(block);
    for (group, floats) in groups(floats) {
        fill(floats, fields(&block[2..], 16, 4, group), |code| scale * centered(code, 8));
    }
}

/// `d`, `m`, 4-bit codes.
#[inline(always)]
pub(super) fn q4_1(block: &[u8; 20], floats: &mut [f32; 32]) {
    let (scale, least) = (float16(block), float16(&block[2..]));
    for (group, floats) in groups(floats) {
        fill(floats, fields(&block[4..], 16, 4, group), |code| scale * code as f32 + least);
    }
}

/// `d`, the codes' fifth bits, their low bits.
#[inline(always)]
pub(super) fn q5_0(block: &[u8; 22], floats: &mut [f32; 32]) {
    let scale = float16(block);
    for (group, floats) in groups(floats) {
        let codes = joined(fields(&block[6..], 16, 4, group), 4, single_bits(&block[2..], group));
        fill(floats, codes, |code| scale * centered(code, 16));
    }
}

/// `d`, `m`, the codes' fifth bits, their low bits.
#[inline(always)]
pub(super) fn q5_1(block: &[u8; 24], floats: &mut [f32; 32]) {
    let (scale, least) = (float16(block), float16(&block[2..]));
    for (group, floats) in groups(floats) {
        let codes = joined(fields(&block[8..], 16, 4, group), 4, single_bits(&block[4..], group));
        fill(floats, codes, |code| scale * code as f32 + least);
    }
}

/// `d`, signed bytes.
#[inline(always)]
pub(super) fn q8_0(block: &[u8; 34], floats: &mut [f32; 32]) {
    let scale = float16(block);
    for (float, &code) in floats.iter_mut().zip(&block[2..]) {
        *float = scale * f32::from(code as i8);
    }
}

/// `d`, signs.
#[inline(always)]
pub(super) fn q1_0(block: &[u8; 18], floats: &mut [f32; 128]) {
    let scale = float16(block);
    for (group, floats) in groups(floats) {
        fill(floats, single_bits(&block[2..], group), |code| if code == 1 { scale } else { -scale });
    }
}

/// A 4-bit scale and minimum for each 16 values, 2-bit codes, `d`, `m`.
#[inline(always)]
pub(super) fn q2_k(block: &[u8; 84], floats: &mut [f32; 256]) {
    let (unit, offset_unit) = (float16(&block[80..]), float16(&block[82..]));
    for (group, floats) in groups(floats) {
        let (scale, offset) = (unit * f32::from(block[group] & 0xF), offset_unit * f32::from(block[group] >> 4));
        fill(floats, fields(&block[16..], 32, 2, group), |code| scale * code as f32 - offset);
    }
}

/// The codes' third bits, their low bits, a 6-bit scale for each 16 values, `d`.
#[inline(always)]
pub(super) fn q3_k(block: &[u8; 110], floats: &mut [f32; 256]) {
    let unit = float16(&block[108..]);
    for (group, floats) in groups(floats) {
        let scale = unit * centered(field(&block[96..], 8, 4, group) | field(&block[104..], 4, 2, group) << 4, 32);
        let codes = joined(fields(&block[32..], 32, 2, group), 2, fields(block, 32, 1, group));
        fill(floats, codes, |code| scale * centered(code, 4));
    }
}

/// The scales and the offsets of Q4_K and Q5_K, from `d`, `m`, and a 6-bit scale and minimum for each 32 values.
#[inline(always)]
fn scales_and_offsets(block: &[u8]) -> [[f32; 8]; 2] {
    let mut both = [[0.0; 8]; 2];
    for (which, numbers) in both.iter_mut().enumerate() {
        let (unit, own, shared) = (float16(&block[2 * which..]), &block[4 + 4 * which..][..4], &block[12..16]);
        for index in 0..4 {
            numbers[index] = unit * f32::from(own[index] & 0x3F);
            numbers[index + 4] = unit * f32::from(shared[index] >> (4 * which) & 0xF | own[index] >> 6 << 4);
        }
    }
    both
}

/// [`scales_and_offsets`], 4-bit codes.
#[inline(always)]
pub(super) fn q4_k(block: &[u8; 144], floats: &mut [f32; 256]) {
    let [scales, offsets] = scales_and_offsets(block);
    for (group, floats) in groups(floats) {
        let (scale, offset) = (scales[group / 2], offsets[group / 2]);
        fill(floats, fields(&block[16..], 32, 4, group), |code| scale * code as f32 - offset);
    }
}

/// [`scales_and_offsets`], the codes' fifth bits, their low bits.
#[inline(always)]
pub(super) fn q5_k(block: &[u8; 176], floats: &mut [f32; 256]) {
    let [scales, offsets] = scales_and_offsets(block);
    for (group, floats) in groups(floats) {
        let (scale, offset) = (scales[group / 2], offsets[group / 2]);
        let codes = joined(fields(&block[48..], 32, 4, group), 4, fields(&block[16..], 32, 1, group));
        fill(floats, codes, |code| scale * code as f32 - offset);
    }
}

/// The codes' four low bits, their two high bits, a signed byte that scales each 16 values, `d`.
#[inline(always)]
pub(super) fn q6_k(block: &[u8; 210], floats: &mut [f32; 256]) {
    let unit = float16(&block[208..]);
    for (group, floats) in groups(floats) {
        let scale = unit * f32::from(block[192 + group] as i8);
        let codes = joined(fields(block, 64, 4, group), 4, fields(&block[128..], 32, 2, group));
        fill(floats, codes, |code| scale * centered(code, 32));
    }
}

/// `d`, 4-bit indices into [`NON_LINEAR`].
#[inline(always)]
pub(super) fn iq4_nl(block: &[u8; 18], floats: &mut [f32; 32]) {
    let scale = float16(block);
    for (group, floats) in groups(floats) {
        fill(floats, fields(&block[2..], 16, 4, group), |code| scale * NON_LINEAR[code as usize]);
    }
}

/// `d`, the high and then the low bits of a 6-bit scale for each 32 values, 4-bit indices into [`NON_LINEAR`].
#[inline(always)]
pub(super) fn iq4_xs(block: &[u8; 136], floats: &mut [f32; 256]) {
    let unit = float16(block);
    for (group, floats) in groups(floats) {
        let (low, high) = (field(&block[4..], 1, 4, group / 2), field(&block[2..], 1, 2, group / 2));
        let scale = unit * centered(low | high << 4, 32);
        fill(floats, fields(&block[8..], 16, 4, group), |code| scale * NON_LINEAR[code as usize]);
    }
}

/// Runs of 32, 16 and 4 bytes, `d`. A byte is a fraction of 256 whose digits in base 3 are five codes, or in the last run
/// four.
#[inline(always)]
pub(super) fn tq1_0(block: &[u8; 54], floats: &mut [f32; 256]) {
    let scale = float16(&block[52..]);
    let (first, rest) = floats.split_at_mut(160);
    let (second, third) = rest.split_at_mut(80);
    ternary_digits::<32>(block, scale, first);
    ternary_digits::<16>(&block[32..], scale, second);
    ternary_digits::<4>(&block[48..], scale, third);
}

#[inline(always)]
fn ternary_digits<const RUN: usize>(bytes: &[u8], scale: f32, floats: &mut [f32]) {
    for (floats, power) in floats.as_chunks_mut::<RUN>().0.iter_mut().zip([1, 3, 9, 27, 81]) {
        for (float, byte) in floats.iter_mut().zip(&bytes[..RUN]) {
            *float = scale * centered((i32::from(byte.wrapping_mul(power)) * 3) >> 8, 1);
        }
    }
}

/// 2-bit codes, `d`.
#[inline(always)]
pub(super) fn tq2_0(block: &[u8; 66], floats: &mut [f32; 256]) {
    let scale = float16(&block[64..]);
    for (group, floats) in groups(floats) {
        fill(floats, fields(block, 32, 2, group), |code| scale * centered(code, 1));
    }
}

/// An E8M0 scale, in which no code stands for NaN; E2M1 floats.
#[inline(always)]
pub(super) fn mxfp4(block: &[u8; 17], floats: &mut [f32; 32]) {
    let half_scale = f32::from_bits(match u32::from(block[0]) {
        subnormal @ 0..2 => 1 << (21 + subnormal),
        exponent => (exponent - 1) << 23,
    });
    for (group, floats) in groups(floats) {
        fill(floats, fields(&block[1..], 16, 4, group), |code| half_scale * DOUBLED_E2M1[code as usize]);
    }
}

/// An unsigned E4M3 scale for each 16 values, whose NaN counts as zero; E2M1 floats.
#[inline(always)]
pub(super) fn nvfp4(block: &[u8; 36], floats: &mut [f32; 64]) {
    for (group, floats) in groups(floats) {
        let half_scale = if block[group] == 0x7F { 0.0 } else { small_float(block[group] & 0x7F, 4, 3) / 2.0 };
        let codes = codes(|lane| field(&block[4 + 8 * group..], 8, 4, lane).into());
        fill(floats, codes, |code| half_scale * DOUBLED_E2M1[code as usize]);
    }
}

//! The kernel that copies a column-major matrix into a row-major one.

use bytemuck::{Pod, cast_slice_mut};

use crate::tensor::{Allocation, CACHE_LINE, RawSlice, prefetch};

/// The side of the square that is transposed in registers.
const TILE: usize = 8;
/// Target rows that are written together: a few cache lines of each source column.
const BAND: usize = 64;
/// How many source columns ahead to fetch.
const AHEAD: usize = 16;
/// The bytes of a block that stays in a core's cache, and the most that it takes of one source column.
const BLOCK: usize = 256 << 10;
const RUN: usize = 1 << 10;

/// Fills `target`, which has rows of `columns`, with `target[r][c] = source[c * stride + r]`.
///
/// The source may be shared storage, of which it reads only the matrix's own elements.
pub(super) fn transpose<T: Pod>(source: RawSlice<'_, T>, stride: usize, target: &mut [T], columns: usize) {
    let rows = target.len() / columns;
    let is_large = size_of_val(target) >= 4 * BLOCK && rows * size_of::<T>() >= RUN / 4 && columns >= BAND;
    match is_large.then(|| Allocation::reused(BLOCK).ok()).flatten() {
        Some(mut block) => by_blocks(source, stride, target, columns, cast_slice_mut(&mut block)),
        None => transpose_tiled::<T, true>(source, stride, target, columns, [rows, columns]),
    }
}

/// Main memory is fast only for long sequential accesses, which tiles cannot give to both source and target. So this
/// copies long runs of the source into `block`, which stays in the cache, and transposes from there.
fn by_blocks<T: Pod>(source: RawSlice<'_, T>, stride: usize, target: &mut [T], columns: usize, block: &mut [T]) {
    let (rows, line) = (target.len() / columns, CACHE_LINE / size_of::<T>());
    let height = rows.div_ceil(rows.div_ceil(RUN / size_of::<T>())).next_multiple_of(TILE);
    // An odd number of cache lines, so that the columns do not compete for a few sets of the cache.
    let pitch = (height.div_ceil(line) | 1) * line;
    let (width, ahead) = (block.len() / pitch / BAND * BAND, 4 * RUN / (height * size_of::<T>()));
    for top in (0..rows).step_by(height) {
        for left in (0..columns).step_by(width) {
            let shape @ [height, width] = [height.min(rows - top), width.min(columns - left)];
            for (column, copy) in (left..left + width).zip(block.chunks_mut(pitch)) {
                let later = source.as_ptr().wrapping_add((column + ahead) * stride + top);
                let run = source.slice(column * stride + top, height);
                let (lines, rest) = (run.chunks_exact(line), height / line * line);
                for (number, (from, to)) in lines.zip(copy.chunks_exact_mut(line)).enumerate() {
                    prefetch(later.wrapping_add(number * line));
                    to.copy_from_slice(from);
                }
                prefetch(later.wrapping_add(height - 1));
                copy[rest..height].copy_from_slice(&run[rest..]);
            }
            transpose_tiled::<T, false>((&*block).into(), pitch, &mut target[top * columns + left..], columns, shape);
        }
    }
}

/// [`transpose`] for a `shape` within target rows that are `pitch` apart. A source that `IS_COLD` is not in the cache.
fn transpose_tiled<T: Copy, const IS_COLD: bool>(
    source: RawSlice<'_, T>,
    stride: usize,
    target: &mut [T],
    pitch: usize,
    shape: [usize; 2],
) {
    let [rows, columns] = shape;
    assert!(rows > 0 && (columns - 1) * stride + rows <= source.len() && (rows - 1) * pitch + columns <= target.len());
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 2 | 4) && x86::has_avx2() {
        // SAFETY: the processor has AVX2, and the assertion covers the bounds.
        return unsafe { x86::transpose_tiled::<T, IS_COLD>(source, stride, target, pitch, shape) };
    }
    // SAFETY: the assertion covers the bounds.
    unsafe { by_tiles::<T, IS_COLD>(source, stride, target, pitch, shape, portable_tile) }
}

/// # Safety
///
/// `source` and `target` must hold the whole matrix, and `tile` must touch only its own square.
#[inline(always)]
unsafe fn by_tiles<T: Copy, const IS_COLD: bool>(
    source: RawSlice<'_, T>,
    stride: usize,
    target: &mut [T],
    pitch: usize,
    [rows, columns]: [usize; 2],
    tile: unsafe fn(*const T, usize, *mut T, usize),
) {
    let height = if IS_COLD { BAND } else { TILE };
    let (tiled_rows, tiled_columns) = (rows / TILE * TILE, columns / TILE * TILE);
    for band in (0..tiled_rows).step_by(height) {
        // Two tiles side by side fill whole cache lines of the target.
        for pair in (0..tiled_columns).step_by(2 * TILE) {
            // The processor's own prefetching does not follow strides this long.
            for column in (pair + AHEAD..columns.min(pair + AHEAD + 2 * TILE)).filter(|_| IS_COLD) {
                for row in (band..rows.min(band + BAND + 1)).step_by(CACHE_LINE / size_of::<T>()) {
                    prefetch(source.as_ptr().wrapping_add(column * stride + row));
                }
            }
            for row in (band + TILE..band + 2 * TILE).filter(|_| !IS_COLD) {
                prefetch(target.as_ptr().wrapping_add(row * pitch + pair));
            }
            for row in (band..tiled_rows.min(band + height)).step_by(TILE) {
                for column in (pair..tiled_columns.min(pair + 2 * TILE)).step_by(TILE) {
                    // SAFETY: the square at (row, column) lies within both matrices.
                    unsafe {
                        let from = source.as_ptr().add(column * stride + row);
                        tile(from, stride, target.as_mut_ptr().add(row * pitch + column), pitch);
                    }
                }
            }
        }
    }
    for row in 0..tiled_rows {
        for column in tiled_columns..columns {
            target[row * pitch + column] = source.get(column * stride + row);
        }
    }
    for column in 0..columns {
        for row in tiled_rows..rows {
            target[row * pitch + column] = source.get(column * stride + row);
        }
    }
}

/// # Safety
///
/// Both squares must be in bounds.
#[inline(always)]
unsafe fn portable_tile<T: Copy>(from: *const T, from_stride: usize, to: *mut T, to_stride: usize) {
    for row in 0..TILE {
        for column in 0..TILE {
            // SAFETY: the caller guarantees that both squares are in bounds.
            unsafe { *to.add(row * to_stride + column) = *from.add(column * from_stride + row) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use core::arch::x86_64::*;
    use core::array::from_fn;

    use super::{RawSlice, TILE};

    pub fn has_avx2() -> bool {
        #[cfg(feature = "std")]
        return std::is_x86_feature_detected!("avx2");
        #[cfg(not(feature = "std"))]
        return cfg!(target_feature = "avx2");
    }

    /// # Safety
    ///
    /// As for [`super::by_tiles`], with `T` of two or four bytes.
    #[target_feature(enable = "avx2")]
    pub unsafe fn transpose_tiled<T: Copy, const IS_COLD: bool>(
        source: RawSlice<'_, T>,
        stride: usize,
        target: &mut [T],
        pitch: usize,
        shape: [usize; 2],
    ) {
        // SAFETY: the caller guarantees the bounds, and each tile function gets elements of its own width.
        unsafe {
            if size_of::<T>() == 4 {
                super::by_tiles::<T, IS_COLD>(source, stride, target, pitch, shape, tile32);
            } else {
                super::by_tiles::<T, IS_COLD>(source, stride, target, pitch, shape, tile16);
            }
        }
    }

    /// Three rounds that each interleave line `i` with line `i + 4` transpose eight lines.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn tile16<T>(from: *const T, from_stride: usize, to: *mut T, to_stride: usize) {
        // SAFETY: the square is in bounds, and eight elements make one register.
        let mut lines: [_; TILE] = from_fn(|i| unsafe { _mm_loadu_si128(from.add(i * from_stride).cast()) });
        for _ in 0..3 {
            lines = from_fn(|i| match i % 2 {
                0 => _mm_unpacklo_epi16(lines[i / 2], lines[i / 2 + 4]),
                _ => _mm_unpackhi_epi16(lines[i / 2], lines[i / 2 + 4]),
            });
        }
        for (i, line) in lines.into_iter().enumerate() {
            // SAFETY: the square is in bounds, and eight elements make one register.
            unsafe { _mm_storeu_si128(to.add(i * to_stride).cast(), line) };
        }
    }

    /// The loads put lines `i` and `i + 4` in the two halves of a register, so two rounds of
    /// interleaving within halves finish the job.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn tile32<T>(from: *const T, from_stride: usize, to: *mut T, to_stride: usize) {
        for half in [0, 4] {
            // SAFETY: the square is in bounds, and four elements make half a register.
            let mut lines: [_; 4] = from_fn(|i| unsafe {
                _mm256_loadu2_m128i(
                    from.add((i + 4) * from_stride + half).cast(),
                    from.add(i * from_stride + half).cast(),
                )
            });
            for _ in 0..2 {
                lines = from_fn(|i| match i % 2 {
                    0 => _mm256_unpacklo_epi32(lines[i / 2], lines[i / 2 + 2]),
                    _ => _mm256_unpackhi_epi32(lines[i / 2], lines[i / 2 + 2]),
                });
            }
            for (i, line) in lines.into_iter().enumerate() {
                // SAFETY: the square is in bounds, and eight elements make one register.
                unsafe { _mm256_storeu_si256(to.add((half + i) * to_stride).cast(), line) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{Pod, cast_slice};

    use crate::prelude::*;

    fn check<T: Pod + PartialEq>() {
        for (rows, columns) in [(1, 1), (9, 23), (70, 4001), (1031, 1029), (16_500, 65)] {
            let stride = rows + 3;
            let bytes = (0..(stride * columns * size_of::<T>()).div_ceil(8) as u64)
                .map(|at| at.wrapping_mul(0x9E37_79B9_7F4A_7C15));
            let words: Vec<_> = bytes.collect();
            let source = &cast_slice::<_, T>(&words)[..stride * columns - 3];
            let mut target = vec![T::zeroed(); rows * columns];
            super::transpose(source.into(), stride, &mut target, columns);
            assert!((0..rows * columns).all(|at| target[at] == source[at % columns * stride + at / columns]));
        }
    }

    #[test]
    #[cfg_attr(miri, ignore = "too large for Miri")]
    fn every_width_is_transposed_with_ragged_edges() {
        check::<u8>();
        check::<u16>();
        check::<u32>();
        check::<u64>();
        check::<[u64; 2]>();
    }
}

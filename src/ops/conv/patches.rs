//! Moves elements between a plane and its patches: a matrix with a row for each tap and a column for each position.

use std::ops::Range;

use super::window::WindowAxes;

/// `len` strided elements of one row of a plane, which are consecutive in the patches.
struct Segment {
    in_plane: usize,
    in_patches: usize,
    len: usize,
}

/// Where each element of the patches lies in a plane. Those in the padding are left out.
pub(super) struct PatchMap {
    segments: Vec<Segment>,
    stride: usize,
}

impl PatchMap {
    /// The map for some of the window's `positions`, which count in row-major order.
    pub fn new([deep, down, across]: &WindowAxes, positions: Range<usize>) -> Self {
        let lines = positions.start / across.positions..positions.end.div_ceil(across.positions);
        let mut segments = Vec::new();
        for tap in 0..deep.kernel * down.kernel * across.kernel {
            let (tap_z, tap_y) = (tap / across.kernel / down.kernel, tap / across.kernel % down.kernel);
            let tap_x = tap % across.kernel;
            let (slices, rows, columns) = (deep.outputs_of(tap_z), down.outputs_of(tap_y), across.outputs_of(tap_x));
            for z in overlap(slices, lines.start / down.positions..lines.end.div_ceil(down.positions)) {
                let top = z * down.positions;
                for line in overlap(top + rows.start..top + rows.end, lines.clone()) {
                    let left = line * across.positions;
                    let run = overlap(left + columns.start..left + columns.end, positions.clone());
                    if !run.is_empty() {
                        let row = deep.position(z, tap_z) * down.extent as isize + down.position(line - top, tap_y);
                        let in_plane = row * across.extent as isize + across.position(run.start - left, tap_x);
                        let in_patches = tap * positions.len() + run.start - positions.start;
                        segments.push(Segment { in_plane: in_plane as usize, in_patches, len: run.len() });
                    }
                }
            }
        }
        Self { segments, stride: across.stride }
    }

    /// Copies from `plane` to `patches` (im2col). What stands for padding is not written.
    pub fn gather<T: Copy>(&self, plane: &[T], patches: &mut [T]) {
        for &Segment { in_plane, in_patches, len } in &self.segments {
            let source = &plane[in_plane..][..(len - 1) * self.stride + 1];
            let target = &mut patches[in_patches..][..len];
            match self.stride {
                1 => target.copy_from_slice(source),
                2 => {
                    target.iter_mut().zip(source.as_chunks::<2>().0).for_each(|(target, pair)| *target = pair[0]);
                    target[len - 1] = source[source.len() - 1];
                }
                step => target.iter_mut().zip(source.iter().step_by(step)).for_each(|(target, x)| *target = *x),
            }
        }
    }

    /// Adds each element of `patches` to its place in `plane` (col2im).
    #[cfg(feature = "python")]
    pub fn scatter_add<T: Copy + std::ops::AddAssign>(&self, patches: &[T], plane: &mut [T]) {
        for &Segment { in_plane, in_patches, len } in &self.segments {
            let source = &patches[in_patches..][..len];
            let target = &mut plane[in_plane..][..(len - 1) * self.stride + 1];
            match self.stride {
                1 => target.iter_mut().zip(source).for_each(|(sum, x)| *sum += *x),
                2 => {
                    target.as_chunks_mut::<2>().0.iter_mut().zip(source).for_each(|(pair, x)| pair[0] += *x);
                    target[2 * (len - 1)] += source[len - 1];
                }
                step => target.iter_mut().step_by(step).zip(source).for_each(|(sum, x)| *sum += *x),
            }
        }
    }
}

fn overlap(first: Range<usize>, second: Range<usize>) -> Range<usize> {
    first.start.max(second.start)..first.end.min(second.end)
}

//! The general convolution in float32: the weights times a panel of the input's patches (im2col).

use std::ops::Range;

use super::convolution::Convolution;
use super::window::{WindowAxes, WindowAxis, volumes};
use crate::error::Result;
use crate::ops::kernel::{Epilogue, add_slice, slice_of, update_slice_with, volume};
use crate::ops::matmul::panel::{self, PanelShape, ROW_CHUNK};
use crate::ops::matmul::{PanelBuffers, Tile, dots, tiles};
use crate::ops::simd::{Simd, Strided, unroll, with_simd, with_stride};
use crate::parallel;
use crate::tensor::{Scratch, prefetch};

/// The most elements of patches at a time. They stay in the L2 cache.
const PATCHES: usize = 3 << 15;
/// If each thread can have this many positions, they stay in its cache from one layer to the next.
pub(super) const OWN_POSITIONS: usize = 96;
/// The most panels of a task.
const TASK_PANELS: usize = 16;

impl Convolution<'_> {
    /// Whether each output reads the input at its own position alone.
    pub(super) fn is_pointwise(&self) -> bool {
        self.axes.iter().all(WindowAxis::is_unit)
    }

    /// A pointwise convolution of one position, as after global pooling. A panel would be all but empty.
    pub(super) fn by_dots(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let (outputs, cost) = (self.outputs(), volume(&[output.len(), self.width, 12]));
        let tasks = tiles(output, [1, outputs], [1, outputs.div_ceil(2 * parallel::threads_for(cost))]);
        parallel::compute(tasks, cost, |space: &mut PanelBuffers, mut tile| {
            let (first, own, offset) = (tile.batch % self.groups * outputs, tile.ranges().1, tile.offset(0));
            let channels = first + own.start..first + own.end;
            let input = &slice_of::<f32>(self.input)[tile.batch * self.width..][..self.width];
            let line = tile.line(0);
            dots(input, &self.weight.panel::<f32>(0, channels.clone(), 0..self.width, space)?, line);
            epilogue.scales.inspect(|scales| update_slice_with(line, &scales[channels.clone()], &|x, scale| x * scale));
            epilogue.bias.inspect(|bias| add_slice(line, &bias[channels]));
            epilogue.update(line, offset);
            Ok(())
        })
    }

    pub(super) fn by_panels(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let ([plane, positions, taps], outputs, shape) = (volumes(&self.axes), self.outputs(), PanelShape::current());
        let (axes, taps) = match self.width == 0 || self.is_pointwise() {
            true => ([1, 1, positions].map(WindowAxis::unit), 1),
            false => (self.axes, taps),
        };
        let cost = volume(&[output.len() / outputs, outputs + 16, self.width * taps + 8]);
        let size = tile_size([outputs, positions], output.len(), parallel::threads_for(cost), shape);
        // The channels whose patches are laid out at a time.
        let step = self.width.div_ceil(volume(&[self.width, taps, shape.width]).div_ceil(PATCHES).max(1)).max(1);

        type State = (PanelBuffers, [Scratch; 2]);
        parallel::compute(tiles(output, [outputs, positions], size), cost, |state: &mut State, mut tile| {
            let ((space, [patches, sums]), (rows, span)) = (state, tile.ranges());
            let first_channel = tile.batch % self.groups * outputs + rows.start;
            let planes = &slice_of::<f32>(self.input)[tile.batch * self.width * plane..][..self.width * plane];
            // Sums that are complete after one pass are written out at once, so all chunks share their room.
            let pitch = usize::from(step < self.width);
            let sums = sums.slice::<f32>((pitch * rows.len() + ROW_CHUNK) * shape.width)?;
            let patches = patches.slice::<f32>(volume(&[step, taps, shape.width]))?;
            let mut start = span.start;
            while start < span.end {
                let width = shape.even_width(span.end - start);
                let own = start..span.end.min(start + width);
                for done in (0..self.width.max(1)).step_by(step) {
                    let end = self.width.min(done + step);
                    let layout = Patches { axes: &axes, planes: &planes[done * plane..end * plane], plane, width };
                    with_stride!(axes[2].stride, STRIDE => {
                        with_simd!(simd => layout.fill::<_, STRIDE>(simd, own.clone(), patches))
                    });
                    for top in (0..rows.len()).step_by(ROW_CHUNK) {
                        let channels = first_channel + top..first_channel + rows.len().min(top + ROW_CHUNK);
                        let sums = &mut sums[pitch * top * width..][..channels.len() * width];
                        let weights = self.weight.panel(0, channels.clone(), done * taps..end * taps, space)?;
                        panel::multiply(&weights, patches, width, sums, done > 0);
                        if end == self.width {
                            let chunk = Chunk { epilogue, sums, width, channel: channels.start };
                            with_simd!(simd => chunk.store(simd, &mut tile, [top, start - span.start]));
                        }
                    }
                }
                start = own.end;
            }
            epilogue.complete(tile.lines());
            Ok(())
        })
    }
}

/// Each tile lays out its patches and reads its weights, so channels are split only if positions are few.
fn tile_size([outputs, positions]: [usize; 2], total: usize, threads: usize, shape: PanelShape) -> [usize; 2] {
    let (shares, panels) = (threads.div_ceil(total / outputs / positions), positions.div_ceil(shape.width));
    if positions < OWN_POSITIONS * shares {
        return [outputs.div_ceil(shares).next_multiple_of(4), positions.min(TASK_PANELS * shape.width)];
    }
    let across = panels.div_ceil(TASK_PANELS).max(panels.min(16 * shares) / 4).next_multiple_of(shares);
    [outputs, positions.div_ceil(across).next_multiple_of(shape.lanes)]
}

/// A panel with a row for each tap of each of `planes`, and a column for each position.
struct Patches<'a> {
    axes: &'a WindowAxes,
    planes: &'a [f32],
    plane: usize,
    width: usize,
}

impl Patches<'_> {
    #[inline(always)]
    fn fill<S: Simd, const STRIDE: usize>(&self, simd: S, positions: Range<usize>, panel: &mut [f32]) {
        let ([deep, down, across], width) = (self.axes, self.width);
        let (channels, per_channel) =
            (self.planes.len() / self.plane, deep.kernel * down.kernel * across.kernel * width);
        let (panel, plane, mut column) = (panel[..channels * per_channel].as_mut_ptr(), self.plane, 0);
        assert!(positions.len() <= width && (channels == 0 || plane == deep.extent * down.extent * across.extent));
        // A vector that ends a row of outputs writes lanes too many, which the next one replaces.
        while column < positions.len() {
            let (line, x) =
                ((positions.start + column) / across.positions, (positions.start + column) % across.positions);
            let (z, y, len) = (line / down.positions, line % down.positions, S::LANES.min(width - column));
            for tap_x in 0..across.kernel {
                let reader = Strided::<S, STRIDE>::new(simd, across.position(x, tap_x), across.stride, across.extent);
                let mut target = tap_x * width + column;
                // Planes are too many for the processor to follow each by itself.
                let later = (x + tap_x * S::LANES + 2 * width) * across.stride;
                for tap_z in 0..deep.kernel {
                    for tap_y in 0..down.kernel {
                        let row = deep.index(z, tap_z).zip(down.index(y, tap_y));
                        let mut target_at = panel.wrapping_add(target);
                        // SAFETY: each channel has a whole plane, in which `index` found the row. It also has a line of
                        // the panel for each tap, and `len` ends within that.
                        unsafe {
                            if let Some((z, y)) = row {
                                let mut source =
                                    self.planes.as_ptr().wrapping_add((z * down.extent + y) * across.extent);
                                for _ in 0..channels {
                                    prefetch(source.wrapping_add(later));
                                    simd.write(target_at, len, reader.read(source, 0.0));
                                    (source, target_at) =
                                        (source.wrapping_add(plane), target_at.wrapping_add(per_channel));
                                }
                            } else {
                                for channel in 0..channels {
                                    simd.write(target_at.add(channel * per_channel), len, simd.zero());
                                }
                            }
                        }
                        target += across.kernel * width;
                    }
                }
            }
            column += len.min(across.positions - x);
        }
    }
}

/// The finished sums of the channels from `channel` on.
struct Chunk<'a> {
    epilogue: &'a Epilogue<'a>,
    sums: &'a [f32],
    width: usize,
    channel: usize,
}

impl Chunk<'_> {
    #[inline(always)]
    fn store<S: Simd>(&self, simd: S, tile: &mut Tile<'_, f32>, [top, left]: [usize; 2]) {
        for (row, sums) in self.sums.chunks_exact(self.width).enumerate() {
            let epilogue = self.epilogue.channel(simd, self.channel + row, tile.offset(top + row));
            let line = tile.line(top + row);
            let (len, mut vectors) = (self.width.min(line.len() - left), [simd.zero(); 4]);
            unroll!(vector in 4 => if vector * S::LANES < len {
                prefetch(line.as_ptr().wrapping_add(left + self.width + vector * S::LANES));
                vectors[vector] = simd.load(&sums[vector * S::LANES..][..S::LANES]);
            });
            let whole = len / S::LANES;
            if whole > 0 {
                epilogue.store_rows(line, left, [S::LANES; 2], whole, vectors);
            }
            if whole * S::LANES < len {
                epilogue.store(line, left + whole * S::LANES, simd.load(&sums[whole * S::LANES..]));
            }
        }
    }
}

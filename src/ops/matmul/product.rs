//! Picks the kernel that suits the shape of a matrix product, and splits the work between threads.

use half::{bf16, f16};

use super::batch::{MatrixBatch, PanelBuffers};
use super::dots::{Weight, dots};
use super::matrix::{Tile, tiles};
use super::panel::{self, PanelShape, ROW_CHUNK};
use super::quantized::QuantizedProduct;
use crate::error::Result;
use crate::ops::kernel::{Epilogue, Real, add_slice, volume};
use crate::parallel;
use crate::tensor::{DType, Scratch};

/// The weights that dot products take at a time, for one row after the other. They stay in the L1 cache.
const DOT_CHUNK: usize = 1 << 12;
/// The most elements of a panel that one product streams through. They stay in the L2 cache.
const PANEL: usize = 3 << 15;
/// How many panels share the weights that a task converts.
const PANELS_PER_CONVERSION: usize = 4;
/// The height of the widest kernel of the `gemm` crate.
pub(crate) const KERNEL_WIDTH: usize = 64;

/// `left` times `right`. Both have the same batch, and `left` holds the type of the result.
pub(crate) struct MatmulPlan<'a> {
    pub left: &'a MatrixBatch,
    pub right: &'a MatrixBatch,
}

impl MatmulPlan<'_> {
    /// Fills `output`, which is not empty. The epilogue has a bias for each column.
    pub fn run(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let ([rows, depth], columns) = (self.left.shape(), self.right.shape()[1]);
        let reads_along_depth = self.right.strides()[0] == 1 && depth >= 16;
        let (is_batched, shape) = (output.len() > rows * columns, PanelShape::current());
        if !is_batched && let Some(product) = QuantizedProduct::new(self.left, self.right) {
            return product.run(epilogue, output);
        }
        // Dot products cost for each row, and a panel for each vector of rows.
        if reads_along_depth && rows <= (shape.lanes / 3).max(3) && self.left.strides()[1] == 1 {
            if self.right.holds(DType::BF16) {
                self.by_dots::<bf16>(epilogue, output)
            } else if self.right.holds(DType::F16) {
                self.by_dots::<f16>(epilogue, output)
            } else {
                self.by_dots::<f32>(epilogue, output)
            }
        } else if reads_along_depth && !is_batched && columns >= shape.lanes {
            self.by_panels(shape, epilogue, output)
        } else {
            self.by_tiles(epilogue.bias, output, &|tile| finish(epilogue, tile))
        }
    }

    /// Reading an operand costs about as much as multiplying it by a dozen rows.
    fn cost(&self, outputs: usize) -> usize {
        let [rows, depth] = self.left.shape();
        volume(&[outputs / rows, rows + 12, depth])
    }

    /// The product of any strides and either precision, by the `gemm` crate.
    pub fn by_tiles<T: Real>(
        &self,
        bias: Option<&[T]>,
        output: &mut [T],
        finish: &(dyn Fn(&mut Tile<'_, T>) + Sync),
    ) -> Result<()> {
        let ([rows, depth], columns, cost) = (self.left.shape(), self.right.shape()[1], self.cost(output.len()));
        let (batches, threads) = (output.len() / rows / columns, parallel::threads_for(cost));
        // Tall tiles pay for packing the right operand, and there should be a few for each thread.
        let mut size = [rows.div_ceil(rows.div_ceil(1024)), 2 * KERNEL_WIDTH];
        let count = |size: [usize; 2]| batches * rows.div_ceil(size[0]) * columns.div_ceil(size[1]);
        while threads > 1 && count(size) < 6 * threads && size[0] > 256 {
            size[0] = size[0].div_ceil(2);
        }
        if threads > 1 && count(size) < 3 * threads {
            size[1] = KERNEL_WIDTH;
        }
        while count(size) < threads && size[0] > 16 {
            size[0] = size[0].div_ceil(2);
        }
        parallel::compute(tiles(output, [rows, columns], size), cost, |spaces: &mut [PanelBuffers; 2], mut tile| {
            let ((rows, columns), [left, right]) = (tile.ranges(), spaces);
            if let Some(bias) = bias {
                tile.lines().for_each(|line| line.copy_from_slice(&bias[columns.clone()]));
            }
            let left = self.left.panel(tile.batch, rows, 0..depth, left)?;
            let right = self.right.panel(tile.batch, 0..depth, columns, right)?;
            tile.multiply(left, right, T::one(), bias.is_some());
            finish(&mut tile);
            Ok(())
        })
    }

    /// Packs the left operand, so that the right one is read in place. Each thread packs what it needs itself.
    fn by_panels(&self, shape: PanelShape, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let ([rows, depth], columns, cost) = (self.left.shape(), self.right.shape()[1], self.cost(output.len()));
        let width = shape.even_width(rows);
        let height = width * if self.right.holds(DType::F32) { 1 } else { PANELS_PER_CONVERSION };
        let span = task_columns(columns, rows.div_ceil(height), parallel::threads_for(cost), ROW_CHUNK);
        let step = depth.div_ceil(depth.div_ceil(PANEL / width)).next_multiple_of(32);

        type State = (PanelBuffers, [Scratch; 2], Option<usize>);
        parallel::compute(tiles(output, [rows, columns], [height, span]), cost, |state: &mut State, mut tile| {
            let ((space, [panels, sums], packed), (rows, columns)) = (state, tile.ranges());
            // The last panel may be narrower.
            let parts = (0..rows.len()).step_by(width);
            let parts = parts.map(|top| (top, width.min(rows.len() - top).next_multiple_of(shape.lanes)));
            let panels = panels.slice::<f32>(volume(&[height, depth]))?;
            if packed.replace(rows.start) != Some(rows.start) {
                for (top, width) in parts.clone() {
                    let own = rows.start + top..rows.end.min(rows.start + top + width);
                    panel::pack(&self.left.panel(0, own, 0..depth, space)?, width, &mut panels[top * depth..]);
                }
            }
            let sums = sums.slice::<f32>(height * ROW_CHUNK)?;
            for first in columns.clone().step_by(ROW_CHUNK) {
                let chunk = first..columns.end.min(first + ROW_CHUNK);
                for done in (0..depth).step_by(step) {
                    let weights = self.right.panel(0, done..depth.min(done + step), chunk.clone(), space)?.transposed();
                    for (top, width) in parts.clone() {
                        let panel = &panels[top * depth + done * width..];
                        panel::multiply(&weights, panel, width, &mut sums[top * ROW_CHUNK..], done > 0);
                    }
                }
                for (top, width) in parts.clone() {
                    let (sums, bias) = (&sums[top * ROW_CHUNK..], epilogue.bias.map(|bias| &bias[first..]));
                    panel::unpack(&sums[..chunk.len() * width], width, bias, &mut tile, [top, first - columns.start]);
                }
            }
            finish(epilogue, &mut tile);
            Ok(())
        })
    }

    fn by_dots<W: Weight>(&self, epilogue: &Epilogue<'_>, output: &mut [f32]) -> Result<()> {
        let ([rows, depth], columns, cost) = (self.left.shape(), self.right.shape()[1], self.cost(output.len()));
        let span = task_columns(columns, output.len() / rows / columns, parallel::threads_for(cost), 16);
        let step = if rows == 1 && self.right.holds(W::KIND) { span } else { DOT_CHUNK.div_ceil(depth) };
        let step = step.next_multiple_of(super::dots::ROWS);
        parallel::compute(tiles(output, [rows, columns], [rows, span]), cost, |spaces: &mut [_; 2], mut tile| {
            let ([left, right], batch, columns) = (spaces, tile.batch, tile.ranges().1);
            let left = self.left.panel::<f32>(batch, 0..rows, 0..depth, left)?;
            for first in columns.clone().step_by(step) {
                let weights = self.right.panel::<W>(batch, 0..depth, first..columns.end.min(first + step), right)?;
                for (row, line) in tile.lines().enumerate() {
                    dots(
                        left.row(row),
                        &weights.transposed(),
                        &mut line[first - columns.start..][..weights.shape()[1]],
                    );
                }
            }
            add_bias(epilogue, &mut tile);
            finish(epilogue, &mut tile);
            Ok(())
        })
    }
}

/// The columns of a task, a multiple of `unit`, if there are `bands` of rows. Each thread should get a few tasks, and
/// none should take so long that Ctrl-C has to wait.
pub(super) fn task_columns(columns: usize, bands: usize, threads: usize, unit: usize) -> usize {
    let parts = if threads > 1 { (4 * threads).div_ceil(bands) } else { 1 };
    columns.div_ceil(parts).min(2048).next_multiple_of(unit)
}

pub(super) fn add_bias(epilogue: &Epilogue<'_>, tile: &mut Tile<'_, f32>) {
    if let Some(bias) = epilogue.bias.map(|bias| &bias[tile.ranges().1]) {
        tile.lines().for_each(|line| add_slice(line, bias));
    }
}

/// Applies the rest of the epilogue to a tile that has its bias.
pub(super) fn finish(epilogue: &Epilogue<'_>, tile: &mut Tile<'_, f32>) {
    for row in 0..tile.ranges().0.len() {
        let offset = tile.offset(row);
        epilogue.update(tile.line(row), offset);
    }
}

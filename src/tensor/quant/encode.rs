//! From floats to quantized bytes that Burn reads, and that can be read in only one way.

use alloc::sync::Arc;

use num_traits::float::FloatCore;

use super::arrangement::{Packing, Words, blocks_are_runs};
use super::data::{Quantized, block_runs};
use super::format::{BurnFormat, QuantFormat};
use super::scheme::{Dialect, QuantScheme, QuantStore, QuantValue, ScaleType};
use crate::error::{Result, bail};
use crate::parallel;
use crate::prelude::*;
use crate::tensor::{Allocation, Array, DType, Shape};

/// Burn keeps a block's extents in five bytes.
const MAX_BLOCK_RANK: usize = 5;
const MAX_BLOCK_EXTENT: usize = 255;
/// Elements that one thread quantizes at a time.
const TASK: usize = 1 << 18;

impl BurnFormat {
    /// The format that quantizing a tensor of `dtype` and `shape` gives.
    pub fn choose(
        dtype: DType,
        shape: &[usize],
        bits: usize,
        block: Option<&[usize]>,
        dialect: Dialect,
    ) -> Result<Self> {
        let value = match bits {
            8 => QuantValue::Q8S,
            4 => QuantValue::Q4S,
            _ => bail!(Value, "quantize() takes 8 or 4 bits, not {bits}"),
        };
        if !dtype.is_float() {
            bail!(Type, "quantize() needs a floating-point tensor, not {dtype}");
        }
        if let Some(block) = block {
            check_block(shape, block)?;
        }
        Ok(plan(shape, value, block.map(Shape::from_slice), dialect).0)
    }
}

/// Symmetric quantization to a scheme that was [chosen](BurnFormat::choose) for `array`: each block's largest
/// magnitude becomes the largest value.
pub(crate) fn quantize(array: &Array, scheme: &QuantScheme) -> Result<Quantized> {
    let (shape, QuantScheme { value, block, dialect, .. }) = (array.shape(), scheme.clone());
    let (largest, extents) = (f32::from((1u8 << (value.bits() - 1)) - 1), scheme.block_over(shape));
    array.check()?;
    let floats = match array.contiguous_bytes() {
        Some(_) if array.dtype() == DType::F32 => array.clone(),
        _ => array.copy_as(DType::F32)?,
    };
    let floats: &[f32] = bytemuck::cast_slice(floats.contiguous_bytes().unwrap_or_default());

    // Magnitudes are compared as bits, which order as the numbers do and put NaN on top.
    let count = if block.is_some() { floats.len() / extents.iter().product::<usize>() } else { 1 };
    let mut peaks = vec![0u32; count];
    for (run, number) in block_runs(shape, &extents, 0, floats.len()) {
        peaks[number] = floats[run].iter().fold(peaks[number], |peak, float| peak.max(float.abs().to_bits()));
    }
    if peaks.iter().any(|&peak| !f32::from_bits(peak).is_finite()) {
        bail!(Value, "the tensor holds NaN or infinity, which cannot be quantized");
    }
    let scales: Vec<f32> = peaks.iter().map(|&peak| (f32::from_bits(peak) / largest).max(f32::MIN_POSITIVE)).collect();

    let mut codes = Allocation::zeroed(floats.len())?;
    let tasks = codes.chunks_mut(TASK).zip(floats.chunks(TASK)).enumerate();
    parallel::for_each(tasks, parallel::num_threads(), |(): &mut (), (task, (codes, floats))| {
        for (run, number) in block_runs(shape, &extents, task * TASK, floats.len()) {
            for (code, float) in codes[run.clone()].iter_mut().zip(&floats[run]) {
                *code = FloatCore::round(float / scales[number]).clamp(-largest, largest) as i8 as u8;
            }
        }
        Ok(())
    })?;
    assemble(&codes, bytemuck::cast_slice(&scales), shape, plan(shape, value, block, dialect))
}

/// The block for a matrix whose caller names none: about 32 elements, that divide it. `None` if there is no such block.
///
/// Blocks along a row, or of whole rows, are runs, which every release of Burn reads. Others are the last resort, and
/// are chosen only if they are `allowed_across`.
#[cfg(feature = "python")]
pub(crate) fn default_block([rows, columns]: [usize; 2], allowed_across: bool) -> Option<Vec<usize>> {
    const IDEAL: usize = 32;
    /// With fewer elements, a block's scale would take more room than its values.
    const SMALLEST: usize = 8;
    let divisors =
        |extent: usize| (1..=MAX_BLOCK_EXTENT.min(extent)).filter(move |width| extent.is_multiple_of(*width));
    let size = |block: &Vec<usize>| block.iter().product::<usize>();
    let best = |blocks: &mut dyn Iterator<Item = Vec<usize>>| {
        let distance = |block: &Vec<usize>| (size(block).max(IDEAL) << 10) / size(block).min(IDEAL);
        blocks.filter(|block| size(block) >= SMALLEST).min_by_key(distance)
    };
    // Where rows are packed into words, a block takes whole words.
    let along = divisors(columns).filter(|width| !columns.is_multiple_of(8) || width.is_multiple_of(8));
    let whole_rows = divisors(rows).filter(|_| columns < IDEAL).map(|height| vec![height, columns]);
    best(&mut along.map(|width| vec![width]).chain(whole_rows)).or_else(|| {
        let mut tiles = divisors(rows).flat_map(|height| divisors(columns).map(move |width| vec![height, width]));
        best(&mut tiles).filter(|_| allowed_across)
    })
}

fn check_block(shape: &[usize], block: &[usize]) -> Result<()> {
    if !(1..=MAX_BLOCK_RANK).contains(&block.len())
        || block.iter().any(|extent| !(1..=MAX_BLOCK_EXTENT).contains(extent))
    {
        bail!(Value, "a block has 1 to {MAX_BLOCK_RANK} extents of 1 to {MAX_BLOCK_EXTENT}, not {block:?}");
    }
    if block.len() > shape.len()
        || shape.iter().rev().zip(block.iter().rev()).any(|(extent, width)| extent % width != 0)
    {
        bail!(Value, "block {block:?} does not divide the trailing dimensions of shape {shape:?}");
    }
    Ok(())
}

fn scheme(value: QuantValue, block: Option<Shape>, dialect: Dialect) -> QuantScheme {
    QuantScheme {
        dialect,
        value,
        store: QuantStore::PackedU32(0),
        scale: ScaleType::F32,
        block,
        global: None,
        lookup: false,
    }
}

/// The format in which we store `shape`, with f32 scales, and how its values are packed.
pub(super) fn plan(shape: &[usize], value: QuantValue, block: Option<Shape>, dialect: Dialect) -> (BurnFormat, Words) {
    let mut scheme = scheme(value, block, dialect);
    let block = scheme.block_over(shape);
    // Burn 0.21's CPU back end would take such blocks for runs, and give wrong numbers.
    if scheme.block.is_some() && !blocks_are_runs(shape, &block) {
        scheme.dialect = Dialect::Burn22;
    }
    // Burn's releases and back ends agree on packed words only where lines fill them.
    let whole_words = shape.last().is_some_and(|line| line % (32 / value.bits()) == 0);
    if !whole_words && value != QuantValue::E2M1 {
        scheme.store = QuantStore::Native;
    } else if !whole_words {
        scheme.dialect = Dialect::Burn22;
    }
    let words = Words::new(&scheme, shape, Packing::Lines).unwrap_or_else(|| unreachable!("dimension 0 can be packed"));
    let grid = shape.iter().zip(&block).map(|(extent, block)| extent.div_ceil(*block));
    let scales: usize = if scheme.block.is_some() { grid.product() } else { 1 };
    (BurnFormat { scheme, len: words.byte_len() + scales * size_of::<f32>(), packing: None }, words)
}

/// Packs `codes`, given one a byte, and appends the bytes of their f32 `scales`.
pub(super) fn assemble(
    codes: &[u8],
    scales: &[u8],
    shape: &[usize],
    (format, words): (BurnFormat, Words),
) -> Result<Quantized> {
    let mut bytes = Allocation::zeroed(format.len)?;
    words.pack(codes, &mut bytes);
    bytes[words.byte_len()..].copy_from_slice(scales);
    Ok(Quantized::new(bytes.share(), Arc::new(QuantFormat::Burn(format)), shape))
}

//! A quantized tensor's bytes, and their conversion to floats.

use alloc::sync::Arc;

use super::arrangement::{Arrangement, Packing, Reading, Words, candidates, resolve};
use super::scheme::{QuantScheme, QuantStore, QuantValue};
use super::{Decoder, codes, encode};
use crate::error::{Remedy, Result, bail, err};
use crate::parallel;
use crate::prelude::*;
use crate::tensor::{Allocation, Array, DType, Device, Shape, Storage, Threads, Value};

/// Elements that one thread dequantizes at a time.
const TASK: usize = 1 << 18;

/// All that is known of a quantized tensor apart from its shape and bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuantFormat {
    pub scheme: QuantScheme,
    /// The bytes of values and scales together.
    pub len: usize,
    /// The packing, where the file's writer is known.
    pub packing: Option<Packing>,
}

impl QuantFormat {
    /// Whether some release of Burn stores `shape` in this many bytes.
    pub fn fits(&self, shape: &[usize]) -> bool {
        !candidates(&self.scheme, shape, self.len).is_empty()
    }

    /// The format that [`Quantized::repacked`] gives a transposed matrix of `shape`.
    pub fn repacked(&self, shape: &[usize]) -> Self {
        match self.scheme.swapped_axis(shape.len()) {
            Some(axis) => self.swapped(shape, axis),
            None => self.plan_repacking(shape, self.scheme.value).0,
        }
    }

    /// The format of the same bytes, for the tensor whose [swapped](QuantScheme::swapped_axis) `axis` is the last.
    fn swapped(&self, shape: &[usize], axis: usize) -> Self {
        let store = match self.scheme.store {
            QuantStore::Native => QuantStore::Native,
            QuantStore::PackedNative(_) => QuantStore::PackedNative(0),
            QuantStore::PackedU32(_) => QuantStore::PackedU32(0),
        };
        let mut block = self.scheme.block.as_ref().map(|_| self.scheme.block_over(shape));
        block.iter_mut().for_each(|block| block.swap(axis, shape.len() - 1));
        Self { scheme: QuantScheme { store, block, ..self.scheme.clone() }, ..*self }
    }

    fn plan_repacking(&self, shape: &[usize], value: QuantValue) -> (Self, Words) {
        let block = self.scheme.block.as_ref().map(|_| self.scheme.block_over(shape).into_iter().rev().collect());
        encode::plan(shape, value, block, self.scheme.dialect)
    }
}

/// Packed values and scales, exactly as a file holds them.
#[derive(Clone)]
pub(crate) struct Quantized {
    storage: Storage,
    format: Arc<QuantFormat>,
    shape: Shape,
    /// Whether this is a matrix whose bytes hold its transpose.
    transposed: bool,
    /// Whether a product with it may quantize the other operand too. No file holds this.
    quantizes_input: bool,
}

impl Quantized {
    pub fn new(storage: Storage, format: Arc<QuantFormat>, shape: &[usize]) -> Self {
        Self { storage, format, shape: Shape::from_slice(shape), transposed: false, quantizes_input: false }
    }

    pub fn with_storage(&self, storage: Storage) -> Self {
        Self { storage, ..self.clone() }
    }

    #[cfg(feature = "python")]
    pub fn quantizing_input(&self, quantizes_input: bool) -> Self {
        Self { quantizes_input, ..self.clone() }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn format(&self) -> &Arc<QuantFormat> {
        &self.format
    }

    pub fn scheme(&self) -> &QuantScheme {
        &self.format.scheme
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn is_transposed(&self) -> bool {
        self.transposed
    }

    pub fn is_same_view(&self, other: &Self) -> bool {
        self.storage.as_ptr() == other.storage.as_ptr()
            && (&self.format, &self.shape, self.transposed) == (&other.format, &other.shape, other.transposed)
    }

    /// These bytes where the host can read them.
    pub fn on_host(&self) -> Result<Self> {
        Ok(self.with_storage(Value::Quantized(self.clone()).on(Device::Cpu)?.storage().clone()))
    }

    /// The transposed view of a matrix.
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.transposed ^= true;
        self
    }

    /// The transpose of a matrix that is packed by rows, in a scheme that lets a file hold the same bytes.
    #[cfg(feature = "python")]
    pub fn packed_by_columns(&self) -> Option<Self> {
        let (stored, &[rows, columns]) = (self.scheme(), &self.shape[..]) else { return None };
        let mut format = self.format.swapped(&self.shape, 0);
        format.scheme.store = QuantStore::PackedU32(1);
        let is_by_rows = !self.transposed && stored.store == QuantStore::PackedU32(0);
        (is_by_rows && format.scheme.swapped_axis(2).is_some())
            .then(|| Self::new(self.storage.clone(), format.into(), &[columns, rows]))
    }

    /// The axis that has changed places with the last one in the bytes, by a transpose or by the packing.
    pub fn swapped_axis(&self) -> Option<usize> {
        match self.scheme().swapped_axis(self.shape.len()) {
            Some(_) if self.transposed => None,
            axis => axis.or(self.transposed.then_some(0)),
        }
    }

    /// The tensor that the bytes hold in row-major order. It differs from this one by [`Self::swapped_axis`].
    fn as_stored(&self) -> Self {
        let mut stored = if self.transposed { self.clone().transposed() } else { self.clone() };
        if let Some(axis) = self.scheme().swapped_axis(self.shape.len()) {
            stored.format = Arc::new(self.format.swapped(&stored.shape, axis));
            stored.shape.swap(axis, self.shape.len() - 1);
        }
        stored
    }

    /// [`Array::check`] for all values and scales.
    pub fn check(&self) -> Result<()> {
        self.storage.check(|| 0..self.storage.len(), Threads::All)
    }

    /// Where the values and scales lie. Every read of them starts here.
    fn arrangement(&self, reading: Reading) -> Result<Arrangement> {
        self.check()?;
        if self.scheme().lookup {
            bail!(Format, "the values index a lookup table, which the file does not hold");
        }
        let reading = Reading { packing: reading.packing.or(self.format.packing), ..reading };
        resolve(self.scheme(), &self.shape, self.storage.bytes(), reading)
    }

    /// The scale of the whole tensor, by which each block's is multiplied.
    fn global_scale(&self, arrangement: &Arrangement) -> f32 {
        let rest = &self.storage.bytes()[arrangement.scales.end..];
        self.scheme().global.and_then(|global| codes::scales(rest, global).next()).unwrap_or(1.0)
    }

    /// The block scales, each multiplied by the tensor's.
    fn scales(&self, arrangement: &Arrangement) -> Vec<f32> {
        let global = self.global_scale(arrangement);
        let scales = codes::scales(&self.storage.bytes()[arrangement.scales.clone()], arrangement.scale);
        scales.map(|scale| global * scale).collect()
    }

    /// The type that the codes really have.
    ///
    /// Burn's CPU back end has no E2M1, and keeps whole numbers from -6 to 6 under that name, a
    /// byte each.
    fn code_type(&self, arrangement: &Arrangement) -> Result<QuantValue> {
        let value = self.scheme().value;
        if value != QuantValue::E2M1 || arrangement.words.bits != 8 {
            return Ok(value);
        }
        match self.storage.bytes()[..arrangement.words.byte_len()].iter().max() {
            None | Some(0 | 7..=15) => Ok(value),
            Some(16..) => Ok(QuantValue::Q4S),
            Some(_) => bail!(Format, "the unpacked E2M1 values read equally well as bit patterns and as whole numbers"),
        }
    }

    pub fn dequantize(&self, reading: Reading) -> Result<Array> {
        if self.storage.device() != Device::Cpu {
            return Value::Dense(self.on_host()?.dequantize(reading)?).on(self.storage.device())?.as_array();
        }
        if let Some(axis) = self.swapped_axis() {
            let floats = Value::Dense(self.as_stored().dequantize(reading)?);
            let floats = floats.transpose(axis as isize, -1)?.dense("dequantize()")?;
            // Only a transposed view gives a transposed view.
            return if self.transposed { Ok(floats) } else { floats.contiguous() };
        }
        let decoder = self.decoder(reading)?;
        Array::build(DType::F32, &self.shape, |bytes| {
            let tasks = bytemuck::cast_slice_mut::<_, f32>(bytes).chunks_mut(TASK).enumerate();
            parallel::for_each(tasks, parallel::num_threads(), |(): &mut (), (task, floats)| {
                decoder.read(task * TASK, floats);
                Ok(())
            })
        })
    }

    /// A reader of the numbers in the order in which they are stored, whatever [axis is swapped](Self::swapped_axis).
    pub fn decoder(&self, reading: Reading) -> Result<Decoder> {
        let stored = self.as_stored();
        let arrangement = stored.arrangement(reading)?;
        let (value, global) = (stored.code_type(&arrangement)?, stored.global_scale(&arrangement));
        Ok(Decoder::new(self.storage.clone(), arrangement, value, global, self.quantizes_input))
    }

    /// The same numbers in bytes that follow this shape, so that a file can hold them.
    pub fn repacked(&self) -> Result<Self> {
        if !self.transposed {
            return Ok(self.clone());
        }
        if self.swapped_axis().is_none() {
            return Ok(self.as_stored());
        }
        if self.storage.device() != Device::Cpu {
            let repacked = self.on_host()?.repacked()?;
            let moved = Value::Quantized(repacked.clone()).on(self.storage.device())?;
            return Ok(repacked.with_storage(moved.storage().clone()));
        }
        let stored = self.clone().transposed();
        let arrangement = stored.arrangement(Reading::default())?;
        if arrangement.tiled.len() != 2 {
            return Err(err!(Value, "blocks that are runs of a matrix do not survive transposing it")
                .with_remedy(Remedy::Dequantize));
        }
        let transpose = |array: Array| array.permuted(&[1, 0])?.copy_as(array.dtype());
        let codes = transpose(Array::build(DType::U8, &stored.shape, |codes| {
            arrangement.words.unpack(self.storage.bytes(), 0, codes);
            Ok(())
        })?)?;
        let grid = match self.scheme().block {
            Some(_) => [0, 1].map(|dim| stored.shape[dim].div_ceil(arrangement.block[dim])),
            None => [1, 1],
        };
        let scales = Allocation::copy_of(bytemuck::cast_slice(&stored.scales(&arrangement)))?;
        let scales = transpose(Array::new(scales.share(), DType::F32, &grid)?)?;
        let plan = self.format.plan_repacking(&self.shape, stored.code_type(&arrangement)?);
        encode::assemble(codes.storage().bytes(), scales.storage().bytes(), &self.shape, plan)
    }
}

/// Splits `len` elements from the `first`th into runs within one block each. Gives each run with its block's index.
pub(super) fn block_runs(
    shape: &[usize],
    block: &[usize],
    first: usize,
    len: usize,
) -> impl Iterator<Item = (core::ops::Range<usize>, usize)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        if done == len {
            return None;
        }
        let (mut index, mut number, mut stride) = (first + done, 0, 1);
        let run = match (shape.last(), block.last()) {
            (Some(line), Some(width)) => (width - index % line % width).min(line - index % line),
            _ => 1,
        };
        for (extent, width) in shape.iter().zip(block).rev() {
            number += index % extent / width * stride;
            stride *= extent.div_ceil(*width);
            index /= extent;
        }
        let start = done;
        done = len.min(done + run);
        Some((start..done, number))
    })
}

//! A quantized tensor's bytes, and their conversion to floats.

use alloc::sync::Arc;

use super::arrangement::{Arrangement, Reading, resolve};
use super::decode::BurnDecoder;
use super::scheme::{QuantScheme, QuantValue};
use super::{BurnFormat, Decoder, GgmlType, QuantFormat, codes, encode};
use crate::error::{Remedy, Result, bail, err};
use crate::parallel;
use crate::prelude::*;
use crate::tensor::{Allocation, Array, DType, Device, Shape, Storage, Threads, Value, byte_len};

/// Elements that one thread dequantizes at a time.
const TASK: usize = 1 << 18;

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

    /// The tensor whose rows of blocks are the rows of `bytes`.
    pub fn of_ggml_rows(kind: GgmlType, bytes: &Array) -> Result<Self> {
        let Some(shape) = kind.shape_of_values(bytes.shape()).filter(|_| bytes.dtype() == DType::U8) else {
            bail!(Value, "{} of shape {:?} are no rows of {} blocks", bytes.dtype(), bytes.shape(), kind.name());
        };
        byte_len(&shape, size_of::<f64>())?;
        let is_whole = bytes.geometry().is_contiguous() && bytes.nbytes() == bytes.storage().len();
        let storage = if is_whole { bytes.storage().clone() } else { bytes.copy_as(DType::U8)?.storage().clone() };
        Ok(Self::new(storage, QuantFormat::Ggml(kind).into(), &shape))
    }

    /// The inverse of [`Self::of_ggml_rows`]. A transposed view gives the rows as they are stored.
    #[cfg(feature = "python")]
    pub fn ggml_rows(&self) -> Option<(GgmlType, Array)> {
        let kind = self.format.ggml()?;
        let shape = kind.shape_of_bytes(&self.as_stored().shape)?;
        Some((kind, Array::new(self.storage.clone(), DType::U8, &shape).ok()?))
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
        use super::QuantStore;

        let (stored, &[rows, columns]) = (self.format.burn()?, &self.shape[..]) else { return None };
        let mut format = stored.swapped(&self.shape, 0);
        format.scheme.store = QuantStore::PackedU32(1);
        let is_by_rows = !self.transposed && stored.scheme.store == QuantStore::PackedU32(0);
        (is_by_rows && format.scheme.swapped_axis(2).is_some())
            .then(|| Self::new(self.storage.clone(), QuantFormat::Burn(format).into(), &[columns, rows]))
    }

    /// The axis that has changed places with the last one in the bytes, by a transpose or by the packing.
    pub fn swapped_axis(&self) -> Option<usize> {
        match self.format.burn().and_then(|format| format.scheme.swapped_axis(self.shape.len())) {
            Some(_) if self.transposed => None,
            axis => axis.or(self.transposed.then_some(0)),
        }
    }

    /// The tensor that the bytes hold in row-major order. It differs from this one by [`Self::swapped_axis`].
    fn as_stored(&self) -> Self {
        let mut stored = if self.transposed { self.clone().transposed() } else { self.clone() };
        if let Some(format) = self.format.burn()
            && let Some(axis) = format.scheme.swapped_axis(self.shape.len())
        {
            stored.format = Arc::new(QuantFormat::Burn(format.swapped(&stored.shape, axis)));
            stored.shape.swap(axis, self.shape.len() - 1);
        }
        stored
    }

    /// [`Array::check`] for all values and scales.
    pub fn check(&self) -> Result<()> {
        self.storage.check(|| 0..self.storage.len(), Threads::All)
    }

    /// Where the values and scales lie. Every read of them starts here.
    fn arrangement(&self, format: &BurnFormat, reading: Reading) -> Result<Arrangement> {
        self.check()?;
        if format.scheme.lookup {
            bail!(Format, "the values index a lookup table, which the file does not hold");
        }
        let reading = Reading { packing: reading.packing.or(format.packing), ..reading };
        resolve(&format.scheme, &self.shape, self.storage.bytes(), reading)
    }

    /// The scale of the whole tensor, by which each block's is multiplied.
    fn global_scale(&self, scheme: &QuantScheme, arrangement: &Arrangement) -> f32 {
        let rest = &self.storage.bytes()[arrangement.scales.end..];
        scheme.global.and_then(|global| codes::scales(rest, global).next()).unwrap_or(1.0)
    }

    /// The block scales, each multiplied by the tensor's.
    fn scales(&self, scheme: &QuantScheme, arrangement: &Arrangement) -> Vec<f32> {
        let global = self.global_scale(scheme, arrangement);
        let scales = codes::scales(&self.storage.bytes()[arrangement.scales.clone()], arrangement.scale);
        scales.map(|scale| global * scale).collect()
    }

    /// The type that the codes really have.
    ///
    /// Burn's CPU back end has no E2M1, and keeps whole numbers from -6 to 6 under that name, a
    /// byte each.
    fn code_type(&self, scheme: &QuantScheme, arrangement: &Arrangement) -> Result<QuantValue> {
        let value = scheme.value;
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
        match &*stored.format {
            QuantFormat::Burn(format @ BurnFormat { scheme, .. }) => {
                let arrangement = stored.arrangement(format, reading)?;
                let (value, global) =
                    (stored.code_type(scheme, &arrangement)?, stored.global_scale(scheme, &arrangement));
                let decoder = BurnDecoder::new(self.storage.clone(), arrangement, value, global, self.quantizes_input);
                Ok(Decoder::Burn(decoder.into()))
            }
            &QuantFormat::Ggml(kind) => {
                kind.check_decodable()?;
                self.check().map(|()| Decoder::Ggml(kind, self.storage.clone()))
            }
        }
    }

    /// The same numbers in bytes that follow this shape, so that a file can hold them.
    pub fn repacked(&self) -> Result<Self> {
        if !self.transposed {
            return Ok(self.clone());
        }
        if self.swapped_axis().is_none() {
            return Ok(self.as_stored());
        }
        let Some(format @ BurnFormat { scheme, .. }) = self.format.burn() else {
            return Err(err!(Value, "GGUF's blocks do not survive transposing").with_remedy(Remedy::Dequantize));
        };
        if self.storage.device() != Device::Cpu {
            let repacked = self.on_host()?.repacked()?;
            let moved = Value::Quantized(repacked.clone()).on(self.storage.device())?;
            return Ok(repacked.with_storage(moved.storage().clone()));
        }
        let stored = self.clone().transposed();
        let arrangement = stored.arrangement(format, Reading::default())?;
        if arrangement.tiled.len() != 2 {
            return Err(err!(Value, "blocks that are runs of a matrix do not survive transposing it")
                .with_remedy(Remedy::Dequantize));
        }
        let transpose = |array: Array| array.permuted(&[1, 0])?.copy_as(array.dtype());
        let codes = transpose(Array::build(DType::U8, &stored.shape, |codes| {
            arrangement.words.unpack(self.storage.bytes(), 0, codes);
            Ok(())
        })?)?;
        let grid = match scheme.block {
            Some(_) => [0, 1].map(|dim| stored.shape[dim].div_ceil(arrangement.block[dim])),
            None => [1, 1],
        };
        let scales = Allocation::copy_of(bytemuck::cast_slice(&stored.scales(scheme, &arrangement)))?;
        let scales = transpose(Array::new(scales.share(), DType::F32, &grid)?)?;
        let plan = format.plan_repacking(&self.shape, stored.code_type(scheme, &arrangement)?);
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

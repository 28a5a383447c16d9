//! A batch of matrices in any dtype, read a panel at a time. That is why narrow weights never need a wide copy.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::lookahead;
use super::matrix::Matrix;
use crate::error::Result;
use crate::ops::kernel::SliceReader;
use crate::tensor::quant::{Decoder, PackedRows};
use crate::tensor::{Array, DType, Geometry, Number, Scratch, Value, cast};

/// Where a thread keeps a panel that had to be converted.
pub(crate) type PanelBuffers = (SliceReader, Scratch);

pub(crate) struct MatrixBatch {
    source: MatrixData,
    /// Its last two dimensions are the matrix's.
    pub geometry: Geometry,
}

enum MatrixData {
    Dense(Array),
    Quantized(Decoder),
}

impl From<Array> for MatrixBatch {
    fn from(array: Array) -> Self {
        Self { geometry: array.geometry().clone(), source: MatrixData::Dense(array) }
    }
}

impl MatrixBatch {
    pub fn new(value: Value) -> Result<Self> {
        let quantized = match value {
            Value::Dense(array) => return Ok(array.into()),
            Value::Quantized(quantized) => quantized,
        };
        let geometry = match (quantized.swapped_axis(), quantized.shape()) {
            (None, shape) => Geometry::contiguous(shape),
            (Some(_), &[rows, columns]) => Geometry::contiguous(&[columns, rows]).permuted(&[1, 0]),
            // No view merges dimensions that are stored out of order, as a convolution needs.
            (Some(_), _) => return quantized.dequantize(Default::default()).map(Self::from),
        };
        Ok(Self { source: MatrixData::Quantized(quantized.decoder(Default::default())?), geometry })
    }

    /// The same elements under another shape, copied only if no view can show them so.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self> {
        if self.geometry.shape[..] == *shape {
            return Ok(self);
        }
        match (self.geometry.reshaped(shape), &self.source) {
            (Some(geometry), _) => Ok(Self { geometry, ..self }),
            (None, MatrixData::Dense(array)) => Ok(array.view(self.geometry)?.reshape(shape)?.into()),
            (None, MatrixData::Quantized(_)) => unreachable!("only a matrix is strided, and it is not reshaped"),
        }
    }

    pub fn transposed(mut self) -> Self {
        let last = self.geometry.rank() - 1;
        self.geometry.swap(last - 1, last);
        self
    }

    /// Its matrices repeated to a batch of this shape.
    pub fn batched(self, batch: &[usize]) -> Result<Self> {
        let geometry = self.geometry.broadcast(&[batch, &self.shape()].concat())?;
        Ok(Self { geometry, ..self })
    }

    /// The rows and columns of each matrix.
    pub fn shape(&self) -> [usize; 2] {
        [2, 1].map(|from_end| self.geometry.shape[self.geometry.rank() - from_end])
    }

    pub fn strides(&self) -> [isize; 2] {
        [2, 1].map(|from_end| self.geometry.strides[self.geometry.rank() - from_end])
    }

    pub fn holds(&self, dtype: DType) -> bool {
        matches!(&self.source, MatrixData::Dense(array) if array.dtype() == dtype)
    }

    /// Its columns as they are stored, if it is one quantized matrix that kernels can read so.
    pub fn packed_columns(&self) -> Option<PackedRows<'_>> {
        let depth = self.shape()[0];
        match &self.source {
            MatrixData::Quantized(decoder) if self.strides() == [1, depth as isize] => decoder.packed_rows(depth),
            MatrixData::Quantized(_) | MatrixData::Dense(_) => None,
        }
    }

    /// Tells [`lookahead`] that these elements, which later calls will read again, are about to be read.
    pub fn note_read(&self) {
        match &self.source {
            MatrixData::Dense(array) => lookahead::note(array.addresses()),
            MatrixData::Quantized(decoder) => decoder.addresses().into_iter().for_each(lookahead::note),
        }
    }

    /// A part of the `batch`th matrix: in place if it holds `T`, and otherwise converted in its own order.
    pub fn panel<'a, T: Number>(
        &'a self,
        batch: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        (reader, scratch): &'a mut PanelBuffers,
    ) -> Result<Matrix<'a, T>> {
        let (mut shape, mut strides) = ([rows.len(), columns.len()], self.strides());
        if shape.contains(&0) {
            return Ok(Matrix::row_major(&[], shape));
        }
        let [height, width] = self.shape();
        let start = self.geometry.position((batch * height + rows.start) * width + columns.start);
        if let MatrixData::Dense(array) = &self.source
            && let Some(elements) = array.elements()
        {
            return Ok(Matrix::new(elements, start, shape, strides));
        }
        // The copy follows the dimension with the smaller stride, so that it reads memory in order.
        let gap = |dim: usize| if strides[dim] == 0 { usize::MAX } else { strides[dim].unsigned_abs() };
        let is_column_major = shape[1] == 1 || shape[0] > 1 && gap(0) <= gap(1);
        if is_column_major {
            shape.reverse();
            strides.reverse();
        }
        let len = shape[0] * shape[1];
        let elements = match &self.source {
            MatrixData::Dense(array) => {
                let view =
                    array.view(Geometry { shape: shape[..].into(), strides: strides[..].into(), offset: start })?;
                cast_slice(reader.copy(&view, T::KIND, 0..len)?)
            }
            MatrixData::Quantized(decoder) => decode(decoder, start as usize, shape, strides, scratch)?,
        };
        let matrix = Matrix::row_major(elements, shape);
        Ok(if is_column_major { matrix.transposed() } else { matrix })
    }
}

fn decode<'a, T: Number>(
    decoder: &Decoder,
    start: usize,
    shape: [usize; 2],
    strides: [isize; 2],
    scratch: &'a mut Scratch,
) -> Result<&'a [T]> {
    let (len, [row_step, column_step]) = (shape[0] * shape[1], strides.map(isize::unsigned_abs));
    let fill = |floats: &mut [f32]| match column_step {
        1 if row_step == shape[1] => decoder.read(start, floats),
        1 => floats.chunks_mut(shape[1]).zip(0..).for_each(|(line, row)| decoder.read(start + row * row_step, line)),
        _ => floats.chunks_mut(1).enumerate().for_each(|(index, one)| {
            decoder.read(start + index / shape[1] * row_step + index % shape[1] * column_step, one);
        }),
    };
    let panel = scratch.slice::<T>(len)?;
    if T::KIND == DType::F32 {
        fill(cast_slice_mut(panel));
    } else {
        let mut narrow = Scratch::default();
        let floats = narrow.slice(len)?;
        fill(floats);
        cast(cast_slice(floats), DType::F32, cast_slice_mut(panel), T::KIND);
    }
    Ok(panel)
}

//! What a `TensorProto` says of itself, without its data.

use std::ops::Range;

use super::unpack::{DOUBLE_DATA, FLOAT_DATA, INT32_DATA, INT64_DATA, Narrow, UINT64_DATA};
use super::wire::{Field, Message, WireType, key_and_value, text};
use crate::error::{Result, bail};
use crate::formats::common::cursor::Cursor;
use crate::formats::common::head::check_count;
use crate::limits::MAX_RANK;
use crate::tensor::{DType, Shape};

const STRING: i64 = 8;

#[derive(Default)]
pub(super) struct TensorProto {
    pub name: String,
    pub shape: Shape,
    pub data_type: i64,
    pub data: Data,
}

/// Where a tensor's elements are.
#[derive(Default)]
pub(super) enum Data {
    #[default]
    Missing,
    /// Little-endian bytes in the model's own file.
    Raw(Range<u64>),
    /// The repeated field with this `number`.
    Typed {
        number: u64,
        /// From its first tag to the end of its last value.
        span: Range<u64>,
        /// Its bytes, if they are one packed run.
        packed: Option<Range<u64>>,
    },
    /// Little-endian bytes in another file.
    External(Box<External>),
    /// In a form that we do not read, for this reason.
    Unreadable(&'static str),
}

#[derive(Default)]
pub(super) struct External {
    pub location: String,
    pub offset: u64,
    /// Zero if it is not given.
    pub len: u64,
}

/// What one of ONNX's data types loads as.
#[derive(Clone, Copy)]
pub(super) struct ElementType {
    pub dtype: DType,
    /// The typed field that may hold it.
    pub field: u64,
    /// What is stored, if that is narrower than any dtype.
    pub narrow: Option<Narrow>,
}

fn read_dims(cursor: &mut Cursor<'_>, field: &Field, shape: &mut Shape) -> Result<()> {
    field.each_integer(cursor, |extent| {
        let Ok(extent) = extent.try_into() else { bail!(Format, "a tensor has a dimension of {extent}") };
        shape.push(extent);
        check_count(shape.len(), MAX_RANK, "dimensions")
    })
}

impl TensorProto {
    pub fn read(cursor: &mut Cursor<'_>, mut message: Message) -> Result<Self> {
        let (mut tensor, mut raw, mut external) = (Self::default(), None, External::default());
        let (mut is_external, mut is_segment) = (false, false);
        while let Some(field) = message.next(cursor)? {
            match field.number {
                1 => read_dims(cursor, &field, &mut tensor.shape)?,
                2 => tensor.data_type = field.integer()?,
                3 => is_segment = true,
                8 => tensor.name = text(cursor, field.bytes()?)?,
                9 => raw = Some(field.bytes()?),
                13 => external.read_entry(cursor, &field.message()?)?,
                14 => is_external = field.integer()? == 1,
                FLOAT_DATA | INT32_DATA | INT64_DATA | DOUBLE_DATA | UINT64_DATA => tensor.add_typed(field)?,
                _ => {}
            }
        }
        cursor.charge((size_of::<Self>() + size_of_val(&tensor.shape[..])) as u64)?;
        let data = match raw {
            _ if is_segment => Data::Unreadable("it is a segment of a larger tensor"),
            _ if is_external => Data::External(external.into()),
            Some(bytes) => Data::Raw(bytes),
            None => tensor.data,
        };
        Ok(Self { data, ..tensor })
    }

    /// A `SparseTensorProto`, which goes by the name of its values.
    pub fn read_sparse(cursor: &mut Cursor<'_>, mut message: Message) -> Result<Self> {
        let values = Message(message.find(cursor, 1)?);
        let (values, mut shape) = (Self::read(cursor, values)?, Shape::new());
        while let Some(field) = message.next(cursor)? {
            if field.number == 3 {
                read_dims(cursor, &field, &mut shape)?;
            }
        }
        cursor.charge(size_of_val(&shape[..]) as u64)?;
        Ok(Self { shape, data: Data::Unreadable("it is a sparse tensor"), ..values })
    }

    fn add_typed(&mut self, field: Field) -> Result<()> {
        let Data::Typed { number, span, packed } = &mut self.data else {
            let (number, span) = (field.number, field.start..field.payload.end);
            self.data =
                Data::Typed { number, span, packed: (field.kind == WireType::Delimited).then_some(field.payload) };
            return Ok(());
        };
        if *number != field.number {
            bail!(Format, "the tensor at byte {} has data in two typed fields", span.start);
        }
        (span.end, *packed) = (field.payload.end, None);
        Ok(())
    }

    pub fn holds_strings(&self) -> bool {
        self.data_type == STRING
    }

    pub fn element_type(&self) -> Option<ElementType> {
        let float = |exponent, mantissa| (DType::F32, Some(Narrow::Float { exponent, mantissa }));
        let (dtype, narrow) = match self.data_type {
            21 => (DType::U8, Some(Narrow::Unsigned(4))),
            22 => (DType::I8, Some(Narrow::Signed(4))),
            23 if self.shape.last().is_some_and(|row| row.is_multiple_of(2)) => (DType::F4E2M1x2, None),
            23 => float(2, 1),
            25 => (DType::U8, Some(Narrow::Unsigned(2))),
            26 => (DType::I8, Some(Narrow::Signed(2))),
            27 => float(2, 3),
            28 => float(3, 2),
            id => {
                return PLAIN.iter().find(|row| row.0 == id).map(|&(_, dtype, field)| ElementType {
                    dtype,
                    field,
                    narrow: None,
                });
            }
        };
        Some(ElementType { dtype, field: INT32_DATA, narrow })
    }
}

const PLAIN: [(i64, DType, u64); 20] = [
    (1, DType::F32, FLOAT_DATA),
    (2, DType::U8, INT32_DATA),
    (3, DType::I8, INT32_DATA),
    (4, DType::U16, INT32_DATA),
    (5, DType::I16, INT32_DATA),
    (6, DType::I32, INT32_DATA),
    (7, DType::I64, INT64_DATA),
    (9, DType::Bool, INT32_DATA),
    (10, DType::F16, INT32_DATA),
    (11, DType::F64, DOUBLE_DATA),
    (12, DType::U32, UINT64_DATA),
    (13, DType::U64, UINT64_DATA),
    (14, DType::C64, FLOAT_DATA),
    (15, DType::C128, DOUBLE_DATA),
    (16, DType::BF16, INT32_DATA),
    (17, DType::F8E4M3, INT32_DATA),
    (18, DType::F8E4M3Fnuz, INT32_DATA),
    (19, DType::F8E5M2, INT32_DATA),
    (20, DType::F8E5M2Fnuz, INT32_DATA),
    (24, DType::F8E8M0, INT32_DATA),
];

impl External {
    fn read_entry(&mut self, cursor: &mut Cursor<'_>, entry: &Message) -> Result<()> {
        let (key, value) = key_and_value(cursor, entry)?;
        let value = text(cursor, value)?;
        match (&*key, value.parse()) {
            ("location", _) => self.location = value,
            ("offset", Ok(offset)) => self.offset = offset,
            ("length", Ok(len)) => self.len = len,
            ("offset" | "length", Err(_)) => bail!(Format, "the {key} of some external data is {value:?}"),
            _ => {}
        }
        Ok(())
    }
}

//! Recognizing the calls by which NumPy would rebuild an array or a scalar.

use std::ops::Range;

use super::heap::{Heap, Item, Object};
use super::tensor::{check_shape, dtype_named};
use crate::error::{Remedy, Result, err};
use crate::formats::common::index::encode_latin1;
use crate::formats::numpy::{dtype_of, geometry};
use crate::tensor::{DType, Geometry, Scalar, Shape};

/// An array whose elements a tensor can hold.
#[derive(Clone)]
pub(in crate::formats) struct PickledArray {
    /// The array's own object, which tells it from another with the same bytes.
    pub item: Item,
    pub data: PickledBytes,
    pub dtype: DType,
    pub is_big_endian: bool,
    pub view: Geometry,
    /// Whether it stands for a tensor of torch's.
    pub is_tensor: bool,
}

/// A `bytes` object, as a range of the pickle.
#[derive(Clone)]
pub(in crate::formats) struct PickledBytes {
    pub range: Range<u32>,
    /// Before protocol 3, Python 3 spells bytes as the text that encodes to them in Latin-1.
    pub is_text: bool,
}

impl PickledBytes {
    /// Whether it may stand for `len` bytes. Only decoding a text tells for sure.
    fn may_have_len(&self, len: usize) -> bool {
        (len..=len.saturating_mul(1 + usize::from(self.is_text))).contains(&self.range.len())
    }
}

/// The arguments by which an array is rebuilt.
struct ArrayParts {
    shape: Item,
    dtype: Item,
    data: Item,
    order: Order,
}

enum Order {
    RowMajor,
    ColumnMajor,
    /// Row-major, and then transposed by these axes.
    Permuted(Item),
}

/// What the pickle says of a dtype.
struct Descriptor<'a> {
    /// Such as `f4` or `U12`, or the name of a type from `ml_dtypes`.
    code: &'a [u8],
    dtype: Option<DType>,
    is_big_endian: bool,
    has_fields: bool,
}

impl Descriptor<'_> {
    fn in_words(&self) -> String {
        match self.code {
            _ if self.has_fields => "records".into(),
            [b'O', ..] => "Python objects".into(),
            [b'U' | b'S', ..] => "strings".into(),
            code => format!("dtype '{}'", code[..code.len().min(32)].escape_ascii()),
        }
    }
}

impl<'a> Heap<'a> {
    /// The function and the arguments of a call into NumPy's core, which version 2 renamed.
    fn numpy_call(&self, item: Item) -> Option<(&'a [u8], &[Item])> {
        let (module, name, arguments) = self.call(item)?;
        (module.starts_with(b"numpy.core.") || module.starts_with(b"numpy._core.")).then_some((name, arguments))
    }

    fn array_parts(&self, item: Item) -> Option<ArrayParts> {
        match self.numpy_call(item)? {
            (b"_reconstruct", &[class, ..]) => {
                // Other subclasses may give the elements another meaning, with a mask or a unit.
                let (module, b"ndarray" | b"matrix" | b"memmap" | b"recarray") = self.global(class)? else {
                    return None;
                };
                let (&[_, shape, dtype, is_fortran, data] | &[shape, dtype, is_fortran, data]) =
                    self.state_tuple(item)?
                else {
                    return None;
                };
                let order = match is_fortran {
                    Item::Bool(false) | Item::Int(0) => Order::RowMajor,
                    Item::Bool(true) | Item::Int(_) => Order::ColumnMajor,
                    Item::None | Item::Object(_) => return None,
                };
                (module == b"numpy" || module.starts_with(b"numpy.")).then_some(ArrayParts {
                    shape,
                    dtype,
                    data,
                    order,
                })
            }
            (b"_frombuffer", &[data, dtype, shape, order, ref axes @ ..]) => {
                let order = match (self.text(order)?, axes) {
                    (b"C", [] | [Item::None]) => Order::RowMajor,
                    (b"F", [] | [Item::None]) => Order::ColumnMajor,
                    (b"K", &[axes]) => Order::Permuted(axes),
                    _ => return None,
                };
                Some(ArrayParts { shape, dtype, data, order })
            }
            _ => None,
        }
    }

    fn descriptor(&self, item: Item) -> Option<Descriptor<'a>> {
        let (b"numpy", b"dtype", &[code, ..]) = self.call(item)? else { return None };
        let &[_version, order, subarray, names, ..] = self.state_tuple(item)? else { return None };
        let (code, dtype) = match (self.text(code), self.global(code)) {
            (Some(code), _) => (code, dtype_of(code)),
            // Its narrower types take a byte for each element, unlike ours of those names.
            (_, Some((b"ml_dtypes", name))) if name == b"bfloat16" || name.starts_with(b"float8_") => {
                (name, dtype_named(name))
            }
            (_, class) => (class?.1, None),
        };
        let (order, has_fields) = (self.text(order)?, subarray != Item::None || names != Item::None);
        // Without a stated order, only single bytes mean the same on every machine.
        let dtype = dtype.filter(|dtype| !has_fields && (matches!(order, b"<" | b">") || dtype.size() == 1));
        Some(Descriptor { code, dtype, is_big_endian: order == b">", has_fields })
    }

    fn pickled_bytes(&self, item: Item) -> Option<PickledBytes> {
        // Python 2's strings are bytes.
        if let Object::Bytes(range) | Object::Text(range) = self.object(item)? {
            return Some(PickledBytes { range: range.clone(), is_text: false });
        }
        match self.call(item)? {
            (b"_codecs", b"encode", &[text, encoding]) if matches!(self.text(encoding)?, b"latin1" | b"latin-1") => {
                let Object::Text(range) = self.object(text)? else { return None };
                Some(PickledBytes { range: range.clone(), is_text: true })
            }
            (b"__builtin__" | b"builtins", b"bytes", []) => Some(PickledBytes { range: 0..0, is_text: false }),
            _ => None,
        }
    }

    /// The `bytes` that `item` is, if it is the call by which a protocol before 3 spells them.
    pub(super) fn spelled_bytes(&self, item: Item) -> Result<Option<Vec<u8>>> {
        let Some(data) = self.pickled_bytes(item) else { return Ok(None) };
        self.budget.spend(data.range.len())?;
        let characters = str::from_utf8(self.bytes(&data.range)).ok().map(|text| text.chars().count());
        Ok(characters.and_then(|len| self.decode(&data, len)))
    }

    /// The dtype that `item` is, if it is one of NumPy's that a tensor can have.
    pub(super) fn numpy_dtype(&self, item: Item) -> Option<DType> {
        self.descriptor(item).filter(|descriptor| !descriptor.is_big_endian)?.dtype
    }

    /// The array that `item` is, if it is one that a tensor can hold.
    pub(super) fn array(&self, item: Item) -> Result<Option<PickledArray>> {
        let recognize = || {
            let parts = self.array_parts(item)?;
            let (descriptor, shape) = (self.descriptor(parts.dtype)?, self.sizes(parts.shape).ok()?);
            check_shape(&shape).ok()?;
            let view = match parts.order {
                Order::RowMajor => geometry(&shape, false),
                Order::ColumnMajor => geometry(&shape, true),
                Order::Permuted(axes) => {
                    let is_permutation =
                        |axes: &Shape| axes.len() == shape.len() && (0..shape.len()).all(|axis| axes.contains(&axis));
                    geometry(&shape, false).permuted(&self.sizes(axes).ok().filter(is_permutation)?)
                }
            };
            let (data, dtype) = (self.pickled_bytes(parts.data)?, descriptor.dtype?);
            let is_big_endian = descriptor.is_big_endian && dtype.size() > 1;
            Some(PickledArray { item, data, dtype, is_big_endian, view, is_tensor: false })
        };
        let Some(array) = recognize() else { return Ok(None) };
        let (len, found) = (array.view.numel() * array.dtype.size(), array.data.range.len());
        if !array.data.may_have_len(len) {
            return Err(err!(Format, "its elements should take {len} bytes, but take {found}; the file is damaged")
                .with_values(len, found)
                .with_remedy(Remedy::FetchAgain));
        }
        Ok(Some(array))
    }

    fn scalar_parts(&self, item: Item) -> Option<(Descriptor<'a>, Option<PickledBytes>)> {
        let (b"scalar", &[dtype, data]) = self.numpy_call(item)? else { return None };
        Some((self.descriptor(dtype)?, self.pickled_bytes(data)))
    }

    /// The `len` bytes that `data` stands for.
    fn decode(&self, data: &PickledBytes, len: usize) -> Option<Vec<u8>> {
        let stored = data.may_have_len(len).then(|| self.bytes(&data.range))?;
        let mut bytes = stored[..len].to_vec();
        (!data.is_text || encode_latin1(stored, &mut bytes).is_ok()).then_some(bytes)
    }

    pub(super) fn numpy_scalar(&self, item: Item) -> Option<Scalar> {
        let (descriptor, data) = self.scalar_parts(item)?;
        let dtype = descriptor.dtype.filter(|dtype| dtype.is_scalar())?;
        let mut bytes = self.decode(&data?, dtype.size())?;
        if descriptor.is_big_endian {
            bytes.reverse();
        }
        Some(Scalar::read(dtype, &bytes))
    }

    /// The text that `item` is, if it is a `numpy.str_`, which is stored as UTF-32.
    pub(in crate::formats) fn numpy_text(&self, item: Item) -> Result<Option<String>> {
        let Some((Descriptor { code: [b'U', digits @ ..], is_big_endian, .. }, Some(data))) = self.scalar_parts(item)
        else {
            return Ok(None);
        };
        self.budget.spend(digits.len().saturating_add(data.range.len()))?;
        let len = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<usize>().ok()?.checked_mul(4));
        let number = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let bytes = len.and_then(|len| self.decode(&data, len));
        Ok(bytes.and_then(|bytes| bytes.as_chunks().0.iter().map(|&code| char::from_u32(number(code))).collect()))
    }

    /// The type of an array or a scalar, with the reason if its dtype keeps it from being read.
    pub(super) fn numpy_type_name(&self, item: Item) -> Option<String> {
        if let Some((descriptor, _)) = self.scalar_parts(item) {
            return Some(match descriptor.dtype {
                Some(dtype) => format!("numpy.{dtype}"),
                None if descriptor.code.starts_with(b"U") => "numpy.str_".into(),
                None => format!("a NumPy scalar of {}", descriptor.in_words()),
            });
        }
        Some(match self.descriptor(self.array_parts(item)?.dtype) {
            Some(Descriptor { dtype: Some(_), .. }) => "numpy.ndarray".into(),
            Some(descriptor) => format!("numpy.ndarray of {}, which no tensor can hold", descriptor.in_words()),
            None => "numpy.ndarray of a dtype that no tensor has".into(),
        })
    }
}

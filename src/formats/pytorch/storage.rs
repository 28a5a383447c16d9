//! The storages that lie outside the pickle, and the views of them that tensors are.

use super::heap::{Heap, Item};
use super::tensor::{PickledTensor, malformed};
use crate::error::{Result, bail};
use crate::tensor::{DType, Geometry, byte_len};

const STORAGES: [(&str, DType); 28] = [
    ("Float", DType::F32),
    ("Half", DType::F16),
    ("BFloat16", DType::BF16),
    ("Double", DType::F64),
    ("Long", DType::I64),
    ("Int", DType::I32),
    ("Short", DType::I16),
    ("Char", DType::I8),
    ("Byte", DType::U8),
    ("Bool", DType::Bool),
    ("ComplexFloat", DType::C64),
    ("ComplexDouble", DType::C128),
    ("Untyped", DType::U8),
    ("_Untyped", DType::U8),
    // Only TorchScript has these.
    ("UInt16", DType::U16),
    ("UInt32", DType::U32),
    ("UInt64", DType::U64),
    ("Float8_e4m3fn", DType::F8E4M3),
    ("Float8_e4m3fnuz", DType::F8E4M3Fnuz),
    ("Float8_e5m2", DType::F8E5M2),
    ("Float8_e5m2fnuz", DType::F8E5M2Fnuz),
    ("Float8_e8m0fnu", DType::F8E8M0),
    ("Float4_e2m1fn_x2", DType::F4E2M1x2),
    // Only the sizes of these matter.
    ("QInt8", DType::I8),
    ("QUInt8", DType::U8),
    ("QInt32", DType::I32),
    ("QUInt4x2", DType::U8),
    ("QUInt2x4", DType::U8),
];

/// A key is hashed for each tensor that names it. Torch's are numbers.
const MAX_KEY_LEN: usize = 1024;

/// What a file calls one of its storages.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::formats) enum StorageKey<'a> {
    Name(&'a [u8]),
    /// The tar format numbers them, and gives an empty tensor none.
    Number(Option<usize>),
}

/// The bytes that one or more tensors show, which lie outside the pickle.
#[derive(Clone, Copy)]
pub(in crate::formats) struct PickledStorage<'a> {
    pub key: StorageKey<'a>,
    pub dtype: DType,
    /// The bytes that the file holds under the key.
    pub len: usize,
    /// Whether it was on the meta device, so that the file holds none of them.
    pub is_meta: bool,
    /// The bytes of those that it consists of. Until torch 0.4, a storage could be a view of another.
    view_start: usize,
    view_len: usize,
}

/// The dtype of a class such as `FloatStorage`, if the `suffix` is "Storage".
pub(super) fn dtype_of_class(class: &[u8], suffix: &str) -> Option<DType> {
    let name = class.strip_suffix(suffix.as_bytes())?;
    STORAGES.iter().find(|(known, _)| known.as_bytes() == name).map(|&(_, dtype)| dtype)
}

impl<'a> PickledStorage<'a> {
    pub fn new(key: StorageKey<'a>, dtype: DType, count: usize) -> Result<Self> {
        let len = byte_len(&[count], dtype.size()).map_err(|_| malformed())?;
        Ok(Self { key, dtype, len, is_meta: false, view_start: 0, view_len: len })
    }

    pub fn is_empty(&self) -> bool {
        self.view_len == 0
    }

    /// The storage that is a view of `count` of its elements, from the `first`th on.
    pub fn view(self, first: usize, count: usize) -> Result<Self> {
        let (size, held) = (self.dtype.size(), self.view_len / self.dtype.size());
        if first.checked_add(count).is_none_or(|end| end > held) {
            bail!(Format, "a view of {count} elements from {first} reaches outside its storage of {held} elements");
        }
        Ok(Self { view_start: self.view_start + first * size, view_len: count * size, ..self })
    }

    /// Its elements, as a tensor of one dimension.
    pub fn bare(self) -> PickledTensor<'a> {
        let size = self.dtype.size();
        let offset = if self.is_empty() { 0 } else { (self.view_start / size) as isize };
        PickledTensor::Dense(self, self.dtype, Geometry { offset, ..Geometry::contiguous(&[self.view_len / size]) })
    }

    /// A tensor over it, whose `shape` has passed [`check_shape`](super::tensor::check_shape).
    pub fn tensor(self, dtype: DType, offset: usize, shape: &[usize], strides: &[usize]) -> Result<PickledTensor<'a>> {
        if strides.len() != shape.len() || !self.view_start.is_multiple_of(dtype.size()) {
            return Err(malformed());
        }
        let mut view = Geometry::contiguous(shape);
        if shape.contains(&0) {
            return Ok(PickledTensor::Dense(self, dtype, view));
        }
        view.offset = offset.try_into().map_err(|_| malformed())?;
        // The stride of a dimension of one is never used, and may be anything.
        for dim in (0..shape.len()).filter(|&dim| shape[dim] > 1) {
            view.strides[dim] = strides[dim].try_into().map_err(|_| malformed())?;
        }
        let count = self.view_len / dtype.size();
        if view.span().is_none_or(|span| span.end as usize > count) {
            bail!(
                Format,
                "shape {shape:?} with strides {strides:?} from {offset} reaches outside its storage of {count} elements"
            );
        }
        view.offset += (self.view_start / dtype.size()) as isize;
        Ok(PickledTensor::Dense(self, dtype, view))
    }
}

impl<'a> Heap<'a> {
    /// The dtype of the `class` of a storage or of a tensor, as the `suffix` of its name says.
    pub(super) fn class_dtype(&self, class: Item, suffix: &str) -> Result<DType> {
        match self.global(class).and_then(|(_, name)| dtype_of_class(name, suffix)) {
            Some(dtype) => Ok(dtype),
            None => bail!(Format, "the type of {} {:?} is unknown", suffix.to_lowercase(), self.type_name(class)),
        }
    }

    /// The storage that a persistent `id` stands for, if it is one.
    pub(super) fn storage_by_id(&self, id: Item) -> Result<Option<PickledStorage<'a>>> {
        let Some(&[tag, class, key, device, count, ref view @ ..]) = self.sequence(id) else { return Ok(None) };
        if self.text(tag) != Some(b"storage") {
            return Ok(None);
        }
        let dtype = self.class_dtype(class, "Storage")?;
        let key = self.storage_key(key).ok_or_else(malformed)?;
        let size = |item| self.size(item).ok_or_else(malformed);
        let is_meta = self.text(device) == Some(b"meta");
        let root = PickledStorage { is_meta, ..PickledStorage::new(key, dtype, size(count)?)? };
        match view.first().filter(|&&view| view != Item::None).map(|&view| self.sequence(view)) {
            None => Ok(Some(root)),
            Some(Some(&[_key, first, count])) => root.view(size(first)?, size(count)?).map(Some),
            Some(_) => Err(malformed()),
        }
    }

    pub(super) fn storage_key(&self, item: Item) -> Option<StorageKey<'a>> {
        self.text(item).filter(|key| key.len() <= MAX_KEY_LEN).map(StorageKey::Name)
    }
}

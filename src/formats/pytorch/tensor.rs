//! Recognizing the calls by which torch would rebuild a tensor.

use super::heap::{Heap, Item, Object};
use super::ndarray::PickledArray;
use super::storage::{PickledStorage, dtype_of_class};
use crate::error::{Error, Result, bail, err};
use crate::limits::{MAX_NESTING, MAX_RANK};
use crate::tensor::{DType, Geometry, Shape, byte_len};

const ON_META: &str = "it was on the meta device, and has no values";

#[derive(Clone)]
pub(in crate::formats) enum PickledTensor<'a> {
    /// The geometry lies within the storage.
    Dense(PickledStorage<'a>, DType, Geometry),
    Array(PickledArray),
    /// One of the first two, which the device that it was saved from held in another dtype.
    Cast(Box<Self>, DType),
    /// What is known of its shape, and why it cannot be read.
    Unreadable(Shape, String),
}

impl PickledTensor<'_> {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(.., view) | Self::Array(PickledArray { view, .. }) => &view.shape,
            Self::Cast(inner, _) => inner.shape(),
            Self::Unreadable(shape, _) => shape,
        }
    }

    /// As the `dtype` that a device held it in. NumPy has no bfloat16, so a TPU's is saved as float32.
    fn on_device(self, dtype: Option<DType>) -> Self {
        let own = match self {
            Self::Dense(_, own, _) | Self::Array(PickledArray { dtype: own, .. }) | Self::Cast(_, own) => own,
            Self::Unreadable(..) => return self,
        };
        match dtype {
            Some(dtype) if dtype == own => self,
            Some(dtype) if own == DType::F32 && [DType::BF16, DType::F16, DType::F64].contains(&dtype) => {
                Self::Cast(Box::new(self), dtype)
            }
            Some(_) | None => Self::Unreadable(self.shape().into(), "its device would cast it".into()),
        }
    }
}

pub(super) fn malformed() -> Error {
    Error::Format("the pickle does not describe it as torch does".into())
}

pub(in crate::formats) fn dtype_named(name: &[u8]) -> Option<DType> {
    str::from_utf8(name).ok()?.parse::<DType>().ok()?.plain().ok()
}

pub(super) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(err!(Limit, "it has more dimensions than the limit of {MAX_RANK}").with_values(MAX_RANK, rank));
    }
    Ok(())
}

pub(in crate::formats) fn check_shape(shape: &[usize]) -> Result<()> {
    if byte_len(shape, DType::C128.size()).is_err() {
        bail!(Format, "its shape {shape:?} is too large to address");
    }
    Ok(())
}

impl<'a> Heap<'a> {
    fn storage(&self, item: Item) -> Result<Option<PickledStorage<'a>>> {
        if let Some(&Object::Persistent(id)) = self.object(item) { self.storage_by_id(id) } else { Ok(None) }
    }

    /// The bare storage that `item` is, or in the tar format the tensor, if it is a persistent id of one.
    fn persistent(&self, item: Item) -> Result<Option<PickledTensor<'a>>> {
        let Some(&Object::Persistent(id)) = self.object(item) else { return Ok(None) };
        let Some(external) = &self.external else { return Ok(self.storage_by_id(id)?.map(PickledStorage::bare)) };
        if self.sequence(id).is_some() {
            return Ok(None);
        }
        let digits = self.text(id).filter(|digits| digits.len() <= 20);
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).or_else(|| self.size(id));
        match number.and_then(|number| external.get(&number)) {
            Some(tensor) => Ok(Some(tensor.clone())),
            None => bail!(Format, "it is missing from the file"),
        }
    }

    /// The tensor that `item` is, if it is one.
    pub(in crate::formats) fn tensor(&self, mut item: Item) -> Result<Option<PickledTensor<'a>>> {
        let mut call = self.call(item);
        for depth in 0..MAX_NESTING {
            if let Some(tensor) = self.persistent(item)? {
                return Ok(Some(tensor));
            }
            let inner = match call {
                // A parameter, and the variables of old, wrap a tensor.
                Some((b"torch._utils", b"_rebuild_parameter" | b"_rebuild_parameter_with_state", &[inner, ..])) => {
                    inner
                }
                Some((b"torch.nn.parameter", b"Parameter", arguments))
                | Some((b"torch.autograd.variable", b"Variable", arguments)) => {
                    match (self.state_tuple(item), arguments) {
                        (Some(state @ [first, _, _, _]), _) if self.storage(*first)?.is_some() => {
                            return self.dense(state, None, None).map(Some);
                        }
                        (Some(&[inner, _, _, _, _]), _) | (_, &[inner, ..]) | (Some(&[inner, ..]), []) => inner,
                        (Some([]) | None, []) => return Err(malformed()),
                    }
                }
                // The first tensors in the legacy format were made empty, and then given their storage.
                Some((b"torch" | b"torch.cuda", class, []))
                    if class == b"Tensor" || dtype_of_class(class, "Tensor").is_some() =>
                {
                    return match self.state_tuple(item) {
                        Some(state @ [_, _, _, _]) => self.old_dense(state).map(Some),
                        Some(_) | None => Ok(None),
                    };
                }
                // A subclass, or a tensor with attributes.
                Some((
                    b"torch._tensor" | b"torch.tensor",
                    b"_rebuild_from_type" | b"_rebuild_from_type_v2",
                    arguments,
                )) => {
                    let &[function, _, arguments, ..] = arguments else { return Err(malformed()) };
                    call = self
                        .global(function)
                        .zip(self.sequence(arguments))
                        .map(|((module, name), all)| (module, name, all));
                    continue;
                }
                Some((b"torch._utils", name, arguments)) if name.starts_with(b"_rebuild_") => {
                    return self.rebuilt(&name[b"_rebuild_".len()..], arguments).map(Some);
                }
                Some((b"torch.nn.parameter", b"UninitializedParameter" | b"UninitializedBuffer", _)) => {
                    return Ok(Some(PickledTensor::Unreadable(
                        Shape::new(),
                        "it belongs to a lazy module, and has no values yet".into(),
                    )));
                }
                Some((b"torch.storage", b"_load_from_bytes", _)) => {
                    return Ok(Some(PickledTensor::Unreadable(
                        Shape::new(),
                        "it was pickled without torch.save".into(),
                    )));
                }
                _ if depth == 0 => return Ok(None),
                _ => {
                    return Ok(Some(PickledTensor::Unreadable(
                        Shape::new(),
                        "it is of a type that only its own library can rebuild".into(),
                    )));
                }
            };
            (item, call) = (inner, self.call(inner));
        }
        Err(malformed())
    }

    /// [`Self::tensor`], or else the NumPy array that `item` is.
    pub(super) fn tensor_or_array(&self, item: Item) -> Result<Option<PickledTensor<'a>>> {
        self.tensor(item)
            .transpose()
            .or_else(|| Some(self.array(item).transpose()?.map(PickledTensor::Array)))
            .transpose()
    }

    /// The dict of what was set on the tensor that `item` is, if anything was.
    pub(super) fn attributes(&self, item: Item) -> Item {
        match self.call(item) {
            Some((
                _,
                b"_rebuild_parameter_with_state" | b"_rebuild_from_type" | b"_rebuild_from_type_v2",
                &[.., state],
            )) => self.sequence(state).and_then(<[Item]>::first).copied().unwrap_or(state),
            _ => Item::None,
        }
    }

    /// What torch's function `_rebuild_{kind}` would make of `arguments`.
    fn rebuilt(&self, kind: &[u8], arguments: &[Item]) -> Result<PickledTensor<'a>> {
        const FROM_DEVICE: &str = "it was saved from a device in a form that only torch can rebuild";
        let (reason, shape) = match (kind, arguments) {
            (b"tensor", _) => return self.old_dense(arguments),
            (b"tensor_v2", _) => return self.dense(arguments, None, arguments.get(6)),
            (b"tensor_v3", _) => {
                return self.dense(arguments, Some(*arguments.get(6).ok_or_else(malformed)?), arguments.get(7));
            }
            (b"device_tensor_from_cpu_tensor", &[inner, dtype, ..]) => match self.call(inner) {
                Some((b"torch._utils", name @ (b"_rebuild_tensor_v2" | b"_rebuild_tensor_v3"), inner)) => {
                    return Ok(self.rebuilt(&name[b"_rebuild_".len()..], inner)?.on_device(self.dtype(dtype)));
                }
                _ => (FROM_DEVICE, None),
            },
            (b"device_tensor_from_numpy" | b"xla_tensor" | b"mlc_tensor", &[inner, dtype, ..]) => {
                match self.array(inner)? {
                    Some(array) => {
                        let array = PickledArray { is_tensor: true, ..array };
                        return Ok(PickledTensor::Array(array).on_device(self.dtype(dtype)));
                    }
                    None => (FROM_DEVICE, None),
                }
            }
            (b"sparse_tensor" | b"sparse_csr_tensor", _) => ("it is a sparse tensor; save its to_dense()", None),
            (b"qtensor", _) => ("it is quantized in torch's way; save its dequantize()", arguments.get(2)),
            (b"meta_tensor_no_storage", _) => (ON_META, arguments.get(1)),
            (b"nested_tensor", _) => ("it is a nested tensor; save its unbind()", None),
            (b"wrapper_subclass", _) => {
                ("it is of a subclass, such as DTensor, that only its own library can rebuild", arguments.get(2))
            }
            _ => ("it was saved in a form that only torch can rebuild", None),
        };
        Ok(PickledTensor::Unreadable(
            shape.and_then(|&shape| self.sizes(shape).ok()).unwrap_or_default(),
            reason.into(),
        ))
    }

    fn dtype(&self, item: Item) -> Option<DType> {
        let (b"torch", name) = self.global(item)? else { return None };
        dtype_named(name)
    }

    pub(in crate::formats) fn sizes(&self, item: Item) -> Result<Shape> {
        let item = if let Some((b"torch", b"Size", &[tuple])) = self.call(item) { tuple } else { item };
        let sizes = self.sequence(item).ok_or_else(malformed)?;
        check_rank(sizes.len())?;
        sizes.iter().map(|&size| self.size(size).ok_or_else(malformed)).collect()
    }

    /// A tensor from before torch 0.4, when one without dimensions was empty.
    fn old_dense(&self, arguments: &[Item]) -> Result<PickledTensor<'a>> {
        if let &[storage, _, shape, ..] = arguments
            && let Some(storage) = self.storage(storage)?.filter(PickledStorage::is_empty)
            && self.sizes(shape)?.is_empty()
        {
            return Ok(storage.bare());
        }
        self.dense(arguments, None, None)
    }

    /// `flags` are those by which torch negates or conjugates a tensor without changing its storage.
    fn dense(&self, arguments: &[Item], dtype: Option<Item>, flags: Option<&Item>) -> Result<PickledTensor<'a>> {
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(malformed()) };
        let (shape, strides) = (self.sizes(shape)?, self.sizes(strides)?);
        check_shape(&shape)?;
        let Some(storage) = self.storage(storage)? else {
            return Ok(PickledTensor::Unreadable(shape, "its storage was pickled without torch.save".into()));
        };
        // TorchScript tags a dict with its type, and saves an empty storage for the meta device.
        let flags = flags.map(|&flags| match self.call(flags) {
            Some((b"torch.jit._pickle", _, &[untagged, ..])) => untagged,
            Some(_) | None => flags,
        });
        if storage.is_meta {
            return Ok(PickledTensor::Unreadable(shape, ON_META.into()));
        } else if flags.is_some_and(|flags| self.pairs(flags).next().is_some()) {
            return Ok(PickledTensor::Unreadable(
                shape,
                "it is a lazy view; save its resolve_conj().resolve_neg()".into(),
            ));
        }
        let dtype = match dtype.map(|item| (item, self.dtype(item))) {
            None => storage.dtype,
            Some((_, Some(dtype))) => dtype,
            Some((item, None)) => {
                return Ok(PickledTensor::Unreadable(
                    shape,
                    format!("its dtype {:?} is not supported", self.type_name(item)),
                ));
            }
        };
        storage.tensor(dtype, self.size(offset).ok_or_else(malformed)?, &shape, &strides)
    }
}

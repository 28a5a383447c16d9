//! The objects that a pickle describes, as inert data. A call is recorded, and never made.

use std::cell::Cell;
use std::ops::Range;

use super::tensor::PickledTensor;
use crate::error::{Error, Result, bail};
use crate::limits::MAX_PICKLE_EXPANSION;
use crate::prelude::*;
use crate::tensor::Scalar;

/// A value on the stack or in a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::formats) enum Item {
    #[default]
    None,
    Bool(bool),
    Int(i32),
    /// A position in the heap.
    Object(u32),
}

/// Ranges of bytes are in the pickle itself.
pub(in crate::formats) enum Object {
    Long(i64),
    Unsigned(u64),
    /// An integer of more than 64 bits, as the pickle spells it.
    Huge(Range<u32>),
    Float(f64),
    Text(Range<u32>),
    Bytes(Range<u32>),
    /// A range of [`Heap::items`].
    Tuple(Range<u32>),
    /// A list or a set.
    List(Vec<Item>),
    /// Keys and values in turn.
    Dict(Vec<Item>),
    /// A module, and a name in it.
    Global(Range<u32>, Range<u32>),
    /// The id of something that lies outside the pickle.
    Persistent(Item),
    /// A function or a class, its tuple of arguments, and what was then done to the result.
    Call(Item, Item, Option<Box<InstanceState>>),
}

impl Object {
    pub fn may_hold_tensors(&self) -> bool {
        match self {
            Self::Tuple(_) | Self::List(_) | Self::Dict(_) | Self::Persistent(_) | Self::Call(..) => true,
            Self::Long(_)
            | Self::Unsigned(_)
            | Self::Huge(_)
            | Self::Float(_)
            | Self::Text(_)
            | Self::Bytes(_)
            | Self::Global(..) => false,
        }
    }
}

/// What an object is, where its variant stands for several things.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::formats) enum Spelling {
    Set,
    FrozenSet,
    ByteArray,
    /// A huge integer in decimal digits, and not in binary.
    Decimal,
}

/// What a pickle puts into an object after making it.
#[derive(Default)]
pub(in crate::formats) struct InstanceState {
    pub state: Item,
    /// Keys and values in turn.
    pub pairs: Vec<Item>,
    pub items: Vec<Item>,
}

/// The memory that one file's pickle may still take.
pub(in crate::formats) struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(MAX_PICKLE_EXPANSION))
    }

    pub fn spent(&self) -> usize {
        MAX_PICKLE_EXPANSION - self.0.get()
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        match self.0.get().checked_sub(bytes) {
            Some(left) => self.0.set(left),
            None => bail!(Limit, "the pickle expands past the limit of {MAX_PICKLE_EXPANSION} bytes"),
        }
        Ok(())
    }

    /// Makes room for `count` more in `list`. A long one grows by a quarter, so that little of the budget lies idle.
    #[inline]
    pub fn reserve<T>(&self, list: &mut Vec<T>, count: usize) -> Result<()> {
        /// What an allocation costs beyond its bytes.
        const OVERHEAD: usize = 32;
        if list.capacity() - list.len() >= count {
            return Ok(());
        }
        let more = count.max(if list.len() < 1 << 16 { list.len() } else { list.len() / 4 });
        self.spend(more * size_of::<T>() + OVERHEAD)?;
        list.try_reserve_exact(more).map_err(|_| Error::OutOfMemory((list.len() + more) * size_of::<T>()))
    }

    #[inline]
    pub fn push<T>(&self, list: &mut Vec<T>, value: T) -> Result<()> {
        self.reserve(list, 1).map(|()| list.push(value))
    }
}

pub(in crate::formats) struct Heap<'a> {
    pub pickle: &'a [u8],
    pub objects: Vec<Object>,
    /// The items of all tuples.
    pub items: Vec<Item>,
    /// By position in `objects`, in rising order.
    pub spellings: Vec<(u32, Spelling)>,
    pub budget: Budget,
    /// The tensors and storages that the tar format describes outside the pickle, by their persistent ids.
    pub external: Option<HashMap<usize, PickledTensor<'a>>>,
}

impl<'a> Heap<'a> {
    pub fn object(&self, item: Item) -> Option<&Object> {
        if let Item::Object(position) = item { Some(&self.objects[position as usize]) } else { None }
    }

    pub fn spelling(&self, item: Item) -> Option<Spelling> {
        let Item::Object(position) = item else { return None };
        self.spellings.binary_search_by_key(&position, |&(own, _)| own).ok().map(|found| self.spellings[found].1)
    }

    pub fn bytes(&self, range: &Range<u32>) -> &'a [u8] {
        &self.pickle[range.start as usize..range.end as usize]
    }

    /// A string's bytes, which Python 2 leaves in any encoding.
    pub fn text(&self, item: Item) -> Option<&'a [u8]> {
        if let Object::Text(range) = self.object(item)? { Some(self.bytes(range)) } else { None }
    }

    pub fn size(&self, item: Item) -> Option<usize> {
        match item {
            Item::Int(value) => value.try_into().ok(),
            Item::Object(_) => {
                let &Object::Long(value) = self.object(item)? else { return None };
                value.try_into().ok()
            }
            Item::None | Item::Bool(_) => None,
        }
    }

    /// The items of a tuple or a list.
    pub fn sequence(&self, item: Item) -> Option<&[Item]> {
        match self.object(item)? {
            Object::Tuple(range) => Some(&self.items[range.start as usize..range.end as usize]),
            Object::List(items) => Some(items),
            Object::Long(_)
            | Object::Unsigned(_)
            | Object::Huge(_)
            | Object::Float(_)
            | Object::Text(_)
            | Object::Bytes(_)
            | Object::Dict(_)
            | Object::Global(..)
            | Object::Persistent(_)
            | Object::Call(..) => None,
        }
    }

    /// The module and the name of a class or a function.
    pub fn global(&self, mut item: Item) -> Option<(&'a [u8], &'a [u8])> {
        // The older formats wrap the class of a module, to keep its source code with it.
        if let &Object::Persistent(id) = self.object(item)? {
            item = *self.sequence(id)?.get(usize::from(self.external.is_none()))?;
        }
        if let Object::Global(module, name) = self.object(item)? {
            Some((self.bytes(module), self.bytes(name)))
        } else {
            None
        }
    }

    /// The module and the name of what a call calls, and its arguments.
    pub fn call(&self, item: Item) -> Option<(&'a [u8], &'a [u8], &[Item])> {
        let &Object::Call(callee, arguments, _) = self.object(item)? else { return None };
        let (module, name) = self.global(callee)?;
        Some((module, name, self.sequence(arguments)?))
    }

    pub fn instance_state(&self, item: Item) -> Option<&InstanceState> {
        if let Object::Call(.., instance_state) = self.object(item)? { instance_state.as_deref() } else { None }
    }

    /// The keys and values of a dict, or of any object that was filled like one.
    pub fn pairs(&self, item: Item) -> impl Iterator<Item = (Item, Item)> {
        let (listed, set): (&[Item], &[Item]) = if let Some(Object::Dict(pairs)) = self.object(item) {
            (&[], pairs)
        } else {
            // Python 2 hands an ordered dict its pairs as a list.
            let listed = match self.call(item) {
                Some((b"collections", b"OrderedDict", &[pairs])) => self.sequence(pairs),
                _ => None,
            };
            (listed.unwrap_or_default(), self.instance_state(item).map_or(&[], |instance_state| &instance_state.pairs))
        };
        let listed = listed.iter().map_while(|&pair| self.sequence(pair)?.first_chunk());
        listed.chain(set.as_chunks().0).map(|&[key, value]| (key, value))
    }

    pub fn get(&self, dict: Item, key: &str) -> Option<Item> {
        self.pairs(dict).find(|&(own, _)| self.text(own) == Some(key.as_bytes())).map(|(_, value)| value)
    }

    /// What Python would call the type of `item`, as far as the pickle says.
    pub fn type_name(&self, item: Item) -> String {
        let dotted = |(module, name): (&[u8], &[u8])| {
            let short = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(200)]).into_owned();
            format!("{}.{}", short(module), short(name))
        };
        let object = match item {
            Item::None => return "None".into(),
            Item::Bool(_) => return "bool".into(),
            Item::Int(_) => return "int".into(),
            Item::Object(position) => &self.objects[position as usize],
        };
        let name = match object {
            Object::Call(..) => self.numpy_type_name(item).or_else(|| match self.call(item)? {
                // These make an instance of their first argument.
                (_, b"_reconstruct" | b"_reconstructor", &[class, ..]) => self.global(class).map(dotted),
                (b"_codecs", b"encode", _) => Some("bytes".into()),
                (module, name, _) => Some(dotted((module, name))),
            }),
            Object::Global(..) | Object::Persistent(_) => self.global(item).map(dotted),
            Object::Long(_) | Object::Unsigned(_) | Object::Huge(_) => Some("int".into()),
            Object::Float(_) => Some("float".into()),
            Object::Text(_) => Some("str".into()),
            Object::Bytes(_) => Some("bytes".into()),
            Object::Tuple(_) => Some("tuple".into()),
            Object::List(_) => Some("list".into()),
            Object::Dict(_) => Some("dict".into()),
        };
        name.unwrap_or_else(|| "an object".into())
    }

    /// The number that `item` is, whether Python's or NumPy's.
    pub fn scalar(&self, item: Item) -> Option<Scalar> {
        let object = match item {
            Item::None => return None,
            Item::Bool(value) => return Some(value.into()),
            Item::Int(value) => return Some(value.into()),
            Item::Object(_) => self.object(item)?,
        };
        match *object {
            Object::Long(value) => Some(value.into()),
            Object::Unsigned(value) => Some(value.into()),
            Object::Float(value) => Some(value.into()),
            Object::Call(..) => self.numpy_scalar(item),
            Object::Huge(_)
            | Object::Text(_)
            | Object::Bytes(_)
            | Object::Tuple(_)
            | Object::List(_)
            | Object::Dict(_)
            | Object::Global(..)
            | Object::Persistent(_) => None,
        }
    }

    /// The items of the state that `item` was given, if that is a tuple.
    pub fn state_tuple(&self, item: Item) -> Option<&[Item]> {
        self.sequence(self.instance_state(item)?.state)
    }
}

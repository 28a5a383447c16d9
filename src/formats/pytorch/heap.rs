//! The objects that a pickle describes, as inert data. A call is a note of what would have been called.

use std::cell::Cell;
use std::ops::Range;

use crate::error::{Error, Result, bail};
use crate::limits::MAX_PICKLE_EXPANSION;

/// A value on the stack or in a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Item {
    #[default]
    None,
    Bool(bool),
    Int(i32),
    /// A position in the heap.
    Object(u32),
}

/// Ranges of bytes are in the pickle itself.
pub(super) enum Object {
    Long(i64),
    Unsigned(u64),
    /// An integer of more than 64 bits.
    Huge,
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
    Call(Item, Item, Option<Box<Filling>>),
}

/// What a pickle puts into an object after making it.
#[derive(Default)]
pub(super) struct Filling {
    pub state: Item,
    /// Keys and values in turn.
    pub pairs: Vec<Item>,
    pub items: Vec<Item>,
}

/// The memory that one file's pickle may still take.
pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Self {
        Self(Cell::new(MAX_PICKLE_EXPANSION))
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

pub(super) struct Heap<'a> {
    pub pickle: &'a [u8],
    pub objects: Vec<Object>,
    /// The items of all tuples.
    pub items: Vec<Item>,
    pub budget: Budget,
}

impl<'a> Heap<'a> {
    pub fn object(&self, item: Item) -> Option<&Object> {
        if let Item::Object(position) = item { Some(&self.objects[position as usize]) } else { None }
    }

    pub fn bytes(&self, range: &Range<u32>) -> &'a [u8] {
        &self.pickle[range.start as usize..range.end as usize]
    }

    /// A string's bytes, which Python 2 leaves in any encoding.
    pub fn text(&self, item: Item) -> Option<&'a [u8]> {
        if let Object::Text(range) = self.object(item)? { Some(self.bytes(range)) } else { None }
    }

    pub fn size(&self, item: Item) -> Option<usize> {
        match (item, self.object(item)) {
            (Item::Int(value), _) => value.try_into().ok(),
            (_, Some(&Object::Long(value))) => value.try_into().ok(),
            _ => None,
        }
    }

    /// The items of a tuple or a list.
    pub fn sequence(&self, item: Item) -> Option<&[Item]> {
        match self.object(item)? {
            Object::Tuple(range) => Some(&self.items[range.start as usize..range.end as usize]),
            Object::List(items) => Some(items),
            _ => None,
        }
    }

    /// The module and the name of a class or a function.
    pub fn global(&self, mut item: Item) -> Option<(&'a [u8], &'a [u8])> {
        // The legacy format wraps the class of a module, to keep its source code with it.
        if let &Object::Persistent(id) = self.object(item)? {
            item = *self.sequence(id)?.get(1)?;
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

    pub fn filling(&self, item: Item) -> Option<&Filling> {
        if let Object::Call(.., filling) = self.object(item)? { filling.as_deref() } else { None }
    }

    /// The keys and values of a dict, or of any object that was filled like one.
    pub fn pairs(&self, item: Item) -> impl Iterator<Item = (Item, Item)> {
        let (listed, set): (&[Item], &[Item]) = match self.object(item) {
            Some(Object::Dict(pairs)) => (&[], pairs),
            _ => {
                // Python 2 hands an ordered dict its pairs as a list.
                let listed = match self.call(item) {
                    Some((b"collections", b"OrderedDict", &[pairs])) => self.sequence(pairs),
                    _ => None,
                };
                (listed.unwrap_or_default(), self.filling(item).map_or(&[], |filling| &filling.pairs))
            }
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
        match (self.object(item), self.call(item)) {
            // These make an instance of their first argument.
            (_, Some((_, b"_reconstruct" | b"_reconstructor", &[class, ..]))) => self.global(class).map(dotted),
            (_, Some((b"_codecs", b"encode", _))) => Some("bytes".into()),
            (_, Some((_, b"_frombuffer", _))) => Some("numpy.ndarray".into()),
            (_, Some((module, name, _))) => Some(dotted((module, name))),
            (Some(Object::Global(..)), _) => self.global(item).map(dotted),
            (Some(Object::Bytes(_)), _) => Some("bytes".into()),
            _ => None,
        }
        .unwrap_or_else(|| "an object".into())
    }
}

//! Interpreting a pickle's opcodes to fill a [`Heap`]. Nothing is imported, and nothing is called.

use std::ops::Range;

use super::heap::{Budget, Heap, InstanceState, Item, Object, Spelling};
use super::input::{PickleError, PickleResult};
use crate::error::Error;
use crate::formats::tree::small_integer;
use crate::limits::MAX_PICKLE_BYTES;
use crate::prelude::*;

/// Reads the pickles that follow one another in some bytes, which are fewer than 4 GiB.
pub(in crate::formats) struct Unpickler<'a> {
    pub heap: Heap<'a>,
    pub position: usize,
    /// The position not to pass: the limit, plus the bytes of the long strings so far, which hold arrays' elements.
    limit: usize,
    stack: Vec<Item>,
    /// The stack's height at each open mark.
    marks: Vec<u32>,
    /// Picklers number their memo consecutively. Any other number goes into `sparse_memo`.
    memo: Vec<Option<Item>>,
    sparse_memo: HashMap<usize, Item>,
}

impl<'a> Unpickler<'a> {
    pub fn new(pickle: &'a [u8]) -> Self {
        let heap = Heap {
            pickle,
            objects: Vec::new(),
            items: Vec::new(),
            spellings: Vec::new(),
            budget: Budget::new(),
            external: None,
        };
        Self {
            heap,
            position: 0,
            limit: MAX_PICKLE_BYTES,
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Vec::new(),
            sparse_memo: HashMap::default(),
        }
    }

    /// The value of the next pickle.
    pub fn read(&mut self) -> PickleResult<Item> {
        (self.stack, self.marks, self.memo, self.sparse_memo) = Default::default();
        while self.position < self.limit {
            match self.array()? {
                [b'.'] => return self.pop(),
                [opcode] => self.execute(opcode)?,
            }
        }
        Err(Error::Limit(format!("the pickle takes more than the limit of {MAX_PICKLE_BYTES} bytes")).into())
    }

    #[inline(always)]
    fn execute(&mut self, opcode: u8) -> PickleResult {
        match opcode {
            0x80 => match self.array()? {
                [..=5] => Ok(()),
                [later] => self.invalid(&format!("protocol {later} is unknown")),
            },
            0x95 => self.take(8).map(drop), // FRAME
            b'(' => Ok(self.heap.budget.push(&mut self.marks, self.stack.len() as u32)?),
            b'0' if self.marks.last() != Some(&(self.stack.len() as u32)) => self.pop().map(drop),
            b'0' | b'1' => self.pop_mark().map(|mark| self.stack.truncate(mark)),
            b'2' => self.top().and_then(|top| self.push(top)),

            b'N' => self.push(Item::None),
            0x88 | 0x89 => self.push(Item::Bool(opcode == 0x88)),
            b'K' => self.number(1).and_then(|value| self.push(Item::Int(value as i32))),
            b'M' => self.number(2).and_then(|value| self.push(Item::Int(value as i32))),
            b'J' => self.number(4).and_then(|value| self.push(Item::Int(value as i32))),
            0x8a | 0x8b => self.counted(if opcode == 0x8a { 1 } else { 4 }).and_then(|bytes| self.long(&bytes)),
            b'I' | b'L' => self.decimal(opcode),
            b'G' => self.array().and_then(|bytes| self.add(Object::Float(f64::from_be_bytes(bytes)))),
            b'U' | 0x8c => self.counted(1).and_then(|text| self.add(Object::Text(text))),
            b'T' | b'X' => self.long_string(4).and_then(|text| self.add(Object::Text(text))),
            0x8d => self.long_string(8).and_then(|text| self.add(Object::Text(text))),
            b'C' => self.counted(1).and_then(|bytes| self.add(Object::Bytes(bytes))),
            b'B' => self.long_string(4).and_then(|bytes| self.add(Object::Bytes(bytes))),
            0x8e => self.long_string(8).and_then(|bytes| self.add(Object::Bytes(bytes))),
            0x96 => self
                .long_string(8)
                .and_then(|bytes| self.add(Object::Bytes(bytes)))
                .and_then(|()| self.spell(Spelling::ByteArray)),

            b')' => self.tuple(self.stack.len()),
            0x85..=0x87 => self.below(usize::from(opcode) - 0x84).and_then(|start| self.tuple(start)),
            b't' => self.pop_mark().and_then(|mark| self.tuple(mark)),
            0x91 => self.pop_mark().and_then(|mark| self.tuple(mark)).and_then(|()| self.spell(Spelling::FrozenSet)),
            b']' => self.add(Object::List(Vec::new())),
            0x8f => self.add(Object::List(Vec::new())).and_then(|()| self.spell(Spelling::Set)),
            b'}' => self.add(Object::Dict(Vec::new())),
            b'a' => self.below(1).and_then(|start| self.extend(start, false)),
            b's' => self.below(2).and_then(|start| self.extend(start, true)),
            b'e' | 0x90 | b'u' => self.pop_mark().and_then(|mark| self.extend(mark, opcode == b'u')),

            b'q' => self.number(1).and_then(|number| self.memoize(number)),
            b'r' => self.number(4).and_then(|number| self.memoize(number)),
            0x94 => self.memoize(self.memo.len()),
            b'h' => self.number(1).and_then(|number| self.push_memoized(number)),
            b'j' => self.number(4).and_then(|number| self.push_memoized(number)),

            b'c' => self.global(),
            0x93 => self.stack_global(),
            // A class that copyreg knows by a number.
            0x82..=0x84 => self.take(1 << (opcode - 0x82)).and_then(|_| self.add(Object::Global(0..0, 0..0))),
            b'Q' => self.pop().and_then(|id| self.add(Object::Persistent(id))),
            b'R' | 0x81 => self.call(),
            0x92 => {
                // The keywords count as what the object was filled with.
                let keywords = self.pop()?;
                self.call()?;
                self.push(keywords).and_then(|()| self.build())
            }
            b'o' => {
                let mark = self.pop_mark()?;
                self.tuple((mark + 1).min(self.stack.len())).and_then(|()| self.call())
            }
            b'b' => self.build(),
            b'd' | b'l' | b'p' | b'g' | b'V' | b'S' | b'F' | b'P' => {
                self.invalid("it uses protocol 0, which torch cannot load either")
            }
            _ => self.invalid(&format!("opcode {opcode:#04x} is not one that torch.save writes")),
        }
    }

    #[cold]
    fn invalid<T>(&self, why: &str) -> PickleResult<T> {
        Err(Error::Format(format!("the pickle is not valid at byte {}: {why}", self.position)).into())
    }

    #[inline]
    fn take(&mut self, len: usize) -> PickleResult<Range<u32>> {
        if len > self.heap.pickle.len() - self.position {
            return Err(PickleError::Truncated);
        }
        self.position += len;
        Ok((self.position - len) as u32..self.position as u32)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> PickleResult<[u8; N]> {
        let bytes = self.heap.pickle[self.position..].first_chunk().ok_or(PickleError::Truncated)?;
        self.position += N;
        Ok(*bytes)
    }

    /// A little-endian number of `width` bytes. One too large for this machine becomes `usize::MAX`.
    #[inline]
    fn number(&mut self, width: usize) -> PickleResult<usize> {
        let bytes = self.take(width)?;
        let number = self.heap.bytes(&bytes).iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        Ok(number.try_into().unwrap_or(usize::MAX))
    }

    /// Bytes that follow their count, which takes `width` bytes.
    #[inline]
    fn counted(&mut self, width: usize) -> PickleResult<Range<u32>> {
        self.number(width).and_then(|len| self.take(len))
    }

    #[inline]
    fn long_string(&mut self, width: usize) -> PickleResult<Range<u32>> {
        self.counted(width).inspect(|bytes| self.limit = self.limit.saturating_add(bytes.len()))
    }

    fn line(&mut self) -> PickleResult<Range<u32>> {
        let len =
            self.heap.pickle[self.position..].iter().position(|&byte| byte == b'\n').ok_or(PickleError::Truncated)?;
        self.take(len + 1).map(|line| line.start..line.end - 1)
    }

    #[inline]
    fn push(&mut self, item: Item) -> PickleResult {
        Ok(self.heap.budget.push(&mut self.stack, item)?)
    }

    #[inline]
    fn add(&mut self, object: Object) -> PickleResult {
        self.heap.budget.push(&mut self.heap.objects, object)?;
        self.push(Item::Object(self.heap.objects.len() as u32 - 1))
    }

    /// Says what the newest object is.
    fn spell(&mut self, spelling: Spelling) -> PickleResult {
        let Heap { objects, spellings, budget, .. } = &mut self.heap;
        Ok(budget.push(spellings, (objects.len() as u32 - 1, spelling))?)
    }

    /// The height of the stack without its top `count` items, which must lie above the last mark.
    #[inline]
    fn below(&self, count: usize) -> PickleResult<usize> {
        match self.stack.len().checked_sub(count) {
            Some(height) if self.marks.last().is_none_or(|&mark| mark as usize <= height) => Ok(height),
            _ => self.invalid("the stack is empty"),
        }
    }

    #[inline]
    fn top(&self) -> PickleResult<Item> {
        self.below(1).map(|height| self.stack[height])
    }

    #[inline]
    fn pop(&mut self) -> PickleResult<Item> {
        self.top().inspect(|_| _ = self.stack.pop())
    }

    fn pop_mark(&mut self) -> PickleResult<usize> {
        self.marks.pop().map_or_else(|| self.invalid("no mark is open"), |mark| Ok(mark as usize))
    }

    fn integer(&mut self, value: Option<i128>, spelling: Range<u32>) -> PickleResult {
        let long = value.and_then(|value| value.try_into().ok()).map(Object::Long);
        self.add(long.or_else(|| value?.try_into().ok().map(Object::Unsigned)).unwrap_or(Object::Huge(spelling)))
    }

    fn long(&mut self, range: &Range<u32>) -> PickleResult {
        self.integer(small_integer(self.heap.bytes(range)), range.clone())
    }

    /// Protocol 1 writes bools and large integers as text, and so does Python 2 with any protocol.
    fn decimal(&mut self, opcode: u8) -> PickleResult {
        let line = self.line()?;
        match self.heap.bytes(&line) {
            digits @ (b"00" | b"01") if opcode == b'I' => self.push(Item::Bool(digits == b"01")),
            digits => {
                self.integer(
                    str::from_utf8(digits).ok().and_then(|text| text.trim_end_matches('L').parse().ok()),
                    line,
                )?;
                self.spell(Spelling::Decimal)
            }
        }
    }

    /// Makes a tuple of the stack from `start` up.
    fn tuple(&mut self, start: usize) -> PickleResult {
        let Heap { items, budget, .. } = &mut self.heap;
        let first = items.len() as u32;
        budget.reserve(items, self.stack.len() - start)?;
        items.extend(self.stack.drain(start..));
        let tuple = Object::Tuple(first..items.len() as u32);
        self.add(tuple)
    }

    /// The state of `object`, if that is a call.
    fn instance_state<'h>(object: &'h mut Object, budget: &Budget) -> PickleResult<Option<&'h mut InstanceState>> {
        let Object::Call(.., instance_state) = object else { return Ok(None) };
        if instance_state.is_none() {
            budget.spend(2 * size_of::<InstanceState>())?;
        }
        Ok(Some(instance_state.get_or_insert_default()))
    }

    /// Moves the stack from `start` up, as items or as `pairs`, into the object below.
    fn extend(&mut self, start: usize, pairs: bool) -> PickleResult {
        let count = self.stack.len() - start;
        let Item::Object(position) = self.stack[self.below(count + 1)?] else {
            return self.invalid("a number is filled");
        };
        let Heap { objects, budget, .. } = &mut self.heap;
        let list = match &mut objects[position as usize] {
            Object::List(items) => (!pairs).then_some(items),
            Object::Dict(items) => pairs.then_some(items),
            Object::Long(_)
            | Object::Unsigned(_)
            | Object::Huge(_)
            | Object::Float(_)
            | Object::Text(_)
            | Object::Bytes(_)
            | Object::Tuple(_)
            | Object::Global(..)
            | Object::Persistent(_) => None,
            call @ Object::Call(..) => Self::instance_state(call, budget)?
                .map(|instance_state| if pairs { &mut instance_state.pairs } else { &mut instance_state.items }),
        };
        let Some(list) = list.filter(|_| !pairs || count.is_multiple_of(2)) else {
            return self.invalid("items go into something that cannot take them");
        };
        budget.reserve(list, count)?;
        list.extend(self.stack.drain(start..));
        Ok(())
    }

    #[inline]
    fn memoize(&mut self, number: usize) -> PickleResult {
        let top = self.top()?;
        // Python 2 counts from one.
        if let Some(more @ 1..=2) = number.saturating_add(1).checked_sub(self.memo.len()) {
            self.heap.budget.reserve(&mut self.memo, more)?;
            self.memo.resize(number + 1, None);
        }
        match self.memo.get_mut(number) {
            Some(slot) => *slot = Some(top),
            None => {
                self.heap.budget.spend(4 * size_of::<(usize, Item)>())?;
                self.sparse_memo.insert(number, top);
            }
        }
        Ok(())
    }

    #[inline]
    fn push_memoized(&mut self, number: usize) -> PickleResult {
        match self.memo.get(number).copied().flatten().or_else(|| self.sparse_memo.get(&number).copied()) {
            Some(item) => self.push(item),
            None => self.invalid("it refers to a value that it has not made"),
        }
    }

    fn global(&mut self) -> PickleResult {
        let (module, name) = (self.line()?, self.line()?);
        self.add(Object::Global(module, name))
    }

    fn stack_global(&mut self) -> PickleResult {
        let (name, module) = (self.pop()?, self.pop()?);
        let (Some(Object::Text(module)), Some(Object::Text(name))) = (self.heap.object(module), self.heap.object(name))
        else {
            return self.invalid("a class is not named by text");
        };
        self.add(Object::Global(module.clone(), name.clone()))
    }

    fn call(&mut self) -> PickleResult {
        let (arguments, callee) = (self.pop()?, self.pop()?);
        self.add(Object::Call(callee, arguments, None))
    }

    fn build(&mut self) -> PickleResult {
        let (state, target) = (self.pop()?, self.top()?);
        let Heap { objects, budget, .. } = &mut self.heap;
        if let Item::Object(position) = target
            && let Some(instance_state) = Self::instance_state(&mut objects[position as usize], budget)?
        {
            instance_state.state = state;
            return Ok(());
        }
        self.invalid("a state goes to something that is no object")
    }
}

//! What an archive's code declares of its classes. Torch prints that in a fixed form:
//!
//! ```text
//! class Linear(Module):
//!   __parameters__ = ["weight", "bias", ]
//!   __buffers__ = []
//! ```

use std::rc::Rc;

use crate::error::{Result, bail};
use crate::formats::common::head::check_count;
use crate::formats::pytorch::heap::Budget;
use crate::formats::pytorch::zip::Archive;
use crate::io::Zip;
use crate::limits::MAX_PICKLE_BYTES;
use crate::prelude::*;

/// The package of the classes that C++ defines, such as the packed weights of a quantized layer.
const NATIVE: &[u8] = b"__torch__.torch.classes.";
/// The bytes of the budget that a class or a name in it takes, beside its text.
const RECORD: usize = 128;

#[derive(Default)]
pub(super) struct Class {
    pub is_module: bool,
    pub parameters: HashSet<Vec<u8>>,
    /// Early versions of torch declared none, and took every other tensor attribute for one.
    pub buffers: Option<HashSet<Vec<u8>>>,
    /// Whether its `__setstate__` decides what becomes of its saved state.
    pub sets_state: bool,
}

/// The classes of an archive. A file of code is read when one of its classes is first asked for.
pub(super) struct Classes<'z> {
    zip: &'z Zip<'z>,
    archive: &'z Archive<'z>,
    verify: bool,
    /// By the name of the Python module, and then of the class.
    known: HashMap<Vec<u8>, HashMap<Vec<u8>, Rc<Class>>>,
    code_len: usize,
}

impl<'z> Classes<'z> {
    pub fn new(zip: &'z Zip<'z>, archive: &'z Archive<'z>, verify: bool) -> Self {
        Self { zip, archive, verify, known: HashMap::default(), code_len: 0 }
    }

    pub fn get(&mut self, module: &[u8], name: &[u8], budget: &Budget) -> Result<Rc<Class>> {
        if module.starts_with(NATIVE) {
            return Ok(Rc::new(Class { sets_state: true, ..Class::default() }));
        }
        // Hashing the names again and again must count.
        budget.spend((module.len() + name.len()) / 16)?;
        if !self.known.contains_key(module) {
            let classes = self.read(module, budget)?;
            self.known.insert(module.into(), classes);
        }
        match self.known[module].get(name) {
            Some(class) => Ok(class.clone()),
            None => {
                let [module, name] = [module, name].map(|text| text[..text.len().min(200)].escape_ascii());
                bail!(Format, "the archive's code lacks the class \"{module}.{name}\"")
            }
        }
    }

    fn read(&mut self, module: &[u8], budget: &Budget) -> Result<HashMap<Vec<u8>, Rc<Class>>> {
        let path: Vec<_> = module.iter().map(|&byte| if byte == b'.' { b'/' } else { byte }).collect();
        let Some(member) = self.archive.member(&[b"code/", &path[..], b".py"].concat()) else {
            return Ok(HashMap::default());
        };
        self.code_len = self.code_len.saturating_add(member.len.try_into().unwrap_or(usize::MAX));
        check_count(self.code_len, MAX_PICKLE_BYTES, "bytes of code")?;
        parse(&self.zip.read(member, self.verify)?, budget)
    }
}

fn parse(code: &[u8], budget: &Budget) -> Result<HashMap<Vec<u8>, Rc<Class>>> {
    let keep = |name: &[u8]| budget.spend(RECORD + name.len()).map(|()| name.to_vec());
    let names = |list: &[u8]| list.split(|&byte| byte == b'"').skip(1).step_by(2).map(keep).collect::<Result<_>>();
    let mut classes = HashMap::default();
    let mut lines = code.split(|&byte| byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        let Some(heading) = line.strip_prefix(b"class ") else { continue };
        let (name, base) = heading.split_at(heading.iter().position(|byte| b"(:".contains(byte)).unwrap_or(0));
        let mut class = Class { is_module: base.starts_with(b"(Module)"), ..Class::default() };
        while let Some(line) = lines.next_if(|line| line.first().is_none_or(|&first| first == b' ')) {
            if let Some(list) = line.strip_prefix(b"  __parameters__ = [") {
                class.parameters = names(list)?;
            } else if let Some(list) = line.strip_prefix(b"  __buffers__ = [") {
                class.buffers = Some(names(list)?);
            }
            class.sets_state |= line.starts_with(b"  def __setstate__(");
        }
        budget.spend(size_of::<Class>())?;
        classes.insert(keep(name)?, Rc::new(class));
    }
    Ok(classes)
}

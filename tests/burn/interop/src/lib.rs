//! What the tests against real Burn share.

use burn_flex::Flex;
use burn_store::{BurnpackStore, ModuleSnapshot};
use fatwood::{Parameter, Store, Tensor, Visitor};

/// A fatwood module of any kind, with the given members.
#[derive(Default)]
pub struct Ours {
    kind: Option<&'static str>,
    parameters: Vec<(&'static str, Parameter)>,
    children: Vec<(&'static str, Ours)>,
}

impl Ours {
    pub fn of_kind(kind: &'static str) -> Self {
        Self { kind: Some(kind), ..Self::default() }
    }

    pub fn with(self, name: &'static str, tensor: &Tensor) -> Self {
        self.with_parameter(name, &Parameter::new(tensor))
    }

    pub fn with_parameter(mut self, name: &'static str, parameter: &Parameter) -> Self {
        self.parameters.push((name, parameter.clone()));
        self
    }

    pub fn with_child(mut self, name: &'static str, child: Self) -> Self {
        self.children.push((name, child));
        self
    }
}

impl fatwood::Module for Ours {
    fn visit(&self, visitor: &mut Visitor) {
        self.parameters.iter().for_each(|(name, parameter)| visitor.parameter(name, parameter));
        self.children.iter().for_each(|(name, child)| visitor.module(name, child));
    }

    fn kind(&self) -> Option<&str> {
        self.kind
    }
}

/// Has Burn load all of the file in `ours` into `module`, from a real file.
pub fn burn_loads(ours: &Store, module: &mut impl ModuleSnapshot<Flex>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ours.bpk");
    std::fs::write(&path, ours.get_bytes().unwrap()).unwrap();
    for zero_copy in [true, false] {
        let result = module.load_from(&mut BurnpackStore::from_file(&path).zero_copy(zero_copy)).unwrap();
        assert!(result.errors.is_empty() && result.missing.is_empty() && result.unused.is_empty(), "{result}");
    }
}

/// A store over the file that Burn saves for `module`.
pub fn burn_saves(module: &impl ModuleSnapshot<Flex>) -> Store {
    let mut store = BurnpackStore::from_bytes(None);
    module.save_into(&mut store).unwrap();
    Store::from_bytes(store.get_bytes().unwrap().to_vec())
}

/// Distinct numbers of both signs.
pub fn numbers(shape: &[usize], seed: usize) -> Tensor {
    let value = |index: usize| ((index * 37 + seed * 11) % 101) as f32 / 50.0 - 1.003;
    Tensor::from_slice(&(0..shape.iter().product()).map(value).collect::<Vec<_>>(), shape).unwrap()
}

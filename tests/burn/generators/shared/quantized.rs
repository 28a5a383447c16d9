//! Quantized tensors, described apart from any release's scheme type.

use burn::tensor::DType;
use serde_json::{Value, json};

use crate::api;
use crate::entry::{Entry, param_id};

/// A tensor to quantize. Types go by their names on the wire.
#[derive(Clone, Copy)]
pub struct Case {
    pub value: &'static str,
    pub scale: &'static str,
    pub shape: &'static [usize],
    /// Empty for one scale a tensor.
    pub block: &'static [u8],
    /// Whether an f32 scale for the whole tensor multiplies the block scales.
    pub two_level: bool,
    /// Whether to pack the values into u32 words, as the GPU back ends do.
    pub packed: bool,
}

impl Case {
    pub fn new(value: &'static str, shape: &'static [usize], block: &'static [u8]) -> Self {
        Self { value, scale: "F32", shape, block, two_level: false, packed: false }
    }

    pub fn scale(self, scale: &'static str) -> Self {
        Self { scale, ..self }
    }

    pub fn packed(self) -> Self {
        Self { packed: true, ..self }
    }

    /// The block's size as it lies on the wire.
    pub fn block_size(&self) -> Value {
        let mut storage = [1; 5];
        storage[..self.block.len()].copy_from_slice(self.block);
        json!({"storage": storage, "len": self.block.len()})
    }

    fn name(&self) -> String {
        let block: Vec<usize> = self.block.iter().map(|&extent| extent.into()).collect();
        let level = match (block.is_empty(), self.two_level) {
            (true, _) => "tensor".to_owned(),
            (false, false) => format!("block{}", crossed(&block)),
            (false, true) => format!("twolevel{}", crossed(&block)),
        };
        let shape = crossed(self.shape);
        format!("{}_{}_{level}_{shape}", self.value, self.scale).to_lowercase()
    }
}

/// Cases that the CPU back ends leave as one byte a value, in every release since 0.20.
pub fn native() -> Vec<Case> {
    vec![
        Case::new("Q8S", &[2, 8], &[]),
        Case::new("Q8F", &[2, 8], &[]),
        Case::new("Q8S", &[4, 3], &[]),
        Case::new("Q8S", &[2, 8], &[4]),
        Case::new("Q8F", &[2, 2, 4], &[4]),
        Case::new("Q8S", &[4, 4], &[2, 4]),
        // The one case whose blocks are not runs of the flattened tensor.
        Case::new("Q8S", &[4, 4], &[2, 2]),
    ]
}

/// Every integer type in u32 words, per tensor and per block.
pub fn packed() -> Vec<Case> {
    let whole_words = ["Q8S", "Q8F", "Q4S", "Q4F", "Q2S", "Q2F"]
        .into_iter()
        .flat_map(|value| [Case::new(value, &[16], &[]), Case::new(value, &[2, 16], &[16])]);
    let part_words = [Case::new("Q4S", &[11], &[]), Case::new("Q2F", &[5], &[])];
    whole_words.chain(part_words).map(Case::packed).collect()
}

/// Quantizes each case with Burn's CPU back end.
pub fn entries(cases: &[Case]) -> Vec<Entry> {
    let entry = |(index, case): (usize, &Case)| {
        let count = case.shape.iter().product();
        let (mut dtype, mut bytes) = api::quantize(inputs(count), case);
        if case.packed {
            dtype = api::dtype(case, json!({"PackedU32": 0}));
            bytes = pack(&bytes, count, dtype);
        }
        Entry { name: case.name(), dtype, shape: case.shape.to_vec(), param_id: Some(param_id(index)), bytes }
    };
    cases.iter().enumerate().map(entry).collect()
}

/// Values of both signs that grow along the tensor, so that each block has its own scale.
fn inputs(count: usize) -> Vec<f32> {
    (0..count).map(|i| ((i * 7 % 11) as f32 - 5.2) * (0.3 + i as f32 * 0.07)).collect()
}

/// No CPU back end packs, so this does it for them. Burn's own unpacking then gives the oracle.
fn pack(bytes: &[u8], count: usize, dtype: DType) -> Vec<u8> {
    let DType::QFloat(scheme) = dtype else {
        panic!("{dtype:?} is not quantized");
    };
    let bits = scheme.value.size_bits();
    let (values, scales) = bytes.split_at(count);
    let mut packed = vec![0; (count * bits).div_ceil(32) * 4];
    for (i, value) in values.iter().enumerate() {
        packed[i * bits / 8] |= (value & (0xFF >> (8 - bits))) << (i * bits % 8);
    }
    [&packed, scales].concat()
}

fn crossed(extents: &[usize]) -> String {
    let parts: Vec<String> = extents.iter().map(usize::to_string).collect();
    parts.join("x")
}

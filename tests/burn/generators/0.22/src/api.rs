//! Saving, loading and quantizing with Burn 0.22, whose format lives in `burn-pack`.

use std::path::Path;

use burn::module::Module;
use burn::tensor::{DType, Device, Tensor, TensorData};
use burn_pack::{Bytes, Reader, Scalar, Writer};
use burn_store::{BurnpackStore, ModuleSnapshot};
use serde_json::{Value, json};

use crate::entry::{Contents, Entry};
use crate::quantized::Case;
use crate::{model, oracle};

/// Writes `entries` and `scalars`, with no metadata, and their oracle.
pub fn save(path: &Path, entries: Vec<Entry>, scalars: &[(&str, Scalar)]) {
    let tensor = |entry: Entry| {
        let bytes = Bytes::from_bytes_vec(entry.bytes);
        burn_pack::Tensor::new(entry.name, entry.dtype, entry.shape, entry.param_id, bytes)
    };
    let mut writer = Writer::new(entries.into_iter().map(tensor).collect()).overwrite(true);
    for &(key, value) in scalars {
        writer = writer.with_scalar(key, value);
    }
    writer.write_to_file(path).unwrap();
    oracle::write(path, &load(path), dequantize);
}

/// Writes the model through `burn-store`, and its oracle.
pub fn save_model(path: &Path) {
    let mut store = BurnpackStore::from_file(path).overwrite(true);
    model::numbered().save_into(&mut store).unwrap();
    oracle::write(path, &load(path), dequantize);
}

/// Writes the model as a record of `burn-core`, and its oracle.
pub fn save_record(path: &Path) {
    let bytes = model::numbered().into_record().into_bytes().unwrap();
    std::fs::write(path, &*bytes).unwrap();
    oracle::write(path, &load(path), dequantize);
}

pub fn load(path: &Path) -> Contents {
    let reader = Reader::from_file(path).unwrap();
    let entry = |tensor: burn_pack::Tensor| {
        let (name, dtype, shape, param_id, bytes) = tensor.into_parts().unwrap();
        Entry { name, dtype, shape: shape.to_vec(), param_id, bytes: bytes.to_vec() }
    };
    Contents {
        metadata: json!(reader.metadata()),
        scalars: json!(reader.scalars()),
        entries: reader.into_tensors().unwrap().into_iter().map(entry).collect(),
    }
}

pub fn dtype(case: &Case, store: Value) -> DType {
    let (tensor, block) = match case.block {
        [] => (Some(case.scale), Value::Null),
        _ => (case.two_level.then_some("F32"), json!({"size": case.block_size(), "dtype": case.scale})),
    };
    let scheme = json!({
        "value": case.value, "store": store, "mode": "Symmetric", "tensor": tensor, "block": block,
    });
    DType::QFloat(serde_json::from_value(scheme).unwrap())
}

pub fn quantize(values: Vec<f32>, case: &Case) -> (DType, Vec<u8>) {
    let DType::QFloat(scheme) = dtype(case, json!("Native")) else { unreachable!() };
    let data = TensorData::new(values, case.shape.to_vec());
    let quantized = with_rank!(case.shape.len(), |RANK| {
        let tensor = Tensor::<RANK>::from_data(data, &Device::flex());
        tensor.quantize_dynamic(&scheme).into_data()
    });
    (quantized.dtype(), quantized.as_bytes().to_vec())
}

pub fn dequantize(entry: &Entry) -> Vec<f32> {
    let floats = with_rank!(entry.shape.len(), |RANK| {
        let tensor = Tensor::<RANK>::from_data(entry.data(), &Device::flex());
        tensor.dequantize().into_data()
    });
    floats.iter().collect()
}

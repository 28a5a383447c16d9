//! Renders what Burn read as the JSON that lies beside a fixture.

use std::{fs, path::Path};

use burn::tensor::DType;
use serde_json::{Value, json};

use crate::entry::{Contents, Entry};

/// The release's way from a quantized tensor to floats.
pub type Dequantizer = fn(&Entry) -> Vec<f32>;

/// Writes the oracle of the fixture at `path`.
pub fn write(path: &Path, contents: &Contents, dequantize: Dequantizer) {
    fs::write(path.with_extension("json"), render(contents, dequantize)).unwrap();
}

/// One tensor a line, so that a regenerated fixture gives a readable diff.
pub fn render(contents: &Contents, dequantize: Dequantizer) -> String {
    let lines: Vec<String> = contents
        .entries
        .iter()
        .map(|entry| format!("    {}: {}", json!(entry.name), describe(entry, dequantize)))
        .collect();
    format!(
        "{{\n  \"metadata\": {},\n  \"scalars\": {},\n  \"tensors\": {{\n{}\n  }}\n}}\n",
        contents.metadata,
        contents.scalars,
        lines.join(",\n"),
    )
}

fn describe(entry: &Entry, dequantize: Dequantizer) -> Value {
    let burn_dtype = json!(entry.dtype);
    let name = numpy_name(entry.dtype);
    let mut description = json!({
    "dtype": name,
    "burn_dtype": burn_dtype,
    "shape": entry.shape,
    "param_id": entry.param_id,
    });
    if name == "quantized" {
        description["dequantized"] = dequantize(entry).into_iter().map(f64::from).collect();
    } else {
        description["values"] = values(entry, name);
    }
    description
}

fn values(entry: &Entry, name: &str) -> Value {
    // Burn's iterator casts the buffer, which fails on the dangling pointer of an empty one.
    if entry.bytes.is_empty() {
        return json!([]);
    }
    let data = entry.data();
    match name {
        "bool" => data.iter::<u32>().map(|value| value != 0).collect(),
        "uint64" => data.iter::<u64>().collect(),
        _ if name.contains("float") => data.iter::<f64>().collect(),
        _ => data.iter::<i64>().collect(),
    }
}

fn numpy_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "float64",
        DType::F32 | DType::Flex32 => "float32",
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::I64 => "int64",
        DType::I32 => "int32",
        DType::I16 => "int16",
        DType::I8 => "int8",
        DType::U64 => "uint64",
        DType::U32 => "uint32",
        DType::U16 => "uint16",
        DType::U8 => "uint8",
        DType::QFloat(_) => "quantized",
        // The bool variant gained a field in 0.21, so no one pattern names it.
        _ => "bool",
    }
}

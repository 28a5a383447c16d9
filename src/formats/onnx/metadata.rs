//! A model's metadata: its own properties under their keys, and what ONNX defines under keys that start with `onnx.`.

use std::ops::Range;

use super::wire::{self, Field};
use crate::Result;
use crate::formats::common::cursor::Cursor;
use crate::formats::common::head::check_count;
use crate::formats::{Ignored, Index};
use crate::limits::MAX_LABELS;
use crate::tensor::Scalar;

/// Adds a `field` of a `ModelProto` to the labels of `index`, if it is one.
pub(super) fn add(cursor: &mut Cursor<'_>, field: &Field, index: &mut Index) -> Result<()> {
    match field.number {
        1 => add_number("onnx.ir_version".into(), field.integer()?, index),
        2 => add_text(cursor, "onnx.producer_name".into(), field.bytes()?, index),
        3 => add_text(cursor, "onnx.producer_version".into(), field.bytes()?, index),
        4 => add_text(cursor, "onnx.domain".into(), field.bytes()?, index),
        5 => add_number("onnx.model_version".into(), field.integer()?, index),
        6 => add_text(cursor, "onnx.doc_string".into(), field.bytes()?, index),
        8 => {
            let (mut opset, mut key, mut version) = (field.message()?, String::from("onnx.opset"), 0);
            while let Some(field) = opset.next(cursor)? {
                match field.number {
                    1 if !field.bytes()?.is_empty() => {
                        key = format!("onnx.opset.{}", wire::text(cursor, field.payload)?)
                    }
                    2 => version = field.integer()?,
                    _ => {}
                }
            }
            add_number(key, version, index)
        }
        14 => {
            let (key, value) = wire::key_and_value(cursor, &field.message()?)?;
            add_text(cursor, key, value, index)
        }
        _ => Ok(()),
    }
}

fn add_number(key: String, number: i64, index: &mut Index) -> Result<()> {
    index.labels.scalars.insert(key, Scalar::Int(number));
    check_count(index.labels.scalars.len(), MAX_LABELS, "scalars")
}

fn add_text(cursor: &mut Cursor<'_>, key: String, bytes: Range<u64>, index: &mut Index) -> Result<()> {
    match str::from_utf8(wire::read(cursor, bytes)?) {
        Ok(text) => {
            let old = index.labels.metadata.insert(key.clone(), text.into()).filter(|old| old != text);
            index.ignored.extend(old.map(|old| Ignored::with_text(key, "metadata that a later entry replaces", &old)));
        }
        Err(_) => index.ignored.push(Ignored::unread(key, "metadata that is not UTF-8")),
    }
    check_count(index.labels.metadata.len() + index.ignored.len(), MAX_LABELS, "entries of metadata")
}

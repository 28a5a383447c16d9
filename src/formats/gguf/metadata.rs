//! A GGUF file's keys and values. Numbers and bools become scalars, strings metadata, and arrays metadata in JSON.

use std::fmt::Write;
use std::str::Utf8Chunk;

use super::input::Input;
use crate::error::{Result, bail, err};
use crate::formats::Labels;
use crate::limits::MAX_NESTING;
use crate::tensor::Scalar;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) fn read(input: &mut Input<'_>, count: usize, labels: &mut Labels) -> Result<()> {
    for _ in 0..count {
        let key = input.name()?;
        if labels.metadata.contains_key(&key) || labels.scalars.contains_key(&key) {
            bail!(Format, "the metadata has the key {key:?} twice");
        }
        read_value(input, &key, labels).map_err(|error| error.about(format_args!("metadata {key:?}")))?;
    }
    Ok(())
}

fn read_value(input: &mut Input<'_>, key: &str, labels: &mut Labels) -> Result<()> {
    let mut text = String::new();
    match input.u32()? {
        STRING => {
            let start = input.cursor.position;
            if let Ok(plain) = str::from_utf8(input.bytes()?) {
                text.push_str(plain);
            } else {
                input.cursor.position = start;
                write_string(input, &mut text)?;
            }
        }
        ARRAY => write_array(input, &mut text, 1)?,
        kind => {
            labels.scalars.insert(key.into(), scalar(input, kind)?);
            return Ok(());
        }
    }
    labels.metadata.insert(key.into(), text);
    Ok(())
}

fn scalar(input: &mut Input<'_>, kind: u32) -> Result<Scalar> {
    Ok(match kind {
        0 => Scalar::UInt(u8::from_le_bytes(input.number()?).into()),
        1 => Scalar::Int(i8::from_le_bytes(input.number()?).into()),
        2 => Scalar::UInt(u16::from_le_bytes(input.number()?).into()),
        3 => Scalar::Int(i16::from_le_bytes(input.number()?).into()),
        4 => Scalar::UInt(input.u32()?.into()),
        5 => Scalar::Int(i32::from_le_bytes(input.number()?).into()),
        6 => Scalar::Float(f32::from_le_bytes(input.number()?).into()),
        7 => Scalar::Bool(input.number()? != [0]),
        10 => Scalar::UInt(input.u64()?),
        11 => Scalar::Int(i64::from_le_bytes(input.number()?)),
        12 => Scalar::Float(f64::from_le_bytes(input.number()?)),
        _ => bail!(Format, "its type {kind} is unknown"),
    })
}

/// Appends the next array, which lies inside `depth - 1` others, to `json`.
fn write_array(input: &mut Input<'_>, json: &mut String, depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(
            err!(Limit, "its arrays nest deeper than the limit of {MAX_NESTING}").with_values(MAX_NESTING, depth)
        );
    }
    let (kind, count) = (input.u32()?, input.u64()?);
    // Each element takes a byte of the file at least, and a comma or a bracket.
    input.cursor.require(count)?;
    input.cursor.charge(count)?;
    json.push('[');
    for position in 0..count {
        json.extend((position > 0).then_some(','));
        match kind {
            STRING => write_string(input, json)?,
            ARRAY => write_array(input, json, depth + 1)?,
            _ => {
                let start = json.len();
                write_scalar(scalar(input, kind)?, json);
                input.cursor.charge((json.len() - start) as u64)?;
            }
        }
    }
    json.push(']');
    Ok(())
}

/// What is not finite is spelled as Python's `json` and JavaScript do.
fn write_scalar(scalar: Scalar, json: &mut String) {
    let _ = match scalar {
        Scalar::Int(value) => write!(json, "{value}"),
        Scalar::UInt(value) => write!(json, "{value}"),
        Scalar::Bool(value) => write!(json, "{value}"),
        Scalar::Float(f64::INFINITY) => json.write_str("Infinity"),
        Scalar::Float(f64::NEG_INFINITY) => json.write_str("-Infinity"),
        Scalar::Float(value) => write!(json, "{value:?}"),
    };
}

fn needs_escape(byte: &u8) -> bool {
    matches!(byte, ..b' ' | b'"' | b'\\')
}

/// Appends the next string to `json`.
fn write_string(input: &mut Input<'_>, json: &mut String) -> Result<()> {
    let bytes = input.bytes()?;
    let escapes = |chunk: Utf8Chunk<'_>| chunk.valid().bytes().filter(needs_escape).count() + chunk.invalid().len();
    let (len, escapes) = (bytes.len(), bytes.utf8_chunks().map(escapes).sum::<usize>() as u64);
    // An escape is up to five bytes longer than its byte.
    input.cursor.charge(2 + 5 * escapes)?;
    input.cursor.position -= len as u64;
    write_quoted(input.cursor.take(len)?, json);
    Ok(())
}

/// A token may be a part of a character. Such bytes become the lone surrogates of Python's `surrogateescape`.
fn write_quoted(bytes: &[u8], json: &mut String) {
    json.push('"');
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some(at) = rest.bytes().position(|byte| needs_escape(&byte)) {
            let _ = match rest.as_bytes()[at] {
                control @ ..b' ' => write!(json, "{}\\u{control:04x}", &rest[..at]),
                other => write!(json, "{}\\{}", &rest[..at], char::from(other)),
            };
            rest = &rest[at + 1..];
        }
        json.push_str(rest);
        for byte in chunk.invalid() {
            let _ = write!(json, "\\udc{byte:02x}");
        }
    }
    json.push('"');
}

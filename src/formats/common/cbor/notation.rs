//! An item as text, in CBOR's diagnostic notation (RFC 8949, section 8), for an error to quote.

use ciborium_ll::Header;

use super::{BREAK, CborReader, FALSE, FLOAT64, NULL, TRUE, UNDEFINED};
use crate::error::Result;
use crate::prelude::*;

/// The text of `item`, up to the first fault in it. It recurses, so `item` must be short.
pub(crate) fn diagnostic_notation(item: &[u8]) -> String {
    let mut text = String::new();
    let _ = append(&mut CborReader::new(item), &mut text);
    text
}

fn append(reader: &mut CborReader<'_>, text: &mut String) -> Result<()> {
    let first = reader.rest().first().copied().unwrap_or_default();
    let plain = match reader.header("", Some)? {
        Header::Array(len @ Some(_)) => return append_all(reader, text, len, ["[", "]"], append),
        Header::Array(None) => return append_all(reader, text, None, ["[_ ", "]"], append),
        Header::Map(len @ Some(_)) => return append_all(reader, text, len, ["{", "}"], append_entry),
        Header::Map(None) => return append_all(reader, text, None, ["{_ ", "}"], append_entry),
        Header::Bytes(None) if reader.take_if(BREAK) => "''_".into(),
        Header::Text(None) if reader.take_if(BREAK) => "\"\"_".into(),
        Header::Bytes(None) | Header::Text(None) => return append_all(reader, text, None, ["(_ ", ")"], append),
        Header::Tag(tag) => return append_all(reader, text, Some(1), [&format!("{tag}("), ")"], append),
        Header::Bytes(Some(len)) => {
            let digits: Vec<_> = reader.take(len)?.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("h'{}'", digits.join(" "))
        }
        Header::Text(Some(len)) => format!("\"{}\"", String::from_utf8_lossy(reader.take(len)?)),
        Header::Positive(value) => value.to_string(),
        Header::Negative(magnitude) => (-1 - i128::from(magnitude)).to_string(),
        Header::Float(value) if first == FLOAT64 => format!("{value:e}"),
        Header::Float(value) => format!("{:e}", value as f32),
        Header::Simple(number) => match first {
            FALSE => "false".into(),
            TRUE => "true".into(),
            NULL => "null".into(),
            UNDEFINED => "undefined".into(),
            _ => format!("simple({number})"),
        },
        Header::Break => "]".into(),
    };
    text.push_str(&plain);
    Ok(())
}

fn append_entry(reader: &mut CborReader<'_>, text: &mut String) -> Result<()> {
    append(reader, text)?;
    text.push_str(": ");
    append(reader, text)
}

/// Appends the `len` items of a container, with commas, between its brackets.
fn append_all(
    reader: &mut CborReader<'_>,
    text: &mut String,
    len: Option<usize>,
    [open, close]: [&str; 2],
    append_item: fn(&mut CborReader<'_>, &mut String) -> Result<()>,
) -> Result<()> {
    text.push_str(open);
    let mut separator = "";
    reader.repeat(len, |reader| {
        text.push_str(core::mem::replace(&mut separator, ", "));
        append_item(reader, text)
    })?;
    text.push_str(close);
    Ok(())
}

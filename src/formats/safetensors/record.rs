//! What we keep in a file's metadata: the layout, ties, scalars, ids, the tree and checksums.
//!
//! Other programs carry metadata over into files with other tensors, where our checksums would be stale. So these
//! count only in an index that starts as ours do, with a tab that no program keeps when it writes the JSON anew.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, err};
use crate::formats::common::head::{
    HASH, RECORD, RECORD_PREFIX, TREE_RECORD, UPGRADE, check_count, check_hash, damaged, record_key, tree_of,
    verify_index,
};
use crate::formats::common::json::{JsonList, JsonObject, JsonStr, parse_error};
use crate::formats::{Entry, Index, Labels, LayoutMap, TensorToWrite};
use crate::io::{CHUNK, checksum};
use crate::limits::{MAX_LABELS, MAX_TENSORS};
use crate::tensor::{ParamId, Scalar};

const CHECKSUMS_KEY: &str = "fatwood.checksums";
const INDEX_CHECKSUM_KEY: &str = "fatwood.index_checksum";
/// How our index starts. The index's checksum follows, and covers all that follows it.
const START: &[u8] = b"{\"__metadata__\":\t{\"fatwood.index_checksum\":\"";
const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
/// The hexadecimal digits of a checksum.
const DIGITS: usize = 16;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct JsonRecord<'a> {
    layout: String,
    #[serde(borrow, skip_serializing_if = "JsonObject::is_empty")]
    layout_exceptions: JsonObject<'a, String, MAX_LABELS>,
    /// Each name that has no bytes of its own, the name that has them, and its position among all names.
    #[serde(borrow, skip_serializing_if = "JsonList::is_empty")]
    ties: JsonList<(JsonStr<'a>, JsonStr<'a>, usize), MAX_TENSORS>,
    /// Each with its type and its value as text, since JSON has neither NaN nor all of 64 bits.
    #[serde(borrow, skip_serializing_if = "JsonObject::is_empty")]
    scalars: JsonObject<'a, (String, String), MAX_LABELS>,
    /// For all names, in order.
    #[serde(skip_serializing_if = "JsonList::is_empty")]
    ids: JsonList<Option<u64>, MAX_TENSORS>,
    /// In hexadecimal digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<String>,
    hash: String,
    chunk_size: usize,
}

/// Whether a key of the metadata is one of ours, or would be taken for a later version's.
pub(super) fn is_reserved(key: &str) -> bool {
    [CHECKSUMS_KEY, INDEX_CHECKSUM_KEY].contains(&key)
        || key.strip_prefix(RECORD_PREFIX).is_some_and(|rest| rest.parse::<u32>().is_ok())
}

fn write_hex(digits: &mut [u8], checksum: u64) {
    for (power, digit) in digits[..DIGITS].iter_mut().rev().enumerate() {
        *digit = HEX_DIGITS[(checksum >> (4 * power) & 15) as usize];
    }
}

fn read_hex(digits: &[u8]) -> Option<u64> {
    let add = |checksum: u64, &digit: &u8| Some(checksum << 4 | u64::from(char::from(digit).to_digit(16)?));
    digits.iter().try_fold(0, add).filter(|_| digits.len() == DIGITS)
}

fn bytes_to_hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(HEX_DIGITS[usize::from(digit)])).collect()
}

fn bytes_from_hex(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks() else { return None };
    let digit = |digit: u8| char::from(digit).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

/// Starts an index and its metadata, with zeros for `chunks` checksums, and returns where those lie.
pub(super) fn write(
    head: &mut Vec<u8>,
    tensors: &[TensorToWrite<'_>],
    labels: &Labels,
    chunks: usize,
) -> serde_json::Result<usize> {
    let tied = tensors.iter().enumerate().filter(|(position, tensor)| tensor.leader != *position);
    let typed = |scalar: &Scalar| match *scalar {
        Scalar::Int(value) => ("Int".into(), value.to_string()),
        Scalar::UInt(value) => ("UInt".into(), value.to_string()),
        Scalar::Float(value) => ("Float".into(), format!("{value:?}")),
        Scalar::Bool(value) => ("Bool".into(), value.to_string()),
    };
    let has_ids = tensors.iter().any(|tensor| tensor.id.is_some());
    let record = JsonRecord {
        layout: labels.layout.whole.unwrap_or_default().to_string(),
        layout_exceptions: labels.layout.paths.iter().map(|(path, layout)| (path, layout.to_string())).collect(),
        ties: JsonList(
            tied.map(|(position, tensor)| {
                (JsonStr(tensor.name.into()), JsonStr(tensors[tensor.leader].name.into()), position)
            })
            .collect(),
        ),
        scalars: labels.scalars.iter().map(|(name, scalar)| (name, typed(scalar))).collect(),
        ids: JsonList(tensors.iter().filter(|_| has_ids).map(|tensor| tensor.id.map(|id| id.0)).collect()),
        tree: labels.tree.as_deref().map(bytes_to_hex),
        hash: HASH.into(),
        chunk_size: CHUNK,
    };
    head.extend([START, &[b'0'; DIGITS], format!("\",\"{}\":", record_key(labels)).as_bytes()].concat());
    serde_json::to_writer(&mut *head, &serde_json::to_string(&record)?)?;
    head.extend(format!(",\"{CHECKSUMS_KEY}\":\"").bytes());
    let checksums_at = head.len();
    head.resize(checksums_at + chunks * DIGITS, b'0');
    head.push(b'"');
    Ok(checksums_at)
}

/// Enters `checksums` into the `table` of all, from the `first`th on.
pub(super) fn set_checksums(table: &mut [u8], first: usize, checksums: &[[u8; 8]]) {
    table
        .chunks_mut(DIGITS)
        .skip(first)
        .zip(checksums)
        .for_each(|(digits, checksum)| write_hex(digits, u64::from_le_bytes(*checksum)));
}

/// Fills in the checksum of a finished header and index, and returns it.
pub(super) fn set_index_checksum(head: &mut [u8]) -> u64 {
    let (digits, covered) = head[super::HEADER + START.len()..].split_at_mut(DIGITS);
    let index_checksum = checksum(covered);
    write_hex(digits, index_checksum);
    index_checksum
}

/// The checksum of an index that we wrote. With `verify`, it must hold.
pub(super) fn read_index_checksum(text: &[u8], verify: bool) -> Result<Option<u64>> {
    let Some((digits, covered)) = text.strip_prefix(START).and_then(|rest| rest.split_at_checked(DIGITS)) else {
        return Ok(None);
    };
    match read_hex(digits) {
        Some(stored) if verify => verify_index(covered, stored).map(|()| Some(stored)),
        Some(stored) => Ok(Some(stored)),
        None => Err(damaged()),
    }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::Format(format!("fatwood's record in the metadata is not valid: {why}"))
}

/// Takes our keys out of the metadata, and applies them to `index`.
///
/// Without an `index_checksum`, another program wrote the file.
pub(super) fn apply(index: &mut Index, index_checksum: Option<u64>) -> Result<()> {
    let metadata = &mut index.labels.metadata;
    let version = if metadata.contains_key(RECORD) { RECORD } else { TREE_RECORD };
    let (text, checksums, _) =
        (metadata.remove(version), metadata.remove(CHECKSUMS_KEY), metadata.remove(INDEX_CHECKSUM_KEY));
    if let Some(key) = metadata.keys().find(|key| is_reserved(key)) {
        return Err(err!(Format, "the file has the record {key:?}").with_remedy(UPGRADE));
    }
    let Some(text) = text else { return if index_checksum.is_some() { Err(invalid("it is missing")) } else { Ok(()) } };
    let record: JsonRecord<'_> = serde_json::from_str(&text).map_err(|error| parse_error(error, invalid))?;

    index.tree = tree_of(version, record.tree.as_deref().and_then(bytes_from_hex))?;
    index.labels.layout = LayoutMap { whole: Some(record.layout.parse().map_err(invalid)?), paths: BTreeMap::new() };
    for (JsonStr(path), layout) in record.layout_exceptions.0 {
        index.labels.layout.paths.insert(path.into(), layout.parse().map_err(invalid)?);
    }
    for (JsonStr(name), (kind, value)) in record.scalars.0 {
        let scalar = match kind.as_str() {
            "Int" => value.parse().ok().map(Scalar::Int),
            "UInt" => value.parse().ok().map(Scalar::UInt),
            "Float" => value.parse().ok().map(Scalar::Float),
            "Bool" => value.parse().ok().map(Scalar::Bool),
            _ => None,
        };
        let scalar = scalar.ok_or_else(|| invalid(format_args!("scalar {name:?} has no value")))?;
        index.labels.scalars.insert(name.into(), scalar);
    }
    if index_checksum.is_some() {
        index.keep_order();
    }
    add_ties(index, &record.ties.0, index_checksum.is_some())?;

    let Some(index_checksum) = index_checksum else { return Ok(()) };
    for (&position, id) in index.order.iter().zip(record.ids.0) {
        index.entries[position as usize].id = id.map(ParamId);
    }
    check_hash(&record.hash)?;
    let checksums = checksums.and_then(|checksums| checksums.as_bytes().chunks(DIGITS).map(read_hex).collect());
    index.set_checksums(
        record.chunk_size,
        checksums.ok_or_else(|| invalid("its checksums cannot be read"))?,
        index_checksum,
    )
}

/// Adds an entry for each tied name. In a file that another program wrote, a tie that no longer fits has been undone.
fn add_ties(index: &mut Index, ties: &[(JsonStr<'_>, JsonStr<'_>, usize)], is_ours: bool) -> Result<()> {
    if ties.is_empty() {
        return Ok(());
    }
    check_count(index.entries.len() + ties.len(), MAX_TENSORS, "tensors")?;
    let stored: Vec<_> = index.order.iter().map(|&position| index.entry(position).clone()).collect();
    let mut stored = stored.into_iter().map(|entry| (entry.clone(), entry.name));
    let mut entries = Vec::new();
    for (JsonStr(name), JsonStr(leader), saved_position) in ties {
        match index.find(leader).filter(|_| index.find(name).is_none()) {
            Some(position) => {
                let leader = index.entry(position).clone();
                let name = index.new_entry(name, &[], leader.encoding.clone()).name;
                entries.extend(stored.by_ref().take(saved_position.saturating_sub(entries.len())));
                entries.push((Entry { name, ..leader.clone() }, leader.name));
            }
            None if is_ours => {
                return Err(invalid(format_args!("{name:?} cannot be tied to {leader:?}")).with_tensor(name));
            }
            None => {}
        }
    }
    entries.extend(stored);
    index.set_entries(entries)
}

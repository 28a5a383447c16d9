//! The index of a sharded checkpoint, as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::names::{INDEX_SUFFIX, split_index};
use crate::error::{Error, Remedy, Result, bail, err};
use crate::formats::Ignored;
use crate::formats::common::head::{RECORD, RECORD_PREFIX};
use crate::formats::common::json::{JsonObject, JsonStr, parse_error};
use crate::io::Source;
use crate::limits::{MAX_INDEX_BYTES, MAX_SHARDS, MAX_TENSORS};
use crate::prelude::*;
use crate::tensor::Allocation;

/// What an index says.
pub(super) struct ShardIndex<'a> {
    /// Each shard's relative path, and the checksum of its own index if we wrote it.
    pub shards: Vec<(Cow<'a, str>, Option<u64>)>,
    /// Each tensor, and the position of its shard.
    pub tensors: Vec<(Cow<'a, str>, usize)>,
    metadata: Option<&'a RawValue>,
}

impl ShardIndex<'_> {
    /// The index's own metadata, apart from the totals that writers derive from the tensors.
    pub fn ignored(&self) -> Vec<Ignored> {
        const MAX_KEYS: usize = 1000;
        const KIND: &str = "metadata of the index";
        let Some(metadata) = self.metadata.filter(|metadata| metadata.get() != "null") else { return Vec::new() };
        let Ok(JsonObject(members)) = serde_json::from_str::<JsonObject<'_, &RawValue, MAX_KEYS>>(metadata.get())
        else {
            return vec![Ignored::with_text("<index>", KIND, metadata.get())];
        };
        let others = members.iter().filter(|(key, _)| !matches!(&*key.0, "total_size" | "total_parameters"));
        others.map(|(key, value)| Ignored::with_text(format!("<index>.{}", key.0), KIND, value.get())).collect()
    }
}

type StringMap<'a> = JsonObject<'a, JsonStr<'a>, MAX_TENSORS>;

#[derive(Default)]
struct ParsedIndex<'a> {
    weight_map: Option<StringMap<'a>>,
    record: Option<ParsedRecord<'a>>,
    metadata: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ParsedRecord<'a> {
    #[serde(borrow)]
    shards: StringMap<'a>,
}

impl<'a> Visitor<'a> for ParsedIndex<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(JsonStr(key)) = members.next_key()? {
            // An index whose record went unseen would lose its checksums, and the shards that hold no tensor.
            let is_like_ours = key.len() == RECORD.len() && strsim::hamming(&key, RECORD) == Ok(1);
            match &*key {
                "weight_map" if self.weight_map.is_none() => self.weight_map = members.next_value()?,
                RECORD if self.record.is_none() => self.record = Some(members.next_value()?),
                "metadata" => self.metadata = Some(members.next_value()?),
                "weight_map" | RECORD => return Err(A::Error::custom(format_args!("it has {key:?} twice"))),
                _ if is_like_ours || key.starts_with(RECORD_PREFIX) => {
                    return Err(A::Error::custom(format_args!(
                        "its record {key:?} is damaged, or needs a newer fatwood"
                    )));
                }
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}

/// `text` without the byte order mark that some editors add.
pub(super) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub(super) fn read_text(source: &Source) -> Result<Allocation> {
    if source.len() > MAX_INDEX_BYTES as u64 {
        return Err(err!(
            Limit,
            "the JSON takes {} bytes, more than the limit of {MAX_INDEX_BYTES} for an index",
            source.len()
        )
        .with_values(MAX_INDEX_BYTES, source.len()));
    }
    source.read(0..source.len())
}

pub(super) fn parse(text: &[u8]) -> Result<ShardIndex<'_>> {
    let invalid = |why| Error::Format(format!("this JSON document is not a valid index of shards: {why}"));
    let mut parser = serde_json::Deserializer::from_slice(without_bom(text));
    let read = parser.deserialize_map(ParsedIndex::default()).and_then(|read| parser.end().map(|()| read));
    let ParsedIndex { weight_map, record, metadata } = read.map_err(|error| parse_error(error, invalid))?;
    let Some(JsonObject(tensors)) = weight_map else {
        bail!(Format, "this is a JSON document, but neither weights nor an index of shards: it has no \"weight_map\"");
    };
    let (mut map, mut positions) =
        (ShardIndex { shards: Vec::new(), tensors: Vec::with_capacity(tensors.len()), metadata }, HashMap::default());
    let is_ours = record.is_some();
    for (JsonStr(name), JsonStr(index_checksum)) in record.map_or(Vec::new(), |record| record.shards.0) {
        let Ok(index_checksum) = u64::from_str_radix(&index_checksum, 16) else {
            bail!(Format, "the checksum of shard {name:?} cannot be read")
        };
        if positions.insert(name.clone(), map.shards.len()).is_some() {
            bail!(Format, "it lists shard {name:?} twice");
        }
        map.shards.push((name, Some(index_checksum)));
    }
    for (JsonStr(tensor), JsonStr(shard)) in tensors {
        if !positions.contains_key(&shard) {
            if is_ours {
                return Err(err!(Format, "shard {shard:?} was not saved with this index")
                    .with_tensor(&tensor)
                    .with_remedy(Remedy::advice("to mix shards, remove its \"fatwood.v1\"")));
            }
            positions.insert(shard.clone(), map.shards.len());
            map.shards.push((shard.clone(), None));
        }
        map.tensors.push((tensor, positions[&shard]));
    }
    if map.shards.len() > MAX_SHARDS {
        return Err(err!(Limit, "it lists more shards than the limit of {MAX_SHARDS}")
            .with_values(MAX_SHARDS, map.shards.len()));
    }
    match map.shards.iter().find(|(name, _)| !is_inside(name)) {
        Some((name, _)) => bail!(Format, "it names the shard {name:?}, which is no plain path inside its folder"),
        None => Ok(map),
    }
}

/// Whether `path` stays inside a folder on every system and server, and can be printed.
pub(in crate::formats) fn is_inside(path: &str) -> bool {
    let mut parts = path.trim_start_matches("./").split('/');
    !path.contains(|letter: char| letter.is_control() || letter == '\\' || (letter == ':' && cfg!(windows)))
        && parts.all(|part| !(matches!(part, "" | "." | "..") || cfg!(windows) && part.ends_with(['.', ' '])))
}

/// The shards that the index in `source` lists.
pub(crate) fn shard_names(source: &Source) -> Result<Vec<String>> {
    Ok(parse(&read_text(source)?)?.shards.into_iter().map(|(name, _)| name.into()).collect())
}

/// The shards that the indices among a folder's `files` list, other than `own`. They may be renamed or copied ones.
pub(crate) fn claimed_shards(files: &[String], own: &str, open: impl Fn(&str) -> Result<Source>) -> HashSet<String> {
    let others =
        files.iter().filter(|file| split_index(file).is_some() && file.strip_suffix(INDEX_SUFFIX) != Some(own));
    let listed = others.flat_map(|index| open(index).and_then(|index| shard_names(&index)).unwrap_or_default());
    listed.map(|shard| shard.trim_start_matches("./").into()).collect()
}

/// A shard that has been written.
pub(crate) struct Shard {
    pub name: String,
    pub index_checksum: u64,
    /// The bytes of its tensors.
    pub data_len: u64,
    /// The names for the index to list, each with its position in the whole state.
    pub tensors: Vec<(usize, String)>,
}

pub(crate) fn write_index(shards: &[Shard]) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct WrittenIndex<'a> {
        metadata: BTreeMap<&'a str, u64>,
        weight_map: StringMap<'a>,
        #[serde(rename = "fatwood.v1")]
        record: BTreeMap<&'a str, StringMap<'a>>,
    }
    let mut tensors: Vec<_> =
        shards.iter().flat_map(|shard| shard.tensors.iter().map(move |tensor| (tensor, shard))).collect();
    tensors.sort_by_key(|((position, _), _)| *position);
    let written = WrittenIndex {
        metadata: [("total_size", shards.iter().map(|shard| shard.data_len).sum())].into(),
        weight_map: tensors.into_iter().map(|((_, name), shard)| (name, JsonStr((&shard.name).into()))).collect(),
        record: [(
            "shards",
            shards
                .iter()
                .map(|shard| (&shard.name, JsonStr(format!("{:016x}", shard.index_checksum).into())))
                .collect(),
        )]
        .into(),
    };
    let text = serde_json::to_string_pretty(&written)
        .map_err(|error| Error::Value(format!("the index cannot be written: {error}")))?;
    let text = (text + "\n").into_bytes();
    // What could not be opened again must not replace what can.
    parse(&text)?;
    Ok(text)
}

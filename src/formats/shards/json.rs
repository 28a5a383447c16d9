//! The index of a sharded checkpoint, as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use foldhash::HashMap;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result, bail};
use crate::io::Source;
use crate::limits::{MAX_INDEX_BYTES, MAX_SHARDS, MAX_TENSORS};
use crate::tensor::Allocation;

/// What an index says.
pub(super) struct Map<'a> {
    /// Each shard's relative path, and the checksum of its own index if we wrote it.
    pub shards: Vec<(Cow<'a, str>, Option<u64>)>,
    /// Each tensor, and the position of its shard.
    pub tensors: Vec<(Cow<'a, str>, usize)>,
}

#[derive(Deserialize)]
struct Read<'a> {
    #[serde(borrow)]
    weight_map: Option<Pairs<'a>>,
    #[serde(borrow, rename = "fatwood.v1")]
    record: Option<ReadRecord<'a>>,
}

#[derive(Deserialize)]
struct ReadRecord<'a> {
    #[serde(borrow)]
    shards: Pairs<'a>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object of strings, in its own order.
struct Pairs<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

const TOO_MANY: &str = "too many entries";

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of names")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Text(key), Text(value))) = entries.next_entry()? {
            if self.0.len() == MAX_TENSORS {
                return Err(A::Error::custom(TOO_MANY));
            }
            self.0.push((key, value));
        }
        Ok(self)
    }
}

impl Serialize for Pairs<'_> {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// `text` without the byte order mark that some editors add.
pub(super) fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub(super) fn read_text(source: &Source) -> Result<Allocation> {
    if source.len() > MAX_INDEX_BYTES as u64 {
        bail!(Limit, "the JSON takes {} bytes, more than the limit of {MAX_INDEX_BYTES} for an index", source.len());
    }
    source.read(0..source.len())
}

pub(super) fn parse(text: &[u8]) -> Result<Map<'_>> {
    let Read { weight_map, record } =
        serde_json::from_slice(without_mark(text)).map_err(|error| match error.to_string() {
            why if why.starts_with(TOO_MANY) => {
                Error::Limit(format!("it lists more tensors than the limit of {MAX_TENSORS}"))
            }
            why => Error::Format(format!("this JSON document is not a valid index of shards: {why}")),
        })?;
    let Some(Pairs(tensors)) = weight_map else {
        bail!(Format, "this is a JSON document, but neither weights nor an index of shards: it has no \"weight_map\"");
    };
    let (mut map, mut positions) =
        (Map { shards: Vec::new(), tensors: Vec::with_capacity(tensors.len()) }, HashMap::default());
    let is_ours = record.is_some();
    for (name, seal) in record.map_or(Vec::new(), |record| record.shards.0) {
        let Ok(seal) = u64::from_str_radix(&seal, 16) else {
            bail!(Format, "the checksum of shard {name:?} cannot be read")
        };
        if positions.insert(name.clone(), map.shards.len()).is_some() {
            bail!(Format, "it lists shard {name:?} twice");
        }
        map.shards.push((name, Some(seal)));
    }
    for (tensor, shard) in tensors {
        if !positions.contains_key(&shard) {
            if is_ours {
                bail!(
                    Format,
                    "shard {shard:?} was not saved with this index; to mix shards, remove its \"fatwood.v1\""
                );
            }
            positions.insert(shard.clone(), map.shards.len());
            map.shards.push((shard.clone(), None));
        }
        map.tensors.push((tensor, positions[&shard]));
    }
    if map.shards.len() > MAX_SHARDS {
        bail!(Limit, "it lists more shards than the limit of {MAX_SHARDS}");
    }
    match map.shards.iter().find(|(name, _)| !is_inside(name)) {
        Some((name, _)) => bail!(Format, "it names the shard {name:?}, which is no plain path inside its folder"),
        None => Ok(map),
    }
}

/// Whether `path` stays inside a folder on every system and server, and can be printed.
fn is_inside(path: &str) -> bool {
    let mut parts = path.trim_start_matches("./").split('/');
    !path.contains(|letter: char| letter.is_control() || letter == '\\' || (letter == ':' && cfg!(windows)))
        && parts.all(|part| !matches!(part, "" | "." | ".."))
}

/// The shards that the index in `source` lists.
pub(crate) fn shard_names(source: &Source) -> Result<Vec<String>> {
    Ok(parse(&read_text(source)?)?.shards.into_iter().map(|(name, _)| name.into()).collect())
}

/// A shard that has been written.
pub(crate) struct Shard {
    pub name: String,
    pub seal: u64,
    /// The bytes of its tensors.
    pub data_len: u64,
    /// The names for the index to list, each with its position in the whole state.
    pub tensors: Vec<(usize, String)>,
}

pub(crate) fn write_index(shards: &[Shard]) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Written<'a> {
        metadata: BTreeMap<&'a str, u64>,
        weight_map: Pairs<'a>,
        #[serde(rename = "fatwood.v1")]
        record: BTreeMap<&'a str, Pairs<'a>>,
    }
    let mut tensors: Vec<_> =
        shards.iter().flat_map(|shard| shard.tensors.iter().map(move |tensor| (tensor, shard))).collect();
    tensors.sort_by_key(|((position, _), _)| *position);
    let written = Written {
        metadata: [("total_size", shards.iter().map(|shard| shard.data_len).sum())].into(),
        weight_map: Pairs(tensors.into_iter().map(|((_, name), shard)| (name.into(), (&shard.name).into())).collect()),
        record: [(
            "shards",
            Pairs(shards.iter().map(|shard| ((&shard.name).into(), format!("{:016x}", shard.seal).into())).collect()),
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

//! Checksums in the white space that pads the index, where no other reader sees them.
//!
//! ```text
//! | JSON | a checksum for each chunk | the checksum of all before it | MARK | spaces |
//! ```
//!
//! Each number has 32 digits of base 4, for which JSON's four white space characters stand. A program that writes the
//! JSON anew drops them, so they never go stale.

use crate::error::Result;
use crate::formats::common::head::{damaged, verify_index};

const ALPHABET: [u8; 4] = *b" \t\n\r";
const DIGITS: usize = 32;
/// It stands for XXH3 over chunks of [`CHUNK_LEN`]. Its last digit is no space, so the padding can be trimmed.
const MARK: [u8; DIGITS] = encode(u64::from_be_bytes(*b"fatwood1"));
pub(super) const CHUNK_LEN: usize = 256 << 10;

/// By character: its digit, or 4 if it is none.
const VALUES: [u8; 256] = {
    let (mut values, mut digit) = ([4; 256], 0);
    while digit < ALPHABET.len() {
        values[ALPHABET[digit] as usize] = digit as u8;
        digit += 1;
    }
    values
};

const fn encode(number: u64) -> [u8; DIGITS] {
    let (mut digits, mut place) = ([0; DIGITS], 0);
    while place < DIGITS {
        digits[place] = ALPHABET[(number >> (2 * (DIGITS - 1 - place)) & 3) as usize];
        place += 1;
    }
    digits
}

fn decode(digits: &[u8]) -> Option<u64> {
    let values = digits.iter().map(|&digit| VALUES[digit as usize]);
    let (number, seen) = values.fold((0, 0), |(number, seen), value| (number << 2 | u64::from(value), seen | value));
    (seen < 4 && digits.len() == DIGITS).then_some(number)
}

/// The length of `text` up to the index's checksum, if it has one.
fn covered_len(text: &[u8]) -> Option<usize> {
    let end = text.iter().rposition(|&byte| byte != b' ')? + 1;
    text[..end].strip_suffix(&MARK)?.len().checked_sub(DIGITS)
}

/// The checksums of a file.
pub(super) struct Padding {
    /// The length of the JSON before them.
    pub json_len: usize,
    pub checksums: Vec<u64>,
    pub index_checksum: u64,
}

/// The checksums at the end of an index, if it has any. With `verify`, its own must hold.
pub(super) fn read(text: &[u8], verify: bool) -> Result<Option<Padding>> {
    let Some((covered, rest)) = covered_len(text).map(|len| text.split_at(len)) else { return Ok(None) };
    let index_checksum = decode(&rest[..DIGITS]).ok_or_else(damaged)?;
    if verify {
        verify_index(covered, index_checksum)?;
    }
    let json_len = memchr::memrchr(b'}', covered).ok_or_else(damaged)? + 1;
    let checksums = covered[json_len..].chunks(DIGITS).map(decode).collect::<Option<_>>().ok_or_else(damaged)?;
    Ok(Some(Padding { json_len, checksums, index_checksum }))
}

/// Adds zeros for the checksums of `chunks` and of the index, and the mark.
#[cfg(feature = "python")]
pub(super) fn write(head: &mut Vec<u8>, chunks: usize) {
    const { assert!(CHUNK_LEN == crate::io::CHUNK, "another size of chunk needs another mark") };
    head.resize(head.len() + (chunks + 1) * DIGITS, ALPHABET[0]);
    head.extend(MARK);
}

/// Enters `checksums` into the `table` of all, from the `first`th on.
#[cfg(feature = "python")]
pub(super) fn set_checksums(table: &mut [u8], first: usize, checksums: &[[u8; 8]]) {
    for (digits, checksum) in table[first * DIGITS..].chunks_exact_mut(DIGITS).zip(checksums) {
        digits.copy_from_slice(&encode(u64::from_le_bytes(*checksum)));
    }
}

/// Fills in the checksum of a finished header and index, and returns it.
#[cfg(feature = "python")]
pub(super) fn set_index_checksum(head: &mut [u8]) -> u64 {
    let text = &mut head[super::HEADER..];
    let (covered, rest) = text.split_at_mut(covered_len(text).expect("`write` has added the mark"));
    let index_checksum = crate::io::checksum(covered);
    rest[..DIGITS].copy_from_slice(&encode(index_checksum));
    index_checksum
}

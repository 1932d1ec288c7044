//! Detects stored data that this build's types would drop when they encode the value again.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::edit::PathHash;
use crate::data::codec;
use crate::data::digest::Digest;
use crate::data::erased::ErasedType;
use crate::data::error::DataError;
use crate::data::json_text::{self, NUMBER_KEY};
use crate::data::node::{Container, Member, Node, Token};

/// A list that contains invalid UTF-8 as bytes. Nearly every type rejects it.
const INVALID_VALUE: &[u8] = &[0x91, 0xc4, 1, 0xff];

/// How many added fields are considered as the new name of a stored field.
const MAX_RENAME_CANDIDATES: usize = 32;

/// Decodes a stored value that will be written again, and so must not lose data.
pub fn decode_lossless<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, DataError> {
    let value = codec::decode(bytes)?;
    let reencoded = codec::encode_unchecked(&value, bytes.len())?;
    if reencoded != bytes {
        check_for_loss(bytes, &reencoded, codec::erase_type::<T>())?;
    }
    Ok(value)
}

fn check_for_loss(
    stored: &[u8],
    reencoded: &[u8],
    value_type: ErasedType,
) -> Result<(), DataError> {
    let mut detector = LossDetector {
        stored: Node::from_valid(stored),
        reencoded: Node::from_valid(reencoded),
        value_type,
        probed_contexts: HashMap::new(),
        max_contexts_per_path: ((1 << 20) / stored.len()).clamp(4, 64),
        is_deterministic: OnceCell::new(),
    };
    let (stored, reencoded) = (detector.stored, detector.reencoded);
    match detector.compare(stored, reencoded, Location::default()) {
        Some(path) => Err(DataError::LostField { path }),
        None => Ok(()),
    }
}

/// Compares a stored value with its re-encoding. A part that is absent from the re-encoding may be
/// renamed, or skipped as a default. It is lost only if modifying it has no effect on the output.
///
/// The methods that return `Option<String>` return the path of the first lost part.
struct LossDetector<'a> {
    stored: Node<'a>,
    reencoded: Node<'a>,
    value_type: ErasedType,
    /// Each probe decodes the whole value, so similar items of a collection are probed once.
    probed_contexts: HashMap<PathHash, HashSet<u64>>,
    max_contexts_per_path: usize,
    /// False if a default is random, or is the current time.
    is_deterministic: OnceCell<bool>,
}

#[derive(Clone, Copy, Default)]
struct Location {
    path: PathHash,
    /// A hash of the keys and tags of the enclosing records. It distinguishes the variants of
    /// tagged and untagged enums, which share a path.
    context: u64,
}

impl Location {
    fn with_context_of(self, node: Node<'_>) -> Self {
        let mut context = self.context;
        let mut add = |node: Node<'_>| context = xxh3_64_with_seed(node.bytes(), context);
        match node.token() {
            Token::Text(_) => add(node),
            Token::Record(_) => {
                node.members()
                    .filter_map(|field| field.key)
                    .for_each(&mut add);
                let first_value = node.members().next().map(|field| field.value);
                first_value.filter(|tag| tag.text().is_some()).map(add);
            }
            _ => {}
        }
        Self { context, ..self }
    }

    fn join(self, member: &Member<'_>) -> Self {
        let path = self.path.join(member);
        Self { path, ..self }
    }
}

impl<'a> LossDetector<'a> {
    /// Compares two values that have the same path.
    fn compare(&mut self, stored: Node<'a>, kept: Node<'a>, location: Location) -> Option<String> {
        if stored == kept || matches!(stored.token(), Token::Nil) {
            return None;
        }
        let is_lost = match (json_text::get_text(stored, NUMBER_KEY), stored.token()) {
            (Some(digits), _) => json_text::loses_precision(digits),
            (_, Token::List(_) | Token::Record(_) | Token::Map(_)) => {
                return self.compare_members(stored, Some(kept), location);
            }
            // An unknown variant that `#[serde(other)]` replaces: it is read, and has no effect.
            (_, Token::Text(_)) => {
                self.should_probe(location.with_context_of(stored))
                    && self.is_output_unchanged(stored, &modify_scalars(stored)) == Some(true)
                    && self.is_output_unchanged(stored, INVALID_VALUE).is_none()
            }
            (_, number) => is_rounded(number, kept.token()),
        };
        is_lost.then(String::new)
    }

    fn compare_members(
        &mut self,
        stored: Node<'a>,
        kept: Option<Node<'a>>,
        location: Location,
    ) -> Option<String> {
        if let Some(kept) = kept
            && let (Token::List(stored_len), Token::List(kept_len)) = (stored.token(), kept.token())
        {
            if !Digest::is_different(stored, kept) {
                return None;
            }
            if kept_len < stored_len && self.drops_duplicates(stored, location) {
                return Some(String::new());
            }
        }
        let location = location.with_context_of(stored);
        let pairs = stored.pair_members(kept.unwrap_or(Node::from_valid(&[])));
        pairs.left.iter().find_map(|(member, kept)| {
            let location = location.join(member);
            let rest = match *kept {
                Some(kept) => self.compare(member.value, kept, location),
                None => self.check_absent(member.value, &pairs.right_only, location),
            };
            Some(member.segment.prepend_to(&rest?))
        })
    }

    /// Checks a value whose key the re-encoding lacks. It has the keys of `added` instead.
    fn check_absent(
        &mut self,
        stored: Node<'a>,
        added: &[Member<'a>],
        location: Location,
    ) -> Option<String> {
        if matches!(stored.token(), Token::Nil) {
            return None;
        }
        if self.should_probe(location) && self.is_ignored(stored) {
            return Some(String::new());
        }
        let mut candidates = (added.iter().take(MAX_RENAME_CANDIDATES)).map(|member| member.value);
        if candidates.clone().any(|candidate| candidate == stored) {
            return None;
        }
        if let Some(digits) = json_text::get_text(stored, NUMBER_KEY) {
            return json_text::loses_precision(digits).then(String::new);
        }
        if stored.container().is_none() {
            let is_lost = candidates.any(|candidate| is_rounded(stored.token(), candidate.token()));
            return is_lost.then(String::new);
        }
        let count_common_keys = |candidate: &Node<'a>| {
            let pairs = stored.pair_members(*candidate).left;
            pairs.iter().filter(|(_, kept)| kept.is_some()).count()
        };
        let containers = candidates.filter(|candidate| candidate.container().is_some());
        match containers.max_by_key(count_common_keys) {
            Some(renamed) => self.compare(stored, renamed, location),
            None => self.compare_members(stored, None, location),
        }
    }

    fn is_ignored(&self, node: Node<'a>) -> bool {
        match self.is_output_unchanged(node, &modify_scalars(node)) {
            Some(false) if !self.is_deterministic() => {
                self.is_output_unchanged(node, INVALID_VALUE).is_some()
            }
            is_unchanged => is_unchanged == Some(true),
        }
    }

    /// Whether the type of `list` is now a set, which keeps one of several equal items.
    fn drops_duplicates(&mut self, list: Node<'a>, location: Location) -> bool {
        let (mut items, mut seen) = (list.members().collect::<Vec<_>>(), HashSet::new());
        let item_count = items.len();
        items.retain(|item| seen.insert(item.value));
        items.len() < item_count
            && self.should_probe(Location {
                context: !location.context,
                ..location
            })
            && self.is_output_unchanged(list, &Container::List.encode(&items)) == Some(true)
    }

    fn should_probe(&mut self, location: Location) -> bool {
        let contexts = self.probed_contexts.entry(location.path).or_default();
        contexts.len() < self.max_contexts_per_path && contexts.insert(location.context)
    }

    fn is_deterministic(&self) -> bool {
        let probe = || self.is_output_unchanged(self.stored, self.stored.bytes()) == Some(true);
        *self.is_deterministic.get_or_init(probe)
    }

    /// Re-encodes the value with `replacement` in place of `node`. Returns `None` if it is rejected.
    fn is_output_unchanged(&self, node: Node<'a>, replacement: &[u8]) -> Option<bool> {
        let (prefix, suffix) = self.stored.split_around(node);
        let output = self
            .value_type
            .reencode(&[prefix, replacement, suffix].concat())?;
        Some(!Digest::is_different(
            Node::from_valid(&output.bytes),
            self.reencoded,
        ))
    }
}

/// Whether `kept` is a float that is the nearest to `stored`, and is not equal to it.
fn is_rounded(stored: Token<'_>, kept: Token<'_>) -> bool {
    let integer: i128 = match (stored, kept) {
        (Token::F64(stored), Token::F32(kept)) => {
            return stored as f32 == kept && f64::from(kept) != stored;
        }
        (Token::Unsigned(value), _) => value.into(),
        (Token::Signed(value), _) => value.into(),
        _ => return false,
    };
    match kept {
        Token::F32(kept) => integer as f32 == kept && kept as i128 != integer,
        Token::F64(kept) => integer as f64 == kept && kept as i128 != integer,
        _ => false,
    }
}

/// Encodes `node` with each scalar replaced by another of its type, where there is one.
fn modify_scalars(node: Node<'_>) -> Vec<u8> {
    fn write(node: Node<'_>, output: &mut Vec<u8>) {
        let modified = match node.token() {
            Token::Bool(value) => codec::encode_unchecked(&!value, 1),
            Token::Unsigned(value) => codec::encode_unchecked(&(value ^ 1), 9),
            Token::Signed(value) => codec::encode_unchecked(&(value ^ 1), 9),
            Token::F32(value) => codec::encode_unchecked(&(1 + u8::from(value == 1.0)), 1),
            Token::F64(value) => codec::encode_unchecked(&(1 + u8::from(value == 1.0)), 1),
            Token::Text(text) => {
                codec::encode_unchecked(&format!("~{}", String::from_utf8_lossy(text)), 0)
            }
            Token::Bytes([_, ..]) => {
                let mut bytes = node.bytes().to_vec();
                bytes[node.bytes().len() - 1] ^= 1;
                Ok(bytes)
            }
            Token::List(len @ 1..) | Token::Record(len @ 1..) | Token::Map(len @ 1..) => {
                node.container()
                    .inspect(|container| container.write_header(len, output));
                for member in node.members() {
                    output.extend(member.key.map_or_default(Node::bytes));
                    write(member.value, output);
                }
                return;
            }
            _ => Ok(INVALID_VALUE.to_vec()),
        };
        output.extend(modified.as_deref().unwrap_or(INVALID_VALUE));
    }

    let mut output = Vec::new();
    write(node, &mut output);
    output
}

//! Edits that turn this build's encoding of a value into another build's.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::data::erased::ErasedType;
use crate::data::node::{Container, Member, Node, Token};
use crate::data::path::PathSegment;
use crate::data::{codec, json_text};
use crate::store::AttachmentId;

/// A hash of a path without its indexes, so that all items of a collection have the same one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PathHash(u64);

impl PathHash {
    pub fn for_root(value_type: ErasedType) -> Self {
        Self::default().append(value_type.name.as_bytes())
    }

    /// The path of the value of `member`.
    pub fn join(self, member: &Member<'_>) -> Self {
        match member.segment {
            PathSegment::Field(name) => self.append(name.as_bytes()),
            PathSegment::Item(_) | PathSegment::Entry(_) => self.append(b"[]"),
        }
    }

    /// The path of the keys of a map.
    pub fn join_keys(self) -> Self {
        self.append(b"{}")
    }

    fn append(self, segment: &[u8]) -> Self {
        Self(xxh3_64_with_seed(segment, self.0))
    }
}

/// How another build encodes a record or a scalar. Keys and values are encoded bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Change {
    /// It omits the field `key` if that is `value`: the field is new, or was skipped as a default.
    RemoveField { key: Vec<u8>, value: Vec<u8> },
    /// It writes a field at `index` that this build omits, in records that start with `first_key`.
    InsertField {
        key: Vec<u8>,
        value: Vec<u8>,
        index: usize,
        first_key: Option<Vec<u8>>,
    },
    /// It has another name for a field, or for a variant with data.
    RenameField { from: Vec<u8>, to: Vec<u8> },
    /// It writes fields in the order of `keys`. That affects the ID of an attachment.
    ReorderFields { keys: Vec<Vec<u8>> },
    /// It has another name for a unit variant or a tag.
    ReplaceText { from: Vec<u8>, to: Vec<u8> },
    /// It has another type for a number.
    ConvertNumber(NumberFormat),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum NumberFormat {
    Integer,
    F32,
    F64,
    /// How release 0.1 stored every `serde_json::Number` under `arbitrary_precision`.
    JsonText,
}

impl NumberFormat {
    /// Encodes `number` in this format. Returns `None` if that is inexact, or is its format already.
    pub fn convert(self, number: Token<'_>) -> Option<Vec<u8>> {
        let float = match (self, number) {
            (Self::JsonText, _) => {
                let mut output = Vec::new();
                json_text::write_number_record(&json_text::format_number(number)?, &mut output);
                return Some(output);
            }
            (Self::Integer | Self::F64, Token::F32(value)) => value.into(),
            (Self::Integer | Self::F32, Token::F64(value)) => value,
            _ => return None,
        };
        let encoded = match self {
            Self::Integer if float as i64 as f64 == float => {
                codec::encode_unchecked(&(float as i64), 9)
            }
            Self::F32 if f64::from(float as f32) == float => {
                codec::encode_unchecked(&(float as f32), 5)
            }
            Self::F64 => codec::encode_unchecked(&float, 9),
            _ => return None,
        };
        encoded.ok()
    }
}

/// A change of every record or scalar at one path.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Edit {
    pub path: PathHash,
    pub change: Change,
}

/// Applies edits to encoded values.
pub(super) struct Editor<'a> {
    edits: &'a [&'a Edit],
    /// The ID that each edited attachment has after the edits.
    pub replaced_ids: HashMap<AttachmentId, AttachmentId>,
}

impl<'a> Editor<'a> {
    pub fn new(edits: &'a [&'a Edit]) -> Self {
        Self {
            edits,
            replaced_ids: HashMap::new(),
        }
    }

    pub fn apply(&self, bytes: &[u8], value_type: ErasedType) -> Vec<u8> {
        let mut output = Vec::with_capacity(bytes.len());
        self.write(
            Node::from_valid(bytes),
            PathHash::for_root(value_type),
            &mut output,
        );
        output
    }

    fn list_changes(&self, path: PathHash) -> impl Iterator<Item = &'a Change> + Clone {
        let edits = self.edits.iter().filter(move |edit| edit.path == path);
        edits.map(|edit| &edit.change)
    }

    fn write(&self, node: Node<'_>, path: PathHash, output: &mut Vec<u8>) {
        let (container, member_count) = match node.token() {
            Token::Record(_) => return self.write_record(node, path, output),
            Token::List(len) => (Container::List, len),
            Token::Map(len) => (Container::Map, len),
            _ => return self.write_scalar(node, path, output),
        };
        container.write_header(member_count, output);
        for member in node.members() {
            if let Some(key) = member.key {
                self.write(key, path.join_keys(), output);
            }
            self.write(member.value, path.join(&member), output);
        }
    }

    fn write_scalar(&self, node: Node<'_>, path: PathHash, output: &mut Vec<u8>) {
        let replacement = self.list_changes(path).find_map(|change| match change {
            Change::ReplaceText { from, to } if from == node.bytes() => Some(to.clone()),
            Change::ConvertNumber(format) => format.convert(node.token()),
            _ => None,
        });
        output.extend(replacement.as_deref().unwrap_or(node.bytes()));
        if let Token::Bytes(bytes) = node.token()
            && let Some(&id) = bytes.as_array()
            && let Some(replacement) = self.replaced_ids.get(&AttachmentId(id))
            && let Some(written_id) = output.last_chunk_mut()
        {
            *written_id = replacement.0;
        }
    }

    fn write_record(&self, node: Node<'_>, path: PathHash, output: &mut Vec<u8>) {
        let changes = self.list_changes(path);
        let own_first_key = node.members().next().and_then(|field| field.key);

        // The key, the value and the value's path of each field to write.
        let mut fields = Vec::new();
        for field in node.members() {
            let own_key = field.key.map_or_default(Node::bytes);
            let new_key = changes.clone().find_map(|change| match change {
                Change::RenameField { from, to } if from == own_key => Some(&to[..]),
                _ => None,
            });
            let is_removed = changes.clone().any(|change| {
                matches!(change, Change::RemoveField { key, value }
                    if key == own_key && value == field.value.bytes())
            });
            if new_key.is_some() || !is_removed {
                fields.push((new_key.unwrap_or(own_key), field.value, path.join(&field)));
            }
        }
        for change in changes.clone() {
            if let Change::InsertField {
                key,
                value,
                index,
                first_key,
            } = change
                && first_key.as_deref() == own_first_key.map(Node::bytes)
                && fields.iter().all(|field| field.0 != key)
            {
                let field = (&key[..], Node::from_valid(value), PathHash::default());
                fields.insert(fields.len().min(*index), field);
            }
        }
        for change in changes {
            if let Change::ReorderFields { keys } = change {
                fields.sort_by_key(|field| keys.iter().position(|key| key == field.0));
            }
        }

        Container::Record.write_header(fields.len(), output);
        for (key, value, path) in fields {
            output.extend(key);
            self.write(value, path, output);
        }
    }
}

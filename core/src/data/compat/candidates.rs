//! Proposes the edits that may turn this build's encoding of a value into another build's.

use std::collections::{BTreeSet, HashMap, HashSet};

use rmp::Marker;

use super::edit::{Change, Edit, Editor, NumberFormat, PathHash};
use crate::data::codec;
use crate::data::digest::Digest;
use crate::data::node::{Container, Member, Node, Token};
use crate::data::source::Part;

/// `None`, `false`, `0`, `""`, `[]`, an empty map and `0.0`: what `skip_serializing_if` usually omits.
const EMPTY_VALUES: [&[u8]; 7] = [
    &[0xc0],
    &[0xc2],
    &[0],
    &[0xa0],
    &[0x90],
    &[0xdf, 0, 0, 0, 0],
    &[0xcb, 0, 0, 0, 0, 0, 0, 0, 0],
];

/// Serde declares the aliases of a name next to it. This many are tried on each side.
const MAX_ALIAS_DISTANCE: usize = 3;

/// The limit on the changes that are learned, since each is tried at every record.
const MAX_KNOWN_CHANGES: usize = 256;

/// The limit on the size of a default value.
const MAX_DEFAULT_BYTES: usize = 4096;

/// Adds to `changes` the differences between a `recorded` value and its `current` re-encoding.
pub(super) fn learn_changes(recorded: Node<'_>, current: Node<'_>, changes: &mut BTreeSet<Change>) {
    if recorded == current || changes.len() >= MAX_KNOWN_CHANGES {
        return;
    }
    if recorded.text().is_some() && current.text().is_some() {
        changes.insert(Change::ReplaceText {
            from: current.bytes().to_vec(),
            to: recorded.bytes().to_vec(),
        });
    }
    if recorded.container().is_none() || current.container().is_none() {
        return;
    }
    let pairs = recorded.pair_members(current);
    for (member, current) in &pairs.left {
        current.inspect(|&current| learn_changes(member.value, current, changes));
    }
    if recorded.container() != Some(Container::Record)
        || recorded.container() != current.container()
    {
        return;
    }

    let mut recorded_keys = pairs.left.iter().filter(|(_, current)| current.is_some());
    let is_reordered = current.members().any(|field| {
        let is_added = pairs.right_only.iter().any(|added| added.key == field.key);
        !is_added && recorded_keys.next().map(|(field, _)| field.key) != Some(field.key)
    });
    if is_reordered {
        let keys = recorded.members().map(|field| copy_key(&field)).collect();
        changes.insert(Change::ReorderFields { keys });
    }
    changes.extend(pairs.right_only.iter().map(remove_field));
    for (index, (field, _)) in pairs
        .left
        .iter()
        .enumerate()
        .filter(|(_, pair)| pair.1.is_none())
    {
        if field.value.bytes().len() <= MAX_DEFAULT_BYTES {
            changes.insert(insert_field(
                current,
                index,
                copy_key(field),
                field.value.bytes(),
            ));
        }
        // Any added field may be the renamed one. A wrong guess fails validation later.
        for added in pairs
            .right_only
            .iter()
            .take(MAX_KNOWN_CHANGES.saturating_sub(changes.len()))
        {
            let is_container = field.value.container().is_some();
            if is_container || added.value.container().is_none() {
                let (from, to) = (copy_key(added), copy_key(field));
                changes.insert(Change::RenameField { from, to });
            }
            if is_container {
                learn_changes(field.value, added.value, changes);
            }
        }
    }
}

/// Lists the edits after which `parts` still decode as the same values. At most `max_probe_count`
/// edits are tested, starting with those that make one of the `known` changes.
pub(super) fn list_valid_edits(
    parts: &[Part<'_>],
    known: &BTreeSet<Change>,
    max_probe_count: usize,
) -> Vec<Edit> {
    let mut collector = EditCollector {
        known,
        edits: Vec::new(),
        seen_edits: HashSet::new(),
        seen_fields: HashSet::new(),
    };
    for part in parts {
        let Some(reencoded) = part.value_type.reencode(part.bytes) else {
            continue;
        };
        let hints = PartHints {
            part: *part,
            declared_names: reencoded.declared_names.into_iter().collect(),
            json_number_offsets: reencoded.json_number_offsets.into_iter().collect(),
        };
        let root = Node::from_valid(part.bytes);
        collector.visit(&hints, root, PathHash::for_root(part.value_type));
    }

    let mut edits = collector.edits;
    edits.sort_by_key(|(edit, _)| !known.contains(&edit.change));
    edits.truncate(max_probe_count);
    edits.retain(|(edit, part)| preserves_value(*part, &[edit]));
    edits.into_iter().map(|(edit, _)| edit).collect()
}

/// Whether `part` decodes as the same value after `edits`.
pub(super) fn preserves_value(part: Part<'_>, edits: &[&Edit]) -> bool {
    let edited = Editor::new(edits).apply(part.bytes, part.value_type);
    edited == part.bytes
        || part.value_type.reencode(&edited).is_some_and(|output| {
            !Digest::is_different(
                Node::from_valid(&output.bytes),
                Node::from_valid(part.bytes),
            )
        })
}

/// What the Rust type of a part reveals, by offset.
struct PartHints<'a> {
    part: Part<'a>,
    declared_names: HashMap<usize, &'static [&'static str]>,
    json_number_offsets: HashSet<usize>,
}

struct EditCollector<'a> {
    known: &'a BTreeSet<Change>,
    /// In the order of the fields, each with the first part that it applies to.
    edits: Vec<(Edit, Part<'a>)>,
    seen_edits: HashSet<Edit>,
    seen_fields: HashSet<PathHash>,
}

impl<'a> EditCollector<'a> {
    fn visit(&mut self, hints: &PartHints<'a>, node: Node<'_>, path: PathHash) {
        let offset = node.offset_in(Node::from_valid(hints.part.bytes));
        let declared_names = hints
            .declared_names
            .get(&offset)
            .copied()
            .unwrap_or_default();

        let known = self
            .known
            .iter()
            .filter(|change| is_applicable(change, node));
        let mut changes: Vec<_> = known.cloned().collect();
        match node.token() {
            Token::Record(_) => self.guess_field_changes(node, path, declared_names, &mut changes),
            Token::Text(_) => {
                let name = node.text().unwrap_or_default();
                changes.extend(list_aliases(name, declared_names).map(|alias| {
                    Change::ReplaceText {
                        from: node.bytes().to_vec(),
                        to: [&[Marker::Str8.to_u8(), alias.len() as u8], alias.as_bytes()].concat(),
                    }
                }));
            }
            _ if hints.json_number_offsets.contains(&offset) => {
                changes.push(Change::ConvertNumber(NumberFormat::JsonText));
            }
            token => {
                let formats = [NumberFormat::Integer, NumberFormat::F32, NumberFormat::F64];
                let formats = formats
                    .into_iter()
                    .filter(|format| format.convert(token).is_some());
                changes.extend(formats.map(Change::ConvertNumber));
            }
        }
        for change in changes {
            let edit = Edit { path, change };
            if self.seen_edits.insert(edit.clone()) {
                self.edits.push((edit, hints.part));
            }
        }

        for member in node.members() {
            if let (Some(key), Token::Map(_)) = (member.key, node.token()) {
                self.visit(hints, key, path.join_keys());
            }
            self.visit(hints, member.value, path.join(&member));
        }
    }

    fn guess_field_changes(
        &mut self,
        record: Node<'_>,
        path: PathHash,
        declared_names: &[&'static str],
        changes: &mut Vec<Change>,
    ) {
        let get_name = |field: &Member<'_>| field.key.and_then(Node::text).map(str::to_owned);
        let names: HashSet<_> = record
            .members()
            .filter_map(|field| get_name(&field))
            .collect();
        for field in record.members() {
            // A new field has its default in every item of a collection, so also in the first.
            let bytes = field.value.bytes();
            let is_first = self.seen_fields.insert(path.join(&field));
            if is_first && bytes.len() <= MAX_DEFAULT_BYTES || EMPTY_VALUES.contains(&bytes) {
                changes.push(remove_field(&field));
            }
            let name = get_name(&field).unwrap_or_default();
            let aliases =
                list_aliases(&name, declared_names).filter(|alias| !names.contains(*alias));
            changes.extend(aliases.map(|alias| Change::RenameField {
                from: copy_key(&field),
                to: encode_key(alias),
            }));
        }
        // An enum with many variants would give many edits, none of them valid.
        if names.len() == 1 && declared_names.len() > 2 * MAX_ALIAS_DISTANCE {
            return;
        }
        for (index, name) in declared_names.iter().enumerate() {
            if !names.contains(*name) {
                let insert = |value| insert_field(record, index, encode_key(name), value);
                changes.extend(EMPTY_VALUES.map(insert));
            }
        }
    }
}

fn is_applicable(change: &Change, node: Node<'_>) -> bool {
    let is_record = node.container() == Some(Container::Record);
    let find_field = |key: &[u8]| {
        let mut fields = node.members().take_while(|_| is_record);
        fields.find(|field| field.key.map(Node::bytes) == Some(key))
    };
    match change {
        Change::RemoveField { key, value } => {
            find_field(key).is_some_and(|field| field.value.bytes() == value)
        }
        Change::InsertField { key, first_key, .. } => {
            is_record && find_field(key).is_none() && *first_key == copy_first_key(node)
        }
        Change::RenameField { from, .. } => find_field(from).is_some(),
        Change::ReorderFields { keys } => keys
            .iter()
            .filter_map(|key| find_field(key))
            .nth(1)
            .is_some(),
        Change::ReplaceText { from, .. } => from == node.bytes(),
        // The type of a number belongs to one field, so it is guessed for each.
        Change::ConvertNumber(_) => false,
    }
}

fn list_aliases(name: &str, declared_names: &[&'static str]) -> impl Iterator<Item = &'static str> {
    let index = declared_names.iter().position(|declared| *declared == name);
    let range = index.map_or_default(|index| {
        index.saturating_sub(MAX_ALIAS_DISTANCE)..index + MAX_ALIAS_DISTANCE + 1
    });
    let neighbors = range.filter(move |&neighbor| Some(neighbor) != index);
    neighbors.filter_map(|neighbor| declared_names.get(neighbor).copied())
}

fn remove_field(field: &Member<'_>) -> Change {
    Change::RemoveField {
        key: copy_key(field),
        value: field.value.bytes().to_vec(),
    }
}

fn insert_field(record: Node<'_>, index: usize, key: Vec<u8>, value: &[u8]) -> Change {
    Change::InsertField {
        key,
        value: value.to_vec(),
        index,
        first_key: copy_first_key(record),
    }
}

fn copy_key(field: &Member<'_>) -> Vec<u8> {
    field.key.map_or_default(Node::bytes).to_vec()
}

fn copy_first_key(record: Node<'_>) -> Option<Vec<u8>> {
    record.members().next().as_ref().map(copy_key)
}

fn encode_key(name: &str) -> Vec<u8> {
    codec::encode_unchecked(name, name.len() + 1).unwrap_or_default()
}

//! Finds the encoding that a build with other types gave a value, when only its digest is stored.
//!
//! The search is heuristic and bounded, and a result is exact: it has the recorded digest, and it
//! decodes as the value. So the search can miss a compatible change, but never hides a real one.

use std::collections::{BTreeMap, BTreeSet};

use super::candidates;
use super::edit::{Change, Edit, Editor, PathHash};
use crate::data::chain;
use crate::data::digest::{Digest, DigestMatch, RequestDigest};
use crate::data::erased::ErasedType;
use crate::data::keys::Keyring;
use crate::data::node::Node;
use crate::data::source::{Part, ValueSource};

/// One search tests as many encodings as fit in this many bytes, within the two limits below.
const MAX_TRIAL_BYTES: usize = 4 << 20;
const MIN_TRIAL_COUNT: usize = 64;
const MAX_TRIAL_COUNT: usize = 4096;

/// How many groups of edits a trial may toggle, relative to a starting point.
const MAX_TOGGLE_COUNT: usize = 4;

/// Searches for recorded encodings, and remembers what it learns for the next search.
#[derive(Default)]
pub struct DigestSearch {
    /// The differences that stored values and earlier results have shown.
    known_changes: BTreeSet<Change>,
    /// The edits of the earlier results. They usually solve the next step of a history too.
    last_edits: BTreeSet<Edit>,
}

impl DigestSearch {
    /// Learns from a stored value of `value_type` how the build that wrote it differs.
    pub fn learn(&mut self, stored: &[u8], value_type: ErasedType) {
        if let Some(current) = value_type.reencode(stored) {
            let (stored, current) = (Node::from_valid(stored), Node::from_valid(&current.bytes));
            candidates::learn_changes(stored, current, &mut self.known_changes);
        }
    }

    /// Returns an encoding with the digest `recorded` of the value that is encoded as `bytes`. Its
    /// references have the IDs that the other build computed.
    pub fn find_encoding(
        &mut self,
        source: &ValueSource,
        bytes: &[u8],
        recorded: Digest,
    ) -> Option<(Vec<u8>, DigestMatch)> {
        let compare = |node: Node<'_>| Digest::from_node(node).compare(recorded);
        let is_target = |node: Node<'_>| compare(node) != DigestMatch::Different;
        let encoding = self.search(&source.list_parts(bytes), &is_target)?;
        let digest_match = compare(Node::from_valid(&encoding));
        Some((encoding, digest_match))
    }

    /// Whether the request that is encoded as `bytes` has an encoding with the digest `stored`.
    pub fn matches_request(
        &mut self,
        source: &ValueSource,
        bytes: &[u8],
        keys: &Keyring,
        stored: u64,
    ) -> bool {
        let is_target = |node: Node<'_>| match source.secrets {
            Some(_) => {
                RequestDigest::from_node_keyed(node, keys).is_ok_and(|it| it.matches(stored))
            }
            None => RequestDigest::from_node(node).matches(stored),
        };
        self.search(&source.list_parts(bytes), &is_target).is_some()
    }

    fn search(
        &mut self,
        parts: &[Part<'_>],
        is_target: &dyn Fn(Node<'_>) -> bool,
    ) -> Option<Vec<u8>> {
        let byte_count: usize = parts.iter().map(|part| part.bytes.len()).sum();
        let max_trial_count =
            (MAX_TRIAL_BYTES / byte_count).clamp(MIN_TRIAL_COUNT, MAX_TRIAL_COUNT);
        let mut trials = Trials {
            parts,
            is_target,
            remaining_count: max_trial_count,
        };
        if let Some(encoding) = trials.run(&Vec::from_iter(&self.last_edits)) {
            return Some(encoding);
        }

        let edits = candidates::list_valid_edits(parts, &self.known_changes, max_trial_count);
        let groups = group_edits(&edits);
        let mut selections = self.list_starting_points(&edits);
        for toggle_count in 0..=MAX_TOGGLE_COUNT {
            for selection in &mut selections {
                if let Some(encoding) = trials.toggle(&edits, selection, &groups, toggle_count) {
                    self.remember(edits, selection);
                    return Some(encoding);
                }
            }
        }
        None
    }

    /// Lists distinct selections of `edits`: the last changes, all known changes, and none.
    fn list_starting_points(&self, edits: &[Edit]) -> Vec<Vec<bool>> {
        let last_changes: BTreeSet<_> = self.last_edits.iter().map(|edit| &edit.change).collect();
        let select = |is_selected: &dyn Fn(&Change) -> bool| -> Vec<bool> {
            edits.iter().map(|edit| is_selected(&edit.change)).collect()
        };
        let mut selections = Vec::new();
        for selection in [
            select(&|change| self.known_changes.contains(change)),
            select(&|change| last_changes.contains(change)),
            select(&|_| false),
        ] {
            if !selections.contains(&selection) {
                selections.push(selection);
            }
        }
        selections
    }

    fn remember(&mut self, edits: Vec<Edit>, selection: &[bool]) {
        for (edit, &is_selected) in edits.into_iter().zip(selection) {
            if is_selected {
                self.known_changes.insert(edit.change.clone());
                self.last_edits.insert(edit);
            } else {
                self.last_edits.remove(&edit);
            }
        }
    }
}

/// Groups the indexes of the `edits` that one change of a type would cause together.
fn group_edits(edits: &[Edit]) -> Vec<Vec<usize>> {
    let mut by_change = BTreeMap::<&Change, Vec<usize>>::new();
    let mut removals_by_record = BTreeMap::<PathHash, Vec<&Change>>::new();
    for (index, edit) in edits.iter().enumerate() {
        by_change.entry(&edit.change).or_default().push(index);
        if let Change::RemoveField { .. } = edit.change {
            removals_by_record
                .entry(edit.path)
                .or_default()
                .push(&edit.change);
        }
    }
    // One type may occur at several paths, and two types may have the same field.
    let mut groups: BTreeSet<_> = by_change.values().cloned().collect();
    groups.extend((0..edits.len()).map(|index| vec![index]));
    // New fields are usually the last ones of their struct.
    for removals in removals_by_record.values() {
        let mut suffix = Vec::new();
        for change in removals.iter().rev() {
            suffix.extend(&by_change[change]);
            groups.insert(suffix.clone());
        }
    }
    groups.into_iter().collect()
}

/// Tests encodings of one value, until the limit is reached.
struct Trials<'a> {
    parts: &'a [Part<'a>],
    is_target: &'a dyn Fn(Node<'_>) -> bool,
    remaining_count: usize,
}

impl Trials<'_> {
    /// Tests `selection` with each combination of `toggle_count` of the `groups` inverted. On
    /// success, `selection` is left as the edits of the result.
    fn toggle(
        &mut self,
        edits: &[Edit],
        selection: &mut [bool],
        groups: &[Vec<usize>],
        toggle_count: usize,
    ) -> Option<Vec<u8>> {
        if toggle_count == 0 {
            let selected = edits
                .iter()
                .zip(selection)
                .filter(|(_, is_selected)| **is_selected);
            return self.run(&selected.map(|(edit, _)| edit).collect::<Vec<_>>());
        }
        for (group_index, group) in groups.iter().enumerate() {
            if self.remaining_count == 0 {
                break;
            }
            let invert =
                |selection: &mut [bool]| group.iter().for_each(|&index| selection[index] ^= true);
            invert(selection);
            let encoding = self.toggle(
                edits,
                selection,
                &groups[group_index + 1..],
                toggle_count - 1,
            );
            if encoding.is_some() {
                return encoding;
            }
            invert(selection);
        }
        None
    }

    /// Returns the encoding that `edits` give, if it is the target.
    fn run(&mut self, edits: &[&Edit]) -> Option<Vec<u8>> {
        self.remaining_count = self.remaining_count.checked_sub(1)?;
        let (mut editor, mut encoding) = (Editor::new(edits), Vec::new());
        for part in self.parts {
            encoding = editor.apply(part.bytes, part.value_type);
            if let Some(header) = part.header {
                let parent = header
                    .parent
                    .map(|id| *editor.replaced_ids.get(&id).unwrap_or(&id));
                let id = chain::compute_content_id(header.kind, parent, &encoding);
                editor.replaced_ids.insert(header.content_id, id);
            }
        }
        let is_match = (self.is_target)(Node::from_valid(&encoding))
            && self
                .parts
                .iter()
                .all(|&part| candidates::preserves_value(part, edits));
        is_match.then_some(encoding)
    }
}

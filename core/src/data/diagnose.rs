//! Finds the path of the faulty field, after encoding or decoding has failed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::deserializer::ReadError;
use super::digest::Digest;
use super::error::{DataError, redact_values};
use super::node::{Container, Member, Node};
use super::path::PathSegment;

/// The limits on the decodings that [`ErrorLocator`] repeats for one error.
const MAX_PROBE_COUNT: usize = 512;
const MAX_PROBE_BYTES: usize = 128 << 20;

/// Returns the path of the field that has the most bytes.
pub(super) fn find_largest_path(node: Node<'_>) -> String {
    let get_size = |member: &Member<'_>| member.value.bytes().len();
    // In a collection of many similar items, the collection is at fault and not one item.
    let is_dominant = |member: &Member<'_>| {
        node.container() == Some(Container::Record) || get_size(member) > node.bytes().len() / 2
    };
    let member = node.members().max_by_key(get_size).filter(is_dominant);
    member.map_or_default(|member| member.segment.prepend_to(&find_largest_path(member.value)))
}

/// Returns the path of the first field of `before` that is different or absent in `after`.
pub(super) fn find_changed_path(before: Node<'_>, after: Node<'_>) -> String {
    let pairs = before.pair_members(after);
    let path = pairs.left.iter().find_map(|&(member, after)| {
        let rest = match after {
            Some(after) if !Digest::is_different(member.value, after) => return None,
            Some(after) => find_changed_path(member.value, after),
            None => String::new(),
        };
        Some(member.segment.prepend_to(&rest))
    });
    let find_added_path = || Some(pairs.right_only.first()?.segment.prepend_to(""));
    path.or_else(find_added_path).unwrap_or_default()
}

/// Returns the path of the innermost member of `root` that contains the byte at `offset`.
pub(super) fn find_path_at(root: Node<'_>, offset: usize) -> String {
    format_path(&descend_to(root, offset).0)
}

fn descend_to(root: Node<'_>, offset: usize) -> (Vec<PathSegment<'_>>, Node<'_>) {
    let contains_offset = |member: &Member<'_>| {
        let start = member.value.offset_in(root);
        (start..start + member.value.bytes().len()).contains(&offset)
    };
    let (mut segments, mut node) = (Vec::new(), root);
    while let Some(member) = node.members().find(contains_offset) {
        segments.push(member.segment);
        node = member.value;
    }
    (segments, node)
}

fn format_path(segments: &[PathSegment<'_>]) -> String {
    let segments = segments.iter().rev();
    segments.fold(String::new(), |rest, segment| segment.prepend_to(&rest))
}

/// Converts the `error` that `decode` returned for `bytes` to one that has a path and no values.
#[cold]
pub(super) fn describe_read_error(
    bytes: &[u8],
    error: &ReadError,
    decode: fn(&[u8]) -> Option<ReadError>,
) -> DataError {
    let (Ok(root), false) = (Node::parse(bytes), error.0.is_malformed) else {
        return DataError::Damaged;
    };
    let message = &error.0.message;
    // The name of a variant is not data, so it may be shown.
    let get_unknown_variant = |node: Node<'_>| {
        let name = node.variant()?;
        let is_unknown = message.starts_with(&format!("unknown variant `{name}`"));
        is_unknown.then(|| message.replacen(name, &name.escape_debug().to_string(), 1))
    };

    let (mut segments, mut node) = descend_to(root, error.0.offset.unwrap_or(0));
    let (prefix, suffix) = root.split_around(node);
    let mut locator = ErrorLocator {
        error,
        decode,
        prefix: prefix.to_vec(),
        suffix: suffix.to_vec(),
        remaining_probe_count: MAX_PROBE_COUNT.min(MAX_PROBE_BYTES / bytes.len()),
    };
    while get_unknown_variant(node).is_none()
        && let Some(member) = locator.enter_faulty_member(node)
    {
        segments.push(member.segment);
        node = member.value;
    }
    DataError::Unreadable {
        path: format_path(&segments),
        why: get_unknown_variant(node).unwrap_or_else(|| redact_values(message)),
    }
}

/// Locates an error inside a flattened field or a tagged or untagged enum.
///
/// Serde buffers such a value before it deserializes the fields, so the error's offset is that of
/// the whole buffer. The locator removes members for as long as decoding gives the same error.
struct ErrorLocator<'a> {
    error: &'a ReadError,
    decode: fn(&[u8]) -> Option<ReadError>,
    /// The reduced input before and after the current container.
    prefix: Vec<u8>,
    suffix: Vec<u8>,
    remaining_probe_count: usize,
}

impl ErrorLocator<'_> {
    /// Returns the member of the current container `node` that causes the error, and makes it the
    /// current container. Returns `None` if `node` itself is at fault.
    fn enter_faulty_member<'n>(&mut self, node: Node<'n>) -> Option<Member<'n>> {
        let container = node.container()?;
        let mut members: Vec<_> = node.members().collect();
        let index = match container {
            Container::Record => self.reduce_record(&mut members),
            _ => self.reduce_collection(container, &mut members),
        };
        let index = index.filter(|_| self.remaining_probe_count > 0)?;

        let reduced = container.encode(&members);
        let reduced = Node::from_valid(&reduced);
        let (before, after) = reduced.split_around(reduced.members().nth(index)?.value);
        self.prefix.extend(before);
        self.suffix = [after, &self.suffix].concat();
        Some(members[index])
    }

    /// Truncates `members` to the shortest prefix that fails, and returns its last index.
    fn reduce_collection(
        &mut self,
        container: Container,
        members: &mut Vec<Member<'_>>,
    ) -> Option<usize> {
        let lengths: Vec<_> = (0..members.len()).collect();
        let length = lengths.partition_point(|&len| !self.fails_alike(container, &members[..len]));
        members.truncate(length);
        let is_own_length_wrong = self.error.0.message.starts_with("invalid length")
            && members.last()?.value.container().is_none();
        length.checked_sub(1).filter(|_| !is_own_length_wrong)
    }

    /// Removes the fields that the error does not depend on, and returns the faulty one's index.
    fn reduce_record(&mut self, fields: &mut Vec<Member<'_>>) -> Option<usize> {
        for index in (0..fields.len()).rev().take(self.remaining_probe_count) {
            let field = fields.remove(index);
            if !self.fails_alike(Container::Record, fields) {
                fields.insert(index, field);
            }
        }
        // Required fields and tags remain too. Serde reports a duplicate of one that it could read.
        let mut unread_indexes = (0..fields.len()).filter(|&index| {
            let duplicated = [&fields[..=index], &fields[index..]].concat();
            let error = self.probe(Container::Record, &duplicated);
            !error.is_some_and(|error| error.0.message.starts_with("duplicate field"))
        });
        (unread_indexes.next()).filter(|_| unread_indexes.next().is_none())
    }

    fn fails_alike(&mut self, container: Container, members: &[Member<'_>]) -> bool {
        self.probe(container, members).as_ref() == Some(self.error)
    }

    /// Decodes the input with `members` in the current container, and returns the error.
    fn probe(&mut self, container: Container, members: &[Member<'_>]) -> Option<ReadError> {
        self.remaining_probe_count = self.remaining_probe_count.checked_sub(1)?;
        let bytes = [&self.prefix[..], &container.encode(members), &self.suffix].concat();
        catch_unwind(AssertUnwindSafe(|| (self.decode)(&bytes))).ok()?
    }
}

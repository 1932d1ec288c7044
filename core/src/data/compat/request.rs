//! Decides whether a request repeats one that a build with other types encoded.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use zeroize::Zeroizing;

use crate::data::error::DataError;
use crate::data::json_text::{self, NUMBER_KEY};
use crate::data::loader::Loader;
use crate::data::node::{Node, Token};
use crate::data::reference::{BLOB_TAG, LOG_TAG, SECRET_TAG};
use crate::data::source::{Part, ValueSource};
use crate::data::{chain, codec};
use crate::store::{AttachmentId, AttachmentKind};

/// Whether `original` decodes, with the request's own types, as the request that was encoded as
/// `bytes`. Blobs, logs and secrets are compared by content, in the same way.
///
/// # Errors
/// If `loader` cannot load an attachment of `original`, such as an erased secret.
pub async fn compare_requests(
    source: &ValueSource,
    bytes: &[u8],
    original: &[u8],
    loader: &Loader,
) -> Result<bool, DataError> {
    let mut parts = source.list_parts(bytes);
    let root = parts.pop();
    let attachments: HashMap<_, _> = (parts.iter())
        .filter_map(|part| Some((part.header?.content_id, *part)))
        .collect();

    let mut worklist = Vec::from_iter(root.map(|root| (root, Zeroizing::new(original.to_vec()))));
    let mut compared_ids = HashSet::new();
    while let Some((part, original)) = worklist.pop() {
        let Some(id_pairs) = compare_part(part, &original) else {
            return Ok(false);
        };
        for (id, original_id) in id_pairs {
            if !compared_ids.insert((id, original_id)) {
                continue;
            }
            let get_parent = |part: &Part<'_>| attachments.get(&part.header?.parent?).copied();
            let links = std::iter::successors(attachments.get(&id).copied(), get_parent);
            let links: Vec<_> = links.collect();
            let Some(oldest) = links.last().and_then(|part| part.header) else {
                return Ok(false);
            };
            if oldest.kind == AttachmentKind::Secret {
                worklist.push((links[0], loader.decrypt_secret(original_id).await?));
                continue;
            }
            // Both chains must extend the same stored prefix, which the hash of the rows proves.
            let rows = loader.fetch_rows(Some(original_id), links.len()).await?;
            let head = rows.iter().rev().fold(oldest.parent, |parent, row| {
                Some(chain::compute_content_id(oldest.kind, parent, row))
            });
            if head != Some(original_id) {
                return Ok(false);
            }
            worklist.extend(links.into_iter().zip(rows.into_iter().map(Zeroizing::new)));
        }
    }
    Ok(true)
}

/// Returns `None` if `part` differs from `original`. Otherwise returns the pairs of references, from
/// `part` and from `original`, that have different IDs and remain to be compared.
fn compare_part(part: Part<'_>, original: &[u8]) -> Option<Vec<(AttachmentId, AttachmentId)>> {
    let reencoded = Zeroizing::new(part.value_type.reencode(original)?.bytes);
    let mut comparison = Comparison::default();
    comparison.collect_narrow_floats(Node::from_valid(original));
    let is_equal = comparison.is_equal(Node::from_valid(part.bytes), Node::from_valid(&reencoded));
    is_equal.then_some(comparison.id_pairs)
}

#[derive(Default)]
struct Comparison {
    /// The bits of each `f32` in the original. If its field is an `f64` now, the same JSON gives
    /// more digits than were stored.
    narrow_floats: HashSet<u32>,
    id_pairs: Vec<(AttachmentId, AttachmentId)>,
}

impl Comparison {
    fn collect_narrow_floats(&mut self, node: Node<'_>) {
        if let Token::F32(value) = node.token() {
            self.narrow_floats.insert(value.to_bits());
        }
        for member in node.members() {
            self.collect_narrow_floats(member.value);
        }
    }

    fn is_equal(&mut self, request: Node<'_>, original: Node<'_>) -> bool {
        if request == original {
            return true;
        }
        if let Some(reference) = Reference::parse(request) {
            let original = Reference::parse(original).filter(|other| other.kind == reference.kind);
            self.id_pairs
                .extend(original.as_ref().map(|other| (reference.id, other.id)));
            return original.is_some();
        }
        match (request.token(), original.token()) {
            (Token::F64(value), Token::F64(original)) => {
                let narrow = value as f32;
                f64::from(narrow) == original && self.narrow_floats.contains(&narrow.to_bits())
            }
            // A build without `arbitrary_precision` rounded the same digits.
            (Token::Record(1), Token::F64(original)) => json_text::get_text(request, NUMBER_KEY)
                .is_some_and(|digits| digits.parse() == Ok(original)),
            _ if request.container().is_none() || request.container() != original.container() => {
                false
            }
            _ => {
                let pairs = request.pair_members(original);
                pairs.right_only.is_empty()
                    && pairs.left.iter().all(|(member, original)| {
                        original.is_some_and(|original| self.is_equal(member.value, original))
                    })
            }
        }
    }
}

/// An encoded reference to a blob, a secret or a log that is not empty.
struct Reference<'a> {
    /// The tag, and the length of a log.
    kind: (&'a str, usize),
    id: AttachmentId,
}

impl<'a> Reference<'a> {
    fn parse(node: Node<'a>) -> Option<Self> {
        #[derive(Deserialize)]
        struct LogFields {
            len: usize,
            head: AttachmentId,
        }

        let tag = node.variant().filter(|tag| tag.starts_with('$'))?;
        let payload = node.members().next()?.value.bytes();
        let (len, id) = match tag {
            BLOB_TAG | SECRET_TAG => (1, codec::decode(payload).ok()?),
            LOG_TAG => codec::decode(payload)
                .ok()
                .map(|LogFields { len, head }| (len, head))?,
            _ => return None,
        };
        Some(Self {
            kind: (tag, len),
            id,
        })
    }
}

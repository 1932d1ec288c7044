//! A hash chain of attachments: each ID is a hash of the content and of the previous ID.
//!
//! A log is such a chain, and a blob is a chain of one link. Because IDs depend only on content,
//! an action that appends to a chain is pure, and clones share their common prefix.

use std::collections::HashSet;
use std::sync::Arc;

use super::digest::RequestDigest;
use super::erased::ErasedType;
use super::error::DataError;
use super::node::Node;
use crate::store::{Attachment, AttachmentId, AttachmentKind};

#[derive(Clone, Default)]
pub(super) struct Chain {
    head: Option<AttachmentId>,
    /// The newest links, which were created in this process and may not be in the store.
    pending: Option<Arc<Link>>,
    /// Why a value could not be appended. Encoding reports it, so that actions need not.
    error: Option<Arc<DataError>>,
    /// Set if the stored part was deserialized from outside, so that a run may not use it
    /// unless it holds it already.
    is_unverified: bool,
}

pub(super) struct Link {
    pub attachment: Attachment,
    pub value_type: ErasedType,
    /// The blobs and logs in its value that are more than a verified ID.
    pub nested: Vec<Chain>,
    previous: Option<Arc<Link>>,
}

/// Computes the ID of an attachment from its valid encoded content.
///
/// A stored secret has a random ID. Its content ID is only input to a keyed request digest.
pub(super) fn compute_content_id(
    kind: AttachmentKind,
    parent: Option<AttachmentId>,
    bytes: &[u8],
) -> AttachmentId {
    let mut hasher = blake3::Hasher::new();
    if kind == AttachmentKind::Secret {
        let digest = RequestDigest::from_node(Node::from_valid(bytes));
        hasher.update(&digest.stored().to_le_bytes());
    } else {
        let parent = parent.map_or([0; 32], |id| id.0);
        hasher.update(&[kind as u8]).update(&parent).update(bytes);
    }
    AttachmentId(hasher.finalize().into())
}

impl Chain {
    /// A chain whose reference was read from the store.
    pub fn from_stored(head: Option<AttachmentId>) -> Self {
        Self {
            head,
            ..Self::default()
        }
    }

    /// A chain whose reference was deserialized from another format.
    pub fn from_unverified(head: Option<AttachmentId>) -> Self {
        Self {
            is_unverified: head.is_some(),
            ..Self::from_stored(head)
        }
    }

    /// The ID of the newest link, or the error of the first value that could not be appended.
    pub fn head(&self) -> Result<Option<AttachmentId>, DataError> {
        self.error
            .as_deref()
            .map_or(Ok(self.head), |error| Err(error.clone()))
    }

    /// Appends an encoded value that contains the chains `nested` and the secrets `secret_ids`.
    pub fn push(
        &mut self,
        kind: AttachmentKind,
        (bytes, value_type): (Vec<u8>, ErasedType),
        mut nested: Vec<Self>,
        secret_ids: Vec<AttachmentId>,
    ) {
        let mut referenced_ids = secret_ids;
        referenced_ids.extend(nested.iter().filter_map(|chain| chain.head));
        referenced_ids.sort_unstable();
        referenced_ids.dedup();
        nested.retain(Self::has_local_state);

        let attachment = Attachment {
            id: compute_content_id(kind, self.head, &bytes),
            kind,
            parent: self.head,
            referenced_ids,
            bytes: bytes.into(),
        };
        self.push_link(attachment, value_type, nested);
    }

    fn push_link(&mut self, attachment: Attachment, value_type: ErasedType, nested: Vec<Self>) {
        self.head = Some(attachment.id);
        self.pending = Some(Arc::new(Link {
            attachment,
            value_type,
            nested,
            previous: self.pending.take(),
        }));
    }

    /// Records that a value could not be appended. The first error is kept.
    pub fn set_error(&mut self, error: DataError) {
        self.error.get_or_insert(Arc::new(error));
    }

    /// Whether decoding its ID alone would lose pending links or the unverified flag.
    pub fn has_local_state(&self) -> bool {
        self.pending.is_some() || self.is_unverified
    }

    /// The links that can be read without a store, newest first.
    pub fn pending_links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.pending.as_deref(), |link| link.previous.as_deref())
    }

    /// The ID of the newest link that only the store has.
    pub fn stored_head(&self) -> Option<AttachmentId> {
        self.pending_links()
            .last()
            .map_or(self.head, |link| link.attachment.parent)
    }

    /// The stored head, if it was deserialized from outside.
    pub fn unverified_id(&self) -> Option<AttachmentId> {
        self.is_unverified.then(|| self.stored_head()).flatten()
    }

    /// Returns a copy in which this chain and all nested chains are verified.
    pub fn to_verified(&self) -> Self {
        let mut copy = Self::from_stored(self.stored_head());
        let links: Vec<_> = self.pending_links().collect();
        for link in links.into_iter().rev() {
            let nested = link.nested.iter().map(Self::to_verified).collect();
            copy.push_link(link.attachment.clone(), link.value_type, nested);
        }
        copy
    }
}

impl PartialEq for Chain {
    fn eq(&self, other: &Self) -> bool {
        self.head() == other.head()
    }
}

/// Drops the links in a loop, because recursion would overflow the stack on a long log.
impl Drop for Link {
    fn drop(&mut self) {
        let mut previous = self.previous.take();
        while let Some(mut link) = previous.and_then(Arc::into_inner) {
            previous = link.previous.take();
        }
    }
}

/// Lists the distinct pending links of `chains`, each after the links that it refers to.
pub(super) fn list_pending_links(chains: &[Chain]) -> Vec<&Link> {
    fn visit<'a>(chain: &'a Chain, links: &mut Vec<&'a Link>, seen: &mut HashSet<AttachmentId>) {
        let unseen: Vec<_> = chain
            .pending_links()
            .take_while(|link| !seen.contains(&link.attachment.id))
            .collect();
        for link in unseen.into_iter().rev() {
            for nested in &link.nested {
                visit(nested, links, seen);
            }
            if seen.insert(link.attachment.id) {
                links.push(link);
            }
        }
    }

    let (mut links, mut seen) = (Vec::new(), HashSet::new());
    for chain in chains {
        visit(chain, &mut links, &mut seen);
    }
    links
}

//! The Rust types behind an encoded value and its new attachments.

use std::fmt;
use std::sync::Arc;

use super::chain::{self, Chain};
use super::erased::ErasedType;
use super::scope::PendingSecret;
use crate::store::{AttachmentId, AttachmentKind};

/// What is needed to compare an encoded value with one that a build with other types encoded.
#[derive(Clone)]
pub struct ValueSource {
    pub(super) value_type: ErasedType,
    pub(super) chains: Vec<Chain>,
    pub(super) secrets: Option<Arc<SecretsByContent>>,
}

/// A value that contains new secrets, serialized with their content IDs.
pub(super) struct SecretsByContent {
    pub value_bytes: Vec<u8>,
    pub secrets: Vec<(AttachmentId, Arc<PendingSecret>)>,
}

/// The value itself, or one of its new attachments.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub bytes: &'a [u8],
    pub value_type: ErasedType,
    /// `None` for the value itself.
    pub header: Option<AttachmentHeader>,
}

#[derive(Clone, Copy)]
pub(super) struct AttachmentHeader {
    pub content_id: AttachmentId,
    pub kind: AttachmentKind,
    pub parent: Option<AttachmentId>,
}

impl ValueSource {
    /// The type of the value itself.
    pub fn value_type(&self) -> ErasedType {
        self.value_type
    }

    /// Lists the parts of the value that was encoded as `bytes`. Each part comes after those that
    /// it refers to, so the value itself is last.
    pub(super) fn list_parts<'a>(&'a self, bytes: &'a [u8]) -> Vec<Part<'a>> {
        let links = chain::list_pending_links(&self.chains).into_iter();
        let links = links.map(|link| Part {
            bytes: &link.attachment.bytes,
            value_type: link.value_type,
            header: Some(AttachmentHeader {
                content_id: link.attachment.id,
                kind: link.attachment.kind,
                parent: link.attachment.parent,
            }),
        });
        let secrets = self.secrets.iter().flat_map(|value| &value.secrets);
        let secrets = secrets.filter_map(|(content_id, secret)| {
            Some(Part {
                bytes: secret.plaintext.as_ref().ok()?,
                value_type: secret.value_type,
                header: Some(AttachmentHeader {
                    content_id: *content_id,
                    kind: AttachmentKind::Secret,
                    parent: None,
                }),
            })
        });
        let root = Part {
            bytes: (self.secrets.as_ref()).map_or(bytes, |value| &value.value_bytes),
            value_type: self.value_type,
            header: None,
        };
        links.chain(secrets).chain([root]).collect()
    }
}

impl fmt::Debug for ValueSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ValueSource({})", self.value_type.name)
    }
}

//! Images and PDFs in a message.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::LlmError;

/// The largest file that the providers take inside a request.
const MAX_MEDIA_BYTES: usize = 20 << 20;

const PDF_MEDIA_TYPE: &str = "application/pdf";

/// About what a provider charges for an image at its largest size.
const TOKENS_PER_IMAGE: u64 = 1600;
/// A page is read as text and as an image.
const TOKENS_PER_PDF_PAGE: u64 = 3000;
/// Assumed for a PDF whose page objects are compressed.
const BYTES_PER_PDF_PAGE: usize = 50_000;

/// An image or a PDF. A [`StoredMessage`](super::StoredMessage) that has one is kept in a blob.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Media {
    media_type: String,
    data: Bytes,
}

impl Media {
    /// Takes the content of a PNG, JPEG, GIF, WebP or PDF file, and detects its type.
    ///
    /// ```
    /// use staterail::llm::Media;
    ///
    /// assert_eq!(Media::new(*b"%PDF-1.7 ...")?.media_type(), "application/pdf");
    /// assert!(Media::new(*b"plain text").is_err());
    /// # Ok::<(), staterail::llm::LlmError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`LlmError::Setup`] if `data` has another format, or is over 20 MiB.
    pub fn new(data: impl Into<Vec<u8>>) -> Result<Self, LlmError> {
        let data = data.into();
        if data.len() > MAX_MEDIA_BYTES {
            return Err(LlmError::setup(format!(
                "the file has {} bytes, over the limit of {MAX_MEDIA_BYTES}",
                data.len()
            )));
        }
        let media_type = detect_media_type(&data)
            .ok_or_else(|| LlmError::setup("the file is not a PNG, JPEG, GIF, WebP or PDF"))?;
        Ok(Self {
            media_type: media_type.to_owned(),
            data: data.into(),
        })
    }

    /// The media type, such as `image/png`.
    #[must_use]
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The file's content.
    #[must_use]
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The file's content in standard Base64.
    #[must_use]
    pub fn to_base64(&self) -> String {
        STANDARD.encode(&self.data)
    }

    pub(super) fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.to_base64())
    }

    pub(super) fn is_pdf(&self) -> bool {
        self.media_type == PDF_MEDIA_TYPE
    }

    pub(super) fn estimate_tokens(&self) -> u64 {
        if self.is_pdf() {
            estimate_page_count(&self.data) as u64 * TOKENS_PER_PDF_PAGE
        } else {
            TOKENS_PER_IMAGE
        }
    }
}

fn detect_media_type(data: &[u8]) -> Option<&'static str> {
    let signatures: [(&[u8], _); 4] = [
        (b"\x89PNG\r\n\x1a\n", "image/png"),
        (b"\xff\xd8\xff", "image/jpeg"),
        (b"GIF8", "image/gif"),
        (b"%PDF-", PDF_MEDIA_TYPE),
    ];
    let is_webp = data.starts_with(b"RIFF") && data.get(8..12) == Some(&b"WEBP"[..]);
    (signatures.into_iter())
        .find_map(|(prefix, media_type)| data.starts_with(prefix).then_some(media_type))
        .or(is_webp.then_some("image/webp"))
}

fn estimate_page_count(pdf: &[u8]) -> usize {
    let names = pdf.split(|&byte| byte == b'/');
    let is_page = |name: &&[u8]| {
        name.starts_with(b"Page") && !name.get(4).is_some_and(u8::is_ascii_alphanumeric)
    };
    match names.filter(is_page).count() {
        0 => pdf.len().div_ceil(BYTES_PER_PDF_PAGE),
        page_count => page_count,
    }
}

impl fmt::Debug for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Media({}, {} bytes)", self.media_type, self.data.len())
    }
}

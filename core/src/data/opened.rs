//! Keeps the secrets that an effect has opened out of its error's text.

use std::sync::Mutex;

use zeroize::Zeroizing;

use super::node::Token;
use crate::lock::lock;

/// Shorter words would match by chance.
const MIN_WORD_BYTES: usize = 3;

/// The plaintexts that the loaders of one attempt have returned.
#[derive(Default)]
pub(crate) struct OpenedSecrets(Mutex<Vec<Zeroizing<Vec<u8>>>>);

impl OpenedSecrets {
    pub(super) fn add(&self, plaintext: &[u8]) {
        let mut plaintexts = lock(&self.0);
        if plaintexts.last().is_none_or(|last| **last != plaintext) {
            plaintexts.push(Zeroizing::new(plaintext.to_vec()));
        }
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Replaces each word and integer of the secrets from `start_index` on. Single words are matched,
    /// because a URL or `Debug` escapes the characters between them.
    pub fn mask(&self, text: &str, start_index: usize) -> String {
        let mut is_hidden = vec![false; text.len()];
        let mut hide_words = |value: &str| {
            let words = value.split(|character: char| !character.is_alphanumeric());
            for word in words.filter(|word| word.len() >= MIN_WORD_BYTES) {
                for (start, _) in text.match_indices(word) {
                    is_hidden[start..][..word.len()].fill(true);
                }
            }
        };
        for plaintext in lock(&self.0).iter().skip(start_index) {
            let mut input = &plaintext[..];
            while let Some(token) = Token::read(&mut input) {
                match token {
                    Token::Text(bytes) | Token::Bytes(bytes) => {
                        (bytes.utf8_chunks()).for_each(|chunk| hide_words(chunk.valid()));
                    }
                    Token::Unsigned(number) => hide_words(&number.to_string()),
                    Token::Signed(number) => hide_words(&number.to_string()),
                    _ => {}
                }
            }
        }
        let mut masked = String::new();
        for (index, character) in text.char_indices() {
            if !is_hidden[index] {
                masked.push(character);
            } else if !masked.ends_with('…') {
                masked.push('…');
            }
        }
        masked
    }
}

//! Bounds on the token count of a text, for an unknown tokenizer.

/// A running estimate that is above the count of common tokenizers.
#[derive(Clone, Copy, Default)]
pub(super) struct UpperEstimate {
    /// In sixths of a token, so that short chunks are not each rounded up.
    sixths: u64,
}

impl UpperEstimate {
    pub fn add(&mut self, text: &str) {
        let weights = text.bytes().map(|byte| match byte {
            // Many tokenizers give each digit a token.
            b'0'..=b'9' => 6,
            b'a'..=b'z' | b' ' => 2,
            _ => 3,
        });
        self.sixths += weights.sum::<u64>();
    }

    pub fn token_count(self) -> u64 {
        self.sixths.div_ceil(6)
    }
}

/// Estimates the tokens of `texts`, erring high.
pub(super) fn estimate_max_tokens<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut estimate = UpperEstimate::default();
    texts.into_iter().for_each(|text| estimate.add(text));
    estimate.token_count()
}

#[derive(Clone, Copy, PartialEq)]
enum CharClass {
    Letter,
    /// Of a script that has no spaces between words: Chinese, Japanese or Thai.
    Unspaced,
    Digit,
    Symbol,
    Whitespace,
}

fn classify_char(character: char) -> CharClass {
    match character {
        '0'..='9' => CharClass::Digit,
        '\u{0e00}'..='\u{0eff}' | '\u{3040}'..='\u{9fff}' => CharClass::Unspaced,
        _ if character.is_whitespace() => CharClass::Whitespace,
        _ if character.is_ascii_punctuation() && character != '\'' => CharClass::Symbol,
        _ => CharClass::Letter,
    }
}

/// Estimates the tokens of `texts`, erring low.
///
/// A tokenizer splits text into words, numbers and runs of symbols, and never merges two of them.
/// So this counts those, and a byte count would not do: a token can hold 128 spaces.
pub(super) fn estimate_min_tokens<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut token_count = 0;
    for text in texts {
        let mut classes = text.chars().map(classify_char).peekable();
        while let Some(class) = classes.next() {
            let length = 1 + std::iter::from_fn(|| classes.next_if_eq(&class)).count() as u64;
            token_count += match class {
                CharClass::Whitespace => 0,
                // A single symbol can be part of the next word's token, as in `.len`.
                CharClass::Symbol if length == 1 => u64::from(!matches!(
                    classes.peek(),
                    Some(CharClass::Letter | CharClass::Unspaced)
                )),
                CharClass::Symbol => 1,
                CharClass::Digit => length.div_ceil(3),
                CharClass::Unspaced => length.div_ceil(5),
                CharClass::Letter => length.div_ceil(32),
            };
        }
    }
    // A margin for the tokenizers that merge a little more.
    token_count - token_count / 10
}

//! Collects every error, so that one build shows them all.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

#[derive(Default)]
pub struct Errors(Vec<syn::Error>);

impl Errors {
    /// Reports `message` on the user's `tokens`, with the way to fix it.
    pub fn add(&mut self, tokens: impl ToTokens, message: impl Display, help: impl Display) {
        self.0.push(error_with_help(tokens, message, help));
    }

    /// The value, if there is no error to report.
    pub fn record<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The errors and then `code`, which is emitted anyway so that its uses do not fail too.
    pub fn into_tokens_with(self, code: impl ToTokens) -> TokenStream {
        let mut tokens: TokenStream = self.0.iter().map(syn::Error::to_compile_error).collect();
        code.to_tokens(&mut tokens);
        tokens
    }
}

pub fn error_with_help(
    tokens: impl ToTokens,
    message: impl Display,
    help: impl Display,
) -> syn::Error {
    syn::Error::new_spanned(tokens, format!("{message}\nhelp: {help}"))
}

/// The index of the name that `written` is most likely a typo for.
pub fn find_closest(written: &str, names: &[impl AsRef<str>]) -> Option<usize> {
    let written = written.to_lowercase();
    let distances = names
        .iter()
        .map(|name| strsim::osa_distance(&written, &name.as_ref().to_lowercase()));
    let (distance, index) = distances.zip(0..).min()?;
    (distance <= written.chars().count().div_ceil(3)).then_some(index)
}

/// "did you mean" if a name is close, and otherwise the choices.
pub fn format_suggestion(written: &str, names: &[impl AsRef<str>]) -> String {
    match find_closest(written, names) {
        Some(index) => format!("did you mean `{}`?", names[index].as_ref()),
        None => format!("expected {}", list(names, "or")),
    }
}

/// "`a`, `b` or `c`", truncated if there are many.
pub fn list(names: &[impl AsRef<str>], conjunction: &str) -> String {
    const MAX_NAME_COUNT: usize = 10;
    let mut shown: Vec<_> = names
        .iter()
        .take(MAX_NAME_COUNT)
        .map(|name| format!("`{}`", name.as_ref()))
        .collect();
    if names.len() > MAX_NAME_COUNT {
        shown.push(format!("{} more", names.len() - MAX_NAME_COUNT));
    }
    match shown.split_last() {
        None => "nothing".into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} {conjunction} {last}", others.join(", ")),
    }
}

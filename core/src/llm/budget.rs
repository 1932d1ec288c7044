//! Fits a bundle's parts to its budget, and reports what was left out.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Value, json};

use super::LlmError;
use crate::data::Citation;

/// The unit of a budget. English takes about four bytes a token, and JSON or code nearer three.
pub(super) const BYTES_PER_TOKEN: usize = 3;

/// Fits the context window of every current hosted model, with room for the reply.
pub(super) const DEFAULT_BUDGET: usize = 100_000;

/// Identifies `texts` without showing them.
pub(super) fn compute_digest<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for text in texts {
        hasher
            .update(&(text.len() as u64).to_le_bytes())
            .update(text.as_bytes());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

/// A part of a bundle, with its references resolved.
pub(super) struct LoadedPart {
    pub content: PartContent,
    /// How the history describes the part.
    pub reference: Option<String>,
    /// Sources that the part names without holding them.
    pub citations: Vec<Citation>,
    pub is_secret: bool,
}

pub(super) enum PartContent {
    Json(String),
    List(Vec<Item>, Retention),
}

/// Which items of a list are sent when not all fit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retention {
    /// Each that still fits, in order.
    Ranked,
    /// The first ones, with no gap.
    Oldest,
    /// The last ones. The only gaps are oversized items, each replaced by a note.
    Newest,
}

/// A span or a log entry.
pub(super) struct Item {
    source: Citation,
    json: String,
    status: ItemStatus,
}

#[derive(Clone, Copy, PartialEq)]
enum ItemStatus {
    LeftOut,
    Sent,
    /// Left out, and `json` is a note that says so.
    Replaced,
}

impl Item {
    pub fn new(source: Citation, content_json: &str) -> Self {
        Self {
            json: format!(r#"{{"source":{},"content":{content_json}}}"#, json!(source)),
            source,
            status: ItemStatus::LeftOut,
        }
    }

    /// Takes the item's size from `free_bytes`, and returns `false` if it does not fit.
    fn try_send(&mut self, free_bytes: &mut usize) -> bool {
        if self.status == ItemStatus::LeftOut
            && let Some(remainder) = free_bytes.checked_sub(self.json.len() + ",".len())
        {
            (self.status, *free_bytes) = (ItemStatus::Sent, remainder);
        }
        self.status == ItemStatus::Sent
    }

    fn try_replace(&mut self, free_bytes: &mut usize) -> bool {
        let note = format!("{} bytes, too long to include", self.json.len());
        self.json = json!({ "source": self.source, "omitted": note }).to_string();
        let fits = self.try_send(free_bytes);
        if fits {
            self.status = ItemStatus::Replaced;
        }
        fits
    }
}

impl LoadedPart {
    pub fn from_json(json: String) -> Self {
        Self::new(PartContent::Json(json))
    }

    pub fn from_items(items: Vec<Item>, retention: Retention) -> Self {
        Self::new(PartContent::List(items, retention))
    }

    fn new(content: PartContent) -> Self {
        Self {
            content,
            reference: None,
            citations: Vec::new(),
            is_secret: false,
        }
    }
}

/// A budgeted prompt: a [`Bundle`](super::Bundle) as the model gets it. Its `Debug` output shows
/// no text.
#[doc(alias = "BudgetedPrompt")]
pub struct Fitted {
    pub(super) instructions: String,
    pub(super) context: String,
    /// What the reply may cite.
    pub(super) sources: BTreeSet<Citation>,
    /// Each part's name and references, for the history.
    pub(super) manifest: Vec<String>,
    /// Of everything but secrets, which a digest would let someone guess.
    pub(super) digest: String,
    pub(super) has_secret: bool,
    left_out: Vec<Citation>,
}

impl Fitted {
    /// The spans and log entries that did not fit. A call notes them in the run's history.
    pub fn left_out(&self) -> &[Citation] {
        &self.left_out
    }

    /// An estimate of the bundle's size.
    pub fn tokens(&self) -> usize {
        (self.instructions.len() + self.context.len()).div_ceil(BYTES_PER_TOKEN)
    }

    pub(super) fn new(
        instructions: String,
        mut parts: Vec<(String, LoadedPart)>,
        budget: usize,
    ) -> Result<Self, LlmError> {
        select_items(&instructions, &mut parts, budget)?;
        let (mut sources, mut left_out) = (BTreeSet::new(), Vec::new());
        let (mut fields, mut manifest) = (Vec::new(), Vec::new());
        for (name, part) in parts {
            sources.extend(part.citations);
            let (value, reference) = match part.content {
                PartContent::Json(value) => (value, part.reference),
                PartContent::List(items, _) => {
                    let (sent, unsent): (Vec<_>, Vec<_>) = items
                        .iter()
                        .partition(|item| item.status == ItemStatus::Sent);
                    sources.extend(sent.iter().map(|item| item.source.clone()));
                    left_out.extend(unsent.iter().map(|item| item.source.clone()));
                    let values = items
                        .iter()
                        .filter(|item| item.status != ItemStatus::LeftOut);
                    let values: Vec<_> = values.map(|item| item.json.as_str()).collect();
                    let reference = format_sources(sent.iter().map(|item| &item.source));
                    (format!("[{}]", values.join(",")), Some(reference))
                }
            };
            fields.push((format!("{}:{value}", Value::from(&*name)), part.is_secret));
            manifest
                .push(reference.map_or(name.clone(), |reference| format!("{name} ({reference})")));
        }
        let public_fields = fields
            .iter()
            .filter(|(_, is_secret)| !is_secret)
            .map(|(field, _)| field.as_str());
        let digest = compute_digest(public_fields.chain([instructions.as_str()]));
        let has_secret = fields.iter().any(|&(_, is_secret)| is_secret);
        let fields: Vec<_> = fields.into_iter().map(|(field, _)| field).collect();
        Ok(Self {
            instructions,
            context: format!("{{{}}}", fields.join(",")),
            sources,
            manifest,
            digest,
            has_secret,
            left_out,
        })
    }
}

/// Sets the status of every item. Each list gets one item before any list gets a second.
fn select_items(
    instructions: &str,
    parts: &mut [(String, LoadedPart)],
    budget: usize,
) -> Result<(), LlmError> {
    let mut free_bytes = compute_free_bytes(instructions, parts, budget)?;
    let mut lists = Vec::new();
    for (name, part) in parts {
        if let PartContent::List(items, retention) = &mut part.content {
            let mut by_priority: Vec<_> = items.iter_mut().collect();
            if *retention == Retention::Newest {
                by_priority.reverse();
            }
            lists.push((name, by_priority, *retention));
        }
    }
    // A log has only one candidate, so logs go before ranked lists.
    for is_ranked in [false, true] {
        for (name, items, retention) in &mut lists {
            let mut candidates = items
                .iter_mut()
                .take(if is_ranked { usize::MAX } else { 1 });
            if (*retention == Retention::Ranked) == is_ranked
                && !candidates.any(|item| item.try_send(&mut free_bytes))
                && let Some(first) = items.first()
            {
                let kind = if is_ranked { "span" } else { "entry" };
                return Err(LlmError::context_overflow(format!(
                    "{kind} {} of `{name}` is over the bundle's budget: it takes about {} tokens, \
                     and {} of {budget} are free",
                    first.source.span,
                    first.json.len().div_ceil(BYTES_PER_TOKEN),
                    free_bytes / BYTES_PER_TOKEN,
                )));
            }
        }
    }
    for (_, items, retention) in lists {
        let oversized_bytes = free_bytes / 2;
        for item in items {
            let continues = item.try_send(&mut free_bytes)
                || match retention {
                    Retention::Ranked => true,
                    Retention::Oldest => false,
                    Retention::Newest => {
                        item.json.len() > oversized_bytes && item.try_replace(&mut free_bytes)
                    }
                };
            if !continues {
                break;
            }
        }
    }
    Ok(())
}

/// The bytes of the budget that are left for the items of lists.
fn compute_free_bytes(
    instructions: &str,
    parts: &[(String, LoadedPart)],
    budget: usize,
) -> Result<usize, LlmError> {
    let mut names = BTreeSet::new();
    let mut used_bytes = instructions.len() + "{}".len();
    for (name, part) in parts {
        if !names.insert(name) {
            return Err(LlmError::setup(format!(
                "the bundle has two parts named `{name}`"
            )));
        }
        let value = match &part.content {
            PartContent::Json(value) => value,
            PartContent::List(..) => "[]",
        };
        used_bytes += Value::from(name.as_str()).to_string().len() + ":,".len() + value.len();
    }
    budget.saturating_mul(BYTES_PER_TOKEN).checked_sub(used_bytes).ok_or_else(|| {
        LlmError::context_overflow(format!(
            "the bundle's instructions and values take about {} tokens, over its budget of {budget}",
            used_bytes.div_ceil(BYTES_PER_TOKEN)
        ))
    })
}

/// Lists sources briefly: a run of a log's entries is one range, as in `chat#3..=9`.
pub(super) fn format_sources<'a>(sources: impl IntoIterator<Item = &'a Citation>) -> String {
    let sources: Vec<_> = sources.into_iter().collect();
    let index = |source: &Citation| source.span.parse::<u32>().ok().map(u64::from);
    let runs = sources.chunk_by(|a, b| {
        a.document == b.document && index(a).is_some_and(|before| index(b) == Some(before + 1))
    });
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}..={}", last.span),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

impl fmt::Debug for Fitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fitted")
            .field("parts", &self.manifest)
            .field("left_out", &self.left_out)
            .finish_non_exhaustive()
    }
}

//! Recognizes logs and conversations in the JSON of a run's data.

use serde::Deserialize;
use serde_json::Value;

use super::components::format_number;
use crate::store::AttachmentId;

/// The most logs of one run that are looked into.
const MAX_LOG_COUNT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) struct LogReference {
    /// The last entry, unless the log is empty.
    pub head: Option<AttachmentId>,
    pub len: u64,
    /// Whether its entries are the messages of a conversation.
    #[serde(skip)]
    pub is_conversation: bool,
}

impl LogReference {
    /// Parses a `Log` or an `llm::Conversation`.
    pub fn parse(value: &Value) -> Option<Self> {
        let fields = value.as_object()?;
        let is_conversation = ["messages", "through_last_prompt", "token_count"]
            .iter()
            .all(|name| fields.contains_key(*name));
        let reference = match is_conversation {
            true => fields["messages"].get("$log")?,
            false => fields.get("$log").filter(|_| fields.len() == 1)?,
        };
        Some(Self {
            is_conversation,
            ..Self::deserialize(reference).ok()?
        })
    }

    pub fn format_label(&self) -> String {
        let kind = if self.is_conversation {
            "conversation"
        } else {
            "log"
        };
        format!("{kind} of {}", format_number(self.len))
    }

    /// The page that omits the last `skip` entries. `None` if the log is empty.
    pub fn build_link(&self, skip: u32) -> Option<String> {
        let view = if self.is_conversation {
            "&conversation=true"
        } else {
            ""
        };
        Some(format!(
            "attachment?id={}&len={}&skip={skip}{view}",
            self.head?, self.len
        ))
    }
}

/// The distinct logs in a run's `context` and `state`, each with its path.
pub(super) fn find_logs(state: &Value, context: &Value) -> Vec<(String, LogReference)> {
    let mut logs = Vec::new();
    collect_logs("context", context, &mut logs);
    collect_logs("state", state, &mut logs);
    logs
}

fn collect_logs(path: &str, value: &Value, logs: &mut Vec<(String, LogReference)>) {
    let is_container = |value: &Value| value.is_object() || value.is_array();
    if logs.len() == MAX_LOG_COUNT {
        return;
    }
    if let Some(log) = LogReference::parse(value) {
        if log.head.is_some() && logs.iter().all(|(_, other)| *other != log) {
            logs.push((path.to_owned(), log));
        }
    } else if let Value::Object(fields) = value {
        for (name, field) in fields.iter().filter(|(_, field)| is_container(field)) {
            collect_logs(&format!("{path}.{name:.200}"), field, logs);
        }
    } else if let Value::Array(items) = value {
        for (index, item) in items.iter().enumerate().filter(|(_, it)| is_container(it)) {
            collect_logs(&format!("{path}[{index}]"), item, logs);
        }
    }
}

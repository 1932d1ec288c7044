//! Turns a server's tool list into an agent's tools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::McpError;
use crate::agent::{Tool, ToolRetry};
use crate::llm::{MAX_TOOL_NAME_BYTES, ToolChoice, ToolDefinition, is_identifier, validate_tools};

pub(super) const NAME_SEPARATOR: &str = "__";

/// OpenAI's limit for one request.
const MAX_TOOL_COUNT: usize = 128;
/// Of one tool's description and schema, which go out with every model request.
const MAX_DEFINITION_BYTES: usize = 64 << 10;
const SAFE_TOOL_ATTEMPTS: u32 = 3;

/// The user's decisions about a server's tools, by the server's own names.
#[derive(Clone)]
pub(super) struct ToolSettings {
    pub server_name: String,
    pub only_tools: Option<BTreeSet<String>>,
    pub safe_tools: BTreeSet<String>,
    pub preapproved_tools: BTreeSet<String>,
    pub timeout: Duration,
}

/// One version of a server's tool list.
pub(super) struct Catalog {
    /// As the server sent it.
    pub source: Vec<rmcp::model::Tool>,
    /// By the name that a model sees. The order is stable, so a provider can cache the prompt.
    entries: BTreeMap<String, Entry>,
    /// Why each unusable tool is left out, by the server's name for it.
    skip_reasons: BTreeMap<String, String>,
}

struct Entry {
    remote_name: String,
    tool: Tool,
}

impl Catalog {
    pub fn new(source: Vec<rmcp::model::Tool>, settings: &ToolSettings) -> Result<Self, McpError> {
        let only_tools = settings.only_tools.as_ref();
        let selected: Vec<_> = (source.iter())
            .filter(|tool| only_tools.is_none_or(|names| names.contains(&*tool.name)))
            .collect();
        if selected.len() > MAX_TOOL_COUNT {
            return Err(McpError::permanent(format!(
                "it has {} tools, over the limit of {MAX_TOOL_COUNT}; select some with `only_tools`",
                selected.len()
            )));
        }
        let (mut entries, mut skip_reasons) = (BTreeMap::new(), BTreeMap::new());
        for remote in selected {
            let remote_name = remote.name.to_string();
            let name = format_tool_name(&settings.server_name, &remote_name);
            let tool = if entries.contains_key(&name) {
                Err("an earlier tool has the same name".to_owned())
            } else {
                build_tool(&name, remote, settings)
            };
            match tool {
                Ok(tool) => _ = entries.insert(name, Entry { remote_name, tool }),
                Err(reason) => {
                    tracing::warn!(tool = name, ?reason, "skipped an unusable MCP tool");
                    skip_reasons.insert(remote_name, reason);
                }
            }
        }
        Ok(Self {
            source,
            entries,
            skip_reasons,
        })
    }

    pub fn list_tools(&self) -> Vec<Tool> {
        (self.entries.values().map(|entry| entry.tool.clone())).collect()
    }

    pub fn get_remote_name(&self, name: &str) -> Option<&str> {
        Some(&self.entries.get(name)?.remote_name)
    }

    /// Fails unless each tool that `settings` names is offered.
    pub fn check_named_tools(&self, settings: &ToolSettings) -> Result<(), McpError> {
        let is_offered = |name: &str| self.entries.values().any(|entry| entry.remote_name == name);
        let mut names = (settings.only_tools.iter().flatten())
            .chain(&settings.safe_tools)
            .chain(&settings.preapproved_tools);
        let Some(name) = names.find(|name| !is_offered(name)) else {
            return Ok(());
        };
        let remote_names: Vec<&str> = self.source.iter().map(|tool| &*tool.name).collect();
        Err(McpError::permanent(match self.skip_reasons.get(name) {
            Some(reason) => format!("its tool `{name}` is unusable: {reason:?}"),
            None if remote_names.contains(&name.as_str()) => {
                format!("the tool `{name}` is missing from `only_tools`")
            }
            None => format!("it has no tool `{name}`, but has {remote_names:?}"),
        }))
    }
}

/// A name that every provider accepts. It depends on no other tool, so it survives a changed list.
fn format_tool_name(server_name: &str, remote_name: &str) -> String {
    let name = format!("{server_name}{NAME_SEPARATOR}{remote_name}");
    if name.len() <= MAX_TOOL_NAME_BYTES && is_identifier(&name) {
        return name;
    }
    let suffix = format!("_{}", &blake3::hash(remote_name.as_bytes()).to_hex()[..8]);
    let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    name.truncate(MAX_TOOL_NAME_BYTES - suffix.len());
    name + &suffix
}

fn build_tool(
    name: &str,
    remote: &rmcp::model::Tool,
    settings: &ToolSettings,
) -> Result<Tool, String> {
    let description = remote.description.as_deref().or(remote.title.as_deref());
    let mut schema = (*remote.input_schema).clone();
    schema.entry("type").or_insert("object".into());
    let mut definition =
        ToolDefinition::new(name, description.unwrap_or(name), Value::Object(schema));
    definition.remove_secret_keywords();
    let byte_count = definition.description.len() + definition.schema.to_string().len();
    if byte_count > MAX_DEFINITION_BYTES {
        return Err(format!(
            "its description and schema have {byte_count} bytes, over the limit of \
             {MAX_DEFINITION_BYTES}"
        ));
    }
    validate_tools(std::slice::from_ref(&definition), &ToolChoice::Auto)
        .map_err(|error| error.to_string())?;
    let tool = Tool::new(definition).timeout(settings.timeout);
    tool.validate_schema()?;
    Ok(if settings.safe_tools.contains(&*remote.name) {
        let retry = ToolRetry::new(SAFE_TOOL_ATTEMPTS);
        tool.needs_approval(false).harmless().retry(retry)
    } else {
        tool.needs_approval(!settings.preapproved_tools.contains(&*remote.name))
    })
}

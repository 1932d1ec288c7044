//! A server's settings, and their validation.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use reqwest::Url;

use super::catalog::{NAME_SEPARATOR, ToolSettings};
use super::client::{Client, Transport};
use super::{McpError, McpToolset};
use crate::llm::{build_http_client, is_identifier, parse_headers};

/// Leaves most of the 64 bytes of a model's tool name to the tool.
const MAX_SERVER_NAME_BYTES: usize = 24;

/// How to reach an MCP server, and what its tools may do. Its `Debug` output shows only its name.
///
/// A model sees the tool `read` of the server named `files` as `files__read`. The methods here take
/// the server's own names, without the prefix.
///
/// ```
/// use staterail::mcp::McpServer;
///
/// let tracker = McpServer::http("tracker", "https://tracker.example.com/mcp")
///     .header("authorization", "Bearer ...")
///     .only_tools(["search_issues", "create_issue"])
///     .safe_tools(["search_issues"])
///     .connect_lazy()?;
/// # Ok::<(), staterail::mcp::McpError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct McpServer {
    target: Target,
    environment: Vec<(OsString, OsString)>,
    working_directory: Option<PathBuf>,
    headers: Vec<(String, String)>,
    connect_timeout: Duration,
    max_message_bytes: usize,
    tools: ToolSettings,
}

#[derive(Clone)]
enum Target {
    Program(OsString, Vec<OsString>),
    Url(String),
}

impl McpServer {
    /// A server that runs as a child process. Its environment is empty, but for
    /// [`env`](Self::env) and [`inherit_env`](Self::inherit_env). It shares this process's stderr.
    pub fn stdio(
        name: &str,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(|text| text.as_ref().into());
        Self::new(
            name,
            Target::Program(program.as_ref().into(), arguments.collect()),
        )
    }

    /// A server that speaks streamable HTTP at `url`.
    pub fn http(name: &str, url: impl Into<String>) -> Self {
        Self::new(name, Target::Url(url.into()))
    }

    fn new(name: &str, target: Target) -> Self {
        Self {
            target,
            environment: Vec::new(),
            working_directory: None,
            headers: Vec::new(),
            connect_timeout: Duration::from_mins(1),
            max_message_bytes: 16 << 20,
            tools: ToolSettings {
                server_name: name.to_owned(),
                only_tools: None,
                safe_tools: BTreeSet::new(),
                preapproved_tools: BTreeSet::new(),
                timeout: Duration::from_mins(5),
            },
        }
    }

    /// Sets a variable in the child process's environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Copies these variables, where they are set, to the child process. A launcher such as `npx`
    /// needs `PATH` and `HOME`.
    pub fn inherit_env(mut self, names: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let names = names.into_iter().map(Into::<OsString>::into);
        let variables = names.filter_map(|name| env::var_os(&name).map(|value| (name, value)));
        self.environment.extend(variables);
        self
    }

    /// Sets the child process's working directory.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.working_directory = Some(directory.into());
        self
    }

    /// Adds a header to each HTTP request. Its value is never stored or logged.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Offers the model only these tools. The default is all, including those that appear later.
    pub fn only_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let only_tools = self.tools.only_tools.get_or_insert_default();
        only_tools.extend(names.into_iter().map(Into::into));
        self
    }

    /// Declares that these tools have no side effects. They need no approval, and are retried.
    /// A server's own hints, such as `readOnlyHint`, are ignored.
    pub fn safe_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        (self.tools.safe_tools).extend(names.into_iter().map(Into::into));
        self
    }

    /// Lets these tools run without approval. Each call still starts at most once.
    pub fn preapproved_tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        (self.tools.preapproved_tools).extend(names.into_iter().map(Into::into));
        self
    }

    /// Limits each attempt of a tool call. The default is 5 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.tools.timeout = timeout;
        self
    }

    /// Limits connecting to the server, and listing its tools. The default is 60 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// Limits each message from the server. The default is 16 MiB.
    pub fn max_message_bytes(mut self, byte_count: usize) -> Self {
        self.max_message_bytes = byte_count;
        self
    }

    /// Connects, and lists the tools.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, if the server is unavailable, or if a setting names a tool that the
    /// server lacks or that no model could use.
    pub async fn connect(self) -> Result<McpToolset, McpError> {
        let toolset = self.connect_lazy()?;
        toolset.check_named_tools().await?;
        Ok(toolset)
    }

    /// Connects on first use, so that a worker can start while the server is down.
    ///
    /// # Errors
    ///
    /// If a setting is invalid.
    pub fn connect_lazy(self) -> Result<McpToolset, McpError> {
        let transport = (self.validate().and_then(|()| self.build_transport()))
            .map_err(|reason| McpError::permanent(reason).for_server(&self.tools.server_name))?;
        let client = Client::new(transport, self.connect_timeout, self.max_message_bytes);
        Ok(McpToolset::new(client, self.tools))
    }

    fn validate(&self) -> Result<(), String> {
        // These rules make the prefixes of two servers' tool names distinct.
        let name = &self.tools.server_name;
        if name.len() > MAX_SERVER_NAME_BYTES
            || !is_identifier(name)
            || !name.starts_with(|character: char| character.is_ascii_alphabetic())
            || name.ends_with('_')
            || name.contains(NAME_SEPARATOR)
        {
            return Err(format!(
                "`name` must have at most {MAX_SERVER_NAME_BYTES} ASCII letters, digits, `-` and \
                 `_`, start with a letter, and neither end in `_` nor contain `{NAME_SEPARATOR}`"
            ));
        }
        let limits = [
            ("timeout", self.tools.timeout.is_zero()),
            ("connect_timeout", self.connect_timeout.is_zero()),
            ("max_message_bytes", self.max_message_bytes == 0),
        ];
        match limits.into_iter().find(|&(_, is_zero)| is_zero) {
            Some((setting, _)) => Err(format!("`{setting}` must be above 0")),
            None => Ok(()),
        }
    }

    fn build_transport(&self) -> Result<Transport, String> {
        match &self.target {
            Target::Program(..) if !self.headers.is_empty() => {
                Err("`header` applies only to `McpServer::http`".into())
            }
            Target::Program(program, arguments) => Ok(Transport::Stdio {
                program: program.clone(),
                arguments: arguments.clone(),
                environment: self.environment.clone(),
                working_directory: self.working_directory.clone(),
            }),
            Target::Url(_) if !self.environment.is_empty() || self.working_directory.is_some() => {
                Err(
                    "`env`, `inherit_env` and `current_dir` apply only to `McpServer::stdio`"
                        .into(),
                )
            }
            Target::Url(text) => {
                let url = (Url::parse(text).ok())
                    .filter(|url| matches!(url.scheme(), "http" | "https"))
                    .ok_or("`url` must look like `https://example.com/mcp`")?;
                Ok(Transport::Http {
                    client: build_http_client(&url).map_err(|error| error.to_string())?,
                    headers: parse_headers(&self.headers)?,
                    url,
                })
            }
        }
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpServer({})", self.tools.server_name)
    }
}

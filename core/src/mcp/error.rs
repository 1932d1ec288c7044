//! Decides whether a failed request may have run a tool. No text quotes the URL, which may hold a key.

use rmcp::ServiceError;
use rmcp::model::ErrorCode;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::llm::describe_root_cause;
use crate::machine::{Advice, Retryable};

/// An MCP server's settings are invalid, or a request to it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct McpError {
    message: String,
    advice: Advice,
}

impl McpError {
    fn new(advice: Advice, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            advice,
        }
    }

    /// No tool ran, and a retry would fail too.
    pub(super) fn permanent(message: impl Into<String>) -> Self {
        Self::new(Advice::GiveUp, message)
    }

    /// No tool ran, and a retry may succeed.
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self::new(Advice::Retry, message)
    }

    /// The server may have processed the request.
    fn in_doubt(message: impl Into<String>) -> Self {
        Self::new(Advice::Unknown, message)
    }

    /// For a request that has no side effects.
    pub(super) fn into_harmless(self) -> Self {
        match self.advice {
            Advice::Unknown => Self::transient(self.message),
            _ => self,
        }
    }

    pub(super) fn for_server(self, server_name: &str) -> Self {
        let message = format!("MCP server `{server_name}`: {}", self.message);
        Self::new(self.advice, message)
    }

    pub(super) fn from_handshake(error: &ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
                Self::from_handshake(fallback)
            }
            ClientInitializeError::TransportError { error, .. } => {
                Self::from_transport(error).into_harmless()
            }
            ClientInitializeError::ConnectionClosed(_) => {
                Self::transient("the connection closed during the handshake")
            }
            ClientInitializeError::JsonRpcError(error) => Self::transient(format!(
                "the handshake failed with JSON-RPC error {}",
                error.code.0
            )),
            ClientInitializeError::NoCompatibleProtocolVersion { .. } => {
                Self::permanent("it supports no protocol version of this client")
            }
            ClientInitializeError::ResponseTooLarge { max_line_length } => {
                Self::oversized(*max_line_length).into_harmless()
            }
            _ => Self::permanent("its response to the handshake is not valid MCP"),
        }
    }

    /// The server's message may quote the arguments. It goes to the model, and to no log.
    pub(super) fn from_tool_call(error: &ServiceError) -> Self {
        let ServiceError::McpError(error) = error else {
            return Self::from_request(error);
        };
        let message = format!("JSON-RPC error {}: {}", error.code.0, error.message);
        match error.code {
            ErrorCode::PARSE_ERROR
            | ErrorCode::INVALID_REQUEST
            | ErrorCode::METHOD_NOT_FOUND
            | ErrorCode::INVALID_PARAMS => Self::permanent(message),
            _ => Self::in_doubt(message),
        }
    }

    pub(super) fn from_request(error: &ServiceError) -> Self {
        match error {
            ServiceError::TransportSend(error) => Self::from_transport(error),
            ServiceError::TransportClosed => {
                Self::in_doubt("the connection closed before the response arrived")
            }
            ServiceError::ResponseTooLarge { max_line_length } => Self::oversized(*max_line_length),
            ServiceError::McpError(error) => {
                Self::in_doubt(format!("JSON-RPC error {}", error.code.0))
            }
            ServiceError::ListPaginationExceeded { max_pages } => {
                Self::permanent(format!("its tool list has over {max_pages} pages"))
            }
            ServiceError::Cancelled { .. } => Self::in_doubt("it cancelled the request"),
            _ => {
                Self::in_doubt("its response is invalid, or needs a feature that this client lacks")
            }
        }
    }

    fn from_transport(error: &DynamicTransportError) -> Self {
        let Some(http_error) = error
            .error
            .downcast_ref::<StreamableHttpError<reqwest::Error>>()
        else {
            return Self::in_doubt(describe_root_cause(error));
        };
        match http_error {
            StreamableHttpError::Client(error) => match std::error::Error::source(error) {
                Some(source) if error.is_connect() => {
                    Self::transient(format!("cannot connect: {}", describe_root_cause(source)))
                }
                Some(source) => Self::in_doubt(describe_root_cause(source)),
                None => Self::in_doubt("the HTTP request failed"),
            },
            StreamableHttpError::AuthRequired(_) => Self::permanent("HTTP 401 Unauthorized"),
            StreamableHttpError::InsufficientScope(_) => Self::permanent("HTTP 403 Forbidden"),
            StreamableHttpError::HttpStatus(error) if error.status == 429 => {
                Self::transient("HTTP 429 Too Many Requests")
            }
            StreamableHttpError::ReservedHeaderConflict(name) => {
                Self::permanent(format!("the header `{name}` is reserved by the protocol"))
            }
            StreamableHttpError::ResponseBodyTooLarge { max_size } => Self::oversized(*max_size),
            StreamableHttpError::UnexpectedServerResponse(text) => {
                // The response's body follows the colon.
                let summary = text.split(':').next().unwrap_or_default();
                if summary.starts_with("HTTP 4") {
                    Self::permanent(summary)
                } else {
                    Self::in_doubt(summary)
                }
            }
            StreamableHttpError::Deserialize(_)
            | StreamableHttpError::ReinitializationFailed(_) => {
                Self::in_doubt("its response is invalid")
            }
            error => Self::in_doubt(error.to_string()),
        }
    }

    fn oversized(max_message_bytes: usize) -> Self {
        Self::in_doubt(format!(
            "its response exceeds `max_message_bytes` ({max_message_bytes})"
        ))
    }
}

impl Retryable for McpError {
    fn advice(&self) -> Advice {
        self.advice
    }
}

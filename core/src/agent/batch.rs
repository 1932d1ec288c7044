//! The valid calls of one model turn, and the decisions on those that need approval.

use serde::{Deserialize, Serialize};

use super::arguments::{ToolArguments, validate_for_schema};
use super::budget::Budget;
use super::error::ApprovalError;
use super::output::build_error_message;
use crate::llm::{Conversation, StoredMessage, Validator};

/// A call whose tool exists, and whose arguments are valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreparedCall {
    pub(super) call_id: String,
    pub(super) name: String,
    pub(super) arguments: ToolArguments,
    pub(super) status: ApprovalStatus,
    /// Set while the call is pending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) approval_id: Option<String>,
    /// The JSON of the tool's schema, while plain arguments can be edited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) schema: Option<String>,
    pub(super) max_result_tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ApprovalStatus {
    NotRequired,
    Pending,
    Approved,
    Edited,
}

impl PreparedCall {
    /// The ID of the call in the conversation.
    #[must_use]
    pub fn call_id(&self) -> &str {
        &self.call_id
    }

    /// The tool's name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the tool will be called with.
    #[must_use]
    pub fn arguments(&self) -> &ToolArguments {
        &self.arguments
    }

    /// While the call is pending, the ID that a decision names. No other call of any run has it, and
    /// the arguments cannot change under it.
    #[must_use]
    pub fn approval_id(&self) -> Option<&str> {
        self.approval_id.as_deref()
    }

    fn set_decision(&mut self, status: ApprovalStatus) {
        (self.status, self.approval_id, self.schema) = (status, None, None);
    }

    /// An action cannot read encrypted arguments, so those are validated only before the tool runs.
    fn validate_edit(&self, edited: &ToolArguments) -> Result<(), String> {
        match (edited.as_plain(), &self.schema) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err("they must be `plain`, as the conversation is".to_owned()),
            (Some(_), None) => Err("they must be `encrypted`, as the conversation is".to_owned()),
            (Some(value), Some(schema)) => {
                let schema = serde_json::from_str(schema).map_err(|error| error.to_string())?;
                validate_for_schema(&Validator::for_schema(&schema)?, value)
            }
        }
    }
}

/// A call of a subagent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub(super) call_id: String,
    pub(super) name: String,
    /// The first message of the subagent's conversation.
    pub(super) task: StoredMessage,
    pub(super) budget: Budget,
    pub(super) conversation_budget: u64,
    pub(super) max_result_tokens: u64,
}

/// The valid calls of one model turn. All of its methods are pure, for guards and actions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolBatch {
    pub(super) calls: Vec<PreparedCall>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) delegations: Vec<Delegation>,
}

impl ToolBatch {
    /// The calls that are not rejected, for [`Agent::call_tool`](super::Agent::call_tool).
    #[must_use]
    pub fn calls(&self) -> &[PreparedCall] {
        &self.calls
    }

    /// The calls that wait for a decision.
    pub fn pending_calls(&self) -> impl Iterator<Item = &PreparedCall> {
        (self.calls.iter()).filter(|call| call.status == ApprovalStatus::Pending)
    }

    /// Whether no call waits for a decision.
    #[must_use]
    pub fn is_decided(&self) -> bool {
        self.pending_calls().next().is_none()
    }

    /// Approves a pending call with its arguments.
    ///
    /// # Errors
    ///
    /// If no pending call has `approval_id`.
    pub fn approve(&mut self, approval_id: &str) -> Result<(), ApprovalError> {
        let index = self.find_pending_index(approval_id)?;
        self.calls[index].set_decision(ApprovalStatus::Approved);
        Ok(())
    }

    /// Approves a pending call with other `arguments`. The model is told of them with the result.
    ///
    /// # Errors
    ///
    /// If no pending call has `approval_id`, or `arguments` are invalid under the tool's schema.
    pub fn edit(
        &mut self,
        approval_id: &str,
        arguments: ToolArguments,
    ) -> Result<(), ApprovalError> {
        let index = self.find_pending_index(approval_id)?;
        let call = &mut self.calls[index];
        (call.validate_edit(&arguments))
            .map_err(|reason| ApprovalError::InvalidArguments { reason })?;
        call.arguments = arguments;
        call.set_decision(ApprovalStatus::Edited);
        Ok(())
    }

    /// Removes a pending call, and answers it in `conversation`. `reason` is never encrypted.
    ///
    /// # Errors
    ///
    /// If no pending call has `approval_id`.
    pub fn reject(
        &mut self,
        approval_id: &str,
        reason: Option<&str>,
        conversation: &mut Conversation,
    ) -> Result<(), ApprovalError> {
        let call = self.calls.remove(self.find_pending_index(approval_id)?);
        let mut text = "The user rejected this call, so the tool did not run.".to_owned();
        if let Some(reason) = reason.filter(|reason| !reason.trim().is_empty()) {
            text.extend([" Their reason: ", reason]);
        }
        conversation.push_unencrypted(build_error_message(&call.call_id, &call.name, &text));
        Ok(())
    }

    /// Answers each call in `conversation` as one that did not run.
    pub fn record_skipped(&self, conversation: &mut Conversation) {
        let calls = self.calls.iter().map(|call| (&call.call_id, &call.name));
        let delegations = (self.delegations.iter()).map(|call| (&call.call_id, &call.name));
        for (call_id, name) in calls.chain(delegations) {
            let text = "The turn ended while it waited for approval, so the tool did not run.";
            conversation.push_unencrypted(build_error_message(call_id, name, text));
        }
    }

    fn find_pending_index(&self, approval_id: &str) -> Result<usize, ApprovalError> {
        (self.calls.iter())
            .position(|call| call.approval_id() == Some(approval_id))
            .ok_or(ApprovalError::NotPending)
    }
}

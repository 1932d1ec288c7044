//! A run's inbox, and the messages that it sends.

use super::state::RunTransaction;
use crate::engine::definition::input::Payload;
use crate::engine::error::Park;
use crate::engine::format::encoding::{pack, unpack};
use crate::engine::format::ids::format_child_id;
use crate::engine::format::invocation::EffectInvocation;
use crate::engine::format::messages::RunMessage;
use crate::store::{AttachmentId, OutgoingMessage};

impl RunTransaction<'_> {
    /// Consumes every message except the active write reservations of other processes.
    pub fn handle_messages(&mut self, reservation_nonce: Option<u64>) {
        let mut has_held_event = false;
        for message in &self.rows.messages {
            match unpack(&message.bytes) {
                Ok(RunMessage::Reserved(reservation))
                    if reservation.is_active(self.context.now)
                        && Some(reservation.nonce) != reservation_nonce =>
                {
                    continue;
                }
                // The next transaction may have applied enough held events to have capacity.
                Ok(RunMessage::Event(message))
                    if has_held_event && !self.can_hold(&message.event) =>
                {
                    break;
                }
                Ok(content) => {
                    has_held_event |= matches!(content, RunMessage::Event(_));
                    self.handle_message(content);
                }
                Err(_) if self.run.is_live() => self.park(Park::StepFailed {
                    input: "inbox".into(),
                    why: format!("cannot decode message {}: invalid MessagePack", message.id),
                }),
                Err(_) => {}
            }
            self.writes.consumed_message_ids.push(message.id);
        }
    }

    fn handle_message(&mut self, message: RunMessage) {
        match message {
            RunMessage::ChildEnded {
                parent,
                ended_at,
                result,
                attachment_ids,
            } => {
                let index = self
                    .run
                    .checkpoint
                    .find_invocation_index(parent.invocation_id);
                if let Some(index) = index.filter(|_| parent.run_number == self.run.number) {
                    self.writes
                        .attachments
                        .refs
                        .extend(attachment_ids.into_iter().map(AttachmentId));
                    self.store_result(index, parent.item_index, result, ended_at);
                }
            }
            RunMessage::Event(message) => self.handle_event_message(*message),
            RunMessage::Abandoned => self.run.checkpoint.is_abandoned = self.run.is_live(),
            RunMessage::InvocationAbandoned {
                parent_number,
                invocation_id,
            } => {
                let is_meant = self.run.checkpoint.parent.is_some_and(|parent| {
                    (parent.run_number, parent.invocation_id) == (parent_number, invocation_id)
                });
                self.run.checkpoint.is_abandoned |= is_meant && self.run.is_live();
            }
            RunMessage::ChildUsage {
                parent_number,
                usage,
            } if parent_number == self.run.number => {
                self.add_usage(usage.total, &usage.by_model);
            }
            RunMessage::ChildUsage { .. } | RunMessage::Reserved(_) => {}
        }
    }

    /// Tells the children of `invocation` that this run no longer waits for them.
    pub fn abandon_children(&mut self, invocation: &EffectInvocation) {
        if !invocation.has_live_children() {
            return;
        }
        if invocation.has_named_children {
            let message = RunMessage::InvocationAbandoned {
                parent_number: self.run.number,
                invocation_id: invocation.id,
            };
            return self.writes.child_messages.push(pack(&message));
        }
        let bytes = pack(&RunMessage::Abandoned);
        let messages = (0..invocation.opened_count).map(|index| OutgoingMessage {
            receiver_id: format_child_id(&self.run.id, self.run.number, invocation.id, index)
                .into(),
            bytes: bytes.clone(),
            reaches_ended_run: false,
        });
        self.writes.messages.extend(messages);
    }

    pub fn notify_parent(&mut self, outcome: &Payload) {
        let (Some(receiver_id), Some(parent)) =
            (self.run.parent_id.clone(), self.run.checkpoint.parent)
        else {
            return;
        };
        let bytes = pack(&RunMessage::ChildEnded {
            parent,
            ended_at: self.context.now,
            result: outcome.bytes.clone(),
            attachment_ids: outcome.attachments.refs.iter().map(|id| id.0).collect(),
        });
        self.writes.messages.push(OutgoingMessage {
            receiver_id,
            bytes,
            reaches_ended_run: false,
        });
    }
}

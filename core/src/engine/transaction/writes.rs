//! The rows that a transaction writes besides the run's own.

use std::collections::BTreeMap;

use crate::engine::format::ids::LocalId;
use crate::engine::format::messages::DedupRecord;
use crate::machine::ModelUsage;
use crate::store::{Attachments, Chunk, HistoryRow, OutgoingMessage, RunWrite};

#[derive(Clone, Default)]
pub(super) struct WriteSet {
    pub history: Vec<HistoryRow>,
    pub dedup_records: BTreeMap<String, DedupRecord>,
    pub chunks: Vec<Chunk>,
    pub attachments: Attachments,
    pub consumed_message_ids: Vec<u64>,
    pub messages: Vec<OutgoingMessage>,
    /// See `TransactionOutput::child_messages`.
    pub child_messages: Vec<Vec<u8>>,
    pub children: Vec<RunWrite>,
    /// What this transaction has added, for the message to the parent.
    pub usage_by_model: Vec<ModelUsage>,
}

impl WriteSet {
    /// Adds a group that has a single chunk.
    pub fn add_group(&mut self, group_id: LocalId, bytes: Vec<u8>) {
        self.chunks.push(Chunk {
            group_id,
            index: 0,
            bytes,
        });
    }

    /// The approximate size, without that of `children`.
    pub fn count_bytes(&self) -> usize {
        let history = self.history.iter().map(|row| row.bytes.len());
        let chunks = self.chunks.iter().map(|chunk| chunk.bytes.len());
        let attachments = self.attachments.new.iter().map(|new| new.bytes.len());
        history.chain(chunks).chain(attachments).sum()
    }
}

//! Starts a run from a past step of another.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::api::engine::Engine;
use crate::engine::api::receipt::Receipt;
use crate::engine::api::send::SendOptions;
use crate::engine::error::Error;
use crate::engine::format::history::{StepRecord, StoredEntry, StoredInput};
use crate::engine::format::ids::parse_new_run_id;
use crate::engine::format::token::Token;
use crate::engine::reader::{HISTORY_PAGE_SIZE, RunReader};
use crate::engine::replay::ReplayPosition;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::dispatch::send_request;
use crate::engine::transaction::command::ForkRequest;
use crate::machine::table::{EffectId, EffectKind, EffectRow};
use crate::store::{Direction, Name, RunId, Status};

/// The options of [`Engine::fork`].
#[derive(Clone, Debug, Default)]
#[doc(alias = "ForkOptions")]
pub struct Fork {
    /// Whether the new run may repeat an effect that has side effects.
    pub repeat_effects: bool,
    /// The operator's name, for the history.
    pub by: Option<String>,
}

/// The run that [`Engine::fork`] created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[doc(alias = "ForkResult")]
#[non_exhaustive]
pub struct Forked {
    /// Its ID.
    pub run: RunId,
    /// Its active leaves.
    pub states: Vec<Name>,
    /// The token of its top-level state.
    pub token: Token,
    /// The effects that have side effects, and that it may repeat.
    pub repeats: Vec<Name>,
}

impl Engine {
    /// Starts the run `new` as a copy of `run` as it was after the entry `seq` of its history.
    ///
    /// The copy has its own tokens and idempotency keys. The effects that had no outcome then start
    /// again, and each timer has the time left that it had. Held events stay with the original,
    /// which is not modified. Making the same fork twice creates one run.
    ///
    /// ```
    /// # use staterail::{Engine, Error, Token};
    /// use staterail::engine::Fork;
    ///
    /// async fn restart_from_step(engine: &Engine, seq: u64) -> Result<Token, Error> {
    ///     Ok(engine.fork("draft-7", seq, "draft-7b", &Fork::default()).await?.token)
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Error::WouldRepeat`] without [`Fork::repeat_effects`], if the copy can reach an effect that
    /// has side effects, and the original has run it since or still may; or can reach the `undo` of
    /// what the original did. Also if that step cannot be rebuilt, or another run has the ID.
    #[doc(alias = "reset")]
    pub async fn fork(
        &self,
        run: &str,
        seq: u64,
        new: &str,
        options: &Fork,
    ) -> Result<Forked, Error> {
        let (context, run_id) = (&self.context, parse_new_run_id(new)?);
        let sender = SendOptions::from_sender(options.by.clone()).into_metadata(context)?;
        let source = context.reader.find_run(run).await?;
        let position = context.reader.rebuild_position_at(&source, seq).await?;
        let repeats = list_repeated_effects(&context.reader, &source, &position).await?;
        if !repeats.is_empty() && !options.repeat_effects {
            return Err(Error::WouldRepeat {
                run: source.id,
                effects: repeats,
            });
        }
        let request = ForkRequest {
            definition: position.definition.clone(),
            source_id: source.id.clone(),
            source_number: source.number,
            source_seq: position.seq,
            source_timestamp: position.timestamp,
            snapshot: position.snapshot,
            usage: position.usage,
            sender,
        };
        let Receipt { states, token, .. } =
            Receipt::new(&run_id, &send_request(context, &run_id, request).await?);
        Ok(Forked {
            run: run_id,
            states,
            token,
            repeats,
        })
    }
}

/// The effects with side effects that both `source` and its fork at `position` may run.
async fn list_repeated_effects(
    reader: &RunReader,
    source: &LoadedRun,
    position: &ReplayPosition<'_>,
) -> Result<Vec<Name>, Error> {
    let (definition, snapshot) = (position.definition, &position.snapshot);
    let (table, awaited, deadlines) = (definition.table, snapshot.awaited(), snapshot.deadlines());
    let reachable_states = table.reachable_states(&snapshot.leaves());
    // Only a history that is complete, and uses the same names, shows what was never run.
    let is_history_complete = matches!(source.metadata.status, Status::Done | Status::Failed)
        && source.metadata.version == definition.version;
    // The entries before the fork matter only to a compensation.
    let has_undo = table.effects.iter().any(|row| row.undo.is_some());
    let history = scan_history(reader, source, if has_undo { 0 } else { position.seq + 1 }).await?;

    // The fork has no idempotency key for what the original did, and must not reverse it unasked.
    let may_undo_source = |effect: EffectId| {
        definition.effects[effect]
            .enclosing_undo_state
            .is_some_and(|state| {
                let mut undone = table.effects.iter().filter(|row| row.undo == Some(state));
                history.first_seq > 0
                    || undone.any(|row| history.last_seq_by_effect.contains_key(row.name))
            })
    };
    let may_repeat = |&(effect, row): &(EffectId, &EffectRow)| {
        let is_reachable = reachable_states[row.state]
            || awaited.contains(&effect)
            || deadlines.iter().any(|&(timer, _)| Some(timer) == row.after);
        is_reachable
            && match row.kind {
                EffectKind::Harmless => false,
                EffectKind::SideEffecting => {
                    !is_history_complete
                        || awaited.contains(&effect)
                        || history
                            .last_seq_by_effect
                            .get(row.name)
                            .is_some_and(|&seq| seq > position.seq)
                        || may_undo_source(effect)
                }
                // A child that was cancelled leaves no entry.
                EffectKind::Child => true,
            }
    };
    let repeated = table.effects.iter().enumerate().filter(may_repeat);
    Ok(repeated.map(|(_, row)| row.name.into()).collect())
}

struct HistoryScan {
    /// The first entry that was not pruned.
    first_seq: u64,
    last_seq_by_effect: BTreeMap<Name, u64>,
}

async fn scan_history(
    reader: &RunReader,
    run: &LoadedRun,
    mut next_seq: u64,
) -> Result<HistoryScan, Error> {
    let mut scan = HistoryScan {
        first_seq: u64::MAX,
        last_seq_by_effect: BTreeMap::new(),
    };
    loop {
        let page = reader
            .read_history(run, next_seq, Direction::Forward, HISTORY_PAGE_SIZE)
            .await?;
        if page.is_empty() {
            return Ok(scan);
        }
        for (seq, record) in page {
            (scan.first_seq, next_seq) = (scan.first_seq.min(seq), seq + 1);
            if let StoredEntry::Attempt { effect_name, .. }
            | StoredEntry::Step(StepRecord {
                input: StoredInput::Outcome { effect_name, .. },
                ..
            }) = record.entry
            {
                scan.last_seq_by_effect.insert(effect_name, seq);
            }
        }
    }
}

//! Starts and events that commit in the application's own PostgreSQL transaction.

use std::fmt;
use std::sync::{Arc, mpsc};

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::engine::Engine;
use super::send::{Address, Dispatch, encode_event};
use super::start::{encode_json_start, encode_start};
use crate::data::DataError;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::format::encoding::pack;
use crate::engine::format::history::StoredEvent;
use crate::engine::format::ids::{
    format_start_key, generate_dedup_key, parse_new_run_id, validate_name,
};
use crate::engine::format::messages::{DedupOutcome, DedupRecord, EventMessage, RunMessage};
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::environment::PreparedRequest;
use crate::engine::transaction::command::{Command, EventRequest, StartRequest};
use crate::engine::transaction::id_reuse::IdReuse;
use crate::engine::transaction::input::{
    Isolation, PrefetchedRows, RunState, TransactionContext, TransactionInput,
};
use crate::engine::transaction::process;
use crate::engine::transaction::start_options::StartOptions;
use crate::machine::{EventOf, StartState, Stored};
use crate::store::{Change, Name, OutgoingMessage, RunCommand, RunId, Statement};

/// A start or an event as one SQL statement, for a transaction on any PostgreSQL driver.
///
/// It takes effect when that transaction commits, and fails the commit if it cannot. Until then it
/// locks nothing. Committing it again changes nothing.
///
/// ```no_run
/// # use staterail::{Engine, States, workflow};
/// # #[derive(States, Clone, serde::Serialize, serde::Deserialize)]
/// # enum Order { #[state(initial)] Placed, #[state(done)] Paid }
/// # #[workflow(name = "order")]
/// # impl Order { #[on] fn pay(_: order::Placed) -> order::Paid { order::Paid } }
/// # async fn place(engine: Engine, mut client: tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let command = engine.prepare_start::<Order>("order-7", (), order::Placed)?;
/// let transaction = client.transaction().await?;
/// transaction.execute("INSERT INTO orders (id) VALUES (7)", &[]).await?;
/// transaction.execute(command.sql(), &[&command.payload()]).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a command takes effect only when its SQL is executed and committed"]
#[doc(alias = "outbox")]
pub struct PreparedCommand {
    statement: Statement,
    run_id: RunId,
    dedup_key: String,
}

impl PreparedCommand {
    /// The statement. Its only parameter is the [`payload`](Self::payload).
    #[must_use]
    pub fn sql(&self) -> &'static str {
        self.statement.sql
    }

    /// The value of `$1`, a `bytea`.
    #[must_use]
    pub fn payload(&self) -> &[u8] {
        &self.statement.payload
    }

    /// The deduplication key. After the commit, [`Engine::answer`] gives the result under it.
    #[must_use]
    pub fn key(&self) -> &str {
        &self.dedup_key
    }

    /// The ID of the run that it starts, or sends to.
    #[must_use]
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    fn new(
        context: &EngineContext,
        request: PreparedRequest,
        (run_id, workflow): (RunId, Name),
        (dedup_key, record): (String, DedupRecord),
        change: Change,
    ) -> Result<Self, Error> {
        let command = RunCommand {
            run_id,
            workflow,
            dedup_key,
            dedup_record: pack(&record),
            dedup_prefix: record.pack_request_prefix(),
            change,
        };
        let statement = (context.environment).encode_command(&*context.store, &command, request)?;
        let reason = "is not PostgreSQL, so a command cannot join the application's transaction";
        Ok(Self {
            statement: statement.ok_or_else(|| Error::invalid("the store", reason))?,
            run_id: command.run_id,
            dedup_key: command.dedup_key,
        })
    }

    /// Computes the run's first transaction, as a process that is no worker would.
    fn for_start(
        context: &EngineContext,
        run_id: RunId,
        mut request: StartRequest,
    ) -> Result<Self, Error> {
        if request.options.id_reuse != IdReuse::Never {
            let reason = "is not supported in the application's own transaction";
            return Err(Error::invalid("the option `id_reuse`", reason));
        }
        let workflow = request.definition.version.workflow.clone();
        let request_digest = request.input.digest.stored();
        // The start stores this key, by which the database recognizes a repeat.
        let key = &mut request.options.dedup_key;
        let key = key.get_or_insert_with(|| format!("{request_digest:016x}"));
        validate_name("the deduplication key", key)?;
        let dedup_key = format_start_key(key);
        let prepared = PreparedRequest::Start(request.clone());
        let (reply_sender, reply) = mpsc::channel();
        let mut commands = [Command::new(request, move |result| {
            _ = reply_sender.send(result)
        })];
        let transaction_context = TransactionContext {
            worker: None,
            ..context.to_transaction_context()
        };
        let input = TransactionInput {
            run_id: &run_id,
            run: RunState::Missing,
            rows: &PrefetchedRows::default(),
            completions: &[],
            commands: &mut commands,
            is_running_locally: &|_| false,
            acquire_permit: &mut |_, _| false,
            reservation_nonce: None,
            isolation: Isolation::None,
        };
        let output = catch_user_panic(|| Ok(process(transaction_context, input)))?;
        commands.into_iter().for_each(Command::send_reply);
        let step = reply.try_recv().unwrap_or(Err(Error::Closed))?;
        let change = output.change.map_or_default(Arc::unwrap_or_clone);
        // A new run holds nothing, so no reference from outside can be its own.
        if !change.list_unverified_ids().is_empty() {
            return Err(DataError::ForeignReference.into());
        }
        let record = DedupRecord {
            request_digest,
            outcome: step.to_dedup_outcome(),
        };
        Self::new(
            context,
            prepared,
            (run_id, workflow),
            (dedup_key, record),
            change,
        )
    }

    fn for_event(
        context: &EngineContext,
        run_id: RunId,
        request: EventRequest,
    ) -> Result<Self, Error> {
        if request.start.is_some() {
            let reason = "cannot be prepared: execute a prepared start and then a prepared event";
            return Err(Error::invalid("`start_or_send`", reason));
        }
        let dedup_key = request.sender.dedup_key.clone();
        let dedup_key = dedup_key.unwrap_or_else(|| generate_dedup_key(request.sender.nonce));
        let prepared = PreparedRequest::Event(request.clone());
        let EventRequest { sender, input, .. } = request;
        let record = DedupRecord {
            request_digest: input.digest.stored(),
            outcome: DedupOutcome::Held,
        };
        let message = RunMessage::Event(Box::new(EventMessage {
            event: StoredEvent {
                name: request.name,
                value: input.payload.bytes,
                sender,
            },
            version: request.version.numbers(),
            dedup_key: dedup_key.clone(),
            request_digest: record.request_digest,
            sent_at: context.store.now(),
            token: request.token,
            seen_seq: request.seen_seq,
            attachments: input.payload.attachments,
        }));
        let change = Change {
            messages: vec![OutgoingMessage {
                receiver_id: run_id.clone(),
                bytes: pack(&message),
                reaches_ended_run: false,
            }],
            ..Change::default()
        };
        let target = (run_id, request.version.workflow);
        Self::new(context, prepared, target, (dedup_key, record), change)
    }
}

/// As `{"sql": .., "payload": .., "key": ..}`, with the payload in hexadecimal digits.
impl Serialize for PreparedCommand {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let payload = hex::encode(self.payload());
        serializer.collect_map([
            ("sql", self.sql()),
            ("payload", &payload),
            ("key", self.key()),
        ])
    }
}

/// Leaves out the payload.
impl fmt::Debug for PreparedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedCommand")
            .field("run", &self.run_id)
            .field("key", &self.dedup_key)
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Like [`start`](Self::start), as a statement for the application's own transaction.
    ///
    /// The run exists once that transaction commits. The commit fails if the ID is in use, unless
    /// an equal prepared start created that run.
    ///
    /// # Errors
    /// If the store is not PostgreSQL, `W` is not registered, or the first step fails.
    pub fn prepare_start<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
    ) -> Result<PreparedCommand, Error> {
        self.prepare_start_with::<W>(id, context, state, StartOptions::new())
    }

    /// Like [`prepare_start`](Self::prepare_start), with options.
    ///
    /// # Errors
    /// As for `prepare_start`.
    pub fn prepare_start_with<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
        options: StartOptions,
    ) -> Result<PreparedCommand, Error> {
        let request = encode_start::<W>(&self.context, context, state.into_start(), options)?;
        PreparedCommand::for_start(&self.context, parse_new_run_id(id.as_ref())?, request)
    }

    /// Like [`prepare_start_with`](Self::prepare_start_with), given the arguments of
    /// [`start_json`](Self::start_json).
    ///
    /// # Errors
    /// As for `prepare_start`, and if the JSON does not fit.
    pub fn prepare_start_json(
        &self,
        workflow: &str,
        id: &str,
        context: &Value,
        state: &Value,
        options: StartOptions,
    ) -> Result<PreparedCommand, Error> {
        let request = encode_json_start(&self.context, workflow, context, state, options)?;
        PreparedCommand::for_start(&self.context, parse_new_run_id(id)?, request)
    }

    /// Like [`send`](Self::send), as a statement for the application's own transaction. To set a
    /// key or a sender, use [`Dispatch::prepare`].
    ///
    /// The commit fails if the run is missing, has ended or is of another workflow. Otherwise the
    /// event is held, and a worker applies it or records its refusal.
    ///
    /// # Errors
    /// If the store is not PostgreSQL, or the event cannot be stored.
    pub fn prepare_send<W, E>(
        &self,
        to: impl Into<Address>,
        event: E,
    ) -> Result<PreparedCommand, Error>
    where
        W: Stored<Event = E>,
        E: EventOf<W>,
    {
        let request = encode_event::<W>(&self.context, &event)?;
        let (run_id, request) =
            to.into()
                .complete_request(&self.context, request, Default::default())?;
        PreparedCommand::for_event(&self.context, run_id, request)
    }
}

impl Dispatch {
    /// Does not send the event, and returns it as [`Engine::prepare_send`] does.
    ///
    /// # Errors
    /// As for `prepare_send`.
    pub async fn prepare(self) -> Result<PreparedCommand, Error> {
        let (context, run_id, request) = self.into_request().await?;
        PreparedCommand::for_event(&context, run_id, request)
    }
}

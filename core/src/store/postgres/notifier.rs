//! Notifications between processes, by `LISTEN` and `NOTIFY`.
//!
//! `NOTIFY` holds a server-wide lock until its transaction is flushed, which would defeat group
//! commit. So it follows the commit, in a transaction that has nothing to flush, and only if
//! another process listens. Each listener holds a shared advisory lock, by which others can tell.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::args::Args;
use super::client::Client;
use super::connection::{Connection, Connector, NotificationReceiver};
use super::pool::Workload;
use crate::lock::lock;
use crate::store::{
    Notification, NotificationQueue, StoreError, StoreResult, Subscribers, decode_message,
    encode_messages,
};

/// How long a probe or a statement may take before the connection counts as unusable.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the listener checks its connection, and whether other processes listen.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The bounds of the delay before listening again. A probe that was not delivered gets the longest.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
/// How long to poll after a notification from `notify_workers`, which may cover several transactions.
const POLL_DURATION: Duration = Duration::from_secs(1);
/// A process notifies once in this interval on average, and at most `MAX_BURST_COUNT` times at once.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(2);
const MAX_BURST_COUNT: u32 = 8;

pub struct Notifier {
    client: Client,
    channel: String,
    /// The advisory lock that each listener shares.
    listener_lock_key: i64,
    /// Starts each payload of this handle, so that it can ignore its own.
    sender_prefix: String,
    pub subscribers: Subscribers,
    outbox: NotificationQueue,
    has_subscribed: AtomicBool,
    has_peers: AtomicBool,
    /// Set while a connection listens.
    session: Mutex<Option<Arc<Connection>>>,
    poll_until: Mutex<Instant>,
    subscribed: Notify,
    pool_failed: Notify,
    /// Notified when [`needs_polling`](Self::needs_polling) may have become true.
    pub poll_requested: Notify,
}

impl Notifier {
    pub async fn new(client: Client) -> StoreResult<Self> {
        // They derive from the schema's name, since a restore from a dump changes every OID.
        let sql = "SELECT 'staterail_' || to_hex(hashtextextended($1, 0)), hashtextextended($1, 1)";
        let args = Args::new([client.schema[..].into()]);
        let mut row = client.query_one(Workload::Read, sql, &args).await?;
        let sender_id = getrandom::u64().map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self {
            client,
            channel: row.read()?,
            listener_lock_key: row.read()?,
            sender_prefix: format!("{sender_id:016x}"),
            subscribers: Subscribers::default(),
            outbox: NotificationQueue::default(),
            has_subscribed: false.into(),
            has_peers: false.into(),
            session: Mutex::default(),
            poll_until: Instant::now().into(),
            subscribed: Notify::new(),
            pool_failed: Notify::new(),
            poll_requested: Notify::new(),
        })
    }

    pub fn subscribe(&self) -> Arc<NotificationQueue> {
        self.has_subscribed.store(true, SeqCst);
        self.subscribed.notify_one();
        self.poll_requested.notify_one();
        self.subscribers.subscribe()
    }

    pub fn publish(&self, notifications: &[Notification]) {
        if self.has_peers.load(SeqCst) {
            self.outbox.push(notifications);
        }
    }

    pub fn is_listening(&self) -> bool {
        lock(&self.session).is_some()
    }

    /// Whether subscribers would miss a write unless the sequence `writes` is polled.
    pub fn needs_polling(&self) -> bool {
        self.has_subscribed.load(SeqCst)
            && (!self.is_listening() || Instant::now() < *lock(&self.poll_until))
    }

    /// An expression that is true if a session other than the one that evaluates it listens.
    pub fn format_peer_check(&self) -> String {
        format!("NOT pg_try_advisory_xact_lock({})", self.listener_lock_key)
    }

    /// A new peer has missed the writes from before this process knew of it.
    pub fn set_has_peers(&self, has_peers: bool) {
        if !self.has_peers.swap(has_peers, SeqCst) && has_peers {
            self.publish(&[Notification::Unspecified]);
        }
    }

    /// Closes the listener's connection, which may occupy the last slot that the server allows.
    pub fn handle_pool_failure(&self) {
        self.pool_failed.notify_waiters();
    }

    pub async fn run_publish_loop(&self) {
        let mut next_publish_at = Instant::now();
        loop {
            let notifications = self.outbox.receive().await;
            let statements = encode_messages(&notifications).map(|it| self.format_notify(&it));
            let (script, session) = (String::from_iter(statements), lock(&self.session).clone());
            let result = match session {
                Some(session) => execute_script(&session, &script).await,
                None => self.execute_in_pool(&script).await,
            };
            if result.is_err() {
                sleep(MIN_RETRY_DELAY).await;
                self.publish(&notifications);
            }
            let now = Instant::now();
            next_publish_at = next_publish_at.max(now) + PUBLISH_INTERVAL;
            if next_publish_at > now + PUBLISH_INTERVAL * MAX_BURST_COUNT {
                sleep_until(next_publish_at - PUBLISH_INTERVAL * MAX_BURST_COUNT).await;
            }
        }
    }

    /// Listens from the first subscription on, whenever the server delivers notifications.
    pub async fn run_listen_loop(&self, connector: &Connector) {
        self.subscribed.notified().await;
        let mut retry_delay = MIN_RETRY_DELAY;
        loop {
            let result = tokio::select! {
                result = self.listen(connector) => result,
                () = self.pool_failed.notified() => Ok(()),
            };
            if lock(&self.session).take().is_some() {
                retry_delay = MIN_RETRY_DELAY;
                self.poll_requested.notify_one();
                self.subscribers.deliver(&[Notification::Unspecified]);
            }
            match result {
                Ok(()) => {}
                Err(ListenError::NotDelivered) => {
                    tracing::debug!(
                        "`LISTEN` delivers nothing, as behind a pooler; polling instead"
                    );
                    retry_delay = MAX_RETRY_DELAY;
                }
                Err(ListenError::Store(error)) => {
                    tracing::debug!(%error, "cannot listen; polling instead");
                }
            }
            sleep(retry_delay).await;
            retry_delay = MAX_RETRY_DELAY.min(retry_delay * 2);
        }
    }

    /// Returns when the server has closed the connection.
    async fn listen(&self, connector: &Connector) -> Result<(), ListenError> {
        let (session, mut receiver) = connector.connect_listener().await?;
        self.probe_delivery(&session, &mut receiver).await?;
        // The timeouts end the session of a stopped process, for which the server would keep every
        // notification. The empty message tells the other listeners of this one.
        let script = format!(
            "SET idle_session_timeout = '60s'; SET tcp_user_timeout = '60s'; UNLISTEN *;
             LISTEN {}; SELECT pg_advisory_lock_shared({}); {}",
            self.channel,
            self.listener_lock_key,
            self.format_notify(&[])
        );
        execute_script(&session, &script).await?;
        let session = Arc::new(session);
        *lock(&self.session) = Some(session.clone());
        self.subscribers.deliver(&[Notification::Unspecified]);

        let peer_query = format!("SELECT WHERE {}", self.format_peer_check());
        loop {
            let peers = with_timeout(session.query_typed(&peer_query, &[])).await?;
            self.set_has_peers(!peers.is_empty());
            let receive = async {
                while let Some(notification) = receiver.recv().await {
                    self.handle_payload(notification.payload());
                }
            };
            if timeout(HEARTBEAT_INTERVAL, receive).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Succeeds if `session` receives, while it is idle, what another connection sends.
    ///
    /// A pooler in transaction mode accepts `LISTEN`, and then lends that server connection to
    /// other clients. So the probe has a channel of its own, and the sender, which is likely to get
    /// the same server connection, unsubscribes from it.
    async fn probe_delivery(
        &self,
        session: &Connection,
        receiver: &mut NotificationReceiver,
    ) -> Result<(), ListenError> {
        let channel = format!("staterail_probe_{}", self.sender_prefix);
        execute_script(session, &format!("LISTEN {channel}")).await?;
        self.execute_in_pool(&format!("NOTIFY {channel}; UNLISTEN {channel}"))
            .await?;
        let receive_probe = async {
            while receiver.recv().await?.channel() != channel {}
            Some(())
        };
        let result = timeout(RESPONSE_TIMEOUT, receive_probe).await;
        let received = result.map_err(|_| ListenError::NotDelivered)?;
        Ok(received.ok_or_else(|| StoreError::Unavailable("the connection was closed".into()))?)
    }

    fn handle_payload(&self, payload: &str) {
        if payload.starts_with(&self.sender_prefix) {
            return;
        }
        match payload.split_once(' ') {
            Some((_, "")) => self.set_has_peers(true),
            Some((_, message)) => {
                let message = BASE64_STANDARD.decode(message).unwrap_or_default();
                self.subscribers.deliver(&decode_message(&message));
            }
            None => {
                *lock(&self.poll_until) = Instant::now() + POLL_DURATION;
                self.poll_requested.notify_one();
                self.subscribers.deliver(&[Notification::AnyDue]);
            }
        }
    }

    fn format_notify(&self, message: &[u8]) -> String {
        let message = BASE64_STANDARD.encode(message);
        format!(
            "NOTIFY {}, '{} {message}';",
            self.channel, self.sender_prefix
        )
    }

    async fn execute_in_pool(&self, script: &str) -> StoreResult<()> {
        let connection = self.client.pool.acquire(Workload::Read).await?;
        let result = execute_script(&connection.client, script).await;
        if result.is_err() {
            connection.close();
        }
        result
    }
}

enum ListenError {
    NotDelivered,
    Store(StoreError),
}

impl From<StoreError> for ListenError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

async fn execute_script(connection: &Connection, script: &str) -> StoreResult<()> {
    with_timeout(connection.batch_execute(script)).await
}

async fn with_timeout<T>(
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> StoreResult<T> {
    let response = timeout(RESPONSE_TIMEOUT, request).await.map_err(|_| {
        StoreError::Unavailable(format!(
            "PostgreSQL did not respond within {RESPONSE_TIMEOUT:?}"
        ))
    });
    Ok(response??)
}

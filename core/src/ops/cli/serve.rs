//! The commands that run until they get a signal: `worker` and `serve`.

use std::io;
use std::time::Duration;

use serde_json::json;
use tokio::signal;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::error::{CommandError, CommandResult, Exit};
use super::format::NO_WORKER;
use super::input::parse_duration;
use super::output::Output;
use super::session::Session;
use super::terminal::Terminal;
use crate::engine::text::format_count;

/// Run effects and timers, until Ctrl-C or SIGTERM
///
/// It then starts nothing new, and waits for the attempts under way. A second signal stops it at once.
#[derive(clap::Args)]
pub(super) struct Worker {
    /// A name for this worker
    #[arg(long)]
    name: Option<String>,
    /// The most runs with attempts under way at once
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// How long to wait for attempts when stopping, such as 25s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Log each step and attempt, without its data
    #[arg(long)]
    verbose: bool,
}

impl Worker {
    pub async fn run(self, Session { mut builder }: Session, terminal: Terminal) -> CommandResult {
        log_to_stderr(if self.verbose {
            Level::DEBUG
        } else {
            Level::INFO
        });
        if let Some(name) = self.name {
            builder = builder.name(name);
        }
        if let Some(runs) = self.concurrency {
            builder = builder.concurrency(runs);
        }
        if let Some(grace) = self.grace {
            builder = builder.shutdown_grace(grace);
        }
        let mut shutdown = ShutdownSignal::listen()?;
        let engine = tokio::select! {
            biased;
            engine = builder.open() => engine?,
            () = shutdown.wait() => return Ok(Exit::Interrupted),
        };
        let versions = engine.worker_versions();
        if versions.is_empty() {
            let message = "this program runs the effects of no workflow";
            return Err(
                CommandError::new(Exit::BadInput, message).hint("its setup must `register` one")
            );
        }
        // Neither a closed pipe nor a failed count may stop a worker that has begun.
        _ = terminal.report(&json!({"working": versions}), || {
            let versions: Vec<_> = versions.iter().map(ToString::to_string).collect();
            Output::from_line(format!("Working on {}", versions.join(", ")))
        });
        for count in engine.unserved().await.unwrap_or_default() {
            let (runs, status) = (format_count(count.runs, "run"), count.status);
            terminal.print_note(format!(
                "{NO_WORKER}: {runs} of {}, {status}",
                count.version
            ));
        }

        shutdown.wait().await;
        terminal.print_note(
            "Stopping once the attempts under way have ended. Ctrl-C again stops at once.",
        );
        tokio::select! {
        stopped = engine.shutdown() => stopped?,
        () = shutdown.wait() => {
            let message = "stopped at once: the attempts under way count as crashed";
            return Err(CommandError::new(Exit::Interrupted, message)); } }
        terminal.print_note("Stopped.");
        Ok(Exit::Done)
    }
}

/// Serve the web inspector, until Ctrl-C or SIGTERM
///
/// The access token is STATERAIL_WEB_TOKEN, or else a random one that is printed in a link.
#[cfg(feature = "web")]
#[derive(clap::Args)]
pub(super) struct Serve {
    /// The address to listen on. Anywhere but on loopback, put TLS in front
    #[arg(long, value_name = "ADDRESS", default_value_t = crate::ops::web::DEFAULT_ADDRESS)]
    listen: std::net::SocketAddr,
    /// A host name to answer under, besides localhost and IP addresses
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Show no forms, and refuse every write
    #[arg(long)]
    read_only: bool,
    /// Show costs at these prices per million tokens: JSON or @FILE, as {"MODEL": {"input": 2, "output": 10}}
    #[cfg(feature = "llm")]
    #[arg(long, value_name = "JSON")]
    prices: Option<String>,
}

#[cfg(feature = "web")]
impl Serve {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        use crate::ops::web::Inspector;

        log_to_stderr(Level::INFO);
        let mut shutdown = ShutdownSignal::listen()?;
        let mut inspector = if self.read_only {
            Inspector::new(session.open_reader().await?)?.read_only()
        } else {
            Inspector::new(session.open_writer().await?)?
        };
        #[cfg(feature = "llm")]
        if let Some(argument) = &self.prices {
            let json = super::input::read_payload("the prices", Some(argument))?;
            inspector = inspector.prices(serde_json::from_value(json).map_err(|error| {
                CommandError::new(Exit::BadInput, format!("invalid --prices: {error}"))
            })?);
        }
        let configured_token = std::env::var_os("STATERAIL_WEB_TOKEN");
        if let Some(token) = &configured_token {
            inspector = inspector.token(&token.to_string_lossy())?;
        }
        let inspector =
            (self.allow_host.iter()).fold(inspector, |inspector, name| inspector.allow_host(name));
        let server = inspector.bind(self.listen).await?;
        // A token that outlasts the process is kept out of its logs.
        let url = match configured_token {
            Some(_) => format!("http://{}/", server.address()),
            None => server.url(),
        };
        terminal.report(&json!({"url": url}), || {
            Output::from_line(format!("The inspector is at {url}"))
        })?;
        // An open page never hangs up, so nothing is waited for. A write is whole or not at all.
        tokio::select! {
            served = server.run(std::future::pending()) => served?,
            () = shutdown.wait() => {}
        }
        Ok(Exit::Done)
    }
}

/// Does nothing if the program has a subscriber of its own.
fn log_to_stderr(level: Level) {
    // Other crates' debug logs may hold payloads.
    let levels = Targets::new()
        .with_default(Level::INFO)
        .with_target("staterail", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(levels),
    );
}

/// The signals that ask a process to stop. From `listen` on, none is missed.
struct ShutdownSignal {
    #[cfg(unix)]
    signals: (signal::unix::Signal, signal::unix::Signal),
    #[cfg(windows)]
    signals: (signal::windows::CtrlC, signal::windows::CtrlBreak),
}

impl ShutdownSignal {
    fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        let signals = {
            use signal::unix::{SignalKind, signal};
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        #[cfg(windows)]
        let signals = (signal::windows::ctrl_c()?, signal::windows::ctrl_break()?);
        Ok(Self { signals })
    }

    async fn wait(&mut self) {
        tokio::select! {
            _ = self.signals.0.recv() => {}
            _ = self.signals.1.recv() => {}
        }
    }
}

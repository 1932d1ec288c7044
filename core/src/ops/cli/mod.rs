//! The command line, for a user's own binary.
//!
//! [`main`] is a whole program. [`Cli`] goes into a parser of your own, beside your flags. The
//! manual's page on operating describes the commands.

// A command is a struct of arguments with a `run`. It reaches the store through `session`, and
// prints through `terminal`, which accepts only the escaped text of `output`.
mod admin;
mod error;
mod format;
mod history;
mod history_file;
mod input;
mod list;
mod maintenance;
mod output;
mod queues;
#[cfg(feature = "schedules")]
mod schedule;
mod search;
mod send;
mod serve;
mod session;
mod show;
mod stream;
mod terminal;

use std::fmt;
use std::pin::Pin;
use std::process::ExitCode;

use clap::Parser;

use self::error::{CommandError, CommandResult, Exit};
use self::session::Session;
use self::terminal::Terminal;
use crate::engine::{Builder, Engine};

const EXIT_CODES: &str = "\
Exit codes: 0 done, 1 the answer is no, 2 bad input, 3 not found, 4 refused, 5 could not be done";

/// Reads the process's arguments and runs the command that they name.
///
/// `setup` registers the workflows, and sets whatever else the engine needs.
///
/// ```no_run
/// # use serde::{Deserialize, Serialize};
/// # #[derive(staterail::States, Clone, Serialize, Deserialize)]
/// # enum Leave { #[state(initial)] Asked, #[state(done)] Granted }
/// # use leave::*;
/// # #[staterail::workflow(name = "leave")]
/// # impl Leave { #[on] fn grant(_: Asked) -> Granted { Granted } }
/// #[tokio::main]
/// async fn main() -> std::process::ExitCode {
///     staterail::ops::cli::main(|engine| engine.register::<Leave>(())).await
/// }
/// ```
pub async fn main(setup: impl FnOnce(Builder) -> Builder) -> ExitCode {
    /// Runs and operates this program's workflows.
    #[derive(Parser)]
    #[command(arg_required_else_help = true)]
    struct Program {
        #[command(flatten)]
        cli: Cli,
    }
    Program::parse().cli.run(setup).await
}

/// All the commands, and the options `--store` and `--json`, to flatten into a [`clap`] parser.
///
/// ```no_run
/// # use serde::{Deserialize, Serialize};
/// # #[derive(staterail::States, Clone, Serialize, Deserialize)]
/// # enum Leave { #[state(initial)] Asked, #[state(done)] Granted }
/// # use leave::*;
/// # #[staterail::workflow(name = "leave", services = String)]
/// # impl Leave { #[on] fn grant(_: Asked) -> Granted { Granted } }
/// use clap::Parser;
///
/// #[derive(Parser)]
/// struct Args {
///     #[arg(long, global = true, default_value = "eu")]
///     region: String,
///     #[command(flatten)]
///     cli: staterail::ops::cli::Cli,
/// }
///
/// #[tokio::main]
/// async fn main() -> std::process::ExitCode {
///     let Args { region, cli } = Args::parse();
///     cli.run(|engine| engine.register::<Leave>(region)).await
/// }
/// ```
#[derive(clap::Args)]
#[command(about = None, long_about = None, after_help = EXIT_CODES)]
// A group is named after its struct, and the user's may be called `Cli` too.
#[group(skip)]
#[must_use = "call `run` to execute the command"]
pub struct Cli {
    /// Where the runs are: a SQLite or PostgreSQL URL
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "STATERAIL_STORE",
        hide_env_values = true,
        default_value = "sqlite://runs.db",
        help_heading = "Common options"
    )]
    store: String,

    /// Print JSON, one value to a line
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Worker(serve::Worker),
    Start(send::Start),
    Send(send::Send),
    List(Box<list::List>),
    Show(show::Show),
    Queues(queues::Queues),
    History(history::History),
    Watch(history::Watch),
    Stream(stream::Stream),
    Resolve(admin::Resolve),
    Retry(admin::Retry),
    Terminate(admin::Terminate),
    Fork(admin::Fork),
    #[cfg(feature = "schedules")]
    Schedule(schedule::Schedule),
    Replay(history_file::Replay),
    Export(history_file::Export),
    Check(maintenance::Check),
    Migrate(maintenance::Migrate),
    Backfill(search::Backfill),
    Prune(maintenance::Prune),
    Delete(search::Delete),
    Erase(admin::Erase),
    RotateSecrets(maintenance::RotateSecrets),
    #[cfg(all(feature = "sqlite", feature = "postgres"))]
    Copy(maintenance::Copy),
    Graph(show::Graph),
    #[cfg(feature = "web")]
    Serve(serve::Serve),
}

impl Cli {
    /// Whether a command was given. Without one, a program may do something of its own.
    #[must_use]
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// Whether the command is `worker`. No other needs a workflow's services, so
    /// [`register_remote`](Builder::register_remote) will do for them.
    #[must_use]
    pub fn runs_effects(&self) -> bool {
        matches!(self.command, Some(Command::Worker(_)))
    }

    /// The store's URL, which may hold a password.
    #[must_use]
    pub fn store(&self) -> &str {
        &self.store
    }

    /// Runs the command, prints its result or its error, and returns the exit code.
    ///
    /// `setup` registers the workflows, and sets whatever else the engine needs.
    pub async fn run(self, setup: impl FnOnce(Builder) -> Builder) -> ExitCode {
        let builder = setup(Engine::builder(&self.store));
        self.run_boxed(builder).await
    }

    /// Returns `dyn`, so that the commands are compiled in this crate and not in each user's program.
    fn run_boxed(self, builder: Builder) -> Pin<Box<dyn Future<Output = ExitCode> + Send>> {
        Box::pin(async {
            let terminal = Terminal { json: self.json };
            let exit = match Box::pin(self.dispatch(Session { builder }, terminal)).await {
                Ok(exit) => exit,
                Err(error) => terminal.print_error(&error),
            };
            ExitCode::from(exit as u8)
        })
    }

    async fn dispatch(self, session: Session, terminal: Terminal) -> CommandResult {
        let build_error =
            || CommandError::new(Exit::BadInput, "no command was given").hint("see --help");
        match self.command.ok_or_else(build_error)? {
            Command::Worker(command) => command.run(session, terminal).await,
            Command::Start(command) => command.run(session, terminal).await,
            Command::Send(command) => command.run(session, terminal).await,
            Command::List(command) => command.run(session, terminal).await,
            Command::Show(command) => command.run(session, terminal).await,
            Command::Queues(command) => command.run(session, terminal).await,
            Command::History(command) => command.run(session, terminal).await,
            Command::Watch(command) => command.run(session, terminal).await,
            Command::Stream(command) => command.run(session, terminal).await,
            Command::Resolve(command) => command.run(session, terminal).await,
            Command::Retry(command) => command.run(session, terminal).await,
            Command::Terminate(command) => command.run(session, terminal).await,
            Command::Fork(command) => command.run(session, terminal).await,
            #[cfg(feature = "schedules")]
            Command::Schedule(command) => command.run(session, terminal).await,
            Command::Replay(command) => command.run(session, terminal).await,
            Command::Export(command) => command.run(session, terminal).await,
            Command::Check(command) => command.run(session, terminal).await,
            Command::Migrate(command) => command.run(session, terminal).await,
            Command::Prune(command) => command.run(session, terminal).await,
            Command::Backfill(command) => command.run(session, terminal).await,
            Command::Delete(command) => command.run(session, terminal).await,
            Command::Erase(command) => command.run(session, terminal).await,
            Command::RotateSecrets(command) => command.run(session, terminal).await,
            #[cfg(all(feature = "sqlite", feature = "postgres"))]
            Command::Copy(command) => command.run(&self.store, terminal).await,
            Command::Graph(command) => command.run(session, terminal),
            #[cfg(feature = "web")]
            Command::Serve(command) => command.run(session, terminal).await,
        }
    }
}

/// The URL may hold a password, and a payload a secret, so neither is shown.
impl fmt::Debug for Cli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cli").finish_non_exhaustive()
    }
}

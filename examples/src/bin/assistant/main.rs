//! The `assistant` example's command line.

mod server;
mod terminal;
mod view;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use staterail::Engine;
use staterail::ops::cli::Cli;
use staterail_examples::assistant::fake_model::create_fake_model;
use staterail_examples::assistant::{Chat, Services, create_agent};
use staterail_examples::model::ModelArgs;

/// A chat assistant with tools. With no command, chats in the terminal.
#[derive(Parser)]
struct Args {
    /// Serve the chat page on a loopback address. Another process runs `assistant worker`
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:7246")]
    listen: Option<SocketAddr>,
    /// Where the tools keep notes.jsonl and outbox.jsonl
    #[arg(long, global = true, value_name = "PATH", default_value = ".")]
    directory: PathBuf,
    /// How long the scripted model takes for a word
    #[arg(long, global = true, value_name = "MS", default_value_t = 40)]
    word_delay: u64,
    /// How long the simulated mail server takes to confirm a mail
    #[arg(long, global = true, value_name = "MS", default_value_t = 1000)]
    mail_delay: u64,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    cli: Cli,
}

#[tokio::main]
async fn main() -> ExitCode {
    staterail_examples::exit(run(Args::parse()).await)
}

async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cli = args.cli;
    if let Some(address) = args.listen {
        anyhow::ensure!(!cli.has_command(), "--listen takes no command");
        anyhow::ensure!(
            args.model.model.is_none(),
            "pass --model to `assistant worker`: the process of --listen calls no model"
        );
        let client = Engine::builder(cli.store()).register_remote::<Chat>();
        server::serve_page(client.open().await?, address).await?;
        return Ok(ExitCode::SUCCESS);
    }
    if cli.has_command() && !cli.runs_effects() {
        return Ok(cli.run(|engine| engine.register_remote::<Chat>()).await);
    }
    let fake_model = create_fake_model(Duration::from_millis(args.word_delay));
    let services = Services {
        directory: args.directory,
        mail_delay: Duration::from_millis(args.mail_delay),
    };
    let agent = create_agent(args.model.connect(fake_model)?, services);
    if cli.has_command() {
        return Ok(cli.run(|engine| engine.register::<Chat>(agent)).await);
    }
    let engine = Engine::builder(cli.store())
        .register::<Chat>(agent)
        .open()
        .await?;
    terminal::run_chat(&engine).await?;
    engine.shutdown().await?;
    Ok(ExitCode::SUCCESS)
}

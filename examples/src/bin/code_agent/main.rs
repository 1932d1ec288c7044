//! The `code_agent` example's command line.

mod demo;

use std::env;
use std::process::ExitCode;

use clap::Parser;
use staterail::ops::cli::Cli;
use staterail_examples::code_agent::{self, CodeAgent, Services};
use staterail_examples::model::ModelArgs;

/// Makes the tests of a tiny project pass, in a scratch copy. With no command, shows a demo.
///
/// Start a run with `start ID {}`. Its copy is the directory `code-agent-ID`.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    cli: Cli,
}

#[tokio::main]
async fn main() -> ExitCode {
    staterail_examples::exit(run(Args::parse()).await)
}

async fn run(Args { model, cli }: Args) -> anyhow::Result<ExitCode> {
    if cli.has_command() && !cli.runs_effects() {
        return Ok(cli
            .run(|engine| engine.register_remote::<CodeAgent>())
            .await);
    }
    let is_scripted = model.model.is_none();
    let model = model.connect(code_agent::build_fake_model())?;
    if !cli.has_command() {
        demo::run(model, is_scripted).await?;
        return Ok(ExitCode::SUCCESS);
    }
    // Beside the default store, since a run can wait for longer than temporary files last.
    let services = Services::new(model, env::current_dir()?, "rustc".into());
    Ok(cli
        .run(|engine| engine.register::<CodeAgent>(services))
        .await)
}

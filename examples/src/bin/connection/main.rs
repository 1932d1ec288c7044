//! The `connection` example's command line.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::bail;
use clap::Parser;
use staterail_examples::connection::states::Connecting;
use staterail_examples::connection::{
    ConnectionConnectingRunEffect as Connected, ConnectionGreetingRunEffect as Greeted,
    ConnectionMachine, ConnectionQuittingRunEffect as Quit,
    ConnectionRequestingRunEffect as Answered, TcpTransport, serve_client,
};
use staterail_examples::printable;
use tokio::net::TcpListener;

/// Starts a server on loopback, and sends it lines through a typed connection.
#[derive(Parser)]
struct Args {
    /// The requests
    #[arg(default_values = ["hello", "typed states"])]
    lines: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    staterail_examples::exit(run(Args::parse()).await)
}

async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let server = tokio::spawn(async move { serve_client(&listener).await });
    run_session(address, &args.lines).await?;
    server.await??;
    Ok(ExitCode::SUCCESS)
}

/// Each call consumes a handle, and returns those of the states that it can lead to.
async fn run_session(address: SocketAddr, lines: &[String]) -> anyhow::Result<()> {
    let connecting = ConnectionMachine::<TcpTransport, _>::new(Connecting { address });
    let greeting = match connecting.run_effect(&()).await? {
        Connected::Greeting(greeting) => greeting,
        Connected::Failed(failed) => bail!(failed.into_state().reason),
    };
    let mut ready = match greeting.run_effect(&()).await? {
        Greeted::Ready(ready) => ready,
        Greeted::Failed(failed) => bail!(failed.into_state().reason),
    };
    println!("< {}", ready.reply());

    for line in lines {
        println!("> {}", printable(line));
        ready = match ready.request(line)?.run_effect(&()).await? {
            Answered::Ready(ready) => ready,
            Answered::Failed(failed) => bail!(failed.into_state().reason),
        };
        println!("< {}", printable(ready.reply()));
    }

    match ready.quit().run_effect(&()).await? {
        Quit::Closed(_) => println!("closed"),
        Quit::Failed(failed) => bail!(failed.into_state().reason),
    }
    Ok(())
}

//! A user's program with flags and a command of its own, for the tests to operate.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use serde::{Deserialize, Serialize};
use staterail::data::{Secret, SecretKey};
use staterail::engine::{Builder, Schedule};
use staterail::{Failure, Io, MigrateFrom, States, workflow};

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    note: String,
    card: Option<Secret<String>>,
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Payout {
    #[state(initial, defer(thank))]
    Review,
    Paying {
        cents: u64,
    },
    Paid {
        receipt: String,
    },
    #[state(done)]
    Closed,
    #[state(failed)]
    Dropped {
        why: String,
    },
}
use payout::*;

#[workflow(name = "payout", context = Order)]
impl Payout {
    #[index]
    fn note(ctx: &Order) -> &str {
        &ctx.note
    }

    #[guard]
    fn affordable(cents: &u64, ctx: &Order) -> Result<(), String> {
        if *cents < 1000 {
            Ok(())
        } else {
            Err(format!("too much for {}", ctx.note))
        }
    }

    #[on(guard = affordable)]
    fn approve(_: Review, cents: u64) -> Paying {
        // Stands for a change of code that a replay should notice.
        let fee = u64::from(Path::new("fee").exists());
        Paying { cents: cents + fee }
    }

    #[after("72h")]
    fn expire(_: Review) -> Dropped {
        Dropped {
            why: "expired".into(),
        }
    }

    /// Writes its key to `ledger`, and returns once there is no file `hold`.
    #[effect(timeout = "10m")]
    async fn pay(_: &Paying, order: &Order, io: Io) -> Result<String, String> {
        let ledger = OpenOptions::new().create(true).append(true).open("ledger");
        let line = format!("{}\n", io.key());
        ledger
            .and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(|e| e.to_string())?;
        io.emit(&order.note);
        while Path::new("hold").exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(order.note.clone())
    }

    #[on(pay.ok)]
    fn paid(_: Paying, receipt: String) -> Paid {
        Paid { receipt }
    }

    #[on(pay.err)]
    fn declined(_: Paying, failure: Failure<String>) -> Dropped {
        Dropped {
            why: failure.to_string(),
        }
    }

    #[on]
    fn thank(_: Paid) -> Closed {
        Closed
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Simpler {
    #[state(initial)]
    Asked,
    #[state(done)]
    Granted,
}

#[workflow(name = "payout", graph = 2, context = Order)]
impl Simpler {
    #[on]
    fn grant(_: simpler::Asked) -> simpler::Granted {
        simpler::Granted
    }
}

impl MigrateFrom<Payout> for Simpler {
    const RENAMED: &[(&str, &str)] = &[("Review", "Asked")];
    const DROPPED: &[&str] = &["expire"];

    fn migrate(state: Payout, order: Order) -> Result<(Self, Order), String> {
        match state {
            Payout::Review => Ok((Self::Asked, order)),
            _ => Err(format!("{} is past its review", order.note)),
        }
    }
}

/// Pays people.
// It has the name of staterail's own struct, as users' often will.
#[derive(Parser)]
struct Cli {
    /// Which workflows this build has
    #[arg(long, global = true, value_enum, default_value_t = Release::Old)]
    release: Release,
    /// Stands for the key for secrets. The key before it still opens them
    #[arg(long, global = true, default_value_t = 1)]
    key_number: u8,
    /// Declares the schedule `bonus` with this expression
    #[arg(long, global = true)]
    cron: Option<String>,
    #[command(subcommand)]
    own: Option<Own>,
    #[command(flatten)]
    cli: staterail::ops::cli::Cli,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Release {
    Old,
    Both,
    New,
}

#[derive(clap::Subcommand)]
enum Own {
    /// Greet
    Hello,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli {
        release,
        key_number,
        cron,
        own,
        cli,
    } = Cli::parse();
    if !cli.has_command() {
        println!("{}", if own.is_some() { "hello" } else { "no command" });
        return ExitCode::SUCCESS;
    }
    let setup = |engine: Builder| {
        let schedule = cron.map(|expression| {
            let schedule = Schedule::cron("bonus", &expression, "Europe/Berlin").unwrap();
            let note = String::from("bonus");
            schedule.start::<Payout>(move |_| {
                (
                    Order {
                        note: note.clone(),
                        card: None,
                    },
                    Review,
                )
            })
        });
        let engine = (schedule.into_iter().fold(engine, Builder::schedule))
            .secret_key(SecretKey::from([key_number; 32]))
            .old_secret_key(SecretKey::from([key_number - 1; 32]));
        match release {
            Release::Old => engine.register::<Payout>(()),
            Release::Both => engine
                .register::<Simpler>(())
                .migration::<Payout, Simpler>(),
            Release::New => engine.register::<Simpler>(()),
        }
    };
    cli.run(setup).await
}

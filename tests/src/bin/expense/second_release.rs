//! Takes over the store at the given URL, with its runs `pinned` or `migrated`, and approves each
//! token on standard input.

mod bank;
mod v1;
mod v2;

use staterail::engine::Migrate;
use staterail::{Engine, Error, MigrateFrom, Token};

use self::bank::Bank;
use self::v1::Expense as Old;
use self::v2::{Expense, ExpenseEvent};

impl MigrateFrom<Old> for Expense {
    fn migrate(state: Old, (): ()) -> Result<(Self, ()), String> {
        let state = match state {
            Old::Scoring { euros } => Self::Scoring { cents: euros * 100 },
            Old::Review { euros } => Self::Review { cents: euros * 100 },
            Old::Snoozed { euros } => Self::Snoozed { cents: euros * 100 },
            Old::Paying { euros } => Self::Paying { cents: euros * 100 },
            Old::Mailing { euros } => Self::Mailing { cents: euros * 100 },
            Old::Paid { euros } => Self::Paid { cents: euros * 100 },
            Old::Rejected => Self::Rejected,
        };
        Ok((state, ()))
    }
}

#[tokio::main(flavor = "multi_thread", worker_threads = 1)]
async fn main() -> Result<(), Error> {
    let arguments: Vec<_> = std::env::args().collect();
    let builder = Engine::builder(&arguments[1]).register::<Expense>(Bank { hangs: false });
    let engine = if arguments[2] == "pinned" {
        builder
            .register::<Old>(Bank { hangs: false })
            .open()
            .await?
    } else {
        let engine = builder.migration::<Old, Expense>().open().await?;
        let report = engine.migrate(&Migrate::default(), |_, _| {}).await?;
        assert!(report.is_complete(), "{report}");
        engine
    };
    println!("ready");
    for line in std::io::stdin().lines() {
        let token: Token = line.expect("a line").parse()?;
        engine.send(token, ExpenseEvent::Approve).await?;
    }
    engine.shutdown().await
}

//! The outside world of both releases, which reports each call on standard output.

use staterail::Io;

pub struct Bank {
    /// Whether an effect hangs in the run that is named after it.
    pub hangs: bool,
}

impl Bank {
    pub async fn call(io: Io<Self>, effect: &str) -> Result<(), String> {
        println!("call {} {effect} {}", io.run_id(), io.key());
        if io.hangs && io.run_id() == effect {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

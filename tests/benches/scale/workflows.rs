//! The workflows that are measured.

use serde::{Deserialize, Serialize};
use staterail::data::{Log, Secret};
use staterail::engine::Builder;
use staterail::{Child, Engine, MigrateFrom, States, workflow};

/// Registers all of them but [`next`].
pub fn create_builder(url: &str) -> Builder {
    Engine::builder(url)
        .register::<Journal>(())
        .register::<Offer>(())
        .register::<Timer>(())
        .register::<Batch>(())
        .register::<Task>(())
}

staterail_tests::define_steps_workflow!(standard);
pub use self::standard::Steps;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JournalData {
    pub counter: u64,
    pub lines: Vec<String>,
    pub log: Log<String>,
    pub secrets: Log<Secret<String>>,
}

/// Accepts any number of events.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Journal {
    #[state(initial)]
    Open,
    #[state(done)]
    Closed,
}

#[workflow(name = "journal", context = JournalData)]
impl Journal {
    #[on]
    fn increment(_: journal::Open, data: &mut JournalData) -> journal::Open {
        data.counter += 1;
        journal::Open
    }
    #[on]
    fn append(_: &mut journal::Open, data: &mut JournalData, text: String) {
        data.log.push(&text);
    }
    #[on]
    fn append_secret(_: &mut journal::Open, data: &mut JournalData, secret: Secret<String>) {
        data.secrets.push(&secret);
    }
    #[on]
    fn close(_: journal::Open) -> journal::Closed {
        journal::Closed
    }
}

/// Waits for longer than any benchmark.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Offer {
    #[state(initial)]
    Pending,
    #[state(failed)]
    Expired,
}

#[workflow(name = "offer")]
impl Offer {
    #[after("72h")]
    fn expire(_: offer::Pending) -> offer::Expired {
        offer::Expired
    }
}

/// The next version of [`Offer`].
pub mod next {
    use serde::{Deserialize, Serialize};
    use staterail::{States, workflow};

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Revised {
        #[state(initial)]
        Pending { reminders: u32 },
        #[state(failed)]
        Expired,
    }

    #[workflow(name = "offer", schema = 2)]
    impl Revised {
        #[after("72h")]
        fn expire(_: revised::Pending) -> revised::Expired {
            revised::Expired
        }
    }
}

impl MigrateFrom<Offer> for next::Revised {
    fn migrate(state: Offer, (): ()) -> Result<(Self, ()), String> {
        let state = match state {
            Offer::Pending => Self::Pending { reminders: 0 },
            Offer::Expired => Self::Expired,
        };
        Ok((state, ()))
    }
}

/// Is due at the first poll.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Timer {
    #[state(initial)]
    Set,
    #[state(done)]
    Fired,
}

#[workflow(name = "timer")]
impl Timer {
    #[after("1ms")]
    fn fire(_: timer::Set) -> timer::Fired {
        timer::Fired
    }
}

/// Has an effect or a child for each line of its context, so its snapshot grows with them.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Batch {
    #[state(initial)]
    Ready,
    Doubling,
    Delegating,
    #[state(done)]
    Complete {
        result_count: u64,
    },
    #[state(failed)]
    Failed,
}
use self::batch::{Complete, Delegating, Doubling, Failed, Ready};

#[workflow(name = "batch", context = Vec<String>)]
impl Batch {
    #[on]
    fn fan_out(_: Ready) -> Doubling {
        Doubling
    }
    fn list_numbers(_: &Doubling, lines: &Vec<String>) -> Vec<u32> {
        (0..lines.len() as u32).collect()
    }
    #[effect(each = list_numbers, harmless)]
    async fn double(_: &Doubling, number: u32) -> u32 {
        number * 2
    }
    #[on(double.ok)]
    fn finish_fan_out(_: Doubling, results: Vec<u32>) -> Complete {
        Complete {
            result_count: results.len() as u64,
        }
    }
    #[on(double.err)]
    fn fail_fan_out(_: Doubling) -> Failed {
        Failed
    }

    #[on]
    fn delegate(_: Ready) -> Delegating {
        Delegating
    }
    fn list_tasks(_: &Delegating, lines: &Vec<String>) -> Vec<u32> {
        (0..lines.len() as u32).collect()
    }
    #[child(each = list_tasks)]
    fn run_task(_: &Delegating, number: u32) -> Child<Task> {
        Child::new(number, task::Running)
    }
    #[on(run_task.ok)]
    fn finish_children(_: Delegating, results: Vec<Task>) -> Complete {
        Complete {
            result_count: results.len() as u64,
        }
    }
    #[on(run_task.err)]
    fn fail_children(_: Delegating) -> Failed {
        Failed
    }
}

/// One effect.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Task {
    #[state(initial)]
    Running,
    #[state(done)]
    Succeeded,
    #[state(failed)]
    Failed,
}

#[workflow(name = "task", context = u32)]
impl Task {
    #[effect(harmless)]
    async fn execute(_: &task::Running) {}
    #[on(execute.ok)]
    fn succeed(_: task::Running) -> task::Succeeded {
        task::Succeeded
    }
    #[on(execute.err)]
    fn fail(_: task::Running) -> task::Failed {
        task::Failed
    }
}

/// Waits for a person's decision. Its context is its customer's ID.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Claim {
    #[state(initial)]
    Review,
    #[state(done)]
    Approved,
}

#[workflow(name = "claim", context = u64)]
impl Claim {
    #[index]
    fn customer_id(ctx: &u64) -> u64 {
        *ctx
    }
    #[on(by = human)]
    fn approve(_: claim::Review) -> claim::Approved {
        claim::Approved
    }
}

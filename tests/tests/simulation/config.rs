//! The parameters that a seed determines before it starts.
//!
//! Each seed enables only a few faults and features. With all of them, runs would make little
//! progress and a seed would be slow.

use staterail::store::Millis;

pub const LEASE_TTL_MS: Millis = 3_000;
pub const POLL_INTERVAL_MS: Millis = 1_500;

/// What can happen to one call to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The store does not receive the call, and the caller cannot tell.
    RequestLost,
    /// The store executes the call, and the caller cannot tell.
    ResponseLost,
    /// A commit arrives after its caller has timed out.
    RequestDelayed,
    /// The store returns a definite error.
    Rejected,
    CrashBefore,
    CrashAfter,
    /// The process is suspended, often for longer than its lease.
    PauseBefore,
    PauseAfter,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::RequestLost,
        Self::ResponseLost,
        Self::RequestDelayed,
        Self::Rejected,
        Self::CrashBefore,
        Self::CrashAfter,
        Self::PauseBefore,
        Self::PauseAfter,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RequestLost => "store: request lost",
            Self::ResponseLost => "store: response lost",
            Self::RequestDelayed => "store: request delayed",
            Self::Rejected => "store: rejected",
            Self::CrashBefore => "store: crash before",
            Self::CrashAfter => "store: crash after",
            Self::PauseBefore => "store: pause before",
            Self::PauseAfter => "store: pause after",
        }
    }

    pub fn stops_process(self) -> bool {
        matches!(
            self,
            Self::CrashBefore | Self::CrashAfter | Self::PauseBefore | Self::PauseAfter
        )
    }
}

/// What happens to the deployment, in addition to the random faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    /// The store's clock steps forward and back.
    ClockSteps,
    /// [`Build::Current`] replaces [`Build::Previous`], one process at a time.
    RollingDeploy,
    /// [`Build::Next`] replaces [`Build::Current`] in the same way, and an operator migrates.
    Migration,
    /// The store is replaced by a backup that lacks the latest commits.
    Restore,
    /// The store is unreachable for longer than a lease, and a new worker opens right after.
    Outage,
    /// A distant client terminates a run that commits faster than that client's round trip.
    BusyRun,
    /// Nearly all items of a large fan-out end in doubt.
    LargeFanOut,
    /// Every process declares a schedule. Its runs are never idle, so it has a test of its own.
    #[cfg(feature = "schedules")]
    Schedule,
}

/// Of every [`SCENARIO_CYCLE`] consecutive seeds, how many have each scenario. The rest have none.
const SCENARIO_SHARES: [(Scenario, u64); 7] = [
    (Scenario::ClockSteps, 4),
    (Scenario::RollingDeploy, 6),
    (Scenario::Migration, 5),
    (Scenario::Restore, 6),
    (Scenario::Outage, 2),
    (Scenario::BusyRun, 2),
    (Scenario::LargeFanOut, 1),
];
const SCENARIO_CYCLE: u64 = 50;

/// The program that a process runs. The builds differ only in the workflow `invoice`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Build {
    Previous,
    Current,
    Next,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub seed: u64,
    pub scenarios: Vec<Scenario>,
    pub worker_count: usize,
    pub client_count: usize,
    /// The workflow of each run that is started.
    pub workflows: Vec<&'static str>,
    pub max_event_count: u32,
    pub concurrency: usize,
    pub fan_out_concurrency: usize,
    pub queue_concurrency: u32,
    pub has_rate_limit: bool,
    /// Whether a process is notified of other processes' writes.
    pub has_notifications: bool,
    /// The maximum one-way latency between any process and the store.
    pub max_latency_ms: Millis,
    /// What is added to that for a client.
    pub client_latency_ms: Millis,
    /// The percentage of effect calls that do not simply succeed.
    pub effect_fault_rate: u64,
    pub store_faults: Vec<Fault>,
    /// The percentage of calls to the store that get one of `store_faults`.
    pub store_fault_rate: u64,
    /// Replaces the random store faults by one fault, at the call with this number.
    pub single_fault: Option<(u32, Fault)>,
}

impl Config {
    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let workflows = [
            "order", "order", "order", "article", "article", "article", "edition", "contract",
            "invoice",
        ];
        let run_count = rng.choice([1, 1, 1, 2]).unwrap();
        let mut config = Self {
            seed,
            scenarios: Vec::new(),
            workflows: (0..run_count)
                .map(|_| rng.choice(workflows).unwrap())
                .collect(),
            worker_count: rng.choice([1, 2, 2, 3]).unwrap(),
            client_count: rng.usize(0..=1),
            max_event_count: rng.u32(3..=10),
            concurrency: rng.choice([1, 2, 16]).unwrap(),
            fan_out_concurrency: rng.usize(1..=3),
            queue_concurrency: rng.u32(1..=2),
            has_rate_limit: rng.u8(..4) == 0,
            has_notifications: rng.u8(..4) == 0,
            max_latency_ms: rng.choice([0, 3, 40]).unwrap(),
            client_latency_ms: rng.choice([0, 0, 20, 80]).unwrap(),
            effect_fault_rate: rng.choice([0, 20, 50]).unwrap(),
            store_faults: Fault::ALL.into_iter().filter(|_| rng.u8(..5) < 2).collect(),
            store_fault_rate: rng.choice([2, 5, 10]).unwrap(),
            single_fault: None,
        };
        let shares = SCENARIO_SHARES.into_iter();
        let mut cycle = shares.flat_map(|(scenario, share)| (0..share).map(move |_| scenario));
        if let Some(scenario) = cycle.nth((seed % SCENARIO_CYCLE) as usize) {
            config.enable_scenario(scenario, rng);
        }
        config
    }

    fn enable_scenario(&mut self, scenario: Scenario, rng: &mut fastrand::Rng) {
        self.scenarios.push(scenario);
        match scenario {
            Scenario::ClockSteps => {}
            #[cfg(feature = "schedules")]
            Scenario::Schedule => {}
            Scenario::RollingDeploy | Scenario::Migration => {
                self.workflows[0] = "invoice";
                (self.worker_count, self.client_count) = (self.worker_count.max(2), 1);
                self.max_event_count += 6;
                if rng.bool() {
                    self.disable_faults();
                }
                if rng.u8(..10) == 0 {
                    self.scenarios
                        .extend(rng.choice([Scenario::ClockSteps, Scenario::Restore]));
                }
            }
            Scenario::Restore => {
                if rng.u8(..3) > 0 {
                    self.workflows = vec!["invoice"];
                }
                self.max_event_count += 8;
                if rng.bool() {
                    self.disable_faults();
                }
                if rng.u8(..5) == 0 {
                    self.scenarios.push(Scenario::ClockSteps);
                }
            }
            Scenario::Outage => {
                self.worker_count = 3;
                self.disable_faults();
            }
            Scenario::BusyRun => {
                self.workflows = vec!["payroll"];
                (self.client_count, self.client_latency_ms) = (1, rng.u64(50..=100));
                (self.fan_out_concurrency, self.max_latency_ms) = (2, rng.u64(0..=3));
                if rng.u8(..4) > 0 {
                    self.disable_faults();
                }
            }
            Scenario::LargeFanOut => {
                self.workflows = vec!["payroll"];
                (self.fan_out_concurrency, self.effect_fault_rate) = (24, 0);
            }
        }
    }

    pub fn disable_faults(&mut self) {
        (self.store_faults, self.effect_fault_rate) = (Vec::new(), 0);
    }

    pub fn has_scenario(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
    }

    pub fn machine_count(&self) -> usize {
        self.worker_count + self.client_count
    }

    pub fn initial_build(&self) -> Build {
        if self.has_scenario(Scenario::RollingDeploy) {
            Build::Previous
        } else {
            Build::Current
        }
    }

    pub fn final_build(&self) -> Build {
        if self.has_scenario(Scenario::Migration) {
            Build::Next
        } else {
            Build::Current
        }
    }
}

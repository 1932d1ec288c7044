//! The library of the crate that the test generates: drives one compiled chart and prints what it did.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::__private::{Fallibility, FromDriver, Handle, TransitionType};
use staterail::{Driver, Reason, Refused, Rejected, Snapshot, Workflow};

/// The context of every chart, which its actions write to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Log {
    exited: Vec<String>,
    entered: Vec<String>,
    taken: Vec<String>,
}

impl Log {
    pub fn record_exit(&mut self, state: &str) {
        self.exited.push(state.into());
    }

    pub fn record_entry(&mut self, state: &str) {
        self.entered.push(state.into());
    }

    pub fn record_transition(&mut self, transition: &str) {
        self.taken.push(transition.into());
    }
}

/// Calls each typed method of an event that the snapshot's states have, and appends the results.
pub type CallTyped<W> = fn(&Snapshot<W>, &<W as Workflow>::Event, &mut Vec<Value>);

/// Runs the case whose index is the program's argument.
pub fn run_selected_case(cases: &[fn()]) {
    cases[std::env::args().nth(1).unwrap().parse::<usize>().unwrap()]();
}

/// `events` are `None` where the chart has no such event. This is compiled for each chart, so it
/// leaves all that it can to [`Recorder`].
pub fn run_chart<W>(ids: &[&str], start: W::Start, events: &[Option<W::Event>], call_typed: CallTyped<W>)
where
    W: Workflow<Context = Log, Event: Clone> + Clone + Serialize + DeserializeOwned,
{
    let mut recorder = Recorder { ids, previous_log: Log::default(), observations: Vec::new() };
    let mut snapshot = Snapshot::<W>::start(Log::default(), start).unwrap();
    recorder.record_step(&snapshot.states(), snapshot.context(), Some(Ok(())));
    for index in 0..events.len() {
        snapshot = Snapshot::deserialize(&reparse_json(&save_snapshot(&snapshot))).unwrap();
        let mut result = None;
        if let Some(event) = &events[index] {
            let (mut interpreted, mut typed_results) = (snapshot.clone(), Vec::new());
            call_typed(&snapshot, event, &mut typed_results);
            let _ = interpreted.step_in_interpreter(event.clone());
            result = Some(snapshot.step(event.clone()));
            assert_same_snapshots(&save_snapshot(&snapshot), &save_snapshot(&interpreted), &typed_results);
        }
        recorder.record_step(&snapshot.states(), snapshot.context(), result);
    }
    recorder.print_observations();
}

/// A `Value` needs much less code for each chart than JSON text does.
pub fn save_snapshot(snapshot: &impl Serialize) -> Value {
    snapshot.serialize(serde_json::value::Serializer).unwrap()
}

fn reparse_json(json: &Value) -> Value {
    json.to_string().parse().unwrap()
}

fn assert_same_snapshots(stepped: &Value, interpreted: &Value, typed_results: &[Value]) {
    assert_eq!(stepped, interpreted, "the fast path and the interpreter differ");
    typed_results.iter().for_each(|typed| assert_eq!(stepped, typed, "a typed call differs"));
}

struct Recorder<'a> {
    /// The case's ID of each state, by index.
    ids: &'a [&'a str],
    previous_log: Log,
    observations: Vec<Value>,
}

impl Recorder<'_> {
    fn record_step(&mut self, paths: &[&str], log: &Log, result: Option<Result<(), Refused>>) {
        if let Some(Err(refused)) = &result {
            assert!(!matches!(refused.reason(), Reason::Spinning { .. }), "{refused}");
        }
        let before = std::mem::replace(&mut self.previous_log, log.clone());
        let get_id = |path: &&str| self.ids[path.rsplit('S').next().unwrap().parse::<usize>().unwrap()];
        let (mut active, mut taken): (Vec<_>, _) = (paths.iter().map(get_id).collect(), log.taken[before.taken.len()..].to_vec());
        active.sort_unstable();
        taken.sort_unstable();
        let (exited, entered) = (&log.exited[before.exited.len()..], &log.entered[before.entered.len()..]);
        let handled = matches!(result, Some(Ok(())));
        self.observations.push(json!({ "active": active, "exited": exited, "entered": entered, "taken": taken, "handled": handled }));
    }

    fn print_observations(self) {
        println!("{}", Value::Array(self.observations));
    }
}

/// The snapshot in whatever a typed call returned: a handle, an enum of them, or a `Result`.
pub trait Reply<W: Workflow, Shape> {
    fn snapshot(self) -> Snapshot<W>;
}

impl<W: Workflow, L: FromDriver<Snapshot<W>>> Reply<W, ()> for L {
    fn snapshot(self) -> Snapshot<W> {
        self.into_driver()
    }
}

impl<W: Workflow, L: FromDriver<Snapshot<W>>, H: FromDriver<Snapshot<W>>> Reply<W, bool> for Result<L, Rejected<H>> {
    fn snapshot(self) -> Snapshot<W> {
        match self {
            Ok(next) => next.into_driver(),
            Err(rejected) => rejected.handle.into_driver(),
        }
    }
}

/// A driver that scopes each typed call to its handle's state, as the engine does.
pub struct Scoped<W: Workflow>(pub Snapshot<W>);

impl<W: Workflow> Driver for Scoped<W> {
    type Workflow = W;
    type Reply<H: Handle<Driver = Self>, R: TransitionType<Self>> = ();

    fn snapshot(&self) -> &Snapshot<W> {
        &self.0
    }

    /// Panics if the call's return type does not cover its result.
    fn send<H: Handle<Driver = Self>, R: TransitionType<Self>>(handle: H, event: W::Event) {
        let mut driver = handle.into_driver();
        let result = driver.0.step_in_scope::<H::State>(event);
        assert!(result.is_err() || R::Next::try_from_driver(driver).is_ok(), "a scoped call has no handle for its result");
        R::Acceptance::result(result);
    }
}

use staterail::*;
use staterail_ui_subchart_library::{ToolLoop, Toolset};

#[derive(Clone)]
struct Tools;
struct Database;

impl Toolset for Tools {
    type Call = u8;
    type Services = Database;
    const MAX_TURNS: u32 = 3;
    fn generate(_: &Database, _: usize) -> Vec<u8> { Vec::new() }
    fn call(_: &Database, _: u8) -> String { String::new() }
}

// It has no context, and does not catch the failure of `generate`.
#[derive(States)]
enum Bare { #[state(initial, nested)] Responding(ToolLoop<Tools>), #[state(done)] Idle }

#[workflow(services = Database)]
impl Bare {
    #[on(done)] fn finish(_: bare::Responding) -> bare::Idle { bare::Idle }
    #[on(call_tool.err)] fn fail(_: bare::Responding) -> bare::Idle { bare::Idle }
}

// Its context lacks the trait, and its services have another type.
#[derive(States)]
enum Chat { #[state(initial, nested)] Responding(ToolLoop<Tools>), #[state(done)] Idle }

#[workflow(context = u32, services = String)]
impl Chat {
    #[on(done)] fn finish(_: chat::Responding) -> chat::Idle { chat::Idle }
    #[on(err)] fn fail(_: chat::Responding) -> chat::Idle { chat::Idle }
}

#[derive(States)]
#[states(subchart)]
enum Counter { #[state(initial)] Counting }

#[subchart(context = u64)]
impl Counter {
    #[on] fn add(_: &counter::Counting, total: &mut u64) { *total += 1 }
    #[on] fn reset(_: &counter::Counting, total: &mut u64) { *total = 0 }
}

struct Totals { count: u64 }

#[derive(States)]
enum Unprojected { #[state(initial, nested)] Running(Counter) }

#[workflow(context = Totals)]
impl Unprojected {}

fn main() {}

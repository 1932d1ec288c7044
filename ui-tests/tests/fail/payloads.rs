use serde::{Deserialize, Serialize};
use staterail::*;

struct Socket;

#[derive(States)]
enum Pair { #[state(initial, parallel)] Both(Left, Right) }
#[derive(States)]
enum Left { #[state(initial)] Reading }
#[derive(States)]
enum Right { #[state(initial)] Writing }

#[workflow]
impl Pair {
    #[on(attach)] fn attach_reader(_: &left::Reading, _socket: Socket) {}
    #[on(attach)] fn attach_writer(_: &right::Writing, _socket: Socket) {}
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Doc { #[state(initial)] Editing }

#[workflow(name = "doc")]
impl Doc {
    #[on] fn show(_: &doc::Editing, _value: impl std::fmt::Display) {}
    #[on] fn read(_: &doc::Editing, _buffer: &mut [u8]) {}
}

struct Budget;
type Funds = Budget;

#[derive(States)]
enum Till { #[state(initial)] Open }

#[workflow(context = Budget)]
impl Till {
    #[on] fn spend(_: &till::Open, _budget: &mut Budget) {}
    #[on] fn audit(_: &till::Open, _funds: &Funds) {}
}

fn main() {}

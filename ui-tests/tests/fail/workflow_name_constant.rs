use staterail::*;

#[derive(States, Clone, serde::Serialize, serde::Deserialize)]
enum Report { #[state(initial, done)] Sent }

const NAME: &str = "monthly report";

#[workflow(name = NAME)]
impl Report {}

fn main() {}

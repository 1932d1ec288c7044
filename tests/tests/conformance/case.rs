//! A chart, its events and the expected results.

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    pub chart: State,
    initial: Vec<String>,
    initial_entered: Option<Vec<String>>,
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
pub struct State {
    pub id: String,
    pub kind: Kind,
    pub initial: Option<String>,
    #[serde(default)]
    pub children: Vec<State>,
    #[serde(default)]
    pub on: Vec<Transition>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Atomic,
    Final,
    Compound,
    Parallel,
}

#[derive(Deserialize)]
pub struct Transition {
    /// `None` is eventless, and `done` is the finishing of the state that has the transition.
    pub event: Option<String>,
    pub guard: Option<bool>,
    pub target: Option<String>,
    /// `shallow` or `deep`.
    pub history: Option<String>,
}

#[derive(Deserialize)]
pub struct Step {
    pub event: String,
    active: Vec<String>,
    exited: Option<Vec<String>>,
    entered: Option<Vec<String>>,
    handled: Option<bool>,
    taken: Option<Vec<String>>,
}

/// What the compiled chart did at the start, or in one step.
#[derive(Deserialize)]
pub struct Observed {
    active: Vec<String>,
    exited: Vec<String>,
    entered: Vec<String>,
    handled: bool,
    taken: Vec<String>,
}

/// The cases in `directory` and below it, in the order of their paths.
pub fn all_under(directory: &Path) -> Vec<Case> {
    let entries =
        fs::read_dir(directory).unwrap_or_else(|error| panic!("{}: {error}", directory.display()));
    let mut paths: Vec<_> = entries
        .map(|entry| entry.expect("an entry").path())
        .collect();
    paths.sort();
    let mut cases = Vec::new();
    for path in paths {
        // A generator's own files may lie beside its cases.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name == "node_modules" || name.starts_with("package") {
            continue;
        }
        if path.is_dir() {
            cases.extend(all_under(&path));
        } else if name.ends_with(".json") {
            let text = fs::read_to_string(&path).expect("a case is text");
            cases.push(
                serde_json::from_str(&text)
                    .unwrap_or_else(|error| panic!("{}: {error}", path.display())),
            );
        }
    }
    cases
}

impl Case {
    /// Names the first difference.
    pub fn compare(&self, observed: &[Observed]) -> Result<(), String> {
        same(
            "the number of steps",
            Some(&(self.steps.len() + 1)),
            &observed.len(),
        )?;
        same(
            "active at the start",
            Some(&self.initial),
            &observed[0].active,
        )?;
        same(
            "entered at the start",
            self.initial_entered.as_ref(),
            &observed[0].entered,
        )?;
        for (number, (step, got)) in (1..).zip(self.steps.iter().zip(&observed[1..])) {
            same("active", Some(&step.active), &got.active)
                .and(same("exited", step.exited.as_ref(), &got.exited))
                .and(same("entered", step.entered.as_ref(), &got.entered))
                .and(same("handled", step.handled.as_ref(), &got.handled))
                .and(same("taken", step.taken.as_ref(), &got.taken))
                .map_err(|difference| format!("step {number} ({}): {difference}", step.event))?;
        }
        Ok(())
    }
}

fn same<T: PartialEq + Debug>(what: &str, expected: Option<&T>, got: &T) -> Result<(), String> {
    match expected {
        Some(expected) if expected != got => Err(format!("{what} is {got:?}, not {expected:?}")),
        _ => Ok(()),
    }
}

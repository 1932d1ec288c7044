//! Generates a program with a case for each pair of state and event, and checks rustc's errors.
//!
//! All cases are functions of one program, since a run of rustc for each would take minutes. Only an
//! error's code and line are checked, since its wording changes between releases of rustc.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::machine::graph::{Event, Graph, State, Trigger};

/// rustc's code for a method that a type does not have.
const NO_METHOD_ERROR: &str = "error[E0599]";
/// rustc's code for a type that it cannot infer, as that of an `impl Trait` payload. The method exists.
const INFERENCE_ERROR: &str = "error[E0283]";
/// rustc's code for mismatched types.
const CONTROL_ERROR: &str = "error[E0308]";
/// Marks an error that every program has, and that shows that rustc checked its types.
const CONTROL_MARKER: &str = "let control_case: ()";

/// A call of an event's method on the handle of a state.
pub(super) struct Case<'a> {
    state_index: usize,
    state: &'a State,
    event: &'a Event,
    is_legal: bool,
}

/// A pair is legal if the state or one of its ancestors has an edge for the event.
pub(super) fn list_cases(graph: &Graph) -> Vec<Case<'_>> {
    let mut cases = Vec::new();
    for (state_index, state) in graph.states.iter().enumerate() {
        let owners: Vec<_> = (graph.states.iter())
            .filter(|owner| owner.contains(&state.name))
            .collect();
        let triggers: BTreeSet<_> = (graph.edges.iter())
            .filter(|edge| {
                owners
                    .iter()
                    .any(|owner| edge.sources.contains(&owner.name))
            })
            .map(|edge| &edge.trigger)
            .collect();
        cases.extend(graph.events.iter().map(|event| Case {
            state_index,
            state,
            event,
            is_legal: triggers.contains(&Trigger::Event(event.name.clone())),
        }));
    }
    cases
}

/// The program for the workflow whose type is written `workflow`, after the items in `prelude`. These
/// must name staterail `rail`.
pub(super) fn generate_program(
    graph: &Graph,
    cases: &[Case],
    prelude: &str,
    workflow: &str,
) -> String {
    let parameters: Vec<_> = (0..graph.states.len()).map(|i| format!("S{i}")).collect();
    let parameters = parameters.join(", ");
    let mut program = format!(
        "#![allow(warnings)]\n{prelude}\n\
         type Subject = {workflow};\n\
         type States = <Subject as rail::__private::StateList>::States;\n\
         type HandleAt<const INDEX: usize> =\n    \
         <Subject as rail::Workflow>::Handle<<States as StateAt<INDEX>>::State, rail::Snapshot<Subject>>;\n\
         trait StateAt<const INDEX: usize> {{ type State; }}\n\
         fn get_argument<T>() -> T {{ unimplemented!() }}\n\
         fn main() {{ {CONTROL_MARKER} = true; }}\n"
    );
    for index in 0..graph.states.len() {
        _ = writeln!(
            program,
            "impl<{parameters}> StateAt<{index}> for ({parameters},) {{ type State = S{index}; }}"
        );
    }
    for (index, case) in cases.iter().enumerate() {
        let (handle, method) = (case.state_index, &case.event.name);
        // A missing method is reported whatever its arguments are.
        let argument_count = usize::from(case.is_legal) * case.event.fields.len();
        let arguments = ", get_argument()".repeat(argument_count);
        _ = writeln!(
            program,
            "// {case}\nfn check_{index}(case_{index}: HandleAt<{handle}>) {{\n    \
             HandleAt::<{handle}>::r#{method}(case_{index}{arguments});\n}}"
        );
    }
    program
}

/// Checks that `output` has the error of each illegal case, and no other.
///
/// The same method and the same handle compile in other cases, so a missing method is never a typo.
pub(super) fn check_errors(cases: &[Case], output: &str) -> Result<(), String> {
    let (mut is_rejected, mut has_control_error) = (vec![false; cases.len()], false);
    let mut problems = Vec::new();
    for error in split_errors(output) {
        match find_case_index(&error).filter(|&index| index < cases.len()) {
            Some(index) if cases[index].is_legal && error.starts_with(INFERENCE_ERROR) => {}
            Some(index) if cases[index].is_legal => {
                problems.push(format!("{} does not compile:\n{error}", cases[index]));
            }
            Some(index) if error.starts_with(NO_METHOD_ERROR) => is_rejected[index] = true,
            None if error.starts_with(CONTROL_ERROR) && error.contains(CONTROL_MARKER) => {
                has_control_error = true;
            }
            _ => {
                return Err(format!(
                    "the generated cases have an unexpected error:\n{error}"
                ));
            }
        }
    }
    if !has_control_error {
        return Err(format!("rustc did not check the cases' types:\n{output}"));
    }
    let accepted = (cases.iter().zip(is_rejected))
        .filter(|(case, is_rejected)| !case.is_legal && !is_rejected)
        .map(|(case, _)| format!("{case} compiles"));
    problems.extend(accepted);
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems.join("\n"))
    }
}

/// Each error in rustc's `output`, with its notes.
fn split_errors(output: &str) -> Vec<String> {
    let mut diagnostics = Vec::<String>::new();
    for line in output.split_inclusive('\n') {
        match diagnostics.last_mut() {
            Some(last) if !line.starts_with("error") && !line.starts_with("warning") => {
                last.push_str(line);
            }
            _ => diagnostics.push(line.into()),
        }
    }
    diagnostics.retain(|diagnostic| diagnostic.starts_with("error"));
    diagnostics
}

/// The index in the first `(case_N` of the source lines that `error` quotes.
fn find_case_index(error: &str) -> Option<usize> {
    let (_, rest) = error.split_once("(case_")?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

impl std::fmt::Display for Case<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let legality = if self.is_legal { "legal" } else { "illegal" };
        let (event, state) = (&self.event.name, &self.state.name);
        write!(f, "the {legality} call of `{event}` in `{state}`")
    }
}

//! Payloads that borrow, that are `impl Trait`, or that `#[cfg]` removes.

use std::fmt::{Display, Write};

use serde::{Deserialize, Serialize};
use staterail::{Snapshot, States, Workflow, workflow};

struct Packet(u8);
struct Budget(usize);

#[derive(States)]
enum Editor {
    #[state(initial)]
    Editing { text: String },
}
use editor::*;

#[workflow(context = Budget)]
impl Editor {
    #[guard]
    fn is_affordable(ctx: &Budget, words: &str) -> bool {
        words.len() <= ctx.0
    }
    #[on(guard = is_affordable)]
    fn append(state: &mut Editing, words: &str, budget: &mut Budget) {
        budget.0 -= words.len();
        state.text += words;
    }
    #[on]
    fn receive(state: &mut Editing, packet: &Packet, suffix: Option<&str>) {
        write!(state.text, "{}{}", packet.0, suffix.unwrap_or("")).unwrap();
    }
    #[on]
    fn copy_to(state: &Editing, target: &mut dyn Write) {
        target.write_str(&state.text).unwrap();
    }
    #[on]
    fn replace(state: &mut Editing, text: impl Into<String>, suffix: impl AsRef<str>) {
        state.text = text.into() + suffix.as_ref();
    }
    #[guard]
    fn is_visible(value: &impl Display) -> bool {
        !value.to_string().is_empty()
    }
    #[on(guard = is_visible)]
    fn show(state: &mut Editing, value: &impl Display, convert: impl FnOnce(&str) -> String) {
        state.text += &convert(&value.to_string());
    }
    #[on]
    fn truncate(state: &mut Editing, #[cfg(false)] trace_id: u64, #[cfg(true)] length: usize) {
        state.text.truncate(length);
    }
}

fn start_editor() -> EditorMachine<Editing> {
    EditorMachine::new(
        Budget(3),
        Editing {
            text: String::new(),
        },
    )
}

#[test]
fn reference_is_payload_unless_it_has_the_context_type() {
    let words = String::from("ab");
    let editor = start_editor().append(&words).unwrap();
    let editor = editor.append(&words).unwrap_err().handle;
    let mut copy = String::new();
    let editor = editor
        .receive(&Packet(7), Some(&words[1..]))
        .copy_to(&mut copy);
    assert_eq!((&*copy, editor.context().0), ("ab7b", 1));
}

#[test]
fn impl_trait_payload_takes_any_implementor() {
    let editor = start_editor().replace('a', String::from("b"));
    let editor = editor.show(&1.5, str::to_owned).unwrap();
    let mut snapshot = editor
        .show(&"", str::to_owned)
        .unwrap_err()
        .handle
        .into_snapshot();
    let (value, convert) = (&'c', str::to_uppercase);
    snapshot.step(EditorShowEvent { value, convert }).unwrap();
    assert_eq!(snapshot.get_ref::<Editing>().unwrap().text, "ab1.5C");
}

#[test]
fn cfg_removes_a_parameter_from_method_and_event() {
    let mut snapshot = start_editor()
        .replace("abc", "")
        .truncate(2)
        .into_snapshot();
    snapshot.step(EditorEvent::Truncate { length: 1 }).unwrap();
    assert_eq!(snapshot.get_ref::<Editing>().unwrap().text, "a");
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Upload {
    #[state(initial)]
    Receiving { bytes: Vec<u8> },
}

#[workflow(name = "upload")]
impl Upload {
    #[on]
    fn push(state: &mut upload::Receiving, chunk: &[u8], label: impl AsRef<str>, last: &u8) {
        state
            .bytes
            .extend(chunk.iter().chain(label.as_ref().as_bytes()).chain([last]));
    }
}

#[test]
fn stored_workflow_owns_its_borrowed_payloads() {
    let receiving = UploadMachine::new(upload::Receiving { bytes: Vec::new() });
    let mut snapshot: Snapshot<Upload> = receiving.push(&[1], "a", &2).into_snapshot();
    // The event's type is inferred.
    let json = r#"{"push": {"chunk": [3], "label": "b", "last": 4}}"#;
    snapshot.step(serde_json::from_str(json).unwrap()).unwrap();
    assert_eq!(
        snapshot.get::<upload::Receiving>().unwrap().bytes,
        [1, 97, 2, 3, 98, 4]
    );
    assert_eq!(Upload::TABLE.events[0].fields[0], ("chunk", "Vec<u8>"));
}

type Lines = Vec<String>;

#[derive(States)]
enum Logger {
    #[state(initial)]
    Logging,
}

#[workflow(context = Vec<String>)]
impl Logger {
    #[on]
    fn log(_: &logger::Logging, line: &str, lines: &mut Lines) {
        lines.push(line.into());
    }
}

#[test]
fn context_may_be_taken_under_an_alias() {
    let logging = LoggerMachine::new(Vec::new(), logger::Logging).log("line");
    assert_eq!(logging.context(), &["line"]);
}

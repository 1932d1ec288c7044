//! How long a crate that holds one machine takes to check and to build, beside the same code
//! without macros.

use std::time::Instant;

use serde_json::json;
use staterail_tests::scratch::Crate;

fn main() {
    measure_machines();
    measure_edit_loop();
}

/// Machines in memory, with default features off.
fn measure_machines() {
    let scratch = env!("CARGO_TARGET_TMPDIR");
    let package = Crate::new(scratch, "compile", "default-features = false", "");
    let time =
        |arguments: &[&str], source: &str| time_cargo(&package, "src/lib.rs", arguments, source);
    time(&["clean"], "");
    let seconds = time(&["build", "--jobs", "1"], &generate_flat(4));
    println!("{}", json!({ "build": "cold", "seconds": seconds }));

    let report = |machine: &str, state_count: usize, source: String| {
        let seconds = measure_fastest(|| time(&["check"], &source));
        println!(
            "{}",
            json!({ "check": machine, "states": state_count, "seconds": seconds })
        );
    };
    for state_count in [100, 500, 2_000] {
        report("by hand", state_count, generate_by_hand(state_count));
        report("flat", state_count, generate_flat(state_count));
    }
    for event_count in [100, 400] {
        report(
            "an event for each state",
            event_count,
            generate_events(event_count),
        );
    }
    for region_count in [8, 16, 32] {
        report(
            "parallel",
            region_count * 10,
            generate_parallel(region_count),
        );
    }
}

/// A registered workflow with serde and effects, against the same enum and functions with no macro.
fn measure_edit_loop() {
    let dependencies = "serde = { version = \"1\", features = [\"derive\"] }\nserde_json = \"1\"";
    let package = Crate::new(env!("CARGO_TARGET_TMPDIR"), "edit-loop", "", dependencies);
    for command in ["check", "build"] {
        for state_count in [10, 50, 200] {
            let [without_macros, staterail] = [false, true].map(|has_macros| {
                let source = generate_stored(state_count, has_macros);
                measure_fastest(|| time_cargo(&package, "src/main.rs", &[command], &source))
            });
            let row = json!({
                "edit loop": command,
                "states": state_count,
                "seconds": staterail,
                "seconds without macros": without_macros,
            });
            println!("{row}");
        }
    }
}

/// Writes `source` to `path`, and returns the seconds that the cargo command then takes.
fn time_cargo(package: &Crate, path: &str, arguments: &[&str], source: &str) -> f64 {
    package.write(path, source);
    let start = Instant::now();
    let status = package.cargo(arguments).status().expect("cargo runs");
    assert!(status.success(), "cargo {arguments:?} failed");
    (start.elapsed().as_secs_f64() * 100.0).round() / 100.0
}

/// The first round may also build the dependencies.
fn measure_fastest(measure: impl Fn() -> f64) -> f64 {
    (0..4).map(|_| measure()).fold(f64::MAX, f64::min)
}

/// Each state with its two successors.
fn list_successors(state_count: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    (0..state_count).map(move |state| (state, (state + 1) % state_count, (state + 3) % state_count))
}

fn generate_by_hand(state_count: usize) -> String {
    let impls = list_successors(state_count).map(|(state, next, jump)| {
        format!(
            "pub struct S{state};\nimpl M<S{state}> {{\n\
             pub fn next(self) -> M<S{next}> {{ M(S{next}) }}\n\
             pub fn jump(self) -> M<S{jump}> {{ M(S{jump}) }}\n}}\n"
        )
    });
    format!(
        "use staterail as _;\npub struct M<S>(pub S);\n{}",
        impls.collect::<String>()
    )
}

fn generate_enum(name: &str, state_count: usize) -> String {
    let variants: String = (0..state_count)
        .map(|state| format!("S{state}, "))
        .collect();
    format!(
        "#[derive(staterail::States, Clone)]\npub enum {name} {{ #[state(initial)] {variants} }}\n"
    )
}

fn generate_action(module: &str, event: &str, from: usize, to: usize) -> String {
    format!(
        "#[on({module}_{event})] fn {module}_{event}_{from}(_: {module}::S{from}) -> {module}::S{to} {{ {module}::S{to} }}\n"
    )
}

/// Two edges for each state.
fn generate_actions(module: &str, state_count: usize) -> String {
    list_successors(state_count)
        .map(|(state, next, jump)| {
            generate_action(module, "next", state, next)
                + &generate_action(module, "jump", state, jump)
        })
        .collect()
}

fn generate_machine(enums: &str, actions: &str) -> String {
    format!("{enums}#[staterail::workflow]\nimpl M {{\n{actions}}}\n")
}

fn generate_flat(state_count: usize) -> String {
    generate_machine(
        &generate_enum("M", state_count),
        &generate_actions("m", state_count),
    )
}

/// One edge for each state, each with its own event.
fn generate_events(event_count: usize) -> String {
    let actions: String = list_successors(event_count)
        .map(|(state, next, _)| generate_action("m", &format!("event{state}"), state, next))
        .collect();
    generate_machine(&generate_enum("M", event_count), &actions)
}

/// Regions of ten states.
fn generate_parallel(region_count: usize) -> String {
    let names: Vec<_> = (0..region_count)
        .map(|region| format!("R{region}"))
        .collect();
    let regions: String = names.iter().map(|name| generate_enum(name, 10)).collect();
    let actions: String = (names.iter())
        .map(|name| generate_actions(&name.to_lowercase(), 10))
        .collect();
    let enums = format!(
        "{regions}#[derive(staterail::States, Clone)]\npub enum M {{ #[state(initial, parallel)] All({}) }}\n",
        names.join(", ")
    );
    generate_machine(&enums, &actions)
}

/// Each state has two fields, an effect and three edges. Without macros, the program serializes
/// and deserializes the enum once instead of registering it.
fn generate_stored(state_count: usize, has_macros: bool) -> String {
    let attribute = |text: &str| match has_macros {
        true => format!("#[{text}]"),
        false => String::new(),
    };
    let functions = list_successors(state_count).map(|(state, next, jump)| {
        format!(
            "{} async fn work{state}(state: &S{state}) -> Result<u64, String> {{ Ok(state.count + 1) }}\n\
             {} fn advance{state}(state: S{state}, count: u64) -> S{next} {{ S{next} {{ count, text: state.text }} }}\n\
             {} fn stop{state}(_: S{state}) -> Stopped {{ Stopped }}\n\
             {} fn skip{state}(state: S{state}, text: String) -> S{jump} {{ S{jump} {{ count: state.count, text }} }}\n",
            attribute("effect(harmless)"),
            attribute(&format!("on(work{state}.ok)")),
            attribute(&format!("on(work{state}.err)")),
            attribute("on(skip)"),
        )
    });
    let variants = (0..state_count).map(|state| format!("S{state} {{ count: u64, text: String }}"));
    let variants: Vec<_> = variants.collect();
    let (structs, main) = match has_macros {
        true => (
            "use m::*;".to_owned(),
            "let _ = staterail::Engine::builder(\"runs.db\").register::<M>(());",
        ),
        false => (
            format!("struct {} struct Stopped;", variants.join(" struct ")),
            "let _: M = serde_json::from_str(&serde_json::to_string(&M::Stopped).unwrap()).unwrap();",
        ),
    };
    format!(
        "#![allow(dead_code)]\n{} #[derive(Clone, serde::Serialize, serde::Deserialize)]\n\
         enum M {{ {} {}, {} Stopped }}\n{structs}\n{}\nimpl M {{\n{}}}\nfn main() {{ {main} }}\n",
        attribute("derive(staterail::States)"),
        attribute("state(initial)"),
        variants.join(", "),
        attribute("state(failed)"),
        attribute("staterail::workflow(name = \"ring\", allow(loops))"),
        functions.collect::<String>(),
    )
}

//! The checked-in transition table: its text, and its comparison with a graph.

use std::io::ErrorKind;
use std::path::Path;
use std::{env, fs};

use crate::machine::Workflow;
use crate::machine::graph::{Graph, Trigger};

const HEADER: [&str; 4] = ["state", "trigger", "condition", "target"];

/// The cells of one line.
type Row = Vec<String>;

/// Asserts that the Markdown table at `path` lists exactly the edges of `W`.
///
/// With the environment variable `TRYBUILD=overwrite`, it writes the table instead. Line endings, a
/// byte-order mark, lines without a `|`, padding, and the order of rows that do not compete for a
/// trigger are ignored. Cargo runs a test in its package's directory, so `path` is relative to that.
///
/// ```no_run
/// # #[derive(staterail::States)]
/// # enum Order { #[state(initial)] Placed, #[state(done)] Paid }
/// # #[staterail::workflow]
/// # impl Order { #[on] fn pay(_: order::Placed) -> order::Paid { order::Paid } }
/// staterail::regression::assert_table::<Order>("tests/transitions/order.md");
/// ```
///
/// # Panics
/// With the rows that differ, or if the file cannot be read or written.
#[track_caller]
pub fn assert_table<W: Workflow>(path: impl AsRef<Path>) {
    if let Err(message) = check_table(&W::graph(), path.as_ref()) {
        panic!("{message}");
    }
}

pub(super) fn check_table(graph: &Graph, path: &Path) -> Result<(), String> {
    let (rows, file_name) = (list_rows(graph), path.display());
    let problem = match fs::read_to_string(path) {
        Ok(text) => match describe_differences(parse_rows(&text), rows.clone()) {
            None => return Ok(()),
            Some(differences) => format!(
                "`{}` does not match its transition table {file_name}\n{differences}",
                graph.name
            ),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => {
            format!("the transition table {file_name} does not exist")
        }
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            format!("the transition table {file_name} is not UTF-8")
        }
        Err(error) => return Err(format!("cannot read {file_name}: {error}")),
    };
    if env::var_os("TRYBUILD").is_none_or(|mode| mode != "overwrite") {
        return Err(format!(
            "{problem}\nhelp: to write the table from the workflow, run this test with TRYBUILD=overwrite"
        ));
    }
    let mut lines: Vec<_> = rows.iter().map(|row| format_row(row) + "\n").collect();
    lines.insert(1, "| --- | --- | --- | --- |\n".into());
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, lines.concat()))
        .map_err(|error| format!("cannot write {file_name}: {error}"))
}

/// The header, and a row for each initial state, edge and deferral. Each state has at least one.
fn list_rows(graph: &Graph) -> Vec<Row> {
    let make_row = |cells: [&str; 4]| cells.map(normalize_cell).to_vec();
    let list_initial_rows = |parent: Option<&str>| -> Vec<_> {
        (graph.states.iter())
            .filter(|child| child.initial && child.parent.as_deref() == parent)
            .map(|child| make_row([parent.unwrap_or("(start)"), "initial", "", &child.name]))
            .collect()
    };
    let mut rows = vec![make_row(HEADER)];
    rows.extend(list_initial_rows(None));
    for state in &graph.states {
        let previous_count = rows.len();
        rows.extend(list_initial_rows(Some(&state.name)));
        for edge in (graph.edges.iter()).filter(|edge| edge.sources.first() == Some(&state.name)) {
            let (trigger, is_chosen_by_model) = match &edge.trigger {
                Trigger::Event(name) => (
                    format!("{name}()"),
                    (graph.events.iter()).any(|event| event.model && event.name == *name),
                ),
                trigger => (trigger.to_string(), false),
            };
            let conditions: Vec<_> = (edge.guard.clone().into_iter())
                .chain(edge.max.map(|max| format!("max {max}")))
                .chain(is_chosen_by_model.then(|| "a model may choose".into()))
                .collect();
            let (sources, target) = (edge.sources.join(" + "), edge.destination(" or "));
            rows.push(make_row([
                &sources,
                &trigger,
                &conditions.join(", "),
                &target,
            ]));
        }
        for event in &state.defers {
            rows.push(make_row([
                &state.name,
                &format!("{event}()"),
                "",
                "deferred",
            ]));
        }
        if rows.len() == previous_count {
            rows.push(make_row([&state.name, "", "", ""]));
        }
    }
    rows
}

fn parse_rows(text: &str) -> Vec<Row> {
    let parse_row = |line: &str| -> Row {
        let line = line.strip_prefix('|').unwrap_or(line);
        let line = line.strip_suffix('|').unwrap_or(line);
        line.split('|').map(normalize_cell).collect()
    };
    let is_separator = |line: &str| line.chars().all(|c| "|-: \t".contains(c));
    (text.trim_start_matches('\u{feff}').split(['\n', '\r']))
        .map(str::trim)
        .filter(|line| line.contains('|') && !is_separator(line))
        .map(parse_row)
        .collect()
}

/// Collapses whitespace, and escapes control characters so that a message shows them.
fn normalize_cell(cell: &str) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_debug().to_string(),
        false => c.to_string(),
    };
    let text = cell.split_whitespace().collect::<Vec<_>>().join(" ");
    text.chars().map(escape).collect()
}

fn format_row(row: &[String]) -> String {
    format!("| {} |", row.join(" | ")).replace("  ", " ")
}

/// `None` if the table's `expected` rows and the graph's `actual` ones describe the same edges.
fn describe_differences(mut expected: Vec<Row>, mut actual: Vec<Row>) -> Option<String> {
    // The sort is stable, since the order of one state's edges for one trigger is their priority.
    for rows in [&mut expected, &mut actual] {
        rows.sort_by(|a, b| a.iter().take(2).cmp(b.iter().take(2)));
    }
    let first_difference = expected.iter().zip(&actual).find(|(a, b)| a != b);
    let mut added = actual.clone();
    let mut lines = Vec::new();
    for row in &expected {
        match added.iter().position(|other| other == row) {
            Some(index) => drop(added.remove(index)),
            None => lines.push(format!("  only in the table:    {}", format_row(row))),
        }
    }
    lines.extend((added.iter()).map(|row| format!("  only in the workflow: {}", format_row(row))));
    if lines.is_empty() {
        let (_, row) = first_difference?;
        lines.push(format!("  now tried earlier:    {}", format_row(row)));
    }
    Some(lines.join("\n"))
}

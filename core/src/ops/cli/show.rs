//! `show` and `graph`.

use serde_json::Value;

use super::error::{CommandError, CommandResult, Exit};
use super::format::{
    self, NO_WORKER, format_leaves, format_preview, format_relative_time, format_signature,
    format_time, quote_argument,
};
use super::output::{Cell, Output};
use super::session::{Session, choose_workflow};
use super::terminal::Terminal;
use crate::Timestamp;
use crate::engine::text::format_count;
use crate::engine::{
    AttemptEnd, AttemptView, EffectView, Frame, Happened, HistoryEntry, Park, RunView, Stage,
};
use crate::ops::find_distinguishing_state;

/// The most lines under one label. `--json` has everything.
const MAX_LINES: usize = 40;
/// A list or an object that is longer than this gets a line for each member.
const MAX_INLINE_BYTES: usize = 56;

/// Show where a run is, why, and what can be done
#[derive(clap::Args)]
pub(super) struct Show {
    /// The run's ID
    run: String,
    /// Show it as it was at this entry of its history
    #[arg(long, value_name = "SEQ")]
    at: Option<u64>,
}

impl Show {
    pub async fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let engine = session.open_reader().await?;
        if let Some(seq) = self.at {
            let frame = engine.show_at(&self.run, seq).await?;
            terminal.report(&frame, || render_frame(&self.run, &frame))?;
        } else {
            let view = engine.show(&self.run).await?;
            let last = engine
                .history_back(&self.run, view.entries.saturating_sub(1), 1)
                .await?;
            terminal.report(&view, || {
                let mut output = render_view(&view, last.first(), engine.now());
                add_commands(&mut output, &view);
                output
            })?;
        }
        Ok(Exit::Done)
    }
}

/// Rows of a label and its lines.
#[derive(Default)]
struct FieldList(Vec<Vec<Cell>>);

impl FieldList {
    fn add(&mut self, mut label: &str, lines: impl IntoIterator<Item: Into<Cell>>) {
        let mut lines = lines.into_iter();
        for line in lines.by_ref().take(MAX_LINES) {
            self.0
                .push(vec![Cell::dim(std::mem::take(&mut label)), line.into()]);
        }
        if let omitted_count @ 1.. = lines.count() {
            let rest = format!(
                "and {}, which --json shows",
                format_count(omitted_count as u64, "more line")
            );
            self.0.push(vec![Cell::default(), Cell::dim(rest)]);
        }
    }

    fn into_output(self) -> Output {
        let mut output = Output::new();
        output.add_table(&[], self.0);
        output
    }
}

fn render_frame(run: &str, frame: &Frame) -> Output {
    let mut fields = FieldList::default();
    fields.add(
        "run",
        [Cell::bold(format!("{run}, as of step {}", frame.step))],
    );
    fields.add("state", [Cell::bold(format_leaves(&frame.states))]);
    fields.add("data", format_state_data(&frame.state));
    fields.add("context", format_outline(&frame.context));
    fields.into_output()
}

/// `last` is the latest entry of the run's history.
pub(super) fn render_view(view: &RunView, last: Option<&HistoryEntry>, now: Timestamp) -> Output {
    let run = &view.summary;
    let format_instant = |at| {
        format!(
            "{} UTC ({})",
            format_time(at),
            format_relative_time(at, now)
        )
    };
    let mut fields = FieldList::default();
    fields.add("run", [Cell::bold(&run.id)]);
    fields.add("workflow", [&run.version]);
    fields.add("parent", &run.parent);
    fields.add("status", [format::render_status(run.status)]);
    fields.add("", (!run.served).then(|| Cell::warning(NO_WORKER)));
    fields.add("because", view.parked.iter().map(Cell::warning));
    fields.add("state", [Cell::bold(format_leaves(&run.states))]);
    fields.add("data", format_state_data(&view.state));
    fields.add("context", format_outline(&view.context));
    for (name, projection) in &view.projections {
        fields.add(name, format_outline(projection));
    }
    fields.add(
        "effects",
        view.effects
            .iter()
            .flat_map(|effect| format_effect(effect, now)),
    );
    fields.add(
        "timers",
        view.timers
            .iter()
            .map(|timer| format!("{} at {}", timer.name, format_instant(timer.due))),
    );
    fields.add(
        "held",
        view.held.iter().map(|held| {
            format!(
                "{}{}, sent {}",
                held.event,
                format_preview(&held.fields),
                format_relative_time(held.at, now)
            )
        }),
    );
    fields.add(
        "usage",
        (view.usage.total() > 0).then(|| format::format_usage(view.usage)),
    );
    fields.add("started", [format_instant(run.created)]);
    fields.add("delayed until", view.starts_at.map(format_instant));
    fields.add(
        "updated",
        [format!(
            "{}, {}, step {}",
            format_instant(run.updated),
            format_count(view.entries, "entry"),
            view.step
        )],
    );
    // The view has neither the reason for a termination nor the error of the last attempt.
    if let Some(entry) = last {
        match &entry.what {
            Happened::Terminated { .. } => fields.add("reason", [format::render_entry(entry).1]),
            Happened::Attempt { end, .. } if *end != AttemptEnd::Succeeded => {
                fields.add("last try", [Cell::warning(format::render_entry(entry).1)]);
            }
            _ => {}
        }
    }
    fields.into_output()
}

fn format_effect(effect: &EffectView, now: Timestamp) -> Vec<String> {
    let EffectView {
        name,
        items,
        settled,
        failed_count,
        attempts,
        children,
    } = effect;
    let mut lines = Vec::new();
    if *items != 1 || attempts.is_empty() && children.is_empty() {
        let failures = (*failed_count > 0).then(|| format!(", {failed_count} failed"));
        let failures = failures.unwrap_or_default();
        lines.push(format!("{name}: {settled} of {items} settled{failures}"));
    }
    lines.extend(attempts.iter().map(|attempt| {
        let item = format::format_effect_item(name, attempt.item);
        format!(
            "{item}: {} (key {})",
            format_attempt(attempt, now),
            attempt.key
        )
    }));
    lines.extend(
        children
            .iter()
            .map(|child| format!("{name}: child run {child}")),
    );
    lines
}

fn format_attempt(attempt: &AttemptView, now: Timestamp) -> String {
    let format_number = |number: u32| match attempt.limit {
        Some(limit) => format!("attempt {number} of {}", limit.max(number)),
        None => format!("attempt {number}"),
    };
    let next = format_number(attempt.attempt.saturating_add(1));
    let partition = attempt
        .partition
        .iter()
        .map(|key| format!(", partition `{key}`"));
    let priority = attempt
        .priority
        .filter(|&priority| priority > 0)
        .map(|priority| format!(", priority {priority}"));
    let heartbeat = attempt.heartbeat.iter().map(|heartbeat| {
        format!(
            "; last heartbeat {}: {}",
            format_relative_time(heartbeat.timestamp, now),
            format_preview(&heartbeat.progress)
        )
    });
    let mut text = match (&attempt.stage, attempt.queue) {
        (Stage::Pending(at), _) if *at > now => {
            format!("{next} starts {}", format_relative_time(*at, now))
        }
        (Stage::Pending(_), Some(queue)) => format!("{next} waits in the queue `{queue}`"),
        (Stage::Pending(_), None) => format!("{next} waits for a worker"),
        (Stage::Running, _) => format!("{} is running", format_number(attempt.attempt)),
        (Stage::InDoubt(doubt), _) => format!("in doubt, as {doubt}"),
        (Stage::Unstorable(reason), _) => format!("its outcome was lost: {reason}"),
    };
    text.extend(partition.chain(priority).chain(heartbeat));
    text
}

/// The items that wait for an operator, each with its effect.
pub(super) fn list_items_in_doubt(
    view: &RunView,
) -> impl Iterator<Item = (&EffectView, &AttemptView)> {
    let effects = view.effects.iter();
    let attempt =
        effects.flat_map(|effect| effect.attempts.iter().map(move |attempt| (effect, attempt)));
    attempt.filter(|(_, attempt)| matches!(attempt.stage, Stage::InDoubt(_) | Stage::Unstorable(_)))
}

/// What can be done, as commands to paste.
fn add_commands(output: &mut Output, view: &RunView) {
    let run = quote_argument(&view.summary.id);
    let (mut commands, step) = (Vec::new(), view.step);
    if let Some((effect, attempt)) = list_items_in_doubt(view).next() {
        let target = attempt.item.map_or(&*effect.name, |_| &attempt.key);
        commands.push(format!(
            "resolve {run} {target} --step {step} --succeeded <JSON>  # if it acted"
        ));
        commands.push(format!(
            "resolve {run} {target} --step {step} --failed <REASON>   # if it did not"
        ));
    }
    let purpose = match &view.parked {
        Some(Park::Stuck) => None,
        Some(Park::Abandoned { .. }) => Some("lets it go on without its parent"),
        Some(reason) if !reason.is_caused_by_effect() => Some("once a fix is deployed"),
        _ => list_items_in_doubt(view)
            .next()
            .map(|_| "runs it again, under the same key"),
    };
    commands.extend(purpose.map(|purpose| format!("retry {run} --step {step}  # {purpose}")));
    if view.parked.is_some() {
        commands.push(format!("terminate {run} --reason <REASON>"));
    } else {
        commands.extend(view.accepted.iter().map(|event| {
            let comment =
                find_distinguishing_state(view, event).map(|state| format!("  # in {state}"));
            format!(
                "send {run} {} --token {}{}",
                format_signature(event),
                event.token,
                comment.unwrap_or_default()
            )
        }));
    }
    if !commands.is_empty() {
        output.add_line("");
        output.add_line(Cell::dim("You can:"));
        for command in commands {
            output.add_line(format!("  {command}"));
        }
    }
}

/// The fields of the active state, without the variants around them.
fn format_state_data(mut state: &Value) -> Vec<String> {
    while let Some((variant, inner)) = get_only_member(state)
        && variant.starts_with(char::is_uppercase)
    {
        state = inner;
    }
    if state.is_string() {
        Vec::new()
    } else {
        format_outline(state)
    }
}

fn get_only_member(value: &Value) -> Option<(&String, &Value)> {
    value
        .as_object()
        .filter(|object| object.len() == 1)?
        .iter()
        .next()
}

/// A value as indented lines.
fn format_outline(value: &Value) -> Vec<String> {
    let members: Vec<(String, &Value)> = match value {
        Value::Null => return Vec::new(),
        Value::Object(object) => object
            .iter()
            .map(|(key, value)| (format!("{key}:"), value))
            .collect(),
        Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        _ => return vec![value.to_string()],
    };
    let mut lines = Vec::new();
    for (label, value) in members {
        let inline = value.to_string();
        if inline.len() <= MAX_INLINE_BYTES || !(value.is_object() || value.is_array()) {
            lines.push(format!("{label} {inline}"));
        } else {
            lines.push(label);
            lines.extend(format_outline(value).iter().map(|line| format!("  {line}")));
        }
    }
    lines
}

/// Print a workflow's graph. It needs no store
#[derive(clap::Args)]
pub(super) struct Graph {
    /// The workflow, if this program has several
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// The number of its graph [default: the highest]
    #[arg(long, value_name = "N")]
    number: Option<u32>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Mermaid,
    Dot,
    Json,
    Scxml,
}

impl Graph {
    pub fn run(self, session: Session, terminal: Terminal) -> CommandResult {
        let graphs = session.builder.graphs()?;
        let names = graphs.iter().map(|graph| graph.name.clone());
        let name = choose_workflow(self.workflow, names.collect())?;
        let graph = graphs.iter().rfind(|graph| {
            graph.name == name && self.number.is_none_or(|number| number == graph.graph)
        });
        let graph = graph.ok_or_else(|| {
            CommandError::new(
                Exit::NotFound,
                format!("`{name}` has no graph of that number here"),
            )
        })?;
        terminal.report(graph, || {
            let text = match self.format {
                Format::Table => graph.table(),
                Format::Mermaid => graph.mermaid(),
                Format::Dot => graph.dot(),
                Format::Json => graph.json(),
                Format::Scxml => graph.scxml(),
            };
            let mut output = Output::new();
            text.lines().for_each(|line| output.add_line(line));
            output
        })?;
        Ok(Exit::Done)
    }
}

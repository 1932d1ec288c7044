//! A fake model that needs two tries, so that the example runs without a real one.

use serde_json::json;
use staterail::llm::{Model, Reply};

const EDITS: [(&str, &str); 2] = [
    (
        "    let middle",
        "    let mut values = values.to_vec();\n    values.sort_by(f64::total_cmp);\n    let middle",
    ),
    (
        "    values[middle]",
        "    (values[middle] + values[(values.len() - 1) / 2]) / 2.0",
    ),
];

/// Its reply depends only on the last message, so it continues after a restart.
pub fn build_fake_model() -> Model {
    Model::from_fn("scripted stand-in", |request| {
        let Some(result) = (request.messages.last()).and_then(|last| last.tool_results().next())
        else {
            return Reply::tool_call("read_file", json!({ "file": "stats.rs" }));
        };
        let source = &result.content;
        match EDITS.iter().find(|(_, new)| !source.contains(new)) {
            Some((old, new)) if result.name == "read_file" => Reply::tool_call(
                "write_source",
                json!({ "source": source.replace(old, new) }),
            ),
            _ => Reply::text("I edited `median` in stats.rs."),
        }
    })
}

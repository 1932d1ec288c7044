use staterail::{Graph, Workflow};

use crate::machine::statecharts::Contract;

/// Compares with a file under `exports/`. `STATERAIL_BLESS=1` rewrites it.
fn matches_file(name: &str, text: &str) {
    let path = format!(
        "{}/tests/machine/exports/{name}",
        env!("CARGO_MANIFEST_DIR")
    );
    if std::env::var_os("STATERAIL_BLESS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert_eq!(
        text,
        std::fs::read_to_string(path).unwrap().replace("\r\n", "\n"),
        "{name}"
    );
}

#[test]
fn each_export_shows_the_whole_chart() {
    let graph = Contract::graph();
    matches_file("contract.md", &graph.table());
    matches_file("contract.mmd", &graph.mermaid());
    matches_file("contract.dot", &graph.dot());
    matches_file("contract.scxml", &graph.scxml());
    assert_eq!(serde_json::from_str::<Graph>(&graph.json()).unwrap(), graph);
}

fn edited(from: &str, to: &str) -> Graph {
    serde_json::from_str(&Contract::graph().json().replace(from, to)).unwrap()
}

#[test]
fn text_in_a_graph_stays_text() {
    let graph = edited("submit", r#"\"]; <script>|\n%%{init}"#);
    for export in [graph.table(), graph.mermaid(), graph.dot(), graph.scxml()] {
        assert!(export.contains("script"));
        assert!(
            ["<script", "\"];", "%%", ">|"]
                .iter()
                .all(|markup| !export.contains(markup)),
            "{export}"
        );
    }
}

#[test]
fn differences_name_the_edges_that_changed() {
    assert_eq!(
        Contract::graph().differences(&edited("60s", "90s")),
        [
            "- Review --after 60s--> Dropped (`lapse`)",
            "+ Review --after 90s--> Dropped (`lapse`)"
        ]
    );
    let mut reordered = Contract::graph();
    reordered.edges.rotate_left(1);
    assert_eq!(Contract::graph().differences(&reordered), [""; 0]);
}

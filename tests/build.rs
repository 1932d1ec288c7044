//! Turns the servers that the environment names into `cfg`s, so that a test that lacks its server
//! shows as ignored, and joins the tutorial's code into one program.

use std::path::Path;
use std::{env, fs};

fn main() {
    let has_store = env::var_os("CARGO_FEATURE_POSTGRES").is_some();
    server("postgres", "STATERAIL_TEST_POSTGRES", has_store);
    server("pgbouncer", "STATERAIL_TEST_PGBOUNCER", has_store);
    server("llm_server", "STATERAIL_TEST_LLM_URL", true);
    server("mcp_sdk", "STATERAIL_TEST_MCP_PYTHON", true);
    server("postgres_tls", "STATERAIL_TEST_POSTGRES_CA", has_store);
    server("browser", "STATERAIL_TEST_BROWSER", true);
    join_tutorial();
}

/// Its blocks build on each other, as doctests cannot.
fn join_tutorial() {
    const PAGE: &str = "../docs/tutorial.md";
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE).expect("the tutorial is readable");
    let blocks = page
        .split("```")
        .filter_map(|part| part.strip_prefix("rust"));
    let doctest = format!("```rust,test_harness{}```\n", blocks.collect::<String>());
    let directory = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&directory).join("tutorial.md"), doctest).expect("OUT_DIR is writable");
}

fn server(cfg: &str, variable: &str, usable: bool) {
    println!("cargo::rustc-check-cfg=cfg({cfg})");
    println!("cargo::rerun-if-env-changed={variable}");
    if usable && env::var_os(variable).is_some() {
        println!("cargo::rustc-cfg={cfg}");
    }
}

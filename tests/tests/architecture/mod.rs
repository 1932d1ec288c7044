//! Reads the library's imports, and fails on one that points up or closes a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use syn::visit::{self, Visit};

/// For each module, its children from the bottom up. A child imports only from earlier rows.
const LAYERS: &[(&str, &[&[&str]])] = &[
    (
        "",
        &[
            &["lock", "machine"],
            &["regression"],
            &["__private", "store"],
            &["data"],
            &["engine"],
            &["llm"],
            &["agent"],
            &["error_conversion", "mcp", "ops", "testing"],
        ],
    ),
    (
        "engine",
        &[
            &["random", "text", "time"],
            &["error"],
            &["format"],
            &["config"],
            &["definition"],
            &["replay", "run"],
            &["transaction"],
            &["fan_out_cache"],
            &["reader"],
            &["runtime"],
            &["api"],
            &["maintenance", "schedules"],
            &["location"],
            &["builder"],
        ],
    ),
];

/// The modules whose files form no import cycle at any depth.
const ACYCLIC_MODULES: [&str; 4] = ["machine", "store", "data", "engine"];
/// The exception: `Workflow`, and the types in its signatures, which are generic over a `Workflow`.
const WORKFLOW_TRAIT_MODULES: [&str; 7] = [
    "call", "driver", "reply", "snapshot", "state", "target", "workflow",
];
/// The engine's modules that do no I/O.
const PURE_MODULES: [&str; 5] = ["format", "definition", "replay", "run", "transaction"];

type ItemPath = Vec<String>;

/// One use of a path. Both are relative to the crate's root, unless `target` is external.
#[derive(Clone)]
struct Import {
    module: ItemPath,
    target: ItemPath,
    is_external: bool,
}

struct ImportCollector<'a> {
    module: ItemPath,
    imports: &'a mut Vec<Import>,
}

impl ImportCollector<'_> {
    fn add_path(&mut self, path: &[String]) {
        let super_count = path
            .iter()
            .take_while(|segment| *segment == "super")
            .count();
        let (base, rest) = match path[0].as_str() {
            "crate" => (&[][..], &path[1..]),
            "self" => (&self.module[..], &path[1..]),
            "super" => (
                &self.module[..self.module.len() - super_count],
                &path[super_count..],
            ),
            _ => (&[][..], path),
        };
        self.imports.push(Import {
            module: self.module.clone(),
            target: [base, rest].concat(),
            is_external: rest.len() == path.len(),
        });
    }

    fn add_use_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let extend = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_use_tree(&extend(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.add_path(&extend(&name.ident)),
            syn::UseTree::Rename(rename) => self.add_path(&extend(&rename.ident)),
            syn::UseTree::Glob(_) => self.add_path(prefix),
            syn::UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.add_use_tree(prefix, tree)),
        }
    }
}

impl Visit<'_> for ImportCollector<'_> {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string());
        if segments.len() > 1 {
            self.add_path(&segments.collect::<Vec<_>>());
        }
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    /// `pub(in crate::engine)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn collect_source(module: ItemPath, source: &str, imports: &mut Vec<Import>) {
    ImportCollector { module, imports }.visit_file(&syn::parse_file(source).unwrap());
}

fn collect_directory(directory: &Path, parent: &[String], imports: &mut Vec<Import>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = match name {
            "tests" => continue,
            "lib" | "mod" => parent.to_vec(),
            _ => [parent, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            collect_directory(&path, &module, imports);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            collect_source(module, &fs::read_to_string(&path).unwrap(), imports);
        }
    }
}

fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

static LIBRARY_IMPORTS: LazyLock<Vec<Import>> = LazyLock::new(|| {
    let mut imports = Vec::new();
    collect_directory(&get_repository_path("core/src"), &[], &mut imports);
    imports
});

impl Import {
    /// The innermost common module, and its two children between which the import runs.
    fn find_siblings(&self) -> Option<(String, &str, &str)> {
        let depth = self
            .module
            .iter()
            .zip(&self.target)
            .position(|(from, to)| from != to);
        let depth = depth.filter(|_| !self.is_external)?;
        Some((
            self.module[..depth].join("::"),
            &self.module[depth],
            &self.target[depth],
        ))
    }

    fn describe(&self) -> String {
        format!(
            "{} imports {}",
            self.module.join("::"),
            self.target.join("::")
        )
    }
}

/// A name that is in no layer is a re-export, and counts as above all of them.
fn find_upward_imports(imports: &[Import]) -> Vec<String> {
    let points_up = |import: &&Import| {
        import.find_siblings().is_some_and(|(parent, from, to)| {
            LAYERS
                .iter()
                .filter(|(module, _)| *module == parent)
                .any(|(_, layers)| {
                    let find_layer = |name| layers.iter().position(|layer| layer.contains(&name));
                    let from_layer =
                        find_layer(from).unwrap_or_else(|| panic!("add `{from}` to LAYERS"));
                    find_layer(to).map_or(from_layer + 1 < layers.len(), |to_layer| {
                        to_layer >= from_layer
                    })
                })
        })
    };
    imports
        .iter()
        .filter(points_up)
        .map(Import::describe)
        .collect()
}

/// The imports between siblings that lie on a cycle.
fn find_cyclic_imports(imports: &[Import]) -> Vec<String> {
    let mut dependencies = BTreeMap::<_, BTreeSet<_>>::new();
    for (parent, from, to) in imports.iter().filter_map(Import::find_siblings) {
        dependencies.entry((parent, from)).or_default().insert(to);
    }
    let is_cyclic = |import: &&Import| {
        import.find_siblings().is_some_and(|(parent, from, to)| {
            let (mut reached, mut pending) = (BTreeSet::new(), vec![to]);
            while let Some(module) = pending.pop() {
                let next = dependencies
                    .get(&(parent.clone(), module))
                    .into_iter()
                    .flatten();
                pending.extend(next.filter(|&&module| reached.insert(module)));
            }
            let is_exempt = parent == "machine"
                && [from, to]
                    .iter()
                    .all(|module| WORKFLOW_TRAIT_MODULES.contains(module));
            reached.contains(from) && !is_exempt && ACYCLIC_MODULES.contains(&&*import.module[0])
        })
    };
    imports
        .iter()
        .filter(is_cyclic)
        .map(Import::describe)
        .collect()
}

fn find_impure_imports(imports: &[Import]) -> Vec<String> {
    let is_impure = |Import { module, target, .. }: &&Import| {
        let is_io = ["tokio", "tracing", "metrics"].contains(&&*target[0])
            || target
                .iter()
                .any(|name| ["Store", "Instant", "SystemTime"].contains(&&**name));
        is_io
            && matches!(&module[..], [engine, layer, ..] if engine == "engine" && PURE_MODULES.contains(&&**layer))
    };
    imports
        .iter()
        .filter(is_impure)
        .map(Import::describe)
        .collect()
}

#[test]
fn imports_point_down() {
    assert_eq!(find_upward_imports(&LIBRARY_IMPORTS), [""; 0]);
}

#[test]
fn modules_form_no_cycle() {
    assert_eq!(find_cyclic_imports(&LIBRARY_IMPORTS), [""; 0]);
}

#[test]
fn transaction_and_the_layers_below_do_no_io() {
    assert_eq!(find_impure_imports(&LIBRARY_IMPORTS), [""; 0]);
}

#[test]
fn each_rule_detects_a_violation() {
    let mut imports = LIBRARY_IMPORTS.clone();
    let source = "use super::super::{runtime::worker::Worker}; fn f() { tokio::spawn(()); crate::Engine::f() }";
    collect_source(
        ["engine", "transaction", "step"].map(String::from).into(),
        source,
        &mut imports,
    );
    let upward = "engine::transaction::step imports engine::runtime::worker::Worker";
    assert_eq!(
        find_upward_imports(&imports),
        [upward, "engine::transaction::step imports Engine::f"]
    );
    assert!(find_cyclic_imports(&imports).contains(&upward.to_owned()));
    assert_eq!(
        find_impure_imports(&imports),
        ["engine::transaction::step imports tokio::spawn"]
    );
}

#[test]
fn workflow_trait_may_not_import_the_interpreter() {
    let mut imports = LIBRARY_IMPORTS.clone();
    let module = ["machine", "snapshot"].map(String::from).into();
    collect_source(module, "use super::macrostep::Trace;", &mut imports);
    let expected = "machine::snapshot imports machine::macrostep::Trace";
    assert!(find_cyclic_imports(&imports).contains(&expected.to_owned()));
}

#[test]
fn architecture_page_matches_the_tree() {
    let page = fs::read_to_string(get_repository_path("ARCHITECTURE.md")).unwrap();
    let engine_layers = LAYERS[1].1.iter().copied().flatten();
    for layer in engine_layers {
        assert!(
            page.contains(&format!("`{layer}/`")) || page.contains(&format!("`{layer}.rs`")),
            "{layer} is missing"
        );
    }
    let directories = [
        "",
        "macros/src",
        "core/src",
        "core/src/machine",
        "core/src/store",
        "core/src/data",
        "core/src/engine",
    ];
    let code_spans = page.split('`').skip(1).step_by(2);
    for path in code_spans
        .filter(|span| span.ends_with(".rs") || span.ends_with(".sql") || span.ends_with('/'))
    {
        let exists = |directory: &&str| get_repository_path(directory).join(path).exists();
        assert!(directories.iter().any(exists), "`{path}` does not exist");
    }
}

/// Cargo ignores a suite that no binary lists.
#[test]
fn every_suite_is_in_one_test_binary() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let entries = fs::read_dir(directory).unwrap();
    let paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    let binaries: String = (paths.iter())
        .filter(|path| path.to_string_lossy().ends_with("_suites.rs"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    for suite in paths.iter().filter(|path| path.is_dir()) {
        let declaration = format!("mod {};", suite.file_name().unwrap().display());
        assert_eq!(binaries.matches(&declaration).count(), 1, "{declaration}");
    }
}

//! Checks the manual's links, its index, and its list of errors. `src/manual.rs` runs its code.

use std::fs;
use std::path::{Path, PathBuf};

fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn list_pages(directory: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(get_repository_path(directory)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

/// The page without its code blocks.
fn read_prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("\n```").step_by(2).collect()
}

/// The targets of the page's links and images, other than URLs.
fn list_relative_links(page: &Path) -> Vec<String> {
    let prose = read_prose(page);
    let targets = prose.split("](").skip(1);
    targets
        .filter_map(|rest| Some(rest.split_once(')')?.0.to_owned()))
        .filter(|target| !target.contains("://"))
        .collect()
}

/// Whether GitHub derives `anchor` from one of the page's headings.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    let prose = read_prose(page);
    let mut headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let is_removed =
            |character: char| !character.is_alphanumeric() && !"-_ ".contains(character);
        title.replace(is_removed, "").replace(' ', "-") == anchor
    })
}

#[test]
fn relative_links_and_anchors_resolve() {
    let mut broken_links = Vec::new();
    for page in list_pages("").chain(list_pages("docs")) {
        for link in list_relative_links(&page) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = match path {
                "" => page.clone(),
                _ => page.with_file_name(path),
            };
            if !target.exists() || !anchor.is_empty() && !has_anchor(&target, anchor) {
                broken_links.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken_links.is_empty(), "{broken_links:#?}");
}

/// The package is `core`, with the README, and its symlinks to the manual and the changelog.
#[test]
fn packaged_pages_link_only_to_packaged_files() {
    let root_pages = ["README.md", "CHANGELOG.md"].map(get_repository_path);
    for page in list_pages("docs").chain(root_pages) {
        let directory = page.strip_prefix(get_repository_path("")).unwrap().parent();
        let directory = get_repository_path("core").join(directory.unwrap());
        for link in list_relative_links(&page) {
            let path = link.split('#').next().unwrap();
            let packaged_path = match path.strip_prefix("../") {
                Some(root_path) => get_repository_path("core").join(root_path),
                None => directory.join(path),
            };
            let is_readme = packaged_path.ends_with("core/README.md");
            assert!(
                is_readme || packaged_path.exists(),
                "{} links to {link}, which is not packaged",
                page.display()
            );
        }
    }
}

#[test]
fn index_links_to_every_page() {
    let index = get_repository_path("docs/README.md");
    let links = list_relative_links(&index);
    let unlisted_pages: Vec<_> = list_pages("docs")
        .filter(|page| *page != index && !links.iter().any(|link| page.ends_with(link)))
        .collect();
    assert!(unlisted_pages.is_empty(), "{unlisted_pages:#?}");
}

#[test]
fn error_reference_names_every_variant() {
    let reference = read_prose(&get_repository_path("docs/errors.md"));
    for (enum_name, path) in [
        ("Error", "engine/error.rs"),
        ("Park", "engine/error.rs"),
        ("DataError", "data/error.rs"),
        ("StoreError", "store/error.rs"),
        ("Reason", "machine/refusal.rs"),
    ] {
        let source = fs::read_to_string(get_repository_path("core/src").join(path)).unwrap();
        let mut items = syn::parse_file(&source).unwrap().items.into_iter();
        let variants = items.find_map(|item| match item {
            syn::Item::Enum(item) if item.ident == enum_name => Some(item.variants),
            _ => None,
        });
        for syn::Variant { ident, .. } in variants.unwrap() {
            let spellings = [format!("`{ident}`"), format!("`{enum_name}::{ident}`")];
            assert!(
                spellings.iter().any(|name| reference.contains(name)),
                "docs/errors.md lacks `{enum_name}::{ident}`"
            );
        }
    }
}

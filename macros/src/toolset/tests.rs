//! Each error in a toolset is reported once, with its fix.

use super::expand;

/// The messages of the errors in the expansion.
fn list_errors(options: &str, item: &str) -> Vec<String> {
    let code = expand(options.parse().unwrap(), item.parse().unwrap());
    let file: syn::File = syn::parse2(code).unwrap();
    let messages = file.items.into_iter().filter_map(|item| match item {
        syn::Item::Macro(item) => Some(item.mac.parse_body::<syn::LitStr>().unwrap().value()),
        _ => None,
    });
    messages.collect()
}

#[track_caller]
fn assert_one_error(options: &str, item: &str, expected: &str) {
    let errors = list_errors(options, item);
    assert!(
        matches!(&errors[..], [error] if error.contains(expected) && error.contains("\nhelp: ")),
        "{item}: {errors:?}"
    );
}

#[test]
fn valid_toolset_has_no_error() {
    let item = r#"impl Tools {
        const LIMIT: u32 = 2;
        fn format_query(text: &str) {}
        /// Search.
        #[tool(harmless, needs_approval, timeout = TIMEOUT, retry(attempts = Self::LIMIT, max_backoff = "1m"))]
        async fn search(&self, /** Words. */ mut query: String, _: Io<Index>, index: &Index) {}
    }"#;
    assert_eq!(
        list_errors("services = Index, crate = renamed", item),
        [""; 0]
    );
}

#[test]
fn invalid_tool_has_one_error() {
    let long_name = format!("#[tool] fn {}() {{}}", "a".repeat(65));
    for (function, expected) in [
        ("#[tool(harmles)] fn f() {}", "did you mean `harmless`?"),
        ("#[tool(harmless, harmless)] fn f() {}", "given twice"),
        ("#[tool] #[tool] fn f() {}", "`#[tool]` is given twice"),
        ("#[tool(timeout = 5)] fn f() {}", "a string with a unit"),
        (r#"#[tool(timeout = "0s")] fn f() {}"#, "is zero"),
        ("#[tool(retry(attempts = 0))] fn f() {}", "out of range"),
        ("#[tool(retry(attempts = 101))] fn f() {}", "use 1 to 100"),
        ("#[tool] const F: u8 = 0;", "goes on a function"),
        ("#[tool] fn grüße() {}", "do not accept this name"),
        (&long_name, "do not accept this name"),
        ("#[tool] fn f<T>(value: T) {}", "cannot be generic"),
        ("#[tool] unsafe fn f() {}", "cannot be `unsafe`"),
        ("#[tool] fn f(&mut self) {}", "take `&self`"),
        ("#[tool] fn f(self) {}", "take `&self`"),
        ("#[tool] fn f(city: &str) {}", "cannot be a reference"),
        ("#[tool] fn f(city: impl Into<String>) {}", "`impl Trait`"),
        ("#[tool] fn f((x, y): (u8, u8)) {}", "needs a name"),
        ("#[tool] fn f(io: Io<Mailer>) {}", "the toolset has none"),
        ("fn f() {}", "has no tool"),
    ] {
        assert_one_error(
            "",
            &format!("impl Tools {{ /** Docs. */ {function} }}"),
            expected,
        );
    }
    assert_one_error("", "impl Tools { #[tool] fn f() {} }", "has no description");
}

#[test]
fn invalid_block_has_one_error() {
    let body = "{ /** Docs. */ #[tool] fn f() {} }";
    assert_one_error("", "struct Tools;", "goes on an impl block");
    assert_one_error(
        "",
        &format!("impl Trait for Tools {body}"),
        "own impl block",
    );
    assert_one_error("", &format!("impl<T> Tools<T> {body}"), "cannot be generic");
    assert_one_error(
        "service = S",
        &format!("impl Tools {body}"),
        "did you mean `services`?",
    );
    assert_one_error("services", &format!("impl Tools {body}"), "needs a value");
}

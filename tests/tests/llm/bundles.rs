//! Bundles, citations and summaries.

use std::assert_matches;

use proptest::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::{Blob, Citation, Loader, Log, Secret, Span};
use staterail::llm::{Bundle, LlmError, Model, Reply, Request, Script, Summary};
use staterail::{Engine, Failure, Io, States, workflow};

use crate::llm::fixture::{AttemptFixture, Draft, RUN_ID, VALID_REPLY};

#[derive(Debug, Deserialize, JsonSchema)]
struct Answer {
    citations: Vec<Citation>,
    best: Option<Citation>,
}

fn build_citing_reply(document: &str, span: &str) -> Reply {
    Reply::json(json!({ "citations": [{ "document": document, "span": span }], "best": null }))
}

fn build_chat(entry_count: usize) -> Log<String> {
    (0..entry_count)
        .map(|index| format!("message {index}"))
        .collect()
}

#[tokio::test]
async fn a_reply_may_cite_only_what_the_model_was_shown() {
    let spans = [
        Span::new("a.md", "1", "Short."),
        Span::new("long.md", "1", &"Too long. ".repeat(1000)),
        Span::new("b.md", "2", "Short too."),
    ];
    let script = Script::new([
        build_citing_reply("long.md", "1"),
        build_citing_reply("a.md", "2"),
        build_citing_reply("b.md", "2"),
    ]);
    let (model, attempt) = (Model::new(script.clone()), AttemptFixture::start().await);
    let bundle = Bundle::new("Answer.").spans("passages", spans).budget(200);
    let answer: Answer = model.ask(&attempt.io, bundle).await.unwrap();

    assert_eq!(
        (answer.citations[0].to_string().as_str(), answer.best),
        ("b.md#2", None)
    );
    assert_eq!(script.requests().len(), 3);
    let record = attempt.finish().await;
    assert_eq!(record.get_notes("bundle"), ["passages (a.md#1, b.md#2)"]);
    assert_eq!(record.get_notes("left_out"), ["long.md#1"]);
}

#[tokio::test]
async fn with_no_sources_nothing_can_be_cited() {
    let script = Script::new([
        build_citing_reply("a.md", "1"),
        Reply::json(json!({ "citations": [] })),
    ]);
    let (model, attempt) = (Model::new(script), AttemptFixture::start().await);
    let answer: Answer = model
        .ask(&attempt.io, Bundle::new("Answer."))
        .await
        .unwrap();
    assert!(answer.citations.is_empty());
}

#[tokio::test]
async fn the_history_keeps_the_model_the_references_and_a_digest() {
    let report = Blob::from("a long report");
    let notes = async |question: &str, pin: &str| {
        let (model, attempt) = (
            Model::new(Script::new([Reply::text(VALID_REPLY)])),
            AttemptFixture::start().await,
        );
        let bundle = Bundle::new("Write.")
            .with("question", question)
            .blob("report", &report);
        let bundle = bundle
            .secret("pin", &Secret::from(pin))
            .tail("chat", &build_chat(10), 4);
        model.ask::<Draft, _>(&attempt.io, bundle).await.unwrap();
        attempt.finish().await
    };
    let first = notes("Why?", "1234").await;
    assert_eq!(first.get_notes("model"), ["script"]);
    let parts = format!(
        "question; report (blob {}); pin (secret); chat (chat#6..=9)",
        report.id().unwrap()
    );
    assert_eq!(first.get_notes("bundle"), [parts]);
    assert_ne!(
        first.get_notes("digest"),
        notes("How?", "1234").await.get_notes("digest")
    );
    assert_eq!(
        first.get_notes("digest"),
        notes("Why?", "9999").await.get_notes("digest")
    );
}

#[tokio::test]
async fn a_bundle_that_cannot_be_sent_whole_is_refused() {
    let cases = [
        (
            Bundle::new("Write.")
                .with("ticket", "x".repeat(900))
                .budget(100),
            "too long: the bundle's instructions and values take about 307 tokens",
        ),
        (
            Bundle::new("Write.").with("ticket", 1).with("ticket", 2),
            "cannot be asked: the bundle has two parts named `ticket`",
        ),
    ];
    for (bundle, cause) in cases {
        let error = bundle.fit(&Loader::default()).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Keeps the earlier facts, and adds one for the first entry shown.
fn summarize(request: &Request) -> Reply {
    let mut facts: Vec<Value> = request.part("earlier_facts").unwrap();
    let first = &request.part::<Value>("chat").unwrap()[0];
    facts.push(json!({ "fact": first["content"], "sources": [first["source"]] }));
    Reply::json(json!({ "facts": facts }))
}

#[tokio::test]
async fn a_summary_catches_up_with_its_log_and_skips_no_entry() {
    let (model, attempt, log) = (
        Model::from_fn("rules", summarize),
        AttemptFixture::start().await,
        build_chat(40),
    );
    let mut summary = Summary::<String>::default();
    while summary.behind(&log) > 0 {
        let next = log.len() - summary.behind(&log);
        let bundle = Bundle::new("Remember.").budget(400);
        summary = model
            .summarize(&attempt.io, bundle, &summary, "chat", &log)
            .await
            .unwrap();
        let newest = summary.facts().last().unwrap();
        assert_eq!(newest.fact, format!("message {next}"));
        assert_eq!(newest.sources[0].to_string(), format!("chat#{next}"));
    }
    assert!(summary.facts().len() > 2, "one call covered it all");
}

#[tokio::test]
async fn an_entry_that_never_fits_stops_the_summary() {
    let (model, attempt) = (
        Model::from_fn("rules", summarize),
        AttemptFixture::start().await,
    );
    let log = Log::from_iter(["x".repeat(9000)]);
    let bundle = Bundle::new("Remember.").budget(400);
    let result = model
        .summarize(
            &attempt.io,
            bundle,
            &Summary::<String>::default(),
            "chat",
            &log,
        )
        .await;
    assert!(
        result
            .unwrap_err()
            .to_string()
            .contains("entry 0 of `chat` is over")
    );
}

proptest! {
    #![proptest_config(crate::llm::build_proptest_config(64))]

    #[test]
    fn a_tail_keeps_its_budget_and_loses_only_its_oldest_entries(
        entries in prop::collection::vec("\\PC{0,30}", 0..30),
        budget in 300_usize..800,
    ) {
        let log: Log<String> = entries.into_iter().collect();
        let bundle = Bundle::new("Go.").tail("chat", &log, usize::MAX).budget(budget);
        let fitted = crate::llm::block_on(bundle.fit(&Loader::default())).unwrap();
        prop_assert!(fitted.tokens() <= budget);
        for (index, source) in fitted.left_out().iter().enumerate() {
            prop_assert_eq!(&source.span, &index.to_string());
        }
    }
}

/// The user message that `bundle` becomes.
async fn render_bundle(bundle: Bundle) -> Result<Value, LlmError> {
    let script = Script::new([Reply::text(VALID_REPLY)]);
    let attempt = AttemptFixture::start().await;
    Model::new(script.clone())
        .ask::<Draft, _>(&attempt.io, bundle)
        .await?;
    Ok(serde_json::from_str(&script.requests()[0].context).unwrap())
}

#[tokio::test]
async fn list_that_would_be_sent_empty_is_a_context_overflow() {
    let long_text = "word ".repeat(1000);
    let log = Log::from_iter(["question".to_owned(), long_text.clone()]);
    for bundle in [
        Bundle::new("Answer.").tail("chat", &log, 10),
        Bundle::new("Answer.").spans("passages", [Span::new("a.md", "1", &long_text)]),
    ] {
        let result = render_bundle(bundle.budget(500)).await;
        assert_matches!(result, Err(LlmError::ContextOverflow { .. }));
    }
}

#[tokio::test]
async fn oversized_entry_does_not_displace_older_entries() {
    let log = Log::from_iter([
        "question".to_owned(),
        "word ".repeat(1000),
        "go on".to_owned(),
    ]);
    let bundle = Bundle::new("Answer.").tail("chat", &log, 10).budget(500);
    let chat = &render_bundle(bundle).await.unwrap()["chat"];
    assert_eq!(
        [&chat[0]["content"], &chat[2]["content"]],
        ["question", "go on"]
    );
    assert!(chat[1]["omitted"].as_str().unwrap().contains("too long"));
}

#[tokio::test]
async fn earlier_list_does_not_take_the_whole_budget() {
    let spans = || (0..100).map(|index| Span::new("a.md", index.to_string(), "Text."));
    let log = build_chat(100);
    for bundle in [
        Bundle::new("Answer.")
            .spans("passages", spans())
            .tail("chat", &log, 100),
        Bundle::new("Answer.")
            .tail("chat", &log, 100)
            .spans("passages", spans()),
    ] {
        let parts = render_bundle(bundle.budget(300)).await.unwrap();
        assert_eq!(
            parts["chat"].as_array().unwrap().last().unwrap()["content"],
            "message 99"
        );
        assert_eq!(parts["passages"][0]["source"]["span"], "0");
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Message {
    attachment: Blob<Vec<Blob<String>>>,
    weight: f32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Thread {
    messages: Log<Message>,
    card: Blob<Option<Secret<String>>>,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Reader {
    #[state(initial)]
    Reading,
    #[state(done)]
    Finished { error: Option<LlmError> },
}
use reader::*;

type BuildBundle = fn(&Thread) -> Bundle;

#[workflow(name = "reader", context = Thread, services = (Model, BuildBundle))]
impl Reader {
    #[effect(harmless)]
    async fn read(
        _: &Reading,
        thread: &Thread,
        io: Io<(Model, BuildBundle)>,
    ) -> Result<Draft, LlmError> {
        io.0.ask(&io, io.1(thread)).await
    }
    #[on(read.ok)]
    fn finish(_: Reading) -> Finished {
        Finished { error: None }
    }
    #[on(read.err)]
    fn store_error(_: Reading, failure: Failure<LlmError>) -> Finished {
        Finished {
            error: failure.error().cloned(),
        }
    }
}

/// The user message that is built from a thread whose blobs and logs are only in the store.
async fn render_stored_thread(build_bundle: BuildBundle) -> Result<String, LlmError> {
    let store = staterail_tests::store::fresh();
    let messages = ["first", "second"].map(|text| Message {
        attachment: Blob::new(&vec![text.into()]),
        weight: 0.1,
    });
    let thread = Thread {
        messages: messages.into_iter().collect(),
        card: Blob::new(&None),
    };
    let client = Engine::builder(store.url()).register_remote::<Reader>();
    let client = client.open().await.unwrap();
    client
        .start::<Reader>(RUN_ID, thread, Reading)
        .await
        .unwrap();

    let script = Script::new([Reply::text(VALID_REPLY)]);
    let services = (Model::new(script.clone()), build_bundle);
    let worker = Engine::builder(store.url()).register::<Reader>(services);
    let worker = worker.open().await.unwrap();
    match worker
        .wait_for::<Reader, Finished>(RUN_ID)
        .await
        .unwrap()
        .state()
        .error
    {
        Some(error) => Err(error),
        None => Ok(script.requests()[0].context.clone()),
    }
}

#[tokio::test]
async fn blobs_and_logs_inside_a_part_are_sent_as_their_content() {
    let message = |text| format!(r#"{{"attachment":["{text}"],"weight":0.1}}"#);
    let [first, second, third] = ["first", "second", "third"].map(message);

    let whole = render_stored_thread(|thread| {
        let mut thread = thread.clone();
        let attachment = Blob::new(&vec!["third".into()]);
        thread.messages.push(&Message {
            attachment,
            weight: 0.1,
        });
        Bundle::new("Read.").with("thread", thread)
    });
    let expected = format!(r#"{{"thread":{{"messages":[{first},{second},{third}],"card":null}}}}"#);
    assert_eq!(whole.await, Ok(expected));

    let tail =
        render_stored_thread(|thread| Bundle::new("Read.").tail("chat", &thread.messages, 1));
    assert!(tail.await.unwrap().contains(&second));
}

#[tokio::test]
async fn part_that_would_be_sent_as_a_reference_fails_the_call() {
    let cases: [(BuildBundle, _); 4] = [
        (
            |thread| Bundle::new("Read.").with("part", json!(thread.card)),
            "already converted",
        ),
        (
            |thread| Bundle::new("Read.").with("part", json!([thread.messages])),
            "already converted",
        ),
        (
            |_| Bundle::new("Read.").with("part", [Secret::<String>::from("PIN")]),
            "`Bundle::secret`",
        ),
        (
            |_| Bundle::new("Read.").with("part", json!(Secret::<String>::from("PIN"))),
            "`Bundle::secret`",
        ),
    ];
    for (build_bundle, cause) in cases {
        let result = render_stored_thread(build_bundle).await;
        assert_matches!(result, Err(LlmError::Setup { reason }) if reason.contains(cause));
    }
    let quotation = r#"It printed {"$blob":"00"} and {"$secret":"redacted"} and {"$inline":"00"}"#;
    let parts = render_bundle(Bundle::new("Read.").with("text", quotation)).await;
    assert_eq!(parts.unwrap()["text"], quotation);
}

//! What a model writes, and what comes of it.

use std::assert_matches;

use proptest::prelude::*;
use serde_json::json;
use staterail::Usage;
use staterail::llm::{Bundle, LlmError, Model, Reply, Script};
use staterail_tests::provider::{
    APIS, Api, Finish, INPUT_TOKENS, MockResponse, MockServer, OUTPUT_TOKENS,
};

use crate::llm::fixture::{AttemptFixture, Draft, VALID_REPLY, ask_once, parse_valid_reply};

fn compute_usage(count: u64) -> Usage {
    Usage {
        input_tokens: count * INPUT_TOKENS,
        output_tokens: count * OUTPUT_TOKENS,
    }
}

#[tokio::test]
async fn prose_fences_and_reasoning_around_a_reply_are_ignored() {
    let text = "Run ```sh\nls {a}\n``` or </think> — été";
    let object = json!({ "text": text, "confidence": 0.9 });
    let decoy = r#"{"text": "decoy", "confidence": 0.1}"#;
    let wrappings = [
        format!("{object}"),
        format!("\u{feff}```json\r\n{object:#}\r\n```\r\n"),
        format!("Here is the {{draft}} for 1 < 2:\n{object}\nHope that helps."),
        format!("<think>Maybe {decoy}, or {{\"text\": </think>\n{object}"),
        format!("Maybe {decoy}, or {{\"text\": no.</think>{object}"),
        format!("{object} That is: {object:#}"),
    ];
    for api in APIS {
        let reasoned = MockResponse::Stream {
            reasoning: decoy.into(),
            text: object.to_string(),
            finish: Finish::Complete,
        };
        let mock = MockServer::start(
            api,
            wrappings.iter().map(MockResponse::text).chain([reasoned]),
        )
        .await;
        for case in 0..=wrappings.len() {
            let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
            assert_eq!(draft.unwrap().text, text, "{api:?}, case {case}");
            assert_eq!(record.usage, compute_usage(1), "{api:?}, case {case}");
        }
    }
}

#[tokio::test]
async fn conflicting_candidates_are_sent_back_a_bounded_number_of_times() {
    let ambiguous = format!(r#"{VALID_REPLY} or perhaps {{"text": "No", "confidence": 0.9}}"#);
    for api in APIS {
        let mock = MockServer::start(api, vec![MockResponse::text(&ambiguous); 5]).await;
        let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
        let problem = "the reply holds different JSON objects".into();
        assert_eq!(draft, Err(LlmError::Invalid { problem }), "{api:?}");
        assert_eq!(mock.requests().len(), 3);
        assert_eq!(record.usage, compute_usage(3));
    }
}

#[tokio::test]
async fn a_repair_shows_the_model_its_reply_and_the_fault() {
    for api in APIS {
        let replies = [r#"{"text": "Too sure", "confidence": 7}"#, "", VALID_REPLY];
        let mock = MockServer::start(api, replies.map(MockResponse::text)).await;
        let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
        assert_eq!(draft, Ok(parse_valid_reply()), "{api:?}");

        let last = mock.requests()[2].body.to_string();
        for expected in [
            "Too sure",
            "at `/confidence`: must be <=1",
            "(nothing)",
            "no JSON object",
        ] {
            assert!(last.contains(expected), "{api:?} lacks {expected}: {last}");
        }
        let repairs = record.get_notes("repair");
        assert_eq!(
            repairs[0],
            "the reply fails the schema at `/properties/confidence/maximum`"
        );
        assert_eq!(repairs.len(), 2);
    }
}

#[tokio::test]
async fn ambiguous_or_malformed_reply_is_invalid() {
    let nested = "{\"a\":".repeat(100_000);
    let replies = [
        r#"{"text": "Yes", "confidence": 0.9, "text": "No"}"#,
        r#"{"text": "Yes", "confidence": 0.9, "urgnet": true}"#,
        r#"{"reply": oops, "inner": {"text": "Yes", "confidence": 0.9}}"#,
        r#"{"text": "Yes", "confidence": 0.9} Correction: {"text": "No", "conf"#,
        r#"<think>{"text": "Yes", "confidence": 0.9}"#,
        r#"{"text": "Yes", "confidence": "0.9"}"#,
        &nested,
    ];
    for (case, reply) in replies.into_iter().enumerate() {
        let (draft, _) =
            ask_once::<Draft>(&Model::new(Script::new([Reply::text(reply)])).repairs(0)).await;
        assert_matches!(
            draft,
            Err(LlmError::Invalid { .. }),
            "case {case}: {draft:?}"
        );
    }
}

#[tokio::test]
async fn a_rule_is_told_beforehand_and_enforced() {
    let script =
        Script::new([VALID_REPLY, r#"{"text": "Dear Ann", "confidence": 1}"#].map(Reply::text));
    let (model, attempt) = (Model::new(script.clone()), AttemptFixture::start().await);
    let draft = model.ask(&attempt.io, Bundle::new("Write."));
    let draft = draft.require("the text greets Ann", |draft: &Draft| {
        draft.text.contains("Ann")
    });
    assert_eq!(draft.await.unwrap().text, "Dear Ann");

    let requests = script.requests();
    assert!(requests[0].instructions.contains("the text greets Ann"));
    assert!(
        requests[1].repairs[0]
            .complaint
            .contains("the text greets Ann")
    );
}

#[tokio::test]
async fn a_reply_at_the_length_limit_is_truncated_even_if_it_parses() {
    let truncated = [
        MockResponse::with_finish(r#"{"text": "Hel"#, Finish::Length),
        MockResponse::with_finish(VALID_REPLY, Finish::Length), // lacks `urgent`, which has a default
        MockResponse::Stream {
            reasoning: "Let me see".into(),
            text: String::new(),
            finish: Finish::Length,
        },
    ];
    for api in APIS {
        let mock = MockServer::start(api, truncated.clone()).await;
        for case in 1..=truncated.len() {
            let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
            assert_eq!(draft, Err(LlmError::Truncated), "{api:?}, case {case}");
            assert_eq!(
                (mock.requests().len(), record.usage),
                (case, compute_usage(1))
            );
        }
    }
}

#[tokio::test]
async fn an_endless_reply_is_truncated() {
    let piece = json!({ "choices": [{ "delta": { "content": "a".repeat(1 << 16) } }] });
    let mock = MockServer::start(Api::Compatible, [MockResponse::Frames(vec![piece; 65])]).await;
    assert_eq!(
        ask_once::<Draft>(&mock.connect()).await.0,
        Err(LlmError::Truncated)
    );
}

#[tokio::test]
async fn a_refusal_and_a_content_filter_give_their_reasons_after_one_call() {
    for (api, filter) in APIS.into_iter().zip([
        "content_filter",
        "content_filter",
        "refusal",
        "SAFETY",
        "content_filter",
    ]) {
        let mock = MockServer::start(
            api,
            [
                MockResponse::Refusal("PROHIBITED_CONTENT"),
                MockResponse::with_finish(VALID_REPLY, Finish::Filtered),
            ],
        )
        .await;
        for (calls, reason) in [(1, "PROHIBITED_CONTENT"), (2, filter)] {
            let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
            assert_eq!(
                draft,
                Err(LlmError::Refused {
                    reason: reason.into()
                }),
                "{api:?}"
            );
            assert_eq!(
                (mock.requests().len(), record.usage),
                (calls, compute_usage(1))
            );
        }
    }
}

proptest! {
    #![proptest_config(crate::llm::build_proptest_config(64))]

    #[test]
    fn any_text_survives_any_prose(text in "(\\PC|[{}`\"\\\\\n]|</?think>){0,30}", prose in r"[^{<\[,]{0,30}") {
        let object = json!({ "text": text, "confidence": 0.5 });
        let script = Script::new([Reply::text(format!("{prose}{object}{prose}"))]);
        let (draft, _) = crate::llm::block_on(ask_once::<Draft>(&Model::new(script)));
        prop_assert_eq!(draft.unwrap().text, text);
    }
}

#[tokio::test]
async fn a_format_in_the_schema_is_checked() {
    #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
    struct Contact {
        #[schemars(email)]
        address: String,
    }
    let attempt = AttemptFixture::start().await;
    let replies =
        ["nobody", "a@example.com"].map(|address| Reply::json(json!({ "address": address })));
    let model = Model::new(Script::new(replies));
    let contact: Contact = model.ask(&attempt.io, Bundle::new("Find.")).await.unwrap();
    assert_eq!(contact.address, "a@example.com");
}

/// Every object with only known fields is valid, so a wrong one would pass validation.
#[derive(Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Finding {
    label: String,
    scores: std::collections::BTreeMap<String, u8>,
    cause: Option<Box<Finding>>,
}

async fn parse_finding(reply: &str) -> Result<Finding, LlmError> {
    let model = Model::new(Script::new([Reply::text(reply)])).repairs(0);
    ask_once(&model).await.0
}

#[tokio::test]
async fn object_inside_another_value_is_not_the_answer() {
    for inner in ["{}", r#"{"label": "inner"}"#] {
        for reply in [
            "{'label': 'outer', 'cause': INNER}",
            "{'label': 'a } b', 'cause': INNER}",
            "{label: \"outer\", cause: INNER}",
            "{ /* result */ \"label\": \"outer\", \"cause\": INNER}",
            "{“label”: “outer”, “cause”: INNER}",
            "{{\"label\": \"outer\", \"cause\": INNER}}",
            "\"label\": \"outer\", \"cause\": INNER}",
            "label: outer\ncause: INNER",
            "- **cause**: INNER",
            "Finding(label='outer', cause=INNER)",
            "[INNER, \"outer\"]",
            "[\"outer\", INNER]",
            "The template is INNER, so: {'label': 'outer'}",
        ] {
            let reply = reply.replace("INNER", inner);
            assert_matches!(
                parse_finding(&reply).await,
                Err(LlmError::Invalid { .. }),
                "{reply}"
            );
        }
    }
    for reply in [
        "I cannot tell, and {} would be wrong.",
        r#"{"scores": {"a": 1, "a": 2}}"#,
    ] {
        assert_matches!(
            parse_finding(reply).await,
            Err(LlmError::Invalid { .. }),
            "{reply}"
        );
    }
    assert_eq!(
        parse_finding("```json\n{}\n```").await,
        Ok(Finding::default())
    );
    let introduced = parse_finding(r#"For {{name}}, here is the label: {"label": "a:b"}"#).await;
    assert_eq!(introduced.unwrap().label, "a:b");
}

#[tokio::test]
async fn draft_inside_reasoning_is_not_the_answer() {
    let (draft, answer) = (r#"{"label": "draft"}"#, r#"{"label": "final"}"#);
    for (open, close) in [
        ("<think>", "</think>"),
        ("<Thinking>", "</Thinking>"),
        ("<thought>", "</thought>"),
        ("<reasoning effort=\"high\">", "</reasoning>"),
        ("<analysis>", "</analysis>"),
        ("<scratchpad>", "</scratchpad>"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|channel>thought", "<channel|>"),
        (
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
        ("Here is my thought process:", "Here is my response:"),
    ] {
        for reply in [
            format!("{open}Maybe {draft}.{close}{answer}"),
            format!("Maybe {draft} or {{'label': 1.{close}{answer}"),
        ] {
            assert_eq!(
                parse_finding(&reply).await.unwrap().label,
                "final",
                "{reply}"
            );
        }
        for reply in [
            format!("{open}{draft}"),
            format!("{open}{draft}{close}No answer."),
            format!("{draft}{close}"),
        ] {
            assert_matches!(
                parse_finding(&reply).await,
                Err(LlmError::Invalid { .. }),
                "{reply}"
            );
        }
    }
}

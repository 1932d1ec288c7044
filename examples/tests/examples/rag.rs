//! The `rag` workflow and its library.

use std::assert_matches;
use std::fs;

use serde_json::json;
use staterail::llm::{LlmError, Model, Reply, Script};
use staterail::testing::{Kit, Tour};
use staterail_examples::rag::states::Retrieving;
use staterail_examples::rag::{
    self, Answer, Library, Question, Rag, RagOutcome, Ranking, Services, Verdict,
};

use crate::edges;

const RUN: &str = "question";

async fn answer(model: Model, question: &str) -> (Rag, Kit) {
    let services = Services {
        library: Library::sample(),
        model,
    };
    let kit = Kit::open(|engine| engine.register::<Rag>(services))
        .await
        .unwrap();
    let run = kit
        .start::<Rag>(
            RUN,
            Question {
                text: question.into(),
            },
            Retrieving,
        )
        .await
        .unwrap();
    (run.finished().await.unwrap().state().clone(), kit)
}

#[tokio::test]
async fn every_transition_can_be_taken() {
    let spans = Library::sample().search("delivery", 2);
    let citations = vec![spans[0].citation.clone()];
    let tour = Tour::<Rag>::new(
        Question {
            text: "Delivery?".into(),
        },
        Retrieving,
    )
    .ok(RagOutcome::Retrieve, spans)
    .ok(
        RagOutcome::Rerank,
        Ranking {
            relevant: citations.clone(),
        },
    )
    .ok(
        RagOutcome::Rerank,
        Ranking {
            relevant: Vec::new(),
        },
    )
    .ok(
        RagOutcome::Write,
        Answer {
            text: "Soon.".into(),
            citations,
        },
    )
    .ok(RagOutcome::Judge, Verdict { objection: None })
    .ok(
        RagOutcome::Judge,
        Verdict {
            objection: Some("Vague.".into()),
        },
    );
    tour.walk().await.unwrap().assert_complete();
}

#[tokio::test]
async fn it_answers_with_a_citation() {
    let (state, kit) = answer(rag::stand_in(), "What does express delivery cost?").await;
    let Rag::Answered { answer } = state else {
        panic!("{state:?}")
    };
    assert!(answer.text.contains("12 euros"));
    assert_eq!(answer.citations[0].to_string(), "shipping.md#p2");
    assert!(kit.replay(RUN).await.unwrap().agrees());
}

#[tokio::test]
async fn it_asks_no_model_when_nothing_matches() {
    let script = Script::default();
    let (state, _) = answer(Model::new(script.clone()), "Who painted Guernica?").await;
    assert_matches!(state, Rag::Fallback { see, .. } if see.is_empty());
    assert!(script.requests().is_empty());
}

#[tokio::test]
async fn it_falls_back_to_passages_when_the_judge_objects_twice() {
    let wrong = Reply::json(
        json!({ "text": "It is free.", "citations": [{ "document": "shipping.md", "span": "p2" }] }),
    );
    let objection = Reply::json(json!({ "objection": "It costs 12 euros." }));
    let script = Script::new([
        LlmError::Truncated.into(),
        wrong.clone(),
        objection.clone(),
        wrong,
        objection,
    ]);
    let (state, kit) = answer(
        Model::new(script.clone()),
        "What does express delivery cost?",
    )
    .await;

    assert_matches!(state, Rag::Fallback { see, .. } if see[0].to_string() == "shipping.md#p2");
    let taken = [
        "retrieved",
        "keep_search_order",
        "written",
        "answer_again",
        "written",
        "unsupported",
    ];
    assert_eq!(edges(&kit, RUN).await, taken);
    assert!(script.requests()[3].context.contains("It costs 12 euros."));
}

#[test]
fn a_library_reads_files_as_people_save_them() {
    let text = "# Café\n\nWe open at nine.\n\nEspresso costs\n2 €.\n";
    let windows = format!(
        "\u{feff}{}",
        text.replace('\n', "\r\n")
            .replace("\r\n\r\n", "\r\n \r\n\r\n")
    );
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let read = |bytes: &[u8]| {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("menu.TXT"), bytes).unwrap();
        Library::read(directory.path()).map(|library| library.search("espresso", 5))
    };
    let expected = [staterail::data::Span::new(
        "menu.TXT",
        "p2",
        "Espresso costs 2 €.",
    )];
    for bytes in [
        text.as_bytes(),
        windows.as_bytes(),
        &utf16,
        text.replace('\n', "\r").as_bytes(),
    ] {
        assert_eq!(read(bytes).unwrap(), expected);
    }
    assert!(
        read(b"caf\xe9")
            .unwrap_err()
            .to_string()
            .contains("menu.TXT: not UTF-8")
    );
    assert!(
        read(b"")
            .unwrap_err()
            .to_string()
            .contains("not a folder with text")
    );
}

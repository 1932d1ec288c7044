//! The loop over real HTTP, against the strict mock of each provider.

use std::sync::Arc;

use serde_json::json;
use staterail::agent::states::AwaitingApproval;
use staterail::llm::{Conversation, Message};
use staterail::{Engine, any_visit};
use staterail_tests::provider::{APIS, Api, MockResponse, MockServer, MockTurn};
use staterail_tests::store::fresh;

use crate::agent::approvals::build_approval;
use crate::agent::fixture::{
    ANSWER, Backend, Chat, RUN_ID, build_agent, open_engine, say, start_chat, wait_until_idle,
};

#[tokio::test]
async fn every_provider_accepts_the_requests_of_the_loop() {
    let build_turn = |text, calls| {
        MockResponse::Turn(MockTurn {
            reasoning: "Think.",
            text,
            calls,
        })
    };
    for api in APIS {
        let first_calls = vec![
            ("get_weather", json!({ "city": "Oslo" })),
            ("get_weather", json!({ "town": "Rome" })),
            ("functions.no such tool", json!({})),
            ("export", json!({ "byte_count": 3 })),
        ];
        let responses = [
            build_turn("Let me check.", first_calls),
            build_turn("", vec![("send_email", json!({ "to": "ann" }))]),
            build_turn(ANSWER, Vec::new()),
            build_turn(ANSWER, Vec::new()),
        ];
        let mock = MockServer::start(api, responses).await;
        let model = match api {
            Api::OpenAi => mock.connect_as("openai::gpt-4.1"),
            _ => mock.connect(),
        };
        let (store, backend) = (fresh(), Arc::<Backend>::default());
        let engine = open_engine(Engine::builder(store.url()), &build_agent(model, &backend)).await;
        start_chat(&engine, Conversation::new()).await;

        say(&engine, Message::user("Mail the weather to Ann.").into()).await;
        let state = staterail_tests::wait_until("an approval", async || {
            let snapshot = engine.snapshot::<Chat>(RUN_ID).await.unwrap();
            assert_eq!(snapshot.context().outcome, None, "{api:?}");
            snapshot.get::<AwaitingApproval>()
        })
        .await;
        engine
            .send(any_visit(RUN_ID), build_approval(&state.batch.calls()[0]))
            .await
            .unwrap();
        assert_eq!(
            wait_until_idle(&engine).await.outcome,
            Some(Ok(3)),
            "{api:?}"
        );
        say(&engine, Message::user("Thanks.").into()).await;
        assert_eq!(
            wait_until_idle(&engine).await.outcome,
            Some(Ok(1)),
            "{api:?}"
        );

        assert_eq!(
            (mock.requests().len(), backend.count_starts("send_email")),
            (4, 1)
        );
        let body = mock.requests()[3].body.to_string();
        for text in [
            "celsius",
            "arguments are invalid",
            "There is no tool",
            "image/png",
        ] {
            assert!(body.contains(text), "{api:?} lacks {text:?}: {body}");
        }
        assert!(
            !body.contains(r#""functions.no such tool""#),
            "{api:?}: {body}"
        );
        engine.shutdown().await.unwrap();
    }
}

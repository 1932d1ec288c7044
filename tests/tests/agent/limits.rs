//! The limits on turns, tokens and cost.

use std::iter::repeat_n;

use staterail::Workflow;
use staterail::agent::{AgentError, Limit};
use staterail::llm::{Conversation, LlmError, Price, Prices, Reply};

use crate::agent::fixture::Behavior::Succeed;
use crate::agent::fixture::{Chat, ChatFixture, ConfigureAgent, TestAgent, build_calls};

/// A model that never stops calling a tool, at `token_count` input tokens a turn.
async fn start_endless_chat(
    token_count: u64,
    configure: impl FnOnce(TestAgent) -> TestAgent,
) -> ChatFixture {
    let reply = build_calls(&[("read", Succeed)]).costing(token_count, 0);
    ChatFixture::start_with(repeat_n(reply, 60), Conversation::new(), configure).await
}

pub fn build_prices(per_million_tokens: f64) -> Prices {
    Prices::new().with("script", Price::per_million_tokens(per_million_tokens, 0.0))
}

#[tokio::test(start_paused = true)]
async fn defaults_bound_turns_tokens_and_cost() {
    for (token_count, price, limit, request_count) in [
        (1, None, Limit::Turns, 50),
        (500_000, None, Limit::Tokens, 4),
        (100_000, Some(40.0), Limit::Cost, 3),
    ] {
        let chat = start_endless_chat(token_count, |agent| match price {
            Some(price) => agent.prices(build_prices(price)),
            None => agent,
        })
        .await;
        assert_eq!(chat.ask("Go.").await, Err(limit.into()));
        assert_eq!(chat.script.requests().len(), request_count);
        assert_eq!(chat.backend.count_starts("read"), request_count);
    }
}

#[tokio::test(start_paused = true)]
async fn each_answer_has_a_new_budget() {
    let configurations: [(ConfigureAgent, _); 3] = [
        (|agent| agent.max_turns(2), Limit::Turns),
        (|agent| agent.max_tokens(2000), Limit::Tokens),
        (
            |agent| agent.max_cost(1.5).prices(build_prices(1000.0)),
            Limit::Cost,
        ),
    ];
    for (configure, limit) in configurations {
        let chat = start_endless_chat(1000, configure).await;
        for request_count in [2, 4] {
            assert_eq!(chat.ask("Go.").await, Err(limit.into()));
            assert_eq!(chat.script.requests().len(), request_count);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cost_limit_without_a_price_fails_before_any_request() {
    let chat = start_endless_chat(1, |agent| agent.max_cost(1.0)).await;
    let error = chat.ask("Go.").await.unwrap_err().to_string();
    assert!(error.contains("model `script` has no price"), "{error}");
    assert!(chat.script.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_a_transient_model_error_is_retried() {
    let rate_limit = Reply::from(LlmError::RateLimited { retry_after: None });
    let chat = ChatFixture::start([LlmError::Truncated.into(), rate_limit]).await;
    assert_eq!(
        chat.ask("Go.").await,
        Err(AgentError::Model(LlmError::Truncated))
    );
    assert_eq!(chat.ask("Shorter.").await, Ok(1));
    assert_eq!(chat.script.requests().len(), 3);
}

#[test]
fn loop_is_part_of_the_chart() {
    let chart = Chat::graph().mermaid();
    for name in [
        "Generating",
        "AwaitingApproval",
        "CallingTools",
        "OverBudget",
        "has_turns_left",
    ] {
        assert!(chart.contains(name), "{name}: {chart}");
    }
}

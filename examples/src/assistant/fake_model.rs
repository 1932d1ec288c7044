//! A scripted model that reacts to a few keywords, and streams its replies word by word.

use std::time::Duration;

use serde_json::{Value, json};
use staterail::llm::{Message, Model, OnText, Provider, Reply, Request, Role, async_trait};

const HELP: &str = "I am a scripted model, so I know only a few requests. Try \"What is the \
    weather in Oslo?\", \"What time is it?\", \"Remember that I like tea\", \"Show my notes\", \
    \"Email the weather in Oslo to ada@example.com\" or \"Tell me a story\".";

const STORY: &str = "The night train left at ten, with forty passengers and one crate of bees. \
    At midnight a storm cut the power, and the train stopped between two stations. The driver \
    was not worried, because the signal box had written down every switch that it had set.\n\n\
    When the lights came back, the box read its own notes, and went on from the last line. No \
    switch was set twice, and none was forgotten. The passengers slept through all of it.\n\n\
    The train arrived at dawn, nine minutes late. The bees went to work in an orchard, and the \
    driver went to bed. The end.";

/// Returns a model that takes `word_delay` for each word.
pub fn create_fake_model(word_delay: Duration) -> Model {
    Model::new(FakeModel { word_delay })
}

struct FakeModel {
    word_delay: Duration,
}

#[async_trait]
impl Provider for FakeModel {
    fn name(&self) -> &str {
        "scripted model"
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        let reply = choose_reply(request);
        for word in reply.text.as_deref().unwrap_or("").split_inclusive(' ') {
            on_text(word);
            tokio::time::sleep(self.word_delay).await;
        }
        reply
    }
}

fn choose_reply(request: &Request) -> Reply {
    if request.tools.is_empty() {
        return Reply::text("The user has been trying out the assistant.");
    }
    let mut turn = request
        .messages
        .rsplit(|message| message.role == Role::User);
    let after_prompt = turn.next().unwrap_or_default();
    let results = Vec::from_iter(after_prompt.iter().flat_map(Message::tool_results));
    let prompt = (request.messages.iter()).rfind(|message| message.role == Role::User);
    let prompt = prompt.map(Message::text).unwrap_or_default();

    let is_punctuation = |character: char| character.is_ascii_punctuation();
    let words =
        Vec::from_iter((prompt.split_whitespace()).map(|word| word.trim_matches(is_punctuation)));
    let mentions = |keyword: &str| words.iter().any(|word| word.eq_ignore_ascii_case(keyword));
    let address = words.iter().find(|word| word.contains('@'));
    let city = words.iter().skip_while(|&&word| word != "in").nth(1);
    let city = city.copied().unwrap_or("Oslo");

    match (&results[..], address) {
        ([], _) if mentions("remember") => Reply::tool_call("save_note", json!({ "text": prompt })),
        ([], _) if mentions("weather") => Reply::tool_call("get_weather", json!({ "city": city })),
        ([], Some(to)) => Reply::tool_call("send_email", json!({ "to": to, "body": prompt })),
        ([], _) if mentions("time") => Reply::tool_call("get_time", json!({})),
        ([], _) if mentions("notes") => Reply::tool_call("list_notes", json!({})),
        ([], _) if mentions("story") => Reply::text(STORY),
        ([], _) => Reply::text(HELP),
        ([weather], Some(to)) if weather.name == "get_weather" && !weather.is_error => {
            let body = describe_weather(city, &weather.content);
            Reply::text("I will note that, and send it once you approve.")
                .with_tool_call("save_note", json!({ "text": body }))
                .with_tool_call("send_email", json!({ "to": to, "body": body }))
        }
        ([.., last], _) => Reply::text(match results.iter().find(|result| result.is_error) {
            Some(failure) => format!("{} reported an error. {}", failure.name, failure.content),
            None if last.name == "get_weather" => describe_weather(city, &last.content),
            None => format!("Done. {} returned: {}", last.name, last.content),
        }),
    }
}

fn describe_weather(city: &str, forecast: &str) -> String {
    let forecast: Value = serde_json::from_str(forecast).unwrap_or_default();
    let sky = forecast["sky"].as_str().unwrap_or("unknown");
    format!("The weather in {city}: {sky}, {} °C.", forecast["celsius"])
}

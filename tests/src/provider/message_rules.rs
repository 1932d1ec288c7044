//! What each provider requires of a request's messages and tools.

use std::collections::{BTreeSet, VecDeque};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::Api;
use super::request_rules::{check_fields, require};
use super::turns::{compute_signature, sign_thinking};

/// One piece of the messages, in no provider's terms.
enum Item<'a> {
    User,
    Assistant,
    Call(&'a Value),
    Result(&'a Value),
}

fn list_elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn check_text(text: &Value) -> Result<(), String> {
    let is_present = text.as_str().is_some_and(|text| !text.trim().is_empty());
    require(is_present, "no text is blank")
}

fn check_identifier(value: &Value, max_length: usize) -> Result<(), String> {
    let text = value.as_str().unwrap_or_default();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    require(
        (1..=max_length).contains(&text.len()) && text.bytes().all(is_allowed),
        "a name or an ID is valid",
    )
}

fn check_file(media_type: &str, data: &str, is_pdf: bool) -> Result<(), String> {
    let expected_prefix = if is_pdf { "application/pdf" } else { "image/" };
    require(
        media_type.starts_with(expected_prefix) && STANDARD.decode(data).is_ok(),
        "a file has its type and is in Base64",
    )
}

fn check_data_url(url: &Value, is_pdf: bool) -> Result<(), String> {
    let url = url.as_str().and_then(|url| url.strip_prefix("data:"));
    let (media_type, data) = url
        .and_then(|url| url.split_once(";base64,"))
        .ok_or("no data URL")?;
    check_file(media_type, data, is_pdf)
}

fn check_arguments(text: &Value) -> Result<(), String> {
    let arguments = serde_json::from_str::<Value>(text.as_str().unwrap_or_default());
    require(
        arguments.is_ok_and(|value| value.is_object()),
        "arguments are a JSON object",
    )
}

/// The content of a message in either of OpenAI's APIs.
fn check_openai_content(api: Api, content: &Value) -> Result<(), String> {
    if !content.is_array() {
        return check_text(content);
    }
    list_elements(content).iter().try_for_each(|part| {
        match (
            api == Api::Responses,
            part["type"].as_str().unwrap_or_default(),
        ) {
            (false, "text") | (true, "input_text") => check_text(&part["text"]),
            (false, "image_url") => check_data_url(&part["image_url"]["url"], false),
            (false, "file") => check_text(&part["file"]["filename"])
                .and(check_data_url(&part["file"]["file_data"], true)),
            (true, "input_image") => check_fields(part, "type image_url detail", "")
                .and(check_data_url(&part["image_url"], false)),
            (true, "input_file") => check_fields(part, "type filename file_data", "")
                .and(check_data_url(&part["file_data"], true)),
            (_, kind) => Err(format!("unknown content type `{kind}`")),
        }
    })
}

fn read_chat_messages(api: Api, body: &Value) -> Result<Vec<Item<'_>>, String> {
    let mut items = Vec::new();
    for (index, message) in list_elements(&body["messages"]).iter().enumerate() {
        match message["role"].as_str().unwrap_or_default() {
            "system" if index == 0 => check_text(&message["content"])?,
            "user" => {
                // The chat templates of many open models require it.
                require(!matches!(items.last(), Some(Item::User)), "roles alternate")?;
                check_openai_content(api, &message["content"])?;
                items.push(Item::User);
            }
            "assistant" => {
                check_fields(message, "role", "content tool_calls reasoning_content")?;
                let calls = list_elements(&message["tool_calls"]);
                if calls.is_empty() {
                    check_fields(message, "role content", "reasoning_content")?;
                    check_text(&message["content"])?;
                }
                items.push(Item::Assistant);
                for call in calls {
                    check_fields(call, "id type function", "")?;
                    check_arguments(&call["function"]["arguments"])?;
                    items.push(Item::Call(&call["id"]));
                }
            }
            "tool" => {
                check_fields(message, "role tool_call_id content", "")?;
                items.push(Item::Result(&message["tool_call_id"]));
            }
            role => return Err(format!("unexpected role `{role}`")),
        }
    }
    Ok(items)
}

fn read_responses_input(body: &Value) -> Result<Vec<Item<'_>>, String> {
    let input = list_elements(&body["input"]).iter();
    let items = input.map(|item| match item["type"].as_str().unwrap_or("message") {
        "message" => {
            check_fields(item, "role content", "phase")?;
            check_openai_content(Api::Responses, &item["content"])?;
            Ok(if item["role"] == "user" {
                Item::User
            } else {
                Item::Assistant
            })
        }
        "reasoning" => {
            check_fields(item, "type id summary encrypted_content", "")?;
            let expected = compute_signature(Api::Responses, body, &item["id"]);
            require(
                item["encrypted_content"] == expected,
                "the encrypted content is valid",
            )?;
            Ok(Item::Assistant)
        }
        "function_call" => {
            check_fields(item, "type call_id name arguments", "")?;
            check_arguments(&item["arguments"])?;
            Ok(Item::Call(&item["call_id"]))
        }
        "function_call_output" => {
            check_fields(item, "type call_id output", "")?;
            Ok(Item::Result(&item["call_id"]))
        }
        kind => Err(format!("unknown item type `{kind}`")),
    });
    items.collect()
}

fn read_anthropic_messages(body: &Value) -> Result<Vec<Item<'_>>, String> {
    let mut items = Vec::new();
    for (index, message) in list_elements(&body["messages"]).iter().enumerate() {
        let is_user = message["role"] == "user";
        let speaker = || if is_user { Item::User } else { Item::Assistant };
        let blocks = list_elements(&message["content"]);
        if blocks.is_empty() {
            check_text(&message["content"])?;
            items.push(speaker());
        }
        for block in blocks {
            let mut item = speaker();
            match (is_user, block["type"].as_str().unwrap_or_default()) {
                (_, "text") => check_text(&block["text"])?,
                (true, kind @ ("image" | "document")) => {
                    let get = |name: &str| block["source"][name].as_str().unwrap_or_default();
                    require(get("type") == "base64", "a file is inline")?;
                    check_file(get("media_type"), get("data"), kind == "document")?;
                }
                (false, "thinking" | "redacted_thinking") => {
                    let signature = block.get("signature").unwrap_or(&block["data"]);
                    let expected = sign_thinking(body, index, &block["thinking"]);
                    require(*signature == expected, "a thinking block has its signature")?;
                }
                (false, "tool_use") => {
                    check_fields(block, "type id name input", "")?;
                    require(block["input"].is_object(), "the input is an object")?;
                    item = Item::Call(&block["id"]);
                }
                (true, "tool_result") => {
                    check_fields(block, "type tool_use_id", "content is_error")?;
                    if block["is_error"] == true {
                        check_text(&block["content"])?;
                    }
                    item = Item::Result(&block["tool_use_id"]);
                }
                (_, kind) => return Err(format!("unexpected block `{kind}`")),
            }
            items.push(item);
        }
    }
    Ok(items)
}

fn read_gemini_contents(body: &Value) -> Result<Vec<Item<'_>>, String> {
    let mut items = Vec::new();
    let mut call_names = Vec::new();
    for content in list_elements(&body["contents"]) {
        let parts = list_elements(&content["parts"]);
        require(!parts.is_empty(), "a content has parts")?;
        let list_names = |kind: &str| -> Vec<&Value> {
            parts
                .iter()
                .filter_map(|part| part.get(kind)?.get("name"))
                .collect()
        };
        require(
            list_names("functionResponse") == call_names,
            "one content answers all calls, by name and in order",
        )?;
        call_names = list_names("functionCall");
        if let Some(first_call) = parts.iter().find(|part| part.get("functionCall").is_some()) {
            let expected =
                compute_signature(Api::Gemini, body, &first_call["functionCall"]["args"]);
            let signature = &first_call["thoughtSignature"];
            require(
                *signature == expected || signature == "skip_thought_signature_validator",
                "the first call has its thought signature",
            )?;
        }
        for part in parts {
            items.push(if let Some(call) = part.get("functionCall") {
                require(call["args"].is_object(), "the arguments are an object")?;
                Item::Call(&call["id"])
            } else if let Some(result) = part.get("functionResponse") {
                require(result["response"].is_object(), "the response is an object")?;
                Item::Result(&result["id"])
            } else {
                if let Some(file) = part.get("inlineData") {
                    let get = |name: &str| file[name].as_str().unwrap_or_default();
                    check_file(
                        get("mimeType"),
                        get("data"),
                        get("mimeType").ends_with("pdf"),
                    )?;
                } else if part.get("thoughtSignature").is_none() {
                    check_text(&part["text"])?;
                }
                if content["role"] == "user" {
                    Item::User
                } else {
                    Item::Assistant
                }
            });
        }
    }
    Ok(items)
}

pub fn check_messages(api: Api, body: &Value) -> Result<(), String> {
    let items = match api {
        Api::OpenAi | Api::Compatible => read_chat_messages(api, body)?,
        Api::Responses => read_responses_input(body)?,
        Api::Anthropic => read_anthropic_messages(body)?,
        Api::Gemini => read_gemini_contents(body)?,
    };
    require(
        matches!(items.first(), Some(Item::User)),
        "the first message is the user's",
    )?;
    require(
        matches!(items.last(), Some(Item::User | Item::Result(_))),
        "the last message is not the model's",
    )?;
    let (mut open_calls, mut used_ids) = (VecDeque::new(), BTreeSet::new());
    for item in items {
        match item {
            Item::Call(id) => {
                if api != Api::Compatible {
                    check_identifier(id, 40)?;
                }
                require(used_ids.insert(id.to_string()), "call IDs are unique")?;
                open_calls.push_back(id);
            }
            Item::Result(id) => {
                require(open_calls.pop_front() == Some(id), "a result has its call")?
            }
            Item::User | Item::Assistant => {
                require(open_calls.is_empty(), "a call is followed by its result")?;
            }
        }
    }
    require(open_calls.is_empty(), "a call has its result")
}

pub fn check_tools(api: Api, body: &Value) -> Result<(), String> {
    let tools = match api {
        Api::Gemini => &body["tools"][0]["functionDeclarations"],
        _ => &body["tools"],
    };
    let tools = list_elements(tools);
    let has_tool_fields =
        ["tools", "tool_choice", "toolConfig"].map(|name| body.get(name).is_some());
    require(
        !tools.is_empty() || has_tool_fields == [false; 3],
        "`tools` is not empty, and is set if the choice is",
    )?;
    require(
        api != Api::OpenAi
            || tools.is_empty()
            || body["model"] != "gpt-6-luna"
            || body["reasoning_effort"] == "none",
        "a reasoning model calls tools only through the Responses API",
    )?;
    tools.iter().try_for_each(|tool| {
        let (function, schema_name, other_fields) = match api {
            Api::OpenAi | Api::Compatible => (&tool["function"], "parameters", ""),
            Api::Responses => (tool, "parameters", "type strict"),
            Api::Anthropic => (tool, "input_schema", ""),
            Api::Gemini => (tool, "parametersJsonSchema", ""),
        };
        check_fields(
            function,
            &format!("name {schema_name} {other_fields}"),
            "description",
        )?;
        check_identifier(&function["name"], 64)?;
        let schema = &function[schema_name];
        require(
            schema["type"] == "object" && schema["properties"].is_object(),
            "a tool's schema is an object with properties",
        )
    })
}

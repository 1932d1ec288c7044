//! The assistant in a terminal, and in a browser whose server is not the worker.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use staterail_tests::browser::Browser;
use staterail_tests::store::{self, TestStore};
use staterail_tests::wait_until;

const STORY_START: &str = "The night train left";
const STORY_END: &str = "The end.";
const MAIL_PROMPT: &str = "Email the weather in Oslo to ada@example.com\n";
/// The story then takes about a minute, and a mail is never confirmed.
const SLOW_STORY: [&str; 2] = ["--word-delay", "500"];
const SLOW_MAIL: [&str; 4] = ["--word-delay", "0", "--mail-delay", "3600000"];
const NO_DELAY: [&str; 4] = ["--word-delay", "0", "--mail-delay", "0"];

/// Dropping it kills the process with `SIGKILL`.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A SQLite store, where the next worker takes over from a killed one at once.
struct AssistantFixture(TestStore);

impl AssistantFixture {
    fn new() -> Self {
        Self(store::sqlite())
    }

    fn create_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_assistant"));
        command.args(args).current_dir(self.0.directory());
        command.env("STATERAIL_STORE", self.0.url());
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        command
    }

    fn start_worker(&self, options: &[&str]) -> Process {
        Process(
            self.create_command(&["worker"])
                .args(options)
                .spawn()
                .unwrap(),
        )
    }

    /// Returns the server and its address.
    fn start_server(&self, address: &str) -> (Process, String) {
        let mut server = self.create_command(&["--listen", address]).spawn().unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next();
        let address = url
            .unwrap()
            .unwrap()
            .replace("http://", "")
            .replace('/', "");
        (Process(server), address)
    }

    fn read_lines(&self, file_name: &str) -> Vec<Value> {
        parse_lines(&fs::read_to_string(self.0.directory().join(file_name)).unwrap_or_default())
    }

    fn run_command(&self, args: &[&str]) -> Vec<Value> {
        let output = self.create_command(args).arg("--json").output().unwrap();
        parse_lines(str::from_utf8(&output.stdout).unwrap())
    }

    fn run_terminal_chat(&self, input: &str) -> String {
        let mut chat = self
            .create_command(&NO_DELAY)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        chat.stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        let output = chat.wait_with_output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }
}

fn parse_lines(text: &str) -> Vec<Value> {
    (text.lines().map(|line| serde_json::from_str(line).unwrap())).collect()
}

/// Waits until the reply has more than `length` bytes, and returns it.
async fn wait_for_streamed_text(browser: &Browser, length: usize) -> String {
    let has_grown = format!("document.querySelector('#streamed').textContent.length > {length}");
    browser.wait_for_expression(&has_grown).await;
    browser.get_texts("#streamed").concat()
}

async fn wait_until_idle(browser: &Browser) {
    browser
        .wait_for_expression("document.querySelector('#stop').hidden")
        .await;
}

#[test]
fn workflow_and_tools_take_at_most_80_lines_of_code() {
    let lines = include_str!("../../src/assistant/mod.rs")
        .lines()
        .map(str::trim);
    let line_count = lines
        .filter(|line| !line.is_empty() && !line.starts_with("//"))
        .count();
    assert!(line_count <= 80, "{line_count} lines");
}

#[test]
fn terminal_chat_asks_before_it_sends_mail_and_remembers_across_sessions() {
    let fixture = AssistantFixture::new();
    let output = fixture.run_terminal_chat(
        "Remember that I like tea\nWhat time is it?\nWrite to bob@example.com\nn\nWrite to ada@example.com\ny\n",
    );
    for expected in [
        "get_time returned",
        "Allow send_email",
        "reported an error",
        "sent to ada@",
    ] {
        assert!(output.contains(expected), "{expected} is not in {output}");
    }
    let recipients = Vec::from_iter(
        fixture
            .read_lines("outbox.jsonl")
            .into_iter()
            .map(|mail| mail["to"].clone()),
    );
    assert_eq!(recipients, ["ada@example.com"]);
    let output = fixture.run_terminal_chat("Show my notes\n");
    assert!(
        output.contains("I like tea") && !output.contains("get_time"),
        "{output}"
    );
}

#[test]
fn server_refuses_a_foreign_host_and_a_form_post() {
    let fixture = AssistantFixture::new();
    let (_server, address) = fixture.start_server("127.0.0.1:0");
    for (request_line, host, status) in [
        ("PUT /chats/chat", "localhost", "200"),
        ("GET /chats/chat", "example.com", "403"),
        ("POST /chats/chat/events/stop", "localhost", "415"),
    ] {
        let (mut socket, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(
            socket,
            "{request_line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        socket.read_to_string(&mut response).unwrap();
        assert_eq!(response.split(' ').nth(1), Some(status), "{response}");
    }
}

#[tokio::test]
#[cfg_attr(not(browser), ignore = "needs Chromium: set STATERAIL_TEST_BROWSER")]
async fn reply_streams_survives_a_reload_a_server_restart_and_a_killed_worker_and_stops() {
    let (browser, fixture) = (Browser::lock().await, AssistantFixture::new());
    let (server, address) = fixture.start_server("127.0.0.1:0");
    browser.open(&format!("http://{address}/"));
    browser.wait_for_text("#status", "No worker").await;
    browser.save_screenshot("assistant-empty");
    let worker = fixture.start_worker(&SLOW_STORY);
    browser
        .fill("#prompt", "Tell me a <b>story</b>, a story\n")
        .await;
    let first = wait_for_streamed_text(&browser, 0).await;
    let second = wait_for_streamed_text(&browser, first.len()).await;
    assert!(second.starts_with(&first) && !second.contains(STORY_END));

    browser.open(&format!("http://{address}/"));
    let reloaded = wait_for_streamed_text(&browser, second.len()).await;
    assert!(reloaded.starts_with(&second), "{reloaded}");
    drop(server);
    browser.wait_for_text("#status", "Reconnecting").await;
    let before_restart = browser.get_texts("#streamed").concat();
    let _server = fixture.start_server(&address);
    let resumed =
        wait_for_streamed_text(&browser, before_restart.len().max(STORY_START.len())).await;
    assert_eq!(resumed.rfind(STORY_START), Some(0), "{resumed}");

    browser.click("#stop").await;
    wait_until_idle(&browser).await;
    browser.open(&format!("http://{address}/"));
    browser
        .wait_for_text("#messages .assistant", &resumed)
        .await;
    assert_eq!(
        browser.get_texts(".user .text"),
        ["Tell me a <b>story</b>, a story"]
    );
    let stopped = browser.get_texts(".assistant .text").concat();
    assert!(!stopped.contains(STORY_END), "{stopped}");

    browser.fill("#prompt", "Another story\n").await;
    wait_for_streamed_text(&browser, 0).await;
    browser.fill("#prompt", "What time is it?\n").await;
    browser.wait_for_text("#queued", "What time").await;
    browser.save_screenshot("assistant-streaming");
    drop(worker);
    let _worker = fixture.start_worker(&NO_DELAY);
    browser
        .wait_for_text("#messages", "get_time returned")
        .await;
    let replies = browser.get_texts(".assistant .text");
    assert_eq!((replies.len(), &replies[0]), (3, &stopped));
    assert!(replies[1].rfind(STORY_START) == Some(0) && replies[1].ends_with(STORY_END));
    assert_eq!(browser.get_texts("#streamed"), [""; 0]);
    assert_eq!(browser.take_console_errors(), "");
}

#[tokio::test]
#[cfg_attr(not(browser), ignore = "needs Chromium: set STATERAIL_TEST_BROWSER")]
async fn edited_mail_is_sent_once_although_the_worker_is_killed_in_the_tool() {
    let (browser, fixture) = (Browser::lock().await, AssistantFixture::new());
    let (_server, address) = fixture.start_server("127.0.0.1:0");
    let worker = fixture.start_worker(&SLOW_MAIL);
    browser.open(&format!("http://{address}/"));
    browser.wait_for_text("#suggestions", "story").await;
    browser.fill("#prompt", MAIL_PROMPT).await;
    browser
        .fill(".approval [name=to]", "grace@example.com")
        .await;
    browser.audit_page("assistant-approval");
    assert_eq!(fixture.read_lines("outbox.jsonl").len(), 0);
    browser.click(".approval [value=approve]").await;

    // The note is stored, and the mail is delivered but not confirmed.
    wait_until("the note and the mail", async || {
        let is_noted = fixture.run_command(&["show", "chat"])[0]["effects"][0]["settled"] == 1;
        (is_noted && fixture.read_lines("outbox.jsonl").len() == 1).then_some(())
    })
    .await;
    drop(worker);
    let _worker = fixture.start_worker(&NO_DELAY);
    browser
        .wait_for_text("#messages", "send_email reported an error")
        .await;
    browser
        .wait_for_text("#messages", "save_note finished")
        .await;
    let [mail] = &fixture.read_lines("outbox.jsonl")[..] else {
        panic!("expected one mail");
    };
    assert_eq!(mail["to"], "grace@example.com");
    assert_eq!(fixture.read_lines("notes.jsonl").len(), 1);
    let frames = fixture.run_command(&["stream", "chat"]);
    let lookups = frames
        .iter()
        .filter(|frame| frame["data"] == "Looking up Oslo");
    assert_eq!(lookups.count(), 1);

    browser.fill("#prompt", "Write to bob@example.com\n").await;
    browser.click(".approval [value=approve]").await;
    browser
        .wait_for_text("#messages .assistant", "sent to bob@")
        .await;
    assert_eq!(fixture.read_lines("outbox.jsonl").len(), 2);
    browser.save_screenshot("assistant-recovered");
}

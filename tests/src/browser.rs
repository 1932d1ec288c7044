//! Headless Chromium, driven through `chromedriver`.
//!
//! Commands block their thread, so a test that also serves the page needs the `multi_thread` runtime.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, io, thread};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::try_wait_until;

/// The width and height of a desktop's window, in CSS pixels.
pub const DESKTOP: (u32, u32) = (1400, 960);
/// The width and height of a phone's window, in CSS pixels.
pub const PHONE: (u32, u32) = (390, 844);

/// A static is never dropped, so this script ends its own process group, and deletes the profile,
/// when the test process exits and closes the script's standard input.
const SUPERVISOR_SCRIPT: &str = r#"
    chromedriver --port=0 &
    exec >/dev/null
    read -r _
    trap '' TERM
    kill 0
    sleep 1
    rm -rf "$1"
"#;
/// Programs, in order of preference, with their names in WebDriver. The headless shell is the same
/// renderer without a user interface, and takes less CPU time.
const BROWSERS: [(&str, &str); 4] = [
    ("chromium-headless-shell", "chrome-headless-shell"),
    ("chromium", "chrome"),
    ("chromium-browser", "chrome"),
    ("google-chrome", "chrome"),
];
const AXE_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/node_modules/axe-core/axe.min.js"
);

/// WebDriver's codes of the keys that type no character.
pub mod keys {
    /// Tab.
    pub const TAB: &str = "\u{e004}";
    /// Enter.
    pub const ENTER: &str = "\u{e007}";
    /// The left arrow.
    pub const LEFT: &str = "\u{e012}";
    /// The right arrow.
    pub const RIGHT: &str = "\u{e014}";
}

/// The one browser of a test process.
pub struct Browser {
    _supervisor: Child,
    agent: ureq::Agent,
    session_url: String,
}

impl Browser {
    /// Waits until no other test uses the browser, and resets it to a blank, light desktop window.
    pub async fn lock() -> MutexGuard<'static, Self> {
        static BROWSER: LazyLock<Mutex<Browser>> = LazyLock::new(|| Mutex::new(Browser::start()));
        let browser = BROWSER.lock().await;
        browser.evaluate("location.protocol === 'http:' && localStorage.clear()");
        browser.open("about:blank");
        browser.set_window_size(DESKTOP);
        browser.set_color_scheme("light");
        browser.take_console_errors();
        browser
    }

    fn start() -> Self {
        let profile = tempfile::tempdir().expect("a temporary directory").keep();
        let mut supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR_SCRIPT, "sh"])
            .arg(&profile)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("`sh` is on the PATH");
        let mut output = BufReader::new(supervisor.stdout.take().expect("stdout is piped"));
        let port = (&mut output).lines().find_map(|line| {
            let line = line.ok()?;
            let (_, port) = line.split_once("successfully on port ")?;
            port.trim_end_matches('.').parse::<u16>().ok()
        });
        let port = port.expect("`chromedriver` is on the PATH");
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        let config = ureq::Agent::config_builder().proxy(None);
        let mut browser = Self {
            _supervisor: supervisor,
            agent: config.http_status_as_error(false).build().into(),
            session_url: format!("http://127.0.0.1:{port}/session"),
        };
        let session = browser.send_command("", &build_capabilities(&profile));
        browser.session_url += &format!("/{}", session["sessionId"].as_str().expect("an ID"));
        browser
    }

    fn try_send_command(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let request = self.agent.post(format!("{}{path}", self.session_url));
        let mut response = request.send(body.to_string()).expect("the driver responds");
        let reader = BufReader::new(response.body_mut().as_reader());
        let mut json: Value = serde_json::from_reader(reader).expect("the response is JSON");
        match response.status().is_success() {
            true => Ok(json["value"].take()),
            false => Err(json["value"]["message"].take()),
        }
    }

    fn send_command(&self, path: &str, body: &Value) -> Value {
        let result = self.try_send_command(path, body);
        result.unwrap_or_else(|message| panic!("{path}: {message}"))
    }

    /// Sends a command of the Chrome DevTools Protocol.
    pub fn send_devtools_command(&self, command: &str, parameters: Value) -> Value {
        let mut body = json!({ "cmd": command });
        body["params"] = parameters;
        self.send_command("/goog/cdp/execute", &body)
    }

    /// Navigates to `url`, and waits for its `load` event.
    pub fn open(&self, url: &str) {
        self.send_command("/url", &json!({ "url": url }));
    }

    /// Sets the viewport, such as [`DESKTOP`] or [`PHONE`].
    pub fn set_window_size(&self, (width, height): (u32, u32)) {
        let metrics =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.send_devtools_command("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Sets `prefers-color-scheme` to `light` or `dark`.
    pub fn set_color_scheme(&self, scheme: &str) {
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.send_devtools_command("Emulation.setEmulatedMedia", media);
    }

    /// Returns the value of a JavaScript expression. A promise is awaited.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.execute(&format!("return {expression}"))
    }

    fn execute(&self, script: &str) -> Value {
        self.send_command("/execute/sync", &json!({ "script": script, "args": [] }))
    }

    /// Returns the rendered text of each visible element that matches `selector`.
    pub fn get_texts(&self, selector: &str) -> Vec<String> {
        let elements = build_visible_query(selector);
        let texts = self.evaluate(&format!(
            "{elements}.map(e => e.innerText ?? e.textContent)"
        ));
        serde_json::from_value(texts).expect("a list of strings")
    }

    /// Waits until a JavaScript expression is `true`.
    pub async fn wait_for_expression(&self, expression: &str) {
        self.wait_for(expression, || self.evaluate(expression) == true)
            .await;
    }

    /// Waits until a visible element that matches `selector` contains `text`.
    pub async fn wait_for_text(&self, selector: &str, text: &str) {
        let (elements, text) = (build_visible_query(selector), json!(text));
        self.wait_for_expression(&format!(
            "{elements}.some(e => e.textContent.includes({text}))"
        ))
        .await;
    }

    /// After a timeout, panics with the page's text and errors.
    async fn wait_for(&self, description: &str, condition: impl Fn() -> bool) {
        if try_wait_until(async || condition()).await.is_none() {
            let (text, errors) = (self.get_texts("body").concat(), self.take_console_errors());
            panic!("timed out waiting for {description}\n{errors}\n{text}");
        }
    }

    /// Clicks the first element that matches `selector`, once there is one.
    pub async fn click(&self, selector: &str) {
        self.send_element_command(selector, "click", json!({}))
            .await;
    }

    /// Replaces the text of an input. A final `\n` presses Enter.
    pub async fn fill(&self, selector: &str, text: &str) {
        self.send_element_command(selector, "clear", json!({}))
            .await;
        self.send_element_command(selector, "value", json!({ "text": text }))
            .await;
    }

    /// Retries until the element exists and is interactable.
    async fn send_element_command(&self, selector: &str, command: &str, body: Value) {
        let try_send = || {
            let query = json!({ "using": "css selector", "value": selector });
            let reference = self.try_send_command("/element", &query).ok()?;
            let id = reference.as_object()?.values().next()?.as_str()?;
            self.try_send_command(&format!("/element/{id}/{command}"), &body)
                .ok()
        };
        self.wait_for(&format!("{command} on {selector}"), || try_send().is_some())
            .await;
    }

    /// Presses and releases each of `keys` in the focused element. See [`keys`].
    pub fn press_keys(&self, keys: &str) {
        let actions = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let actions = Vec::from_iter(actions);
        self.perform_actions(json!({ "type": "key", "id": "keyboard", "actions": actions }));
    }

    /// Performs the actions of one WebDriver input source, such as a pointer's.
    pub fn perform_actions(&self, source: Value) {
        self.send_command(
            "/actions",
            &json!({ "actions": Value::Array(vec![source]) }),
        );
    }

    /// Presses Tab until the focused element matches `selector`, and panics if none does.
    pub fn tab_to(&self, selector: &str) {
        const MAX_PRESSES: usize = 200;
        let is_focused = format!("document.activeElement.matches({})", json!(selector));
        for _ in 0..MAX_PRESSES {
            if self.evaluate(&is_focused) == true {
                return;
            }
            self.press_keys(keys::TAB);
        }
        panic!("{MAX_PRESSES} presses of Tab did not reach {selector}");
    }

    /// Saves the whole page as `NAME.png`, if `STATERAIL_TEST_SCREENSHOTS` names a directory.
    pub fn save_screenshot(&self, name: &str) {
        let Some(directory) = env::var_os("STATERAIL_TEST_SCREENSHOTS") else {
            return;
        };
        let options = json!({ "captureBeyondViewport": true });
        let screenshot = self.send_devtools_command("Page.captureScreenshot", options);
        let png = BASE64_STANDARD.decode(screenshot["data"].as_str().unwrap_or_default());
        let path = Path::new(&directory).join(format!("{name}.png"));
        fs::write(path, png.expect("base64")).expect("the directory is writable");
    }

    /// Runs axe-core's default rules, and returns a line for each element that violates one.
    pub fn find_accessibility_violations(&self) -> String {
        if self.evaluate("'axe' in window") == false {
            let source = fs::read_to_string(AXE_PATH);
            self.execute(&source.expect("axe-core is installed: run scripts/install-axe"));
        }
        let lines = self.evaluate(
            "axe.run({ resultTypes: ['violations'], preload: false }).then(({ violations }) =>
                violations.flatMap(({ id, nodes }) =>
                    nodes.map(node => `${id} at ${node.target}: ${node.failureSummary}\\n`)).join(''))",
        );
        lines.as_str().expect("a string").to_owned()
    }

    /// Asserts that the page fits the window and has no accessibility violation or console error, on
    /// a desktop and a phone. Saves screenshots of both in both color schemes.
    pub fn audit_page(&self, name: &str) {
        // The layout does not depend on the scheme, so two runs of axe-core cover both variables.
        for (size, scheme, is_checked) in [
            (PHONE, "light", false),
            (PHONE, "dark", true),
            (DESKTOP, "dark", false),
            (DESKTOP, "light", true),
        ] {
            self.set_window_size(size);
            self.set_color_scheme(scheme);
            let name = format!("{name}-{scheme}-{}", size.0);
            self.save_screenshot(&name);
            if is_checked {
                let width = self.evaluate("document.documentElement.scrollWidth");
                assert_eq!(width, size.0, "{name} overflows the window");
            }
            // The markup does not depend on the store, and axe-core is most of a page's cost.
            if is_checked && crate::store::is_sqlite_configured() {
                let violations = self.find_accessibility_violations();
                assert!(violations.is_empty(), "{name}:\n{violations}");
            }
        }
        assert_eq!(self.take_console_errors(), "", "{name}");
    }

    /// Returns the script errors and content security policy violations since the last call.
    pub fn take_console_errors(&self) -> String {
        let log = self.send_command("/se/log", &json!({ "type": "browser" }));
        // Chromium also logs each response with an error status, which tests cause on purpose.
        let entries = log.as_array().into_iter().flatten();
        let errors = entries.filter(|entry| entry["source"] != "network");
        errors.map(Value::to_string).collect()
    }
}

fn build_visible_query(selector: &str) -> String {
    let selector = json!(selector);
    format!("[...document.querySelectorAll({selector})].filter(e => e.checkVisibility())")
}

fn build_capabilities(profile: &Path) -> Value {
    let profile_argument = format!("--user-data-dir={}", profile.display());
    let mut arguments = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--hide-scrollbars",
        &profile_argument,
    ];
    // Chromium has no sandbox for root. The profile's owner is the current user.
    if profile.metadata().is_ok_and(|metadata| metadata.uid() == 0) {
        arguments.push("--no-sandbox");
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    let find_program = |(program, browser_name)| {
        let mut paths = env::split_paths(&search_path).map(|directory| directory.join(program));
        Some((paths.find(|path| path.is_file())?, browser_name))
    };
    let found = BROWSERS.into_iter().find_map(find_program);
    let (binary, browser_name) = found.expect("`chromium` is on the PATH");
    json!({ "capabilities": { "alwaysMatch": {
        "browserName": browser_name,
        "goog:chromeOptions": { "binary": binary, "args": arguments },
        "goog:loggingPrefs": { "browser": "ALL" },
        // On a busy machine, axe-core can exceed the default of 30 seconds.
        "timeouts": { "script": 120_000 },
    } } })
}

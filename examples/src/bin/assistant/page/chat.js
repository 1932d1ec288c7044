// The page has two sources. The view has the stored messages and the pending approvals. The stream
// has the reply that is being written, which is shown until the view has it too.

const POLL_INTERVAL_MS = 500;

const runId = new URLSearchParams(location.search).get("chat") || "chat";
const chatUrl = `chats/${encodeURIComponent(runId)}`;
const byId = (id) => document.getElementById(id);

let view;
/** The index after the last message that is in the page. */
let renderedCount = 0;
/** The last model call in the stream, with its text so far. */
let reply;
let progress = "";
let requestError = "";
let isConnected = true;
let lastRefreshNumber = 0;
let renderedRefreshNumber = 0;

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function setText(id, text) {
  // Setting the same text would make a screen reader repeat it.
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function createBubble(role, text) {
  const speaker = createElement("span", "speaker", role === "user" ? "You: " : "Assistant: ");
  return createElement("p", `message ${role}`, speaker, createElement("span", "text", text));
}

function createToolLine(summary, details, isError) {
  const className = isError ? "tool failed" : "tool";
  return createElement("details", className, createElement("summary", "", summary), createElement("pre", "", details));
}

function createPart(role, { text, reasoning, tool_call: call, tool_result: result }) {
  if (call) return createToolLine(`Requested ${call.name}`, call.arguments, false);
  if (result) return createToolLine(`${result.name} ${result.is_error ? "reported an error" : "finished"}`, result.content, result.is_error);
  if (reasoning) return createElement("p", "reasoning", reasoning.text);
  return text ? createBubble(role, text) : "";
}

/** Every argument of `send_email` is a string, so each gets a text field. */
function createApproval({ approval_id, name, arguments: shown }) {
  const form = byId("approval").content.firstElementChild.cloneNode(true);
  form.dataset.id = approval_id;
  form.querySelector("h2").textContent = `Allow ${name}?`;
  for (const [key, value] of Object.entries(shown)) {
    const field = Object.assign(createElement("textarea", "", value), { name: key, rows: 1 });
    form.querySelector(".actions").before(createElement("label", "", key, field));
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    const fields = [...form.querySelectorAll("textarea")];
    const plain = Object.fromEntries(fields.map((field) => [field.name, field.value]));
    const isEdited = fields.some((field) => field.value !== shown[field.name]);
    if (event.submitter.value === "reject") sendEvent("reject_call", { approval_id, reason: null });
    else if (isEdited) sendEvent("edit_call", { approval_id, arguments: { plain } });
    else sendEvent("approve_call", { approval_id });
  };
  return form;
}

/** Keeps the forms that are still pending, with what the user has typed in them. */
function renderApprovals() {
  const pending = new Map(view.pending_calls.map((call) => [call.approval_id, call]));
  for (const form of [...byId("approvals").children]) {
    if (!pending.delete(form.dataset.id)) form.remove();
  }
  byId("approvals").append(...[...pending.values()].map(createApproval));
}

function describeStatus() {
  if (!isConnected) return "Reconnecting…";
  if (view.pending_calls.length > 0) return "Waiting for your approval";
  if (!view.has_worker) return "No worker is running. Start one with: assistant worker";
  return view.is_responding ? progress || "Responding…" : "";
}

function render() {
  if (!view) return;
  const page = document.documentElement;
  const isAtBottom = page.scrollHeight - page.scrollTop - page.clientHeight < 80;

  for (const { role, parts } of view.messages.slice(Math.max(renderedCount - view.first_index, 0))) {
    byId("messages").append(...parts.map((part) => createPart(role, part)));
  }
  renderedCount = view.first_index + view.messages.length;
  const unstored = reply?.message_index >= renderedCount ? reply : { text: "", reasoning: "" };
  setText("streamed", unstored.text);
  setText("reasoning", unstored.reasoning);
  renderApprovals();
  byId("queued").replaceChildren(...view.queued_texts.map((text) => createBubble("user", text)));
  byId("suggestions").hidden = renderedCount > 0;
  byId("stop").hidden = !view.is_responding;
  setText("status", describeStatus());
  setText("error", requestError || view.error || "");

  if (isAtBottom) page.scrollTop = page.scrollHeight;
}

function handleFrame(frame) {
  if (frame.run_id !== runId) return; // A subagent has a conversation of its own.
  if (frame.type === "begin") [reply, progress] = [{ ...frame, text: "", reasoning: "" }, ""];
  if (frame.type === "progress") progress = frame.data;
  if (frame.effect_key === reply?.effect_key) {
    if (frame.type === "text" || frame.type === "reasoning") reply[frame.type] += frame.data;
    if (frame.type === "retract") reply.text = reply.reasoning = "";
    if (frame.type === "end" && reply.message_index >= renderedCount) refreshView();
  }
  render();
}

async function request(path, options) {
  const response = await fetch(chatUrl + path, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function refreshView() {
  const refreshNumber = ++lastRefreshNumber;
  const next = await request("").then((response) => response.json()).catch(() => undefined);
  // Responses can overtake each other.
  if (refreshNumber < renderedRefreshNumber) return;
  [view, isConnected, renderedRefreshNumber] = [next ?? view, next !== undefined, refreshNumber];
  render();
}

/** Returns whether the run has accepted the event. */
async function sendEvent(name, fields) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields) };
  requestError = await request(`/events/${name}`, options).then(() => "", (error) => error.message);
  if (!requestError) byId("prompt").focus();
  await refreshView();
  return !requestError;
}

byId("composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = byId("prompt").value.trim();
  byId("prompt").value = "";
  if (text && !(await sendEvent("say", { text }))) byId("prompt").value ||= text;
};
byId("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
byId("stop").onclick = () => sendEvent("stop", null);
byId("new-chat").search = `?chat=${crypto.randomUUID()}`;
for (const button of byId("suggestions").querySelectorAll("button")) {
  button.onclick = () => sendEvent("say", { text: button.textContent });
}

try {
  await request("", { method: "PUT" });
  await refreshView();
  // It starts at the oldest frame, and after a lost connection resumes by `Last-Event-ID`.
  new EventSource(`${chatUrl}/stream`).onmessage = (event) => handleFrame(JSON.parse(event.data));
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    if (!document.hidden) await refreshView();
  }
} catch (error) {
  setText("error", error.message);
}

// Posts the forms that `pages/form.rs` renders.
//
// JSON is built as text, because parsing it would round large integers.

import { fetchWithToken } from "./session.js";

/** Above the engine's own limit on a request. A form with a `.result` acts on many runs, and has none. */
const POST_TIMEOUT_MS = 35_000;

const NO_RESPONSE = {
  error: "unavailable",
  message: "the server did not respond, so this may have been sent: check the timeline before you try again",
};

function listFields(parent) {
  const getParent = (field) => field.parentElement.closest("[data-kind], [data-variant], form");
  return [...parent.querySelectorAll("[data-kind]")].filter((field) => getParent(field) === parent);
}

function isBlank(field) {
  const controls = field.matches("input, textarea, select") ? [field] : field.querySelectorAll("input:not([type=hidden]), textarea, select");
  return [...controls].every((control) => control.value === "");
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Returns `undefined` for a member that is omitted. */
function serializeField(field) {
  const { kind, blank } = field.dataset;
  if (blank && isBlank(field)) return blank === "null" ? "null" : undefined;
  if (kind === "record") return `{${serializeMembers(field)}}`;
  if (kind === "enum") return serializeVariant(field);
  if (kind === "json" && field.value === "") return undefined;
  // A type that serde does not describe may take a string, which should need no quotes.
  return kind === "json" && isJson(field.value) ? field.value : JSON.stringify(field.value);
}

function serializeVariant(field) {
  const name = field.querySelector("select").value;
  if (name === "") return undefined;
  const payload = [...field.children].find((child) => child.dataset.variant === name);
  if (!payload) return JSON.stringify(name);
  return `{${JSON.stringify(name)}:${serializeField(listFields(payload)[0]) ?? "null"}}`;
}

function serializeMembers(parent) {
  return listFields(parent).flatMap((field) => {
    const value = serializeField(field);
    return value === undefined ? [] : `${JSON.stringify(field.dataset.field)}:${value}`;
  });
}

function ignoresStep(form) {
  return form.querySelector("[data-ignores-step]:checked") !== null;
}

function buildRequestBody(form) {
  const { call, into } = form.dataset;
  const body = ignoresStep(form) ? JSON.stringify({ ...JSON.parse(form.dataset.body), step: undefined }) : form.dataset.body;
  const inputs = serializeMembers(form);
  const members = [body.slice(1, -1), ...(into ? [`"${into}":{${inputs}}`] : inputs)];
  if (call === "send") {
    // One deduplication key for each form, so that a retry after a lost response takes no second step.
    form.dataset.key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    members.push(`"key":"${form.dataset.key}"`);
  }
  return `{${members.filter(Boolean)}}`;
}

/** Shows a message of the API, whose names are in backticks, or hides `element` if there is none. */
function showMessage(element, message = "") {
  const parts = message.split("`").map((text, index) =>
    index % 2 ? Object.assign(document.createElement("code"), { textContent: text }) : text);
  element.replaceChildren(...parts);
  element.hidden = message === "";
}

/** Disables each form whose step is outdated or that is being sent, and shows the chosen variants. */
export function updateForms() {
  const hasNotice = document.getElementById("change-notice") !== null;
  for (const form of document.querySelectorAll("#actions form")) {
    const isStale = (hasNotice || "stale" in form.dataset) && !ignoresStep(form);
    form.classList.toggle("stale", isStale);
    form.querySelector("fieldset").disabled = isStale;
    form.querySelector("button").disabled = isStale;
    for (const payload of form.querySelectorAll("[data-variant]")) {
      payload.hidden = payload.dataset.variant !== payload.parentElement.querySelector("select").value;
    }
  }
}

/** Updates `form` in place of a morph, so that it keeps its text. Returns false if it is another form. */
export function reuseForm(form, newForm) {
  if (form.dataset.call !== newForm.dataset.call) return false;
  if (form.dataset.body === newForm.dataset.body) return true;
  // Only in a run's actions does the ID of the parent identify a form across steps.
  if (!form.closest("#actions")) return false;
  form.dataset.body = newForm.dataset.body;
  delete form.dataset.key;
  delete form.dataset.stale;
  showMessage(form.querySelector(".error"));
  return true;
}

/** Posts `form`, and returns the response's JSON. A form with a `.result` shows its message, and is sent once. */
export async function submitForm(form) {
  // The button is not disabled, because it would lose the focus.
  form.ariaBusy = "true";
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: buildRequestBody(form) };
  if (!form.querySelector(".result")) request.signal = AbortSignal.timeout(POST_TIMEOUT_MS);
  const reply = await fetchWithToken(`api/${form.dataset.call}`, request)
    .then((response) => response.json())
    .catch(() => NO_RESPONSE);
  form.ariaBusy = null;
  showMessage(form.querySelector(".error"), reply.error && reply.message);
  if (reply.error === "stale") form.dataset.stale = "";
  if (!reply.error) {
    const result = form.querySelector(".result");
    if (result) {
      showMessage(result, reply.message);
      form.querySelector("button").disabled = true;
    }
    form.reset();
    delete form.dataset.key;
    const details = form.closest("#actions details");
    if (details) details.open = false;
  }
  updateForms();
  return reply;
}

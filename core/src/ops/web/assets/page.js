// Loads pages, and refreshes the current one in place.

import { reuseForm, updateForms } from "./forms.js";
import { Idiomorph } from "./idiomorph.js";
import { fetchWithToken, isSignInVisible, updateSession } from "./session.js";
import { absoluteFormat, updateTimes } from "./times.js";

const REFRESH_INTERVAL_MS = 1000;
const WARNING_DELAY_MS = 3000;
const REQUEST_TIMEOUT_MS = 30_000;

const content = document.getElementById("content");
const warning = document.getElementById("connection-warning");

/** What `content` shows. It is null until the first response. */
let current = null;
/** The query parameters that name the step that the reader has acknowledged. See `pages/changes.rs`. */
let baseline = null;
/** By run ID, the last baseline at which a run had decisions. It outlasts a visit to a blob or an entry. */
const baselinesByRun = new Map();
/** Aborts the latest request, so that a newer one supersedes it. */
let requestController = null;
let warningTimer = null;
let isPointerDown = false;

function getPageUrl() {
  return location.origin + location.pathname + location.search;
}

/** With no form but a closed "Terminate", the reader is only watching, and needs no notice. */
function buildRefreshUrl() {
  const isDeciding = content.querySelector("#change-notice, #actions[data-has-decisions], #actions [open]");
  return buildPageUrl(isDeciding || baseline?.is_own_step ? baseline : null);
}

function buildPageUrl(parameters) {
  const url = new URL(getPageUrl());
  for (const [name, value] of Object.entries(parameters ?? {})) url.searchParams.set(name, value);
  return url;
}

function getRunId() {
  return location.pathname.replace(/\/$/, "").endsWith("/run") ? new URLSearchParams(location.search).get("id") : null;
}

function adoptBaseline(root) {
  const actions = root.querySelector("#actions")?.dataset;
  baseline = actions ? { seen_run: actions.run, seen_step: actions.step } : null;
  if (root.querySelector("#change-notice, #actions[data-has-decisions]")) baselinesByRun.set(getRunId(), baseline);
  else if (actions) baselinesByRun.delete(getRunId());
}

function showWarning() {
  if (!warning.hidden) return;
  const age = current ? ` This page is from ${absoluteFormat.format(current.loadedAt)}, and may be out of date.` : "";
  warning.textContent = `The server is not responding.${age} Trying again…`;
  warning.hidden = false;
}

/** Returns the status, text and document of the page, or null if it failed or was superseded. */
async function fetchPage(url, isRefresh) {
  requestController?.abort();
  const { signal } = (requestController = new AbortController());
  warningTimer ??= setTimeout(showWarning, WARNING_DELAY_MS);
  const response = await fetchWithToken(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]) })
    .then(async (response) => ({ status: response.status, text: await response.text() }))
    .catch(() => ({ status: 0, text: "" }));
  if (signal.aborted) return null;
  requestController = null;

  const { status, text } = response;
  const page = new DOMParser().parseFromString(text, "text/html");
  // A transient failure must not replace the page, and what was typed into it, with an error.
  const isFailure = !page.querySelector("#content") || (isRefresh && status >= 500 && current.status < 500);
  if (isFailure) {
    showWarning();
    return null;
  }
  clearTimeout(warningTimer);
  warningTimer = null;
  warning.hidden = true;
  return { status, text, page };
}

/** The callbacks that keep what the reader has opened, typed or ticked. */
function buildRefreshCallbacks(newContent) {
  const keepsActions = !baseline?.is_own_step && newContent.querySelector("#change-notice") && content.querySelector("#actions [open]");
  return {
    beforeNodeMorphed(node, newNode) {
      if (!(node instanceof Element)) return true;
      // An open form stays, disabled, even if the run no longer accepts it.
      if (node.id === "actions") return !keepsActions;
      if (node.matches("form[data-call]")) return !reuseForm(node, newNode);
      return !node.matches("form[method=get] :is(input, textarea, select), .zoom input");
    },
    beforeAttributeUpdated: (name) => name !== "open",
  };
}

function applyPage(page, url, isRefresh) {
  const newContent = page.getElementById("content");
  const hadFocus = content.contains(document.activeElement);
  updateTimes(newContent);
  document.title = page.title;
  content.toggleAttribute("data-refresh", newContent.hasAttribute("data-refresh"));
  document.getElementById("read-only").hidden = page.getElementById("read-only").hidden;
  Idiomorph.morph(document.getElementById("sections"), page.getElementById("sections"));

  const isSameView = current && hasSameSubject(current.url, url);
  const callbacks = isRefresh ? buildRefreshCallbacks(newContent) : {};
  adoptBaseline(newContent);
  if (isSameView) {
    Idiomorph.morph(content, [...newContent.childNodes], { morphStyle: "innerHTML", callbacks });
  } else {
    content.replaceChildren(...newContent.childNodes);
  }
  updateForms();
  const hasLostFocus = hadFocus && !content.contains(document.activeElement);
  if (hasLostFocus || (current && !isSameView)) content.focus({ preventScroll: true });
}

/** Whether two URLs differ at most in a filter, a cursor or an entry of one history. */
function hasSameSubject(...urls) {
  const [first, second] = urls.map((url) => new URL(url));
  return first.pathname === second.pathname && first.searchParams.get("id") === second.searchParams.get("id");
}

/** Loads the page at the current URL. A poll leaves the page as it is during a click or a post. */
export async function loadPage({ isPoll = false } = {}) {
  const url = getPageUrl();
  const isRefresh = current?.url === url;
  const response = await fetchPage(isRefresh ? buildRefreshUrl() : buildPageUrl(baselinesByRun.get(getRunId())), isRefresh);
  if (!response) return;
  const { status, text, page } = response;
  updateSession(status !== 401);
  if (status === 401) {
    document.title = page.title;
    if (current) current.text = null;
    return;
  }
  const isPosting = content.querySelector("[aria-busy]");
  if (isPoll && isRefresh && (isPointerDown || isPosting)) {
    if (isPosting && Date.now() - current.loadedAt > WARNING_DELAY_MS) showWarning();
    return;
  }
  if (!isRefresh || !isPoll || text !== current.text) applyPage(page, url, isRefresh);
  current = { url, status, text, loadedAt: new Date() };
}

export async function navigate(link) {
  const [from, to] = [new URL(location), new URL(link, location)];
  if (to.href !== from.href) {
    history.replaceState({ scrollY }, "");
    history.pushState(null, "", to);
  }
  await loadPage();
  const isStep = hasSameSubject(from, to) && [from, to].every((url) => url.searchParams.has("at"));
  if (!isStep) scrollTo(0, 0);
}

/** Loads the page as if the reader had seen `step`. An operator's command is the entry after the baseline. */
export function acknowledgeStep({ run = baseline?.seen_run, step = Number(baseline?.seen_step) + 1, isOwnStep = false }) {
  baseline = run ? { seen_run: run, seen_step: step, is_own_step: isOwnStep } : null;
  baselinesByRun.set(getRunId(), baseline);
  return loadPage();
}

export function clearPage() {
  content.replaceChildren();
  current = baseline = null;
  baselinesByRun.clear();
}

function pollPage() {
  const isLive = content.hasAttribute("data-refresh") && !isSignInVisible();
  if (!document.hidden && !requestController && (isLive || !warning.hidden)) loadPage({ isPoll: true });
}

/** The first response has content if the mounting application has signed the reader in. */
export function adoptInitialPage() {
  if (!content.hasChildNodes()) return;
  current = { url: getPageUrl(), status: 200, text: null, loadedAt: new Date() };
  adoptBaseline(content);
  updateTimes(content);
}

export function startPolling() {
  setInterval(pollPage, REFRESH_INTERVAL_MS);
  setInterval(() => updateTimes(content), REFRESH_INTERVAL_MS);
  document.addEventListener("visibilitychange", pollPage);
  // A row that moved between a press and its release would swallow the click.
  for (const type of ["pointerdown", "pointermove"]) addEventListener(type, ({ buttons }) => (isPointerDown = buttons > 0));
  for (const type of ["pointerup", "pointercancel", "contextmenu", "change", "blur"]) addEventListener(type, () => (isPointerDown = false));
}

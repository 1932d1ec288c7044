// The entry point, which handles the reader's input. The server renders all the markup.

import { submitForm, updateForms } from "./forms.js";
import { acknowledgeStep, adoptInitialPage, clearPage, loadPage, navigate, startPolling } from "./page.js";
import { deleteToken, offerToken, takeTokenFromUrl } from "./session.js";

const TOAST_DURATION_MS = 4000;

let toastTimer = null;

function showToast(text) {
  const toast = document.getElementById("toast");
  Object.assign(toast, { hidden: false, textContent: text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_DURATION_MS);
}

async function postForm(form) {
  const reply = await submitForm(form);
  if (!form.closest("[data-refresh]")) return;
  if (reply.error) return loadPage();
  showToast(reply.held ? "Held: it is applied when the run can take it." : (reply.message ?? "Done."));
  // A held event has changed nothing yet.
  return reply.held ? loadPage() : acknowledgeStep({ step: reply.applied?.step, isOwnStep: true });
}

function buildSearchUrl(form, submitter) {
  const url = new URL(form.getAttribute("action") ?? "", location);
  url.search = new URLSearchParams([...new FormData(form, submitter)].filter(([, value]) => value !== ""));
  return url;
}

function showEntry(seq) {
  const url = new URL(location);
  url.searchParams.set("at", seq);
  navigate(url);
}

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.closest("#sign-in")) {
    offerToken(new FormData(form).get("token"));
    loadPage();
  } else if (!form.dataset.call) {
    navigate(buildSearchUrl(form, event.submitter));
  } else if (!form.ariaBusy) {
    postForm(form);
  }
});

addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("#acknowledge")) acknowledgeStep(target.dataset);
  if (target.matches("#sign-out")) {
    deleteToken();
    clearPage();
    loadPage();
  }
  const href = target.closest("a[href]")?.getAttribute("href");
  if (!href || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (href.startsWith("#")) document.getElementById(href.slice(1))?.focus();
  else navigate(href);
});

addEventListener("change", ({ target }) => {
  if (target.matches("#stepper input")) showEntry(target.value);
  updateForms();
});

addEventListener("keydown", (event) => {
  const { target } = event;
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const slider = document.querySelector("#stepper input[type=range]");
  if (!offset || !slider || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const isEditing = target.matches("textarea, select, input:not([type=range], [type=checkbox])");
  const isPanning = target.matches(".canvas") && target.scrollWidth > target.clientWidth;
  if (isEditing || isPanning) return;
  event.preventDefault();
  // The URL changes at once, so no press is lost while a page loads.
  const seq = Number(new URLSearchParams(location.search).get("at")) + offset;
  if (seq >= Number(slider.min) && seq <= Number(slider.max)) showEntry(seq);
});

addEventListener("toggle", ({ target }) => {
  const isOpenedAction = target.matches(".action[open]") && target.contains(document.activeElement);
  if (isOpenedAction) target.querySelector("fieldset :is(input:not([type=hidden]), textarea, select)")?.focus();
}, { capture: true });

addEventListener("popstate", async ({ state }) => {
  takeTokenFromUrl();
  await loadPage();
  if (state) scrollTo(0, state.scrollY);
});

// Another tab has signed in or out.
addEventListener("storage", ({ key, newValue }) => {
  if (!key?.startsWith("staterail:")) return;
  if (newValue === null) clearPage();
  loadPage();
});

takeTokenFromUrl();
adoptInitialPage();
loadPage();
startPolling();

// The access token, and the sign-in form.

// Local storage is separate for each port, unlike cookies.
const STORAGE_KEY = `staterail:${new URL(".", location).pathname}`;

const signInPage = document.getElementById("sign-in");

/** A token from a link or the sign-in form. It is stored once the server has accepted it. */
let candidateToken = null;

export function fetchWithToken(url, options = {}) {
  const token = candidateToken ?? localStorage.getItem(STORAGE_KEY);
  const authorization = token ? { authorization: `Bearer ${token}` } : {};
  return fetch(url, { ...options, headers: { ...authorization, ...options.headers } });
}

/** `text` is a token, or contains a link that has one. */
export function offerToken(text) {
  const fragment = text.match(/#(token=\S*)/)?.[1];
  const token = fragment ? new URLSearchParams(fragment).get("token") : text.trim();
  // `fetch` throws on a header that is not ASCII.
  candidateToken = token.replace(/[^!-~]/g, "?");
}

/** Moves a token from the URL's fragment to the next request. */
export function takeTokenFromUrl() {
  if (!location.hash.startsWith("#token=")) return;
  offerToken(location.hash);
  history.replaceState(history.state, "", location.pathname + location.search);
}

export function deleteToken() {
  candidateToken = null;
  localStorage.removeItem(STORAGE_KEY);
}

export function isSignInVisible() {
  return !signInPage.hidden;
}

/** Shows either the content or the sign-in form, and keeps what was typed into each. */
export function updateSession(isAuthorized) {
  const input = signInPage.querySelector("input");
  if (isAuthorized && candidateToken) localStorage.setItem(STORAGE_KEY, candidateToken);
  if (isAuthorized) input.value = "";
  signInPage.querySelector(".error").hidden = isAuthorized || candidateToken === null;
  candidateToken = null;
  signInPage.hidden = isAuthorized;
  document.getElementById("content").hidden = !isAuthorized;
  document.getElementById("sign-out").hidden = !isAuthorized || !localStorage.getItem(STORAGE_KEY);
  if (!isAuthorized) input.focus();
}

// Whose page this is. All tabs share one session, through the browser's storage.
//
// Whatever is asked, kept or shown belongs to one session. When that is over, its requests are
// aborted, and every module that keeps something is told to drop it.

const KEY = "allot-session";

/** The session that this tab shows. The stored one may differ until `catchUp` is called. */
let token = localStorage.getItem(KEY);
let life = new AbortController();

/** @returns {Session} */
export function current() {
  return { token, signal: life.signal };
}

export function isSignedIn() {
  return token !== null;
}

/**
 * Any module that keeps something between two drawings must drop it here.
 * @param {(cause: string) => void} forget `cause` is the server's, if it refused the session.
 */
export function onChange(forget) {
  addEventListener("sessionchange", (event) => {
    forget(event instanceof CustomEvent ? event.detail : "");
  });
}

/** Follows what another tab has done. @param {string} [cause] */
export function catchUp(cause = "") {
  const stored = localStorage.getItem(KEY);
  if (stored === token) return;
  life.abort();
  [token, life] = [stored, new AbortController()];
  dispatchEvent(new CustomEvent("sessionchange", { detail: cause }));
}

/** Gives the session that was there before. @param {string | null} next */
export function replace(next) {
  const previous = localStorage.getItem(KEY);
  if (next === null) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  catchUp();
  return previous;
}

/**
 * Drops a session that the server has refused. One that has since taken its place stays.
 * @param {Session} session
 * @param {string} cause
 */
export function drop(session, cause) {
  const isStored = localStorage.getItem(KEY) === session.token;
  if (isStored) localStorage.removeItem(KEY);
  catchUp(isStored ? cause : "");
}

// A tab that was frozen, or kept for the back button, has missed the storage's events.
for (const event of ["storage", "pageshow", "visibilitychange"]) {
  addEventListener(event, () => catchUp());
}

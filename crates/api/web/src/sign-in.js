// What a browser with no session sees.

import { signIn, signInWithToken, trouble } from "./api.js";
import { h, redraw, reload } from "./dom.js";
import { prose } from "./parts.js";
import * as sessions from "./session.js";
import { sentence } from "./words.js";

/** Why the last link, token or session did not work. Each try, and each new session, ends it. */
let refusal = "";
sessions.onChange((cause) => {
  refusal = cause;
});

/** @param {Promise<void>} attempt */
async function awaitSession(attempt) {
  dismiss();
  await attempt.catch((error) => {
    refusal = trouble(error);
  });
}

function dismiss() {
  refusal = "";
  redraw();
}

/** @param {string} code From `allot open`. */
export function followLink(code) {
  return awaitSession(signIn(code));
}

/** @param {SubmitEvent & {target: HTMLFormElement}} event */
async function submit(event) {
  event.preventDefault();
  await awaitSession(signInWithToken(String(new FormData(event.target).get("token")).trim()));
  reload();
}

/** For a browser that keeps its session, since a link to another has failed. */
export function failedLink() {
  const text = `${sentence(refusal)}, so you are signed in as before. `;
  return (
    refusal &&
    h(
      "div.card.notice",
      { key: "link", role: "alert", "data-state": "pending" },
      h("p", {}, text, h("code", {}, "allot open"), " makes a new link."),
      h("button.plain", { onclick: dismiss }, "Dismiss"),
    )
  );
}

/** Where a link or a token comes from. `allot open` is no help to one whose token was refused. */
function advice() {
  const typed = (/** @type {string} */ text, /** @type {string} */ command) => [
    h("p", {}, text),
    h("code.typed", {}, command),
  ];
  // On Kubernetes the refusal names the command.
  const [, named] = refusal.match(/; make one with `(.+)`$/) ?? [];
  if (named) return typed("To get another token, run this in a terminal:", named);
  if (isAboutToken()) {
    return typed(
      "To sign in, ask an admin for another token. They run:",
      "allot token create --user NAME",
    );
  }
  const purpose = refusal.includes("link") ? "For a new link" : "To sign in";
  return typed(`${purpose}, run this in a terminal:`, "allot open");
}

function isAboutToken() {
  return /\btoken\b/.test(refusal);
}

export function signInForm() {
  const input = {
    id: "token",
    name: "token",
    type: "password",
    autocomplete: "off",
    required: true,
  };
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h("h1.brand", {}, h("img", { src: "web/icon.svg", alt: "" }), "allot"),
    h(
      "form.card",
      { onsubmit: submit },
      h("p.refusal", { role: "alert" }, prose(sentence(refusal.replace(/; make one with .*/, "")))),
      advice(),
      h("label", { for: "token" }, isAboutToken() ? "Then paste it here:" : "Or paste a token:"),
      h(
        "div.controls",
        {},
        h("input", { ...input, pattern: "[ -~]+" }),
        h("button", {}, "Sign in"),
      ),
    ),
  );
}

// What a browser with no session sees.

import { signInWithToken, trouble } from "./api.js";
import { h, reload } from "./dom.js";
import * as sessions from "./session.js";
import { sentence } from "./words.js";

let refusal = "";
sessions.onChange(() => {
  refusal = "";
});

/** @param {SubmitEvent & {target: HTMLFormElement}} event */
async function submit(event) {
  event.preventDefault();
  const token = String(new FormData(event.target).get("token")).trim();
  refusal = await signInWithToken(token).then(() => "", trouble);
  reload();
}

/** @param {string} cause Why the last link or session no longer works, if there was one. */
export function signInForm(cause) {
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
      h("p.refusal", { role: "alert" }, sentence(refusal || cause)),
      h("p", {}, "To sign in, run this in a terminal:"),
      h("code.typed", {}, "allot open"),
      h("label", { for: "token" }, "Or paste a token:"),
      h(
        "div.controls",
        {},
        h("input", { ...input, pattern: "[ -~]+" }),
        h("button", {}, "Sign in"),
      ),
    ),
  );
}

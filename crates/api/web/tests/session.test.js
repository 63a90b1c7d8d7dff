// Nothing of one user outlives their session, in any tab. The user ada leaves, and bob is next.

import assert from "node:assert/strict";
import { userInfo } from "node:os";
import { after, afterEach, before, test } from "node:test";
import { Cluster, eventually, launchBrowser } from "./cluster.js";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").BrowserContext} Context */

const SECRET = "only-for-ada";
const REFUSAL = "and admins may read its output";

/** @type {import("playwright-core").Browser} */
let browser;
/** @type {Cluster} */
let cluster;
/** The users' tokens. @type {{ada: string, bob: string}} */
let tokens;
/** Ada's job, which has printed the secret and runs on. @type {number} */
let job;
/** @type {string[]} */
let faults = [];

before(async () => {
  browser = await launchBrowser({ ignoreDefaultArgs: ["--disable-back-forward-cache"] });
  cluster = await Cluster.start({});
  cluster.startAgent("--name", "n1", "--resources", "cpu=2", "--run-as", userInfo().username);
  tokens = { ada: await cluster.user("ada"), bob: await cluster.user("bob") };
  // Anyone may read a job's command, so the secret comes from its variables.
  const command = ["sh", "-c", 'echo "$SECRET"; while :; do sleep 1; done'];
  job = await cluster.submit({ name: "study", command, env: { SECRET } }, tokens.ada);
});

afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  const found = faults;
  faults = [];
  assert.deepEqual(found, []);
});

after(async () => {
  await browser?.close();
  await cluster?.stop();
});

/** @type {(page: Page, text: string) => Promise<void>} */
const sees = (page, text) => page.getByText(text).first().waitFor();
/** @type {(page: Page, user: string) => Promise<void>} */
const isNamed = (page, user) => page.locator(".user", { hasText: user }).waitFor();
/** @type {(page: Page) => Promise<void>} */
const signOut = (page) => page.getByRole("button", { name: "Sign out" }).click();
/** @type {(page: Page) => Promise<string>} */
const storedSession = (page) => page.evaluate(() => localStorage.getItem("allot-session"));
/** @type {(token: string) => Promise<string>} */
const linkOf = (token) => cluster.allot(["open", String(job)], token);

/** @param {string} session */
function isRefused(session) {
  const hasEnded = (/** @type {Error} */ error) => error.message.includes("session has ended");
  return eventually(() =>
    cluster.call("/identity", undefined, session).then(() => false, hasEnded),
  );
}

/** @type {(page: Page, token: string) => Promise<void>} */
async function signIn(page, token) {
  // The tab that notices a revoked token words its label in another way.
  await page.getByLabel(/paste (a token|it here)/).fill(token);
  await page.keyboard.press("Enter");
}

/** Runs in the page, and throws if bob is shown the secret even for a moment. @param {string} secret */
function watchForLeaks(secret) {
  const look = () => {
    const isBob = document.querySelector(".user")?.textContent === "bob";
    if (isBob && document.body.textContent?.includes(secret)) throw new Error("bob saw the secret");
  };
  new MutationObserver(look).observe(document, {
    childList: true,
    characterData: true,
    subtree: true,
  });
}

/** @type {(context: Context, link?: string) => Promise<Page>} */
async function newTab(context, link = `${cluster.url}/#/jobs/${job}`) {
  const page = await context.newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  await page.addInitScript(watchForLeaks, SECRET);
  await page.goto(link);
  return page;
}

/** A new browser in which Ada reads her output. @param {string} [token] */
async function adaReads(token = tokens.ada) {
  const page = await newTab(await browser.newContext(), await linkOf(token));
  await sees(page, SECRET);
  return page;
}

/** @param {Page} page */
async function showsNothingOfAda(page) {
  assert.doesNotMatch(await page.content(), new RegExp(`${SECRET}|class="user">ada`));
}

/** @param {Page} page */
async function isBobs(page) {
  await isNamed(page, "bob");
  await sees(page, REFUSAL);
  await showsNothingOfAda(page);
}

/** @param {Page} page */
async function isSignedOut(page) {
  await sees(page, "To sign in");
  assert.doesNotMatch(await page.content(), new RegExp(`${SECRET}|ada|study`));
}

/**
 * Keeps back the next request to a route, and gives it once it has been made.
 * @type {(page: Page, route: string) => Promise<import("playwright-core").Route>}
 */
function holdBack(page, route) {
  return new Promise((resolve) => page.route(`**/api/v1${route}`, resolve, { times: 1 }));
}

test("the next user of a tab reads nothing of the last one's output", async () => {
  const page = await adaReads();
  await signOut(page);
  await isSignedOut(page);
  await signIn(page, tokens.bob);
  await isBobs(page);
});

test("the next user of a tab reads nothing of output that was complete", async () => {
  const done = { command: ["printenv", "SECRET"], env: { SECRET } };
  const id = await cluster.submit(done, tokens.ada);
  const link = await cluster.allot(["open", String(id)], tokens.ada);
  const page = await newTab(await browser.newContext(), link);
  await sees(page, SECRET);
  await page.getByText("Live").waitFor({ state: "detached" });
  await signOut(page);
  await signIn(page, tokens.bob);
  await isBobs(page);
});

test("another user's link takes over its tab and every other, and ends the old session", async () => {
  const first = await adaReads();
  const second = await newTab(first.context());
  await sees(second, SECRET);
  const session = await storedSession(first);
  await second.goto(await linkOf(tokens.bob));
  await Promise.all([first, second].map(isBobs));
  await isRefused(session);
});

test("signing out empties a tab that is out of sight, and gets no frame to draw in", async () => {
  const hidden = await adaReads();
  await hidden.evaluate(() => {
    Object.defineProperty(document, "hidden", { value: true });
    window.requestAnimationFrame = () => 0;
    document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
  });
  await signOut(await newTab(hidden.context()));
  await eventually(async () => !(await hidden.content()).includes(SECRET));
  assert.doesNotMatch(await hidden.content(), /ada|study/);
});

test("signing out closes the stream of output in every tab", async () => {
  const context = await browser.newContext();
  const open = new Set();
  context.on("request", (request) => request.url().includes("/logs") && open.add(request));
  context.on("requestfailed", (request) => open.delete(request));
  const page = await newTab(context, await linkOf(tokens.ada));
  await sees(page, SECRET);
  await sees(await newTab(context), SECRET);
  assert.equal(open.size, 2);
  await signOut(page);
  await eventually(() => open.size === 0);
});

test("an answer that was on its way to the last user does not reach the next", async () => {
  const page = await adaReads();
  const held = holdBack(page, "/identity");
  await page.reload();
  const route = await held;
  const response = await route.fetch();
  await signOut(page);
  await signIn(page, tokens.bob);
  await isBobs(page);
  await route.fulfill({ response });
  await page.waitForResponse(`**/jobs/${job}/why`);
  await isBobs(page);
});

test("the refusal of an old session does not sign the next user out", async () => {
  const page = await adaReads();
  const other = await newTab(await browser.newContext(), await linkOf(tokens.bob));
  await isBobs(other);
  const route = await holdBack(page, `/jobs/${job}/why`);
  // A tab hears nothing of its own writes, like one that has yet to hear of another's.
  const session = await storedSession(other);
  await page.evaluate((session) => localStorage.setItem("allot-session", session), session);
  const error = { code: "unauthenticated", message: "this session has ended" };
  await route.fulfill({ status: 401, json: { error } });
  await isBobs(page);
});

test("what one user was about to do is not done as the next", async () => {
  const page = await adaReads();
  const admin = await newTab(await browser.newContext(), await linkOf(cluster.token));
  await sees(admin, SECRET);
  const session = await storedSession(admin);
  /** @type {string[]} */
  const posted = [];
  page.on("request", (request) => request.method() === "POST" && posted.push(request.url()));
  // The other user signs in while the question is open, and so before any event is heard.
  await page.evaluate((session) => {
    window.confirm = () => !localStorage.setItem("allot-session", session);
  }, session);
  await page.getByRole("button", { name: "Cancel job" }).click();
  await isNamed(page, (await cluster.call("/identity")).user);
  assert.deepEqual(posted, []);
});

test("signing out leaves nothing in storage or the address, and no session to copy", async () => {
  const page = await adaReads();
  const session = await storedSession(page);
  await page.goto(`${cluster.url}/#/jobs`);
  await page.getByLabel("Name or id").fill("stud");
  await signOut(page);
  await isSignedOut(page);
  assert.equal(page.url(), `${cluster.url}/#/jobs`);
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  await isRefused(session);
});

test("the back button brings nothing back, and no answer may be cached", async () => {
  const context = await browser.newContext();
  const policies = new Set();
  context.on("response", (response) => policies.add(response.headers()["cache-control"]));
  const page = await newTab(context, await linkOf(tokens.ada));
  await sees(page, SECRET);
  await page.goto(`${cluster.url}/healthz`);
  await signOut(await newTab(context));
  await page.goBack({ waitUntil: "commit" });
  await isSignedOut(page);
  assert.deepEqual([...policies], ["no-store"]);
});

test("a browser that keeps the page for its back button keeps it empty", async () => {
  const page = await adaReads();
  const kept = await page.evaluate(() => {
    dispatchEvent(new PageTransitionEvent("pagehide", { persisted: true }));
    return document.documentElement.outerHTML;
  });
  assert.doesNotMatch(kept, new RegExp(`${SECRET}|ada|study`));
  await page.evaluate(() => {
    localStorage.clear();
    dispatchEvent(new PageTransitionEvent("pageshow", { persisted: true }));
  });
  await isSignedOut(page);
});

test("a revoked token's session leaves nothing in any tab", async () => {
  const { id, token } = await cluster.call("/tokens", { role: "user", user: "ada" });
  const first = await adaReads(token);
  const second = await newTab(first.context());
  await sees(second, SECRET);
  await cluster.allot(["token", "revoke", String(id)]);
  await Promise.all([first, second].map(isSignedOut));
  await signIn(second, tokens.bob);
  await Promise.all([first, second].map(isBobs));
});

test("an expired session leaves nothing, though only the stream was told", async () => {
  const page = await adaReads();
  const error = { code: "unauthenticated", message: "this session has ended" };
  const held = holdBack(page, `/jobs/${job}/logs?*`);
  // Choosing a task opens a new stream.
  await page.goto(`${cluster.url}/#/jobs/${job}?task=0`);
  await (await held).fulfill({ status: 401, json: { error } });
  await sees(page, "This session has ended");
  await isSignedOut(page);
  await signIn(page, tokens.bob);
  await isBobs(page);
});

test("signing out works while the server is away", async () => {
  const page = await adaReads();
  await page.context().setOffline(true);
  await signOut(page);
  await isSignedOut(page);
  assert.equal(await storedSession(page), null);
});

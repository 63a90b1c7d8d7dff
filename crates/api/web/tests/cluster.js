// A live server for the page to show, with real agents or with stand-ins for many.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";
import { standIn } from "./stand-in.js";

export const ALLOT = process.env.ALLOT ?? "allot";

export async function eventually(probe) {
  for (const began = Date.now(); Date.now() - began < 120_000; await sleep(50)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`gave up waiting for ${probe}`);
}

/** @param {import("playwright-core").LaunchOptions} [options] */
export function launchBrowser(options) {
  const paths = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? paths.find(existsSync);
  return chromium.launch({ executablePath, ...options });
}

export class Cluster {
  folder = mkdtempSync(join(tmpdir(), "allot-page-"));
  env = { PATH: process.env.PATH, ALLOT_HOME: join(this.folder, "home") };
  agents = [];
  sockets = [];

  static async start(config) {
    const cluster = new Cluster();
    cluster.write("config.json", JSON.stringify(config));
    await cluster.serve("127.0.0.1:0");
    return cluster;
  }

  async serve(address = new URL(this.url).host) {
    const path = (name) => join(this.env.ALLOT_HOME, name);
    this.server = this.startServer(address);
    await eventually(() => existsSync(path("address")));
    [this.url, this.token] = ["address", "token"].map((name) =>
      readFileSync(path(name), "utf8").trim(),
    );
  }

  startServer(address) {
    return this.spawn("server", "--config", "config.json", "--listen", address);
  }

  spawn(...words) {
    const options = { cwd: this.folder, env: { ...this.env, ALLOT_LOG: "error" } };
    return spawn(ALLOT, words, { ...options, stdio: ["ignore", "ignore", "inherit"] });
  }

  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  async allot(words, token = this.token) {
    const options = { cwd: this.folder, env: { ...this.env, ALLOT_TOKEN: token } };
    return (await promisify(execFile)(ALLOT, words, options)).stdout.trim();
  }

  async call(route, body, token = this.token) {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
    const response = await fetch(`${this.url}/api/v1${route}`, options);
    if (!response.ok) throw new Error(await response.text());
    return response.status === 204 ? null : response.json();
  }

  async user(user) {
    return (await this.call("/tokens", { role: "user", user })).token;
  }

  /** Gives the id of the first. */
  async submit(jobs, token) {
    return (await this.call("/jobs", { jobs: [jobs].flat(), workdir: this.folder }, token)).jobs[0]
      .id;
  }

  startAgent(...flags) {
    this.agents.push(this.spawn("agent", "--allow-root", ...flags));
  }

  async join(nodes) {
    for (let first = 0; first < nodes.length; first += 200) {
      const some = nodes.slice(first, first + 200).map((node) => standIn(this, node));
      this.sockets.push(...(await Promise.all(some)));
    }
  }

  async stopServer() {
    await end(this.server);
  }

  async stop() {
    // Real tasks would outlive their agents.
    for (const { id } of this.agents.length > 0 ? (await this.call("/jobs")).items : []) {
      await this.call(`/jobs/${id}/cancel`, {});
      await eventually(async () => (await this.call(`/jobs/${id}`)).counts.running === 0);
    }
    for (const child of [...this.agents, this.server]) await end(child);
    for (const socket of this.sockets) socket.terminate();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

async function end(child) {
  if (child.exitCode === null && child.signalCode === null && child.kill())
    await once(child, "exit");
}

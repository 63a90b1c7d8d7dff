// The end of a job's output, as it comes.

import { pause, Refusal, stream } from "./api.js";
import { h, redraw } from "./dom.js";
import { card } from "./parts.js";
import * as sessions from "./session.js";
import { number, sentence } from "./words.js";

/** @typedef {{id: number, task: number, kind: string, text: string}} Line */
/** @typedef {{decoder: TextDecoder, offset: number, open?: Line | undefined}} Source */

const MOST_LINES = 1000;
const LONGEST_LINE = 4000;
const RETRY = 2000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are a terminal's escape sequences
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

/** @type {Transcript | undefined} */
let current;
sessions.onChange(() => {
  current = undefined;
});

/**
 * Follows the output for as long as `signal` lasts, and gives the means to draw it.
 * @param {Job} job
 * @param {string | undefined} task
 * @param {AbortSignal} signal
 */
export function output(job, task, signal) {
  if (current?.job !== job.id || current.task !== task) current = new Transcript(job.id, task);
  const transcript = current;
  if (job.started && transcript.signal !== signal) transcript.follow(signal);
  return () => transcript.draw(job.tasks > 1 && !task);
}

class Transcript {
  /** @type {AbortSignal | undefined} */
  signal;
  /** @type {Line[]} */
  lines = [];
  /** @type {Map<string, Source>} */
  sources = new Map();
  /** @type {Set<string>} */
  gaps = new Set();
  count = 0;
  isOver = false;
  refusal = "";

  /**
   * @param {number} job
   * @param {string | undefined} task
   */
  constructor(job, task) {
    this.job = job;
    this.task = task;
  }

  /** A stream that is asked for again starts over, and `add` skips what it has. @param {AbortSignal} signal */
  async follow(signal) {
    this.signal = signal;
    while (!this.isOver && !signal.aborted) {
      try {
        const query = { task: this.task, follow: true };
        for await (const line of stream(`/jobs/${this.job}/logs`, query, signal)) this.take(line);
      } catch (error) {
        if (error instanceof Refusal && ["forbidden", "invalid"].includes(error.code)) {
          [this.refusal, this.isOver] = [error.message, true];
          redraw();
        }
      }
      await pause(RETRY, signal);
    }
  }

  /** @param {LogLine} line */
  take(line) {
    if (line.type === "output") this.add(line);
    if (line.type === "end") this.isOver = true;
    if (line.type === "missing" && !this.gaps.has(JSON.stringify(line))) {
      this.gaps.add(JSON.stringify(line));
      this.begin(line.task, "gap").text = `Output is missing: ${line.message}`;
    }
    this.lines.splice(0, this.lines.length - MOST_LINES);
    redraw();
  }

  /** @param {Extract<LogLine, {type: "output"}>} chunk */
  add({ task, attempt, stream, offset, data }) {
    const key = `${task}.${attempt}.${stream}`;
    /** @type {Source} */
    const source = this.sources.get(key) ?? { decoder: new TextDecoder(), offset: 0 };
    this.sources.set(key, source);
    const unseen = atob(data).slice(Math.max(0, source.offset - offset));
    source.offset = Math.max(source.offset, offset) + unseen.length;
    const bytes = Uint8Array.from(unseen, (byte) => byte.charCodeAt(0));
    const pieces = source.decoder.decode(bytes, { stream: true }).split("\n");
    for (const [index, piece] of pieces.entries()) {
      const ends = index < pieces.length - 1;
      if (!piece && !ends) break;
      const line = source.open ?? this.begin(task, stream);
      // A progress bar returns to the start of its line and writes over it.
      const text = line.text + piece;
      line.text = text.slice(text.trimEnd().lastIndexOf("\r") + 1).slice(0, LONGEST_LINE);
      source.open = ends ? undefined : line;
    }
  }

  /**
   * @param {number} task
   * @param {string} kind
   */
  begin(task, kind) {
    const line = { id: this.count++, task, kind, text: "" };
    this.lines.push(line);
    return line;
  }

  /** @param {boolean} withTasks */
  draw(withTasks) {
    if (this.refusal) return card("Output", null, h("p.faint", {}, sentence(this.refusal)));
    const lines = this.lines.map(({ id, task, kind, text }) =>
      h(
        "div",
        { key: id, class: kind, "data-task": withTasks && task },
        text.replace(ESCAPES, "").replaceAll("\r", ""),
      ),
    );
    const cut = `The last ${number(MOST_LINES)} lines. “allot logs ${this.job}” prints all.`;
    const nothing = h("div.gap", {}, this.isOver ? "It printed nothing." : "Nothing yet.");
    return card(
      "Output",
      h("span.faint", {}, this.count > MOST_LINES ? cut : !this.isOver && "Live"),
      h(
        "div.output",
        { tabindex: 0, role: "log", "aria-label": "Output" },
        h("div", {}, lines.length > 0 ? lines : nothing),
      ),
    );
  }
}

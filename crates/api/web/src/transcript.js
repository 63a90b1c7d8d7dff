// The last lines of a job's output, by the time at which each was last written to.

/**
 * @typedef {object} Line
 * @property {number} id
 * @property {number} task
 * @property {number} attempt
 * @property {"stdout" | "stderr" | "gap"} kind A gap stands for output that is not shown.
 * @property {string} text
 * @property {number} omitted How many characters are left out of the middle of `text`.
 * @property {number} time
 * @property {number} order Decides between lines of the same time.
 */
/** @typedef {{decoder: TextDecoder, offset: number, time: number, open?: Line | undefined}} Source */

export const MOST_LINES = 1000;
/** A long line keeps this much of its start, and of its end. */
const HALF_LINE = 2000;
const MOST_SOURCES = 10_000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are a terminal's escape sequences
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

/** It may be given the same output again, as after a broken stream, and skips what it has. */
export class Transcript {
  /** @type {Set<Line>} */
  #lines = new Set();
  /** One for each stream of each attempt, least recently heard first. @type {Map<string, Source>} */
  #sources = new Map();
  /** @type {Set<string>} */
  #causes = new Set();
  #writes = 0;
  #latest = 0;
  /** Earlier lines have been dropped. */
  isCut = false;

  /** @param {Extract<LogLine, {type: "output"}>} chunk */
  add({ task, attempt, stream, offset, data, time }) {
    const source = this.#source(`${task}.${attempt}.${stream}`);
    const unseen = atob(data).slice(Math.max(0, source.offset - offset));
    if (!unseen) return;
    // A node's clock may be set back, and its lines must stay in their order.
    source.time = Math.max(source.time, time ?? 0);
    if (offset > source.offset) {
      const text = `${(offset - source.offset).toLocaleString("en")} bytes of ${stream} are left out`;
      this.#touch(this.#line(task, attempt, "gap", text), source.time);
      [source.decoder, source.open] = [new TextDecoder(), undefined];
    }
    source.offset = Math.max(source.offset, offset) + unseen.length;
    const bytes = Uint8Array.from(unseen, (byte) => byte.charCodeAt(0));
    const pieces = source.decoder.decode(bytes, { stream: true }).split("\n");
    for (const [index, piece] of pieces.entries()) {
      const ends = index < pieces.length - 1;
      if (!piece && !ends) break;
      const line = source.open ?? this.#line(task, attempt, stream, "");
      write(line, piece);
      this.#touch(line, source.time);
      source.open = ends ? undefined : line;
    }
  }

  /** @param {Extract<LogLine, {type: "missing"}>} missing */
  miss({ task, attempt, message }) {
    const cause = `${task}.${attempt}.${message}`;
    if (this.#causes.has(cause)) return;
    this.#causes.add(cause);
    this.#touch(this.#line(task, attempt, "gap", `Output is missing: ${message}`), this.#latest);
  }

  /** Oldest first. */
  lines() {
    const all = [...this.#lines].sort(
      (one, other) => one.time - other.time || one.order - other.order,
    );
    for (const line of all.splice(0, all.length - MOST_LINES)) {
      this.#lines.delete(line);
      this.isCut = true;
    }
    return all;
  }

  /** @param {string} key */
  #source(key) {
    const source = this.#sources.get(key) ?? { decoder: new TextDecoder(), offset: 0, time: 0 };
    this.#sources.delete(key);
    this.#sources.set(key, source);
    if (this.#sources.size > MOST_SOURCES)
      this.#sources.delete(this.#sources.keys().next().value ?? "");
    return source;
  }

  /** @type {(task: number, attempt: number, kind: Line["kind"], text: string) => Line} */
  #line(task, attempt, kind, text) {
    return { id: this.#writes, task, attempt, kind, text, omitted: 0, time: 0, order: 0 };
  }

  /**
   * Moves a line to its new time. One that was dropped, as a progress bar may be, comes back.
   * @param {Line} line
   * @param {number} time
   */
  #touch(line, time) {
    [line.time, line.order] = [time, this.#writes++];
    this.#latest = Math.max(this.#latest, time);
    this.#lines.add(line);
    if (this.#lines.size > 2 * MOST_LINES) this.lines();
  }
}

/**
 * @param {Line} line
 * @param {string} piece
 */
function write(line, piece) {
  const all = (line.text + piece).replace(ESCAPES, "");
  // A progress bar returns to the start of its line and writes over it.
  const start = all.trimEnd().lastIndexOf("\r") + 1;
  const text = all.slice(start);
  const excess = Math.max(0, text.length - 2 * HALF_LINE);
  line.omitted = (start > 0 ? 0 : line.omitted) + excess;
  line.text = text.slice(0, HALF_LINE) + text.slice(HALF_LINE + excess);
}

/** What comes before the omitted characters, and what after. @param {Line} line */
export function halves({ text }) {
  return [text.slice(0, HALF_LINE), text.slice(HALF_LINE)].map((half) => half.replaceAll("\r", ""));
}

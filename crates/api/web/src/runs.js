// Which samples a chart may join with a line. A run is a list of indexes that follow each other.

/** A pause this many times as long as those around it is a gap. */
const GAP = 3;
/** How many pauses on each side tell what is usual there. */
const NEIGHBOURS = 3;

/** Parted where no server took samples. @param {number[]} times The last is now. */
export function unbrokenRuns(times) {
  const pauses = times.slice(1).map((time, index) => time - (times[index] ?? time));
  // The pause before now is cut short, so it says nothing of the others.
  const whole = pauses.slice(0, -1);
  const isGap = (/** @type {number} */ index) => {
    // Old samples lie further apart than new ones, so each side is judged by itself.
    const before = median(whole.slice(Math.max(0, index - NEIGHBOURS), index));
    const usual = Math.max(before, median(whole.slice(index + 1, index + 1 + NEIGHBOURS)));
    return usual > 0 && (pauses[index] ?? 0) > GAP * usual;
  };
  return runsOf([...times.keys()], (index) => isGap(index - 1));
}

/** Parted where a figure is missing. @param {(number | null)[]} figures */
export function knownRuns(figures) {
  const known = [...figures.keys()].filter((index) => figures[index] !== null);
  return runsOf(known, (index) => figures[index - 1] === null);
}

/**
 * @param {number[]} indexes
 * @param {(index: number) => boolean} beginsRun
 */
function runsOf(indexes, beginsRun) {
  /** @type {number[][]} */
  const runs = [];
  for (const index of indexes) {
    if (runs.length === 0 || beginsRun(index)) runs.push([]);
    runs.at(-1)?.push(index);
  }
  return runs;
}

/** The lower of two in the middle, or zero of none. @param {number[]} figures */
function median(figures) {
  return figures.toSorted((left, right) => left - right)[(figures.length - 1) >> 1] ?? 0;
}

// What follows from a job's state or a queue's name.

/** @param {JobSummary} job */
export const isLive = ({ state }) => state === "pending" || state === "running";

/** Empty for a queue at the top. @param {string} name */
export function parentOf(name) {
  return name.slice(0, Math.max(0, name.lastIndexOf(".")));
}

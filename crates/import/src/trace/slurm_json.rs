//! What Slurm's commands print with `--json` or `--yaml`, whose keys change from version to version.
//! It is not read, but is known well enough to say what to give in its place.

use allot_model::FileError;

use super::sacct::COMMAND;
use crate::Source;

/// A file is Slurm's if it has all the keys of one of these. `meta` may come first or last.
const MARKS: [&[&str]; 5] = [
    &["meta", "slurm"],
    &["meta", "plugin"],
    &["job_id", "association"],
    &["job_id", "submission"],
    &["nodes", "real_memory"],
];
/// How much of each end of a file is looked at.
const END_BYTES: usize = 1 << 16;

/// Advice, if a file that has proved to be no scenario is such output.
pub fn refuse_slurm_json(source: &Source) -> Option<FileError> {
    let tail = &source.bytes[source.bytes.len().saturating_sub(END_BYTES)..];
    let ends = format!("{} {}", source.head(), String::from_utf8_lossy(tail)).to_lowercase();
    let ends = ends.replace('"', "");
    let has_key = |key: &&str| {
        let stands_alone = |(start, _)| !ends[..start].ends_with(char::is_alphanumeric);
        ends.match_indices(&format!("{key}:")).any(stands_alone)
    };
    MARKS.iter().any(|keys| keys.iter().all(has_key)).then(|| {
        source.error(format_args!(
            "is what Slurm prints with --json or --yaml, which allot does not read; for --nodes \
             give slurm.conf or the output of `scontrol show nodes`, and make a log with: {COMMAND}"
        ))
    })
}

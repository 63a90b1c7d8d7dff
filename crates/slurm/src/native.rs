//! Reads `#SBATCH` lines for a job of allot's own, which has no steps and no `SLURM_*` variables.

use allot_model::{Audience, JobReference, JobSpec};

use crate::request::dependencies::{self, Condition};
use crate::request::size::Size;
use crate::request::{grammars, terms};
use crate::site::Site;
use crate::syntax::pattern::{self, Filling};
use crate::syntax::{Options, Remark, directives};

/// Only `sbatch` can honour these.
const REFUSED: [&str; 6] = ["clusters", "input", "nodefile", "test-only", "wait", "wrap"];
const IGNORED: [&str; 8] = [
    "distribution",
    "get-user-env",
    "ignore-pbs",
    "overcommit",
    "parsable",
    "quiet",
    "verbose",
    "wckey",
];

/// `job` with what the script's `#SBATCH` lines ask for, and the warnings about them.
pub fn read_directives(script: &str, mut job: JobSpec) -> Result<(JobSpec, Vec<Remark>), Remark> {
    let (mut options, site) = (Options::none(grammars::SBATCH), Site::default());
    let mut warnings = directives::read(script, &mut options)?;
    warnings.extend(options.judge()?);
    for given in options.all() {
        match (given.name, &*given.value) {
            (name, _) if REFUSED.contains(&name) => return Err(given.refused()),
            (name, _) if IGNORED.contains(&name) => warnings.push(given.ignored()),
            ("open-mode", mode) if mode != "append" => {
                warnings.push(given.remark("allot always appends"))
            }
            ("export", list) => {
                let pairs = list.split(',').filter_map(|entry| entry.split_once('='));
                job.env.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
                if !list.split(',').any(|entry| entry.eq_ignore_ascii_case("all")) {
                    warnings.push(given.remark("the job gets all your variables nonetheless"));
                }
            }
            ("dependency", _) => given.read(|list| depend(list, &mut job))?,
            _ => {}
        }
    }
    terms::apply(&options, &site, &mut job, &mut warnings)?;
    // The script's programs are what its steps would be.
    job.warn_to.take_if(|audience| *audience == Audience::Steps);

    let size = Size::read(&options, &site, &mut job, &mut warnings)?;
    let shape = size.on_like_nodes(&options, &mut warnings);
    if let Some(array) = options.get("array").filter(|_| shape.nodes() > 1) {
        return Err(array.remark("each task of an array has one node"));
    }
    shape.apply(&mut job);

    let file = |pattern: &str| file_name(pattern, &job);
    (job.output, job.errors) = (options.read("output", file)?, options.read("error", file)?);
    // One file for both keeps their order.
    job.errors.take_if(|errors| Some(&*errors) == job.output.as_ref());
    warnings.sort_by_key(|warning| warning.origin.clone());
    Ok((job, warnings))
}

fn depend(list: &str, job: &mut JobSpec) -> Result<(), String> {
    for condition in dependencies::read(list)? {
        match condition {
            Condition::Ends(awaited, reference) if reference.is_plain() => {
                job.after_mut(awaited).push(JobReference(reference.job.to_string()))
            }
            _ => return Err("here allot has afterok, afterany and afternotok of whole jobs".into()),
        }
    }
    Ok(())
}

fn file_name(pattern: &str, job: &JobSpec) -> Result<String, String> {
    let mut unknown = None;
    let name = pattern::fill(pattern, |letter| {
        Some(match letter {
            'j' | 'J' if job.indexes.is_some() => Filling::Text("{job}_{task}".into()),
            'j' | 'J' | 'A' => Filling::Later("job"),
            'a' | 't' | 'n' => Filling::Later("task"),
            'N' => Filling::Text("{node}".into()),
            'u' => Filling::Text("{user}".into()),
            'x' => Filling::Text("{name}".into()),
            '%' => return None,
            other => Filling::Text(unknown.insert(other).to_string()),
        })
    });
    unknown.map_or(Ok(name), |letter| Err(format!("allot has nothing for %{letter}")))
}

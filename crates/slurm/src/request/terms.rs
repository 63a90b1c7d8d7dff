//! The options that each become a key of the job, whatever its size.

use allot_model::{Audience, Invalid, JobSpec, Milestone, Selector, Span};

use crate::site::{Site, USUAL_QOS};
use crate::syntax::{Given, Options, Remark, hosts, moments, values};

/// How long before the limit `--signal` comes, unless it says.
const DEFAULT_WARNING: u32 = 60;
const SOONEST_WARNING: Span = Span::from_seconds(30);
/// What `--nice` means with no value.
const DEFAULT_NICENESS: i32 = 100;

pub(crate) fn apply(
    options: &Options,
    site: &Site,
    job: &mut JobSpec,
    warnings: &mut Vec<Remark>,
) -> Result<(), Remark> {
    // A QOS goes first, since it only gives defaults.
    let (qos, others): (Vec<_>, _) = options.all().into_iter().partition(|it| it.name == "qos");
    for given in qos.into_iter().chain(others) {
        let warning = apply_one(given, site, job).map_err(|cause| given.remark(&cause))?;
        warnings.extend(warning.map(|message| given.remark(message)));
    }
    let late_limit = job.time_limit.filter(|limit| job.warn_before >= Some(*limit));
    if let Some((given, limit)) = options.get("signal").zip(late_limit) {
        // A program needs a moment to set up its handler.
        let after_start = SOONEST_WARNING.min(Span::from_milliseconds(limit.milliseconds() / 2));
        job.warn_before = Some(limit - after_start);
        warnings.push(
            given.remark(&format!("the time limit is shorter, so it comes after {after_start}")),
        );
    }
    Ok(())
}

/// Gives a warning about the option, if there is one.
fn apply_one(
    Given { name, value, .. }: &Given,
    site: &Site,
    job: &mut JobSpec,
) -> Result<Option<&'static str>, String> {
    match *name {
        "account" => job.queue = Some(site.queue(value).to_owned()),
        "array" => {
            let (list, cap) =
                value.split_once('%').map_or((&**value, None), |(list, cap)| (list, Some(cap)));
            let indexes = list.trim_matches(['[', ']', ',']).parse();
            job.indexes = Some(indexes.map_err(|invalid: Invalid| invalid.message)?);
            job.max_running = cap.map(values::number).transpose()?.filter(|cap| *cap > 0);
        }
        "begin" => job.not_before = Some(moments::begin(value)?),
        "chdir" => job.workdir = Some(value.clone()),
        "clusters" => site.check_clusters(value)?,
        "comment" => job.comment = Some(value.clone()),
        "constraint" => job.selector = features(value, site)?,
        "exclude" => job.avoid_nodes = nodes(value)?,
        "exclusive" if !value.is_empty() => {
            job.whole_node = true;
            return Ok(Some("the job shares its nodes with no other, whoever's it is"));
        }
        "exclusive" => job.whole_node = true,
        "hold" => job.held = true,
        "job-name" => job.name = Some(value.clone()).filter(|name| !name.is_empty()),
        "kill-on-invalid-dep" if value != "yes" => {
            return Ok(Some("allot always cancels a job whose dependency cannot be met"));
        }
        "mail-type" => return Ok(notify(value, job)),
        "nice" => job.priority = niceness(value)?.saturating_neg(),
        "no-requeue" | "requeue" => job.restart = *name == "requeue",
        "nodefile" => job.only_nodes = hosts::expand(&read_node_file(value)?)?,
        "nodelist" => job.only_nodes = nodes(value)?,
        "open-mode" => _ = values::appends(value)?,
        "partition" if value.contains(',') => return Err("a job has only one partition".into()),
        "partition" => job.partition = Some(site.partition(value).to_owned()),
        "prefer" => job.prefer = features(value, site)?,
        "priority" => job.priority = value.parse().map_err(|_| "is no whole number")?,
        "qos" => match site.qos(value)? {
            Some(qos) => {
                (job.queue, job.time_limit) = (qos.queue.clone(), qos.time_limit);
                job.priority = qos.priority.unwrap_or(job.priority);
                job.preemptible = qos.preemptible.unwrap_or(job.preemptible);
            }
            None if value == USUAL_QOS => {}
            None => return Ok(Some("this site gives no QOS a meaning, so it is ignored")),
        },
        "signal" => {
            let (flags, rest) = value.split_once(':').unwrap_or(("", value));
            let (signal, seconds) =
                rest.split_once('@').map_or((rest, None), |(it, when)| (it, Some(when)));
            let seconds = seconds.map_or(Ok(DEFAULT_WARNING), values::number)?;
            let is_for_script = flags.contains(['B', 'b']);
            job.warn_signal = Some(values::signal(signal)?);
            job.warn_before = Some(Span::from_seconds(seconds.into()));
            job.warn_to = Some(if is_for_script { Audience::Main } else { Audience::Steps });
        }
        "time" => job.time_limit = values::time_limit(value)?,
        _ => {}
    }
    Ok(None)
}

pub(crate) fn niceness(text: &str) -> Result<i32, String> {
    if text.is_empty() {
        Ok(DEFAULT_NICENESS)
    } else {
        text.parse().map_err(|_| "is no whole number".into())
    }
}

/// A list with a slash in it is the name of a file.
pub(crate) fn nodes(text: &str) -> Result<Vec<String>, String> {
    if text.contains('/') { hosts::expand(&read_node_file(text)?) } else { hosts::expand(text) }
}

pub(crate) fn read_node_file(path: &str) -> Result<String, String> {
    let (_, text) = allot_model::read_script(path.as_ref()).map_err(|error| error.to_string())?;
    Ok(Vec::from_iter(text.lines().filter_map(|line| line.split('#').next()).map(str::trim))
        .join(","))
}

/// Reads `a&b`, `a|b` and `(a|b)&c`, as far as a selector can say the same.
fn features(text: &str, site: &Site) -> Result<Selector, String> {
    let mut all = Selector::default();
    for term in text.split(['&', ',']).filter(|term| !term.is_empty()) {
        let choices = term.trim_matches(['(', ')']);
        let is_ambiguous = choices == term && term != text && term.contains('|');
        if is_ambiguous || choices.contains(['*', '[', '(', ')']) {
            return Err("allot reads features in the forms a&b, a|b and (a|b)&c".into());
        }
        let mut either = Selector::default();
        for feature in choices.split('|') {
            widen(&mut either, &site.feature(feature));
        }
        if choices.contains('|') && either.terms().count() > 1 {
            return Err(format!(
                "allot can ask for one of {choices} only if they are values of one label; \
                 the site's file can make them so"
            ));
        }
        if either.terms().any(|(label, _)| all.terms().any(|(known, _)| known == label)) {
            return Err(format!("no node has {choices} and the features before it"));
        }
        widen(&mut all, &either);
    }
    Ok(all)
}

fn widen(selector: &mut Selector, more: &Selector) {
    for (label, values) in more.terms() {
        values.iter().for_each(|value| selector.allow(label, value));
    }
}

fn notify(kinds: &str, job: &mut JobSpec) -> Option<&'static str> {
    use Milestone::{Cancelled, Evicted, Failed, Started, Succeeded};
    let mut warning = None;
    for kind in kinds.to_uppercase().split(',') {
        job.notify.extend(match kind {
            "NONE" => &[][..],
            "BEGIN" => &[Started],
            "END" => &[Succeeded, Failed, Cancelled],
            "FAIL" => &[Failed],
            "REQUEUE" => &[Evicted],
            "ALL" => &[Started, Succeeded, Failed, Cancelled, Evicted],
            _ => {
                warning = Some("allot tells only of BEGIN, END, FAIL and REQUEUE");
                &[]
            }
        });
    }
    job.notify.sort_unstable();
    job.notify.dedup();
    warning
}

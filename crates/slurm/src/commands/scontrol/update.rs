//! `scontrol update`

use allot_model::Span;
use allot_model::api::{Change, NewDrain, NewTerms};
use jiff::tz::TimeZone;

use super::keyword;
use crate::commands::changes::{self, Targets};
use crate::fault::{Fault, Result};
use crate::request::{Caller, terms};
use crate::syntax::{hosts, moments, values};
use crate::view::{Element, own_priority, words};

const OF_JOBS: [&str; 10] = [
    "jobid",
    "timelimit",
    "priority",
    "nice",
    "account",
    "arraytaskthrottle",
    "starttime",
    "jobname",
    "name",
    "comment",
];
const OF_NODES: [&str; 3] = ["nodename", "state", "reason"];

pub(super) async fn run(caller: &Caller, words: &[&str]) -> Result<u8> {
    let mut words = words.iter().copied();
    let mut pairs = Vec::new();
    while let Some(word) = words.next() {
        // As in `update job 7 …`.
        let pair = word.split_once('=').or_else(|| Some(word).zip(words.next()));
        pairs.push(pair.ok_or(Fault::new(format_args!("Invalid input: {word}")))?);
    }
    let names = |known| pairs.iter().any(|(key, _)| keyword(key, &[known]).is_some());
    match (names("jobid"), names("nodename")) {
        (true, _) => job(caller, &pairs).await,
        (false, true) => nodes(caller, &pairs).await,
        (false, false) => Err(Fault::new("allot can update a JobId or a NodeName")),
    }
}

async fn job(caller: &Caller, pairs: &[(&str, &str)]) -> Result<u8> {
    let ids = pairs.iter().filter(|(key, _)| keyword(key, &OF_JOBS) == Some("jobid"));
    let jobs = super::find(caller, &Vec::from_iter(ids.map(|(_, ids)| *ids))).await?;
    let first = jobs.elements().next().ok_or(Fault::new("Job has already finished"))?;
    let is_relative =
        |(key, value): &(&str, &str)| key.ends_with(['+', '-']) || value.starts_with(['+', '-']);
    let mut limits = pairs.iter().filter(|(key, _)| key.to_lowercase().starts_with("time"));
    if limits.any(is_relative) && jobs.elements().any(|it| it.time_limit() != first.time_limit()) {
        return Err(Fault::new("these jobs have different limits, so add to each by itself"));
    }
    let (mut terms, mut all) = (NewTerms::default(), Vec::new());
    for (key, value) in pairs {
        let holds = set(key, value, &first, caller, &mut terms);
        if holds.map_err(Fault::of(format_args!("{key}={value}")))? {
            all.push(Change::Hold);
        }
    }
    if terms != NewTerms::default() {
        all.push(Change::Update(terms));
    }
    let (targets, mut status) = (Targets::of(jobs.elements(), false), 0);
    for change in all {
        status |= changes::report(targets.change(&caller.client, change).await?, false);
    }
    Ok(status)
}

/// Returns whether the job is to be held.
fn set(
    key: &str,
    value: &str,
    job: &Element<'_>,
    Caller { site, .. }: &Caller,
    terms: &mut NewTerms,
) -> std::result::Result<bool, String> {
    let (name, sign) = match key.strip_suffix(['+', '-']) {
        Some(name) => (name, key.chars().last()),
        None => (key, value.chars().next()),
    };
    match keyword(name, &OF_JOBS) {
        Some("jobid") => {}
        Some("timelimit") => {
            let span = values::time_limit(value.trim_start_matches(['+', '-']))?;
            let span =
                span.ok_or("allot cannot take a job's limit away; name a long one")?.milliseconds();
            let old =
                || job.time_limit().map(Span::milliseconds).ok_or("the job has no limit to change");
            terms.time_limit = Some(Span::from_milliseconds(match sign {
                Some('+') => old()? + span,
                Some('-') => old()?.saturating_sub(span),
                _ => span,
            }));
        }
        Some("priority") if value == "0" => return Ok(true),
        Some("priority") => {
            terms.priority =
                Some(value.parse().ok().and_then(own_priority).ok_or("is no priority")?)
        }
        Some("nice") => terms.priority = Some(terms::niceness(value)?.saturating_neg()),
        Some("account") => terms.queue = Some(site.queue(value).to_owned()),
        Some("arraytaskthrottle") => terms.max_running = Some(values::number(value)?),
        Some("starttime") => {
            let when = moments::begin(value)?.in_zone(words::now(), &TimeZone::system());
            terms.not_before = Some(when.map_err(|invalid| invalid.message)?);
        }
        Some("jobname" | "name") => terms.name = Some(value.to_owned()),
        Some("comment") => terms.comment = Some(value.to_owned()),
        _ => return Err("allot cannot update that; `scontrol --help` lists what it can".into()),
    }
    Ok(false)
}

async fn nodes(Caller { client, .. }: &Caller, pairs: &[(&str, &str)]) -> Result<u8> {
    if let Some((key, _)) = pairs.iter().find(|(key, _)| keyword(key, &OF_NODES).is_none()) {
        return Err(Fault::new(format_args!(
            "allot cannot update a node's {key}; see `allot node set`"
        )));
    }
    let value =
        |name| pairs.iter().rfind(|(key, _)| keyword(key, &OF_NODES) == Some(name)).map(|it| it.1);
    let drain = NewDrain { reason: value("reason").map(String::from) };
    let verb = match keyword(
        value("state").unwrap_or_default(),
        &["drain", "resume", "undrain", "idle"],
    ) {
        Some("drain") if drain.reason.is_none() => {
            return Err(Fault::new(
                "You must specify a reason when DRAINING a node. Request denied",
            ));
        }
        Some("drain") => "drain",
        Some(_) => "resume",
        None => return Err(Fault::new("allot can give a node State=DRAIN or State=RESUME")),
    };
    for name in hosts::expand(value("nodename").unwrap_or_default()).map_err(Fault::new)? {
        // Anything else could lead to another route.
        if name.starts_with('.')
            || !name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
        {
            return Err(Fault::new(format_args!("Invalid node name specified: {name}")));
        }
        client.tell(&format!("/nodes/{name}/{verb}"), &drain).await?;
    }
    Ok(0)
}

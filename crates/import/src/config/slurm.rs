//! Slurm's `slurm.conf` and what `sacctmgr dump` writes, alone or together.

use std::collections::BTreeSet;
use std::path::Path;

mod accounts;
mod dump;
mod keys;
mod limits;
mod partitions;
mod policy;
mod qos;
mod rules;
mod users;
mod values;

use super::draft::Draft;
use super::entry::{Entry, Fault};
use super::files::Files;
use super::notes::Notes;
use crate::Source;
use crate::slurm_conf::{Statement, statements};
use dump::Dump;
use partitions::Partitions;
use policy::Policy;
use qos::Catalogue;

const MAX_INCLUDE_DEPTH: usize = 16;

/// The statements of the files that have not been put in order yet, each file's under its name.
type Unread<'a> = Vec<(&'a str, Vec<Statement>)>;

pub(super) fn recognises(source: &Source) -> bool {
    let is_markup = source.head().trim_start().starts_with(['<', '{']);
    let is_setting = |line: &str| line.split_once('=').is_some_and(|(key, _)| keys::is_slurms(key));
    !is_markup && source.text_lines().any(|(_, line)| dump::recognises(&line) || is_setting(&line))
}

/// Each line tells by itself which of the two formats it has, so they may also come joined.
pub(super) fn read(
    sources: &[Source],
    files: &mut Files,
    notes: &mut Notes,
) -> Result<Draft, Fault> {
    let (mut dump, mut unread, mut lines_before) = (Dump::default(), Unread::new(), 0);
    for source in sources {
        files.add(&source.name, lines_before);
        let mut others = Vec::new();
        for (_, text) in source.text_lines() {
            lines_before += 1;
            if dump::recognises(&text) {
                dump.read(lines_before, &text)?;
            } else {
                others.push((lines_before, text));
            }
        }
        unread.push((file_name(&source.name), statements(others)));
    }
    let statements = in_order(unread, notes)?;
    let (mut settings, partitions) = sort_out(&statements, notes)?;
    if statements.is_empty() && dump.is_empty() {
        return Err(Fault::general("has no setting and no account"));
    }

    let mut draft = Draft::default();
    let policy = if statements.is_empty() {
        Policy::assume(&mut draft, notes)
    } else {
        Policy::take(&mut settings, &partitions, !dump.is_empty(), &mut draft, notes)
    };
    let mut catalogue = Catalogue::read(dump.take_qos(), &policy, notes)?;
    let partitions =
        Partitions::read(&statements, partitions, &policy, &mut catalogue, &mut draft, notes)?;
    keys::note_settings(settings, notes);
    accounts::read(dump, (&policy, &partitions), &mut catalogue, &mut draft, notes)?;
    catalogue.note_losses(notes);
    Ok(draft)
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

/// Puts each file where another includes it, since `DEFAULT` binds only what follows it.
fn in_order(mut unread: Unread<'_>, notes: &mut Notes) -> Result<Vec<Statement>, Fault> {
    let all = unread.iter().flat_map(|(_, statements)| statements);
    let included = all.filter_map(|own| Some(file_name(own.include.as_deref()?).to_owned()));
    let included: BTreeSet<_> = included.collect();
    unread.sort_by_key(|(name, _)| included.contains(*name));
    let mut ordered = Vec::new();
    while !unread.is_empty() {
        let (_, statements) = unread.remove(0);
        splice(statements, &mut unread, &mut ordered, 0, notes)?;
    }
    Ok(ordered)
}

fn splice(
    statements: Vec<Statement>,
    unread: &mut Unread<'_>,
    ordered: &mut Vec<Statement>,
    depth: usize,
    notes: &mut Notes,
) -> Result<(), Fault> {
    for statement in statements {
        if let Some(path) = &statement.include {
            match unread.iter().position(|(name, _)| *name == file_name(path)) {
                Some(_) if depth == MAX_INCLUDE_DEPTH => {
                    let cause = format!("files include each other at most {depth} deep");
                    return Err(Fault::new(statement.line, cause));
                }
                Some(place) => {
                    splice(unread.remove(place).1, unread, ordered, depth + 1, notes)?;
                    continue;
                }
                None => notes.add(
                    &keys::entry(statement.line, "Include", path),
                    format!("{path:?} is not read; name it on the command line too"),
                ),
            }
        }
        ordered.push(statement);
    }
    Ok(())
}

/// The settings of the whole cluster, and an entry for each `PartitionName`, with the name as text.
fn sort_out(statements: &[Statement], notes: &mut Notes) -> Result<(Entry, Vec<Entry>), Fault> {
    let (mut settings, mut partitions) = (Entry::default(), Vec::new());
    for statement in statements {
        if let Some(word) = &statement.stray {
            let cause = format!(
                "expected Key=Value as in slurm.conf, or a line such as Account - 'name' as \
                 `sacctmgr dump` writes it, but found {:?}",
                word.chars().take(40).collect::<String>()
            );
            return Err(Fault::new(statement.line, cause));
        }
        let pairs = statement.pairs.iter();
        let mut pairs = pairs.map(|pair| keys::entry(pair.line, &pair.key, &pair.value));
        let Some(first) = pairs.next() else { continue };
        match first.key.as_str() {
            "PartitionName" => partitions.push(Entry { children: pairs.collect(), ..first }),
            "NodeName" | "NodeSet" | "DownNodes" | "FrontendName" => notes.add(
                &first,
                "nodes are no part of the configuration: each agent reports its machine, and \
                 takes a feature as `--label FEATURE=true`",
            ),
            _ => settings.children.extend([first].into_iter().chain(pairs)),
        }
    }
    Ok((settings, partitions))
}

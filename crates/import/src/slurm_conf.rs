//! The syntax of `slurm.conf`, in which `scontrol show` also prints.

use std::borrow::Cow;

/// A line, with those that continue it.
#[derive(Debug, Default)]
pub(crate) struct Statement {
    pub(crate) line: usize,
    pub(crate) pairs: Vec<Pair>,
    /// The file that it names, if it is an `Include`.
    pub(crate) include: Option<String>,
    /// The first word that belongs to no pair.
    pub(crate) stray: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Pair {
    pub(crate) line: usize,
    /// As it is written. Slurm ignores its case.
    pub(crate) key: String,
    pub(crate) value: String,
}

/// The lines must not be trimmed, since only a space tells a new word from the rest of one.
pub(crate) fn statements<'a>(
    lines: impl IntoIterator<Item = (usize, Cow<'a, str>)>,
) -> Vec<Statement> {
    let (mut statements, mut text, mut starts) = (Vec::new(), String::new(), Vec::new());
    for (line, written) in lines {
        let written = without_comment(&written).trim_end();
        starts.push((text.len(), line));
        text.push_str(written.strip_suffix('\\').unwrap_or(written));
        if !written.ends_with('\\') {
            statements.extend(statement(&text, &starts));
            text.clear();
            starts.clear();
        }
    }
    statements.extend(statement(&text, &starts));
    statements
}

fn without_comment(line: &str) -> &str {
    // `scontrol --oneliner` has the kernel's `#1 SMP` in the middle of a node's line.
    if line.starts_with("NodeName=") && line.contains(" CPUTot=") {
        return line;
    }
    let start = line.match_indices('#').find(|(place, _)| !line[..*place].ends_with('\\'));
    start.map_or(line, |(place, _)| &line[..place])
}

/// `starts` says where in `text` each of its lines begins.
fn statement(text: &str, starts: &[(usize, usize)]) -> Option<Statement> {
    let line_of = |rest: &str| {
        let begun = starts.partition_point(|(start, _)| *start <= text.len() - rest.len());
        starts[..begun].last().map_or(0, |(_, line)| *line)
    };
    let mut rest = Some(text.trim_start()).filter(|rest| !rest.is_empty())?;
    let mut statement = Statement { line: line_of(rest), ..Statement::default() };
    if let (word, file) = first_word(rest)
        && word.eq_ignore_ascii_case("Include")
    {
        statement.include = Some(file.trim().trim_matches('"').to_owned());
        return Some(statement);
    }
    while !rest.is_empty() {
        let (key, after) =
            rest.split_at(rest.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(rest.len()));
        let line = line_of(rest);
        rest = after.trim_start();
        if let Some(after) = rest.strip_prefix('=') {
            let (value, after) = first_value(after);
            statement.pairs.push(Pair { line, key: key.to_owned(), value: value.to_owned() });
            rest = after.trim_start();
        } else {
            statement.stray.get_or_insert_with(|| key.to_owned());
        }
    }
    Some(statement)
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

/// The value at the start of what follows a `=`, and the rest.
fn first_value(text: &str) -> (&str, &str) {
    let start = text.trim_start();
    if let Some(quoted) = start.strip_prefix('"').and_then(|rest| rest.split_once('"')) {
        return quoted;
    }
    let (word, rest) = first_word(start);
    let is_next_pair = start.len() < text.len() && word.contains('=');
    if is_next_pair { ("", text) } else { (word, rest) }
}

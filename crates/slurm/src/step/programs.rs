//! What each task of a step runs: one command, or what the file of `--multi-prog` says.

use allot_model::{TaskSet, read_script};

use crate::fault::{Fault, Result};

pub(super) enum Programs {
    One(Vec<String>),
    /// The first line that has a rank counts. One with no ranks has them all.
    ByRank(Vec<(Option<TaskSet>, Vec<String>)>),
}

impl Programs {
    /// The words after the file's name are further arguments for each program.
    pub(super) fn from_file(words: &[String]) -> Result<Self> {
        let (path, extra) = words.split_first().ok_or(Fault::new("name the file of programs"))?;
        let (name, text) = read_script(path.as_ref())?;
        let mut lines = Vec::new();
        for (line, number) in text.replace("\\\n", " ").lines().zip(1..) {
            let refuse = |cause: &str| Fault::new(format_args!("{name}: line {number}: {cause}"));
            match &shlex::split(line).ok_or_else(|| refuse("a quote is not closed"))?[..] {
                [] => {}
                [_] => return Err(refuse("has ranks and no program")),
                [ranks, command @ ..] => {
                    let ranks = (ranks != "*").then(|| ranks.parse::<TaskSet>()).transpose();
                    let ranks = ranks.map_err(|invalid| refuse(&invalid.message))?;
                    lines.push((ranks, [command, extra].concat()));
                }
            }
        }
        Ok(Self::ByRank(lines))
    }

    pub(super) fn command(&self, rank: u32) -> Result<Vec<String>> {
        let lines = match self {
            Self::One(command) => return Ok(command.clone()),
            Self::ByRank(lines) => lines,
        };
        let line_of = |rank| {
            lines.iter().position(|(ranks, _)| ranks.as_ref().is_none_or(|it| it.contains(rank)))
        };
        let missing = || Fault::new(format_args!("--multi-prog names no program for task {rank}"));
        let line = line_of(rank).ok_or_else(missing)?;
        let (ranks, command) = &lines[line];
        let offset = match ranks {
            Some(ranks) => ranks.within(0..rank).len(),
            None => {
                let earlier = lines[..line].iter().filter_map(|(ranks, _)| ranks.as_ref());
                rank - earlier
                    .fold(TaskSet::default(), |all, it| all.union(it))
                    .within(0..rank)
                    .len()
            }
        };
        let fill = |word: &String| {
            word.replace("%t", &rank.to_string()).replace("%o", &offset.to_string())
        };
        Ok(command.iter().map(fill).collect())
    }
}

//! How a user names a job: `7`, `7_3`, `7_[1-4]`, `7.0` or `7_3.batch`.

use std::fmt;
use std::str::FromStr;

use allot_model::{JobId, TaskSet};

use super::Element;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Reference {
    /// It may be an element's own id.
    pub(crate) job: JobId,
    pub(crate) indexes: Option<TaskSet>,
    pub(crate) step: Option<String>,
}

impl Reference {
    pub(crate) fn to(job: JobId) -> Self {
        Self { job, indexes: None, step: None }
    }

    /// Whether a step of a job that these have chosen is chosen too.
    pub(crate) fn allow_step(all: &[Self], element: &Element<'_>, step: &str) -> bool {
        let ids = [element.array_id(), element.own_id()];
        let mut own = all.iter().filter(|it| ids.contains(&it.job));
        all.is_empty() || own.any(|it| it.step.as_ref().is_none_or(|named| named == step))
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.indexes.is_none() && self.step.is_none()
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("Invalid job id {text}");
        let split = |text, mark| match str::split_once(text, mark) {
            Some((head, tail)) => (head, Some(tail)),
            None => (text, None),
        };
        let (element, step) = split(text, '.');
        let (job, indexes) = split(element, '_');
        // `squeue` shows an array's cap within the brackets, and people copy that.
        let indexes = indexes.map(|list| split(list.trim_matches(['[', ']']), '%').0);
        let indexes = indexes.filter(|list| *list != "*").map(str::parse).transpose();
        let is_step =
            |step: &str| ["batch", "extern"].contains(&step) || step.parse::<u32>().is_ok();
        let job = job.parse::<i64>().ok().filter(|id| *id > 0 && step.is_none_or(is_step));
        Ok(Self {
            job: JobId(job.ok_or_else(invalid)? as u64),
            indexes: indexes.map_err(|_| invalid())?,
            step: step.map(String::from),
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.job)?;
        match &self.indexes {
            Some(only) if only.len() == 1 => write!(formatter, "_{only}")?,
            Some(several) => write!(formatter, "_[{several}]")?,
            None => {}
        }
        match &self.step {
            Some(step) => write!(formatter, ".{step}"),
            None => Ok(()),
        }
    }
}

//! Reads and writes a set of task numbers.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::{Series, TaskSet};
use crate::scalar::deserialize_from_text;
use crate::{Invalid, MAX_TASKS};

/// Parts with a step that overlap others have to be spelled out.
const MAX_SPELLED_OUT: usize = 10_000;

impl FromStr for Series {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |cause: &str| Invalid::new(format!("{:?} {cause}", text.trim()));
        if text.contains('%') {
            return Err(refuse("has a `%`; a cap on running tasks is `max_running`"));
        }
        let number = |digits: &str| match digits.trim().parse::<u64>() {
            Ok(number) if number < MAX_TASKS.into() => Ok(number as u32),
            Ok(_) => Err(refuse(&format!("is too high; a task's number is below {MAX_TASKS}"))),
            Err(_) => Err(refuse("is not a list of tasks; write it like 3,7-9 or 1-99:2")),
        };
        let (span, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, most) = span.split_once('-').unwrap_or((span, span));
        match (number(first)?, number(most)?, number(step)?) {
            (.., 0) => Err(refuse("has a step of 0")),
            (first, most, _) if first > most => Err(refuse("ends before it begins")),
            (first, most, step) => Ok(Self::new(first, most, step)),
        }
    }
}

impl FromStr for TaskSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.split(',').map(str::parse).collect::<Result<Vec<Series>, _>>()?;
        parts.sort_unstable();
        if parts.windows(2).any(|pair| pair[1].first <= pair[0].last) {
            let stretches: usize = parts.iter().map(|part| part.stretches()).sum();
            if stretches > parts.len() + MAX_SPELLED_OUT {
                return Err(Invalid::new(format!(
                    "if any parts overlap, parts with a step may stand for {MAX_SPELLED_OUT} tasks"
                )));
            }
            return Ok(parts.into_iter().flat_map(Series::ranges).collect());
        }
        let mut all = Self::default();
        all.push_all(parts);
        Ok(all)
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &series) in self.series.iter().enumerate() {
            let Series { first, last, step } = series;
            formatter.write_str(if index == 0 { "" } else { "," })?;
            match series.len() {
                1 => write!(formatter, "{first}")?,
                _ if step == 1 => write!(formatter, "{first}-{last}")?,
                2 => write!(formatter, "{first},{last}")?,
                _ => write!(formatter, "{first}-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

impl Serialize for TaskSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

deserialize_from_text!(TaskSet, "task numbers such as 3,7-9 or 1-99:2");

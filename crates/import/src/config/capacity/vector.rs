//! A capacity as it is written, and what it comes to.

use std::collections::BTreeMap;

use allot_model::{CPU, GPU, MAX_AMOUNT, MEMORY, Portion, Quota, WHOLE, parse_amount};

use crate::MEBIBYTE;
use crate::config::hadoop::resource;
use crate::config::notes::Kind;
use crate::config::values::{number, percent, quota};

/// Stands for every resource that a vector does not name.
pub(super) const OTHERS: &str = "*";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Term {
    Percent(f64),
    Weight(f64),
    Amount(f64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Size {
    /// Of the partition, from 0 to 1.
    Part(f64),
    Amount(f64),
    /// It depends on the cluster's size, or on the queues that exist at the time.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Vector<T>(pub(super) BTreeMap<String, T>);

impl<T: Copy> Vector<T> {
    pub(super) fn all(value: T) -> Self {
        Self(BTreeMap::from([(OTHERS.to_owned(), value)]))
    }

    pub(super) fn get(&self, resource: &str) -> Option<T> {
        self.0.get(resource).or(self.0.get(OTHERS)).copied()
    }
}

impl Vector<Term> {
    pub(super) fn has_amounts(&self) -> bool {
        self.0.values().any(|term| matches!(term, Term::Amount(_)))
    }
}

pub(super) const CAPACITY: Kind<Vector<Term>> = Kind {
    expected: "a capacity such as 40, 2w or [memory=4096,vcores=2]",
    parse: |text| {
        let Some(terms) = text.strip_prefix('[') else {
            return Some(Vector::all(match text.strip_suffix('w') {
                Some(weight) => Term::Weight(number(weight)?),
                None if text.parse() == Ok(-1.0) => Term::Percent(100.0),
                None => percentage(text.trim_end_matches('%'))?,
            }));
        };
        let terms = terms.strip_suffix(']')?.split(',').filter(|term| !term.trim().is_empty());
        terms.map(term).collect::<Option<_>>().map(Vector)
    },
};

fn percentage(text: &str) -> Option<Term> {
    number(text).filter(|percent| *percent <= 100.0).map(Term::Percent)
}

fn term(text: &str) -> Option<(String, Term)> {
    let (name, value) = text.split_once('=')?;
    let (name, value) = (resource(name)?, value.trim());
    let term = match (value.strip_suffix('%'), value.strip_suffix('w'), number(value)) {
        (Some(percent), ..) => percentage(percent)?,
        (_, Some(weight), _) => Term::Weight(number(weight)?),
        (.., Some(mebibytes)) if name == MEMORY => Term::Amount(mebibytes * MEBIBYTE as f64),
        _ => Term::Amount(parse_amount(name, value).ok()? as f64),
    };
    Some((name.to_owned(), term))
}

impl Size {
    pub(super) fn times(self, factor: f64) -> Self {
        match self {
            _ if factor == 0.0 => Self::Part(0.0),
            Self::Part(part) => Self::Part((part * factor).min(1.0)),
            Self::Amount(amount) => Self::Amount(amount * factor),
            Self::Unknown => Self::Unknown,
        }
    }

    /// Whether it is certain to be no less than `other`.
    pub(super) fn covers(self, other: Self) -> bool {
        match (self, other) {
            (Self::Part(own), _) if own >= 1.0 => true,
            (Self::Part(own), Self::Part(other)) | (Self::Amount(own), Self::Amount(other)) => {
                own >= other * (1.0 - 1e-9)
            }
            _ => false,
        }
    }

    fn portion(self, resource: &str) -> Option<Portion> {
        let unit = match resource {
            MEMORY => MEBIBYTE,
            GPU => WHOLE,
            _ => 1,
        };
        match self {
            Self::Part(part) if part > 0.0 => Some(Portion::Percent(percent(part))),
            Self::Amount(amount) if amount > 0.0 => {
                let units = (amount / unit as f64 - 1e-6).ceil() as u64;
                Some(Portion::Amount(units.min(MAX_AMOUNT / unit) * unit))
            }
            _ => None,
        }
    }
}

impl Vector<Size> {
    pub(super) fn times(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|(resource, size)| (resource.clone(), size.times(factor))).collect())
    }

    /// Without what is zero or unknown.
    pub(super) fn quota(&self) -> Option<Quota> {
        let others = self.get(OTHERS).and_then(|size| size.portion(OTHERS));
        if let Some(Portion::Percent(all)) = others
            && self.0.iter().all(|(resource, size)| size.portion(resource) == others)
        {
            return Some(Quota::All(all));
        }
        let names = self.0.keys().map(String::as_str).chain([CPU, GPU, MEMORY]);
        let portions = names
            .filter(|name| *name != OTHERS)
            .filter_map(|name| Some((name.to_owned(), self.get(name)?.portion(name)?)));
        quota(portions.collect())
    }
}

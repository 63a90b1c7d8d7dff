//! Divides a parent's capacity among its children.

use std::collections::BTreeSet;

use allot_model::MEMORY;

use super::calculator::{Calculator, dominant_amount};
use super::queue::Queue;
use super::vector::{OTHERS, Size, Term, Vector};
use crate::config::weights;

/// YARN lets percentages miss 100 by this much.
const SLACK: f64 = 0.05;

pub(super) struct Division {
    pub(super) sizes: Vec<Vector<Size>>,
    pub(super) shares: Vec<f64>,
    pub(super) is_unbalanced: bool,
}

impl Division {
    /// Among those members of `queue` that may use `partition`, where `queue` has `size`.
    pub(super) fn of(queue: &Queue, partition: &str, size: &Vector<Size>) -> Self {
        let nothing = Vector::all(Term::Percent(0.0));
        let members = queue.members().filter(|own| own.may_use(partition));
        let written = members.map(|own| own.capacities.get(partition));
        let written: Vec<_> = written.map(|own| own.map_or(&nothing, |(own, _)| own)).collect();
        let has_template = queue.template.as_ref().is_some_and(|own| own.may_use(partition));
        let mut division = divide(size, &written, has_template);
        if queue.calculator == Calculator::Dominant {
            let amounts: Option<Vec<_>> = division.sizes.iter().map(dominant_amount).collect();
            if let Some(amounts) = amounts {
                division.shares = weights::relative(&amounts);
            }
        } else if written.iter().any(|own| own.0.contains_key(MEMORY)) {
            // Or a percentage beside amounts of memory would have cores that the others lack.
            division.sizes.iter_mut().for_each(|size| size.0.retain(|name, _| name == MEMORY));
        }
        division
    }
}

/// For each resource: amounts first, percentages of the remainder, and weights split the rest.
/// With `has_template` the last sibling stands for any number of queues.
fn divide(parent: &Vector<Size>, siblings: &[&Vector<Term>], has_template: bool) -> Division {
    let named = siblings.iter().flat_map(|own| own.0.keys());
    let resources: BTreeSet<_> = parent.0.keys().chain(named.clone()).collect();
    let main = named.min_by_key(|name| (*name != MEMORY, *name == OTHERS));
    let sizes = vec![Vector(Default::default()); siblings.len()];
    let mut division = Division { sizes, shares: Vec::new(), is_unbalanced: false };
    for resource in resources {
        let terms = siblings.iter().map(|own| own.get(resource).unwrap_or(Term::Percent(0.0)));
        let terms: Vec<_> = terms.collect();
        let (mut amounts, mut percents, mut weights) = (0.0, 0.0, 0.0);
        for term in &terms {
            match term {
                Term::Amount(amount) => amounts += amount,
                Term::Percent(percent) => percents += percent,
                Term::Weight(weight) => weights += weight,
            }
        }
        let remainder = match parent.get(resource) {
            Some(Size::Amount(all)) => Size::Amount((all - amounts).max(0.0)),
            Some(Size::Part(0.0)) | None => Size::Part(0.0),
            Some(size) if amounts == 0.0 => size,
            Some(_) => Size::Unknown,
        };
        let whole = if percents > 100.0 + SLACK && !has_template { percents } else { 100.0 };
        let left = (1.0 - percents / whole).max(0.0);
        let varies = has_template && matches!(terms.last(), Some(Term::Weight(_)));
        let mut shares = Vec::new();
        for (term, own) in terms.iter().zip(&mut division.sizes) {
            let part = match *term {
                Term::Percent(percent) => percent / whole,
                Term::Weight(weight) if weight > 0.0 => left * weight / weights,
                _ => 0.0,
            };
            let size = match *term {
                Term::Amount(amount) => Size::Amount(amount),
                Term::Weight(_) if varies => Size::Unknown.times(part),
                _ => remainder.times(part),
            };
            own.0.insert(resource.clone(), size);
            shares.push(match (*term, size) {
                (Term::Weight(weight), _) if amounts + percents == 0.0 => weight,
                // Beside shares of an unknown remainder, an amount gets no more than itself.
                (_, Size::Amount(_)) if remainder == Size::Unknown && percents + weights > 0.0 => {
                    0.0
                }
                (_, Size::Amount(amount)) if amounts > 0.0 => amount,
                _ => 100.0 * part,
            });
        }
        if Some(resource) == main {
            let is_absolute =
                amounts > 0.0 && (remainder != Size::Unknown || percents + weights == 0.0);
            division.shares = if is_absolute { weights::relative(&shares) } else { shares };
            let is_short = percents > 0.0 && percents < 100.0 - SLACK && weights == 0.0;
            division.is_unbalanced = whole > 100.0 || is_short && !has_template;
        }
    }
    division.shares.resize(siblings.len(), 0.0);
    division
}

//! Finds guarantees that cannot all be met at once, whatever the nodes are.

use std::collections::BTreeSet;

use allot_model::{CPU, Config, DEFAULT, Portion, QueueConfig};

use crate::terminal::words;

const MILLION: u64 = 1_000_000;

/// A sum of guarantees. Only nodes could tell how its two parts compare.
#[derive(Clone, Copy, Default)]
struct Promised {
    millionths: u64,
    amount: u64,
}

/// One resource in one partition.
struct Audit<'a> {
    partition: &'a str,
    resource: &'a str,
    warnings: &'a mut Vec<(String, String)>,
}

/// At most one for each parent.
pub(super) fn warnings(config: &Config) -> Vec<String> {
    let named = config.partitions.iter().map(|partition| partition.name.as_str());
    let quotas = config.all_queues().flat_map(|queue| {
        queue.partitions.values().flat_map(|own| &own.guaranteed).chain(&queue.guaranteed)
    });
    let resources: BTreeSet<_> = quotas.flat_map(|quota| quota.resources()).chain([CPU]).collect();
    let mut warnings = Vec::new();
    for partition in [DEFAULT].into_iter().chain(named) {
        for resource in &resources {
            let mut audit = Audit { partition, resource, warnings: &mut warnings };
            let whole = Promised { millionths: MILLION, amount: 0 };
            audit.children("root", &config.queues, Some(whole));
        }
    }
    let mut seen = BTreeSet::new();
    warnings.retain(|(parent, _)| seen.insert(parent.clone()));
    warnings.into_iter().map(|(_, warning)| warning).collect()
}

impl Audit<'_> {
    /// What a queue with these children is promised: its `own`, or else their sum.
    fn children(&mut self, path: &str, queues: &[QueueConfig], own: Option<Promised>) -> Promised {
        let mut sum = Promised::default();
        for queue in queues {
            let path = format!("{path}.{}", queue.name);
            let promised = self.children(&path, &queue.queues, self.written(queue));
            sum.millionths += promised.millionths;
            sum.amount = sum.amount.saturating_add(promised.amount);
        }
        let Some(own) = own else { return sum };
        let percent = |millionths: u64| format!("{}%", millionths as f64 / 1e4);
        let amount = |amount: u64| words::amount(self.resource, amount);
        let (asked, there) = if own.millionths > 0 && sum.millionths > own.millionths {
            (percent(sum.millionths), percent(own.millionths))
        } else if own.amount > 0 && sum.amount > own.amount {
            (amount(sum.amount), amount(own.amount))
        } else {
            return own;
        };
        let Self { resource, partition, .. } = self;
        let warning = format!(
            "the queues under `{path}` are guaranteed {asked} {resource} of its {there} in \
             partition `{partition}`, so not all can have theirs at once"
        );
        self.warnings.push((path.to_owned(), warning));
        own
    }

    fn written(&self, queue: &QueueConfig) -> Option<Promised> {
        Some(match queue.quotas_in(self.partition).guaranteed?.portion(self.resource) {
            Some(Portion::Percent(part)) => Promised { millionths: part.of(MILLION), amount: 0 },
            Some(Portion::Amount(amount)) => Promised { millionths: 0, amount },
            None => Promised::default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use allot_model::YamlFile;

    use super::*;

    fn warned(queues: &str) -> String {
        let text = format!("{{partitions: [{{name: big}}], queues: [{queues}]}}");
        warnings(&YamlFile::read("file", text.as_bytes()).unwrap().config().unwrap()).join("\n")
    }

    #[test]
    fn guarantees_are_held_to_their_parents_and_to_the_whole() {
        assert_eq!(warned("{name: a, guaranteed: 75%}, {name: b, guaranteed: 25%}"), "");
        assert_eq!(warned("{name: a, guaranteed: 100%}, {name: b, guaranteed: {gpu: 9}}"), "");
        for (queues, warning) in [
            (
                "{name: a, guaranteed: 75%}, {name: b, queues: [{name: c, guaranteed: 50%}]}",
                "`root` are guaranteed 125% cpu of its 100% in partition `default`",
            ),
            (
                "{name: a, guaranteed: {gpu: 4}, queues: [{name: b, guaranteed: {gpu: 6}}]}",
                "`root.a` are guaranteed 6 gpu of its 4 in",
            ),
            (
                "{name: a, guaranteed: 60%}, {name: b, partitions: {big: {guaranteed: 60%}}}",
                "120% cpu of its 100% in partition `big`",
            ),
        ] {
            let warned = warned(queues);
            assert!(warned.contains(warning) && warned.lines().count() == 1, "{warned}");
        }
    }
}

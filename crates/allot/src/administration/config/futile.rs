//! Finds settings that are valid, but cannot do what their writer meant.

use allot_model::{Config, DEFAULT, NonPreemptible, Order, Portion, QueueConfig, Quota};

use crate::terminal::words;

const MOST_PATHS_NAMED: usize = 5;

/// Queues by their paths.
#[derive(Default)]
struct Findings {
    ordered_parents: Vec<String>,
    leaves_without_guarantee: Vec<String>,
}

/// At most one for each kind of mistake.
pub(super) fn warnings(config: &Config) -> Vec<String> {
    let implied = [QueueConfig { name: DEFAULT.to_owned(), ..QueueConfig::default() }];
    let queues = if config.queues.is_empty() { &implied[..] } else { &config.queues };
    let mut found = Findings::default();
    found.visit("root", &config.root, queues, NonPreemptible::Refused);
    let mut warnings = Vec::new();
    if !found.ordered_parents.is_empty() {
        warnings.push(format!(
            "`order` does nothing on {}, since the queues beneath do not inherit it; put it on \
             each leaf, or in `template`",
            few(&found.ordered_parents)
        ));
    }
    if !found.leaves_without_guarantee.is_empty() {
        warnings.push(format!(
            "`allow_non_preemptible: within_guarantee` applies to {} with no guarantee, so jobs \
             with `preemptible: false` would wait there for ever; put `guaranteed` on the leaf",
            few(&found.leaves_without_guarantee)
        ));
    }
    warnings
}

impl Findings {
    /// `children` are passed apart from `queue`, because the root's children are not inside its
    /// settings.
    fn visit(
        &mut self,
        path: &str,
        queue: &QueueConfig,
        children: &[QueueConfig],
        inherited: NonPreemptible,
    ) {
        let own = queue.allow_non_preemptible;
        let allowed = if own.is_refused() { inherited } else { own };
        let is_leaf = children.is_empty() && queue.template.is_none();
        if !is_leaf && queue.order != Order::default() {
            self.ordered_parents.push(path.to_owned());
        }
        if is_leaf && allowed == NonPreemptible::WithinGuarantee && !has_guarantee(queue) {
            self.leaves_without_guarantee.push(path.to_owned());
        }
        for child in children {
            self.visit(&format!("{path}.{}", child.name), child, &child.queues, allowed);
        }
        if let Some(template) = &queue.template {
            self.visit(&format!("{path}.*"), template, &[], allowed);
        }
    }
}

/// Whether it is guaranteed more than zero of anything, in any partition.
fn has_guarantee(queue: &QueueConfig) -> bool {
    let is_something = |portion: &Portion| match portion {
        Portion::Amount(amount) => *amount > 0,
        Portion::Percent(part) => part.of(u64::MAX) > 0,
    };
    let in_partitions = queue.partitions.values().flat_map(|own| &own.guaranteed);
    in_partitions.chain(&queue.guaranteed).any(|quota| match quota {
        Quota::All(part) => is_something(&Portion::Percent(*part)),
        Quota::Each(portions) => portions.values().any(is_something),
    })
}

fn few(paths: &[String]) -> String {
    words::few(paths.iter().map(|path| format!("`{path}`")), MOST_PATHS_NAMED)
}

#[cfg(test)]
mod tests {
    use allot_model::YamlFile;

    use super::*;

    fn warned(text: &str) -> String {
        warnings(&YamlFile::read("file", text.as_bytes()).unwrap().config().unwrap()).join("\n")
    }

    #[test]
    fn an_order_counts_only_on_a_leaf_or_in_a_template() {
        assert_eq!(
            warned("queues: [{name: a, order: fair}, {name: b, template: {order: fair}}]"),
            ""
        );
        let found = warned("root: {order: short}\nqueues: [{name: a, order: fair, template: {}}]");
        assert!(found.starts_with("`order` does nothing on `root`, `root.a`, since"), "{found}");
    }

    #[test]
    fn protected_work_within_a_guarantee_needs_one_on_its_leaf() {
        let under = |queues| {
            warned(&format!(
                "root: {{allow_non_preemptible: within_guarantee}}\nqueues: [{queues}]"
            ))
        };
        for queues in [
            "{name: a, guaranteed: 10%}",
            "{name: a, partitions: {default: {guaranteed: {gpu: 1}}}}",
            "{name: a, allow_non_preemptible: true, queues: [{name: b}]}",
        ] {
            assert_eq!(under(queues), "");
        }
        for (queues, leaf) in [
            ("", "root.default"),
            ("{name: a, guaranteed: 0%}", "root.a"),
            ("{name: a, guaranteed: 10%, queues: [{name: b}]}", "root.a.b"),
            ("{name: a, template: {}}", "root.a.*"),
        ] {
            assert!(under(queues).contains(&format!("to `{leaf}` with no")), "{queues}");
        }
    }
}

//! The rules of a configuration that its types cannot express.

use std::collections::BTreeSet;

use super::{Config, DEFAULT, PlacementRule, QUEUE_SIGNS, QueueConfig, Weight, queue_path};
use crate::name::check_word;
use crate::{Invalid, Party, Portion, Quota, Span, format_amount, nearest};

const MAX_DEPTH: usize = 16;
/// Those that are made on demand count too.
pub const MAX_QUEUES: usize = 100_000;
const MAX_RULES: usize = 10_000;
const MAX_PARTITIONS: usize = 1000;

impl Config {
    pub fn validate(&self) -> Result<(), Invalid> {
        for (key, span) in [
            ("scheduling.reservation_timeout", self.scheduling.reservation_timeout),
            ("scheduling.node_timeout", self.scheduling.node_timeout),
        ] {
            if span == Span::ZERO {
                return Err(Invalid::new("must be above zero").at(key));
            }
        }
        if self.scheduling.usage_half_life < Span::from_seconds(1) {
            return Err(Invalid::new("must be at least 1s").at("scheduling.usage_half_life"));
        }
        if self.partitions.len() > MAX_PARTITIONS {
            return Err(Invalid::new(format!("more than {MAX_PARTITIONS}")).at("partitions"));
        }
        let mut partitions = BTreeSet::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            check_word(&partition.name, ".")
                .and_then(|()| check_unique(&mut partitions, &partition.name))
                .map_err(|error| error.at(format_args!("partitions[{index}].name")))?;
        }
        partitions.insert(DEFAULT);
        let mut walk = Walk { partitions, count: 0 };
        check_root(&self.root)
            .and_then(|()| walk.check_settings(&self.root))
            .map_err(|error| error.at("root"))?;
        walk.check_queues(&self.queues, 1)?;
        if self.placement_rules.len() > MAX_RULES {
            return Err(Invalid::new(format!("more than {MAX_RULES}")).at("placement_rules"));
        }
        self.placement_rules.iter().enumerate().try_for_each(|(index, rule)| {
            self.check_rule(rule)
                .map_err(|error| error.at(format_args!("placement_rules[{index}]")))
        })
    }

    /// A rule with no variable must lead to a leaf, or it could never decide.
    pub fn check_rule(&self, rule: &PlacementRule) -> Result<(), Invalid> {
        rule.validate()?;
        for (path, levels) in &rule.create_under {
            self.check_creation(path, *levels).map_err(|error| error.at("create_under"))?;
        }
        let Some(path) = rule.queue.as_ref().and_then(|pattern| pattern.fixed()) else {
            return Ok(());
        };
        let Some((depth, nearest)) = self.lineage(path).enumerate().last() else { return Ok(()) };
        let is_configured = depth == path.split('.').count();
        let problem = match (is_configured, depth == 0 || nearest.is_parent()) {
            (false, _) if path == DEFAULT && self.queues.is_empty() => return Ok(()),
            (true, true) => "has queues under it, and jobs go to leaves",
            (false, _) if !rule.create => "is not in the configuration; add it, or `create: true`",
            (false, false) => "would lie under a leaf; give that queue a `template`",
            _ => return Ok(()),
        };
        Err(Invalid::new(format!("queue `{path}` {problem}")).at("queue"))
    }

    fn check_creation(&self, path: &str, levels: usize) -> Result<(), Invalid> {
        let queue = self.lineage(path).nth(queue_path(path).split('.').count());
        if path != "root" && !queue.is_some_and(QueueConfig::is_parent) {
            Err(Invalid::new(format!("`{path}` is not a parent in the configuration")))
        } else if levels == 0 {
            Err(Invalid::new(format!("the levels under `{path}` must be 1 or more")))
        } else {
            Ok(())
        }
    }
}

/// Checks the path of a queue that is to be made on demand.
pub fn check_queue_path(path: &str) -> Result<(), Invalid> {
    if path.split('.').count() > MAX_DEPTH {
        return Err(Invalid::new(format!("queues nest at most {MAX_DEPTH} deep")));
    } else if path.split('.').next() == Some("root") {
        return Err(Invalid::new("no queue under the root can be named `root`"));
    }
    path.split('.').try_for_each(|name| check_word(name, QUEUE_SIGNS))
}

fn check_root(root: &QueueConfig) -> Result<(), Invalid> {
    let has_quotas_by_partition =
        root.partitions.values().any(|own| own.guaranteed.is_some() || own.max.is_some());
    let misplaced = [
        ("name", !root.name.is_empty()),
        ("queues", !root.queues.is_empty()),
        ("weight", root.weight != Weight::default()),
        ("guaranteed", root.guaranteed.is_some()),
        ("max", root.max.is_some()),
        ("partitions", has_quotas_by_partition),
    ];
    refuse_any(&misplaced, "the root has the whole cluster, and `queues` stands beside it")
}

fn refuse_any(keys: &[(&str, bool)], why: &str) -> Result<(), Invalid> {
    match keys.iter().find(|(_, is_given)| *is_given) {
        Some((key, _)) => Err(Invalid::new(format!("cannot be given here: {why}")).at(key)),
        None => Ok(()),
    }
}

fn check_unique<'a>(seen: &mut BTreeSet<&'a str>, name: &'a str) -> Result<(), Invalid> {
    if seen.insert(name) { Ok(()) } else { Err(Invalid::new(format!("`{name}` is listed twice"))) }
}

struct Walk<'a> {
    partitions: BTreeSet<&'a str>,
    count: usize,
}

impl Walk<'_> {
    fn check_queues(&mut self, queues: &[QueueConfig], depth: usize) -> Result<(), Invalid> {
        let mut names = BTreeSet::new();
        for (index, queue) in queues.iter().enumerate() {
            check_word(&queue.name, QUEUE_SIGNS)
                .and_then(|()| check_unique(&mut names, &queue.name))
                .map_err(|error| error.at("name"))
                .and_then(|()| self.check_queue(queue, depth))
                .map_err(|error| error.at(format_args!("queues[{index}]")))?;
        }
        Ok(())
    }

    fn check_queue(&mut self, queue: &QueueConfig, depth: usize) -> Result<(), Invalid> {
        self.count += 1;
        if self.count > MAX_QUEUES {
            return Err(Invalid::new(format!("there are more than {MAX_QUEUES} queues")));
        } else if depth > MAX_DEPTH {
            return Err(Invalid::new(format!("queues nest at most {MAX_DEPTH} deep")));
        } else if depth == 1 && queue.name == "root" {
            let message = "the root is implied; list its children directly under `queues`";
            return Err(Invalid::new(message).at("name"));
        }
        self.check_settings(queue)?;
        self.check_queues(&queue.queues, depth + 1)
    }

    fn check_template(&self, template: &QueueConfig) -> Result<(), Invalid> {
        let misplaced = [
            ("name", !template.name.is_empty()),
            ("queues", !template.queues.is_empty()),
            ("template", template.template.is_some()),
            ("admins", !template.admins.is_empty()),
        ];
        refuse_any(&misplaced, "it belongs to the queue that has the template")?;
        self.check_settings(template)
    }

    fn check_settings(&self, queue: &QueueConfig) -> Result<(), Invalid> {
        if let Some(template) = &queue.template {
            self.check_template(template).map_err(|error| error.at("template"))?;
        }
        check_time_limits(queue)?;
        check_budgets(queue)?;
        for partition in queue.allowed_partitions.iter().flatten() {
            self.check_partition(partition).map_err(|error| error.at("allowed_partitions"))?;
        }
        if let Some(partition) = &queue.default_partition {
            self.check_partition(partition).map_err(|error| error.at("default_partition"))?;
            if queue.allowed_partitions.as_ref().is_some_and(|list| !list.contains(partition)) {
                let message = format!("`{partition}` is not in `allowed_partitions`");
                return Err(Invalid::new(message).at("default_partition"));
            }
        }
        check_within(&queue.guaranteed, &queue.max)?;
        for partition in queue.partitions.keys() {
            let quotas = queue.quotas_in(partition);
            self.check_partition(partition)
                .and_then(|()| check_within(&quotas.guaranteed, &quotas.max))
                .map_err(|error| error.at(format_args!("partitions.{partition}")))?;
        }
        Ok(())
    }

    fn check_partition(&self, name: &str) -> Result<(), Invalid> {
        if self.partitions.contains(name) {
            return Ok(());
        }
        let advice = match nearest(name, self.partitions.iter().copied()) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "list it under `partitions`".to_owned(),
        };
        Err(Invalid::new(format!("unknown partition `{name}`; {advice}")))
    }
}

fn check_budgets(queue: &QueueConfig) -> Result<(), Invalid> {
    for (key, budget) in [("budget", queue.budget), ("user_budget", queue.user_budget)] {
        if let Some(budget) = budget {
            budget.validate().map_err(|error| error.at(key))?;
        }
    }
    for (party, limits) in &queue.limits {
        let Some(budget) = limits.budget else { continue };
        let checked = match party {
            Party::User(_) => budget.validate(),
            _ => Err(Invalid::new("a group has none; give it a queue with a `budget`")),
        };
        checked.map_err(|error| error.at(format_args!("limits.{party}.budget")))?;
    }
    Ok(())
}

fn check_time_limits(queue: &QueueConfig) -> Result<(), Invalid> {
    let zero = Some(Span::ZERO);
    let (key, message) = match (queue.default_time_limit, queue.max_time_limit) {
        (default, _) if default == zero => ("default_time_limit", "must be above zero".to_owned()),
        (_, most) if most == zero => ("max_time_limit", "must be above zero".to_owned()),
        _ if queue.max_gpu_idle_time == zero => {
            ("max_gpu_idle_time", "must be above zero".to_owned())
        }
        (Some(default), Some(most)) if default > most => {
            ("default_time_limit", format!("{default} is above the max_time_limit of {most}"))
        }
        _ => return Ok(()),
    };
    Err(Invalid::new(message).at(key))
}

/// An amount and a percentage cannot be compared before there are nodes, so such a pair passes.
fn check_within(guaranteed: &Option<Quota>, max: &Option<Quota>) -> Result<(), Invalid> {
    let (Some(guaranteed), Some(max)) = (guaranteed, max) else { return Ok(()) };
    for resource in guaranteed.resources().chain(max.resources()).chain(["every resource"]) {
        let (more, less) = match (guaranteed.portion(resource), max.portion(resource)) {
            (Some(Portion::Amount(more)), Some(Portion::Amount(less))) if more > less => {
                (format_amount(resource, more), format_amount(resource, less))
            }
            (Some(Portion::Percent(more)), Some(Portion::Percent(less))) if more > less => {
                (more.to_string(), less.to_string())
            }
            _ => continue,
        };
        let message = format!("{more} of {resource} is above the queue's max of {less}");
        return Err(Invalid::new(message).at("guaranteed"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_error_names_the_place_and_the_cause() {
        for (queues, expected) in [
            (json!([{"name": "a"}, {"name": "a"}]), "queues[1].name: `a` is listed twice"),
            (json!([{"name": "a.b"}]), "queues[0].name: the name \"a.b\" cannot hold '.'"),
            (
                json!([{"name": "a", "queues": [{"name": "b", "allowed_partitions": ["defalt"]}]}]),
                "queues[0].queues[0].allowed_partitions: unknown partition `defalt`; \
                 did you mean `default`?",
            ),
            (
                json!([{"name": "a", "guaranteed": {"cpu": 8}, "max": {"cpu": 4}}]),
                "queues[0].guaranteed: 8 of cpu is above the queue's max of 4",
            ),
        ] {
            let config: Config = serde_json::from_value(json!({"queues": queues})).unwrap();
            assert_eq!(config.validate().unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn a_rule_or_a_setting_that_could_never_apply_is_refused() {
        let rule = |rule| json!({"placement_rules": [rule], "queues": [{"name": "a"}]});
        for (config, expected) in [
            (rule(json!({"create": true})), "placement_rules[0]: a rule needs a `queue`"),
            (rule(json!({"queue": "b"})), "placement_rules[0].queue: queue `b` is not in the"),
            (
                rule(json!({"queue": "a.b", "create": true})),
                "placement_rules[0].queue: queue `a.b` would",
            ),
            (
                rule(json!({"queue": "$user", "create_under": {"root": 1}})),
                "placement_rules[0].create_under: needs `create: true`",
            ),
            (
                rule(json!({"queue": "$user", "create": true, "create_under": {"a": 1}})),
                "placement_rules[0].create_under: `a` is not a parent",
            ),
            (
                rule(json!({"queue": "$user", "create": true, "create_under": {"root": 0}})),
                "placement_rules[0].create_under: the levels under `root` must be",
            ),
            (json!({"root": {"budget": {"per": "day"}}}), "root.budget: a budget needs"),
            (
                json!({"root": {"limits": {"group:a": {"budget": {"cpu_hours": 1, "per": "day"}}}}}),
                "root.limits.group:a.budget: a group has none",
            ),
            (json!({"root": {"max": "50%"}}), "root.max: cannot be given here"),
            (json!({"root": {"template": {"name": "a"}}}), "root.template.name: cannot be given"),
            (json!({"root": {"max_gpu_idle_time": 0}}), "root.max_gpu_idle_time: must be above"),
            (
                json!({"root": {"default_time_limit": "2h", "max_time_limit": "1h"}}),
                "root.default_time_limit: 2h is above the max_time_limit of 1h",
            ),
        ] {
            let config: Config = serde_json::from_value(config).unwrap();
            let error = config.validate().unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}

//! Pod affinity, anti-affinity and topology spread.
//!
//! One pass over the residents counts, for each domain, the pods that bear on a profile. Each node
//! is then judged by a few look-ups.

use std::collections::{BTreeMap, HashMap};

use allot_model::{Labels, Name};

use super::residents::shift;
use super::{Presence, Profile, Rules, SupposedChange};
use crate::object::{Constraints, LabelSelector, Node, Spread, Term};

#[derive(Debug, Default)]
pub(super) struct Survey {
    /// Pods that match all its affinity terms.
    wanted: Domains,
    /// Pods that its anti-affinity matches.
    avoided: Domains,
    /// Pods whose anti-affinity matches it.
    avoiding: Domains,
    /// One for each of its spread constraints.
    spread: Vec<Skew>,
}

/// Counts by a label of nodes and its value.
#[derive(Debug, Default)]
struct Domains(BTreeMap<String, HashMap<String, i64>>);

#[derive(Debug, Default)]
struct Skew {
    /// For each domain that counts, also those with no pod.
    pods: HashMap<String, i64>,
    /// How many domains have each number of pods.
    levels: BTreeMap<i64, usize>,
}

impl Survey {
    pub(super) fn take(rules: &Rules, profile: &Profile) -> Self {
        let constraints = &profile.constraints;
        let skews = constraints.spread.iter().map(|spread| Skew::empty(rules, constraints, spread));
        let mut survey = Self { spread: skews.collect(), ..Self::default() };
        let depends_on_others = constraints.required_selectors().next().is_some();
        let others = depends_on_others.then_some(&rules.residents.others).into_iter().flatten();
        for (presence, nodes) in rules.residents.avoiding.iter().chain(others) {
            survey.count(rules, profile, presence, nodes.iter().map(|(node, n)| (&**node, *n)));
        }
        survey
    }

    pub(super) fn judge(
        &mut self,
        rules: &Rules,
        profile: &Profile,
        node: &Node,
        changes: &[SupposedChange<'_>],
    ) -> Result<(), Name> {
        let apply = |survey: &mut Self, direction: i64| {
            for (presence, at, sign) in changes {
                survey.count(rules, profile, presence, std::iter::once((*at, sign * direction)));
            }
        };
        apply(self, 1);
        let verdict = self.verdict(rules, profile, &node.metadata.labels);
        apply(self, -1);
        verdict
    }

    /// Counts pods that look alike, which are on these nodes.
    fn count<'a>(
        &mut self,
        rules: &Rules,
        Profile { presence: own, constraints }: &Profile,
        other: &Presence,
        nodes: impl Iterator<Item = (&'a str, i64)> + Clone,
    ) {
        let nodes = nodes.filter_map(|(name, pods)| Some((rules.nodes.get(name)?, pods)));
        let count = |domains: &mut Domains, term: &Term| {
            for (node, pods) in nodes.clone() {
                domains.add(&term.topology_key, node, pods);
            }
        };
        if constraints.affinity.iter().all(|term| rules.picks(term, other)) {
            for term in &constraints.affinity {
                count(&mut self.wanted, term);
            }
        }
        let avoided = own.anti_affinity.iter().filter(|term| rules.picks(term, other));
        for term in avoided {
            count(&mut self.avoided, term);
        }
        let avoiding = other.anti_affinity.iter().filter(|term| rules.picks(term, own));
        for term in avoiding {
            count(&mut self.avoiding, term);
        }
        for (spread, skew) in constraints.spread.iter().zip(&mut self.spread) {
            if is_peer(spread, own, other) {
                for (node, pods) in nodes.clone() {
                    if let Some(at) = domain(constraints, &constraints.spread, spread, node) {
                        skew.add(at, pods);
                    }
                }
            }
        }
    }

    fn verdict(&self, rules: &Rules, profile: &Profile, node: &Labels) -> Result<(), Name> {
        let Profile { presence: own, constraints } = profile;
        for (spread, skew) in constraints.spread.iter().zip(&self.spread) {
            let key = &spread.topology_key;
            let Some(domain) = node.get(key) else {
                return Err(format!("without the label {key}").into());
            };
            let itself = i64::from(matches(spread.label_selector.as_ref(), &own.labels));
            let pods = skew.pods.get(domain).copied().unwrap_or(0) + itself;
            if pods - skew.least(spread.min_domains) > spread.max_skew {
                return Err(format!("where its spread over {key} would be too uneven").into());
            }
        }
        let terms = &constraints.affinity;
        // Of pods that want to be near each other, one has to be the first.
        let is_first = self.wanted.is_empty() && terms.iter().all(|term| rules.picks(term, own));
        let is_met = |Term { topology_key: key, .. }: &Term| {
            node.contains_key(key) && (is_first || self.wanted.has(key, node))
        };
        if !terms.iter().all(is_met) {
            Err("away from the pods that it has to be near".into())
        } else if self.avoided.has_any(node) {
            Err("near a pod that it has to avoid".into())
        } else if self.avoiding.has_any(node) {
            Err("near a pod that has to avoid it".into())
        } else {
            Ok(())
        }
    }
}

fn matches(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_some_and(|selector| selector.matches(labels))
}

/// Whether another pod counts toward a pod's spread.
pub(super) fn is_peer(spread: &Spread, own: &Presence, other: &Presence) -> bool {
    // To kube-scheduler an empty selector matches no other pod here, unlike elsewhere.
    let selector = spread.label_selector.as_ref().filter(|by| by.keys().next().is_some());
    other.namespace == own.namespace && !other.is_terminating && matches(selector, &other.labels)
}

/// The domain in which a node's pods count toward a spread, if they do. `all` are the pod's spreads
/// that are as binding as this one.
pub(super) fn domain<'a>(
    constraints: &Constraints,
    all: &[Spread],
    spread: &Spread,
    node: &'a Node,
) -> Option<&'a String> {
    let labels = &node.metadata.labels;
    let counts = all.iter().all(|each| labels.contains_key(&each.topology_key))
        && (spread.node_affinity_policy == "Ignore" || constraints.selects(&node.metadata))
        && (spread.node_taints_policy != "Honor"
            || constraints.untolerated(node.own_taints()).is_none());
    labels.get(&spread.topology_key).filter(|_| counts)
}

impl Rules {
    pub(super) fn picks(&self, term: &Term, pod: &Presence) -> bool {
        let is_selected = || {
            let labels = self.namespaces.get(&pod.namespace).map(|own| &own.metadata.labels);
            matches(term.namespace_selector.as_ref(), labels.unwrap_or(&Labels::new()))
        };
        matches(term.label_selector.as_ref(), &pod.labels)
            && (term.namespaces.contains(&pod.namespace) || is_selected())
    }
}

impl Domains {
    fn add(&mut self, key: &str, node: &Node, pods: i64) {
        if let Some(value) = node.metadata.labels.get(key) {
            shift(self.0.entry(key.to_owned()).or_default(), value, pods);
        }
    }

    fn is_empty(&self) -> bool {
        self.0.values().all(HashMap::is_empty)
    }

    fn has(&self, key: &str, node: &Labels) -> bool {
        self.0.get(key).zip(node.get(key)).is_some_and(|(pods, value)| pods.contains_key(value))
    }

    fn has_any(&self, node: &Labels) -> bool {
        self.0.keys().any(|key| self.has(key, node))
    }
}

impl Skew {
    fn empty(rules: &Rules, constraints: &Constraints, spread: &Spread) -> Self {
        let domains = rules
            .nodes
            .values()
            .filter_map(|node| domain(constraints, &constraints.spread, spread, node));
        let pods: HashMap<_, _> = domains.map(|domain| (domain.clone(), 0)).collect();
        Self { levels: BTreeMap::from([(0, pods.len())]), pods }
    }

    fn add(&mut self, domain: &str, more: i64) {
        let Some(pods) = self.pods.get_mut(domain) else { return };
        match self.levels.get_mut(pods) {
            Some(domains) if *domains > 1 => *domains -= 1,
            _ => drop(self.levels.remove(pods)),
        }
        *pods += more;
        *self.levels.entry(*pods).or_default() += 1;
    }

    fn least(&self, min_domains: i64) -> i64 {
        let is_too_few = (self.pods.len() as i64) < min_domains;
        self.levels.keys().next().copied().filter(|_| !is_too_few).unwrap_or(0)
    }
}

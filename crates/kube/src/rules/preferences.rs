//! Weighs nodes by preferred affinity, `ScheduleAnyway` and `PreferNoSchedule`.
//!
//! As with kube-scheduler, each of the four kinds of preference is scaled among the nodes that are
//! compared, and then weighted. So a term's weight counts only against terms of its own kind.

use std::collections::{HashMap, HashSet};

use allot_engine::{Class, Supposition};

use super::residents::shift;
use super::survey::{domain, is_peer};
use super::{Presence, Profile, Rules};
use crate::object::{Node, Spread};

/// The weights of the four kinds, as in kube-scheduler's default profile.
const TAINTS: f64 = 3.0;
const NODE_AFFINITY: f64 = 2.0;
const POD_AFFINITY: f64 = 2.0;
const SPREAD: f64 = 2.0;
/// Fine enough that one pod more tells apart two domains of thousands.
const SCALE: f64 = 1e6;

/// The pods that the preferences of one class pick out, counted by domain. No count is zero.
#[derive(Debug)]
pub(super) struct Neighbours {
    class: Class,
    /// One for each of the class's terms on pods.
    by_term: Vec<HashMap<String, i64>>,
    /// One for each of its spreads.
    by_spread: Vec<HashMap<String, i64>>,
}

/// How one node fares in each kind of preference, before they are scaled.
struct Marks {
    /// How many soft taints the node has that the pod does not tolerate.
    taints: f64,
    /// The summed weights of the terms that the node meets.
    node_affinity: f64,
    /// The summed weights of the pods that are near it.
    pod_affinity: f64,
    /// Absent if it lacks the label of a spread.
    crowding: Option<f64>,
    /// No node could fare better in any of them.
    is_ideal: bool,
}

impl Rules {
    pub(super) fn dislikes(
        &mut self,
        class: Class,
        nodes: &[&str],
        supposed: Supposition<'_>,
    ) -> Vec<u32> {
        let has_taints = |name: &&str| self.nodes.get(*name).is_some_and(Node::has_soft_taints);
        let has_a_say = |profile: &&Profile| {
            !profile.constraints.preferences.is_empty() || nodes.iter().any(has_taints)
        };
        if self.profiles.get(class).filter(has_a_say).is_none() {
            return vec![0; nodes.len()];
        }
        let mut neighbours = self.neighbours.take().filter(|known| known.class == class);
        let marks = self.mark(class, nodes, supposed, &mut neighbours);
        self.neighbours = neighbours;
        marks.map_or_else(|| vec![0; nodes.len()], |marks| scale(&marks))
    }

    /// `None` if the class or a node has gone.
    fn mark(
        &self,
        class: Class,
        nodes: &[&str],
        supposed: Supposition<'_>,
        neighbours: &mut Option<Neighbours>,
    ) -> Option<Vec<Marks>> {
        let profile = self.profiles.get(class)?;
        let nodes: Vec<_> =
            nodes.iter().map(|name| self.nodes.get(*name)).collect::<Option<_>>()?;
        let neighbours = neighbours.get_or_insert_with(|| Neighbours::find(self, class, profile));
        let suppose = |neighbours: &mut Neighbours, sign: i64| {
            for alike in supposed.added.chunk_by(|one, next| one.0 == next.0) {
                if let Some(other) = self.profiles.get(alike[0].0) {
                    let nodes = alike.iter().map(|(_, node)| (*node, sign));
                    neighbours.count(self, profile, &other.presence, nodes);
                }
            }
        };
        let spreads = &profile.constraints.preferences.spread;
        let pod_weights = Vec::from_iter(spreads.iter().map(|spread| pod_weight(spread, &nodes)));
        suppose(neighbours, 1);
        let marks = nodes.iter().map(|node| neighbours.mark(profile, node, &pod_weights)).collect();
        suppose(neighbours, -1);
        Some(marks)
    }

    /// Keeps the counts true when a pod comes (1) or goes (-1), so that the next of its like does
    /// not cost a look at all pods.
    pub(super) fn recount_neighbours(&mut self, pod: &Presence, node: &str, sign: i64) {
        if let Some(mut neighbours) = self.neighbours.take()
            && let Some(profile) = self.profiles.get(neighbours.class)
        {
            neighbours.count(self, profile, pod, std::iter::once((node, sign)));
            self.neighbours = Some(neighbours);
        }
    }
}

impl Neighbours {
    fn find(rules: &Rules, class: Class, profile: &Profile) -> Self {
        let preferences = &profile.constraints.preferences;
        let mut neighbours = Self {
            class,
            by_term: vec![HashMap::new(); preferences.pods.len()],
            by_spread: vec![HashMap::new(); preferences.spread.len()],
        };
        if !preferences.pods.is_empty() || !preferences.spread.is_empty() {
            for (presence, nodes) in rules.residents.avoiding.iter().chain(&rules.residents.others)
            {
                let nodes = nodes.iter().map(|(node, pods)| (&**node, *pods));
                neighbours.count(rules, profile, presence, nodes);
            }
        }
        neighbours
    }

    /// Counts pods that look alike, which are on these nodes.
    fn count<'a>(
        &mut self,
        rules: &Rules,
        Profile { presence: own, constraints }: &Profile,
        other: &Presence,
        nodes: impl Iterator<Item = (&'a str, i64)> + Clone,
    ) {
        let preferences = &constraints.preferences;
        let nodes = nodes.filter_map(|(name, pods)| Some((rules.nodes.get(name)?, pods)));
        let terms = preferences.pods.iter().map(|each| &each.term).zip(&mut self.by_term);
        for (term, counts) in terms.filter(|(term, _)| rules.picks(term, other)) {
            for (node, pods) in nodes.clone() {
                if let Some(at) = node.metadata.labels.get(&term.topology_key) {
                    shift(counts, at, pods);
                }
            }
        }
        let spreads = preferences.spread.iter().zip(&mut self.by_spread);
        for (spread, counts) in spreads.filter(|(spread, _)| is_peer(spread, own, other)) {
            for (node, pods) in nodes.clone() {
                if let Some(at) = domain(constraints, &preferences.spread, spread, node) {
                    shift(counts, at, pods);
                }
            }
        }
    }

    /// `pod_weights` says how much one pod counts in each spread.
    fn mark(
        &self,
        Profile { constraints, .. }: &Profile,
        node: &Node,
        pod_weights: &[f64],
    ) -> Marks {
        let preferences = &constraints.preferences;
        let pods_near = |counts: &HashMap<String, i64>, key: &str| {
            Some(counts.get(node.metadata.labels.get(key)?).copied().unwrap_or(0))
        };
        let taints = node.soft_taints.iter().filter(|taint| !constraints.tolerates(taint)).count();
        let (met, all) = preferences.weights_met_by(&node.metadata);
        let mut marks = Marks {
            taints: taints as f64,
            node_affinity: met as f64,
            pod_affinity: 0.0,
            crowding: Some(0.0),
            is_ideal: taints == 0 && met == all,
        };
        for (preference, counts) in preferences.pods.iter().zip(&self.by_term) {
            let pods = pods_near(counts, &preference.term.topology_key).unwrap_or(0);
            marks.pod_affinity += f64::from(preference.weight) * pods as f64;
            // Wherever it has pods to be near, another domain may have more.
            marks.is_ideal &= if preference.weight < 0 { pods == 0 } else { counts.is_empty() };
        }
        for ((spread, counts), weight) in
            preferences.spread.iter().zip(&self.by_spread).zip(pod_weights)
        {
            let pods = pods_near(counts, &spread.topology_key);
            // A larger `maxSkew` adds the same to every node, and so makes their differences less.
            let crowding =
                pods.map(|pods| pods as f64 * weight + (spread.max_skew.max(1) - 1) as f64);
            marks.crowding = marks.crowding.zip(crowding).map(|(sum, more)| sum + more);
            marks.is_ideal &= pods == Some(0);
        }
        marks
    }
}

/// Small domains hold few pods, so each counts for more. Otherwise a spread over zones would drown
/// one over hosts.
fn pod_weight(spread: &Spread, nodes: &[&Node]) -> f64 {
    let domains = nodes.iter().filter_map(|node| node.metadata.labels.get(&spread.topology_key));
    (domains.collect::<HashSet<_>>().len() as f64 + 2.0).ln()
}

/// How far each node falls short of the best in each kind, weighted and added up.
fn scale(all: &[Marks]) -> Vec<u32> {
    let range = |of: fn(&Marks) -> Option<f64>| {
        let widen = |(least, most): (f64, f64), mark: f64| (least.min(mark), most.max(mark));
        all.iter().filter_map(of).fold((f64::MAX, f64::MIN), widen)
    };
    let (fewest_taints, most_taints) = range(|marks| Some(marks.taints));
    let (_, most_met) = range(|marks| Some(marks.node_affinity));
    let (farthest, nearest) = range(|marks| Some(marks.pod_affinity));
    let (least_crowding, most_crowding) = range(|marks| marks.crowding);
    let part = |amount: f64, whole: f64| if whole > 0.0 { amount / whole } else { 0.0 };
    let dislike = |marks: &Marks| {
        let crowding = marks.crowding.map(|own| part(own - least_crowding, most_crowding));
        let sum = TAINTS * part(marks.taints - fewest_taints, most_taints)
            + NODE_AFFINITY * part(most_met - marks.node_affinity, most_met)
            + POD_AFFINITY * part(nearest - marks.pod_affinity, nearest - farthest)
            + SPREAD * crowding.unwrap_or(1.0);
        (sum * SCALE).round() as u32 + u32::from(!marks.is_ideal)
    };
    all.iter().map(dislike).collect()
}

//! Which pods are alike, as far as any rule can tell.
//!
//! Only labels that some selector names tell pods apart. So the pods of an indexed Job, each with a
//! label of its own, still wait in one lane and form one group of a gang.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use allot_engine::Class;
use allot_model::{Labels, Name, Resources};

use crate::object::{Constraints, LabelSelector, Meta, Port, Term};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Profile {
    pub(super) presence: Arc<Presence>,
    pub(crate) constraints: Constraints,
}

/// All of a pod that other pods' rules can depend on, once it is on a node.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Presence {
    pub(super) namespace: Name,
    pub(super) labels: Labels,
    pub(super) is_terminating: bool,
    pub(super) anti_affinity: Vec<Term>,
    pub(super) ports: Vec<Port>,
    pub(super) claims: Vec<Name>,
    pub(super) from_plugins: Resources,
}

impl Presence {
    /// The presence of a pod that another scheduler is making room for. Its ports and anti-affinity
    /// keep others away. It may never come, so it satisfies nobody's affinity.
    pub(crate) fn expected(constraints: &Constraints) -> Arc<Self> {
        Arc::new(Self {
            anti_affinity: constraints.anti_affinity.clone(),
            ports: constraints.ports.clone(),
            ..Self::default()
        })
    }
}

/// A class, which stays known for as long as one of these exists.
#[derive(Debug, Clone)]
pub(crate) struct ClassRef {
    pub(crate) class: Class,
    pub(crate) profile: Arc<Profile>,
}

impl Profile {
    pub(crate) fn is_selected_by(&self, selector: &LabelSelector) -> bool {
        selector.matches(&self.presence.labels)
    }
}

impl PartialEq for ClassRef {
    fn eq(&self, other: &Self) -> bool {
        self.class == other.class
    }
}

#[derive(Debug, Default)]
pub(crate) struct Profiles {
    selected_keys: BTreeSet<String>,
    new_keys: Vec<String>,
    by_class: HashMap<Class, Arc<Profile>>,
    classes: HashMap<Arc<Profile>, Class>,
    made: u64,
    sweep_at: usize,
}

impl Profiles {
    pub(super) fn get(&self, class: Class) -> Option<&Profile> {
        self.by_class.get(&class).map(|profile| &**profile)
    }

    pub(crate) fn track_keys_of<'a>(
        &mut self,
        selectors: impl IntoIterator<Item = &'a LabelSelector>,
    ) {
        for key in selectors.into_iter().flat_map(LabelSelector::keys) {
            if self.selected_keys.insert(key.clone()) {
                self.new_keys.push(key.clone());
            }
        }
    }

    /// The labels that have begun to matter. Pods that carry them need new profiles.
    pub(crate) fn take_new_keys(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_keys)
    }

    pub(crate) fn presence(&self, pod: &Meta, constraints: &Constraints) -> Arc<Presence> {
        let selected = pod.labels.iter().filter(|(key, _)| self.selected_keys.contains(*key));
        Arc::new(Presence {
            namespace: pod.namespace.clone(),
            labels: selected.map(|(key, value)| (key.clone(), value.clone())).collect(),
            is_terminating: pod.is_deleted(),
            anti_affinity: constraints.anti_affinity.clone(),
            ports: constraints.ports.clone(),
            claims: constraints.claims.clone(),
            from_plugins: constraints.from_plugins.clone(),
        })
    }

    pub(crate) fn classify(&mut self, pod: &Meta, constraints: Constraints) -> ClassRef {
        let profile = Profile { presence: self.presence(pod, &constraints), constraints };
        if let Some((profile, class)) = self.classes.get_key_value(&profile) {
            return ClassRef { class: *class, profile: profile.clone() };
        }
        if self.classes.len() >= self.sweep_at {
            // The two tables hold one reference each.
            self.classes.retain(|profile, _| Arc::strong_count(profile) > 2);
            self.by_class.retain(|_, profile| Arc::strong_count(profile) > 1);
            self.sweep_at = 2 * self.classes.len() + 1;
        }
        self.made += 1;
        let (class, profile) = (Class(self.made), Arc::new(profile));
        self.by_class.insert(class, profile.clone());
        self.classes.insert(profile.clone(), class);
        ClassRef { class, profile }
    }
}

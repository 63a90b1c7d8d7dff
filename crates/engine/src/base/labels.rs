//! Labels, taints and selectors in a form that is matched without reading any text.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::pool::Pool;

/// A label's name or value, or a taint. Equal words of one engine are one copy.
#[derive(Debug, Clone)]
pub(crate) struct Word(Arc<String>);

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Word {}

/// No order may depend on this, since addresses differ from run to run.
impl Hash for Word {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

impl Ord for Word {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Word {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The only source of words. Asking for one changes nothing that a decision could depend on.
#[derive(Debug, Clone, Default)]
pub(crate) struct Words(RefCell<Pool<String>>);

impl Words {
    pub(crate) fn word(&self, text: &str) -> Word {
        Word(self.0.borrow_mut().share(text.to_owned(), text.len()))
    }

    pub(crate) fn labels(&self, labels: &allot_model::Labels) -> Labels {
        Labels(labels.iter().map(|(name, value)| (self.word(name), self.word(value))).collect())
    }

    pub(crate) fn selector(&self, selector: &allot_model::Selector) -> Selector {
        let pairs = selector.terms().flat_map(|(name, values)| {
            let name = self.word(name);
            values.iter().map(move |value| (name.clone(), self.word(value)))
        });
        Selector((!selector.is_empty()).then(|| pairs.collect()))
    }
}

/// A name and a value.
pub(crate) type Label = (Word, Word);

/// The labels of one node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Labels(SmallVec<[Label; 4]>);

impl Labels {
    pub(crate) fn get(&self, name: &Word) -> Option<&Word> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Label> {
        self.0.iter()
    }
}

/// The labels that will do, with those of one name next to each other.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Selector(Option<Arc<[Label]>>);

impl Selector {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn labels(&self) -> &[Label] {
        self.0.as_deref().unwrap_or_default()
    }

    /// A node has to have one label of each term.
    pub(crate) fn terms(&self) -> impl Iterator<Item = &[Label]> {
        self.labels().chunk_by(|(name, _), (next, _)| name == next)
    }

    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        self.terms().all(|term| {
            labels.get(&term[0].0).is_some_and(|own| term.iter().any(|(_, value)| value == own))
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = allot_model::Selector::default();
        for (name, value) in self.labels() {
            written.allow(&name.0, &value.0);
        }
        written.fmt(formatter)
    }
}

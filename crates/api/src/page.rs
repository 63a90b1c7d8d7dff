//! Cuts lists into pages.

use std::str::FromStr;

use allot_model::Invalid;
use allot_model::api::{MAX_PAGE, Page};

use crate::readings::Age;

/// The part of a list that a request asks for: the items after the one whose key is `after`.
pub(crate) struct Cursor<K> {
    pub(crate) after: Option<K>,
    limit: u32,
}

impl<K: FromStr + ToString> Cursor<K> {
    pub(crate) fn new(page: Option<&str>, limit: Option<u32>) -> Result<Self, Invalid> {
        let limit = limit.unwrap_or(MAX_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(Invalid::new(format!("must be from 1 to {MAX_PAGE}")).at("limit"));
        }
        let refuse = |_| Invalid::new("is not the `next` of an earlier page").at("page");
        Ok(Self { after: page.map(str::parse).transpose().map_err(refuse)?, limit })
    }

    /// How many items to fetch. The one too many shows that another page follows.
    pub(crate) fn reach(&self) -> u32 {
        self.limit + 1
    }

    /// A first page needs a fresh reading. Later pages may come from the one that it made.
    pub(crate) fn age(&self) -> Age {
        if self.after.is_some() { Age::Recent } else { Age::Fresh }
    }

    pub(crate) fn cut<T>(&self, mut items: Vec<T>, key: impl FnOnce(&T) -> K) -> Page<T> {
        let has_more = items.len() > self.limit as usize;
        items.truncate(self.limit as usize);
        let next = items.last().filter(|_| has_more).map(|last| key(last).to_string());
        Page { items, next }
    }
}

impl Cursor<usize> {
    /// For a whole list whose order has no key but position.
    pub(crate) fn cut_by_position<T: Clone>(&self, all: &[T]) -> Page<T> {
        let skipped = self.after.unwrap_or(0);
        let items = all.iter().skip(skipped).take(self.reach() as usize).cloned().collect();
        self.cut(items, |_| skipped + self.limit as usize)
    }
}

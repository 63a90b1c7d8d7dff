//! Making and listing windows.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MAX_PAGE;
use crate::{Invalid, Name, Selector, Span, Time, When, Window, WindowEffect, queue_path};

const FURTHEST_END: Span = Span::from_seconds(3653 * 86_400);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWindow {
    pub name: Name,
    /// It has either these or a `selector`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<Name>,
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    /// A duration counts from now, so `0s` opens it at once.
    pub from: When,
    #[serde(rename = "for")]
    pub length: Span,
    /// It is for these and all beneath them. With none, it is for nobody.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<String>,
    /// Nothing is stored, and the answer is what it would be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WindowStatus {
    #[serde(flatten)]
    pub window: Window,
    /// Empty once it has ended.
    pub effect: WindowEffect,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WindowFilter {
    /// Include those that have ended, which are kept as long as events are.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// The `next` of the page before.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

impl NewWindow {
    /// The window that it makes if it is asked for `now`. What lies in the past is cut off.
    pub fn at(self, now: Time) -> Result<Window, Invalid> {
        let Self { name, nodes, selector, from, length, queues, .. } = self;
        let from = from.time(now).map_err(|error| error.at("from"))?;
        if length == Span::ZERO {
            return Err(Invalid::new("must be more than 0s").at("for"));
        } else if from + length <= now {
            return Err(Invalid::new("the window would have ended already").at("from"));
        } else if from + length > now + FURTHEST_END {
            return Err(Invalid::new("the window would end over ten years from now"));
        }
        let queues = queues.iter().map(|written| queue_path(written).to_owned()).collect();
        let (from, until) = (from.max(now), from + length);
        let window = Window { name, nodes, selector, from, until, queues, created: Some(now) };
        window.validate()?;
        Ok(window)
    }
}

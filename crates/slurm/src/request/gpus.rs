//! The four ways to ask for GPUs.

use allot_model::GPU;

use crate::syntax::values::typed_count;
use crate::syntax::{Options, Remark};

#[derive(Debug, Clone, Default)]
pub(crate) struct Gpus {
    pub(crate) in_all: Option<u32>,
    pub(crate) per_node: Option<u32>,
    pub(crate) per_task: Option<u32>,
    pub(crate) kind: Option<String>,
    /// What else `--gres` names, for each node.
    pub(crate) others: Vec<(String, u32)>,
}

impl Gpus {
    pub(crate) fn read(options: &Options) -> Result<Self, Remark> {
        let mut gpus = Self::default();
        options.read("gres", |list| gpus.add_generic(list))?;
        let mut amount = |name| {
            let Some((kind, amount)) = options.read(name, typed_count)? else { return Ok(None) };
            gpus.kind = kind.or(gpus.kind.take());
            Ok(Some(amount))
        };
        let (in_all, per_node, per_task) =
            (amount("gpus")?, amount("gpus-per-node")?, amount("gpus-per-task")?);
        Ok(Self { in_all, per_node: per_node.max(gpus.per_node), per_task, ..gpus })
    }

    fn add_generic(&mut self, list: &str) -> Result<(), String> {
        for entry in list.split(',').filter(|entry| !entry.is_empty()) {
            let entry = entry.trim_start_matches("gres:");
            let (name, rest) = entry.split_once(':').unwrap_or((entry, ""));
            match (name, typed_count(rest)?) {
                ("none" | "NONE", _) => self.per_node = Some(0),
                (GPU, _) if self.per_node > Some(0) => {
                    return Err("a job has GPUs of one type".into());
                }
                (GPU, (kind, amount)) => (self.kind, self.per_node) = (kind, Some(amount)),
                (_, (None, amount)) => self.others.push((name.to_owned(), amount)),
                _ => return Err(format!("allot takes a plain count of {name}, not {rest:?}")),
            }
        }
        Ok(())
    }

    /// For the node at `place` among `nodes`, which has so many `tasks`. `None` if none is named.
    pub(crate) fn on_node(&self, place: u32, nodes: u32, tasks: u32) -> Option<u32> {
        let by_task = self.per_task.map(|each| each.saturating_mul(tasks));
        let shared = self.in_all.filter(|_| by_task.is_none()).map(|all| share(all, place, nodes));
        self.per_node.max(by_task).max(shared)
    }
}

/// What the one at `place` gets if `total` is dealt out among `count`.
pub(crate) fn share(total: u32, place: u32, count: u32) -> u32 {
    total / count + u32::from(place < total % count)
}

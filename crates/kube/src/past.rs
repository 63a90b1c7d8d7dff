//! What a leader leaves to the next that no other object shows, and its stored form.

mod history;
mod usage;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use allot_model::{Config, Name, PastFigures, PastUse, Sample, Span, Time, Window};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

pub(crate) use history::History;
pub(crate) use usage::{Holding, Usage};

/// A ConfigMap holds 1 MiB.
const MAX_PACKED: usize = 1000 << 10;
const MAX_UNPACKED: usize = 64 << 20;

/// It is stored, so a field can only be added, and with a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Past {
    pub(crate) uses: Vec<PastUse>,
    /// By the controller of the pods that lost them.
    pub(crate) lost_trials: BTreeMap<Name, LostTrial>,
    /// The last valid ones.
    pub(crate) windows: Vec<Window>,
    pub(crate) usage: Usage,
    /// Of the overview's history. The scheduler knows nothing of them.
    pub(crate) samples: Vec<Sample>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct LostTrial {
    /// The longest that a pod has run on a trial that it then lost.
    pub(crate) ran: Span,
    pub(crate) latest: Time,
}

pub(crate) struct Packed {
    pub(crate) bytes: Vec<u8>,
    /// How many entries did not fit.
    pub(crate) left_out: usize,
}

impl Past {
    pub(crate) fn unpack(bytes: &[u8]) -> io::Result<Self> {
        let mut text = Vec::new();
        GzDecoder::new(bytes).take(MAX_UNPACKED as u64).read_to_end(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }

    /// If it is too large, what matters least under `config` is left out.
    pub(crate) fn pack(self, config: &Config) -> io::Result<Packed> {
        self.pack_within(config, MAX_PACKED)
    }

    fn pack_within(mut self, config: &Config, most: usize) -> io::Result<Packed> {
        let whole = self.entries();
        loop {
            let text = serde_json::to_vec(&self)?;
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            packer.write_all(&text)?;
            let bytes = packer.finish()?;
            let excess =
                (bytes.len() as f64 / most as f64).max(text.len() as f64 / MAX_UNPACKED as f64);
            if excess > 1.0 && !self.samples.is_empty() {
                // Charts matter less than anything else, and their loss is worth no alarm.
                self.samples.clear();
                continue;
            }
            if excess <= 1.0 || self.entries() == 0 {
                return Ok(Packed { bytes, left_out: whole - self.entries() });
            }
            self.shrink(config, 0.9 / excess);
        }
    }

    fn entries(&self) -> usize {
        self.uses.len() + self.lost_trials.len() + self.windows.len() + self.usage.points()
    }

    /// Keeps this part of the longest list.
    fn shrink(&mut self, config: &Config, part: f64) {
        let kept = |count: usize| (count as f64 * part) as usize;
        let of_windows = self.windows.iter().map(|window| 1 + window.nodes.len()).sum();
        if self.usage.points() > self.uses.len().max(self.lost_trials.len()).max(of_windows) {
            self.usage.shrink_to(kept(self.usage.points()));
        } else if self.uses.len() >= self.lost_trials.len().max(of_windows) {
            self.uses.sort_by_cached_key(|entry| std::cmp::Reverse(worth(entry, config)));
            self.uses.truncate(kept(self.uses.len()));
        } else if self.lost_trials.len() >= of_windows {
            let mut lost = Vec::from_iter(std::mem::take(&mut self.lost_trials));
            lost.sort_by_key(|(_, trial)| std::cmp::Reverse(trial.latest));
            lost.truncate(kept(lost.len()));
            self.lost_trials.extend(lost);
        } else {
            self.windows.sort_by_key(|window| window.from);
            self.windows.truncate(kept(self.windows.len()));
        }
    }
}

/// What budgets need is worth most, then recent use, then spending that no budget binds.
fn worth(entry: &PastUse, config: &Config) -> (u8, u64) {
    match entry.figures {
        PastFigures::Recent { mean, .. } => (1, (mean * u64::MAX as f64) as u64),
        PastFigures::Spent { cpu, gpu } => {
            let most = cpu.into_iter().chain(gpu).max().unwrap_or(0);
            (if has_budget(entry, config) { 2 } else { 0 }, most)
        }
    }
}

/// A queue that was made on demand may be gone by now, so this asks the configuration.
fn has_budget(entry: &PastUse, config: &Config) -> bool {
    let lineage = Vec::from_iter(config.lineage(&entry.queue));
    let depth = entry.queue.split_terminator('.').count();
    let template = || lineage.iter().rev().find_map(|queue| queue.template.as_deref());
    let queue = lineage.get(depth).copied().or_else(template);
    queue.is_some_and(|queue| queue.budget_of(entry.user.as_ref()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(queue: &str, user: &str, figures: PastFigures) -> PastUse {
        PastUse { queue: queue.into(), user: Some(user.into()), time: Time::ZERO, figures }
    }

    #[test]
    fn what_is_too_large_keeps_budgets_and_the_largest_recent_uses() {
        let queues = "queues: [{name: free}, {name: lab, template: {user_budget: {cpu_hours: 1, per: day}}}]";
        let config = crate::config::parse("", queues.as_bytes()).unwrap().config;
        let spent = |amount| PastFigures::Spent { cpu: [amount; 5], gpu: [0; 5] };
        let recent = |mean| PastFigures::Recent { partition: "default".into(), mean, share: 0.0 };
        let (mut past, mut random) = (Past::default(), fastrand::Rng::with_seed(1));
        for user in (0..500).map(|number| format!("user{number}")) {
            past.uses.push(entry("free", &user, spent(random.u64(..))));
            past.uses.push(entry("free", &user, recent(random.f64() / 2.0)));
        }
        let needed = [entry("lab.made", "ann", spent(1)), entry("free", "bob", recent(0.75))];
        past.uses.extend(needed.clone());
        past.samples.push(Sample { time: Time::ZERO, rows: Vec::new() });
        assert_eq!(past.clone().pack(&config).unwrap().left_out, 0);

        let Packed { bytes, left_out } = past.pack_within(&config, 4000).unwrap();
        let Past { uses: kept, samples, .. } = Past::unpack(&bytes).unwrap();
        assert_eq!(samples, []);
        assert!(bytes.len() <= 4000 && kept.len() > 50, "{} in {} bytes", kept.len(), bytes.len());
        assert_eq!((&kept[..2], kept.len() + left_out), (&needed[..], 1002));
    }

    #[test]
    fn what_the_last_release_stored_is_read() {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        let stored =
            r#"{"uses": [], "lost_trials": {"set": {"ran": "1m", "latest": 5}}, "windows": []}"#;
        packer.write_all(stored.as_bytes()).unwrap();
        let past = Past::unpack(&packer.finish().unwrap()).unwrap();
        assert_eq!((past.lost_trials.len(), past.usage), (1, Usage::default()));
    }

    #[test]
    fn damage_is_noticed() {
        let bytes = Past::default().pack(&Config::default()).unwrap().bytes;
        assert_eq!(Past::unpack(&bytes).unwrap(), Past::default());
        assert!(Past::unpack(&bytes[..bytes.len() - 1]).is_err());
        assert!(Past::unpack(b"{}").is_err());
    }
}

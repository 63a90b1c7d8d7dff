//! Other schedulers' keys that decide where or whether a pod may run, and that allot does not honour.
//!
//! Keys that only state a preference are not here: a pod can run without them.

use super::Meta;

/// An annotation or label, and the values with which it asks for nothing.
const KEYS: [(&str, &[&str]); 12] = [
    // KAI and Run:ai. Such a pod requests no GPU, so any node would seem to do.
    ("gpu-fraction", &[]),
    ("gpu-memory", &[]),
    ("gpu-fraction-num-devices", &[]),
    ("kai.scheduler/topology-required-placement", &[]),
    ("kai.scheduler/segment-topology-required-placement", &[]),
    ("kai.scheduler/subgroup-name", &[]),
    // KAI's gang, whose PodGroup is of a kind that allot does not read.
    ("pod-group-name", &[]),
    // Volcano.
    ("volcano.sh/numa-topology-policy", &["none", "best-effort"]),
    ("volcano.sh/network-topology-mode", &["soft"]),
    ("volcano.sh/revocable-zone", &[]),
    // Koordinator.
    ("gang.scheduling.koordinator.sh/name", &[]),
    ("scheduling.koordinator.sh/reservation-affinity", &[]),
];

pub(super) fn is_listed(key: &str) -> bool {
    KEYS.iter().any(|(listed, _)| *listed == key)
}

/// The first such key that the pod has.
pub(super) fn key_of(pod: &Meta) -> Option<String> {
    KEYS.iter().find_map(|(key, harmless)| {
        let asks = |value: &&str| !harmless.contains(value);
        let annotation = pod.annotation(key).filter(asks).map(|_| format!("the annotation {key}"));
        // A label with no domain may be anyone's.
        let label = || pod.label(key).filter(|value| key.contains('/') && asks(value));
        annotation.or_else(|| label().map(|_| format!("the label {key}")))
    })
}

//! allot and kube-scheduler are each asked whether a generated pod fits one generated node.

mod claims;
mod world;

use std::collections::BTreeMap;

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::objects::Edit;
use crate::harness::{Cluster, Release, eventually, path};
use world::Cell;

const CELLS: usize = 50;
const ROUNDS: usize = 16;

/// Each has to occur in the two schedulers' messages, or the generator has lost its reach.
const CAUSES: [&str; 14] = [
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient nvidia.com/gpu",
    "Too many pods",
    "were unschedulable",
    "tainted team",
    "node affinity/selector",
    "free ports",
    "pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity",
    "topology spread constraints",
    "PersistentVolume's node affinity",
    "ReadWriteOncePod",
];

#[test]
#[ignore = "needs Kubernetes"]
fn both_agree_on_whether_a_pod_fits_a_node() {
    let seed = std::env::var("ALLOT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let cluster = Cluster::start();
    let cells = Vec::from_iter((0..CELLS).map(Cell));
    cluster.api.create(cells.iter().flat_map(Cell::namespaces).chain([world::runtime_class()]));
    cluster.api.create(cells.iter().flat_map(|cell| cell.nodes(&mut random)));
    cluster.api.create(cells.iter().flat_map(|cell| cell.storage(&mut random)));
    let residents = Vec::from_iter(cells.iter().flat_map(|cell| cell.residents(&mut random)));
    cluster.api.create(residents.clone());
    for terminating in residents.iter().step_by(8) {
        cluster.api.call(Method::DELETE, &path(terminating), &Value::Null).unwrap();
    }
    let _theirs = cluster.start_kube_scheduler();
    let _ours = Release::install(&cluster, "allot", json!({})).lead(&cluster);

    let (mut fits, mut causes) = (0, BTreeMap::from(CAUSES.map(|cause| (cause, 0))));
    for _ in 0..ROUNDS {
        let probes = Vec::from_iter(cells.iter().map(|cell| cell.probe(&mut random)));
        let [theirs, ours] =
            ["default-scheduler", "allot"].map(|name| ask(&cluster, name, &probes));
        for probe in &probes {
            let name = probe["metadata"]["name"].as_str().unwrap();
            let (theirs, ours) = (&theirs[name], &ours[name]);
            assert_eq!(theirs.as_ref().ok(), ours.as_ref().ok(), "{theirs:?}\n{ours:?}\n{probe}");
            fits += usize::from(theirs.is_ok());
            for (cause, count) in &mut causes {
                *count += usize::from(format!("{theirs:?}{ours:?}").contains(cause));
            }
        }
    }
    println!("seed {seed}: {fits} of {} pods fit; {causes:?}", CELLS * ROUNDS);
    assert!((CELLS * ROUNDS / 5..CELLS * ROUNDS * 4 / 5).contains(&fits));
    assert!(causes.values().all(|count| *count > 0));
}

/// By pod, its node or why it has none. The pods are removed again.
fn ask(
    cluster: &Cluster,
    scheduler: &str,
    probes: &[Value],
) -> BTreeMap<String, Result<String, String>> {
    let addressed = |probe: &Value| probe.clone().spec(json!({"schedulerName": scheduler}));
    cluster.api.create(probes.iter().map(addressed));
    let verdicts = verdicts(cluster, scheduler, probes.len());
    cluster.api.remove(probes.iter().cloned());
    verdicts
}

/// Waits until a scheduler has judged so many probes.
fn verdicts(
    cluster: &Cluster,
    scheduler: &str,
    probes: usize,
) -> BTreeMap<String, Result<String, String>> {
    let verdict = |pod: &Value| {
        // That reason tells of work under way.
        let condition =
            Some(&pod["status"]["conditions"][0]).filter(|it| it["reason"] != "WaitingForDevices");
        let refusal = || Some(Err(condition?["message"].as_str()?.to_owned()));
        let verdict =
            pod["spec"]["nodeName"].as_str().map(|node| Ok(node.to_owned())).or_else(refusal);
        Some((pod["metadata"]["name"].as_str()?.to_owned(), verdict?))
    };
    let path = "/api/v1/pods?labelSelector=probe&resourceVersion=0";
    let has_own = |pod: &&Value| pod["spec"]["schedulerName"] == scheduler;
    let verdicts =
        || BTreeMap::from_iter(cluster.api.list(path).iter().filter(has_own).filter_map(verdict));
    eventually(verdicts, |verdicts| verdicts.len() == probes)
}

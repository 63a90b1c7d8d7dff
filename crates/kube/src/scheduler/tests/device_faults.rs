//! Seeded claims under late news, failed writes, lost answers, a slow controller and new leaders.

use std::collections::BTreeSet;

use allot_model::Span;
use fastrand::Rng;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::device_objects::*;
use super::device_server::reserved_for;
use super::devices::{asking_for, first_of, with_gpus};
use super::objects::{Edit, pod};

const SHARED: [&str; 2] = ["shared0", "shared1"];

struct Run {
    seed: u64,
    cluster: Cluster,
    random: Rng,
}

#[test]
fn no_device_is_given_twice_and_none_is_lost() {
    let seeds = std::env::var("ALLOT_TEST_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let config = "scheduling: {preemption_delay: 1s}";
        let mut cluster =
            with_gpus(config, &[&["H100", "T4", "T4", "H100"], &["T4"; 3], &["H100"]]);
        cluster.add(SHARED.map(|name| device_claim(name, some_gpus(1))));
        let mut run = Run { seed, cluster, random: Rng::with_seed(seed) };
        for turn in 0..600 {
            run.take_turn(turn);
            run.assert_devices_hold();
        }
        run.heal();
        run.assert_all_is_counted();
        run.assert_all_run_in_the_end();
    }
}

impl Run {
    fn take_turn(&mut self, turn: u32) {
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        match random.u32(0..200) {
            0..6 => self.create(turn),
            6..10 => self.remove(|_| true),
            10..18 => self.remove(is_terminating),
            18..26 => cluster.clean_claims(),
            26 => cluster.restart(),
            27 => cluster.relist(),
            28..36 => cluster.now = cluster.now + Span::from_milliseconds(random.u64(0..3000)),
            36 => cluster.now = cluster.now + Span::from_seconds(70),
            37..100 => cluster.deliver_some_news(random),
            100..155 => cluster.perform_some_write(random),
            155.. => cluster.deliver_some_answer(random),
        }
    }

    fn create(&mut self, turn: u32) {
        let (name, priority) = (format!("p{turn}"), json!({"priority": self.random.u32(0..3)}));
        let named = |name: &str| pod(name, 1).spec(priority.clone());
        let exactly = |it| json!({"requests": [{"name": "main", "exactly": it}]});
        let own = |devices| asking_for(named(&name), devices).to_vec();
        let member = |index| {
            asking_for(named(&format!("{name}-{index}")).in_gang(&name, 2), exactly(some_gpus(1)))
        };
        let objects = match self.random.u32(0..8) {
            0 => own(exactly(of_model("H100", 1))),
            1 => own(exactly(all_gpus())),
            2 => own(first_of([of_model("H100", 1), of_model("T4", 2)])),
            3 | 4 => vec![using(named(&name), SHARED[self.random.usize(..SHARED.len())])],
            5 => (0..2).flat_map(member).collect(),
            _ => own(exactly(some_gpus(self.random.usize(1..=2)))),
        };
        for object in objects {
            self.cluster.store(object);
        }
    }

    fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.cluster.objects.values().filter(move |object| object["kind"] == kind)
    }

    fn remove(&mut self, is_meant: fn(&Value) -> bool) {
        let meant = Vec::from_iter(self.all("Pod").filter(|pod| is_meant(pod)).cloned());
        if let Some(pod) = self.random.choice(meant) {
            self.cluster.erase(pod["metadata"]["name"].as_str().unwrap());
        }
    }

    fn heal(&mut self) {
        for _ in 0..20 {
            self.cluster.settle();
            self.cluster.clean_claims();
            self.cluster.wait("200s");
            self.assert_devices_hold();
            if !self.all("Pod").any(is_terminating) {
                return;
            }
            while self.all("Pod").any(is_terminating) {
                self.remove(is_terminating);
            }
        }
        panic!("evictions do not stop");
    }

    fn assert_devices_hold(&self) {
        let mut taken = BTreeSet::new();
        for device in self.all("ResourceClaim").flat_map(devices_of) {
            assert!(taken.insert(device.clone()), "{device} is given twice");
        }
        for pod in self.all("Pod").filter(|pod| is_bound(pod)) {
            let claim = pod["spec"]["resourceClaims"][0]["resourceClaimName"].as_str().unwrap();
            let (claim, node) = (&self.cluster.objects[claim], pod["spec"]["nodeName"].as_str());
            assert!(reserved_for(claim).iter().any(|it| it["uid"] == pod["metadata"]["uid"]));
            assert_eq!(devices_of(claim)[0].split('/').next(), node);
        }
    }

    fn assert_all_is_counted(&self) {
        for entry in self.all("ResourceClaim").flat_map(reserved_for) {
            assert!(is_bound(&self.cluster.objects[entry["name"].as_str().unwrap()]), "{entry}");
        }
        let devices = self.all("ResourceClaim").flat_map(devices_of).count() as u64;
        let nodes = self.cluster.scheduler.nodes();
        let charged: u64 = nodes.iter().filter_map(|node| node.status.used.get("gpu")).sum();
        assert_eq!(charged, devices * 1000);
    }

    /// But for those whose gang has lost a member.
    fn assert_all_run_in_the_end(&mut self) {
        while self.all("Pod").any(is_bound) {
            self.remove(is_bound);
            self.heal();
        }
        for pod in self.all("Pod") {
            assert_eq!(pod["status"]["conditions"][0]["reason"], "WaitingForGang", "{pod}");
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("with seed {}: {}", self.seed, self.cluster.done().join(", "));
        }
    }
}

fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

//! What the stand-in does with resource claims, as the API server and as their controller.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::device_objects::devices_of;
use super::objects::Edit;
use crate::object::FINALIZER;
use crate::write::{ClaimChange, Refusal, Target};

impl Cluster {
    /// Returns a line such as `allocate c n0/gpu-0`.
    pub(super) fn change_claim(
        &mut self,
        target: &Target,
        change: &ClaimChange,
    ) -> Result<String, Refusal> {
        let (name, mut patch) = (&*target.name, change.patch(target));
        let version = &patch["metadata"]["resourceVersion"];
        let claim = self.objects.get(name);
        let Some(claim) = claim.filter(|it| it["metadata"]["resourceVersion"] == *version) else {
            return Err(Refusal { is_final: false, message: "conflict".to_owned() });
        };
        let mut entries = reserved_for(claim);
        let line = match change {
            ClaimChange::AddFinalizer => format!("protect {name}"),
            ClaimChange::Reserve { allocation, .. } => {
                assert_eq!(allocation.is_some(), claim["status"]["allocation"].is_null());
                entries.extend(reserved_for(&patch));
                match allocation {
                    Some(_) => format!("allocate {name} {}", devices_of(&patch).join(" ")),
                    None => format!("reserve {name}"),
                }
            }
            ClaimChange::Release { pods, deallocates } => {
                entries.retain(|entry| pods.iter().all(|pod| entry["name"] != *pod.name));
                format!("{} {name}", if *deallocates { "deallocate" } else { "release" })
            }
        };
        assert!(entries.len() <= 256);
        patch["status"]["reservedFor"] = json!(entries);
        self.store(claim.clone().with(patch));
        Ok(line)
    }

    /// Takes the pods that have gone out of claims, and deallocates those that had no other.
    pub(super) fn clean_claims(&mut self) {
        let claims = self.objects.values().filter(|object| object["kind"] == "ResourceClaim");
        for claim in Vec::from_iter(claims.cloned()) {
            let mut entries = reserved_for(&claim);
            entries.retain(|entry| self.objects.contains_key(entry["name"].as_str().unwrap()));
            if entries != reserved_for(&claim) {
                let mut patch = json!({"status": {"reservedFor": entries}});
                if entries.is_empty() && claim["metadata"]["finalizers"] == json!([FINALIZER]) {
                    patch["status"]["allocation"] = Value::Null;
                    patch["metadata"]["finalizers"] = json!([]);
                }
                self.store(claim.with(patch));
            }
        }
    }
}

pub(super) fn reserved_for(claim: &Value) -> Vec<Value> {
    claim["status"]["reservedFor"].as_array().cloned().unwrap_or_default()
}

//! Words the devices that were found for a claim as its `status.allocation`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::claims::Plan;
use super::search::Grant;
use crate::object::{Allocation, ClaimSpec, DeviceClass, Reach, Table};

/// `None` if the claim or a class is no longer what the grant was found for.
pub(super) fn plan(
    spec: &ClaimSpec,
    grant: &Grant<'_>,
    classes: &Table<DeviceClass>,
) -> Option<Plan> {
    let (mut results, mut config, mut chosen) = (Vec::new(), Vec::<Value>::new(), Vec::new());
    for (request, (way, items)) in spec.requests.iter().zip(grant) {
        let alternative = request.alternatives().nth(*way)?;
        let name = request.name_of(alternative);
        for id in items.iter().map(|item| &item.device.id) {
            let mut result = json!({"request": name, "driver": id.driver(), "pool": id.pool_name(), "device": id.name()});
            if alternative.admin_access {
                result["adminAccess"] = json!(true);
            }
            results.push(result);
        }
        chosen.push((request, alternative));
    }
    // Each class comes once, for all its requests, since an allocation holds only so many entries.
    for (at, (_, first)) in chosen.iter().enumerate() {
        let class = &first.device_class_name;
        if chosen[..at].iter().all(|(_, earlier)| earlier.device_class_name != *class) {
            let of_class = chosen.iter().filter(|(_, it)| it.device_class_name == *class);
            let names = Vec::from_iter(of_class.map(|(request, it)| request.name_of(it)));
            let entries = &classes.get(class)?.spec.config;
            config.extend(entries.iter().map(|it| entry("FromClass", json!(names), json!(it))));
        }
    }
    for own in &spec.config {
        let applies = chosen.iter().any(|(request, it)| request.is_among(it, &own.requests));
        if applies || own.requests.is_empty() {
            config.push(entry("FromClaim", json!(own.requests), json!(own.for_driver)));
        }
    }
    let mut written = json!({"devices": {"results": results, "config": config}});
    if let Some(term) = node_term(grant) {
        written["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
    }
    Some(Plan { allocation: Allocation::deserialize(&written).ok()?, written })
}

fn entry(source: &str, requests: Value, mut for_driver: Value) -> Value {
    (for_driver["source"], for_driver["requests"]) = (json!(source), requests);
    for_driver
}

/// What a node has to meet to reach all the devices. `None` if every node does.
fn node_term(grant: &Grant<'_>) -> Option<Value> {
    let mut lists = [("matchExpressions", Vec::new()), ("matchFields", Vec::new())];
    for item in grant.iter().flat_map(|(_, items)| items) {
        match item.reach {
            Reach::Node(node) => {
                let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
                return Some(json!({"matchFields": [field]}));
            }
            Reach::Selected(_, term) => {
                for (name, list) in &mut lists {
                    for requirement in term[*name].as_array().into_iter().flatten() {
                        if !list.contains(requirement) {
                            list.push(requirement.clone());
                        }
                    }
                }
            }
            Reach::AllNodes | Reach::Unknown => {}
        }
    }
    lists.iter().any(|(_, list)| !list.is_empty()).then(|| Value::from_iter(lists))
}

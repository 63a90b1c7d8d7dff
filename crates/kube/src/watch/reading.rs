//! Reads each object by itself, so that none can fail a list or a watch.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, from_str, json};

use crate::object::{Kind, UNREADABLE};

/// Far deeper than any field that bears on scheduling.
const LEVELS_KEPT: usize = 32;

#[derive(Debug, Clone)]
pub(super) enum Reading<K> {
    Whole(K),
    /// Only what names it, which is enough to tell that it has gone.
    Named(K),
    Nothing,
}

impl<K: Kind> Reading<K> {
    pub(super) fn of(text: &RawValue) -> Self {
        let error = match from_str(text.get()) {
            Ok(object) => return Self::Whole(object),
            Err(error) => error.to_string(),
        };
        let value = salvage(text, LEVELS_KEPT);
        let field = |name: &str| value["metadata"][name].as_str().unwrap_or_default();
        let kind = std::any::type_name::<K>().rsplit(':').next().unwrap_or_default();
        let what = format!("{kind} {}/{}", field("namespace"), field("name"));
        let error = &error[..error.floor_char_boundary(200)];
        if let Ok(object) = K::deserialize(&value) {
            tracing::warn!("can read only a part of {what}: {error:?}");
            return Self::Whole(object);
        }
        tracing::warn!("cannot read {what}, and passes it over: {error:?}");
        let names = ["namespace", "name", "uid", "resourceVersion"].map(|it| (it, field(it)));
        let named = json!({"metadata": Value::from_iter(names)});
        K::deserialize(&named).map_or(Self::Nothing, Self::Named)
    }

    pub(super) fn whole(self) -> Option<K> {
        if let Self::Whole(object) = self { Some(object) } else { None }
    }

    pub(super) fn named(&self) -> Option<&K> {
        if let Self::Whole(object) | Self::Named(object) = self { Some(object) } else { None }
    }
}

/// Kubernetes stores JSON that serde_json refuses: deep nests, half a surrogate pair, huge numbers.
fn salvage(text: &RawValue, levels: usize) -> Value {
    let (text, inner) = (text.get(), |part| salvage(part, levels - 1));
    let value = match text.as_bytes().first() {
        Some(b'{' | b'[') if levels == 0 => None,
        Some(b'{') => from_str::<BTreeMap<String, &RawValue>>(text)
            .map(|fields| fields.into_iter().map(|(name, part)| (name, inner(part))).collect())
            .ok(),
        Some(b'[') => from_str::<Vec<&RawValue>>(text)
            .map(|items| items.into_iter().map(inner).collect())
            .ok(),
        _ => from_str(text).ok(),
    };
    value.unwrap_or_else(|| UNREADABLE.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::{DeviceClaim, LeaderWorkerSet, Pod, PodGroup};

    fn read<K: Kind>(object: &Value, odd: &str) -> Reading<K> {
        Reading::of(from_str(&object.to_string().replace("\"ODD\"", odd)).unwrap())
    }

    #[test]
    fn what_cannot_be_read_costs_only_its_own_field() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        for odd in [&deep, r#""\ud800""#, r#"{"\ud800": 1}"#, "1e999"] {
            let results = json!([{"driver": "d", "pool": "p", "device": "gpu"}]);
            let mut claim = json!({
                "metadata": {"managedFields": [{"fieldsV1": "ODD"}]},
                "status": {"allocation": {"devices": {"results": results}}},
            });
            assert_eq!(read::<DeviceClaim>(&claim, odd).whole().unwrap().spec.unsupported(), None);
            claim["spec"]["devices"]["config"] = json!([{"opaque": {"parameters": "ODD"}}]);
            let claim = read::<DeviceClaim>(&claim, odd).whole().unwrap();
            assert_eq!(claim.allocation.unwrap().devices.len(), 1);
            assert!(claim.spec.unsupported().unwrap().contains("`config`"));

            let group = json!({"spec": {"minMember": 2, "other": "ODD"}, "status": "ODD"});
            assert_eq!(read::<PodGroup>(&group, odd).whole().unwrap().needs.unwrap().members, 2);
            assert!(read::<LeaderWorkerSet>(&group, odd).whole().is_some());
        }
    }

    #[test]
    fn an_object_of_wrong_types_keeps_its_name() {
        let pod = json!({"metadata": {"name": "a", "labels": "ODD"}});
        assert!(matches!(read::<Pod>(&pod, "7"), Reading::Named(it) if &*it.metadata.name == "a"));
    }
}

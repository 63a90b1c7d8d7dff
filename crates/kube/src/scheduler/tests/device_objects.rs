//! Devices and their claims as JSON, for the stories here and for the tests on a real cluster.

use serde_json::{Value, json};

use super::objects::{Edit, object};

const VERSION: &str = "resource.k8s.io/v1";
pub(crate) const NVIDIA: &str = "gpu.nvidia.com";
pub(crate) const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

/// As NVIDIA's driver publishes it. Each pair shares a PCIe root.
pub(crate) fn gpu(index: usize, model: &str) -> Value {
    let attributes = json!({
        "type": {"string": "gpu"},
        "productName": {"string": model},
        "cudaComputeCapability": {"version": if model == "H100" { "9.0.0" } else { "7.5.0" }},
        PCIE_ROOT: {"string": format!("pci{}", index / 2)},
    });
    let capacity = json!({"memory": {"value": if model == "H100" { "80Gi" } else { "16Gi" }}});
    json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": capacity})
}

/// A pool of one slice, which is named `NODE-DRIVER`.
pub(crate) fn slice(node: &str, driver: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let devices = Vec::from_iter(devices);
    object(VERSION, "ResourceSlice", &format!("{node}-{driver}"))
        .spec(json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices}))
}

pub(crate) fn gpus(node: &str, models: &[&str]) -> Value {
    slice(node, NVIDIA, models.iter().enumerate().map(|(index, model)| gpu(index, model)))
}

pub(crate) fn selectors(expression: &str) -> Value {
    json!({"selectors": [{"cel": {"expression": expression}}]})
}

/// Named after the driver whose devices it selects.
pub(crate) fn device_class(driver: &str) -> Value {
    object(VERSION, "DeviceClass", driver).spec(selectors(&format!("device.driver == '{driver}'")))
}

/// What a request, or one of its alternatives, asks for.
pub(crate) fn some_gpus(count: usize) -> Value {
    json!({"deviceClassName": NVIDIA, "count": count})
}

pub(crate) fn all_gpus() -> Value {
    json!({"deviceClassName": NVIDIA, "allocationMode": "All"})
}

pub(crate) fn of_model(model: &str, count: usize) -> Value {
    let expression = format!("device.attributes['{NVIDIA}'].productName == '{model}'");
    some_gpus(count).with(selectors(&expression))
}

/// With the one request `main`.
pub(crate) fn device_claim(name: &str, exactly: Value) -> Value {
    claim_of(name, json!({"requests": [{"name": "main", "exactly": exactly}]}))
}

pub(crate) fn claim_of(name: &str, devices: Value) -> Value {
    object(VERSION, "ResourceClaim", name).within("default").spec(json!({"devices": devices}))
}

pub(crate) fn using(pod: Value, claim: &str) -> Value {
    pod.spec(json!({"resourceClaims": [{"name": "devices", "resourceClaimName": claim}]}))
}

pub(crate) fn from_template(pod: Value, template: &str) -> Value {
    let entry = json!({"name": "devices", "resourceClaimTemplateName": template});
    pod.spec(json!({"resourceClaims": [entry]}))
}

/// The status of a claim whose request `main` has these GPUs of a node.
pub(crate) fn allocated(node: &str, devices: &[usize]) -> Value {
    let result = |index| json!({"request": "main", "driver": NVIDIA, "pool": node, "device": format!("gpu-{index}")});
    let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let results = Vec::from_iter(devices.iter().map(result));
    let selector = json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
    json!({"status": {"allocation": {"devices": {"results": results}, "nodeSelector": selector}}})
}

/// Each as `POOL/DEVICE`.
pub(crate) fn devices_of(claim: &Value) -> Vec<String> {
    let results = claim["status"]["allocation"]["devices"]["results"].as_array();
    let name = |it: &Value| format!("{}/{}", it["pool"], it["device"]).replace('"', "");
    results.into_iter().flatten().map(name).collect()
}

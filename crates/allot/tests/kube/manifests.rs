//! Public manifests that were written for YuniKorn, from `../shared/data`.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::objects::{Edit, namespace, node, pod};
use crate::harness::{Cluster, REPOSITORY, Release, assert_has, eventually, run};

const GROUPS: &str = "yunikorn.apache.org/task-groups";
const GROUP: &str = "yunikorn.apache.org/task-group-name";

/// Each file that needs no operator, how many pods it comes to, and their queue.
const PLAIN: [(&str, usize, &str); 7] = [
    ("gang-job", 2, "sandbox"),
    ("gang-job-hard-timeout", 4, "fifo"),
    ("history-server-job", 5, "sandbox"),
    ("preemption-high-priority-job", 10, "sandbox.tenants.tenant-high"),
    ("preemption-priority-class", 10, "sandbox.tenants.tenant-normal"),
    ("priority-user-info", 7, "system.normal-priority"),
    ("sleep-pods", 3, "sandbox"),
];

fn file(name: &str) -> String {
    format!("{REPOSITORY}/../shared/data/{name}.yaml")
}

fn create(cluster: &Cluster, namespace: &str, name: &str) {
    run(cluster.command(&format!("kubectl create -n {namespace} -f")).arg(file(name)));
}

/// The file's first object.
fn read(name: &str) -> Value {
    let text = std::fs::read_to_string(file(&format!("manifests/{name}"))).unwrap();
    let mut documents = text.split("\n---\n");
    serde_saphyr::from_str(documents.find(|it| it.contains("apiVersion")).unwrap()).unwrap()
}

#[track_caller]
fn await_bound(cluster: &Cluster, namespace: &str, count: usize) {
    let path = format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName!=");
    eventually(|| (namespace, cluster.api.list(&path).len()), |(_, bound)| *bound == count);
}

#[test]
#[ignore = "needs Kubernetes and ../shared"]
fn all_are_scheduled_unchanged_into_the_queues_that_they_name() {
    let cluster = Cluster::start();
    let _jobs = cluster.start_controllers("job");
    let partition = json!({
        "name": "default",
        "placementrules": [{"name": "provided", "create": true}],
        "queues": [{"name": "root", "submitacl": "*"}],
    });
    let values = json!({"schedulerName": "yunikorn", "config": {"partitions": [partition]}});
    let allot = Release::install(&cluster, "yunikorn", values).lead(&cluster);
    let spark = read("gang-spark-data-on-eks");
    let labels = json!({"metadata": {"labels": spark["spec"]["driver"]["nodeSelector"]}});
    cluster.api.create([node("plain", 64), node("c6id", 64).with(labels)]);

    // `sandbox` is a leaf to some files and a parent to others, so they take turns.
    let check = |namespace: &str, pods: usize, queue: &str| {
        await_bound(&cluster, namespace, pods);
        assert_has(&allot.ask(&format!("jobs --queue {queue}")), &format!("{namespace}/"));
        cluster.kubectl(&format!("delete jobs --all -n {namespace} --cascade=background"));
        let listed = cluster.api.list(&format!("/api/v1/namespaces/{namespace}/pods"));
        let finish = |pod: &Value| {
            let path = format!("/api/v1/namespaces/{namespace}/pods/{}/status", name_of(pod));
            cluster.api.patch(&path, json!({"status": {"phase": "Succeeded"}}));
        };
        listed.iter().for_each(finish);
        eventually(|| allot.ask("jobs"), |jobs| !jobs.contains(&format!("{namespace}/")));
    };
    for (name, pods, queue) in PLAIN {
        cluster.api.create([namespace(name)]);
        create(&cluster, name, &format!("manifests/{name}"));
        check(name, pods, queue);
    }

    for (name, pods, queue) in [
        ("spark-eks", spark_pods(&spark), "spark.spark-team-a"),
        ("spark-pi", spark_pods(&read("spark-operator-pi")), "default"),
        ("ray", ray_pods(&read("kuberay-gang-job")), "test"),
        ("tensorflow", tensorflow_pods(&read("tfjob")), "sandbox"),
    ] {
        cluster.api.create([namespace(name)]);
        let mut in_order = pods.iter().map(|pod| pod.clone().within(name));
        cluster.api.create(in_order.next());
        await_bound(&cluster, name, 1);
        if pods[0]["metadata"]["annotations"][GROUPS].is_string() {
            let kept = allot.ask(&format!("job {name}/application --json"));
            assert_eq!(kept.matches("kept for a pod to come").count(), pods.len() - 1, "{kept}");
        }
        cluster.api.create(in_order);
        check(name, pods.len(), queue);
    }
}

#[test]
#[ignore = "needs Kubernetes and ../shared"]
fn yunikorns_example_of_preemption_gets_a_tenant_its_guarantee() {
    let cluster = Cluster::start();
    let _jobs = cluster.start_controllers("job");
    let values = json!({"schedulerName": "yunikorn", "configMap": "yunikorn-configs"});
    let allot = Release::install(&cluster, "yunikorn", values).start(&cluster);
    allot.logs("has read the cluster");
    allot.logs("does not exist, so each namespace has a queue");
    let default = allot.ask("config show");
    create(&cluster, "yunikorn", "configs/yunikorn/cm-shim-preemption");
    eventually(|| allot.ask("config show"), |config| *config != default);
    cluster.api.create([node("n0", 8), namespace("normal"), namespace("high")]);
    create(&cluster, "normal", "manifests/preemption-priority-class");
    await_bound(&cluster, "normal", 10);
    create(&cluster, "high", "manifests/preemption-high-priority-job");

    let victims = || {
        let pods = cluster.api.list("/api/v1/namespaces/normal/pods").into_iter();
        let going = pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        Vec::from_iter(going.map(|victim| pod(name_of(&victim), 0).within("normal")))
    };
    cluster.api.remove(eventually(victims, |victims| victims.len() == 3));
    await_bound(&cluster, "high", 3);
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn from_template(name: String, template: &Value) -> Value {
    pod(&name, 0).with(template.clone()).spec(json!({"schedulerName": "yunikorn"}))
}

/// As the Spark operator and Spark make them, the driver first.
fn spark_pods(application: &Value) -> Vec<Value> {
    let spec = &application["spec"];
    let count = |role: &str| spec[role]["instances"].as_u64().unwrap_or(1);
    let request = |role: &str| {
        let mebibytes = |amount: &Value| {
            let (digits, unit) = amount.as_str()?.split_at(amount.as_str()?.len() - 1);
            Some(digits.parse::<u64>().unwrap() << if unit == "g" { 10 } else { 0 })
        };
        let overhead = mebibytes(&spec[role]["memoryOverhead"]).unwrap_or(384);
        let memory = mebibytes(&spec[role]["memory"]).unwrap() + overhead;
        json!({"cpu": spec[role]["cores"].to_string(), "memory": format!("{memory}Mi")})
    };
    let group = |role| json!({"name": format!("spark-{role}"), "minMember": count(role), "minResource": request(role)});
    let groups = match spec["driver"]["annotations"][GROUPS].as_str() {
        Some(written) => written.to_owned(),
        None => json!([group("driver"), group("executor")]).to_string(),
    };
    let member = |role: &str, index: u64| {
        let container =
            json!({"name": role, "image": "spark", "resources": {"requests": request(role)}});
        let template = json!({"spec": {"containers": [container], "nodeSelector": spec[role]["nodeSelector"]}});
        from_template(format!("{role}-{index}"), &template)
            .label("spark-app-selector", "application")
            .label("queue", spec["batchSchedulerOptions"]["queue"].as_str().unwrap())
            .annotate(GROUP, &format!("spark-{role}"))
    };
    let executors = (0..count("executor")).map(|index| member("executor", index));
    [member("driver", 0).annotate(GROUPS, &groups)].into_iter().chain(executors).collect()
}

/// As KubeRay makes them: each carries all task groups.
fn ray_pods(job: &Value) -> Vec<Value> {
    let spec = &job["spec"]["rayClusterSpec"];
    let workers = &spec["workerGroupSpecs"][0];
    let roles =
        [("headgroup", &spec["headGroupSpec"]), (workers["groupName"].as_str().unwrap(), workers)];
    let groups = roles.map(|(name, group)| {
        let request = &group["template"]["spec"]["containers"][0]["resources"]["requests"];
        json!({"name": name, "minMember": 1, "minResource": request})
    });
    let member = |(name, group): (&str, &Value)| {
        from_template(name.to_owned(), &group["template"])
            .with(json!({"metadata": {"labels": job["metadata"]["labels"]}}))
            .label("yunikorn.apache.org/app-id", "application")
            .annotate(GROUP, name)
            .annotate(GROUPS, &json!(groups).to_string())
    };
    roles.map(member).into()
}

/// As the training operator makes them: each role's template, as it is.
fn tensorflow_pods(job: &Value) -> Vec<Value> {
    let roles = job["spec"]["tfReplicaSpecs"].as_object().unwrap().iter();
    let replicas = roles.flat_map(|(role, spec)| {
        let name = |index| format!("{}-{index}", role.to_lowercase());
        let count = u32::deserialize(&spec["replicas"]).unwrap();
        (0..count).map(move |index| from_template(name(index), &spec["template"]))
    });
    replicas.collect()
}

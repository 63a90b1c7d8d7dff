//! A real kubelet and containerd.

#[path = "../agent/harness/registry.rs"]
mod registry;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::objects::{Edit, object};
use crate::harness::{ALLOT, Cluster, Process, Release, assert_has, eventually, path};
use registry::{REGISTRY, containerd_config};

/// The only name by which the API server can reach a kubelet that has just a loopback address.
const NODE: &str = "127.0.0.1";

/// In a mount namespace of its own, so that what a kubelet writes stays off the machine.
const START: &str = r#"
    for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
    echo 1 >one; echo 10 >ten
    mount --bind one /proc/sys/vm/overcommit_memory
    mount --bind one /proc/sys/kernel/panic_on_oops
    mount --bind ten /proc/sys/kernel/panic
    containerd --config containerd.toml &
    until [ -S socket ]; do sleep 0.1; done
    kubelet --config kubelet.json --kubeconfig admin --root-dir "$PWD/kubelet" --cert-dir kubelet-certificates \
        --hostname-override "$1" --containerd "$PWD/socket"
"#;

#[test]
#[ignore = "needs Kubernetes, containerd and root"]
fn the_charts_pod_schedules_a_job_that_runs_to_completion() {
    let cluster = Cluster::without("TaintNodesByCondition");
    let _node = Node::start(&cluster);
    let image = json!({"repository": format!("{}/busybox", *REGISTRY), "tag": "1"});
    Release::install(&cluster, "allot", json!({"image": image, "replicas": 1}));
    adapt_deployment(&cluster);
    let _controllers = cluster.start_controllers(
        "job,deployment,replicaset,serviceaccount,root-ca-certificate-publisher-controller",
    );
    cluster.kubectl(
        "wait -n allot deployment/allot --for jsonpath={.status.readyReplicas}=1 --timeout 100s",
    );
    assert_has(&cluster.kubectl("exec -n allot service/allot -- allot nodes"), NODE);

    let container = json!({
        "name": "main",
        "image": format!("{}/busybox:1", *REGISTRY),
        "command": ["sh", "-c", "echo task $JOB_COMPLETION_INDEX ran"],
        "resources": {"requests": {"cpu": "100m"}},
    });
    let spec = json!({
        "schedulerName": "allot",
        "hostNetwork": true,
        "restartPolicy": "Never",
        "containers": [container],
    });
    let job = object("batch/v1", "Job", "pair").within("default").spec(json!({
        "completions": 2,
        "parallelism": 2,
        "completionMode": "Indexed",
        "template": json!({"spec": spec}).in_gang("pair", 2),
    }));
    cluster.api.create([job.clone()]);
    eventually(
        || cluster.api.get(&path(&job))["status"].take(),
        |it| it["completionTime"].is_string(),
    );
    let output = cluster.kubectl("logs --selector job-name=pair");
    assert!(output.contains("task 0 ran") && output.contains("task 1 ran"), "{output}");
    let jobs = cluster.kubectl("exec -n allot service/allot -- allot jobs --state succeeded");
    assert!(jobs.contains("default/pair") && jobs.contains("2/2"), "{jobs}");
}

/// There is no pod network here, no other scheduler, and no image with allot in it.
fn adapt_deployment(cluster: &Cluster) {
    let mut sources = vec![(ALLOT, "/bin/allot"), ("/lib", "/lib"), ("/lib64", "/lib64")];
    sources.retain(|(source, _)| Path::new(source).exists());
    let (volumes, mounts): (Vec<_>, Vec<_>) = (0..)
        .zip(sources)
        .map(|(index, (source, target))| {
            let name = format!("host{index}");
            let mount = json!({"name": name, "mountPath": target, "readOnly": true});
            (json!({"name": name, "hostPath": {"path": source}}), mount)
        })
        .unzip();
    let (_, port) = cluster.api.url.rsplit_once(':').unwrap();
    let env = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": NODE},
        {"name": "KUBERNETES_SERVICE_PORT", "value": port},
    ]);
    let container =
        json!({"name": "allot", "command": ["allot"], "env": env, "volumeMounts": mounts});
    let spec = json!({"nodeName": NODE, "hostNetwork": true, "volumes": volumes, "containers": [container]});
    cluster.write("patch", json!({"spec": {"template": {"spec": spec}}}));
    cluster.kubectl("patch -n allot deployment/allot --patch-file patch");
}

struct Node {
    _processes: Process,
    _cgroups: Cgroups,
}

impl Node {
    fn start(cluster: &Cluster) -> Self {
        let folder = cluster.file(".");
        cluster.write("containerd.toml", containerd_config(&folder));
        let folder = folder.display();
        // Without one the node is never ready, though no pod here has a network of its own.
        let network =
            json!({"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]});
        fs::create_dir(cluster.file("cni")).unwrap();
        cluster.write("cni/lo.conflist", network);
        let cgroups = Cgroups::make();
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": NODE,
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": format!("unix://{folder}/socket"),
            "volumePluginDir": format!("{folder}/flex"),
            "cgroupRoot": cgroups.root,
            "evictionHard": {"memory.available": "1Mi"},
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "oomScoreAdj": 0,
            "protectKernelDefaults": true,
            "resolvConf": "",
        });
        cluster.write("kubelet.json", kubelet);
        let mut command = cluster.command("unshare --pid --kill-child --mount-proc bash -euc");
        Self { _processes: Process::start(command.args([START, "-", NODE])), _cgroups: cgroups }
    }
}

/// A cgroup in every hierarchy, beneath the one that limits this process's memory.
struct Cgroups {
    root: String,
    /// Parents first.
    made: Vec<PathBuf>,
}

impl Cgroups {
    fn make() -> Self {
        let own = procfs::process::Process::myself().unwrap().cgroups().unwrap().0;
        let of_memory =
            own.iter().find(|own| own.controllers == ["memory"]).or(own.last()).unwrap();
        let name = format!("allot-test-{}", fastrand::u32(..));
        let root = Path::new(&of_memory.pathname).join(name);
        let mut made = Vec::new();
        for mount in
            procfs::mounts().unwrap().iter().filter(|it| it.fs_vfstype.starts_with("cgroup"))
        {
            let mut folder = PathBuf::from(&mount.fs_file);
            for part in root.iter().skip(1) {
                folder.push(part);
                made.extend(fs::create_dir(&folder).is_ok().then(|| folder.clone()));
            }
        }
        Self { root: root.display().to_string(), made }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in self.made.iter().rev() {
            if folder.ends_with(&self.root[1..]) {
                // Their processes take a moment to die.
                eventually(|| remove_tree(folder), Result::is_ok).ok();
            } else {
                _ = fs::remove_dir(folder);
            }
        }
    }
}

fn remove_tree(cgroup: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(cgroup)?.flatten().filter(|entry| entry.path().is_dir()) {
        remove_tree(&entry.path())?;
    }
    fs::remove_dir(cgroup)
}

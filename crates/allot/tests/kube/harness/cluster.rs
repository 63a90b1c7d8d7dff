//! A control plane, and what tests ask of it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::Api;
use super::objects::{Edit, object};
use super::{Process, eventually, run};

/// The network namespace is the tests' own.
static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);

pub(crate) struct Cluster {
    pub(crate) api: Api,
    /// The API server, and then etcd.
    servers: Vec<Process>,
    port: u16,
    /// Admission plugins.
    disabled: &'static str,
    /// More flags of the API server.
    flags: &'static str,
    folder: TempDir,
}

impl Cluster {
    /// No controller has to make service accounts, or to lift a new node's taint.
    pub(crate) fn start() -> Self {
        Self::with_flags("", &[])
    }

    /// `files` are the names and contents of those that the API server's flags name.
    pub(crate) fn with_flags(flags: &'static str, files: &[(&str, Value)]) -> Self {
        Self::new("ServiceAccount,TaintNodesByCondition", flags, files)
    }

    pub(crate) fn without(disabled: &'static str) -> Self {
        Self::new(disabled, "", &[])
    }

    fn new(disabled: &'static str, flags: &'static str, files: &[(&str, Value)]) -> Self {
        let port = NEXT_PORT.fetch_add(3, Ordering::Relaxed);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let token = uuid::Uuid::new_v4().to_string();
        let api = Api::new(local("https", port), token.clone(), &identity.cert.pem());
        let mut cluster = Self {
            api,
            servers: Vec::new(),
            port,
            disabled,
            flags,
            folder: tempfile::tempdir().unwrap(),
        };
        for (name, contents) in files {
            cluster.write(name, contents);
        }
        cluster.write("certificate", identity.cert.pem());
        cluster.write("key", identity.signing_key.serialize_pem());
        cluster.write("public", identity.signing_key.public_key_pem());
        cluster.write("tokens", format!("{token},admin,admin,system:masters"));
        cluster.write_kubeconfig("admin", &token, "default");
        let (clients, peers) = (local("http", port + 1), local("http", port + 2));
        let etcd = format!(
            "etcd --data-dir etcd --logger zap --log-level error --initial-cluster default={peers} \
             --listen-client-urls {clients} --advertise-client-urls {clients} \
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}"
        );
        cluster.servers.push(Process::start(&mut cluster.command(&etcd)));
        cluster.start_api_server();
        cluster
    }

    fn start_api_server(&mut self) {
        let (port, etcd, url) = (self.port, local("http", self.port + 1), &self.api.url);
        let Self { disabled, flags, .. } = self;
        let line = format!(
            "kube-apiserver --etcd-servers {etcd} --secure-port {port} --bind-address 127.0.0.1 \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
             --tls-cert-file certificate --tls-private-key-file key --token-auth-file tokens \
             --authorization-mode RBAC --service-account-issuer {url} \
             --service-account-key-file public --service-account-signing-key-file key \
             --service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP \
             --disable-admission-plugins {disabled} {flags}"
        );
        self.servers.insert(0, Process::start(&mut self.command(&line)));
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            eventually(|| self.api.call(Method::GET, path, &Value::Null).err(), Option::is_none);
        }
    }

    /// With SIGKILL.
    pub(crate) fn restart_api_server(&mut self) {
        self.servers.remove(0);
        self.start_api_server();
    }

    /// `line` is split at spaces. It runs in the cluster's folder, as the administrator.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder).env("HOME", self.folder.path());
        command.env("KUBECONFIG", self.file("admin"));
        command
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, line: &str) -> String {
        run(&mut self.command(&format!("kubectl {line}")))
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl ToString) {
        std::fs::write(self.file(name), text.to_string()).unwrap();
    }

    pub(super) fn write_kubeconfig(&self, name: &str, token: &str, namespace: &str) {
        let cluster =
            json!({"server": self.api.url, "certificate-authority": self.file("certificate")});
        let context = json!({"cluster": "test", "user": "test", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        });
        self.write(name, config);
    }

    pub(crate) fn start_controllers(&self, names: &str) -> Process {
        Process::start(&mut self.command(&format!(
            "kube-controller-manager --kubeconfig admin --leader-elect=false --secure-port 0 \
             --flex-volume-plugin-dir flex --root-ca-file certificate --controllers {names}"
        )))
    }

    pub(crate) fn start_kube_scheduler(&self) -> Process {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": false},
            "clientConnection": {"kubeconfig": "admin", "qps": 5000, "burst": 5000},
        });
        self.write("kube-scheduler", config);
        Process::start(&mut self.command("kube-scheduler --config kube-scheduler --secure-port 0"))
    }

    /// In the namespace `default`, as are those below.
    pub(crate) fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("/api/v1/namespaces/default/pods/{name}"))
    }

    /// Waits until the pod has a field, such as `/spec/nodeName`, and gives it.
    #[track_caller]
    pub(crate) fn field(&self, pod: &str, pointer: &str) -> String {
        let pod = eventually(|| self.pod(pod), |pod| pod.pointer(pointer).is_some());
        pod.pointer(pointer).and_then(Value::as_str).unwrap().to_owned()
    }

    #[track_caller]
    pub(crate) fn node_of(&self, pod: &str) -> String {
        self.field(pod, "/spec/nodeName")
    }

    /// Waits until the pod's condition gives this reason, and gives its message.
    #[track_caller]
    pub(crate) fn waits_for(&self, pod: &str, reason: &str) -> String {
        let condition = || self.pod(pod)["status"]["conditions"][0].clone();
        let condition = eventually(condition, |condition| condition["reason"] == reason);
        condition["message"].as_str().unwrap().to_owned()
    }

    /// Waits for an Event about an object in any namespace, and gives its message.
    #[track_caller]
    pub(crate) fn event(&self, about: &str, reason: &str) -> String {
        let path =
            format!("/api/v1/events?fieldSelector=involvedObject.name={about},reason={reason}");
        let events = eventually(|| self.api.list(&path), |events| !events.is_empty());
        events[0]["message"].as_str().unwrap().to_owned()
    }

    /// Makes the API server refuse to bind pods of this name, until the returned object is removed.
    pub(crate) fn forbid_binding(&self, pod: &str) -> Value {
        let kind = |kind| object("admissionregistration.k8s.io/v1", kind, pod);
        let rule = json!({
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["pods/binding"],
        });
        let policy = kind("ValidatingAdmissionPolicy").spec(json!({
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": format!("request.name != '{pod}'"), "message": "forbidden"}],
        }));
        let binding = kind("ValidatingAdmissionPolicyBinding")
            .spec(json!({"policyName": pod, "validationActions": ["Deny"]}));
        self.api.create([policy, binding.clone()]);
        let path = format!("/api/v1/namespaces/default/pods/{pod}/binding?dryRun=All");
        let trial = object("v1", "Binding", pod).with(json!({"target": {"name": "any"}}));
        let refusal = || self.api.call(Method::POST, &path, &trial).err().unwrap_or_default();
        eventually(refusal, |refusal| refusal.contains("forbidden"));
        binding
    }
}

fn local(scheme: &str, port: u16) -> String {
    format!("{scheme}://127.0.0.1:{port}")
}

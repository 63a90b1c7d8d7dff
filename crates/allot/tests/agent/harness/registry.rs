//! Builds tiny images around busybox, and serves them on loopback as a registry would.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// The address of a registry that all tests share. It has one image, `busybox:1`.
pub(crate) static REGISTRY: LazyLock<String> = LazyLock::new(|| {
    let registry = Registry::start();
    registry.publish("1", json!({"Env": ["FROM=image"]}));
    registry.address
});

/// A registry with one repository, `busybox`.
pub(crate) struct Registry {
    pub(crate) address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By the last part of their URL.
    files: HashMap<String, Vec<u8>>,
    refusal: Option<&'static str>,
    login: Option<&'static str>,
    /// The tags that were looked up with success.
    pulls: Vec<String>,
}

#[allow(dead_code, reason = "the tests of Kubernetes share this file, and need only an image")]
impl Registry {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = answer(&stream, &shared);
            }
        });
        Self { address, state }
    }

    /// Returns the image's name. It sleeps unless told otherwise, and `config` says the rest.
    pub(crate) fn publish(&self, tag: &str, mut config: Value) -> String {
        config["Entrypoint"] = json!(["/bin/sleep", "100000"]);
        config["Env"].as_array_mut().unwrap().push("PATH=/bin".into());
        build(tag, config, &mut self.state.lock().unwrap().files);
        format!("{}/busybox:{tag}", self.address)
    }

    /// Answers every request with this HTTP status, or with none as usual.
    pub(crate) fn refuse_with(&self, status: Option<&'static str>) {
        self.state.lock().unwrap().refusal = status;
    }

    /// `login` is `USER:PASSWORD` in base64.
    pub(crate) fn require(&self, login: &'static str) {
        self.state.lock().unwrap().login = Some(login);
    }

    pub(crate) fn pulls(&self) -> Vec<String> {
        self.state.lock().unwrap().pulls.clone()
    }
}

/// For a containerd that takes its sandboxes from the registry and keeps its state in `folder`.
pub(crate) fn containerd_config(folder: &Path) -> String {
    let (folder, registry) = (folder.display(), &*REGISTRY);
    format!(
        r#"version = 2
        root = "{folder}/root"
        state = "{folder}/state"
        grpc.address = "{folder}/socket"
        plugins."io.containerd.internal.v1.opt".path = "{folder}/opt"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{registry}/busybox:1"
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "{folder}/cni", conf_dir = "{folder}/cni" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ Root = "{folder}/runc" }}
        "#
    )
}

fn build(tag: &str, config: Value, files: &mut HashMap<String, Vec<u8>>) {
    let mut add = |kind: &str, bytes: Vec<u8>| {
        let entry = json!({"mediaType": kind, "digest": digest(&bytes), "size": bytes.len()});
        files.insert(digest(&bytes), bytes);
        entry
    };
    let text = |value: Value| value.to_string().into_bytes();
    let layer = add("application/vnd.oci.image.layer.v1.tar", layer());
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = add("application/vnd.oci.image.config.v1+json", text(config));
    let manifest = text(json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": config,
        "layers": [layer],
    }));
    add(MANIFEST_TYPE, manifest.clone());
    files.insert(tag.into(), manifest);
}

fn layer() -> Vec<u8> {
    let root = tempfile::tempdir().unwrap();
    let programs = root.path().join("bin");
    fs::create_dir(&programs).unwrap();
    fs::copy("/bin/busybox", programs.join("busybox")).expect("busybox-static is installed");
    for name in "cat dd head id ls seq setsid sh sleep touch yes".split(' ') {
        symlink("busybox", programs.join(name)).unwrap();
    }
    Command::new("tar").args(["-c", "bin"]).current_dir(&root).output().unwrap().stdout
}

fn digest(bytes: &[u8]) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, bytes);
    sum.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    // A runtime may try TLS first.
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let head: Vec<_> =
        reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let state = &mut *state.lock().unwrap();
    let mut refuse = |status| write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
    if let Some(status) = state.refusal {
        return refuse(status);
    }
    if state.login.is_some_and(|login| !head.contains(&format!("Authorization: Basic {login}"))) {
        return refuse("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"test\"");
    }
    let path = head[0].split(' ').nth(1).unwrap_or_default();
    let name = path.strip_prefix("/v2/busybox/").and_then(|rest| rest.rsplit('/').next());
    let Some((name, body)) = name.and_then(|name| state.files.get_key_value(name)) else {
        return refuse("404 Not Found");
    };
    if !name.starts_with("sha256:") {
        state.pulls.push(name.clone());
    }
    let headers =
        format!("Content-Type: {MANIFEST_TYPE}\r\nDocker-Content-Digest: {}", digest(body));
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 200 OK\r\n{headers}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    stream.write_all(if head[0].starts_with("GET") { body } else { &[] })
}

//! A cluster behind a real nginx.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Cluster, Process, User, assert_has, eventually, own_host};

const MANUAL: &str = include_str!("../../../../docs/proxies.md");
/// Just over the longest silence of a stream or an agent, and far under nginx's default.
const READ_TIMEOUT_SECONDS: u32 = 7;

struct Nginx {
    _process: Process,
    /// Its files are here, and clients run here, with no server in their home folder.
    shell: User,
    url: String,
    token: String,
}

impl Nginx {
    /// With the manual's configuration, in which only addresses and paths are replaced.
    fn as_documented(cluster: &Cluster) -> Self {
        let (shell, address) = (User::new(), free_address());
        let made = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        shell.write("certificate.pem", &made.cert.pem());
        shell.write("key.pem", &made.signing_key.serialize_pem());
        let block = MANUAL.split("```nginx").nth(1).unwrap().split("```").next().unwrap();
        let mut server = block.to_owned();
        for (documented, own) in [
            ("listen 443", &*format!("listen {address}")),
            ("127.0.0.1:7420", &cluster.address),
            ("/etc/ssl/allot/", ""),
        ] {
            assert_has(&server, documented);
            server = server.replace(documented, own);
        }
        Self::start(cluster, shell, &server, address, format!("https://{address}/allot"))
    }

    fn bare(cluster: &Cluster) -> Self {
        let (address, behind) = (free_address(), &cluster.address);
        let server =
            format!("server {{ listen {address}; location / {{ proxy_pass http://{behind}; }} }}");
        Self::start(cluster, User::new(), &server, address, format!("http://{address}"))
    }

    fn start(cluster: &Cluster, shell: User, server: &str, at: SocketAddr, url: String) -> Self {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}}
            http {{
                {folders} access_log requests; proxy_read_timeout {READ_TIMEOUT_SECONDS}s;
                {server}
            }}"
        );
        shell.write("nginx.conf", &config);
        let mut nginx = Command::new("nginx");
        let process = Process::start(nginx.args(["-c", "nginx.conf", "-p"]).arg(shell.path("")));
        eventually(|| TcpStream::connect(at), Result::is_ok).unwrap();
        let token = cluster.read("home/token").trim().to_owned();
        Self { _process: process, shell, url, token }
    }

    /// Starts `allot` with nginx as its server.
    fn allot(&self, line: &str) -> Process {
        let mut command = self.shell.command(line);
        command.env("ALLOT_SERVER", &self.url).env("ALLOT_TOKEN", &self.token);
        Process::start(command.env("SSL_CERT_FILE", self.shell.path("certificate.pem")))
    }

    fn fetch(&self, path: &str) -> String {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*", "--cacert"]);
        curl.arg(self.shell.path("certificate.pem")).arg(format!("{}/{path}", self.url));
        Process::start(&mut curl).finish().succeeded()
    }

    /// Over nginx's default limit of 1 MiB.
    fn submit_large(&self) -> Process {
        let job = json!({"command": ["true"], "selector": {"at": "nowhere"},
            "env": {"PADDING": "x".repeat(100_000)}});
        self.shell.write("large.json", &json!(vec![job; 30]).to_string());
        self.allot("submit -f large.json")
    }

    /// Each kind of stream must show its lines while the job still runs, and then stay open
    /// through `quiet_seconds` without news.
    fn check_streams(&self, quiet_seconds: u32) {
        let events = self.allot("events --follow");
        let script = format!("echo early; sleep {quiet_seconds}; sh hold end; echo late");
        let run = self.allot(&format!("run --name streamer -- sh -c '{script}'"));
        eventually(|| run.stdout(), |output| output == "early\n");
        eventually(|| events.stdout(), |output| output.contains("started"));
        let (wait, logs) = (self.allot("wait streamer"), self.allot("logs streamer --follow"));
        eventually(|| logs.stdout(), |output| output == "early\n");
        self.shell.open("end");
        assert_eq!(run.finish().succeeded(), "early\nlate\n");
        assert_eq!(logs.finish().succeeded(), "early\nlate\n");
        wait.finish().succeeded();
        eventually(|| events.stdout(), |output| output.contains("finished"));
        // A client hides a stream that was cut by asking again, but nginx logs a request as it ends.
        let requests = self.shell.read("requests");
        assert!(!requests.contains("/events/stream"), "{requests}");
        assert!(requests.matches("/logs").count() <= 2, "{requests}");
        assert!(requests.matches("/jobs/watch").count() <= 2, "{requests}");
    }
}

fn free_address() -> SocketAddr {
    TcpListener::bind((own_host(), 0)).unwrap().local_addr().unwrap()
}

#[test]
#[ignore = "needs .ci/proxy"]
fn the_documented_configuration_carries_agents_streams_large_submissions_and_the_page() {
    let cluster = Cluster::new("");
    let nginx = Nginx::as_documented(&cluster);
    let agent = nginx.allot("agent --name n0 --allow-root --slots 1");
    nginx.check_streams(READ_TIMEOUT_SECONDS + 2);
    assert_eq!(agent.stderr().matches("has joined").count(), 1, "{}", agent.stderr());
    assert_eq!(nginx.submit_large().finish().succeeded().lines().count(), 30);

    assert_has(&nginx.allot("open --print").finish().succeeded(), &format!("{}/#/", nginx.url));
    assert_has(&nginx.fetch(""), r#"src="web/main.js""#);
    assert_has(&nginx.fetch("web/api.js"), "fetch(`api/v1");
    agent.signal(Signal::SIGTERM);
    agent.finish().succeeded();
}

#[test]
#[ignore = "needs .ci/proxy"]
fn a_bare_proxy_pass_carries_streams_and_what_it_refuses_names_the_mend() {
    let mut cluster = Cluster::with_cpus(1, "");
    let nginx = Nginx::bare(&cluster);
    nginx.check_streams(0);
    nginx.submit_large().finish().failed(1, "client_max_body_size");
    let agent = nginx.allot("agent --name n1 --allow-root --slots 1");
    eventually(|| agent.stderr(), |log| log.contains("drops the Upgrade header"));
    agent.signal(Signal::SIGTERM);
    agent.finish().succeeded();

    cluster.kill_server();
    nginx.allot("jobs").finish().failed(1, "cannot reach the server behind it");
    cluster.restart_server();
}

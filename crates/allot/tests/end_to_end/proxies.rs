//! Clients and agents that reach their server through an HTTP proxy, or must not.

mod tunnel;

use nix::sys::signal::Signal;
use serde_json::json;

use self::tunnel::Tunnel;
use crate::harness::{Cluster, Process, User, assert_has, eventually};

/// Only the stand-in for a proxy can reach this.
const HEAD: &str = "head.invalid:7420";
const AGENT: &str = "agent --name far --allow-root --slots 1";

/// Somebody on another machine than the server's.
struct Remote {
    shell: User,
    server: String,
    token: String,
}

impl Remote {
    fn new(server: &str, cluster: &Cluster) -> Self {
        let token = cluster.read("home/token").trim().to_owned();
        Self { shell: User::new(), server: server.to_owned(), token }
    }

    fn start(&self, line: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = self.shell.command(line);
        command.env("ALLOT_SERVER", &self.server).env("ALLOT_TOKEN", &self.token);
        Process::start(command.envs(variables.iter().copied()))
    }

    /// Neither a client nor an agent connects, and both say `complaint`.
    #[track_caller]
    fn is_kept_out(&self, variables: &[(&str, &str)], complaint: &str) {
        self.start("jobs", variables).finish().failed(1, complaint);
        let agent = self.start(AGENT, variables);
        eventually(|| agent.stderr(), |log| log.contains(complaint));
        agent.signal(Signal::SIGTERM);
        assert!(!agent.finish().stderr.contains("has joined"));
    }
}

#[test]
fn a_client_and_an_agent_go_through_a_proxy_that_sees_no_token() {
    let cluster = Cluster::with_flags("", "--tls");
    let (proxy, remote) = (Tunnel::to(&cluster.address), Remote::new(HEAD, &cluster));
    let url = proxy.url();
    let (named, followed) =
        ([("ALLOT_PROXY", &*url)], [("ALLOT_PROXY", "environment"), ("https_proxy", &*url)]);
    let agent = remote.start(AGENT, &followed);
    let ran = remote.start("run -- printenv ALLOT_NODE", &named).finish();
    assert_eq!(ran.succeeded(), "far\n");
    assert_has(&proxy.heads(), &format!("CONNECT {HEAD} "));
    assert!(!proxy.heads().contains(allot_tls::secret(&remote.token)));
    agent.signal(Signal::SIGTERM);
    agent.finish().succeeded();

    let url = proxy.url_without_password();
    let complaint = format!("through the proxy {url}: tunnel error: proxy authorization required");
    remote.is_kept_out(&[("ALLOT_PROXY", &url)], &complaint);
}

#[test]
fn a_proxy_cannot_lead_a_token_to_another_certificate_or_have_it_in_the_clear() {
    let [cluster, impostor] = [(); 2].map(|()| Cluster::with_flags("", "--tls"));
    let proxy = Tunnel::to(&impostor.address);
    let variables = [("ALLOT_PROXY", &*proxy.url())];
    Remote::new(HEAD, &cluster).is_kept_out(&variables, "certificate is not the token's");

    let plain = Cluster::new("");
    let proxy = Tunnel::to(&plain.address);
    Remote::new(HEAD, &plain).is_kept_out(&[("ALLOT_PROXY", &proxy.url())], "would see the token");
    assert_eq!(proxy.heads(), "");
}

#[test]
fn loopback_goes_around_a_proxy_and_https_proxy_alone_only_earns_advice() {
    let cluster = Cluster::with_flags("", "--tls");
    let proxy = Tunnel::to(&cluster.address);
    let near = Remote::new(&cluster.address, &cluster);
    near.start("jobs", &[("ALLOT_PROXY", &proxy.url())]).finish().succeeded();

    // A label is too long for DNS at 64 letters, so this fails with no question to any name server.
    let far = Remote::new(&format!("{}.invalid", "x".repeat(64)), &cluster);
    far.is_kept_out(&[("HTTPS_PROXY", &proxy.url())], "set ALLOT_PROXY=environment");
    assert_eq!(proxy.heads(), "");
}

#[test]
fn allot_kube_follows_https_proxy_unless_no_proxy_lists_its_cluster() {
    // This second stand-in only records that it was reached, as an API server would be.
    let (user, api_server) = (User::new(), Tunnel::to("unused"));
    let proxy = Tunnel::to("unused");
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": api_server.url_without_password()}}],
    });
    user.write("kubeconfig", &kubeconfig.to_string());
    for (exempt, reached, request) in [("127.0.0.1", &api_server, "GET /"), ("", &proxy, "CONNECT")]
    {
        assert_eq!(proxy.heads(), "");
        let mut kube = user.command("kube --kubeconfig kubeconfig --listen 127.0.0.1:0");
        kube.env("HTTPS_PROXY", proxy.url_without_password()).env("NO_PROXY", exempt);
        let _kube = Process::start(&mut kube);
        eventually(|| reached.heads(), |heads| heads.contains(request));
    }
}

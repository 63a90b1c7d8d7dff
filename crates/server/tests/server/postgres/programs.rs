//! PostgreSQL and PgBouncer for one test, on loopback.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};
use tempfile::TempDir;

use crate::cluster::eventually;

pub(super) const PASSWORD: &str = "of-this-test-only";

/// Is ended when dropped.
pub(super) struct Program {
    folder: TempDir,
    port: u16,
    process: Option<Child>,
}

pub(super) struct Postgres(Program);

/// The processes run on when it is dropped.
pub(super) struct Frozen(Vec<u32>);

/// This process's own, so that two runs of the tests do not meet.
pub(super) fn host() -> Ipv4Addr {
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high, low, 2)
}

/// Below the ports that the system hands out, so that it stays free.
pub(super) fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(16_000);
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.take(1000).find(|port| TcpListener::bind((host(), *port)).is_ok()).unwrap()
}

pub(super) fn url(ports: &[u16]) -> String {
    let places = Vec::from_iter(ports.iter().map(|port| format!("{}:{port}", host())));
    format!("postgres://allot:{PASSWORD}@{}/postgres", places.join(","))
}

impl Postgres {
    /// With `files` in its data folder, and `settings` in its configuration.
    pub(super) async fn start(files: &[(&str, String)], settings: &str) -> Self {
        let program = Program::new();
        program.write("password", PASSWORD);
        // A debug build takes long over SCRAM. The tests of TLS and PgBouncer still use it.
        let access = ["-U", "allot", "-A", "password", "--pwfile", "password"];
        run(program
            .command("initdb")
            .args(["--no-sync", "--no-locale", "-E", "UTF8"])
            .args(access));
        program.write("data/postgresql.auto.conf", settings);
        for (name, text) in files {
            program.write(&format!("data/{name}"), text);
        }
        let mut postgres = Self(program);
        postgres.launch().await;
        postgres
    }

    pub(super) async fn standby(&self) -> Self {
        let program = Program::new();
        let source = ["-R", "--no-sync", "-c", "fast", "-D", "data", "-d", &url(&[self.port()])];
        run(program.command("pg_basebackup").args(source));
        let mut standby = Self(program);
        standby.launch().await;
        let streaming = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'";
        let look =
            async || sqlx::query(streaming).fetch_optional(&mut self.0.connect().await).await;
        eventually(async || look().await.unwrap()).await;
        standby
    }

    /// Shuts down cleanly, which gives the standby all that was committed, and returns as one itself.
    pub(super) async fn demote(&mut self) {
        self.0.stop("INT");
        self.0.write("data/standby.signal", "");
        self.launch().await;
    }

    pub(super) fn freeze(&self) -> Frozen {
        let postmaster = self.0.id();
        signal("STOP", postmaster);
        let children = format!("/proc/{postmaster}/task/{postmaster}/children");
        let children = fs::read_to_string(children).unwrap();
        let children = children.split_whitespace().map(|id| id.parse().unwrap());
        let frozen = Frozen(children.chain([postmaster]).collect());
        frozen.0.iter().for_each(|id| signal("STOP", *id));
        frozen
    }

    pub(super) async fn execute(&self, statement: &'static str) {
        sqlx::raw_sql(statement).execute(&mut self.0.connect().await).await.unwrap();
    }

    pub(super) fn port(&self) -> u16 {
        self.0.port
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.0.folder.path().join("data").join(name)
    }

    async fn launch(&mut self) {
        let mut command = self.0.command("postgres");
        command.args(["-F", "-k", "", "-h", &host().to_string(), "-p", &self.port().to_string()]);
        self.0.launch(command).await;
    }
}

impl Program {
    /// With no setting changed but where it listens and whom it lets in.
    pub(super) async fn pgbouncer(postgres: u16) -> Self {
        let mut program = Self::new();
        program.write("users", &format!("\"allot\" \"{PASSWORD}\"\n"));
        program.configure_pgbouncer(postgres);
        let mut command = program.command("/usr/sbin/pgbouncer");
        command.arg("pgbouncer.ini");
        program.launch(command).await;
        program
    }

    pub(super) fn point_at(&self, postgres: u16) {
        self.configure_pgbouncer(postgres);
        signal("HUP", self.id());
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    fn configure_pgbouncer(&self, postgres: u16) {
        let (host, port) = (host(), self.port);
        let settings = format!(
            "[databases]\npostgres = host={host} port={postgres}\n\
            [pgbouncer]\nlisten_addr = {host}\nlisten_port = {port}\nunix_socket_dir =\n\
            auth_type = scram-sha-256\nauth_file = users\n"
        );
        self.write("pgbouncer.ini", &settings);
    }

    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        chown(folder.path(), Some(owner()), None).unwrap();
        Self { folder, port: free_port(), process: None }
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(path, Some(owner()), None).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command =
            Command::new(Path::new(&variable("ALLOT_TEST_POSTGRES_BIN")).join(program));
        let log = File::options().create(true).append(true).open(self.folder.path().join("log"));
        command.current_dir(&self.folder).env("PGDATA", "data").uid(owner()).stderr(log.unwrap());
        command
    }

    async fn launch(&mut self, mut command: Command) {
        self.process = Some(command.spawn().unwrap());
        self.connect().await;
    }

    async fn connect(&self) -> PgConnection {
        let options: PgConnectOptions = url(&[self.port]).parse().unwrap();
        let options = options.extra_float_digits(None);
        eventually(async || options.connect().await.ok()).await
    }

    fn id(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    fn stop(&mut self, by: &str) {
        if let Some(mut process) = self.process.take() {
            signal(by, process.id());
            process.wait().unwrap();
        }
    }
}

/// Unlike a kill, this also ends the children.
impl Drop for Postgres {
    fn drop(&mut self) {
        self.0.stop("QUIT");
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // In a shell's background job, PgBouncer would inherit that it ignores QUIT.
        self.stop("KILL");
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.iter().for_each(|id| signal("CONT", *id));
    }
}

/// Neither program runs as root, so they run as the owner of `.ci/postgres`'s own server.
fn owner() -> u32 {
    fs::metadata(variable("ALLOT_TEST_POSTGRES_FOLDER")).unwrap().uid()
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this by .ci/postgres"))
}

fn signal(name: &str, process: u32) {
    run(Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]));
}

fn run(command: &mut Command) {
    assert!(command.output().unwrap().status.success(), "{command:?} failed");
}

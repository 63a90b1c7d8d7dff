//! The folder in which allot keeps its state, and how a client finds its server.

mod search;

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use allot_model::{TASK_SERVER, TASK_TOKEN, printable};
use allot_tls::Endpoint;
use miette::{Context, Diagnostic, IntoDiagnostic, Result};

use crate::login::{Answer, DEFAULT_SOCKET, log_in, named_socket};

const ADDRESS_FILE: &str = "address";
const TOKEN_FILE: &str = "token";
pub const STORE_FILE: &str = "allot.db";

/// The home of the package's `allot-server.service`. Only root and that service can enter it.
pub const OF_SERVICE: &str = "/var/lib/allot-server";
/// Where, in a user's own folder, `allot init` leaves that user a way to the service.
pub const GRANT: &str = ".local/share/allot/service";

/// The folder in which this process first found a server. It is kept so that a command that waits
/// for that server to return does not go over to another cluster's.
static CHOSEN: OnceLock<PathBuf> = OnceLock::new();

/// Where a server is, and the token to show it.
#[derive(Clone)]
pub struct Contact {
    pub server: String,
    pub token: String,
}

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum NoContact {
    #[error("no server is running: start one with `allot up`")]
    #[diagnostic(help("to reach one elsewhere, set ALLOT_SERVER and ALLOT_TOKEN"))]
    NoServer,
    #[error("this machine's allot-server service is not running")]
    #[diagnostic(help("start it with `systemctl start allot-server`, or another with `allot up`"))]
    ServiceStopped,
    #[error("you have no token for this machine's allot-server service")]
    #[diagnostic(help(
        "use sudo; or set ALLOT_SERVER=localhost, and ALLOT_TOKEN to what an admin's \
         `sudo allot token create --user NAME` prints; or have an admin start it with --login-socket; \
         or start your own with `allot up`"
    ))]
    ServicePrivate,
    #[error("there is no token for {}: set ALLOT_TOKEN", printable(.0))]
    #[diagnostic(help("an admin makes one with `allot token create`, and --user NAME or --agent"))]
    NoToken(String),
    #[error("cannot log in through {0:?}: {cause}", cause = printable(.1))]
    LoginAway(PathBuf, String),
    #[error("cannot log in: {}", printable(.0))]
    LoginRefused(String),
    #[error(transparent)]
    BadAddress(#[from] allot_tls::Error),
    #[error("this user has no home folder: set ALLOT_HOME")]
    NoHome,
    #[error("cannot read {0:?}: {1}")]
    #[diagnostic(help("if another user runs that server, set ALLOT_SERVER and ALLOT_TOKEN"))]
    Unreadable(PathBuf, io::Error),
}

/// `ALLOT_HOME`, or else `allot` in the XDG data folder.
pub fn path() -> Result<PathBuf, NoContact> {
    named().or_else(|| Some(dirs::data_dir()?.join("allot"))).ok_or(NoContact::NoHome)
}

/// The folder that `ALLOT_HOME` names, if it names one.
fn named() -> Option<PathBuf> {
    std::env::var_os("ALLOT_HOME").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The folder with the address of this machine's server. `ALLOT_HOME` rules out the service's.
fn with_server() -> Result<PathBuf, NoContact> {
    if let Some(folder) = named().or_else(|| CHOSEN.get().cloned()) {
        return Ok(folder);
    }
    let grant = dirs::home_dir().map(|folder| folder.join(GRANT));
    let found = search::server(&path()?, OF_SERVICE.as_ref(), grant.as_deref())?;
    Ok(CHOSEN.get_or_init(|| found).clone())
}

/// The folder with the store of this machine's server, which need not be running.
pub fn with_store() -> Result<PathBuf, NoContact> {
    match named() {
        Some(folder) => Ok(folder),
        None => Ok(search::store(&path()?, OF_SERVICE.as_ref())),
    }
}

/// Makes the home folder, private to its owner, if it is missing.
pub fn create() -> Result<PathBuf> {
    let home = std::path::absolute(path()?).into_diagnostic()?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&home);
    created.into_diagnostic().with_context(|| format!("cannot create {home:?}; set ALLOT_HOME"))?;
    Ok(home)
}

/// The admin token that the last server of this home left.
pub fn admin_token() -> Result<Option<String>, NoContact> {
    read(&path()?, TOKEN_FILE)
}

impl Contact {
    /// Each server in `ALLOT_SERVER`, or else the home's. With no way to those, a task uses its own
    /// cluster's, and anybody else those that a login socket tells of.
    pub fn all() -> Result<Vec<Self>, NoContact> {
        let missing = match Self::of_user() {
            Err(missing) if !matches!(missing, NoContact::BadAddress(_)) => missing,
            found => return found,
        };
        let mut contacts = match Self::of_task()? {
            Some(own) => own,
            None => Self::of_login(missing)?,
        };
        if let Some(token) = variable("ALLOT_TOKEN") {
            contacts.iter_mut().for_each(|contact| contact.token.clone_from(&token));
        }
        Ok(contacts)
    }

    /// Fails with what is `missing` if there is no socket for the cluster that is meant.
    fn of_login(missing: NoContact) -> Result<Vec<Self>, NoContact> {
        let has_home = named().is_some() || CHOSEN.get().is_some();
        let usual = Some(PathBuf::from(DEFAULT_SOCKET)).filter(|path| !has_home && path.exists());
        let Some(socket) = named_socket().or(usual) else { return Err(missing) };
        let contacts: Vec<_> = match log_in(&socket) {
            Answer::Admitted { servers, token } => servers
                .iter()
                .map(|server| Self::new(server, token.clone()))
                .collect::<Result<_, _>>()?,
            Answer::Refused(cause) => return Err(NoContact::LoginRefused(cause)),
            Answer::Away(cause) => return Err(NoContact::LoginAway(socket, cause)),
        };
        let is_at = |own: &Self, asked: &str| {
            Self::new(asked, own.token.clone()).is_ok_and(|it| it.server == own.server)
        };
        match &missing {
            NoContact::NoToken(asked) if !contacts.iter().any(|own| is_at(own, asked)) => {
                Err(missing)
            }
            _ => Ok(contacts),
        }
    }

    /// `None` outside a task.
    pub fn of_task() -> Result<Option<Vec<Self>>, NoContact> {
        let Some((servers, token)) = variable(TASK_SERVER).zip(variable(TASK_TOKEN)) else {
            return Ok(None);
        };
        servers
            .split(',')
            .map(|server| Self::new(server, token.clone()))
            .collect::<Result<_, _>>()
            .map(Some)
    }

    pub fn of_user() -> Result<Vec<Self>, NoContact> {
        match variable("ALLOT_SERVER") {
            Some(servers) => servers.split(',').map(|server| Self::of(server.trim())).collect(),
            None => Ok(vec![Self::find()?]),
        }
    }

    /// The server that left its address in the home folder, or else the package's.
    pub fn find() -> Result<Self, NoContact> {
        Self::of(&read(&with_server()?, ADDRESS_FILE)?.ok_or(NoContact::NoServer)?)
    }

    /// With `ALLOT_TOKEN`. The home's admin token goes only to the home's own server.
    pub fn of(server: &str) -> Result<Self, NoContact> {
        let token = match variable("ALLOT_TOKEN") {
            None => token_left_for(server)?,
            token => token,
        };
        let token = token.ok_or_else(|| NoContact::NoToken(server.to_owned()))?;
        Self::new(server, token)
    }

    pub fn new(server: &str, token: String) -> Result<Self, NoContact> {
        Ok(Self { server: Endpoint::new(server, &token)?.url, token })
    }

    /// The package's server with its admin token, whatever the environment names.
    pub fn of_service() -> Result<Self, NoContact> {
        let read = |name| read(OF_SERVICE.as_ref(), name)?.ok_or(NoContact::ServiceStopped);
        Ok(Self { server: read(ADDRESS_FILE)?, token: read(TOKEN_FILE)? })
    }

    /// Leaves it in `home` for clients to find. Whoever sees the address also sees the token.
    pub fn publish(&self, home: &Path) -> Result<()> {
        write(home, TOKEN_FILE, &self.token)
            .and_then(|()| write(home, ADDRESS_FILE, &self.server))
            .into_diagnostic()
            .with_context(|| format!("cannot write to {home:?}"))
    }

    /// Takes the address back, so that no client sends the token to the port's next owner.
    pub fn withdraw(&self, home: &Path) -> Result<()> {
        if read(home, ADDRESS_FILE)?.as_ref() == Some(&self.server) {
            fs::remove_file(home.join(ADDRESS_FILE)).into_diagnostic()?;
        }
        Ok(())
    }
}

fn token_left_for(server: &str) -> Result<Option<String>, NoContact> {
    let folder = match with_server() {
        Err(NoContact::NoServer | NoContact::ServiceStopped | NoContact::ServicePrivate) => {
            return Ok(None);
        }
        found => found?,
    };
    match read(&folder, ADDRESS_FILE)? {
        Some(own) if host_and_port(&own) == host_and_port(server) => read(&folder, TOKEN_FILE),
        _ => Ok(None),
    }
}

fn host_and_port(address: &str) -> &str {
    address.split_once("://").map_or(address, |(_, rest)| rest).trim_end_matches('/')
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn read(home: &Path, name: &str) -> Result<Option<String>, NoContact> {
    let path = home.join(name);
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(NoContact::Unreadable(path, error)),
    }
}

/// The file appears whole, and only its owner can read it.
pub fn write(home: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(home)?;
    writeln!(file, "{text}")?;
    file.persist(home.join(name))?;
    Ok(())
}

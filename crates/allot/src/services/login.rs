//! `allot login-socket`: lets the users of this machine in, by their Unix names.
//!
//! Whoever connects is told, in one line of JSON, where the server is and a token for their own
//! name. The kernel says who they are, so they send nothing.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_client::home::Contact;
use allot_client::login::{Answer, DEFAULT_SOCKET};
use allot_client::{Client, Failure};
use allot_model::api::{Login, NewLogin};
use futures_util::{StreamExt, stream};
use miette::{Context, IntoDiagnostic, Result, bail};
use nix::unistd::{Group, Uid, User, getgrouplist};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::terminal::print;
use crate::terminal::signals::Signals;

/// Others wait in the socket's backlog.
const CALLERS_AT_ONCE: usize = 64;
const ANSWER_TIME: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where to listen; clients find another place through ALLOT_SOCKET
    #[arg(default_value = DEFAULT_SOCKET)]
    path: PathBuf,
}

/// Dropping it removes the socket's file.
pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

pub(crate) async fn run(Arguments { path }: Arguments) -> Result<()> {
    let (signals, contacts) = (Signals::listen()?, Contact::of_user()?);
    // A wrong token is better found now than by the first user. A server that is away may return.
    let trial = NewLogin { user: "nobody".into(), groups: Vec::new() };
    match Client::of_any(contacts.clone()).post::<Login>("/logins", &trial).await {
        Err(failure) if !failure.may_pass() => return Err(failure.into()),
        _ => {}
    }
    let socket = Socket::bind(&path)?;
    print::note(format_args!("the users of this machine get in through {}", path.display()));
    tokio::select! {
        never = socket.serve(contacts) => match never {},
        () = signals.first() => Ok(()),
    }
}

impl Socket {
    pub(crate) fn bind(path: &Path) -> Result<Self> {
        if std::os::unix::net::UnixStream::connect(path).is_ok() {
            bail!("another program listens on {path:?}");
        }
        let bind = || {
            if let Some(folder) = path.parent().filter(|folder| *folder != "" && !folder.exists()) {
                fs::create_dir_all(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            }
            if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
                fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o666)).map(|()| listener)
        };
        let listener =
            bind().into_diagnostic().with_context(|| format!("cannot listen on {path:?}"))?;
        Ok(Self { listener, path: path.to_owned() })
    }

    /// The `contacts` have a token that may vouch for users.
    pub(crate) async fn serve(&self, contacts: Vec<Contact>) -> Infallible {
        let client = Client::of_any(contacts.clone());
        let callers = stream::repeat(()).then(|()| self.listener.accept());
        let answer = async |accepted: std::io::Result<(UnixStream, _)>| match accepted {
            Ok((caller, _)) => _ = timeout(ANSWER_TIME, answer(caller, &client, &contacts)).await,
            Err(_) => sleep(ACCEPT_PAUSE).await,
        };
        callers.for_each_concurrent(CALLERS_AT_ONCE, answer).await;
        std::future::pending().await
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A caller that has gone needs no answer, so the result goes unread.
async fn answer(
    mut caller: UnixStream,
    client: &Client,
    contacts: &[Contact],
) -> std::io::Result<()> {
    let id = Uid::from_raw(caller.peer_cred()?.uid());
    let answer = match tokio::task::spawn_blocking(move || look_up(id)).await? {
        Err(cause) => Answer::Refused(cause),
        Ok(request) => match client.post::<Login>("/logins", &request).await {
            Ok(Login { token, .. }) => Answer::Admitted {
                servers: contacts.iter().map(|contact| contact.server.clone()).collect(),
                token: allot_tls::pinned_as(&token, contacts.first().map_or("", |own| &own.token)),
            },
            Err(failure @ Failure::Refused(_)) if !failure.may_pass() => {
                Answer::Refused(format!("the server refuses this machine: {failure}"))
            }
            Err(failure) => Answer::Away(failure.to_string()),
        },
    };
    caller.write_all(&serde_json::to_vec(&answer)?).await
}

/// The groups are the directory's, and not those that the caller's session began with.
fn look_up(id: Uid) -> Result<NewLogin, String> {
    let unreadable = |error| format!("this machine cannot look up user {id}: {error}");
    let user =
        User::from_uid(id).map_err(unreadable)?.ok_or(format!("user {id} has no name here"))?;
    let name = CString::new(user.name.clone()).map_err(|error| error.to_string())?;
    let mut ids = getgrouplist(&name, user.gid).map_err(unreadable)?;
    ids.sort_by_key(|group| *group != user.gid);
    let groups = ids.into_iter().filter_map(|id| Some(Group::from_gid(id).ok()??.name.into()));
    Ok(NewLogin { user: user.name.into(), groups: groups.collect() })
}

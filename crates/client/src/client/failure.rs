//! Why a request failed, and what to do about it.

use std::error::Error;
use std::fmt::Display;

use allot_model::api::{self, ErrorCode};
use allot_model::printable;
use allot_tls::Proxy;
use miette::Diagnostic;
use reqwest::StatusCode;

use crate::home::NoContact;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    NoContact(#[from] NoContact),
    /// The request was never sent.
    #[error(
        "cannot reach a server at {}{}: {}",
        printable(server),
        through(proxy),
        printable(cause)
    )]
    Unreachable { server: String, proxy: Option<String>, cause: String },
    /// The server may or may not have acted.
    #[error("the connection to the server broke: {}", printable(.0))]
    CutOff(String),
    #[error("{}", printable(.0))]
    Refused(api::Error),
    /// An answer in another program's words, such as a proxy's.
    #[error("{} answered {status}", printable(server))]
    Foreign { server: String, status: StatusCode },
    #[error("cannot read the server's answer: {}", printable(.0))]
    Unreadable(serde_json::Error),
}

impl Failure {
    pub(super) fn of_request(server: &str, proxy: Option<&Proxy>, error: &reqwest::Error) -> Self {
        if error.is_connect() || error.is_builder() {
            let proxy = proxy.map(Proxy::to_string);
            Self::Unreachable { server: server.to_owned(), proxy, cause: root_cause(error) }
        } else {
            Self::cut_off(error)
        }
    }

    pub(super) fn cut_off(error: &reqwest::Error) -> Self {
        Self::CutOff(root_cause(error))
    }

    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Refused(error) if matches!(error.code, ErrorCode::Forbidden | ErrorCode::Unauthenticated))
    }

    /// Whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::NoContact(NoContact::NoServer | NoContact::LoginAway(..)) => true,
            Self::Unreachable { .. } | Self::CutOff(_) => true,
            Self::Refused(error) => error.code == ErrorCode::Unavailable,
            Self::Foreign { status, .. } => status.is_server_error(),
            Self::NoContact(_) | Self::Unreadable(_) => false,
        }
    }
}

impl Diagnostic for Failure {
    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(match self {
            Self::NoContact(missing) => return missing.help(),
            Self::Unreachable { cause, .. } if cause.contains("certificate") => {
                "set ALLOT_TOKEN to a whole token of this server, with the part after its dot; \
                 or name the authority of the server's own certificate in SSL_CERT_FILE"
            }
            Self::Unreachable { cause, .. } if cause.contains("corrupt message") => {
                "that server does not use TLS; write http:// in ALLOT_SERVER"
            }
            Self::Unreachable { proxy: Some(_), cause, .. } if cause.contains("authorization") => {
                "write the proxy's address as http://USER:PASSWORD@host:3128"
            }
            Self::Unreachable { proxy: Some(_), .. } => {
                "the proxy must allow CONNECT to the server's port; \
                 to go around it, list the server in NO_PROXY"
            }
            Self::Unreachable { server, .. } => match allot_tls::unfollowed_proxy(server) {
                Some(advice) => return Some(Box::new(advice)),
                None => "start one with `allot up`, or name another in ALLOT_SERVER",
            },
            Self::Refused(error) if error.code == ErrorCode::Unauthenticated => {
                // Under Kubernetes, the server has said where tokens come from.
                if error.message.contains("kubectl") {
                    return None;
                }
                "set ALLOT_TOKEN to a token from an admin's `allot token create --user NAME`"
            }
            Self::Foreign { status: StatusCode::PAYLOAD_TOO_LARGE, .. } => {
                "a proxy in front of the server limits requests; \
                 in nginx, set `client_max_body_size 16m`"
            }
            Self::Foreign {
                status: StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT, ..
            } => "a proxy answers there, and cannot reach the server behind it",
            Self::Foreign { .. } | Self::Unreadable(_) => {
                "check that ALLOT_SERVER names an allot server of this version"
            }
            Self::CutOff(_) | Self::Refused(_) => return None,
        }))
    }
}

fn through(proxy: &Option<String>) -> String {
    proxy.as_ref().map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default()
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}

//! Signs browsers in without giving them a token.
//!
//! A token buys a code, which fits in a link and works once. The code buys a session: the token
//! and an expiry, sealed with the server's key. So sessions need no table, outlast a restart and
//! end with their token. The page sends its session as a header and no cookie is ever set, which
//! leaves another site nothing to ride on.
//!
//! Only the sessions that were ended early are remembered, and only in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allot_model::api::{Error, ErrorCode, Identity, Session, SignIn};
use allot_model::{Name, Span, Time};
use axum::extract::State;
use axum::response::NoContent;
use axum::{Extension, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::access::{Actor, Bearer};
use crate::request::Body;
use crate::{Context, Failure, Person, View, now};

mod ended;

use ended::Ended;

const PREFIX: &str = "allot-session_";
const CODE_LIFE: Span = Span::from_seconds(5 * 60);
const SESSION_LIFE: Span = Span::from_seconds(7 * 24 * 3600);
const MAX_CODES_PER_USER: usize = 32;

/// The key that seals sessions. The default is a random one.
#[derive(Clone, Copy)]
pub struct SessionKey(pub [u8; 32]);

pub(crate) struct Sessions {
    key: LessSafeKey,
    codes: Mutex<HashMap<String, Code>>,
    ended: Mutex<Ended>,
}

/// What a session holds.
struct Contents {
    /// No other session has the same.
    nonce: [u8; NONCE_LEN],
    expires: Time,
    token: String,
    /// Whose limit of ended sessions it counts toward: its token's, or else its user's.
    owner: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignOut {
    /// The session's `token`.
    token: String,
}

struct Code {
    user: Name,
    token: String,
    expires: Time,
}

pub(crate) async fn get_identity<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    Actor(Person { user, groups, is_admin, sight, .. }): Actor,
) -> Result<Json<Identity>, Failure> {
    let (read_only, version) = (context.read_only, env!("CARGO_PKG_VERSION").to_owned());
    let (namespaces, records_begin) = (sight.namespaces(), backend.records_begin().await?);
    Ok(Json(Identity {
        user,
        groups,
        admin: is_admin,
        read_only,
        version,
        namespaces,
        records_begin,
    }))
}

pub(crate) async fn create_code(
    Extension(context): Extension<Arc<Context>>,
    person: Person,
    Bearer(token): Bearer,
) -> Result<Json<SignIn>, Failure> {
    // A tenant of Kubernetes can make any number of tokens, so there a session's owner is its user.
    // The name follows a line break, which no token holds, since tokens come in headers.
    let token = if context.read_only { format!("{token}\n{}", person.user) } else { token };
    Ok(Json(SignIn { code: context.sessions.issue(person.user, token, now()) }))
}

pub(crate) async fn create_session(
    Extension(context): Extension<Arc<Context>>,
    Body(SignIn { code }): Body<SignIn>,
) -> Result<Json<Session>, Failure> {
    Ok(Json(context.sessions.redeem(&code, now())?))
}

pub(crate) async fn end_session(
    Extension(context): Extension<Arc<Context>>,
    Body(SignOut { token }): Body<SignOut>,
) -> Result<NoContent, Failure> {
    context.sessions.end(&token, now());
    Ok(NoContent)
}

pub(crate) fn is_session(token: &str) -> bool {
    token.starts_with(PREFIX)
}

impl Sessions {
    pub(crate) fn new(key: &SessionKey) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &key.0).expect("the key has 32 bytes");
        Self { key: LessSafeKey::new(key), codes: Mutex::default(), ended: Mutex::default() }
    }

    /// The token that a session stands for.
    pub(crate) fn token(&self, session: &str, now: Time) -> Result<String, Error> {
        let live = self.live(session, now).ok_or_else(|| refuse("this session has ended"))?;
        Ok(live.token)
    }

    fn end(&self, session: &str, now: Time) {
        if let Some(live) = self.live(session, now) {
            self.ended().add(&live, now);
        }
    }

    fn live(&self, session: &str, now: Time) -> Option<Contents> {
        self.unseal(session).filter(|it| now < it.expires && !self.ended().has(it))
    }

    fn ended(&self) -> MutexGuard<'_, Ended> {
        self.ended.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Past a user's limit, their oldest code makes way.
    fn issue(&self, user: Name, token: String, now: Time) -> String {
        let mut codes = self.codes(now);
        let own = || codes.iter().filter(|(_, code)| code.user == user);
        if own().count() >= MAX_CODES_PER_USER
            && let Some(oldest) =
                own().min_by_key(|(_, code)| code.expires).map(|own| own.0.clone())
        {
            codes.remove(&oldest);
        }
        let code = BASE64_URL_SAFE_NO_PAD.encode(random::<18>());
        codes.insert(code.clone(), Code { user, token, expires: now + CODE_LIFE });
        code
    }

    fn redeem(&self, code: &str, now: Time) -> Result<Session, Error> {
        let code = self.codes(now).remove(code);
        let code = code.ok_or_else(|| refuse("this link has been used, or has expired"))?;
        let expires = now + SESSION_LIFE;
        Ok(Session { token: self.seal(expires, &code.token), expires })
    }

    /// Those that have not expired.
    fn codes(&self, now: Time) -> MutexGuard<'_, HashMap<String, Code>> {
        let mut codes = self.codes.lock().unwrap_or_else(PoisonError::into_inner);
        codes.retain(|_, code| now < code.expires);
        codes
    }

    fn seal(&self, expires: Time, token: &str) -> String {
        let nonce = random::<NONCE_LEN>();
        let mut bytes = [&expires.milliseconds().to_be_bytes(), token.as_bytes()].concat();
        let unique = Nonce::assume_unique_for_key(nonce);
        let sealed = self.key.seal_in_place_append_tag(unique, Aad::empty(), &mut bytes);
        sealed.expect("a header is far shorter than the cipher's limit");
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()))
    }

    fn unseal(&self, session: &str) -> Option<Contents> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(session.strip_prefix(PREFIX)?).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let plain =
            self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed);
        let (expires, token) = plain.ok()?.split_first_chunk()?;
        let expires = Time::from_milliseconds(u64::from_be_bytes(*expires));
        let text = str::from_utf8(token).ok()?;
        let (token, owner) = text.split_once('\n').unwrap_or((text, text));
        Some(Contents { nonce: *nonce, expires, token: token.to_owned(), owner: owner.to_owned() })
    }
}

impl Default for SessionKey {
    fn default() -> Self {
        Self(random())
    }
}

fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

fn refuse(message: &str) -> Error {
    Error::new(ErrorCode::Unauthenticated, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time::ZERO;

    #[test]
    fn a_code_works_once_and_soon() {
        let sessions = Sessions::new(&SessionKey::default());
        let issue = || sessions.issue("ada".into(), "secret".to_owned(), START);
        let (prompt, late) = (issue(), issue());
        assert!(sessions.redeem(&prompt, START).is_ok());
        assert!(sessions.redeem(&prompt, START).is_err());
        assert!(sessions.redeem(&late, START + CODE_LIFE).is_err());
    }

    #[test]
    fn a_session_opens_only_with_its_key_and_until_it_expires() {
        let key = SessionKey::default();
        let sessions = Sessions::new(&key);
        let code = sessions.issue("ada".into(), "secret".to_owned(), START);
        let Session { token, expires } = sessions.redeem(&code, START).unwrap();
        assert_eq!(Sessions::new(&key).token(&token, START).unwrap(), "secret");
        assert!(sessions.token(&token, expires).is_err());
        assert!(Sessions::new(&SessionKey::default()).token(&token, START).is_err());
        assert!((0..token.len()).all(|end| sessions.token(&token[..end], START).is_err()));
    }

    #[test]
    fn ending_a_session_leaves_the_others_of_its_token_until_too_many_have_ended() {
        let sessions = Sessions::new(&SessionKey::default());
        let begin = |token: &str, second| {
            sessions.seal(START + SESSION_LIFE + Span::from_seconds(second), token)
        };
        let (oldest, foreign, newest) = (begin("ada", 0), begin("bob", 0), begin("ada", 9999));
        let many = Vec::from_iter((0..=ended::MAX_PER_OWNER as u64).map(|at| begin("ada", at)));
        let is_live = |session: &String| sessions.token(session, START).is_ok();

        sessions.end(&many[0], START);
        assert!(!is_live(&many[0]) && is_live(&oldest));
        many.iter().for_each(|session| sessions.end(session, START));
        assert!(!many.iter().any(is_live) && !is_live(&oldest));
        assert!(is_live(&foreign) && is_live(&newest));
    }

    #[test]
    fn sessions_that_name_their_user_share_one_limit_whatever_their_tokens() {
        let sessions = Sessions::new(&SessionKey::default());
        let begin = |number| sessions.seal(START + SESSION_LIFE, &format!("token{number}\nada"));
        let first = begin(0);
        assert_eq!(sessions.token(&first, START).unwrap(), "token0");
        (0..=ended::MAX_PER_OWNER).for_each(|number| sessions.end(&begin(number + 1), START));
        assert!(sessions.token(&first, START).is_err());
    }

    #[test]
    fn one_users_many_codes_push_out_only_their_own() {
        let sessions = Sessions::new(&SessionKey::default());
        let issue = |user: &str| sessions.issue(user.into(), String::new(), START);
        let other = issue("bob");
        (0..2 * MAX_CODES_PER_USER).for_each(|_| drop(issue("ada")));
        assert_eq!(sessions.codes(START).len(), MAX_CODES_PER_USER + 1);
        assert!(sessions.redeem(&other, START).is_ok());
    }
}

//! The tokens that login sockets hand out. None is stored: each says whom it is for and is signed.

use allot_api::SessionKey;
use allot_model::{Name, Span, Time};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use crate::signer::Signer;

pub(crate) const PREFIX: &str = "allot-login_";
/// How long a token is valid. Each command fetches a new one, so this only bounds how long a token
/// that somebody has saved outlives their Unix account.
pub(crate) const LIFE: Span = Span::from_seconds(24 * 3600);

pub(crate) struct Logins(Signer);

#[derive(Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) user: Name,
    pub(crate) groups: Vec<Name>,
    /// The id of the token that vouched for them.
    pub(crate) voucher: u64,
    pub(crate) expires: Time,
}

impl Logins {
    pub(crate) fn new(key: &SessionKey) -> Self {
        Self(Signer::new(key, PREFIX))
    }

    pub(crate) fn issue(&self, claim: &Claim) -> String {
        let json = serde_json::to_vec(claim).expect("it holds only text and numbers");
        self.0.sign(&BASE64_URL_SAFE_NO_PAD.encode(json))
    }

    /// `None` if it is forged.
    pub(crate) fn read(&self, token: &str) -> Option<Claim> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(self.0.verify(token)?).ok()?).ok()
    }
}

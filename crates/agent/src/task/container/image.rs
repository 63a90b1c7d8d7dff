//! Gets a task's image onto the node.

use std::time::{Duration, Instant, SystemTime};

use allot_model::Span;
use tokio::time::sleep;

use crate::cri::credentials::Credentials;
use crate::cri::images::{Claim, Image, Setback, Shelf, Turn};
use crate::cri::reference::Reference;
use crate::cri::{Failure, Runtime, Sandbox};
use crate::task::Fault;
use crate::task::output::Output;
use crate::waiting::Pauses;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// It is safe to cancel. The image stays on the node for as long as the claim is held.
pub(super) async fn fetch(
    runtime: &Runtime,
    sandbox: &Sandbox,
    name: &str,
    output: &mut Output,
) -> Result<(Image, Option<Claim>), Fault> {
    let (shelf, reference) = (Shelf::beside(&sandbox.logs), Reference::of(name));
    let fetch = Fetch { runtime, sandbox, shelf, name, reference, began: SystemTime::now() };
    loop {
        let image = match fetch.look().await? {
            Some(image) if !fetch.is_stale(&image)? => image,
            _ => fetch.in_turn(output).await?,
        };
        let claim = fetch.shelf.claim(&image).await?;
        // It may have been removed just before the claim.
        if claim.is_none() || fetch.look().await?.is_some_and(|now| now.id() == image.id()) {
            return Ok((image, claim));
        }
    }
}

struct Fetch<'a> {
    runtime: &'a Runtime,
    sandbox: &'a Sandbox,
    shelf: Shelf,
    name: &'a str,
    reference: Reference<'a>,
    began: SystemTime,
}

impl Fetch<'_> {
    async fn look(&self) -> Result<Option<Image>, Fault> {
        self.runtime.image(self.name).await.map_err(|failure| self.blame(failure))
    }

    /// An operator's own image is never stale: a registry may have a stranger's by that name.
    fn is_stale(&self, image: &Image) -> Result<bool, Fault> {
        let Some(refresh) = self.sandbox.options.image_refresh else { return Ok(false) };
        if !self.reference.can_move() || !self.shelf.has(image) {
            return Ok(false);
        }
        let turn = self.shelf.turn(&self.reference)?;
        Ok(!turn.was_asked_within(refresh) && !turn.was_asked_since(self.began))
    }

    async fn in_turn(&self, output: &mut Output) -> Result<Image, Fault> {
        let turn = self.wait_for_turn(output).await?;
        let image = match self.look().await? {
            Some(image) if !self.is_stale(&image)? => return Ok(image),
            Some(stale) => self.refresh(stale, output).await,
            None => match turn.setback_since(self.began) {
                Some(Setback::Defeat(message)) => return Err(Fault::Job(message)),
                _ => self.pull_patiently(&turn, output).await,
            },
        };
        match &image {
            Ok(_) => turn.note_asked()?,
            Err(Fault::Job(message)) => turn.note_setback(Setback::Defeat(message.clone()))?,
            Err(_) => {}
        }
        image
    }

    async fn wait_for_turn(&self, output: &mut Output) -> Result<Turn, Fault> {
        let turn = self.shelf.turn(&self.reference)?;
        let (mut pauses, mut heard) = (Pauses::polling(), None);
        while !turn.try_take()? {
            if let Some(Setback::Delay(message)) = turn.setback_since(self.began - LONGEST_PAUSE)
                && heard.as_ref() != Some(&message)
            {
                output.remark(heard.insert(message));
            }
            pauses.wait().await;
        }
        Ok(turn)
    }

    /// A registry that is away holds up no task that has an image to run.
    async fn refresh(&self, stale: Image, output: &mut Output) -> Result<Image, Fault> {
        match self.pull().await {
            Err(Fault::Job(message)) => {
                output.remark(&format!("the node's copy is used: {message}"));
                Ok(stale)
            }
            pulled => pulled,
        }
    }

    async fn pull_patiently(&self, turn: &Turn, output: &mut Output) -> Result<Image, Fault> {
        let (mut pauses, mut first_failure) = (Pauses::scattered(FIRST_PAUSE, LONGEST_PAUSE), None);
        loop {
            let message = match self.pull().await {
                Err(Fault::Job(message)) if may_pass(&message) => message,
                pulled => return pulled,
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            let left = self.sandbox.options.pull_patience.saturating_sub(waited);
            if left.is_zero() {
                return Err(Fault::Job(message));
            }
            let pause = pauses.next().min(left);
            let shown = Span::from_seconds(pause.as_secs_f64().ceil() as u64);
            let message = format!("trying again in {shown}: {message}");
            output.remark(&message);
            turn.note_setback(Setback::Delay(message))?;
            sleep(pause).await;
        }
    }

    async fn pull(&self) -> Result<Image, Fault> {
        let auth = match &self.sandbox.options.registry_auth {
            Some(path) => Credentials::read(path)?.for_image(&self.reference)?,
            None => None,
        };
        let before = self.runtime.images().await?;
        let pulled = self.runtime.pull_image(self.name, auth, self.sandbox).await;
        pulled.map_err(|failure| self.blame(failure))?;
        let gone = || anyhow::anyhow!("the runtime pulled {} and does not have it", self.name);
        let image = self.look().await?.ok_or_else(gone)?;
        self.shelf.add(&image, &before)?;
        Ok(image)
    }

    fn blame(&self, failure: Failure) -> Fault {
        if failure.is_unanswered() || failure.message().contains("no space left on device") {
            failure.into()
        } else {
            Fault::Job(format!("cannot pull the image {}: {}", self.name, failure.message()))
        }
    }
}

/// Whether the registry is busy or briefly out of order. The interface has no codes for that, so it
/// is known by an HTTP status or by Go's words in the message.
fn may_pass(message: &str) -> bool {
    let phrases = [
        "too many requests",
        "toomanyrequests:",
        "i/o timeout",
        "handshake timeout",
        "timeout awaiting",
        "timed out",
        "deadline exceeded",
        "connection reset",
        "unexpected eof",
    ];
    let message = message.to_lowercase();
    // The first words hold the image's name, which could be a number.
    let cause = message.split_once(": ").map_or(&*message, |(_, cause)| cause);
    let mut numbers = cause.split([' ', ',']).filter_map(|word| word.parse::<u16>().ok());
    phrases.iter().any(|phrase| cause.contains(phrase))
        || numbers.any(|status| matches!(status, 408 | 429 | 500..=599))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_only_for_errors_that_may_pass() {
        for (cause, expected) in [
            ("failed with status code [manifests 1]: 429 Too Many Requests", true),
            ("unexpected status from HEAD request to https://a/v2/b: 502 Bad Gateway", true),
            ("received unexpected HTTP status: 503 Service Unavailable", true),
            ("reading manifest 1 in a: toomanyrequests: You have reached your limit", true),
            ("dial tcp 192.0.2.1:443: i/o timeout", true),
            ("net/http: TLS handshake timeout", true),
            (
                "failed to resolve reference \"a:500/timeout:503\": a:500/timeout:503: not found",
                false,
            ),
            ("failed with status code [manifests 1]: 401 Unauthorized", false),
            ("dial tcp: lookup typo.example: no such host", false),
        ] {
            assert_eq!(may_pass(&format!("cannot pull the image a: {cause}")), expected, "{cause}");
        }
    }
}

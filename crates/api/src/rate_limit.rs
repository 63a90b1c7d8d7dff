//! Limits how often each user may ask for what costs the scheduler a search.
//!
//! A request that is a little early is held back, not refused. So a client that sends one at a time
//! never meets a refusal, even if it is too old to know what to do with one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use allot_model::Name;
use allot_model::api::{Error, ErrorCode};
use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tokio::time::{Instant, sleep};

use crate::{Context, Failure, Person};

pub(crate) const READS_PER_SECOND: u32 = 100;
/// How many may come at once after a quiet time.
pub(crate) const BURST: u32 = 1000;
const READ_TIME: Duration = Duration::from_millis(1000 / READS_PER_SECOND as u64);
/// Longer than the costliest request takes to pay for.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

/// For each user, when the reads so far will have been paid for at the steady rate.
#[derive(Default)]
pub(crate) struct Debts(Mutex<HashMap<Name, Instant>>);

/// A handler that takes this is described as limited in the OpenAPI document.
pub(crate) struct RateLimit(Arc<Context>);

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    ServeAfter(Duration),
    /// A refused request costs nothing.
    RetryAfter {
        seconds: u64,
    },
}

impl RateLimit {
    /// Returns when it is the turn of a request that counts as so many `reads`.
    pub(crate) async fn admit(&self, person: &Person, reads: u32) -> Result<(), Failure> {
        match self.0.debts.charge(&person.user, reads, Instant::now()) {
            Verdict::ServeAfter(Duration::ZERO) => {}
            Verdict::ServeAfter(hold) => sleep(hold).await,
            Verdict::RetryAfter { seconds } => {
                let message = format!(
                    "{} has asked for more than {READS_PER_SECOND} listings, explanations and dry \
                     runs a second; try again in {seconds} s",
                    person.user
                );
                return Err(Failure::retry_after(
                    seconds,
                    Error::new(ErrorCode::LimitReached, message),
                ));
            }
        }
        Ok(())
    }
}

impl Debts {
    fn charge(&self, user: &Name, reads: u32, now: Instant) -> Verdict {
        let mut debts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Only when the map would grow, so that forgetting costs little for each request.
        if debts.len() == debts.capacity() {
            debts.retain(|_, paid| *paid > now);
        }
        let paid = debts.entry(user.clone()).or_insert(now);
        let hold = paid.saturating_duration_since(now).saturating_sub(READ_TIME * (BURST - 1));
        if hold > LONGEST_HOLD {
            return Verdict::RetryAfter { seconds: (hold - LONGEST_HOLD).as_secs() + 1 };
        }
        *paid = now.max(*paid) + READ_TIME * reads;
        Verdict::ServeAfter(hold)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for RateLimit {
    type Rejection = <Extension<Arc<Context>> as FromRequestParts<S>>::Rejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        Extension::from_request_parts(parts, state).await.map(|Extension(context)| Self(context))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Verdict = Verdict::ServeAfter(Duration::ZERO);

    #[test]
    fn a_flood_is_served_then_held_then_refused_and_costs_others_nothing() {
        let (debts, now, ada) = (Debts::default(), Instant::now(), Name::from("ada"));
        for _ in 0..1000 {
            assert_eq!(debts.charge(&ada, 1, now), AT_ONCE);
        }
        for place in 1..=200 {
            let hold = Duration::from_millis(10 * place);
            assert_eq!(debts.charge(&ada, 1, now), Verdict::ServeAfter(hold));
        }
        for _ in 0..500 {
            assert_eq!(debts.charge(&ada, 1, now), Verdict::RetryAfter { seconds: 1 });
        }
        assert_eq!(debts.charge(&"bob".into(), 1, now), AT_ONCE);
        let retried = debts.charge(&ada, 1, now + Duration::from_secs(1));
        assert_eq!(retried, Verdict::ServeAfter(Duration::from_millis(1010)));
    }

    #[test]
    fn one_request_at_a_time_is_slowed_to_the_rate_and_never_refused() {
        let (debts, began, ada) = (Debts::default(), Instant::now(), Name::from("ada"));
        let mut now = began;
        for _ in 0..100 {
            let Verdict::ServeAfter(hold) = debts.charge(&ada, 100, now) else { panic!("refused") };
            now += hold;
        }
        assert_eq!(now - began, Duration::from_millis(89_010));
    }
}

//! Hours of use, as their rows grow old.

use allot_model::Time;
use allot_model::api::UsageFilter;
use allot_store::{Changes, Holding, Lease, MeasuredUse, Origin, Store, Stretch};

use crate::place::Place;

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// 2024-01-01 in UTC. The year is a leap year.
const START: u64 = 1_704_067_200_000;
/// 2027-01-15 at 09:07.
const NOW: u64 = START + 1110 * DAY + 9 * HOUR + 7 * MINUTE;

/// From, to and CPUs. It holds half as many GPUs.
type Attempt = (u64, u64, u64);

async fn record(lease: &Lease, queue: &str, attempts: &[Attempt]) {
    let mut changes = Changes::default();
    for &(from, to, cpus) in attempts {
        let (cpu, gpu) = (cpus * 1000, cpus * 500);
        let holding = Holding { queue: queue.into(), user: "ada".into(), cpu, gpu };
        changes.usage.begin(Time::from_milliseconds(from), holding.clone());
        if to < NOW {
            changes.usage.end(Time::from_milliseconds(to), holding);
        }
    }
    lease.commit(&changes).await.unwrap();
}

async fn compact(lease: &Lease, now: u64) {
    while lease.compact_usage(Time::from_milliseconds(now)).await.unwrap() {}
}

async fn hours(store: &Store, since: u64, until: u64) -> f64 {
    let [since, until] = [since, until].map(|time| Some(Time::from_milliseconds(time)));
    let filter = UsageFilter { since, until, ..UsageFilter::default() };
    let usage = store.usage(&filter, Time::from_milliseconds(NOW)).await.unwrap();
    assert!(usage.iter().all(|row| (row.cpu_hours - 2.0 * row.gpu_hours).abs() < 1e-6));
    usage.iter().map(|row| row.cpu_hours).sum()
}

async fn assert_exact(store: &Store, attempts: &[Attempt], edges: &[u64]) {
    for (index, &since) in edges.iter().enumerate() {
        for &until in &edges[index + 1..] {
            let held =
                |&(from, to, cpus): &Attempt| to.min(until).saturating_sub(from.max(since)) * cpus;
            let expected = attempts.iter().map(held).sum::<u64>() as f64 / HOUR as f64;
            let found = hours(store, since, until).await;
            assert!((found - expected).abs() < 1e-6, "{found} for {expected}, {since} to {until}");
        }
    }
}

#[tokio::test]
async fn old_rows_are_merged_and_every_total_is_kept() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    let starts = (START + 1234..NOW).step_by((7 * HOUR + 11 * MINUTE + 1) as usize);
    let attempt = |(from, index): (u64, u64)| {
        (from, from + (index * 7919 % 3000) * MINUTE + 17, index % 9 + 1)
    };
    let mut attempts: Vec<Attempt> = starts.zip(0..).map(attempt).collect();
    attempts.push((START + 5 * MINUTE, u64::MAX, 3));
    record(&lease, "a", &attempts).await;
    assert!(place.count("usage_steps").await > 7000);

    let months = [0, 31, 60, 335, 366].map(|day| START + day * DAY);
    let days = [367, 700, 1047].map(|day| START + day * DAY);
    let quarters = [1048 * 96 + 1, 1100 * 96 + 50].map(|quarter| START + quarter * 15 * MINUTE);
    let edges = [&months[..], &days, &quarters, &[NOW]].concat();
    // The first pass makes days, some of which the second must merge again.
    for now in [NOW - 400 * DAY, NOW] {
        compact(&lease, now).await;
        assert_exact(&store, &attempts, &edges).await;
    }
    let old_rows = format!("usage_steps WHERE quarter < {}", START + 1048 * DAY);
    assert_eq!(place.count(&old_rows).await, 12 + (1048 - 366));

    // An adoption adds steps to periods that have been merged, also at their very start.
    let late = [(START + 31 * DAY, u64::MAX, 2), (START + 700 * DAY - HOUR, u64::MAX, 4)];
    record(&lease, "a", &late).await;
    attempts.extend(late);
    assert_exact(&store, &attempts, &edges).await;
    compact(&lease, NOW).await;
    assert_exact(&store, &attempts, &edges).await;
    assert_eq!(place.count(&old_rows).await, 12 + (1048 - 366));
}

#[tokio::test]
async fn the_use_of_a_merged_day_is_spread_evenly_over_it() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    let day = START + 800 * DAY;
    record(&lease, "a", &[(day - DAY, day + 6 * HOUR, 8), (day + 20 * HOUR, day + DAY, 6)]).await;
    compact(&lease, NOW).await;
    assert_eq!(hours(&store, day, day + DAY).await, 72.0);
    assert_eq!(hours(&store, day + 8 * HOUR, day + 9 * HOUR).await, 3.0);
    assert_eq!(hours(&store, 0, day + 8 * HOUR).await, 192.0 + 24.0);
    assert_eq!(hours(&store, day + 8 * HOUR, NOW).await, 48.0);
}

#[tokio::test]
async fn measured_use_is_shared_out_among_quarters_and_kept_when_they_are_merged() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    let day = START + 800 * DAY;
    record(&lease, "a", &[(day - DAY, day + DAY, 8)]).await;
    let [from, until] = [day - 10 * MINUTE, day + 50 * MINUTE].map(Time::from_milliseconds);
    let [cpu_busy, cpu_held] = [3000.0, 6000.0].map(|amount| amount * HOUR as f64);
    let used = MeasuredUse { cpu_busy, cpu_held, ..MeasuredUse::default() };
    let holding = Holding { queue: "a".into(), user: "ada".into(), cpu: 8000, gpu: 4000 };
    let mut changes = Changes::default();
    changes.usage.measure(holding, Stretch { from, until, used });
    lease.commit(&changes).await.unwrap();

    let measured = async |since, until| {
        let [since, until] = [since, until].map(|time| Some(Time::from_milliseconds(time)));
        let filter = UsageFilter { since, until, ..UsageFilter::default() };
        let row = store.usage(&filter, Time::from_milliseconds(NOW)).await.unwrap().remove(0);
        assert_eq!(row.measured_gpu_hours, None);
        row.measured_cpu_hours.map(|hours| (hours.busy, hours.held))
    };
    assert_eq!(measured(day + 45 * MINUTE, NOW).await, Some((0.25, 0.5)));
    assert_eq!(measured(day + HOUR, NOW).await, None);
    for _ in 0..2 {
        assert_eq!(measured(0, day).await, Some((0.5, 1.0)));
        assert_eq!(measured(day, NOW).await, Some((2.5, 5.0)));
        compact(&lease, NOW).await;
    }
}

/// Sixteen names of 253 bytes, which PostgreSQL cannot compress to fit its index.
fn longest_path(last: char) -> String {
    let mut state = 1u64;
    let mut letter = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        char::from(b'a' + ((state >> 33) % 26) as u8)
    };
    let name = |_| format!("{}{last}", String::from_iter((0..252).map(|_| letter())));
    Vec::from_iter((0..16).map(name)).join(".")
}

#[tokio::test]
async fn the_longest_paths_are_counted_apart_and_under_their_names() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    let paths = ['1', '2'].map(longest_path);
    for (path, cpus) in [(&paths[0], 1), (&paths[1], 5), (&paths[0], 2)] {
        record(&lease, path, &[(START, START + HOUR, cpus)]).await;
    }
    compact(&lease, NOW).await;
    assert_eq!(place.count("usage_steps").await, 2);
    for (path, expected) in paths.iter().zip([3.0, 5.0]) {
        let filter = UsageFilter { queue: Some(path[..253].to_owned()), ..UsageFilter::default() };
        let usage = store.usage(&filter, Time::from_milliseconds(NOW)).await.unwrap();
        let found = Vec::from_iter(usage.iter().map(|row| (&*row.queue, row.cpu_hours)));
        assert_eq!(found, [(path.as_str(), expected)]);
    }
}

#[tokio::test]
async fn use_that_the_first_format_recorded_goes_on() {
    let place = Place::new().await;
    // Long enough to be hashed now, and short enough for PostgreSQL to have taken it then.
    let path = &longest_path('1')[..2000];
    let rows = format!(
        "CREATE TABLE versions (version BIGINT PRIMARY KEY, allot TEXT NOT NULL);
        INSERT INTO versions VALUES (1, '0.1.0');
        INSERT INTO usage_steps VALUES ({START}, '{path}', 'ada', 2000, 1000, 0, 0)"
    );
    place.execute(&format!("{}{rows}", include_str!("../../migrations/1.sql"))).await;
    let (store, lease) = place.lead().await;
    assert_eq!(store.origin(), Origin::Existing);
    let mut changes = Changes::default();
    let holding = Holding { queue: path.into(), user: "ada".into(), cpu: 2000, gpu: 1000 };
    changes.usage.end(Time::from_milliseconds(START + 3 * HOUR), holding);
    lease.commit(&changes).await.unwrap();
    assert_eq!(hours(&store, 0, NOW).await, 6.0);
    compact(&lease, NOW).await;
    assert_eq!((hours(&store, 0, NOW).await, place.count("usage_steps").await), (6.0, 1));
}

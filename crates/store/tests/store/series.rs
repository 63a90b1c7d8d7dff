//! Use over time, as it outgrows its points.

use allot_model::api::{Gauge, JobMeasures, Measured};
use allot_model::{JobId, Span, Time};
use allot_store::{Changes, Series};

use crate::place::Place;

const START: Time = Time::from_milliseconds(1_704_067_203_500);
const HOUR: u64 = 3600;

/// With a look every five seconds.
fn series(hours: std::ops::Range<u64>, busy: impl Fn(u64) -> Option<u64>) -> Series {
    let mut series = Series::new(START + Span::from_seconds(hours.start * HOUR));
    for second in (hours.start * HOUR..hours.end * HOUR).step_by(5) {
        let used = |busy| Measured { cpu: Gauge { busy, held: 8000 }, ..Measured::default() };
        series.extend(START + Span::from_seconds(second + 5), busy(second).map(used));
    }
    series
}

#[tokio::test]
async fn a_long_series_keeps_its_means_and_its_gaps_in_few_points() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    let mut changes = Changes::default();
    let parts = [
        series(0..40, |second| Some(if second % 10 == 0 { 1000 } else { 3000 })),
        series(40..100, |second| (second >= 60 * HOUR).then_some(7000)),
    ];
    for part in parts {
        changes.series.save(JobId(1), None, part);
    }
    lease.commit(&changes).await.unwrap();
    assert_eq!(store.series(JobId(1), Some(0), 9).await.unwrap(), []);
    let parts =
        Vec::from_iter(store.series(JobId(1), None, 9).await.unwrap().into_iter().flatten());

    let JobMeasures { times, cpu, gpu, gpu_memory, .. } = Series::join(&parts).unwrap().into();
    assert!((61..=120).contains(&times.len()), "{times:?}");
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] == Span::from_seconds(4096)));
    let mut levels = Vec::from_iter(cpu.busy.iter().map(|mean| mean.map(|it| (it * 10.0).round())));
    levels.dedup();
    assert_eq!(levels, [Some(20.0), None, Some(70.0)]);
    let gap = cpu.held.iter().filter(|held| **held != Some(8.0)).count();
    assert!((16..=17).contains(&gap), "{:?}", cpu.held);
    assert_eq!((gpu, gpu_memory), (None, Vec::new()));
}

#[test]
fn time_in_which_gpus_were_not_measured_does_not_lower_their_means() {
    let gpu = Some(Gauge { busy: 500, held: 1000 });
    let seen = Measured { gpu, gpu_memory: Some(64), ..Measured::default() };
    let mut series = Series::new(START);
    series.extend(START + Span::from_milliseconds(700), Some(seen));
    series.extend(START + Span::from_milliseconds(2000), Some(Measured::default()));
    let JobMeasures { gpu, gpu_memory, .. } = series.into();
    assert_eq!(gpu.unwrap().busy, [Some(0.5), Some(0.5), None]);
    assert_eq!(gpu_memory, [Some(64.0), Some(64.0), None]);
}

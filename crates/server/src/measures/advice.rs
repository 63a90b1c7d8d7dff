//! What would have done for a job that asked for far more than it used.
//!
//! It goes by the most that any one task used, so that none of them would have gone short.

use allot_model::api::Advice;
use allot_model::{CPU, GPU, JobSpec, JobState, MEMORY, WHOLE, format_amount};
use allot_store::Peaks;

/// For how many milliseconds each attempt must have been measured, on average, before advice is
/// given. A job that has not succeeded may have yet to do its main work.
const SEEN_IF_SUCCEEDED: u64 = 1000;
const SEEN_OTHERWISE: u64 = 10 * 60 * 1000;
/// By so many thousandths, a measure of whole busy CPUs may come out too high.
const CPU_NOISE: u64 = 100;
const MEBIBYTE: u64 = 1 << 20;
const LEAST_MEMORY: u64 = 256 * MEBIBYTE;

/// An amount that would have done, and what that rests on.
type Finding = (u64, String);

pub(super) fn is_due(state: JobState, attempts: u64, peaks: Peaks) -> bool {
    let least = if state == JobState::Succeeded { SEEN_IF_SUCCEEDED } else { SEEN_OTHERWISE };
    !peaks.is_incomplete
        && peaks.measured_milliseconds.checked_div(attempts).is_some_and(|each| each >= least)
}

/// It names each resource of which half would have done.
pub(super) fn on(spec: &JobSpec, state: JobState, peaks: Peaks) -> Vec<Advice> {
    let mut advice = Vec::new();
    for resource in [GPU, CPU, MEMORY] {
        let asked = spec.demands().filter_map(|(_, asked)| asked.get(resource)).max().unwrap_or(0);
        let mut findings = match resource {
            GPU => Vec::from_iter(gpus(peaks)),
            CPU => vec![cpus(peaks)],
            // Of a container, and of a process that runs, only samples are known.
            _ => memory(peaks, state.is_final() && spec.image.is_none()),
        }
        .into_iter();
        if let Some((enough, ground)) =
            findings.find(|(enough, _)| asked > 0 && *enough <= asked / 2)
        {
            let [enough, asked] = [enough, asked].map(|amount| format_amount(resource, amount));
            let so_far = if state.is_final() { "" } else { "so far, " };
            let message = format!(
                "{so_far}{resource}={enough} would have done in place of {asked}: {ground}"
            );
            advice.push(Advice { resource: resource.into(), enough, message });
        }
    }
    advice
}

fn cpus(Peaks { cpu, .. }: Peaks) -> Finding {
    let enough = cpu.saturating_sub(CPU_NOISE).next_multiple_of(WHOLE).max(WHOLE);
    (
        enough,
        format!(
            "no task used more than {}",
            format_amount(CPU, cpu.next_multiple_of(100).max(100))
        ),
    )
}

/// A GPU that computes little may still be needed for its memory, so only unused ones are spare.
fn gpus(Peaks { working_gpus, measured_milliseconds, .. }: Peaks) -> Option<Finding> {
    let ground = match working_gpus? {
        // The first and last seconds of a task are not seen, and a short one may use a GPU just then.
        0 if measured_milliseconds < SEEN_OTHERWISE => return None,
        0 => "no task was seen to compute on a GPU".to_owned(),
        count => format!("no task was seen to compute on more than {count} of its GPUs"),
    };
    Some((u64::from(working_gpus?) * WHOLE, ground))
}

/// The kernel's peak comes first, since it misses nothing. But reading files can fill it to the
/// limit, so the second finding goes by the looks and the largest process.
fn memory(
    Peaks { memory, memory_with_cache, ran_out_of_memory, .. }: Peaks,
    is_exact: bool,
) -> Vec<Finding> {
    if ran_out_of_memory || memory == 0 {
        return Vec::new();
    }
    let shown = |bytes: u64| format!("{}Mi", bytes.div_ceil(MEBIBYTE));
    let most = memory.max(memory_with_cache);
    let seen = format!(
        "no task was seen with more than {} beside its file cache, though a brief peak can be missed",
        shown(memory)
    );
    let exact = (round_up(most + most / 4), format!("no task used more than {}", shown(most)));
    let sampled = (round_up(memory + memory / 2), seen);
    if is_exact { vec![exact, sampled] } else { vec![sampled] }
}

/// To a size that a person would write: a power of two, or one and a half times that.
fn round_up(bytes: u64) -> u64 {
    let power = bytes.max(LEAST_MEMORY).next_power_of_two();
    if power > LEAST_MEMORY && bytes <= power / 4 * 3 { power / 4 * 3 } else { power }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const GIBIBYTE: u64 = 1 << 30;

    fn enough(asked: Value, peaks: Peaks) -> String {
        let spec = serde_json::from_value(json!({"resources": asked})).unwrap();
        let advice = on(&spec, JobState::Succeeded, peaks);
        Vec::from_iter(advice.iter().map(|it| format!("{}={}", it.resource, it.enough))).join(",")
    }

    #[test]
    fn whole_cpus_are_advised_where_half_would_do() {
        for (asked, cpu, expected) in
            [(8, 1020, "cpu=1"), (8, 1200, "cpu=2"), (8, 4000, "cpu=4"), (8, 4200, ""), (1, 0, "")]
        {
            assert_eq!(enough(json!({"cpu": asked}), Peaks { cpu, ..Peaks::default() }), expected);
        }
    }

    #[test]
    fn memory_goes_by_the_kernels_peak_unless_the_file_cache_has_filled_it() {
        let peaks =
            |memory, memory_with_cache| Peaks { memory, memory_with_cache, ..Peaks::default() };
        for (peaks, expected) in [
            (peaks(MEBIBYTE, MEBIBYTE), "memory=256Mi"),
            (peaks(GIBIBYTE, 4 * GIBIBYTE), "memory=6Gi"),
            (peaks(2 * GIBIBYTE, 64 * GIBIBYTE), "memory=3Gi"),
            (peaks(30 * GIBIBYTE, 30 * GIBIBYTE), ""),
            (peaks(0, 0), ""),
            (Peaks { ran_out_of_memory: true, ..peaks(GIBIBYTE, GIBIBYTE) }, ""),
        ] {
            assert_eq!(enough(json!({"memory": "64Gi"}), peaks), expected);
        }
        assert_eq!(enough(json!({}), peaks(MEBIBYTE, MEBIBYTE)), "");
    }

    #[test]
    fn only_gpus_that_never_computed_are_spare() {
        for (asked, working_gpus, expected) in [
            (4.0, Some(1), "gpu=1"),
            (0.5, Some(0), "gpu=0"),
            (4.0, Some(3), ""),
            (4.0, None, ""),
            (0.0, Some(0), ""),
        ] {
            let peaks =
                Peaks { working_gpus, measured_milliseconds: SEEN_OTHERWISE, ..Peaks::default() };
            assert_eq!(enough(json!({"gpu": asked}), peaks), expected);
        }
        let brief =
            Peaks { working_gpus: Some(0), measured_milliseconds: 60_000, ..Peaks::default() };
        assert_eq!(enough(json!({"gpu": 1}), brief), "");
    }

    #[test]
    fn a_job_that_has_not_succeeded_must_have_been_seen_for_longer() {
        let peaks = Peaks { measured_milliseconds: 11 * 60 * 1000, ..Peaks::default() };
        assert!(is_due(JobState::Cancelled, 1, peaks) && is_due(JobState::Succeeded, 2, peaks));
        assert!(!is_due(JobState::Running, 2, peaks) && !is_due(JobState::Succeeded, 0, peaks));
    }
}

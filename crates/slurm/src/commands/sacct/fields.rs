//! The columns that `sacct` has. An abbreviated title means the first column that begins so.

use allot_model::Span;

use super::row::Row;
use crate::syntax::hosts;
use crate::view::table::Field;
use crate::view::words::{self, UNLIMITED, account, moment, span_in_full};

const UNKNOWN: &str = "Unknown";
/// allot does not measure these, so they are empty, as on a Slurm that gathers no such figures.
const UNMEASURED: &str = "AdminComment AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages \
    AveRSS AveVMSize BlockID ConsumedEnergy ConsumedEnergyRaw Container DBIndex Flags Layout \
    MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask \
    MaxPages MaxPagesNode MaxPagesTask MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode MaxVMSizeTask \
    McsLabel MinCPU MinCPUNode MinCPUTask QOSRAW ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin \
    Reservation ReservationId ResvCPU ResvCPURAW SubmitLine SystemComment SystemCPU TRESUsageInAve \
    TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode \
    TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode \
    TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot \
    UserCPU WCKeyID";

#[rustfmt::skip]
pub(super) fn all<'a>() -> Vec<Field<Row<'a>>> {
    let field = Field::<Row<'a>>::titled;
    let mut all = vec![
        field("JobID", -12, |it, _| it.id(false)),
        field("JobIDRaw", -12, |it, _| it.id(true)),
        field("JobName", 10, |it, _| it.name()),
        field("User", 9, |it, _| it.of_job(|job| &job.job().user)),
        field("UID", 6, |it, _| it.of_job(|job| account(&job.job().user).uid)),
        field("Group", 9, |it, _| it.of_job(|job| account(&job.job().user).group)),
        field("GID", 6, |it, _| it.of_job(|job| account(&job.job().user).gid)),
        field("Account", 10, |it, site| it.element.account(site).into()),
        field("Partition", 10, |it, site| it.of_job(|job| job.partition(site).to_owned())),
        field("Cluster", 10, |_, site| site.cluster().into()),
        field("QOS", 10, |it, _| it.of_job(|job| job.qos())),
        field("Priority", 10, |it, _| it.of_job(|job| job.priority())),
        field("State", 10, |it, _| it.state()),
        field("Reason", 22, |it, _| it.of_job(|job| if job.state().is_over() { "None" } else { job.reason() })),
        field("ExitCode", 8, |it, _| exit_code(it.exit())),
        field("DerivedExitCode", 15, |it, _| it.of_job(|job| {
            let outcomes = job.steps().iter().filter_map(|step| step.outcome);
            exit_code(outcomes.map(|it| (it.exit_code.into(), it.signal.into())).max().unwrap_or_default())
        })),
        field("Submit", 19, |it, _| moment(it.or_started(Some(it.element.job().submitted)), UNKNOWN)),
        field("Eligible", 19, |it, _| moment(it.or_started(it.element.eligible()), UNKNOWN)),
        field("Start", 19, |it, _| moment(it.started(), if it.ended().is_some() { "None" } else { UNKNOWN })),
        field("End", 19, |it, _| moment(it.ended(), UNKNOWN)),
        field("Elapsed", 10, |it, _| span_in_full(it.elapsed())),
        field("ElapsedRaw", 10, |it, _| seconds(it.elapsed()).to_string()),
        field("Reserved", 10, |it, _| it.of_job(|_| span_in_full(waited(it)))),
        field("Planned", 10, |it, _| it.of_job(|_| span_in_full(waited(it)))),
        field("Suspended", 10, |_, _| span_in_full(Span::ZERO)),
        field("Timelimit", 10, |it, _| it.of_job(|job| job.time_limit().map_or(UNLIMITED.into(), span_in_full))),
        field("TimelimitRaw", 10, |it, _| it.of_job(|job| {
            job.time_limit().map_or(UNLIMITED.into(), |limit| seconds(limit).div_ceil(60).to_string())
        })),
        field("NodeList", 15, |it, _| match it.nodes() {
            nodes if nodes.is_empty() => "None assigned".into(),
            nodes => hosts::compress(nodes),
        }),
        field("NNodes", 8, |it, _| it.node_count().to_string()),
        field("ReqNodes", 8, |it, _| it.node_count().to_string()),
        field("AllocCPUS", 10, |it, _| it.cpus().to_string()),
        field("AllocNodes", 10, |it, _| it.nodes().len().to_string()),
        field("NCPUS", 10, |it, _| it.cpus().to_string()),
        field("ReqCPUS", 8, |it, _| it.cpus().to_string()),
        field("NTasks", 8, |it, _| it.tasks().map(|tasks| tasks.to_string()).unwrap_or_default()),
        field("ReqMem", 10, |it, _| it.asked_memory()),
        field("ReqTRES", 10, |it, _| it.of_job(|job| job.resources())),
        field("AllocTRES", 10, |it, _| it.started().map(|_| it.resources()).unwrap_or_default()),
        field("CPUTime", 10, |it, _| span_in_full(Span::from_seconds(seconds(it.elapsed()) * it.cpus()))),
        field("CPUTimeRAW", 10, |it, _| (seconds(it.elapsed()) * it.cpus()).to_string()),
        field("TotalCPU", 10, |it, _| words::cpu_time(it.cpu_time())),
        field("MaxRSS", 10, |it, _| it.peak_memory()),
        field("Comment", 14, |it, _| it.of_job(|job| job.spec().comment.as_deref().unwrap_or_default())),
        field("Constraints", 19, |it, _| it.of_job(|job| job.asked("constraint").unwrap_or_default())),
        field("WCKey", 10, |it, _| it.of_job(|job| job.asked("wckey").unwrap_or_default())),
        field("WorkDir", 20, |it, _| it.of_job(|job| job.folder())),
    ];
    all.extend(UNMEASURED.split_whitespace().map(|title| field(title, 10, |_, _| String::new())));
    all
}

fn exit_code((code, signal): (i32, i32)) -> String {
    format!("{code}:{signal}")
}

fn seconds(span: Span) -> u64 {
    span.milliseconds() / 1000
}

fn waited(row: &Row<'_>) -> Span {
    let end = row.started().or(row.ended()).unwrap_or_else(words::now);
    end - row.element.eligible().unwrap_or(end)
}

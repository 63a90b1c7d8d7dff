//! The lines of `KEY=VALUE` by which `scontrol` shows one thing.

use allot_model::api::Step;
use allot_model::{CPU, Config, GPU, MEMORY, Span};

use crate::commands::squeue::MIN_JOB_AGE;
use crate::site::Site;
use crate::syntax::hosts;
use crate::view::Element;
use crate::view::cluster::{Condition, Machine, Partition};
use crate::view::words::{self, NULL, UNLIMITED, moment, span_in_full};

const UNKNOWN: &str = "Unknown";

pub(super) fn job(it: &Element<'_>, site: &Site) -> Vec<String> {
    let (job, spec, account) = (it.job(), it.spec(), words::account(&it.job().user));
    let cap = spec.max_running.map(|cap| format!(" ArrayTaskThrottle={cap}")).unwrap_or_default();
    let array =
        it.index().map(|index| format!(" ArrayJobId={} ArrayTaskId={index}{cap}", it.array_id()));
    let list = |names: &[String]| match names {
        [] => NULL.to_owned(),
        _ => hosts::compress_sorted(names.iter().map(String::as_str)),
    };
    let ((code, signal), (memory, is_per_cpu), files) = (it.exit(), it.least_memory(), it.files());
    let per_node = it.asked("ntasks-per-node");
    let least_cpus = it.least_cpus();
    let keyed = |key, value: Option<&str>| value.map(|value| format!("{key}={value}"));
    let gpus = |key, option| it.asked(option).map(|count| format!("{key}=gres:gpu:{count}"));
    let mut lines = vec![
        format!("JobId={}{} JobName={}", it.own_id(), array.unwrap_or_default(), job.name),
        format!(
            "UserId={}({}) GroupId={}({}) MCS_label=N/A",
            job.user, account.uid, account.group, account.gid
        ),
        format!(
            "Priority={} Nice={} Account={} QOS={}",
            it.priority(),
            job.priority.saturating_neg(),
            it.account(site),
            it.qos()
        ),
        format!(
            "JobState={} Reason={} Dependency={}",
            it.state().long(),
            it.reason(),
            it.dependencies().as_deref().unwrap_or(NULL)
        ),
        format!(
            "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={code}:{signal}",
            u8::from(spec.restart),
            it.restarts(),
            u8::from(it.plan().is_none_or(|plan| !plan.is_interactive)),
        ),
        format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            span_in_full(it.elapsed()),
            limit(it.time_limit(), UNLIMITED)
        ),
        format!(
            "SubmitTime={} EligibleTime={}",
            moment(Some(job.submitted), UNKNOWN),
            moment(it.eligible(), UNKNOWN)
        ),
        format!(
            "StartTime={} EndTime={} Deadline=N/A",
            moment(it.started().or(it.not_before()), UNKNOWN),
            moment(it.end(), UNKNOWN)
        ),
        format!(
            "Partition={} AllocNode:Sid={}:0",
            it.partition(site),
            it.plan().map_or(NULL, |plan| &plan.host)
        ),
        format!("ReqNodeList={} ExcNodeList={}", list(&spec.only_nodes), list(&spec.avoid_nodes)),
        format!("NodeList={}", it.node_list()),
    ];
    lines.extend(keyed("BatchHost", it.nodes().first().copied()));
    lines.extend([
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*",
            it.node_count(),
            it.total(CPU),
            it.task_count(),
            it.cpus_per_task()
        ),
        format!("TRES={}", it.resources()),
        format!("Socks/Node=* NtasksPerN:B:S:C={}:0:*:* CoreSpec=*", per_node.unwrap_or("0")),
        format!(
            "MinCPUsNode={least_cpus} MinMemory{}={} MinTmpDiskNode=0",
            if is_per_cpu { "CPU" } else { "Node" },
            words::memory(memory)
        ),
        format!("Features={} DelayBoot=00:00:00", it.asked("constraint").unwrap_or(NULL)),
        format!(
            "OverSubscribe={} Contiguous=0 Licenses=(null) Network=(null)",
            if spec.whole_node { "NO" } else { "OK" }
        ),
        format!("Command={}", it.command().as_deref().unwrap_or(NULL)),
        format!("WorkDir={}", it.folder()),
    ]);
    lines.extend(keyed("Comment", it.spec().comment.as_deref()));
    if let Some([input, output, errors]) = files {
        lines.extend([
            format!("StdErr={errors}"),
            format!("StdIn={input}"),
            format!("StdOut={output}"),
        ]);
    }
    lines.extend(gpus("TresPerJob", "gpus"));
    lines.extend(keyed("TresPerNode", it.resources_per_node().as_deref()));
    lines.extend(gpus("TresPerTask", "gpus-per-task"));
    lines
}

pub(super) fn step(job: &Element<'_>, step: &Step, site: &Site) -> Vec<String> {
    let (nodes, uid) = (job.nodes_of(Some(step)), words::account(&job.job().user).uid);
    vec![
        format!(
            "StepId={}.{} UserId={uid} StartTime={}",
            job.id(),
            step.id.number,
            moment(Some(step.started), UNKNOWN)
        ),
        format!(
            "State=RUNNING Partition={} NodeList={}",
            job.partition(site),
            hosts::compress(nodes.iter().copied())
        ),
        format!(
            "Nodes={} CPUs={} Tasks={} Name={}",
            nodes.len(),
            step.cpus,
            step.processes,
            step.name
        ),
    ]
}

pub(super) fn node(it: &Machine, site: &Site) -> Vec<String> {
    let (name, cpus, node) = (it.name(), it.has(CPU), &it.0);
    let features = it.features(site).unwrap_or(NULL.into());
    let state = match it.condition() {
        Condition::Drained => "IDLE+DRAIN".to_owned(),
        Condition::Draining if it.uses(CPU) == cpus => "ALLOCATED+DRAIN".to_owned(),
        Condition::Draining => "MIXED+DRAIN".to_owned(),
        other => other.long().to_uppercase(),
    };
    let silence = if node.connected { "" } else { "+NOT_RESPONDING" };
    let resources = |count: fn(&Machine, &str) -> u64| {
        words::resources(count(it, CPU), count(it, MEMORY), None, count(it, GPU))
    };
    let (memory, used) = (it.has(MEMORY) >> 20, it.uses(MEMORY) >> 20);
    let mut lines = vec![
        format!("NodeName={name} CoresPerSocket={cpus}"),
        format!("CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A", it.uses(CPU)),
        format!("AvailableFeatures={features}"),
        format!("ActiveFeatures={features}"),
        format!("Gres={}", it.generic_resources(site, Machine::has).as_deref().unwrap_or(NULL)),
        format!(
            "NodeAddr={name} NodeHostName={name} Version={}",
            node.version.as_deref().unwrap_or(NULL)
        ),
        format!("RealMemory={memory} AllocMem={used} FreeMem={} Sockets=1 Boards=1", memory - used),
        format!(
            "State={state}{silence} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"
        ),
        format!("Partitions={}", site.partition_names(&node.status.spec.partition).join(",")),
        format!("CfgTRES={}", resources(Machine::has)),
        format!("AllocTRES={}", resources(Machine::uses)),
    ];
    let by =
        node.drain.as_ref().map(|it| format!(" [{}@{}]", it.user, moment(Some(it.time), UNKNOWN)));
    lines.extend(it.reason().map(|reason| format!("Reason={reason}{}", by.unwrap_or_default())));
    lines
}

pub(super) fn partition(it: &Partition<'_>) -> Vec<String> {
    let (nodes, cpus) = (it.machines.len() as u64, it.total(CPU));
    let memory = match it.default_memory_per_cpu() {
        Some(bytes) => format!("DefMemPerCPU={}", bytes >> 20),
        None => format!("DefMemPerNode={UNLIMITED}"),
    };
    vec![
        format!("PartitionName={}", it.name),
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL".to_owned(),
        format!("AllocNodes=ALL Default={} QoS=N/A", if it.is_default { "YES" } else { "NO" }),
        format!(
            "DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO Hidden=NO",
            limit(it.default_time(), "NONE")
        ),
        format!(
            "MaxNodes={UNLIMITED} MaxTime={} MinNodes=0 MaxCPUsPerNode={UNLIMITED}",
            limit(it.max_time(), UNLIMITED)
        ),
        format!("Nodes={}", if nodes == 0 { NULL.to_owned() } else { it.node_list() }),
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO".to_owned(),
        "OverTimeLimit=NONE PreemptMode=REQUEUE".to_owned(),
        format!("State=UP TotalCPUs={cpus} TotalNodes={nodes}"),
        format!("{memory} MaxMemPerNode={UNLIMITED}"),
        format!("TRES={}", words::resources(cpus, it.total(MEMORY), Some(nodes), it.total(GPU))),
    ]
}

/// The settings that programs look for.
pub(super) fn config(config: &Config, site: &Site) -> String {
    let seconds = |span: Span| format!("{} sec", span.milliseconds() / 1000);
    let lines = [
        ("AccountingStorageType", "accounting_storage/slurmdbd".to_owned()),
        ("ClusterName", allot_model::printable(site.cluster())),
        ("KillWait", seconds(config.scheduling.grace_period)),
        ("MaxArraySize", (allot_model::MAX_INDEX_WITH_ID + 1).to_string()),
        ("MaxStepCount", allot_model::api::MAX_STEPS.to_string()),
        ("MinJobAge", seconds(MIN_JOB_AGE)),
        ("MpiDefault", "pmi2".to_owned()),
        ("PreemptMode", "REQUEUE".to_owned()),
        ("SchedulerType", "sched/allot".to_owned()),
        ("SelectType", "select/cons_tres".to_owned()),
        (
            "SLURM_VERSION",
            crate::commands::VERSION.rsplit(' ').next().unwrap_or_default().to_owned(),
        ),
        ("SlurmdTimeout", seconds(config.scheduling.node_timeout)),
    ];
    let head = format!("Configuration data as of {}\n", moment(Some(words::now()), UNKNOWN));
    head + &String::from_iter(lines.map(|(key, value)| format!("{key:23} = {value}\n")))
}

fn limit(span: Option<Span>, otherwise: &str) -> String {
    span.map_or(otherwise.to_owned(), span_in_full)
}

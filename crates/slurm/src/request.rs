//! Turns the options of `sbatch`, `salloc` or `srun` into jobs, and submits them.

pub(crate) mod dependencies;
pub(crate) mod export;
pub(crate) mod gpus;
pub(crate) mod grammars;
pub(crate) mod lease;
pub(crate) mod size;
mod sizes;
pub(crate) mod terms;

use std::path::Path;

use allot_client::{Client, Failure};
use allot_model::api::{Environment, Error, Node, Submit};
use allot_model::{Config, DEFAULT, DryRun, JobId, JobSpec, NodeStatus};
use jiff::tz::TimeZone;

use self::size::{MEMORY_OPTIONS, Size};
use crate::allocation::{describes_a_job, host_name};
use crate::fault::{Fault, Result};
use crate::plan::{Array, MAX_MEMBERS, Member, Plan};
use crate::say;
use crate::site::Site;
use crate::syntax::pattern::{self, Filling, NO_INDEX};
use crate::syntax::{Options, Remark};
use crate::view::cluster::default_partition;
use crate::view::words;

/// What a command has before it reads its options.
pub(crate) struct Caller {
    pub(crate) client: Client,
    pub(crate) site: Site,
    /// What a job would inherit.
    pub(crate) environment: Environment,
}

pub(crate) struct Request {
    submit: Submit,
    /// Its job has to see other jobs, to check them.
    has_provisos: bool,
}

impl Request {
    /// `job` comes with its command or script, and the name to use unless an option gives one.
    /// `plan` comes with what no option says: its script's path, or that it is interactive.
    pub(crate) async fn new(
        caller: &Caller,
        options: &Options,
        mut job: JobSpec,
        plan: Plan,
    ) -> Result<Self> {
        let (Caller { client, site, .. }, mut warnings) = (caller, Vec::new());
        let usual_name = job.name.clone();
        terms::apply(options, site, &mut job, &mut warnings)?;
        job.name = job.name.or(usual_name);
        let size = Size::read(options, site, &mut job, &mut warnings)?;
        let nodes = if size.needs_nodes() { nodes_for(client, &job).await? } else { Vec::new() };
        let shape = size.on(&nodes);
        shape.apply(&mut job);
        let provisos = match options.get("dependency") {
            Some(given) => dependencies::resolve(given, client, &mut job).await?,
            None => Vec::new(),
        };
        if let Some(when) = &mut job.not_before {
            *when = when.in_zone(words::now(), &TimeZone::system()).map_err(Fault::new)?;
        }
        check_paths(options, &mut warnings)?;
        warnings.iter().for_each(say::warning);

        let mut environment = caller.environment.clone();
        if environment.contains_key("SLURM_JOB_ID") {
            environment.retain(|name, _| !describes_a_job(name));
        }
        let exported = options.text("export").filter(|_| !plan.is_interactive);
        let folder = std::env::current_dir().map_err(Fault::of("there is no working folder"))?;
        let folder = folder.to_str().ok_or(Fault::new("the working folder's name is not UTF-8"))?;
        let mut plan = Plan {
            name: job.name.clone().unwrap_or_default(),
            cluster: site.cluster().to_owned(),
            host: host_name(),
            folder: folder.to_owned(),
            rooms: shape.rooms(),
            is_exclusive: job.whole_node,
            array: job.indexes.as_ref().map(Array::of),
            exported: export::apply(exported, &mut environment),
            provisos,
            asked: Plan::keep(options),
            ..plan
        };
        let memory = options.last_of(&MEMORY_OPTIONS).map(|given| given.name);
        plan.asked.retain(|name, _| !MEMORY_OPTIONS.contains(&&**name) || Some(&**name) == memory);
        (job.may_submit, job.may_list) = (true, true);

        let jobs = match options.get("array").filter(|_| job.gang) {
            Some(given) => members(job, &plan).map_err(|cause| given.remark(&cause))?,
            None => vec![finish(JobSpec { task_ids: plan.array.is_some(), ..job }, &plan)],
        };
        // A version 7 key rises with time, which makes it the quickest to store.
        let (workdir, idempotency_key) =
            (Some(plan.folder), Some(uuid::Uuid::now_v7().to_string()));
        Ok(Self {
            submit: Submit { jobs, environment, workdir, idempotency_key },
            has_provisos: !plan.provisos.is_empty(),
        })
    }

    /// Gives the ids of its jobs. There is at least one, and the first names them all.
    pub(crate) async fn send(mut self, client: &Client) -> Result<Vec<JobId>> {
        let mut answer = client.submit(&self.submit).await;
        if answer.as_ref().is_err_and(forbids_submitting) {
            if self.has_provisos {
                return Err(Fault::new(
                    "--dependency: under `allow_may_submit: false`, a job can wait only for whole jobs",
                ));
            }
            self.submit.jobs.iter_mut().for_each(|job| job.may_submit = false);
            answer = client.submit(&self.submit).await;
        }
        let jobs = answer.map_err(refusal)?;
        let warnings =
            jobs.first().ok_or(Fault::new("the server has made no job"))?.warnings.iter();
        // Tools ask for `--signal` with no time limit too, for the sake of evictions.
        for warning in warnings.filter(|it| !it.starts_with("warn_before")) {
            say::warning(warning.replace("one task needs", "on one node the job needs"));
        }
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    /// What its first job would meet.
    pub(crate) async fn dry_run(mut self, client: &Client) -> Result<(JobSpec, DryRun)> {
        self.submit.jobs.truncate(1);
        self.submit.jobs.iter_mut().for_each(|job| job.may_submit = false);
        let runs: Vec<DryRun> =
            client.post("/jobs/dry-run", &self.submit).await.map_err(refusal)?;
        let first = self.submit.jobs.into_iter().zip(runs).next();
        first.ok_or(Fault::new("the server has said nothing of the job"))
    }
}

/// allot makes missing folders, and so would make one that is called `~` or `$HOME`.
fn check_paths(options: &Options, warnings: &mut Vec<Remark>) -> std::result::Result<(), Remark> {
    for given in ["output", "error", "chdir"].into_iter().filter_map(|name| options.get(name)) {
        let path = Path::new(&given.value);
        let folder = if given.name == "chdir" { Some(path) } else { path.parent() };
        match folder.filter(|it| !it.exists()).and_then(Path::to_str) {
            Some(folder) if folder.starts_with('~') || folder.contains('$') => {
                return Err(given.remark("no shell reads this, so `~` and `$` stand for nothing"));
            }
            Some(_) if given.name == "chdir" => {
                warnings.push(given.remark(
                    "this machine has no such folder; if its node has none, the job fails",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The nodes that could take the job if they were large enough, now or when they are back.
async fn nodes_for(client: &Client, job: &JobSpec) -> Result<Vec<NodeStatus>> {
    let partition = match &job.partition {
        Some(partition) => partition.clone(),
        None => {
            let config: Config = client.get("/config").await?;
            default_partition(&config, job.queue.as_deref().unwrap_or(DEFAULT)).to_owned()
        }
    };
    let is_among = |names: &[String], name: &str| names.iter().any(|own| own == name);
    let nodes: Vec<Node> = client.list("/nodes", &()).await?;
    let fitting = nodes.into_iter().map(|node| node.status).filter(|status| {
        let spec = &status.spec;
        *spec.partition == *partition
            && (spec.taints.is_empty() && job.selector.matches(&spec.labels))
            && (job.only_nodes.is_empty() || is_among(&job.only_nodes, &spec.name))
            && !is_among(&job.avoid_nodes, &spec.name)
    });
    Ok(fitting.collect())
}

/// allot has no arrays of gangs, so each element becomes a job.
fn members(mut job: JobSpec, plan: &Plan) -> std::result::Result<Vec<JobSpec>, String> {
    let Some((indexes, array)) = job.indexes.take().zip(plan.array.as_ref()) else {
        return Ok(vec![job]);
    };
    if job.max_running.take().is_some_and(|cap| cap < array.count) {
        return Err("allot cannot cap an array whose elements have several nodes".into());
    } else if array.count > MAX_MEMBERS {
        return Err(format!(
            "with several nodes each, an array has at most {MAX_MEMBERS} elements"
        ));
    }
    let member = |index| {
        let array =
            Some(Array { member: Some(Member { array: "{first_job}".into(), index }), ..*array });
        finish(job.clone(), &Plan { array, ..plan.clone() })
    };
    Ok(indexes.ranges().flatten().map(member).collect())
}

/// Gives the job its wrapper, and the files that its node is to write.
fn finish(job: JobSpec, plan: &Plan) -> JobSpec {
    let file = |pattern: &str| {
        pattern::fill(pattern, |letter| {
            Some(match (letter, plan.array.as_ref().map(|array| &array.member)) {
                ('j' | 'J', Some(None)) => Filling::Later("task_id"),
                ('A', Some(Some(_))) => Filling::Later("first_job"),
                ('j' | 'J' | 'A', _) => Filling::Later("job"),
                ('a', Some(None)) => Filling::Later("task"),
                ('a', Some(Some(member))) => Filling::Number(member.index.into()),
                ('a', None) => Filling::Number(NO_INDEX.into()),
                ('N', _) => Filling::Text("{node}".into()),
                ('u', _) => Filling::Text("{user}".into()),
                _ => return pattern::of_any_script(letter, &plan.name),
            })
        })
    };
    let (output, errors) = plan.files();
    let files = (!plan.is_interactive).then(|| (file(output), errors.map(file)));
    let (output, errors) = files.unzip();
    JobSpec { wrapper: plan.wrapper(), output, errors: errors.flatten(), ..job }
}

fn key_of(error: &Error) -> Option<&str> {
    Some(error.path.as_ref()?.split_once("].")?.1)
}

fn forbids_submitting(failure: &Failure) -> bool {
    matches!(failure, Failure::Refused(error) if key_of(error) == Some("may_submit"))
}

/// Names the option that is to blame, in place of the job's key.
fn refusal(failure: Failure) -> Fault {
    let Failure::Refused(error) = &failure else { return failure.into() };
    let option = match key_of(error).map(|key| key.split('.').next().unwrap_or(key)) {
        Some("queue") => "--account: ",
        Some("partition") => "--partition: ",
        Some("time_limit") => "--time: ",
        Some("priority") => "--priority or --nice: ",
        Some("preemptible") => "--qos: ",
        Some("name") => "--job-name: ",
        Some("indexes") => "--array: ",
        Some("not_before") => "--begin: ",
        Some("after" | "after_any" | "after_failure") => "--dependency: ",
        Some(_) | None => "",
    };
    Fault::new(format_args!("Job submission failed: {option}{}", error.message))
}

/// Reports the warnings about options, or fails with one that is refused.
pub(crate) fn judge(options: &Options) -> std::result::Result<(), Remark> {
    options.judge()?.iter().for_each(say::warning);
    Ok(())
}

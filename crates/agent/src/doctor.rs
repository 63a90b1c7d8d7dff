//! Tells an operator what this machine lacks to be a node, and how to mend it.
//!
//! Wherever it can, a check does what the agent would do with the same options. It starts no task
//! and does not join.

mod limits;
mod reach;
mod system;

use serde::Serialize;

use crate::cri::{ContainerFinding, examine_containers};
use crate::gpu::{Gpus, Listing, Seats, Share};
use crate::host_name::host_name;
use crate::machine::{self, Host};
use crate::task::Users;
use crate::{Options, health};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub subject: &'static str,
    pub verdict: Verdict,
    pub message: String,
    /// Absent if all is well.
    pub mend: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Some kinds of work may suffer.
    Warning,
    /// The node would not join, would take no work, or would break a promise to its tasks.
    Problem,
}

/// `options` may name no server. This process may move to a cgroup of its own, as an agent does.
pub async fn examine(options: &Options) -> Vec<Finding> {
    let name = options.node.name.clone().unwrap_or_else(host_name);
    let mut findings = Vec::new();
    let surveyed = Host::survey(options).and_then(|host| {
        Users::new(&options.tasks)?;
        Ok((machine::describe(options, &name, &host)?, host))
    });
    match &surveyed {
        Ok((spec, host)) => {
            findings.push(Finding::ok("node", format!("{name} offers {}", spec.resources)));
            findings.extend(limits::examine(host, &options.tasks));
        }
        Err(error) => findings.push(Finding::problem(
            "node",
            format!("the agent would not start: {error:#}"),
            "give it what that flag needs, or change the flag",
        )),
    }
    findings.push(limits::locked_memory());
    findings.extend(system::examine());
    findings.extend(gpus(options).await);
    findings.extend(containers(options).await);
    findings.extend(health_command(options, &name).await);
    findings.extend(reach::examine(options, &name).await);
    findings
}

async fn gpus(options: &Options) -> Vec<Finding> {
    let listing = Listing::ask_patiently(options.gpu_subcommand).await;
    let seats = Seats::new(Share::of_this_process(&options.node.resources), None);
    let gpus = Gpus::new(seats, listing, options.tasks.fence_gpus);
    let spec = gpus.describe(allot_model::NodeSpec::bare(Default::default()));
    let labels = spec.labels.iter().map(|(label, value)| format!(", {label}={value}"));
    let message = match (spec.resources.is_empty(), options.tasks.fence_gpus) {
        (true, _) => "none is offered".to_owned(),
        (false, is_fenced) => {
            let fence = if is_fenced { "fenced" } else { "not fenced, for lack of --fence-gpus" };
            format!("{}{}; {fence}", spec.resources, String::from_iter(labels))
        }
    };
    let mut findings = vec![Finding::ok("GPUs", message)];
    let mend = "see what `nvidia-smi` and `dmesg` say. Load the driver, reset the GPU or reboot, or \
        correct --resources or CUDA_VISIBLE_DEVICES. A running agent notices a mended GPU";
    findings.extend(gpus.problems().into_iter().map(|fault| Finding::problem("GPUs", fault, mend)));
    let mend = "if tasks should have GPUs here, see what `nvidia-smi -L` says";
    findings.extend(gpus.notes().into_iter().map(|note| Finding::warning("GPUs", note, mend)));
    findings
}

async fn containers(options: &Options) -> Vec<Finding> {
    let Some(options) = &options.containers else {
        return vec![Finding::ok("containers", "none run here, for lack of --cri")];
    };
    let translate = |finding| match finding {
        ContainerFinding::Fact(fact) => Finding::ok("containers", fact),
        ContainerFinding::Problem { problem, mend } => {
            Finding::problem("containers", problem, mend)
        }
    };
    examine_containers(options).await.into_iter().map(translate).collect()
}

async fn health_command(options: &Options, node: &str) -> Option<Finding> {
    Some(match health::check(options.health.as_ref()?, node).await {
        Ok(()) => Finding::ok("health", "--health-command succeeds"),
        Err(error) => Finding::problem(
            "health",
            format!("{error:#}"),
            "put right what it names; until then the node takes no work",
        ),
    })
}

impl Finding {
    fn ok(subject: &'static str, message: impl Into<String>) -> Self {
        Self { subject, verdict: Verdict::Ok, message: message.into(), mend: None }
    }

    fn warning(subject: &'static str, message: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, mend: Some(mend.into()), ..Self::ok(subject, message) }
    }

    fn problem(subject: &'static str, message: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { verdict: Verdict::Problem, ..Self::warning(subject, message, mend) }
    }
}

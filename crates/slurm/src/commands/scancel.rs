//! `scancel`

use std::io::stdin;

use allot_model::api::channel::{Control, Frame};
use allot_model::api::{Change, ErrorCode, NewSignal};
use allot_model::{AttemptId, Signal};
use futures_util::future::try_join_all;

use super::changes::{self, Targets};
use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::syntax::Standing::{Harmless, Honoured, Refused};
use crate::syntax::{Grammar, Options, values};
use crate::view::choice::{self, Choice};
use crate::view::{Element, Jobs, Reference, State};
use crate::{roles, say};

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "scancel",
    lists: &[
        (
            Honoured,
            "A,account= b,batch M,clusters|cluster= ctld f,full i,interactive me n,jobname|name= \
             w,nodelist= p,partition= q,qos= Q,quiet s,signal= t,states= u,user= v,verbose wckey=",
        ),
        (Harmless, "H,hurry"),
        (Refused, "R,reservation= sibling="),
    ],
    variables: "SCANCEL_ACCOUNT=account SCANCEL_BATCH=batch SCANCEL_FULL=full \
        SCANCEL_INTERACTIVE=interactive SCANCEL_NAME=name SCANCEL_PARTITION=partition \
        SCANCEL_QOS=qos SCANCEL_STATE=states SCANCEL_USER=user SCANCEL_WCKEY=wckey",
};

pub(super) async fn run(caller: Caller, options: Options, operands: Vec<String>) -> Result<u8> {
    let Caller { client, site, .. } = &caller;
    let references = choice::references(operands.iter().map(String::as_str))?;
    let (choice, signal) =
        (Choice::read(&options, site, client).await?, options.read("signal", values::signal)?);
    if references.is_empty() && choice.is_empty() {
        return Err(Fault::new("No job identification provided"));
    }
    if let Some(reference) = references.iter().find(|it| it.step.as_deref() == Some("extern")) {
        return Err(Fault::new(format_args!("Invalid job id {reference}")));
    }
    let (steps, whole): (Vec<_>, Vec<_>) = references.into_iter().partition(|it| it.step.is_some());
    let needs_processes = signal.is_some_and(|signal| signal != Signal::KILL);
    let is_chosen = |element: &Element<'_>| {
        let state = element.state();
        let has_effect = !state.is_over() && (state != State::Pending || !needs_processes);
        has_effect
            && choice.takes(element, state)
            && (!options.has("interactive") || confirm(element))
    };
    let mut status = 0;
    for reference in &steps {
        status |=
            signal_step(&caller, reference, signal.unwrap_or(Signal::KILL), is_chosen).await?;
    }
    let jobs = match operands.is_empty() {
        true => Jobs::matching(client, choice.filter(), false).await?,
        false => Jobs::named(client, &whole, false).await?,
    };
    let signal = signal.filter(|signal| *signal != Signal::KILL);
    let chosen = Vec::from_iter(jobs.elements().filter(is_chosen));
    if options.has("verbose") {
        chosen.iter().for_each(|it| say::note(format_args!("Terminating job {}", it.id())));
    }
    if let Some(named) =
        whole.first().filter(|_| signal.is_some() && chosen.is_empty() && !options.has("quiet"))
    {
        return Err(Fault::new(format_args!(
            "Kill job error on job id {named}: it is not running"
        )));
    }

    let is_narrowed = ["states", "nodelist", "interactive"].iter().any(|name| options.has(name));
    let (of_slurm, others) = chosen.into_iter().partition::<Vec<_>, _>(|it| it.plan().is_some());
    let mut refused = Vec::new();
    // A job of allot's own has no steps, so a signal goes where that job says.
    for (elements, has_steps) in [(of_slurm, true), (others, false)] {
        let change = signal.map_or(Change::Cancel, |name| audience(name, &options, has_steps));
        refused.extend(Targets::of(elements, is_narrowed).change(client, change).await?);
    }
    // A choice by name or partition is of those jobs that the user may cancel.
    refused.retain(|it| {
        !operands.is_empty() || options.has("user") || it.error.code != ErrorCode::Forbidden
    });
    Ok(status | changes::report(refused, true))
}

fn audience(name: Signal, options: &Options, has_steps: bool) -> Change {
    let main_only = options.last_of(&["batch", "full"]).map(|given| given.name == "batch");
    Change::Signal(NewSignal { name, main_only, steps_only: has_steps && main_only.is_none() })
}

fn confirm(element: &Element<'_>) -> bool {
    let question = format!("Cancel job_id={} name={} [y/n]? ", element.id(), element.job().name);
    let mut answer = String::new();
    say::out(&allot_model::printable(question)).is_ok()
        && stdin().read_line(&mut answer).is_ok()
        && answer.starts_with(['y', 'Y'])
}

async fn signal_step(
    Caller { client, .. }: &Caller,
    reference: &Reference,
    name: Signal,
    is_chosen: impl Fn(&Element<'_>) -> bool,
) -> Result<u8> {
    let mut jobs = Jobs::named(client, std::slice::from_ref(reference), false).await?;
    let Some(number) = reference.step.as_ref().and_then(|step| step.parse().ok()) else {
        let change = Change::Signal(NewSignal { name, main_only: Some(true), steps_only: false });
        return Ok(changes::report(
            Targets::of(jobs.elements().filter(is_chosen), true).change(client, change).await?,
            true,
        ));
    };
    jobs.add_steps(client).await?;
    let (command, mut rooms) = (roles::signal_command(number, name), Vec::new());
    for element in jobs.elements().filter(is_chosen) {
        let step =
            element.steps().iter().find(|step| step.id.number == number && step.ended.is_none());
        let own =
            element.running().filter(|it| step.is_some_and(|step| step.rooms.contains(it.task)));
        rooms.extend(own.map(|it| AttemptId {
            job: element.job().id,
            task: it.task,
            attempt: it.attempt,
        }));
    }
    let signal_in = async |room| {
        let mut channel = roles::exec(client, room, &command).await?;
        loop {
            match Frame::read(&channel.from_task.next().await?) {
                Frame::Control(Control::Exited { status: 0 } | Control::Closed) => return Ok(()),
                Frame::Control(Control::Exited { .. } | Control::Failed { .. }) => {
                    return Err(Fault::new(format_args!(
                        "step {reference} could not be signalled"
                    )));
                }
                _ => {}
            }
        }
    };
    try_join_all(rooms.into_iter().map(signal_in)).await.map(|_| 0)
}

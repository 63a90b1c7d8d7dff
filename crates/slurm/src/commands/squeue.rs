//! `squeue`

mod fields;

use allot_model::Span;
use allot_model::api::JobFilter;

use self::fields::StepRow;
use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::syntax::Standing::{Honoured, Refused};
use crate::syntax::{Grammar, Options};
use crate::view::choice::{self, Choice};
use crate::view::table::{self, Table};
use crate::view::{Element, Jobs, Reference, State, words};

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "squeue",
    lists: &[
        (
            Honoured,
            "A,account= a,all r,array array-unique M,clusters|cluster= o,format= O,Format= hide \
             i,iterate= j,jobs? local l,long me n,name= noconvert w,nodelist|nodes= h,noheader \
             p,partition= P,priority q,qos= S,sort= start t,states= s,steps? u,user|users= v,verbose",
        ),
        (Refused, "federation json L,licenses= R,reservation= sibling yaml"),
    ],
    variables: "SQUEUE_ACCOUNT=account SQUEUE_ARRAY=array SQUEUE_FORMAT2=Format \
        SQUEUE_FORMAT=format SQUEUE_NAMES=name SQUEUE_PARTITION=partition SQUEUE_QOS=qos \
        SQUEUE_SORT=sort SQUEUE_STATES=states SQUEUE_USERS=user",
};

/// How long a job that has ended is still shown, where its state is asked for.
pub(super) const MIN_JOB_AGE: Span = Span::from_seconds(300);
const USUAL_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STEP_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";

pub(super) async fn run(caller: Caller, mut options: Options, operands: Vec<String>) -> Result<u8> {
    if !options.has("jobs") && !options.has("steps") {
        super::refuse_operands(&operands)?;
    }
    // As in Slurm, a flag that chooses the columns overrides the user's usual format.
    if options.has("long") || options.has("start") || options.has("steps") {
        options.retain(|it| {
            !it.name.eq_ignore_ascii_case("format") || it.origin == crate::syntax::Origin::Flag
        });
    }
    let listed = [options.list("jobs"), options.list("steps")].concat();
    let references =
        choice::references(listed.into_iter().chain(operands.iter().map(String::as_str)))?;
    let mut choice = Choice::read(&options, &caller.site, &caller.client).await?;
    if options.has("start") {
        choice.states.get_or_insert(vec![State::Pending]);
    }
    super::iterate(&options, async || show(&caller, &options, &choice, &references).await).await
}

async fn show(
    Caller { client, site, .. }: &Caller,
    options: &Options,
    choice: &Choice<'_>,
    references: &[Reference],
) -> Result<String> {
    let wants_past = choice.states.iter().flatten().any(|state| state.is_over());
    let since = words::now() - MIN_JOB_AGE;
    let (usual, order) = match (options.has("start"), options.has("long")) {
        (true, _) => (START_FORMAT, "S"),
        (false, true) => (LONG_FORMAT, "P,t,-p"),
        (false, false) => (USUAL_FORMAT, "P,t,-p"),
    };
    let order = options.text("sort").unwrap_or(order);
    let needs_specs = wants_past
        || options.has("steps")
        || options.has("Format")
        || choice.needs_specs()
        || site.names_a_partition_twice()
        || fields::need_specs(options.text("format").unwrap_or(usual), order);
    let mut jobs = match references {
        [] if !needs_specs => Jobs::briefly(client, choice.filter()).await?,
        [] => {
            let filter = JobFilter { since: wants_past.then_some(since), ..choice.filter() };
            Jobs::matching(client, filter, wants_past).await?
        }
        named => Jobs::named(client, named, wants_past).await?,
    };
    if references.len() == 1 && references[0].indexes.is_none() && jobs.all().is_empty() {
        return Err(Fault::new("Invalid job id specified"));
    } else if options.has("steps") {
        jobs.add_steps(client).await?;
    }
    let is_shown = |element: &Element<'_>| {
        let state = element.state();
        let is_recent = || !references.is_empty() || element.ended() >= Some(since);
        choice.takes(element, state) && (!state.is_over() || wants_past && is_recent())
    };
    let mut elements = Vec::from_iter(jobs.elements().filter(is_shown));
    let has_header = !options.has("noheader");
    if options.has("steps") {
        let (fields, rows) = (fields::of_steps(), StepRow::all(&elements, references));
        let table = Table::chosen(&fields, options, STEP_FORMAT);
        return Ok(table.render(&rows, site, has_header));
    } else if options.has("array") || options.has("array-unique") {
        elements = elements.into_iter().flat_map(Element::unfolded).collect();
    }

    let fields = fields::of_jobs();
    let table = Table::chosen(&fields, options, usual);
    let compare = |letter, one: &_, other: &_| fields::compare(letter, one, other, site);
    table::sort(&mut elements, order, (&fields, site), compare).map_err(Fault::new)?;
    Ok(table.render(&elements, site, has_header))
}

//! `sacct`

mod fields;
mod row;

use allot_model::Time;
use allot_model::api::JobFilter;

use self::row::{Manner, Row};
use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::say;
use crate::syntax::Standing::{Harmless, Honoured, Refused};
use crate::syntax::{Grammar, Options, moments};
use crate::view::choice::{self, Choice};
use crate::view::table::{self, Field, Table};
use crate::view::{Element, Jobs, Reference, State, words};

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "sacct",
    lists: &[
        (
            Honoured,
            "A,account|accounts= L,allclusters X,allocations a,allusers array b,brief \
             M,clusters|cluster= delimiter= D,duplicates E,endtime= o,format|fields= h,help \
             e,helpformat|help-fields j,jobs= local l,long name= noconvert N,nodelist= n,noheader \
             p,parsable P,parsable2 r,partition= q,qos= S,starttime= s,states= u,user|uid= units= \
             v,verbose W,wckey|wckeys=",
        ),
        (Harmless, "c,completion federation T,truncate"),
        (
            Refused,
            "x,associations= B,batch-script C,constraints= env-vars f,file= F,flags= g,gid|group= \
             json I,ncpus= i,nnodes= R,reason= K,timelimit-max= k,timelimit-min= yaml",
        ),
    ],
    variables: "SACCT_FORMAT=format",
};

const USUAL_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask \
    AveVMSize MaxRSS MaxRSSNode MaxRSSTask AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU \
    MinCPUNode MinCPUTask AveCPU NTasks AllocCPUS Elapsed State ExitCode AveCPUFreq ReqCPUFreqMin \
    ReqCPUFreqMax ReqCPUFreqGov ReqMem ConsumedEnergy MaxDiskRead MaxDiskReadNode MaxDiskReadTask \
    AveDiskRead MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite ReqTRES AllocTRES \
    TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin \
    TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutMax TRESUsageOutMaxNode \
    TRESUsageOutMaxTask TRESUsageOutAve TRESUsageOutTot";

pub(super) async fn run(caller: Caller, options: Options, operands: Vec<String>) -> Result<u8> {
    super::refuse_operands(&operands)?;
    let Caller { client, site, .. } = &caller;
    if options.has("helpformat") {
        let titles = Vec::from_iter(fields::all().iter().map(|it| format!("{:19}", it.title())));
        return say::out(&String::from_iter(titles.chunks(4).map(|row| row.join(" ") + "\n")))
            .map(|()| 0);
    }
    let (references, mut choice) =
        (choice::references(options.list("jobs"))?, Choice::read(&options, site, client).await?);
    if references.is_empty() && choice.users.is_empty() && !options.has("allusers") {
        let identity = choice::identity(client).await?;
        if !identity.admin {
            choice.users.push(identity.user.to_string());
        }
    }
    let period = Period::read(&options, !references.is_empty())?;
    let mut jobs = match &references[..] {
        [] => {
            Jobs::matching(client, JobFilter { since: Some(period.from), ..choice.filter() }, true)
                .await?
        }
        named => Jobs::named(client, named, true).await?,
    };
    let wants_steps = !options.has("allocations");
    if wants_steps {
        jobs.add_steps(client).await?;
    }

    let fields = fields::all();
    let table = Table::of_titles(&fields, &format(&options), table::delimiter(&options))
        .map_err(Fault::new)?;
    let manner = Manner {
        is_terse: options.has("name") && table.fields().map(Field::title).eq(["JobIDRaw", "State"]),
        unit: options.read("units", unit)?,
        is_raw: options.has("noconvert"),
    };
    let mut elements = Vec::from_iter(jobs.elements());
    if options.has("array") {
        elements = elements.into_iter().flat_map(Element::unfolded).collect();
    }
    if options.has("duplicates") {
        elements = elements.into_iter().flat_map(Element::with_earlier).collect();
    }
    elements.retain(|it| choice.takes(it, it.recorded_state()) && period.holds(it));
    let rows = elements.into_iter().flat_map(|it| Row::all_of(it, wants_steps, manner));
    let is_named = |row: &Row<'_>| {
        Reference::allow_step(&references, &row.element, &row.number().unwrap_or_default())
    };
    say::out(&table.render(
        &Vec::from_iter(rows.filter(is_named)),
        site,
        !options.has("noheader"),
    ))?;
    Ok(0)
}

fn format(options: &Options) -> String {
    let fixed = match options.last_of(&["brief", "long"]).map(|given| given.name) {
        Some("brief") => Some(BRIEF_FORMAT),
        long => long.map(|_| LONG_FORMAT),
    };
    let is_flag = options.get("format").is_some_and(|it| it.origin == crate::syntax::Origin::Flag);
    let mut entries = if fixed.is_none() || is_flag { options.list("format") } else { Vec::new() };
    if let Some(fixed) = fixed {
        entries.insert(0, fixed);
    } else if entries.is_empty() {
        entries.push(USUAL_FORMAT);
    }
    entries.join(",")
}

fn unit(text: &str) -> std::result::Result<char, String> {
    let letter = text.to_uppercase().chars().next().filter(|letter| "KMGTP".contains(*letter));
    letter.ok_or("is one of K, M, G, T and P".into())
}

/// The time in which a job must have waited or run.
struct Period {
    from: Time,
    until: Time,
    /// A job counts only from when it could have started.
    needs_eligibility: bool,
}

impl Period {
    fn read(options: &Options, names_jobs: bool) -> Result<Self> {
        let moment = |text: &str| moments::past(text, words::now());
        let usual = match (names_jobs, options.has("states")) {
            (true, _) => Time::ZERO,
            (false, true) => words::now(),
            (false, false) => moment("today").map_err(Fault::new)?,
        };
        let (from, until) = (options.read("starttime", moment)?, options.read("endtime", moment)?);
        // The server's clock may be ahead of this machine's.
        let until = until
            .filter(|_| !options.text("endtime").is_some_and(|it| it.eq_ignore_ascii_case("now")));
        let needs_eligibility = !names_jobs && !options.has("states");
        Ok(Self {
            from: from.unwrap_or(usual),
            until: until.unwrap_or(Time::NEVER),
            needs_eligibility,
        })
    }

    fn holds(&self, element: &Element<'_>) -> bool {
        let is_kept_back = element.state() == State::Pending
            && element.eligible().is_none_or(|it| it > words::now());
        element.job().submitted <= self.until
            && element.ended().is_none_or(|ended| ended >= self.from)
            && !(self.needs_eligibility && is_kept_back)
    }
}

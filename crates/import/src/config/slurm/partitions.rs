//! Slurm's partitions. Ours have no limits or lists of their own, so each queue gets those of the
//! partitions that its account may use.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use allot_model::{DEFAULT, Memory, PartitionConfig, PartitionQuotas, Placement, Span};

use super::keys::SETTINGS;
use super::limits::Limits;
use super::policy::Policy;
use super::qos::Catalogue;
use super::values::{MEBIBYTES, TIME_LIMIT, YES, is_unlimited, tighter, words};
use crate::config::draft::{Draft, partition};
use crate::config::entry::{Entry, Fault};
use crate::config::notes::Notes;
use crate::config::values::partition_name;
use crate::slurm_conf::Statement;
use crate::trace::lay_out_slurm;

const MAX_PARTITIONS: usize = 1000;
/// Far more than Slurm has, and few enough that `DEFAULT` cannot multiply a file's size.
const MAX_KEYS: usize = 100;

struct Partition {
    /// With Slurm's name as its text.
    place: Entry,
    ours: String,
    max_time: Option<Span>,
    default_time: Option<Span>,
    memory_per_cpu: Option<Memory>,
    per_user: Limits,
    spreads: bool,
    is_default: bool,
    /// Its `State` lets it both take jobs and start them.
    is_up: bool,
    /// The accounts that it lists, and whether only they may use it. If not, they are denied it.
    accounts: (BTreeSet<String>, bool),
}

#[derive(Default)]
pub(super) struct Partitions {
    /// The default one is the first.
    all: Vec<Partition>,
    /// The accounts that any partition lists, each with the line of the first that does.
    listed: BTreeMap<String, usize>,
}

/// What the partitions allow one account.
#[derive(Default)]
pub(super) struct Access {
    /// Of each partition, whether it lists this account or one above.
    is_listed: Vec<bool>,
    /// Absent if no partition is closed to anyone.
    pub(super) allowed: Option<Vec<String>>,
    pub(super) default: Option<String>,
    pub(super) max_time: Option<Span>,
    pub(super) default_time: Option<Span>,
    pub(super) memory_per_cpu: Option<Memory>,
}

impl Partitions {
    pub(super) fn read(
        statements: &[Statement],
        lines: Vec<Entry>,
        policy: &Policy,
        catalogue: &mut Catalogue,
        draft: &mut Draft,
        notes: &mut Notes,
    ) -> Result<Self, Fault> {
        // The simulator lays out the nodes in the same way, so a replay finds these partitions.
        let (_, layout) =
            lay_out_slurm(statements).map_err(|(line, cause)| Fault::new(line, cause))?;
        let mut all = Vec::new();
        for line in with_defaults(lines)? {
            let is_merged = layout.is_merged(&line.text);
            let ours = if is_merged { DEFAULT.to_owned() } else { partition_name(&line.text) };
            all.push(Partition::read(line, ours, policy, catalogue, notes));
        }
        let declared = all.iter().rposition(|own| own.is_default);
        let chosen = layout.default_name().unwrap_or(DEFAULT);
        if let Some(first) = declared.or(all.iter().position(|own| own.ours == chosen)) {
            all[..=first].rotate_right(1);
        }
        if let Some(Partition { place, ours, .. }) = all.first().filter(|_| declared.is_none()) {
            notes.add(place, format!("none is the default, so jobs that name none go to `{ours}`"));
        }
        let mut listed = BTreeMap::new();
        for own in all.iter().rev() {
            listed.extend(own.accounts.0.iter().map(|name| (name.clone(), own.place.line)));
        }
        let partitions = Self { all, listed };
        partitions.configure(policy, draft, notes);
        partitions.note_differences(notes);
        Ok(partitions)
    }

    /// Each with the line of a partition that lists it.
    pub(super) fn listed_accounts(&self) -> impl Iterator<Item = (&str, usize)> {
        self.listed.iter().map(|(name, line)| (name.as_str(), *line))
    }

    pub(super) fn are_several(&self) -> bool {
        self.all.windows(2).any(|pair| pair[0].ours != pair[1].ours)
    }

    /// For an account that no partition lists.
    pub(super) fn common_access(&self, policy: &Policy) -> Rc<Access> {
        let access = self.access_with(vec![false; self.all.len()]);
        let memory_per_cpu =
            if self.all.is_empty() { policy.memory_per_cpu } else { access.memory_per_cpu };
        Rc::new(Access { memory_per_cpu, ..access })
    }

    /// A list that names an account also means those beneath it.
    pub(super) fn access(&self, account: &str, above: &Rc<Access>) -> Rc<Access> {
        if !self.listed.contains_key(account) {
            return Rc::clone(above);
        }
        let lists = self.all.iter().zip(&above.is_listed);
        let is_listed = lists.map(|(own, above)| *above || own.accounts.0.contains(account));
        Rc::new(self.access_with(is_listed.collect()))
    }

    fn access_with(&self, is_listed: Vec<bool>) -> Access {
        let open =
            self.all.iter().zip(&is_listed).filter(|(own, listed)| own.accounts.1 == **listed);
        let open = Vec::from_iter(open.map(|(own, _)| own));
        let allowed = BTreeSet::from_iter(open.iter().map(|own| own.ours.clone()));
        Access {
            is_listed,
            allowed: (!self.listed.is_empty()).then(|| Vec::from_iter(allowed)),
            default: open.first().map(|own| own.ours.clone()),
            max_time: most_lenient(open.iter().copied()).and_then(|own| own.max_time),
            default_time: open.first().and_then(|own| own.default_time),
            memory_per_cpu: open.first().and_then(|own| own.memory_per_cpu),
        }
    }

    /// Ours, each with those of Slurm's that it stands for.
    fn by_our_names(&self) -> BTreeMap<&str, Vec<&Partition>> {
        let mut ours = BTreeMap::<_, Vec<_>>::new();
        self.all.iter().for_each(|own| ours.entry(own.ours.as_str()).or_default().push(own));
        ours
    }

    fn configure(&self, policy: &Policy, draft: &mut Draft, notes: &mut Notes) {
        let placement = |spreads| if spreads { Placement::Spread } else { Placement::Pack };
        if self.all.is_empty() {
            draft.partitions.push(PartitionConfig {
                placement: placement(policy.spreads),
                ..partition(DEFAULT)
            });
        }
        for (name, members) in self.by_our_names() {
            let placement = placement(members.iter().all(|own| own.spreads));
            draft.partitions.push(PartitionConfig { placement, ..partition(name) });
            let each = members.iter().map(|own| own.per_user.clone());
            let user_max = each.reduce(|one, other| one.or(&other)).and_then(|all| all.quota());
            for own in &members {
                if own.per_user.quota() != user_max {
                    notes.add(
                        &own.place.about("QOS"),
                        "merged partitions have the loosest limit of any",
                    );
                }
                if own.accounts != members[0].accounts {
                    let effect = "an account that may use one of the merged partitions may \
                        use all their nodes";
                    notes.add(&own.place.about("AllowAccounts"), effect);
                }
            }
            if user_max.is_some() {
                let quotas = PartitionQuotas { user_max, ..PartitionQuotas::default() };
                draft.root.partitions.insert(name.to_owned(), quotas);
            }
        }
    }

    fn note_differences(&self, notes: &mut Notes) {
        let Some(first) = self.all.first() else { return };
        let lenient = most_lenient(self.all.iter()).unwrap_or(first);
        let renamed = self.all.iter().filter(|own| own.ours != own.place.text);
        let renamed =
            Vec::from_iter(renamed.map(|own| format!("{}: {}", own.place.text, own.ours)));
        if !renamed.is_empty() {
            let effect = "for scripts that name them, write in /etc/allot/slurm.yaml";
            notes.general(
                "partitions",
                format!("{effect} `partitions: {{{}}}`", renamed.join(", ")),
            );
        }
        for own in &self.all {
            let mut note = |key, effect: &str| notes.add(&own.place.about(key), effect);
            if own.ours == DEFAULT {
                note(
                    "Nodes",
                    "a node is in only one partition, so those that overlap or have ALL are \
                     merged into `default`",
                );
            } else {
                note("Nodes", &format!("start their agents with `--partition {}`", own.ours));
            }
            if own.max_time != lenient.max_time {
                note("MaxTime", &own.fate_of_max_time(lenient));
            }
            let by_default = "a queue has that of its default partition, also for jobs in another";
            if own.default_time != first.default_time {
                note("DefaultTime", by_default);
            }
            if own.memory_per_cpu != first.memory_per_cpu {
                note("DefMemPerCPU", by_default);
            }
        }
    }
}

/// The one with the longest time limit. One that is not up counts only if none is, or a retired
/// partition with no limit would lift the limits of those that are in use.
fn most_lenient<'a>(partitions: impl Iterator<Item = &'a Partition>) -> Option<&'a Partition> {
    partitions.max_by_key(|own| (own.is_up, own.max_time.is_none(), own.max_time))
}

/// Gives each partition what `PartitionName=DEFAULT` has set before it.
fn with_defaults(lines: Vec<Entry>) -> Result<Vec<Entry>, Fault> {
    let (mut defaults, mut names, mut partitions) = (Vec::new(), BTreeSet::new(), Vec::new());
    for mut line in lines {
        let is_kept = |usual: &&Entry| line.get(&usual.key).is_none();
        line.children = defaults.iter().filter(is_kept).chain(&line.children).cloned().collect();
        if line.children.len() > MAX_KEYS {
            return Err(line.fault(format!("a partition has at most {MAX_KEYS} settings")));
        } else if line.text.eq_ignore_ascii_case("DEFAULT") {
            defaults = line.children;
        } else if line.text.is_empty() || line.text.contains(char::is_whitespace) {
            return Err(line.fault(format!("{:?} is not a partition's name", line.text)));
        } else if !names.insert(line.text.clone()) {
            return Err(line.fault(format!("the partition {:?} is listed twice", line.text)));
        } else if names.len() > MAX_PARTITIONS {
            return Err(line.fault(format!("there are more than {MAX_PARTITIONS} partitions")));
        } else {
            partitions.push(Entry { queue: Some(line.text.as_str().into()), ..line });
        }
    }
    Ok(partitions)
}

/// Whether a setting asks for nothing but what allot does anyway.
fn changes_nothing(Entry { key, text, .. }: &Entry) -> bool {
    let usual: &[&str] = match key.as_str() {
        "State" => &["UP"],
        "PriorityTier" | "PriorityJobFactor" | "Priority" => &["1"],
        "MinNodes" => &["0", "1"],
        "OverSubscribe" | "Hidden" | "RootOnly" | "ExclusiveUser" | "ReqResv" => &["NO"],
        "AllowGroups" | "AllowQos" | "AllocNodes" => &["ALL"],
        "GraceTime" => &["0"],
        "MaxNodes" | "MaxCPUsPerNode" | "MaxMemPerNode" => return is_unlimited(text),
        _ => &[],
    };
    usual.iter().any(|word| text.eq_ignore_ascii_case(word))
}

impl Partition {
    fn read(
        mut line: Entry,
        ours: String,
        policy: &Policy,
        catalogue: &mut Catalogue,
        notes: &mut Notes,
    ) -> Self {
        line.take("Nodes");
        let written = line.take("QOS").filter(|name| !name.text.is_empty());
        let qos = written.as_ref().map(|name| catalogue.get(&name.text.to_lowercase()));
        let qos = qos.unwrap_or_default();
        if let Some(written) = written
            && (qos.per_account != Limits::default() || qos.per_user.jobs().is_some())
        {
            notes.add(&written, "of a partition's QOS only MaxTRESPerUser and MaxWall are kept");
        }
        let max_time = tighter(notes.take(&mut line, "MaxTime", TIME_LIMIT).flatten(), qos.wall);
        let default_time = notes.take(&mut line, "DefaultTime", TIME_LIMIT).flatten();
        let memory = notes.take(&mut line, "DefMemPerCPU", MEBIBYTES).flatten();
        let (is_default, spreads) =
            (notes.take(&mut line, "Default", YES), notes.take(&mut line, "LLN", YES));
        let accounts = take_accounts(&mut line, notes);
        let state = line.get("State").map(|state| state.text.to_uppercase());
        let is_up = !matches!(state.as_deref(), Some("DOWN" | "DRAIN" | "INACTIVE"));
        line.children.retain(|setting| !changes_nothing(setting));
        notes.rest(&mut line, SETTINGS);
        Self {
            place: line,
            ours,
            max_time,
            default_time: tighter(default_time, max_time),
            memory_per_cpu: memory.or(policy.memory_per_cpu),
            per_user: qos.per_user,
            spreads: policy.spreads || spreads == Some(true),
            is_default: is_default == Some(true),
            is_up,
            accounts,
        }
    }

    /// The note for a `MaxTime` that differs from that of the most `lenient` partition.
    fn fate_of_max_time(&self, lenient: &Self) -> String {
        let rule =
            "a time limit is a queue's, which has the longest of the partitions that it may use";
        if lenient.is_up && !self.is_up {
            "the partition is not up, so this counts only for a queue that may use none that is"
                .to_owned()
        } else if lenient.max_time.is_none() {
            let name = &lenient.place.text;
            format!("{rule}; {name:?} has none, so no limit is left for the queues that may use it")
        } else {
            rule.to_owned()
        }
    }
}

fn take_accounts(line: &mut Entry, notes: &mut Notes) -> (BTreeSet<String>, bool) {
    let is_limit = |list: &Entry| !list.text.is_empty() && !list.text.eq_ignore_ascii_case("ALL");
    let denied = line.take("DenyAccounts");
    let Some(allowed) = line.take("AllowAccounts").filter(is_limit) else {
        return (denied.iter().flat_map(words).collect(), false);
    };
    if let Some(denied) = denied {
        notes.add(&denied, "had no effect beside AllowAccounts");
    }
    (words(&allowed).collect(), true)
}

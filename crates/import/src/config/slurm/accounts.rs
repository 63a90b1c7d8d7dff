//! Makes a queue of each account.
//!
//! Only leaves take jobs, so the users of an account with others beneath it get a leaf of its name.
//! No two accounts have one name, and so an account's name always tells its leaf.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use allot_model::{DEFAULT, QueueConfig, Quota, Span, check_queue_path};

use super::dump::{Account, Dump};
use super::keys::{self, LIMITS};
use super::limits::{Limits, take_budget};
use super::partitions::{Access, Partitions};
use super::policy::Policy;
use super::qos::{Catalogue, Choice};
use super::rules::Roles;
use super::users::{Inherited, Members, take_shares, take_suspension};
use super::values::tighter;
use crate::config::access::everyone;
use crate::config::draft::Draft;
use crate::config::entry::{Entry, Fault};
use crate::config::notes::Notes;
use crate::config::values::usable_name;
use crate::config::weights;

struct Walk<'a> {
    dump: Dump,
    roles: &'a Roles,
    policy: &'a Policy,
    partitions: &'a Partitions,
    catalogue: &'a mut Catalogue,
    notes: &'a mut Notes,
    /// The accounts come from a dump, and not from the partitions' lists.
    has_users: bool,
    /// The names that were made up.
    new_names: BTreeSet<String>,
    /// The path for each account that takes jobs.
    leaves: BTreeMap<String, String>,
    /// What QOS allow each user, as long as that is the same for all.
    common_qos: Option<Option<Limits>>,
}

/// A queue, and its shares among its siblings.
type Weighed = (QueueConfig, f64);

pub(super) fn read(
    mut dump: Dump,
    (policy, partitions): (&Policy, &Partitions),
    catalogue: &mut Catalogue,
    draft: &mut Draft,
    notes: &mut Notes,
) -> Result<(), Fault> {
    let has_users = !dump.is_empty();
    dump.add_root(0);
    for (name, line) in partitions.listed_accounts() {
        let entry = keys::entry(line, "PartitionName", name);
        match (dump.has(name), has_users) {
            (true, _) => {}
            (false, true) => notes.add(&entry, format!("lists {name:?}, which the dump lacks")),
            (false, false) => {
                notes.add(
                    &entry,
                    "with no `sacctmgr dump`, anyone may use an account that it lists",
                );
                dump.add_account(0, entry);
            }
        }
    }
    let roles = Roles::take(&mut dump, notes);
    let (new_names, leaves, common_qos) = Default::default();
    let mut walk = Walk {
        dump,
        roles: &roles,
        policy,
        partitions,
        catalogue,
        notes,
        has_users,
        new_names,
        leaves,
        common_qos,
    };
    let open = walk.root(&mut draft.root)?;
    let Walk { leaves, common_qos, .. } = walk;
    drop_implied_defaults(&mut draft.root);
    if let Some(limits) = common_qos.flatten() {
        span_accounts(&mut draft.root, &limits);
    }
    if partitions.are_several() && has_quotas(&draft.root) {
        let effect = "Slurm counted all partitions together, and here each has the whole limit";
        notes.general("GrpTRES and MaxTRESPerUser", effect);
    }
    roles.add_rules(&leaves, open.as_deref(), draft, notes);
    Ok(())
}

impl Walk<'_> {
    /// Returns the name of the queue that is open to all, if there is one.
    fn root(&mut self, root: &mut QueueConfig) -> Result<Option<String>, Fault> {
        let mut account = self.dump.take_account(0);
        account.entry.queue = Some("".into());
        if let Some(limit) = account.entry.take("GrpTRES") {
            self.notes.add(&limit, "the root has the whole cluster, so this is left out");
        }
        account.entry.take("Fairshare");
        let usual =
            Inherited { jobs: None, is_suspended: false, wall: None, choice: Choice::usual() };
        let access = self.partitions.common_access(self.policy);
        let mut children = self.fill(root, account, &usual, &access)?;
        let mut open = None;
        if !self.policy.needs_associations {
            let name = self.free_name(DEFAULT.to_owned(), "");
            let mut leaf = QueueConfig {
                name: name.clone(),
                submitters: Some(everyone()),
                ..QueueConfig::default()
            };
            set_terms(&mut leaf, &access, None, None);
            children.push((leaf, 1.0));
            open = Some(name);
        }
        if children.is_empty() {
            return Err(Fault::general("has no account and no user"));
        }
        adopt(root, children);
        Ok(open)
    }

    fn account(
        &mut self,
        place: usize,
        parent: &Entry,
        (above, access): (&Inherited, &Rc<Access>),
    ) -> Result<Weighed, Fault> {
        let mut account = self.dump.take_account(place);
        let name = self.name(&mut account.entry, parent)?;
        let mut queue = QueueConfig { name, ..QueueConfig::default() };
        let shares = take_shares(&mut account.entry, self.notes);
        let (place, user_count) = (account.entry.about("Fairshare"), account.users.len());
        let children = self.fill(&mut queue, account, above, access)?;
        let shares = shares.unwrap_or_else(|| {
            let effect = "with `parent` its members competed with its siblings; here it weighs as \
                much as they do together";
            self.notes.add(&place, effect);
            let sum = children.iter().map(|(_, shares)| shares).sum();
            if children.is_empty() { user_count.max(1) as f64 } else { sum }
        });
        adopt(&mut queue, children);
        Ok((queue, shares))
    }

    /// Gives `queue` the settings of its account, and returns its children.
    fn fill(
        &mut self,
        queue: &mut QueueConfig,
        Account { mut entry, users, children }: Account,
        above: &Inherited,
        access: &Rc<Access>,
    ) -> Result<Vec<Weighed>, Fault> {
        let access = self.partitions.access(&entry.text, access);
        let own = above.take(&mut entry, self.notes)?;
        let mut limits = Limits::take(&mut entry, ["GrpTRES", "GrpJobs"], self.policy, self.notes);
        queue.budget = take_budget(&mut entry, self.policy, self.notes);
        queue.stopped = take_suspension(&mut entry, "GrpSubmitJobs") == Some(true);
        queue.admins = self.roles.admins_of(&entry.text);
        self.notes.rest(&mut entry, LIMITS);

        let members =
            Members::read(users, (&entry, &own), self.policy, self.catalogue, self.notes)?;
        let mut queues = Vec::new();
        if children.is_empty() && !entry.path().is_empty() {
            limits = limits.and(&self.fill_leaf(queue, &entry, &members, (&own, &access)));
        } else {
            let wall = self.catalogue.loosest(&own.choice, own.wall).wall;
            set_terms(queue, &access, wall, self.catalogue.usual_wall(&own.choice, own.wall));
            if !members.is_empty() {
                let mut inner = entry.clone();
                let mut leaf = QueueConfig { name: queue.name.clone(), ..QueueConfig::default() };
                if entry.path().is_empty() {
                    leaf.name = self.free_name(usable_name(&entry.text, &entry), &entry.text);
                }
                inner.place_under(&entry, &leaf.name)?;
                let limits = self.fill_leaf(&mut leaf, &inner, &members, (&own, &access));
                (leaf.max, leaf.max_running_jobs) = (limits.quota(), limits.jobs());
                queues.push((leaf, members.shares()));
            }
        }
        (queue.max, queue.max_running_jobs) = (limits.quota(), limits.jobs());
        for child in children {
            queues.push(self.account(child, &entry, (&own, &access))?);
        }
        Ok(queues)
    }

    /// Returns what the account's QOS allow its own jobs together.
    fn fill_leaf(
        &mut self,
        leaf: &mut QueueConfig,
        account: &Entry,
        members: &Members,
        (own, access): (&Inherited, &Access),
    ) -> Limits {
        let qos = self.catalogue.loosest(&own.choice, own.wall);
        leaf.stopped |= members.are_suspended_with(own);
        if self.has_users {
            members.configure(leaf, qos.per_user.and(&Limits::of_jobs(own.jobs)), self.notes);
        }
        for limits in members.limits_by_qos() {
            self.common_qos
                .get_or_insert_with(|| Some(limits.clone()))
                .take_if(|common| common != limits);
        }
        let wall = members.longest_wall(self.notes).unwrap_or(qos.wall);
        set_terms(leaf, access, wall, self.catalogue.usual_wall(&own.choice, own.wall));
        self.leaves.insert(account.text.clone(), account.path().to_owned());
        qos.per_account
    }

    fn name(&mut self, account: &mut Entry, parent: &Entry) -> Result<String, Fault> {
        let name = self.free_name(usable_name(&account.text, parent), &account.text);
        account.place_under(parent, &name)?;
        check_queue_path(account.path()).map_err(|invalid| account.fault(invalid.message))?;
        if name != account.text {
            let effect =
                "the queue is renamed, as allot cannot take that name; a rule leads jobs to it";
            self.notes.add(account, effect);
        }
        Ok(name)
    }

    /// `wanted`, with a number if it would be another account's name than `written`.
    fn free_name(&mut self, wanted: String, written: &str) -> String {
        let mut name = wanted.clone();
        let mut number = self.new_names.len();
        while name != written && (self.dump.has(&name) || !self.new_names.insert(name.clone())) {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        name
    }
}

/// `wall` is the most that the account allows a job, and `usual_wall` one that names no QOS.
fn set_terms(
    queue: &mut QueueConfig,
    access: &Access,
    wall: Option<Span>,
    usual_wall: Option<Span>,
) {
    let most = tighter(access.max_time, wall);
    let usual = tighter(tighter(access.default_time, usual_wall), most);
    (queue.max_time_limit, queue.default_time_limit) = (most, usual);
    queue.default_memory_per_cpu = access.memory_per_cpu;
    queue.allowed_partitions.clone_from(&access.allowed);
    queue.default_partition.clone_from(&access.default);
}

fn adopt(parent: &mut QueueConfig, children: Vec<Weighed>) {
    let shares: Vec<_>;
    (parent.queues, shares) = children.into_iter().unzip();
    weights::assign(parent.queues.iter_mut().collect(), &shares, &vec![0; shares.len()]);
    // A child has no way to undo what it would inherit.
    for child in &parent.queues {
        parent.max_time_limit.take_if(|_| child.max_time_limit.is_none());
        parent.default_time_limit.take_if(|_| child.default_time_limit.is_none());
        parent.default_memory_per_cpu.take_if(|_| child.default_memory_per_cpu.is_none());
    }
}

/// With no default time limit here or above, the longest is the default.
fn drop_implied_defaults(queue: &mut QueueConfig) {
    queue.default_time_limit.take_if(|usual| Some(*usual) == queue.max_time_limit);
    if queue.default_time_limit.is_none() {
        queue.queues.iter_mut().for_each(drop_implied_defaults);
    }
}

/// A QOS counts a user's jobs in all accounts together, and so does the root.
fn span_accounts(root: &mut QueueConfig, limits: &Limits) {
    fn drop_repeats(queues: &mut [QueueConfig], limits: &Limits) {
        for queue in queues {
            queue.user_max.take_if(|own| Some(&*own) == limits.quota().as_ref());
            queue.user_max_running_jobs.take_if(|own| Some(*own) == limits.jobs());
            drop_repeats(&mut queue.queues, limits);
        }
    }
    (root.user_max, root.user_max_running_jobs) = (limits.quota(), limits.jobs());
    drop_repeats(&mut root.queues, limits);
    // A partition's QOS overrides only the resources that it names.
    for partition in root.partitions.values_mut() {
        if let (Some(Quota::Each(own)), Some(Quota::Each(mut all))) =
            (&mut partition.user_max, limits.quota())
        {
            all.append(own);
            *own = all;
        }
    }
}

fn has_quotas(queue: &QueueConfig) -> bool {
    queue.max.is_some()
        || queue.user_max.is_some()
        || queue.limits.values().any(|own| own.max.is_some())
        || queue.queues.iter().any(has_quotas)
}

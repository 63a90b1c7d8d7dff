//! YARN's `fair-scheduler.xml`.

use allot_model::{PartyLimits, QueueConfig};

mod minimum;
mod queue;
mod resources;
mod rules;

use super::access;
use super::draft::Draft;
use super::entry::{Entry, Fault};
use super::hadoop::{NO_BOOKING, NO_MASTERS, NO_TASK_CAP};
use super::names::Names;
use super::notes::{Effects, Notes};
use super::values::COUNT;

const HADOOP_1: &str = "is from Hadoop 1, and had no effect in YARN";

/// For the elements of a queue or a user, and those at the top.
const EFFECTS: &Effects = &[
    ("maxAMShare", NO_MASTERS),
    ("queueMaxAMShareDefault", NO_MASTERS),
    ("maxContainerAllocation", NO_TASK_CAP),
    ("reservation*", NO_BOOKING),
    ("*Reservations", NO_BOOKING),
    ("*QueryLimit", "is Impala's, and is left out; `limits` can cap running jobs in the same way"),
    ("maxRunningJobs", "had no effect, as YARN calls it `maxRunningApps`"),
    ("*Maps", HADOOP_1),
    ("*Reduces", HADOOP_1),
    ("*MaxJobsDefault", HADOOP_1),
    ("defaultPoolSchedulingMode", HADOOP_1),
    ("include", "no other file is read, so its queues are missing"),
];

pub(super) fn read(mut file: Entry, notes: &mut Notes) -> Result<Draft, Fault> {
    let mut names = Names::default();
    let root = queue::take_root(&mut file, &mut names, notes)?;
    let mut draft = Draft { root, ..Draft::default() };
    take_users(&mut file, &mut draft.root, notes)?;
    rules::take(&mut file, &mut draft, &names, notes);
    notes.rest(&mut file, EFFECTS);
    Ok(draft)
}

fn take_users(file: &mut Entry, root: &mut QueueConfig, notes: &mut Notes) -> Result<(), Fault> {
    root.user_max_running_jobs = notes.take(file, "userMaxAppsDefault", COUNT);
    for mut user in file.take_all(|key| key == "user") {
        let name = user.take_text("name").ok_or_else(|| user.fault("this user has no name"))?;
        if let Some(most) = notes.take(&mut user, "maxRunningApps", COUNT)
            && let Some(party) = access::user(&name, &user, notes)
        {
            let limits = PartyLimits { max_running_jobs: Some(most), ..PartyLimits::default() };
            if root.limits.insert(party, limits).is_some() {
                notes.add(&user, "is given twice, and the last counts");
            }
        }
        notes.rest(&mut user, EFFECTS);
    }
    Ok(())
}

//! What makes a job valid, whatever the cluster.

use super::{JobSpec, MAX_GANG_TASKS, MAX_GROUPS, MAX_INDEX_WITH_ID, MAX_TASKS};
use crate::name::check_text;
use crate::{GPU, Invalid, Resources, Span, WHOLE};

const MAX_COMMENT_BYTES: usize = 16 << 10;
const MAX_STRETCHES: usize = 100_000;

fn refuse(key: &str, message: &str) -> Result<(), Invalid> {
    Err(Invalid::new(message).at(key))
}

impl JobSpec {
    /// Checks all that can be judged without a cluster. A command is the driver's to require.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_with_groups(MAX_GROUPS)
    }

    /// As `validate`, for a job that a driver has made. It may have up to `groups` groups, or the
    /// usual most if that is more.
    pub fn validate_with_groups(&self, groups: usize) -> Result<(), Invalid> {
        if let Some(name) = &self.name {
            check_text(name).map_err(|error| error.at("name"))?;
        }
        for text in self.tags.iter().flat_map(|(key, value)| [key, value]) {
            check_text(text).map_err(|error| error.at("tags"))?;
        }
        if self.comment.as_ref().is_some_and(|text| text.len() > MAX_COMMENT_BYTES) {
            return refuse("comment", &format!("has at most {MAX_COMMENT_BYTES} bytes"));
        }
        self.validate_groups(groups.max(MAX_GROUPS))?;
        self.validate_array()?;
        self.validate_nodes()?;
        let most = if self.gang { MAX_GANG_TASKS } else { MAX_TASKS };
        if !(1..=most).contains(&self.task_count()) {
            let kind = if self.gang { "gang" } else { "job" };
            return refuse("tasks", &format!("a {kind} has from 1 to {most} tasks"));
        }
        check_request(&self.resources)?;
        if self.time_limit == Some(Span::ZERO) {
            return refuse("time_limit", "must be above zero; leave it out for no limit");
        }
        if self.script.as_ref().is_some_and(|script| script.trim().is_empty()) {
            return refuse("script", "is empty");
        }
        if self.warn_to.is_some() && self.warn_signal.is_none() {
            return refuse("warn_to", "applies only to a job with a `warn_signal`");
        }
        if self.is_interactive() && self.task_count() > 1 {
            return refuse(
                "tasks",
                "a job with a terminal or stdin has one task; `allot exec` leads into any task of a larger one",
            );
        }
        if self.detached_limit.is_some() && !self.is_interactive() {
            return refuse("detached_limit", "applies only to a job with a terminal or stdin");
        } else if self.detached_limit == Some(Span::ZERO) {
            return refuse("detached_limit", "must be above zero");
        }
        match self.env.keys().find(|key| key.is_empty() || key.contains(['=', '\0'])) {
            Some(key) => refuse("env", &format!("{key:?} cannot name a variable")),
            None => Ok(()),
        }
    }

    fn validate_array(&self) -> Result<(), Invalid> {
        if self.indexes.is_some() && (self.tasks != 1 || !self.groups.is_empty()) {
            refuse("indexes", "takes the place of `tasks` and `groups`, so leave those out")
        } else if self.indexes.is_some() && self.gang {
            refuse("indexes", "does not apply to a gang, whose tasks count from 0")
        } else if self.indexes.as_ref().is_some_and(|it| it.stretches() > MAX_STRETCHES) {
            let message = format!("has at most {MAX_STRETCHES} stretches of consecutive tasks");
            refuse("indexes", &message)
        } else if self.task_ids && self.indexes.is_none() {
            refuse("task_ids", "applies only to a job with `indexes`")
        } else if self.id_count() > u64::from(MAX_INDEX_WITH_ID) + 2 {
            refuse("indexes", &format!("go up to {MAX_INDEX_WITH_ID} where each task has an id"))
        } else if self.max_running == Some(0) {
            refuse("max_running", "must be at least 1")
        } else if self.max_running.is_some() && self.gang {
            refuse("max_running", "does not apply to a gang, whose tasks all run at once")
        } else if self.first_only && !self.gang {
            refuse("first_only", "applies only to a gang; add `gang: true`")
        } else {
            Ok(())
        }
    }

    fn validate_nodes(&self) -> Result<(), Invalid> {
        for (key, nodes) in [("only_nodes", &self.only_nodes), ("avoid_nodes", &self.avoid_nodes)] {
            nodes.iter().try_for_each(|node| check_text(node)).map_err(|error| error.at(key))?;
        }
        if self.max_per_node == Some(0) {
            refuse("max_per_node", "must be at least 1")
        } else if self.same.is_some() && !self.gang {
            refuse("same", "applies only to a gang; add `gang: true`")
        } else {
            Ok(())
        }
    }

    fn validate_groups(&self, most: usize) -> Result<(), Invalid> {
        if self.groups.len() > most {
            return Err(Invalid::new(format!("a job has at most {most}")).at("groups"));
        }
        if !self.groups.is_empty() && self.tasks != 1 {
            return Err(Invalid::new("with `groups`, each group has its own `tasks`").at("tasks"));
        }
        for (index, group) in self.groups.iter().enumerate() {
            let checked = if group.tasks == 0 {
                Err(Invalid::new("must be at least 1").at("tasks"))
            } else if self.groups[..index].iter().any(|other| other.name == group.name) {
                Err(Invalid::new(format!("two groups are named {:?}", group.name)).at("name"))
            } else {
                let name = check_text(&group.name).map_err(|error| error.at("name"));
                name.and(check_request(&group.resources))
            };
            checked.map_err(|error| error.at(format_args!("groups[{index}]")))?;
        }
        Ok(())
    }
}

fn check_request(resources: &Resources) -> Result<(), Invalid> {
    match resources.get(GPU) {
        Some(gpus) if gpus > WHOLE && !gpus.is_multiple_of(WHOLE) => {
            let message = "ask for a share of one GPU (below 1) or for whole GPUs";
            Err(Invalid::new(message).at("resources.gpu"))
        }
        _ => Ok(()),
    }
}

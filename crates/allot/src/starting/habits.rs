//! Habits from Slurm that mean something else here, and would otherwise go wrong unseen.

use allot_model::JobSpec;

const PLACEHOLDERS: [(&str, &str); 6] = [
    ("%j", "{job}"),
    ("%J", "{job}"),
    ("%A", "{job}"),
    ("%a", "{task}"),
    ("%N", "{node}"),
    ("%u", "{user}"),
];
const OWN_PLACEHOLDERS: [&str; 6] = ["{job}", "{name}", "{task}", "{attempt}", "{node}", "{user}"];
const VARIABLES: [(&str, &str); 8] = [
    ("SLURM_ARRAY_TASK_ID", "ALLOT_TASK"),
    ("SLURM_PROCID", "ALLOT_TASK"),
    ("SLURM_JOB_ID", "ALLOT_JOB"),
    ("SLURM_ARRAY_JOB_ID", "ALLOT_JOB"),
    ("SLURM_CPUS_PER_TASK", "ALLOT_CPUS"),
    ("SLURM_NTASKS", "ALLOT_TASKS"),
    ("SLURM_JOB_NODELIST", "ALLOT_HOSTS"),
    ("SLURM_SUBMIT_DIR", "PWD"),
];

/// One warning for each habit that the job shows.
pub(crate) fn of(job: &JobSpec) -> Vec<String> {
    let mut warnings = Vec::new();
    for path in job.output.iter().chain(&job.errors) {
        let found = PLACEHOLDERS.iter().find(|(theirs, _)| path.contains(theirs));
        if let Some((theirs, ours)) = found {
            warnings.push(format!("{theirs} stays as it is in {path}; write {ours}"));
        }
        let rest = OWN_PLACEHOLDERS.iter().fold(path.clone(), |rest, own| rest.replace(own, ""));
        if rest.starts_with('~') || rest.contains(['$', '{']) {
            let own = OWN_PLACEHOLDERS.join(", ");
            warnings.push(format!("in {path}, nothing is filled in but {own}"));
        }
    }
    let code = job
        .script
        .iter()
        .flat_map(|script| script.lines())
        .chain(job.command.iter().map(|it| &**it));
    let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with('#')));
    for (theirs, ours) in VARIABLES {
        if !job.env.contains_key(theirs) && code.iter().any(|line| line.contains(theirs)) {
            warnings.push(format!("{theirs} is not set in a task; read {ours}"));
        }
    }
    if code.iter().any(|line| line.split_whitespace().next() == Some("srun")) {
        warnings.push(
            "srun works only in a job of sbatch, which `allot slurm install` gives you".into(),
        );
    }
    warnings
}

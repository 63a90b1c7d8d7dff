//! The examples at the end of each command's `--help`.

use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Command, CommandFactory};

/// Each line is shown by every command that it begins with. Two spaces part it from its purpose.
const EXAMPLES: &str = "\
run --local -- echo hello  Run a command with no set-up
run --gpu 1 --time-limit 2h -- python train.py  Run on a GPU, and watch
run -f jobs.yaml  Run a file's jobs
run --stdin -- sort -u  Read a pipe or a file on stdin
run --tty -- python -m pdb train.py  In a debugger
shell --gpu 1 --time-limit 2h  Your shell, beside a GPU
shell --image python:3.13  In a container
attach 7  After a lost connection
exec 7 -- nvidia-smi  Look at its GPUs
exec 7 --task 2 --tty -- bash  A shell inside one task
forward 7 8888  Open localhost:8888 for its Jupyter
forward 7 9000:6006  Its port 6006, as 9000 here
submit --tasks 100 -- sh -c './fit --seed $ALLOT_TASK'  A parameter sweep
submit --gang --tasks 4 --gpu 8 -- python train.py  Tasks that start together
submit --script train.sh -- --epochs 3  Copy a script, and read its directives
submit --indexes 1-99:2 --max-running 8 -- ./fit  Odd numbers, eight at a time
submit --gang --first-only --tasks 4 --cpu 32 -- mpirun ./solve  128 ranks of MPI
submit --after 7 -- ./report  Once job 7 has succeeded
submit --dry-run -f jobs.yaml  See what would happen
wait 7 8  Until both are over
jobs --queue research  What waits or runs there
jobs --node n1 --since 1d  What has run there lately
jobs --state failed --user ada  What went wrong for one user
job 7  By its id
job train --json  The newest of that name, for a script
logs --follow 7  Until the job is over
logs 7 --task 3  One task's output
why 7  What it waits for, and until when
cancel 7 8  End both
cancel 7 --task 3,7-9  End some of its tasks
cancel --user ada --state pending  All that match; it asks first
hold 7  Start no more of its tasks
hold --queue research  Everything there
release 7  Undo that
requeue 7  Start it again, at no cost in retries
retry 7  Its failed tasks, as a new job
retry --name sweep  Those of every failed job of that name
signal USR1 7  To all its processes
signal INT 7 --task 0 --main-only  To one task's main process
update 7 --priority 10 --max-running 4  Put it first, and cap it
update 7 --time-limit 12h  Give it longer, or shorter
update --user ada --state pending --to-queue spare  Move all that match
scale 7 16  Give job 7 sixteen tasks
slurm install /usr/local/bin  Then sbatch job.sh, as ever
top  Press q to leave
open  The overview
open 7  Job 7's page
queues --partition gpu  The tree in one partition
queues --users  Each user's recent use and budget
nodes --json  Every field, for a script
events --follow  The last hour's, and then each new one
events --job 7  One job's whole story
events --after 4711 --follow --json  Go on where a reader left off
usage --since 7d --by user  The last week
usage --since 2026-01 --until 2026-02 --csv  January, for a spreadsheet
node drain n1  Start nothing more there
node drain n1 n2 --reason 'bad DIMM' --wait  Say why, and wait until they are idle
node resume n1  Undo that
node set n1 --partition gpu --label rack=r1  Move and label it
node remove n1  Forget it
window create repair --node n1 n2 --from 18:00 --for 2h  Have them empty then
window create lab --selector rack=r1 --from 2h --for 3h --queue course  Book a rack
window list  With the work that is in their way
window delete repair  End it, or call it off
config init cluster.yaml  Start from advised settings
config check cluster.yaml  Needs no server
config apply --dry-run cluster.yaml  See who would be evicted
config apply cluster.yaml  Put it in force
config show  The server's, with defaults
config import capacity-scheduler.xml  Print YARN's queues as ours
config import slurm.conf hpc.cfg  Slurm's partitions, and the accounts of `sacctmgr dump hpc`
token create --user ada --group vision  Let a user in
token create --agent  Let machines join
token create --login  Let a login machine vouch for its users
token list  Without their secrets
token revoke 3  By its id in that list
whoami  Your name and groups
user set ada --group vision  No new token is needed
user list  With their groups
user remove ada  And offer to end her jobs
audit --json  For a script
sim scenario.yaml  Sum up what would happen
sim scenario.yaml --why train --at 10m  Ask about one moment
sim week.yaml --config a.yaml --config b.yaml  Compare two configurations
sim sacct.txt --nodes '64 x cpu=48,gpu=4'  Replay Slurm's log
export --since 7d  Print last week as a scenario
backup /backups/allot.db  Beside a running server
up  A cluster of this machine
up --config cluster.yaml --listen 0.0.0.0:7420  With queues, for others to join
server --listen 0.0.0.0:7420 --store postgres://db/allot  One of several, for failover
server --login-socket --notify /etc/allot/mail  With no tokens here, and with mail
login-socket  With ALLOT_SERVER and ALLOT_TOKEN set
agent --server head:7420  With ALLOT_TOKEN set
agent --server head:7420 --partition gpu --label rack=r1  Say where it belongs
init  With sudo; prints the command for each node
init --listen 10.0.0.1:7420  On one network only
join head TOKEN  With sudo, and a token from `init`
join head TOKEN --partition gpu  With any flags of `agent`
doctor  With sudo, for the package's agent
doctor --server head:7420 --fence-gpus  For an agent with these flags
kube  With the usual kubeconfig, and a queue for each namespace
kube --config queues.yaml  With queues in allot's or YuniKorn's format
schema job  For an editor to complete job files
completions bash  Put `source <(allot completions bash)` in ~/.bashrc
completions zsh  Save it as `_allot` in a folder of $fpath
completions fish  Save it as ~/.config/fish/completions/allot.fish";

/// The whole command line, with its examples.
pub(crate) fn command() -> Command {
    crate::Arguments::command().mut_subcommands(|command| with_examples(command, ""))
}

fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXAMPLES.lines().filter_map(|line| line.split_once("  "))
}

fn with_examples(command: Command, parents: &str) -> Command {
    let words = format!("{parents}{} ", command.get_name());
    let command = command.mut_subcommands(|command| with_examples(command, &words));
    let own: Vec<_> =
        examples().filter(|(line, _)| format!("{line} ").starts_with(&words)).collect();
    let Some(width) = own.iter().map(|(line, _)| line.len()).max() else { return command };
    let (heading, mut text) = (command.get_styles().get_header(), StyledStr::new());
    // Writing to a string cannot fail.
    let _ = write!(text, "{heading}Examples:{heading:#}");
    for (line, purpose) in own {
        let _ = write!(text, "\n  allot {line:width$}  {purpose}");
    }
    if let Some(more) = command.get_after_help() {
        let _ = write!(text, "\n\n{}", more.ansi());
    }
    command.after_help(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_parses() {
        assert_eq!(examples().count(), EXAMPLES.lines().count());
        for (line, _) in examples() {
            let words = shlex::split(&format!("allot {line}")).unwrap();
            command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }

    /// A doc comment on a struct of arguments would take its place.
    #[test]
    fn a_command_keeps_its_description_when_its_arguments_are_built() {
        for mut command in command().get_subcommands().cloned() {
            let about = command.get_about().cloned();
            command.build();
            assert_eq!(command.get_about(), about.as_ref());
        }
    }

    #[test]
    fn every_command_has_an_example() {
        let mut left = vec![command()];
        while let Some(command) = left.pop() {
            assert!(command.get_after_help().is_some(), "{}", command.get_name());
            left.extend(command.get_subcommands().filter(|own| !own.is_hide_set()).cloned());
        }
    }
}

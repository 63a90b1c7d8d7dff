//! The common options of `#PBS` lines, in the words of `sbatch`.

/// Also gives what has no translation.
pub(super) fn translate(words: Vec<String>) -> (Vec<String>, Vec<String>) {
    let (mut flags, mut left_out) = (Vec::new(), Vec::new());
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        let (option, attached) = word.split_at_checked(2).unwrap_or((&word, ""));
        let value = match attached {
            "" => words.next_if(|next| !next.starts_with('-')).unwrap_or_default(),
            attached => attached.to_owned(),
        };
        let name = match (option, &*value) {
            ("-N", _) => "job-name",
            ("-A", _) => "account",
            ("-q", _) => "partition",
            ("-o", _) => "output",
            ("-e", _) => "error",
            ("-t" | "-J", _) => "array",
            ("-l", list) => {
                for entry in list.split(',') {
                    match resource(entry) {
                        Some(translated) => flags.extend(translated),
                        None => left_out.push(format!("-l {entry}")),
                    }
                }
                continue;
            }
            // Both are what sbatch does anyway.
            ("-V", _) | ("-j", "oe") => continue,
            _ => {
                left_out.push(option.to_owned());
                continue;
            }
        };
        flags.push(format!("--{name}={value}"));
    }
    (flags, left_out)
}

fn resource(entry: &str) -> Option<Vec<String>> {
    let (name, value) = entry.split_once('=')?;
    if name == "walltime" {
        return Some(vec![format!("--time={value}")]);
    }
    // As in `nodes=2:ppn=8` and `select=2:ncpus=8:mem=4gb`.
    let part = |part: &str| {
        let (name, value) = part.split_once('=')?;
        let option = match name {
            "nodes" | "select" => "nodes",
            "ppn" | "mpiprocs" => "ntasks-per-node",
            "ncpus" => "mincpus",
            "gpus" | "ngpus" => "gpus-per-node",
            "mem" => "mem",
            "pmem" => "mem-per-cpu",
            _ => return None,
        };
        Some(format!("--{option}={value}"))
    };
    entry.split(':').map(part).collect()
}

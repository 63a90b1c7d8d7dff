# shellcheck shell=bash
# What the cases and the tools' checks have in common. They run as the user, beside a cluster.

# Usage: eventually COMMAND..., which has PATIENCE seconds to succeed.
eventually() {
    local end=$((SECONDS + ${PATIENCE:-20}))
    until "$@" &>/dev/null; do
        if ((SECONDS > end)); then
            echo "gave up waiting for: $*"
            "$@" >&2
            return 1
        fi
        sleep 0.1
    done
}

# Usage: says TEXT COMMAND...
says() {
    local said
    said=$("${@:2}") || return
    [[ $said == "$1" ]] || { echo "it said: $said" >&2; return 1; }
}

# Compares stdin with the lines that are given, in any order.
expect() {
    diff <(printf '%s\n' "$@" | sort) <(sort)
}

submit() {
    sbatch --parsable "$@" | cut -d ';' -f 1
}

# Waits until each of these jobs has left the queue, or all jobs if none is named.
finish() {
    local IFS=,
    eventually says '' squeue --noheader ${1:+"--jobs=$*"}
}

running() {
    eventually says R squeue --noheader --jobs "$1" --format %t
}

# The states of a job, or of an array's elements, without the `by UID` of a cancelled one.
states() {
    sacct -X --noheader --parsable2 --jobs "$1" --format State | cut -d ' ' -f 1 | sort | xargs
}

# Usage: ended_as JOB STATE..., in alphabetical order. Slurm's accounting lags behind its queue.
ended_as() {
    eventually says "${*:2}" states "$1"
}

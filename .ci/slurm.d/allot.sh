# shellcheck shell=bash disable=SC2154
# An allot cluster that answers to Slurm's commands. `cluster` reads this file.

start_cluster() {
    local node
    install "$ALLOT" bin/allot
    unset ALLOT_SERVER ALLOT_TOKEN
    export PATH=$scratch/bin:$PATH ALLOT_HOME=$scratch/home
    cat >cluster.yaml <<'END'
scheduling: {preemption_delay: 0s, grace_period: 10s}
partitions: [{name: main}]
root: {default_partition: main}
queues: [{name: owner, guaranteed: {cpu: 8}}, {name: default}]
END
    allot server --config cluster.yaml --listen 10.77.0.254:7700 &>logs/server &
    eventually allot nodes
    for node in "${nodes[@]}"; do
        on_node "$node" allot agent --partition main --resources cpu=4,memory=8Gi &>"logs/$node" &
        # In order, since of like nodes the one that joined first is chosen first.
        eventually has_joined "$node"
    done
    allot slurm install "$scratch/bin" >logs/install
    user_variables+=(
        ALLOT_SERVER=https://10.77.0.254:7700
        "ALLOT_TOKEN=$(allot token create --user "$USER_OF_JOBS" 2>/dev/null)"
    )
    if as_user test -r "$ALLOT_HOME"; then
        echo "the user can read the admin's home" >&2
        return 1
    fi
}

has_joined() {
    grep -qw "$1" <<<"$(allot nodes)"
}

stop_cluster() {
    # Without this home, the command would reach whichever server the caller uses.
    [[ ${ALLOT_HOME:-} == "$scratch/home" ]] || return
    allot cancel --yes --user "$USER_OF_JOBS"
    # Tasks outlive their agent, so they get the time to end first.
    for _ in {1..150}; do
        [[ $(for node in "${nodes[@]}"; do ip netns pids "$node"; done |
            xargs -r ps -o user= -p) == *"$USER_OF_JOBS"* ]] || break
        sleep 0.1
    done
    jobs -p | xargs -r kill
    wait
}

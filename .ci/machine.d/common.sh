#!/bin/bash
# Comes before each script that runs in a guest. Checks may run in any order, so each begins by
# putting the machine in the state that it needs.
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "status $? from: $BASH_COMMAND" >&2' ERR
install -d -m 1777 /srv/work
cd /srv/work

fail() {
    echo "$*" >&2
    exit 1
}

# same WANTED FOUND
same() {
    [[ $1 == "$2" ]] || fail "expected '$1', and found '$2'"
}

# has PART TEXT
has() {
    [[ $2 == *"$1"* ]] || fail "'$1' is not in: $2"
}

# refused COMPLAINT COMMAND...
refused() {
    local output
    if output=$("${@:2}" 2>&1); then fail "this succeeded: ${*:2}: $output"; fi
    has "$1" "$output"
}

eventually() {
    local began=$SECONDS
    until "$@" &>/run/last-try; do
        ((SECONDS - began < 180)) || fail "gave up waiting for: $*: $(</run/last-try)"
        sleep 0.5
    done
}

# log_in USER LINE runs a shell's line in a session of logind's, as SSH would.
log_in() {
    runuser --login "$1" --command "$2"
}

# allot as Ada, with the token that `allot init` gave her.
ada() {
    timeout 180 runuser --user ada -- allot "$@"
}

# Ada runs a job, and gets only its output.
run() {
    ada run --quiet "$@"
}

# shows FILTER COMMAND... succeeds if jq's filter is true of the command's JSON.
shows() {
    allot "${@:2}" --json | jq --exit-status "$1"
}

# hold NAME [FLAG...] starts a task that runs until `release NAME`, and prints its job's id.
hold() {
    rm -f "$1".{started,released}
    ada submit "${@:2}" -- sh -c \
        "echo before; echo \$\$ >$1.started; until [ -e $1.released ]; do sleep 0.5; done; echo after"
    eventually test -s "$1.started"
}

release() {
    touch "$1.released"
}

# The job of `hold` ends well, in its first attempt and with all its output.
ran_through() {
    ada wait "$1"
    same $'before\nafter' "$(ada logs "$1")"
    shows '.attempts | length == 1' job "$1"
}

# Leaves the package installed, its server running, and its agent running with these flags.
# shellcheck disable=SC2120 # Checks give them.
set_up() {
    local flags=(--slots 3 "$@")
    [[ -e /usr/bin/allot ]] || dpkg --install /mnt/allot_*.deb
    systemctl --quiet is-active allot-server || SUDO_USER=ada allot init
    if [[ $(cat /var/lib/allot/flags 2>/dev/null) != "${flags[*]}" ]] ||
        ! systemctl --quiet is-active allot-agent; then
        rm -f /var/lib/allot/flags
        allot token create --agent | allot join head - "${flags[@]}"
        echo "${flags[*]}" >/var/lib/allot/flags
    fi
}

# Leaves a machine that has never had allot.
wipe() {
    dpkg --purge allot
    rm -rf /var/lib/allot{,-server} /etc/allot ~ada/.local/share/allot
}

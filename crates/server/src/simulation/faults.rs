//! What goes wrong in a story.

use super::agent::Agent;
use super::server::Server;
use super::world::{Clock, World};

#[derive(Debug, Clone, Copy)]
enum Fault {
    ServerCrashes,
    ServerPauses,
    /// Nobody knows whether it was stored.
    CommitFails,
    AgentCrashes,
    AgentPauses,
    KeeperIsKilled,
    MachineReboots,
    OldEndIsRepeated,
    ReportsAreLost,
    OrdersAreLost,
    AllIsLost,
    ReportsStall,
    OrdersStall,
}

/// Each story has a mix of its own, so that some are dense with faults that are otherwise rare.
pub(super) struct Mix(Vec<Fault>);

impl Mix {
    pub(super) fn any(clock: &mut Clock) -> Self {
        use Fault::*;
        let kinds = [
            ServerCrashes,
            ServerPauses,
            CommitFails,
            AgentCrashes,
            AgentPauses,
            KeeperIsKilled,
            MachineReboots,
            OldEndIsRepeated,
            ReportsAreLost,
            OrdersAreLost,
            AllIsLost,
            ReportsStall,
            OrdersStall,
        ];
        let weighted = |kind| vec![kind; clock.random.choice([1, 1, 1, 8]).unwrap()];
        Self(kinds.into_iter().flat_map(weighted).collect())
    }

    pub(super) fn strike(&self, servers: &mut [Server], agents: &mut [Agent], world: &mut World) {
        let fault = *world.clock.random.choice(&self.0).unwrap();
        let leader = servers.iter().position(Server::is_leading).unwrap_or(0);
        let (server, agent) = (&mut servers[leader], world.clock.random.choice(agents).unwrap());
        // Some end at once, and some outlast the lease and `node_timeout`.
        let longest = world.clock.random.choice([100, 2000, 10_000]).unwrap();
        let until = world.clock.after_any(1..=longest);
        let (name, span) = (agent.machine.name(), until - world.now());
        world.note(format_args!("FAULT {fault:?} for {span}: server {leader}, or {name}"));
        match fault {
            Fault::ServerCrashes => server.crash(until, world),
            Fault::ServerPauses => server.pause(until),
            Fault::CommitFails => server.step_down(world),
            Fault::AgentCrashes => agent.crash(until, world),
            Fault::AgentPauses => agent.pause(until),
            Fault::KeeperIsKilled => agent.machine.kill_keeper(world),
            Fault::MachineReboots => {
                agent.crash(until, world);
                agent.machine.reboot(world);
            }
            Fault::OldEndIsRepeated => agent.machine.repeat_old_end(world.now()),
            of_the_network => {
                let World { network, clock, .. } = world;
                let Some(wire) = network.any_wire(clock) else { return };
                match of_the_network {
                    Fault::ReportsAreLost => wire.reports.cut(clock),
                    Fault::OrdersAreLost => wire.orders.cut(clock),
                    Fault::ReportsStall => wire.reports.stall(until),
                    Fault::OrdersStall => wire.orders.stall(until),
                    _ => {
                        wire.reports.cut(clock);
                        wire.orders.cut(clock);
                    }
                }
            }
        }
    }
}

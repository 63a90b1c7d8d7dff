//! One seed's story: work under faults, and then calm.

use allot_model::{Name, Span, Time};
use allot_store::JobRecord;

use super::agent::{Agent, Machine};
use super::clients::{self, Request};
use super::faults::Mix;
use super::server::Server;
use super::witness::Breach;
use super::world::{Bug, World};

pub(super) const FAULTS_PER_STORY: u64 = 50;
const SERVERS: usize = 2;
/// Far more than the work that is left when the faults stop.
const CALM: Span = Span::from_seconds(600);

pub(super) struct Story {
    world: World,
    servers: Vec<Server>,
    agents: Vec<Agent>,
    nodes: Vec<Name>,
}

type Outcome = Result<(), (Breach, String)>;

impl Story {
    pub(super) fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut world = World::new(seed, bug);
        world.store.config = clients::config(seed);
        world.witness.nodes_get_removed = world.clock.one_in(5);
        let random = &mut world.clock.random;
        let nodes = Vec::from_iter((0..random.u32(2..=4)).map(|index| format!("n{index}").into()));
        let agent =
            |name: &Name| Agent::new(Machine::new(name.clone(), random.u32(4..=6)), SERVERS);
        let agents = nodes.iter().map(agent).collect();
        Self { world, servers: (0..SERVERS).map(Server::new).collect(), agents, nodes }
    }

    pub(super) fn keep_diary(&mut self) {
        self.world.diary = Some(String::new());
    }

    pub(super) fn diary(&self) -> &str {
        self.world.diary.as_deref().unwrap_or_default()
    }

    pub(super) fn tell(&mut self) -> Outcome {
        self.suffer_faults()?;
        self.calm_down()?;
        self.world.witness.audit(&self.world.store);
        self.world.witness.breach.take().map_or(Ok(()), Err)
    }

    fn suffer_faults(&mut self) -> Outcome {
        let clock = &mut self.world.clock;
        let (mix, longest_gap) = (Mix::any(clock), clock.random.choice([300, 2000, 5000]).unwrap());
        let mut next_request = Time::ZERO;
        for _ in 0..FAULTS_PER_STORY {
            let next_fault = self.world.clock.after_any(1..=longest_gap);
            while self.world.now() < next_fault {
                if next_request <= self.world.now() {
                    next_request = self.world.clock.after_any(1..=1000);
                    let request = Request::any(&self.nodes, &mut self.world);
                    self.ask(&request);
                }
                self.step()?;
            }
            mix.strike(&mut self.servers, &mut self.agents, &mut self.world);
        }
        Ok(())
    }

    fn calm_down(&mut self) -> Outcome {
        let deadline = self.world.now() + CALM;
        while self.world.now() < deadline {
            for request in Request::to_wind_down(&self.nodes, &self.world.store) {
                self.ask(&request);
            }
            // Longer than any fault lasts.
            let next_look = self.world.clock.after(Span::from_seconds(15));
            while self.world.now() < next_look {
                self.step()?;
            }
            let is_idle = self.agents.iter().all(|agent| agent.machine.holds_nothing());
            if is_idle && self.world.store.jobs.values().all(JobRecord::is_settled) {
                return Ok(());
            }
        }
        let unsettled = self.world.store.jobs.values().filter(|job| !job.is_settled());
        Err((Breach::NeverEnded, format!("{:?}", Vec::from_iter(unsettled))))
    }

    /// A server that has been deposed may not know it yet, so each is asked.
    fn ask(&mut self, request: &Request) {
        self.world.note(format_args!("asked: {request:?}"));
        for server in &mut self.servers {
            server.ask(request.clone(), &mut self.world);
        }
    }

    fn step(&mut self) -> Outcome {
        for agent in &mut self.agents {
            agent.machine.step(&mut self.world);
        }
        for agent in &mut self.agents {
            agent.step(&mut self.world);
        }
        for server in &mut self.servers {
            server.step(&mut self.world);
        }
        self.world.clock.leap();
        self.world.witness.breach.take().map_or(Ok(()), Err)
    }
}

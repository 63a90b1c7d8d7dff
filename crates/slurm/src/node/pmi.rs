//! PMI-1, by which MPICH and its kin learn their ranks and each other's addresses.
//!
//! A request is a line such as `cmd=put kvsname=N key=K value=V`. What a task puts can be got on
//! other nodes after the next barrier.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::messages::{Pairs, Report, World};
use crate::link::Link;

const MAXES: &str = "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024";

pub(super) struct Exchange<'a> {
    link: &'a Link,
    world: World,
    local_tasks: usize,
    store: RefCell<Store>,
    /// How many barriers have been passed.
    barriers: watch::Sender<u64>,
}

#[derive(Default)]
struct Store {
    known: Pairs,
    /// Those that other nodes have yet to hear.
    new: Pairs,
    at_barrier: usize,
    /// Ranks that have joined, and have not taken their leave.
    joined: BTreeSet<u32>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(link: &'a Link, world: World, local_tasks: usize) -> Self {
        let known = Pairs::from([("PMI_process_mapping".to_owned(), world.mapping.clone())]);
        let store = RefCell::new(Store { known, ..Store::default() });
        Self { link, world, local_tasks, store, barriers: watch::Sender::new(0) }
    }

    pub(super) async fn serve(&self, rank: u32, socket: UnixStream) -> io::Result<()> {
        let mut lines = BufReader::new(socket).lines();
        while let Some(line) = lines.next_line().await? {
            if let Some(answer) = self.answer(rank, &line).await {
                lines.get_mut().write_all(format!("{answer}\n").as_bytes()).await?;
            }
        }
        Ok(())
    }

    pub(super) fn pass_barrier(&self, pairs: Pairs) {
        self.store.borrow_mut().known.extend(pairs);
        self.barriers.send_modify(|passed| *passed += 1);
    }

    /// Whether the others would wait for ever for this rank, now that it has ended.
    pub(super) fn is_missed(&self, rank: u32) -> bool {
        self.store.borrow().joined.contains(&rank)
    }

    async fn answer(&self, rank: u32, line: &str) -> Option<String> {
        let fields = BTreeMap::from_iter(line.split(' ').filter_map(|it| it.split_once('=')));
        let field = |name| fields.get(name).copied().unwrap_or_default();
        Some(match field("cmd") {
            "init" => {
                self.store.borrow_mut().joined.insert(rank);
                let code = if field("pmi_version") == "1" { 0 } else { -1 };
                format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "get_maxes" => MAXES.to_owned(),
            "get_appnum" => "cmd=appnum rc=0 appnum=0".to_owned(),
            "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname={}", self.world.name),
            "get_universe_size" => format!("cmd=universe_size rc=0 size={}", self.world.size),
            "put" => {
                let (store, pair) = (&mut *self.store.borrow_mut(), (field("key"), field("value")));
                for pairs in [&mut store.known, &mut store.new] {
                    pairs.insert(pair.0.to_owned(), pair.1.to_owned());
                }
                "cmd=put_result rc=0 msg=success".to_owned()
            }
            "get" => match self.store.borrow().known.get(field("key")) {
                Some(value) => format!("cmd=get_result rc=0 msg=success value={value}"),
                None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
            },
            "barrier_in" => {
                self.wait_at_barrier().await;
                "cmd=barrier_out rc=0".to_owned()
            }
            "finalize" => {
                self.store.borrow_mut().joined.remove(&rank);
                "cmd=finalize_ack rc=0".to_owned()
            }
            "abort" => {
                let status = field("exitcode").parse::<i32>().ok().map(|code| code as u8);
                self.link.push(&Report::Aborted(status));
                return None;
            }
            // A request to spawn has many lines, of which the last is answered.
            "" if line != "endcmd" => return None,
            "" => "cmd=spawn_result rc=-1".to_owned(),
            other => {
                format!("cmd={}_result rc=-1 msg=unsupported", other.trim_end_matches("_name"))
            }
        })
    }

    async fn wait_at_barrier(&self) {
        let mut passed = self.barriers.subscribe();
        {
            let store = &mut *self.store.borrow_mut();
            store.at_barrier = (store.at_barrier + 1) % self.local_tasks;
            if store.at_barrier == 0 {
                self.link.push(&Report::Barrier(std::mem::take(&mut store.new)));
            }
        }
        // Waiting fails only if the sender is gone, and `self` holds the sender.
        let _ = passed.changed().await;
    }
}

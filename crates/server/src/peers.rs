//! Where a gang's tasks run, encoded once for all of its nodes.

use std::sync::OnceLock;

use allot_model::protocol::{Gang, Order};
use serde_json::value::{RawValue, to_raw_value};

/// So many make an order of some kilobytes.
const PEERS_PER_ORDER: usize = 256;

/// The first connection that needs an encoding makes it, so the scheduler's thread makes none.
pub(crate) struct PeerList {
    gang: Gang,
    whole: OnceLock<Box<RawValue>>,
    orders: OnceLock<Vec<Box<RawValue>>>,
}

impl PeerList {
    pub(crate) fn new(gang: Gang) -> Self {
        Self { gang, whole: OnceLock::new(), orders: OnceLock::new() }
    }

    /// The `gang` of each start, for an agent that cannot share peers among starts.
    pub(crate) fn whole(&self) -> &RawValue {
        self.whole.get_or_init(|| encode(&self.gang))
    }

    /// The orders that make this a connection's gang.
    pub(crate) fn orders(&self) -> &[Box<RawValue>] {
        self.orders.get_or_init(|| {
            let mut parts = self.gang.peers.chunks(PEERS_PER_ORDER).map(<[_]>::to_vec);
            let first = Gang { peers: parts.next().unwrap_or_default(), port: self.gang.port };
            let orders = [Order::Gang(first)].into_iter().chain(parts.map(Order::MorePeers));
            orders.map(|order| encode(&order)).collect()
        })
    }
}

fn encode(value: &impl serde::Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("peers hold only text and numbers")
}

#[cfg(test)]
mod tests {
    use allot_model::{JobId, Name};

    use super::*;

    #[test]
    fn a_long_list_comes_in_parts_that_add_up_to_it() {
        let nodes: Vec<Name> = (0..600).map(|index| format!("n{index}").into()).collect();
        let gang = Gang::new(JobId(7), nodes.iter().map(|node| (node, &**node)));
        let list = PeerList::new(gang.clone());
        let read = list.orders().iter().map(|order| serde_json::from_str(order.get()).unwrap());
        let expected = [
            Order::Gang(Gang { peers: gang.peers[..256].to_vec(), port: 20_007 }),
            Order::MorePeers(gang.peers[256..512].to_vec()),
            Order::MorePeers(gang.peers[512..].to_vec()),
        ];
        assert_eq!(read.collect::<Vec<Order>>(), expected);
    }
}

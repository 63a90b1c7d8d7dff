//! Whether a node has the devices for a pod, from its drivers or from a device plugin.

use allot_engine::{Class, Supposition};
use allot_model::{Name, Resources};

use super::{Profile, Rules};
use crate::devices::Ended;
use crate::object::Node;

impl Rules {
    pub(super) fn admits_devices(&self, profile: &Profile, node: &Node) -> Result<(), Name> {
        self.judge_plugins(&profile.constraints.from_plugins, node, |_| 0)?;
        let demand = profile.constraints.devices.as_ref();
        demand.map_or(Ok(()), |demand| self.devices.admits((demand, &node.metadata)))
    }

    pub(super) fn allows_devices(
        &self,
        class: Class,
        node: &str,
        Supposition { added, .. }: Supposition<'_>,
        ended: Ended<'_>,
    ) -> Result<(), Name> {
        let constraints_of = |class| self.profiles.get(class).map(|profile| &profile.constraints);
        let own = constraints_of(class);
        let own = own.filter(|own| own.devices.is_some() || !own.from_plugins.is_empty());
        let Some((own, its_node)) = own.and_then(|own| Some((own, self.nodes.get(node)?))) else {
            return Ok(());
        };
        let added = || added.iter().filter_map(|(class, at)| Some((constraints_of(*class)?, *at)));
        self.judge_plugins(&own.from_plugins, its_node, |resource| {
            let mut others = Vec::from_iter(
                added().filter(|(_, at)| *at == node).map(|(other, _)| &other.from_plugins),
            );
            if let Ended::These(attempts) = ended {
                others.extend(self.residents.holders_on(node, attempts).map(|it| &it.from_plugins));
            }
            others.iter().filter_map(|amounts| amounts.get(resource)).fold(0, u64::saturating_add)
        })?;
        let Some(demand) = &own.devices else { return Ok(()) };
        let added = added().filter_map(|(other, at)| Some((other.devices.as_deref()?, at)));
        self.devices.allows((demand, &its_node.metadata), added, (ended, &self.nodes))
    }

    /// The engine sees one amount where a plugin's devices and a driver's count as the same, but a
    /// container's request is served only by the plugin.
    fn judge_plugins(
        &self,
        request: &Resources,
        node: &Node,
        taken: impl Fn(&str) -> u64,
    ) -> Result<(), Name> {
        let is_short = |(resource, amount): &(&str, u64)| {
            let there = node.allocatable.get(resource).unwrap_or(0);
            self.devices.has_any_as(resource, &node.metadata)
                && taken(resource).saturating_add(*amount) > there
        };
        match request.iter().find(is_short) {
            Some((resource, _)) => {
                Err(format!("with too few {resource} from a device plugin").into())
            }
            None => Ok(()),
        }
    }
}

//! From a role's device ids to nodes, and the GPUs on each.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use reroll_config::Config;
use reroll_protocol::Failure;

/// The machines of a run.
pub struct Nodes<'a>(pub &'a Config);

/// One machine's share of some devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The prefix that runs a command on that machine, such as `ssh host`. Empty for this one.
    pub command: Vec<String>,
    /// The GPUs, by their numbers on that machine.
    pub gpus: Vec<u32>,
    /// The address at which that machine reaches the first node.
    pub home: IpAddr,
}

impl Nodes<'_> {
    /// The first node's address: loopback, unless there are other nodes.
    pub fn home(&self) -> IpAddr {
        let stated = self.0.node_address.as_ref().filter(|_| !self.0.node_commands.is_empty());
        stated.and_then(|text| text.parse().ok()).unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// Without `node_commands` there is one node, whatever the file was written for.
    pub(crate) fn locate(&self, device: u32) -> (usize, u32) {
        match self.0.num_gpus_per_node.filter(|_| !self.0.node_commands.is_empty()) {
            Some(each) => (device as usize / each, device % each as u32),
            None => (0, device),
        }
    }

    /// The nodes that hold these devices, in order. Without devices, it is this machine alone.
    pub fn holding(&self, devices: &[u32]) -> Result<Vec<Node>, Failure> {
        let mut gpus = BTreeMap::<usize, Vec<u32>>::new();
        for (node, gpu) in devices.iter().map(|&device| self.locate(device)) {
            gpus.entry(node).or_default().push(gpu);
        }
        if gpus.is_empty() {
            gpus.insert(0, Vec::new());
        }
        let commands = &self.0.node_commands;
        let node = |(index, gpus): (usize, _)| {
            let command =
                index.checked_sub(1).map_or(Some(""), |at| commands.get(at).map(|it| &**it));
            let command = command.ok_or_else(|| {
                Failure::invalid(format!(
                    "device_mapping reaches node {index}, and node_commands ends at node {}",
                    commands.len()
                ))
            })?;
            let command = command.split_whitespace().map(str::to_owned).collect();
            Ok(Node { command, gpus, home: self.home() })
        };
        gpus.into_iter().map(node).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_count_through_the_nodes() {
        let mut config = Config { num_gpus_per_node: Some(4), ..Config::default() };
        assert_eq!(Nodes(&config).holding(&[3, 4]).unwrap()[0].gpus, [3, 4]);
        config.node_commands = vec!["ssh b".into()];
        let nodes = Nodes(&config).holding(&[3, 4, 6]).unwrap();
        assert_eq!((nodes[0].command.len(), &nodes[0].gpus[..]), (0, &[3][..]));
        assert_eq!((nodes[1].command.join(" "), &nodes[1].gpus[..]), ("ssh b".into(), &[0, 2][..]));
        assert!(Nodes(&config).holding(&[8]).unwrap_err().message.contains("node 2"));
    }
}

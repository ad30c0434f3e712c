//! Talos's ingress firewall must let in milner, and what the other nodes send.
//!
//! A rule that lists a port lets in only its subnets. With `ingress: block` that is all that gets in, and
//! one rule is enough; without it, every rule for the port has to agree.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use milner_model::Role;

use super::addresses::{has_flannel, pod_subnet};
use super::{Verdict, refuse};
use crate::MachineConfig;
use crate::fields::Field;
use crate::generate::Generator;
use crate::yaml::Yaml;

const DEFAULT_ACTION: &str = "NetworkDefaultActionConfig";

/// A connection that the node has to accept.
struct Flow<'a> {
    service: Service,
    sender: &'a str,
    from: Ipv4Addr,
}

#[derive(Clone, Copy)]
struct Service {
    name: &'static str,
    protocol: &'static str,
    port: u16,
}

const fn tcp(name: &'static str, port: u16) -> Service {
    Service {
        name,
        protocol: "tcp",
        port,
    }
}

const TALOS: Service = tcp("the Talos API", 50000);
const TRUSTD: Service = tcp("trustd", 50001);
const KUBERNETES: Service = tcp("the Kubernetes API", 6443);
const ETCD: [Service; 2] = [tcp("etcd", 2379), tcp("etcd", 2380)];
const KUBELET: Service = tcp("the kubelet", 10250);
const FLANNEL: Service = Service {
    name: "the pod network",
    protocol: "udp",
    port: 4789,
};

/// One verdict for each flow, so that each is traced to the patch that shut it out.
pub(super) fn check(config: &MachineConfig, ours: &Generator) -> Vec<Verdict> {
    let blocks = config.text_in(DEFAULT_ACTION, "ingress") == Some("block");
    let rules = Vec::from_iter(config.all("NetworkRuleConfig"));
    let cidr = ours.spec.network.cidr;
    let mut verdicts = Vec::new();
    for Flow {
        service,
        sender,
        from,
    } in flows(config, ours)
    {
        let Service {
            name,
            protocol,
            port,
        } = service;
        let shut_out = format!("shuts {sender} ({from}) out of {name}, on {protocol} port {port}");
        let mut for_the_port = rules.iter().filter(|rule| covers(rule, service));
        if blocks {
            if !for_the_port.any(|rule| admits(rule, from)) {
                let hint = format!(
                    "add these rules to the patch:\n\n{}",
                    sufficient_rules(cidr, pod_subnet(config))
                );
                let field = format!("{DEFAULT_ACTION}.ingress");
                verdicts.push(refuse(
                    field.as_str(),
                    format!("its firewall {shut_out}"),
                    hint,
                ));
            }
        } else if let Some(rule) = for_the_port.find(|rule| !admits(rule, from)) {
            let why = format!(
                "its rule {} {shut_out}",
                rule.text_at("name").unwrap_or_default()
            );
            let subnet = if cidr.contains(&from) {
                &cidr.to_string()
            } else {
                pod_subnet(config)
            };
            let hint = format!(
                "add `- subnet: {subnet}` to that rule's `ingress`, and except no part of it"
            );
            verdicts.push(refuse(Field::of(rule, "ingress"), why, hint));
        }
    }
    verdicts
}

fn flows<'a>(config: &MachineConfig, ours: &Generator<'a>) -> Vec<Flow<'a>> {
    let is_control_plane = ours.node.role == Role::ControlPlane;
    let mut flows = Vec::new();
    let mut add = |service, sender, from| {
        flows.push(Flow {
            service,
            sender,
            from,
        })
    };
    let host = ours.spec.host_of(ours.node).gateway(ours.spec.network.cidr);
    add(TALOS, "this host", host);
    if is_control_plane {
        add(KUBERNETES, "this host", host);
    }
    // A pod on another node comes from that node's address. Without workers there is no other.
    if !ours.spec.has_workers()
        && let Ok(pods) = pod_subnet(config).parse::<Ipv4Net>()
        && let Some(pod) = pods.hosts().nth(1)
    {
        add(KUBERNETES, "the pods", pod);
    }

    // The firewall trusts whatever comes through KubeSpan, which is all that the nodes send each other.
    let kubespan = config
        .document("KubeSpanConfig")
        .or(config.at("machine.network.kubespan"));
    if kubespan.is_some_and(|kubespan| kubespan.flag("enabled") == Some(true)) {
        return flows;
    }
    for peer in ours
        .spec
        .nodes
        .iter()
        .filter(|peer| peer.name != ours.node.name)
    {
        let mut services = match (is_control_plane, peer.role) {
            (true, Role::ControlPlane) => vec![KUBERNETES, ETCD[0], ETCD[1], KUBELET],
            (true, Role::Worker | Role::Vm) => vec![KUBERNETES, TRUSTD],
            (false, Role::ControlPlane) => vec![KUBELET],
            (false, Role::Worker | Role::Vm) => Vec::new(),
        };
        if has_flannel(config) && (is_control_plane || ours.control_planes_bring_flannel) {
            services.push(FLANNEL);
        }
        for service in services {
            add(service, &peer.name, peer.ip);
        }
    }
    flows
}

fn covers(rule: &Yaml, service: Service) -> bool {
    let has_port = |item: &Yaml| {
        let text = item.text().unwrap_or_default();
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        matches!((low.parse(), high.parse()), (Ok(low), Ok(high)) if (low..=high).contains(&service.port))
    };
    let protocol = rule.text_at("portSelector.protocol").unwrap_or_default();
    protocol.eq_ignore_ascii_case(service.protocol)
        && rule.items_at("portSelector.ports").iter().any(has_port)
}

/// An `except` counts against every subnet of its rule.
fn admits(rule: &Yaml, from: Ipv4Addr) -> bool {
    let is_in = |key| {
        let mut subnets = rule
            .items_at("ingress")
            .iter()
            .filter_map(|entry| entry.text_at(key)?.parse::<Ipv4Net>().ok());
        subnets.any(|subnet| subnet.contains(&from))
    };
    is_in("subnet") && !is_in("except")
}

/// They suit every node, at any size of the cluster.
fn sufficient_rules(cidr: Ipv4Net, pods: &str) -> String {
    format!(
        "\
---
apiVersion: v1alpha1
kind: NetworkRuleConfig
name: cluster-tcp
portSelector: {{protocol: tcp, ports: [2379-2380, 6443, 10250, 50000-50001]}}
ingress: [{{subnet: {cidr}}}]
---
apiVersion: v1alpha1
kind: NetworkRuleConfig
name: cluster-udp
portSelector: {{protocol: udp, ports: [4789]}}
ingress: [{{subnet: {cidr}}}]
---
apiVersion: v1alpha1
kind: NetworkRuleConfig
name: pods-to-kubernetes
portSelector: {{protocol: tcp, ports: [6443]}}
ingress: [{{subnet: {pods}}}]"
    )
}

//! The Talos gRPC messages, clients and servers that milner uses, generated from `proto/`.

/// Messages shared by the services.
pub mod common {
    tonic::include_proto!("common");
}

/// `machine.MachineService`, and from Talos 1.13 `machine.ImageService` and `machine.LifecycleService`.
pub mod machine {
    tonic::include_proto!("machine");
}

/// `cluster.ClusterService`.
pub mod cluster {
    tonic::include_proto!("cluster");
}

/// `cosi.resource.State`, and the specs of the resources read through it.
pub mod cosi {
    tonic::include_proto!("cosi.resource");
}

//! The Talos gRPC messages and services that milner uses.

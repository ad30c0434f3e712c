//! Compiles the `.proto` files, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = [
        "machine.proto",
        "cluster.proto",
        "cosi.proto",
        "lifecycle.proto",
    ];
    let builder = tonic_prost_build::configure()
        .build_transport(false)
        .generate_default_stubs(true);
    builder.compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}

# What real Talos needs of the internet: names, the time and container images. All of it is inside the lab.
# shellcheck shell=bash

# Reserved for documentation, so no cluster's subnet has it. Guests reach it through their gateway.
INTERNET=192.0.2.1

start_internet() {
    ip address add "$INTERNET/32" dev lo
    # libvirt's dnsmasq answers the guests from this file.
    echo "$INTERNET time.cloudflare.com registry.lab" >>/etc/hosts
    start_time_server
    start_registry
    fill_registry
}

# With -x it serves the host's clock and never sets it.
start_time_server() {
    setsid "$LAB_SERVERS/usr/sbin/chronyd" -d -x -u root "bindaddress $INTERNET" allow 'local stratum 1' 'cmdport 0' \
        'bindcmdaddress /' 'pidfile /run/chronyd.pid' </dev/null &>"$LAB_DIR/log/time.log" &
    await chronyd $! "$LAB_DIR/log/time.log" test -e /run/chronyd.pid
}

start_registry() {
    cat >"$LAB_DIR/registry.yaml" <<END
version: 0.1
log: {level: error, accesslog: {disabled: true}}
http: {addr: "$INTERNET:5000"}
storage: {filesystem: {rootdirectory: "$LAB_DIR/registry"}}
END
    setsid "$LAB_SERVERS/usr/bin/docker-registry" serve "$LAB_DIR/registry.yaml" </dev/null &>"$LAB_DIR/log/registry.log" &
    await docker-registry $! "$LAB_DIR/log/registry.log" listens "$INTERNET" 5000
}

# A node asks a mirror for an image by its name without the registry's host.
fill_registry() {
    local image names='.manifests[].annotations["org.opencontainers.image.ref.name"] // empty'
    for image in $(jq -r "$names" "$LAB_TALOS/registry/index.json"); do
        skopeo copy --quiet --dest-tls-verify=false "oci:$LAB_TALOS/registry:$image" "docker://registry.lab:5000/${image#*/}"
    done
}

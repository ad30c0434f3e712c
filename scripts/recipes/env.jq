# The exports of `just env`, from a spec.
@sh "export PATH=\($bin):\"$PATH\"",
@sh "export MILNER_DEFAULT_CONFIG=\(.files[0])",
@sh "export KUBECONFIG=\(.cluster.secrets_dir + "/kubeconfig")",
@sh "export TALOSCONFIG=\(.cluster.secrets_dir + "/talosconfig")",
@sh "export LIBVIRT_DEFAULT_URI=\(.host.uri)"

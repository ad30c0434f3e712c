# The config of `just smoke`, from the user's spec.
"cluster = { name = \($name | tojson), talos_version = \(.cluster.talos_version | tojson), secrets_dir = 'secrets' }",
"host = { \(.host | {uri, data_root, arch, accel, overcommit: (.overcommit // false)} | to_entries | map("\(.key) = \(.value | tojson)") | join(", ")) }",
"image.factory = \(.image.factory | tojson)",
(.image.ca // empty | "image.ca = \(tojson)"),
"network = { cidr = '10.213.0.0/24', vip = true }",
"control_plane = { memory = '4GiB', disk = '10GiB' }",
"workers = { memory = '2GiB', disk = '10GiB', volumes.data = '1GiB' }"

# With a real password, keep this file out of git. Nodes fall back to docker.io while the mirror is down.
machine:
  registries:
    mirrors:
      docker.io:
        endpoints: ["https://registry.home.arpa:5000"]
    config:
      registry.home.arpa:5000:
        auth:
          username: talos
          password: replace-this-password

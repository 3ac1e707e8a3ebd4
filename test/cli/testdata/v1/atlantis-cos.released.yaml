# Atlantis on Container-Optimized OS, with its data on a persistent disk.
version: 1

vars:
  image: ghcr.io/runatlantis/atlantis:v0.35.0
  url: https://atlantis.example.com
  repositories: github.com/example/*
  data: /mnt/disks/gce-containers-mounts/gce-persistent-disks/atlantis-disk-0

secrets:
  app_id: gcp-secret:atlantis-app-id
  app_key: gcp-secret:atlantis-app-key
  webhook: gcp-secret:atlantis-webhook-secret

disks:
  data:
    device: pd:atlantis-disk-0
    mount: "{{ .vars.data }}"
    mkfs_options: [-m, "0", -E, discard]
    mount_options: discard
    owner: "100"

files:
  app_key: { path: /run/atlantis/app-key.pem, template: "{{ .secrets.app_key }}", owner: "100", check: pem }

containers:
  atlantis:
    image: "{{ .vars.image }}"
    user: "100"
    network_mode: host
    volumes: ["{{ .vars.data }}:/home/atlantis", "/run/atlantis:/run/atlantis:ro"]
    environment:
      ATLANTIS_ATLANTIS_URL: "{{ .vars.url }}"
      ATLANTIS_REPO_ALLOWLIST: "{{ .vars.repositories }}"
      ATLANTIS_GH_APP_ID: "{{ .secrets.app_id }}"
      ATLANTIS_GH_APP_KEY_FILE: /run/atlantis/app-key.pem
      ATLANTIS_GH_WEBHOOK_SECRET: "{{ .secrets.webhook }}"
      ATLANTIS_WRITE_GIT_CREDS: "true"
    stop_grace_period: 20m # Atlantis finishes a running apply before it exits.
    ready: { http: "http://127.0.0.1:4141/healthz" }

firewall:
  atlantis: 4141

health: { listen: ":9180" }

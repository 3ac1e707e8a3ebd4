# The whole boot for bootagent. The benchmark fills in the capitals, and adds ten secrets with a file in /etc/app for each.
version: 1

health: { listen: ":9180" }

disks:
  data: { device: /dev/disk/by-id/google-data, mount: /mnt/data }

downloads:
  runner: { url: $ORIGIN/gitlab-runner, sha256: $RUNNER_SHA256, path: /usr/local/bin/gitlab-runner, mode: "0755" }
  tools: { url: $ORIGIN/tools.tar.gz, sha256: $TOOLS_SHA256, extract: { to: /mnt/data/tools } }

containers:
  app1:
    image: $REGISTRY/app1:1
    ports: ["8081:8080"]
    volumes: ["/mnt/data/app1:/data", "/etc/app/secret_1:/secret:ro"]
    ready: { http: "http://127.0.0.1:8081/healthz" }
  app2:
    image: $REGISTRY/app2:1
    ports: ["8082:8080"]
    volumes: ["/mnt/data/app2:/data", "/etc/app/secret_2:/secret:ro"]
    ready: { http: "http://127.0.0.1:8082/healthz" }
  app3:
    image: $REGISTRY/app3:1
    ports: ["8083:8080"]
    volumes: ["/mnt/data/app3:/data", "/etc/app/secret_3:/secret:ro"]
    ready: { http: "http://127.0.0.1:8083/healthz" }

runners:
  ci:
    gitlab:
      url: $GITLAB
      access_token: "{{ .secrets.secret_0 }}"
      binary: /usr/local/bin/gitlab-runner
      config: { executor: shell }

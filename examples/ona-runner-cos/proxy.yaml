# A layer over bootagent.yaml that makes the proxy VM.
vars:
  proxy_image: registry.example.com/ona/proxy:your-version
  certificate: projects/example-project/secrets/ona-certificate
  tls_refresh: 5m
  scrape: [[gcp_proxy, 9090], [prometheus, 9092], [node-exporter, 9100]]

secrets:
  tls: { from: "gcp-secret:{{ .vars.certificate }}", wait: true, timeout: 1h, refresh: "{{ .vars.tls_refresh }}" }

files: { tls: { owner: "1000" } }
firewall: { ona: [5000, 8080, 8443] }
lifecycle: { on_stop: [] }

containers:
  gitpod-auth-proxy: { when: false }
  gitpod-runner: { when: false }
  gitpod-proxy:
    image: "{{ .vars.proxy_image }}"
    network_mode: host
    registry_auth: { config: "{{ .secrets.docker_config }}" }
    mem_limit: "{{ .vars.limits.main_memory }}"
    cpus: "{{ .vars.limits.main_cpus }}"
    volumes: ["/var/lib/gitpod/tls:/tls:ro"]
    command:
      - run-runner-proxy
      - --runner-id={{ .vars.runner_id }}
      - --public-domain={{ .vars.domain }}
      - --management-plane-api-url={{ .vars.api }}
      - --cert-dir=/tls
      - --http-port=8080
      - --https-port=8443
      - --health-port=5000
      - --health-tls
    ready: { http: "https://127.0.0.1:5000/_health", insecure: true }
    on_change: none # A renewal must not cut connections.

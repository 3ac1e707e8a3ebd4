# Runs on a laptop, without root or a cloud. See README.md beside this file.
version: 1

vars:
  dir: { from: "env:DEMO_DIR", default: /tmp/bootagent-example }
  features: [search, export]

secrets:
  api_token: env:DEMO_TOKEN

files:
  app_dir:
    path: "{{ .vars.dir }}/app"
    directory: true
    mode: "0700"
  app_config:
    path: "{{ .vars.dir }}/app/config.json"
    check: json
    template: |
      {
        "arch": {{ .host.arch | json }},
        "features": {{ .vars.features | json }},
        "token": {{ .secrets.api_token | json }}
      }

health:
  listen: 127.0.0.1:9180

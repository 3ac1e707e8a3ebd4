# A GitHub Actions runner on EC2, whose registration a controller puts into SSM after the launch.
version: 1

vars:
  # Set this one. S3's own checksum verifies the archive.
  runner_archive: s3://example-runner-binaries/actions-runner-linux.tar.gz
  user: runner
  directory: /opt/actions-runner
  # These are Amazon Linux 2023's names.
  docker_package: docker
  icu_package: libicu
  # Paths of scripts for the runner to call around each job. Empty means none.
  job_started_hook: ""
  job_completed_hook: ""

  config_path: { from: "ec2-tag:ghr:ssm_config_path" }
  token_path: { from: "ssm:{{ .vars.config_path }}/token_path" }

secrets:
  # A just-in-time config, or the flags with which the runner registers.
  registration:
    from: "ssm:{{ .vars.token_path }}/{{ .cloud.instance_id }}"
    wait: true
    consume: true
    timeout: 10m

packages:
  runner:
    install: ["{{ .vars.docker_package }}", "{{ .vars.icu_package }}"]

units:
  docker: {}

users:
  runner:
    name: "{{ .vars.user }}"
    groups: [docker] # This lets a job become root.

downloads:
  runner:
    url: "{{ .vars.runner_archive }}"
    extract: "{{ .vars.directory }}"
    owner: "{{ .vars.user }}"

files:
  job_hooks:
    path: "{{ .vars.directory }}/.env"
    template: |
      ACTIONS_RUNNER_HOOK_JOB_STARTED={{ .vars.job_started_hook }}
      ACTIONS_RUNNER_HOOK_JOB_COMPLETED={{ .vars.job_completed_hook }}

runners:
  actions:
    github:
      registration: "{{ .secrets.registration }}"
      directory: "{{ .vars.directory }}"
      user: "{{ .vars.user }}"
      id_tag: ghr:github_runner_id
    after: [units.docker]

lifecycle:
  on_finish: terminate
  on_failure: terminate

health:
  listen: "127.0.0.1:9180"

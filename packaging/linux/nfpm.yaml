# scripts/dist.sh runs nfpm in a directory that holds the files named here.
name: bootagent
arch: ${GOARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
priority: optional
maintainer: The bootagent authors
description: |-
  Take a fresh cloud VM to a working, healthy one from a short YAML file
  bootagent mounts disks, fetches secrets and verified downloads, runs
  containers, units and CI runners, reports health, and drains at the VM's end.
depends: [systemd]
umask: 0o022
rpm:
  buildhost: localhost
contents:
  - { src: bootagent, dst: /usr/bin/bootagent, file_info: { mode: 0o755 } }
  - { src: lib/systemd/system/bootagent.service, dst: /usr/lib/systemd/system/bootagent.service }
  - { src: share/man/man8/*.gz, dst: /usr/share/man/man8/ }
  - { src: share/bash-completion/completions/bootagent, dst: /usr/share/bash-completion/completions/bootagent }
  - { src: share/fish/vendor_completions.d/bootagent.fish, dst: /usr/share/fish/vendor_completions.d/bootagent.fish }
  - { src: share/zsh/site-functions/_bootagent, dst: /usr/share/zsh/site-functions/_bootagent, packager: rpm }
  - { src: share/zsh/site-functions/_bootagent, dst: /usr/share/zsh/vendor-completions/_bootagent, packager: deb }
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh

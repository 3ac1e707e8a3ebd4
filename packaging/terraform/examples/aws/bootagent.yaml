version: 1

vars:
  greeting: hello

packages:
  docker: { install: [docker] }   # docker.io on Debian and Ubuntu

disks:
  data: { device: "ebs:/dev/sdf", mount: /mnt/disks/data }

files:
  page: { path: /mnt/disks/data/www/index.html, template: "{{ .vars.greeting }}\n" }

containers:
  web:
    image: nginx:1.27
    ports: ["80:80"]
    volumes: ["/mnt/disks/data/www:/usr/share/nginx/html:ro"]
    ready: { http: "http://127.0.0.1/" }

health:
  listen: ":9180"

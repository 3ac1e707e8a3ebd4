packer {
  required_plugins {
    googlecompute = {
      source  = "github.com/hashicorp/googlecompute"
      version = "~> 1.1"
    }
  }
}

variable "package" {
  description = "The deb or rpm from make dist."
  type        = string
}

variable "config" {
  description = "The bootagent config whose packages, downloads and images are baked."
  type        = string
}

variable "project" {
  type = string
}

variable "zone" {
  type = string
}

variable "source_image_family" {
  description = "Debian 12, which takes the amd64 deb."
  default     = "debian-12"
}

variable "machine_type" {
  default = "e2-small"
}

source "googlecompute" "bootagent" {
  image_name                = "bootagent-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  image_family              = "bootagent"
  project_id                = var.project
  zone                      = var.zone
  machine_type              = var.machine_type
  source_image_family       = var.source_image_family
  scopes                    = ["https://www.googleapis.com/auth/cloud-platform"]
  ssh_username              = "packer"
  ssh_clear_authorized_keys = true
}

build {
  sources = ["source.googlecompute.bootagent"]

  provisioner "shell" {
    inline = ["mkdir /tmp/bootagent"]
  }

  provisioner "file" {
    source      = var.package
    destination = "/tmp/bootagent/package${regex("\\.(?:deb|rpm)$", var.package)}"
  }

  provisioner "file" {
    source      = var.config
    destination = "/tmp/bootagent/config.yaml"
  }

  provisioner "shell" {
    script          = "${path.root}/bake.sh"
    execute_command = "sudo sh {{ .Path }}"
  }
}

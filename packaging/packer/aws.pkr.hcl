packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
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

variable "region" {
  type = string
}

variable "source_ami_name" {
  description = "Amazon Linux 2023, which takes the x86_64 rpm."
  default     = "al2023-ami-2023.*-x86_64"
}

variable "source_ami_owner" {
  default = "amazon"
}

variable "ssh_username" {
  default = "ec2-user"
}

variable "instance_type" {
  default = "t3.small"
}

variable "instance_profile" {
  description = "Needed for downloads from S3 and pulls from ECR."
  default     = ""
}

source "amazon-ebs" "bootagent" {
  ami_name                  = "bootagent-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  region                    = var.region
  instance_type             = var.instance_type
  iam_instance_profile      = var.instance_profile
  imds_support              = "v2.0"
  ssh_username              = var.ssh_username
  ssh_clear_authorized_keys = true

  source_ami_filter {
    filters     = { name = var.source_ami_name }
    owners      = [var.source_ami_owner]
    most_recent = true
  }
}

build {
  sources = ["source.amazon-ebs.bootagent"]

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

// Package packaging holds the ways in which bootagent reaches a VM.
package packaging

import _ "embed"

// Stub is the script that fetches bootagent. It lies in the Terraform module, which must stand alone.
//
//go:embed terraform/install.sh
var Stub string

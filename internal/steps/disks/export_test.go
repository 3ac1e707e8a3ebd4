package disks

import "bootagent/internal/host/blockdev"

func NewStep(name string, spec Spec, devices blockdev.Finder, ebs EBS) *Step {
	return &Step{name: name, spec: spec, devices: devices, ebs: ebs}
}

package main

import (
	"bootagent/internal/bootstrap"
	"bootagent/internal/host/blockdev"
	"bootagent/internal/steps/commands"
	"bootagent/internal/steps/containers"
	"bootagent/internal/steps/disks"
	"bootagent/internal/steps/dockerd"
	"bootagent/internal/steps/downloads"
	"bootagent/internal/steps/ec2instance"
	"bootagent/internal/steps/ending"
	"bootagent/internal/steps/files"
	"bootagent/internal/steps/firewall"
	"bootagent/internal/steps/healthport"
	"bootagent/internal/steps/hostfacts"
	"bootagent/internal/steps/network"
	"bootagent/internal/steps/packages"
	"bootagent/internal/steps/runners"
	"bootagent/internal/steps/units"
	"bootagent/internal/steps/users"
	"bootagent/internal/steps/values"
)

// sections lists every kind of step, roughly as a boot needs them. The reference follows this order,
// and pruning reverses it.
func (m *machine) sections() []bootstrap.Section {
	chain := firewall.New()
	return []bootstrap.Section{
		hostfacts.Section(m.offline),
		values.Cloud(m.cloud),
		values.Vars(m.sources),
		values.Secrets(m.sources, m.cloud),

		network.Section(m.web, "/"),
		chain.Section(),
		disks.Section(blockdev.NewFinder("/sys", "/dev"), disks.EBS{Volumes: m.cloud.AWS.AttachedVolumes, Untag: m.cloud.AWS.UntagVolume}),
		downloads.Section(m.fetcher),
		files.Section(),
		packages.Section(packages.Machine{Web: m.web, Systemd: m.systemd}),
		users.Section(),
		commands.Section(commands.Machine{Environment: m.web.Environment, InstanceID: m.cloud.InstanceID}),

		dockerd.Section(dockerd.Machine{Docker: m.docker, Systemd: m.systemd, Web: m.web}),
		units.Section(m.systemd, m.prober, m.web),
		containers.Section(containers.Machine{Docker: m.docker, Cloud: m.cloud, Prober: m.prober, Web: m.web}),
		runners.Section(runners.Machine{Systemd: m.systemd, Prober: m.prober, Web: m.web, Sources: m.sources, InstanceID: m.cloud.InstanceID, TagInstance: m.cloud.AWS.TagSelf}),

		ec2instance.Section(m.cloud.AWS),
		ending.Section(m.lifecycle.Use),
		healthport.Section(m.healthPort, m.prober, chain),
	}
}

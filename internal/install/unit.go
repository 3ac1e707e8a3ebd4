package install

import (
	"time"

	"bootagent/internal/host/systemd"
)

const wantedBy = "multi-user.target"

// Unit renders bootagent.service for a command line.
func Unit(command []string, stateDir string) ([]byte, error) {
	var file systemd.File
	file.Unit.Add("Description", systemd.Text("bootagent"))
	file.Unit.Add("Wants", systemd.Raw("network-online.target"))
	// Stopping reverses this order, so the agent drains while the network and Docker are still up.
	file.Unit.Add("After", systemd.Raw("network.target network-online.target docker.service"))
	file.Unit.Add("RequiresMountsFor", systemd.Words(stateDir))
	file.Unit.Add("StartLimitIntervalSec", systemd.Raw("0"))

	// No RuntimeDirectory=, which would delete the containers' gates when the agent stops, and no
	// sandbox, whose mount namespace would hide the agent's mounts from the machine.
	file.Service.Add("Type", systemd.Raw("notify"))
	file.Service.Add("ExecStart", systemd.Command(command...))
	file.Service.Add("ExecReload", systemd.Raw("kill -HUP $MAINPID"))
	file.Service.Add("Restart", systemd.Raw("on-failure"))
	file.Service.Add("RestartSec", systemd.Duration(2*time.Second))
	file.Service.Add("RestartPreventExitStatus", systemd.Raw("2")) // A bad config.
	file.Service.Add("WatchdogSec", systemd.Duration(2*time.Minute))
	file.Service.Add("KillMode", systemd.Raw("mixed"))
	// systemd forces a power-off after 30 minutes.
	file.Service.Add("TimeoutStopSec", systemd.Duration(30*time.Minute))

	file.Install.Add("WantedBy", systemd.Raw(wantedBy))
	return file.Render()
}

// DefaultStateDir is the state directory where no flag names another.
const DefaultStateDir = "/var/lib/bootagent"

// PackagedUnit renders the unit that the deb and the rpm hold.
func PackagedUnit() ([]byte, error) { return Unit(packagedCommand(), DefaultStateDir) }

func packagedCommand() []string { return []string{packagePath, "run"} }

// override renders a drop-in that gives the packaged unit another command line.
func override(command []string, stateDir string) ([]byte, error) {
	var file systemd.File
	file.Unit.Add("RequiresMountsFor", systemd.Words(stateDir))
	file.Service.Add("ExecStart", systemd.Raw(""))
	file.Service.Add("ExecStart", systemd.Command(command...))
	return file.Render()
}

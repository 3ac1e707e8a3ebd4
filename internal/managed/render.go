package managed

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/systemd"
	"bootagent/internal/secrets"
)

// render returns the unit's files, secrets first, and whether the unit waits for its gate.
func (u Unit) render(task *bootstrap.Task) (files []file, gated bool, err error) {
	if files, err = u.handOver(task); err != nil {
		return nil, false, err
	}
	if gated = !u.Foreign || len(files) > 0; gated {
		u.File.Unit.Add("ConditionPathExists", systemd.Text(gatePath(task, u.Name)))
	}
	for _, mount := range u.Mounts {
		u.File.Unit.Add("AssertPathIsMountPoint", systemd.Text(mount))
	}
	path := systemd.DropInPath(u.Name, dropInName)
	if !u.Foreign {
		path = systemd.UnitPath(u.Name)
		orderBeforeAgent(&u.File.Unit)
	}
	add := func(unit, path string, source *systemd.File) error {
		content, err := source.Render()
		if err == nil && string(content) != systemd.Header {
			files = append(files, file{path: path, content: secrets.Plain(string(content)), unit: unit})
		}
		return err
	}
	if err = add(u.Name, path, &u.File); err == nil && u.Timer != nil {
		timer := *u.Timer
		orderBeforeAgent(&timer.Unit)
		err = add(u.entry(), systemd.UnitPath(u.entry()), &timer)
	}
	return files, gated, err
}

// handOver adds the environment and the credentials to the unit file, and returns the files that hold secrets.
func (u *Unit) handOver(task *bootstrap.Task) (files []file, _ error) {
	hidden := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(u.Environment)) {
		if value := u.Environment[name]; value.IsSecret() {
			hidden[string(name)] = value.Reveal()
		} else {
			u.File.Service.Add("Environment", systemd.Words(string(name)+"="+value.Reveal()))
		}
	}
	if len(hidden) > 0 {
		content, err := systemd.EnvironmentFile(hidden)
		if err != nil {
			return nil, fmt.Errorf("%w, or pass it under credentials", err)
		}
		path := filepath.Join(runDir(task, u.Name), "environment")
		u.File.Service.Add("EnvironmentFile", systemd.Text(path))
		files = append(files, file{path: path, content: secrets.New(string(content))})
	}
	for _, name := range slices.Sorted(maps.Keys(u.Credentials)) {
		path := filepath.Join(runDir(task, u.Name), "credential."+name)
		u.File.Service.Add("LoadCredential", systemd.Text(name+":"+path))
		files = append(files, file{path: path, content: secrets.New(u.Credentials[name].Reveal())})
	}
	return files, nil
}

// orderBeforeAgent has the agent stop first at shutdown, so that it can drain the unit. A unit that
// is ordered after the agent already, as all that follow multi-user.target are, would form a cycle.
func orderBeforeAgent(section *systemd.Section) {
	for _, earlier := range strings.Fields(strings.Join(section.Values("After"), " ")) {
		if slices.Contains([]string{systemd.AgentUnit, "multi-user.target", "graphical.target", "default.target",
			"cloud-final.service", "cloud-init.target", "google-startup-scripts.service"}, earlier) {
			return
		}
	}
	section.Add("Before", systemd.Raw(systemd.AgentUnit))
}

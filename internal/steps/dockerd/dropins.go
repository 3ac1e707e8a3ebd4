package dockerd

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/host/systemd"
	"bootagent/internal/secrets"
	"bootagent/internal/state"
)

// environmentPath holds the proxy, whose password a unit file must not.
const environmentPath = "/etc/docker/bootagent.env"

func guardPath(unit string) string { return systemd.DropInPath(unit, "bootagent-disks") }
func networkPath() string          { return systemd.DropInPath(dockerUnit, "bootagent-network") }

// startFile is a file that the daemon takes up only when it starts. With no content, it must not exist.
type startFile struct {
	path    string
	content secrets.Value
	mode    fs.FileMode
}

func (s *step) startFiles(task *bootstrap.Task) ([]startFile, error) {
	files, err := s.networkFiles(task)
	if err != nil || s.isImplied && len(task.Mounts) == 0 {
		return files, err
	}
	var content []byte
	if len(task.Mounts) > 0 {
		var guard systemd.File
		for _, mount := range task.Mounts {
			guard.Unit.Add("AssertPathIsMountPoint", systemd.Text(mount))
		}
		content, err = guard.Render()
	}
	for _, unit := range []string{containerdUnit, dockerUnit} {
		files = append(files, startFile{guardPath(unit), secrets.Plain(string(content)), 0o644})
	}
	return files, err
}

func (s *step) networkFiles(task *bootstrap.Task) ([]startFile, error) {
	files := []startFile{{path: environmentPath, mode: 0o600}, {path: networkPath(), mode: 0o644}}
	variables := map[string]string{}
	for _, pair := range s.Web.ProxyEnvironment() {
		name, value, _ := strings.Cut(pair, "=")
		variables[name] = value
	}
	if route := s.Web.Route(); route.CABundle != "" {
		// The daemon reads its CAs once, so a change of them must change this file.
		variables["SSL_CERT_FILE"], variables["BOOTAGENT_CA_REVISION"] = route.CABundle, state.PublicSum(route.PrivateCAs)
	}
	if len(variables) == 0 {
		return files, nil
	}
	var dropIn systemd.File
	dropIn.Service.Add("EnvironmentFile", systemd.Text("-"+environmentPath))
	unitText, unitErr := dropIn.Render()
	environment, err := systemd.EnvironmentFile(variables)
	files[0].content, files[1].content = secrets.New(string(environment)), secrets.Plain(string(unitText))
	return files, errors.Join(err, unitErr)
}

func (f startFile) isCurrent() (bool, error) {
	current, err := atomicfile.Read(f.path)
	if f.content.IsEmpty() {
		return current.Info == nil, nil // Nor does it matter if it cannot be read.
	}
	return current.Is([]byte(f.content.Reveal()), atomicfile.Attributes{Mode: f.mode}), err
}

func (f startFile) write(task *bootstrap.Task) error {
	if f.content.IsEmpty() {
		return task.Change("remove "+f.path, func() error { return os.Remove(f.path) })
	}
	// Only a proxy's URL with a password in it is private.
	if err := task.MarkFile(f.path, f.content.IsSecret() && strings.Contains(f.content.Reveal(), "@")); err != nil {
		return err
	}
	_, err := task.WriteFile(f.path, f.content, atomicfile.Attributes{Mode: f.mode})
	return err
}

package containers

import (
	"path"

	"github.com/docker/docker/api/types/mount"

	"bootagent/internal/bootstrap"
	"bootagent/internal/config"
	"bootagent/internal/host/docker"
	"bootagent/internal/secrets"
	"bootagent/internal/service"
)

const (
	// bundleDir is where a container finds the host's CA bundle. The image's own store stays as it is.
	bundleDir = "/.bootagent/ssl"
	// trustLabel makes a change of the private CAs replace the container.
	trustLabel = labelPrefix + "ca-certificates"
)

// inherited returns the variables that the network section adds.
func (s *step) inherited() map[config.Variable]secrets.Value {
	return service.Inherited(s.Route, s.Web, path.Join(bundleDir, path.Base(s.Web.CABundle())), s.Environment)
}

func (s *step) defineTrust(d *docker.Definition, task *bootstrap.Task) {
	if private := s.PrivateCAs(s.Web); private != "" {
		d.Host.Mounts = append(d.Host.Mounts, mount.Mount{Type: mount.TypeBind, Source: path.Dir(s.Web.CABundle()), Target: bundleDir, ReadOnly: true})
		d.Config.Labels[trustLabel] = task.Hasher.Sum(private)
	}
}

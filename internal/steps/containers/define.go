package containers

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/go-connections/nat"
	imagespec "github.com/moby/docker-image-spec/specs-go/v1"

	"bootagent/internal/entrypoint"
	"bootagent/internal/host/docker"
)

// define translates the spec. The agent's own mounts and labels are added at creation.
func (s *step) define(image *imagespec.DockerOCIImageConfig) (docker.Definition, error) {
	d := docker.Definition{
		Config: container.Config{
			Image: string(s.Image), User: s.User, WorkingDir: string(s.WorkingDir), OpenStdin: s.StdinOpen, Tty: s.TTY,
			StopSignal: string(s.StopSignal), StopTimeout: new(int(math.Ceil(s.StopGracePeriod.Seconds()))),
			Healthcheck: s.Healthcheck.config(), Labels: map[string]string{},
		},
		Host: container.HostConfig{
			RestartPolicy: s.Restart.policy(), Init: s.Init, GroupAdd: s.GroupAdd, ReadonlyRootfs: s.ReadOnly,
			LogConfig: container.LogConfig{Type: s.Logging.Driver, Config: s.Logging.Options},
			Mounts:    s.mounts(), Tmpfs: map[string]string{},
		},
	}
	for name, value := range s.Labels {
		d.Config.Labels[string(name)] = value
	}
	for _, t := range s.Tmpfs {
		target, options := t.split()
		d.Host.Tmpfs[target] = options
	}
	s.Resources.apply(&d.Host)
	return d, errors.Join(s.defineProcess(&d.Config, image), s.Networking.apply(&d, s.entry), s.Rights.apply(&d.Host))
}

func (s *step) defineProcess(c *container.Config, image *imagespec.DockerOCIImageConfig) error {
	c.Entrypoint, c.Cmd = image.Entrypoint, image.Cmd
	if s.Entrypoint != nil {
		c.Entrypoint, c.Cmd = slices.DeleteFunc(slices.Clone(s.Entrypoint), func(arg string) bool { return arg == "" && len(s.Entrypoint) == 1 }), nil
	}
	if s.Command != nil {
		c.Cmd = s.Command
	}
	if len(c.Entrypoint)+len(c.Cmd) == 0 {
		return fmt.Errorf("%s has nothing to run; set command or entrypoint", s.Image)
	}

	hidden := s.hiddenVariables()
	variables := s.inherited()
	maps.Copy(variables, s.Environment)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		value := variables[name].Reveal()
		if strings.Contains(value, "\x00") {
			return fmt.Errorf("the variable %s holds a NUL byte, which no environment can; mount it as a file", name)
		}
		if _, isHidden := hidden[string(name)]; !isHidden {
			c.Env = append(c.Env, string(name)+"="+value)
		}
	}
	if len(hidden) > 0 {
		c.Entrypoint = entrypoint.Wrap(c.Entrypoint...)
		c.Healthcheck = wrapHealthcheck(c.Healthcheck, image.Healthcheck, image.Shell)
	} else if len(c.Entrypoint) == 0 {
		c.Entrypoint = []string{""} // The engine's word for none. An empty list would bring back the image's.
	}
	return nil
}

// hiddenVariables are those that Docker must not see.
func (s *step) hiddenVariables() map[string]string {
	hidden := map[string]string{}
	// An entry can give up only its own secrets.
	for name, value := range s.inherited() {
		if value.IsSecret() {
			hidden[string(name)] = value.Reveal()
		}
	}
	for name, value := range s.Environment {
		if value.IsSecret() && s.SecretEnvironment == "hidden" {
			hidden[string(name)] = value.Reveal()
		}
	}
	return hidden
}

func (n Networking) apply(d *docker.Definition, alias string) (err error) {
	d.Config.Hostname, d.Host.NetworkMode = n.Hostname, container.NetworkMode(n.NetworkMode)
	d.Host.DNS, d.Host.DNSSearch, d.Host.DNSOptions = texts(n.DNS), n.DNSSearch, n.DNSOpt
	for _, host := range n.ExtraHosts {
		name, ip := host.split()
		d.Host.ExtraHosts = append(d.Host.ExtraHosts, name+":"+ip)
	}
	// Engines before 25 take one network at creation. The others are joined before the start.
	if len(n.Networks) > 0 {
		first := string(n.Networks[0])
		d.Host.NetworkMode = container.NetworkMode(first)
		d.Network.EndpointsConfig = map[string]*network.EndpointSettings{first: {Aliases: []string{alias}}}
	}
	d.Config.ExposedPorts, d.Host.PortBindings, err = nat.ParsePortSpecs(texts(n.Ports))
	return err
}

func texts[T ~string](values []T) (all []string) {
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}

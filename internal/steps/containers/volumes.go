package containers

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"bootagent/internal/config"
	"bootagent/internal/entrypoint"
	"bootagent/internal/host/mounts"
)

// volume is Compose's short syntax. It becomes an entry of the Mounts API: given the older Binds,
// Docker itself would make a missing source at boot, under a bare mount point.
type volume string

func (v volume) Validate() error {
	_, err := v.parse()
	return err
}

// hostPath is the source of a bind mount, as far as it has rendered.
func (v volume) hostPath() config.Path {
	source, _, hasTarget := strings.Cut(string(v), ":")
	if hasTarget || strings.Contains(source, config.Unrendered) {
		if path.IsAbs(source) || strings.HasPrefix(source, config.Unrendered) {
			return config.Path(source)
		}
	}
	return ""
}

func (v volume) parse() (mount.Mount, error) {
	parts := strings.Split(string(v), ":")
	if len(parts) == 1 {
		return mount.Mount{Type: mount.TypeVolume, Target: path.Clean(parts[0])}, checkTarget(parts[0])
	}
	m := mount.Mount{Type: mount.TypeVolume, Source: parts[0], Target: path.Clean(parts[1])}
	switch {
	case len(parts) > 3:
		return m, errors.New("must be SOURCE:TARGET or SOURCE:TARGET:OPTIONS, with no colon in a path")
	case path.IsAbs(m.Source):
		m.Type, m.Source = mount.TypeBind, path.Clean(m.Source)
	case !validName().MatchString(m.Source):
		return m, errors.New("must start with an absolute path or a volume's name")
	}
	if len(parts) == 3 {
		for option := range strings.SplitSeq(parts[2], ",") {
			if err := setOption(&m, option); err != nil {
				return m, err
			}
		}
	}
	return m, checkTarget(parts[1])
}

func setOption(m *mount.Mount, option string) error {
	switch {
	case option == "ro", option == "rw":
		m.ReadOnly = option == "ro"
	case option == "nocopy" && m.Type == mount.TypeVolume:
		m.VolumeOptions = &mount.VolumeOptions{NoCopy: true}
	case slices.Contains(mount.Propagations, mount.Propagation(option)) && m.Type == mount.TypeBind:
		m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(option)}
	case option == "z", option == "Z":
		return errors.New("cannot relabel for SELinux; label the path on the host, or use security_opt: [label=disable]")
	default:
		return errors.New("has an unknown option; use ro or rw, nocopy for a volume, or a propagation such as rslave for a path")
	}
	return nil
}

func checkTarget(target string) error {
	reserved := path.Dir(entrypoint.Dir)
	if clean := path.Clean(target); !path.IsAbs(target) || clean == "/" || mounts.Within(clean, reserved) {
		return errors.New("must have an absolute path in the container as its target, other than / and " + reserved)
	}
	return nil
}

type tmpfs string

func (t tmpfs) split() (target, options string) {
	target, options, _ = strings.Cut(string(t), ":")
	return path.Clean(target), options
}

func (t tmpfs) Validate() error {
	target, _ := t.split()
	return checkTarget(target)
}

// mounts returns the volumes, which are valid by the time that a step runs.
func (s *Spec) mounts() []mount.Mount {
	all := make([]mount.Mount, len(s.Volumes))
	for i, volume := range s.Volumes {
		all[i], _ = volume.parse()
	}
	return all
}

func (s *Spec) validateMounts(c *config.Check) {
	var targets []string
	for _, m := range s.mounts() {
		targets = append(targets, m.Target)
	}
	for _, t := range s.Tmpfs {
		target, _ := t.split()
		targets = append(targets, target)
	}
	slices.Sort(targets)
	if c.Known("volumes", "tmpfs") && len(slices.Compact(slices.Clone(targets))) < len(targets) {
		c.Failf("volumes", "mounts two things on one path in the container, here or in tmpfs")
	}
}

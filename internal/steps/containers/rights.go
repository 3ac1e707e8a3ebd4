package containers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
)

func (r Rights) apply(host *container.HostConfig) error {
	host.Privileged, host.CapAdd, host.CapDrop = r.Privileged, r.CapAdd, r.CapDrop
	host.Sysctls, host.Runtime = r.Sysctls, r.Runtime
	host.PidMode, host.IpcMode = container.PidMode(r.PID), container.IpcMode(r.IPC)
	for _, device := range r.Devices {
		device.apply(host)
	}
	if count := r.GPUs.count(); count != 0 {
		host.DeviceRequests = append(host.DeviceRequests, container.DeviceRequest{Count: count, Capabilities: [][]string{{"gpu"}}})
	}
	for _, option := range r.SecurityOpt {
		if err := option.apply(host); err != nil {
			return err
		}
	}
	return nil
}

type device string

var (
	deviceSyntax = lazyregexp.New(`^(/[^:]+)(?::(/[^:]+))?(?::([rwm]{1,3}))?$`)
	cdiSyntax    = lazyregexp.New(`^[\w.-]+/[\w.-]+=[\w.:-]+$`)
)

func (d device) Validate() error {
	return must(deviceSyntax().MatchString(string(d)) || cdiSyntax().MatchString(string(d)),
		"must be HOST_PATH[:TARGET][:rwm], or a CDI name such as nvidia.com/gpu=all")
}

func (d device) apply(host *container.HostConfig) {
	match := deviceSyntax().FindStringSubmatch(string(d))
	if match == nil {
		host.DeviceRequests = append(host.DeviceRequests, container.DeviceRequest{Driver: "cdi", DeviceIDs: []string{string(d)}})
		return
	}
	host.Devices = append(host.Devices, container.DeviceMapping{
		PathOnHost: match[1], PathInContainer: cmp.Or(match[2], match[1]), CgroupPermissions: cmp.Or(match[3], "rwm"),
	})
}

type gpus string

func (g gpus) Validate() error {
	_, err := strconv.ParseUint(string(g), 10, 16)
	return must(err == nil || g == "all" || g == "", "must be all, or a number of GPUs")
}

func (g gpus) count() int {
	if g == "all" {
		return -1
	}
	count, _ := strconv.Atoi(string(g))
	return count
}

type securityOption string

func (o securityOption) split() (key, value string) {
	if i := strings.IndexAny(string(o), "=:"); i >= 0 {
		return string(o[:i]), string(o[i+1:])
	}
	return string(o), ""
}

func (o securityOption) Validate() error {
	key, value := o.split()
	return must(key != "seccomp" || value == "unconfined" || value == "builtin" || path.IsAbs(value),
		"must give seccomp an absolute path, builtin or unconfined")
}

func (o securityOption) profilePath() config.Path {
	if key, value := o.split(); key == "seccomp" && value != "unconfined" && value != "builtin" {
		return config.Path(value)
	}
	return ""
}

// apply also does the two things that the engine leaves to its client.
func (o securityOption) apply(host *container.HostConfig) error {
	switch key, value := o.split(); {
	case key == "systempaths" && value == "unconfined":
		host.MaskedPaths, host.ReadonlyPaths = []string{}, []string{}
	case o.profilePath() != "":
		var profile bytes.Buffer
		content, err := os.ReadFile(value)
		if err == nil {
			err = json.Compact(&profile, content)
		}
		if err != nil {
			return fmt.Errorf("read the seccomp profile %s: %w", value, err)
		}
		host.SecurityOpt = append(host.SecurityOpt, "seccomp="+profile.String())
	default:
		host.SecurityOpt = append(host.SecurityOpt, string(o))
	}
	return nil
}

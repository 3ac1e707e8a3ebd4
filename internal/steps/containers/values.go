package containers

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
	"bootagent/internal/service"
)

func must(ok bool, otherwise string) error {
	if !ok {
		return errors.New(otherwise)
	}
	return nil
}

var validName = lazyregexp.New(`^[A-Za-z0-9][\w.-]+$`)

// objectName names a container, a network or a volume.
type objectName string

func (n objectName) Validate() error {
	return must(validName().MatchString(string(n)), "must be two or more letters, digits, _ . and -, with a letter or digit first")
}

type label string

func (l label) Validate() error {
	return must(l != "" && !strings.HasPrefix(string(l), labelPrefix), "must not be empty, or start with "+labelPrefix)
}

type port string

func (p port) Validate() error {
	_, err := nat.ParsePortSpec(string(p))
	return must(err == nil, `must be [[IP:]HOST:]CONTAINER[/PROTOCOL] with ports up to 65535, as in "8080:80"`)
}

type address string

func (a address) Validate() error {
	_, err := netip.ParseAddr(string(a))
	return must(err == nil, "must be an IP address")
}

type extraHost string

func (h extraHost) split() (name, ip string) {
	name, ip, found := strings.Cut(string(h), "=")
	if !found {
		name, ip, _ = strings.Cut(string(h), ":")
	}
	return name, strings.Trim(ip, "[]")
}

func (h extraHost) Validate() error {
	name, ip := h.split()
	return must(name != "" && (ip == "host-gateway" || address(ip).Validate() == nil), "must be NAME:IP or NAME:host-gateway")
}

// swapLimit is a size, or -1 for none.
type swapLimit config.Size

func (l *swapLimit) UnmarshalText(text []byte) error {
	if string(text) == "-1" {
		*l = -1
		return nil
	}
	return (*config.Size)(l).UnmarshalText(text)
}

type stopSignal string

func (s stopSignal) Validate() error {
	// Numbers and real-time signals are for images that run an init system.
	if _, err := strconv.ParseUint(string(s), 10, 6); err == nil || strings.Contains(string(s), "RTM") {
		return nil
	}
	return service.Signal(s).Validate()
}

type restartPolicy string

var restartSyntax = lazyregexp.New(`^(?:no|always|unless-stopped|on-failure(?::\d{1,9})?)$`)

func (r restartPolicy) Validate() error {
	return must(restartSyntax().MatchString(string(r)), `must be unless-stopped, always, on-failure, on-failure:N or "no"`)
}

func (r restartPolicy) isEndless() bool { return r == "always" || r == "unless-stopped" }

func (r restartPolicy) policy() container.RestartPolicy {
	name, count, _ := strings.Cut(string(r), ":")
	retries, _ := strconv.Atoi(count)
	return container.RestartPolicy{Name: container.RestartPolicyMode(name), MaximumRetryCount: retries}
}

package containers

import (
	"strings"
	"time"

	"bootagent/internal/config"
	"bootagent/internal/secrets"
	"bootagent/internal/service"
)

// Spec is an entry of the containers section.
type Spec struct {
	ImageSpec
	ContainerName objectName `key:"container_name" doc:"The container's name. The default is the entry's."`

	Entrypoint        []string                          `key:"entrypoint" doc:"Replaces the image's entrypoint, and drops its command."`
	Command           []string                          `key:"command" doc:"Replaces the image's command. It is a list: no shell splits it."`
	User              string                            `key:"user" doc:"user or user:group, by number or by a name in the image."`
	GroupAdd          []string                          `key:"group_add" doc:"Further groups of the user."`
	WorkingDir        config.Path                       `key:"working_dir" doc:"The directory in which it starts."`
	Environment       map[config.Variable]secrets.Value `key:"environment,pairs" doc:"Variables, as a map or a list of NAME=value. Those that hold a secret stay out of docker inspect and Docker's files."`
	SecretEnvironment string                            `key:"secret_environment" enum:"hidden,visible" default:"hidden" doc:"visible hands secret variables to Docker like any other, so that docker exec sees them, and so does docker inspect."`
	StdinOpen         bool                              `key:"stdin_open" doc:"True keeps its standard input open."`
	TTY               bool                              `key:"tty" doc:"True gives it a terminal."`
	Init              *bool                             `key:"init" doc:"True runs Docker's init as process 1, to pass on signals and reap children."`
	Labels            map[label]string                  `key:"labels,pairs" doc:"Labels, as a map or a list of NAME=value."`
	Logging           Logging                           `key:"logging" doc:"Where its output goes. The default is the daemon's."`

	Volumes  []volume `key:"volumes" doc:"Each is HOST_PATH:TARGET, VOLUME:TARGET or TARGET, then perhaps a colon and options: ro, rw, nocopy, or a propagation such as rslave."`
	Tmpfs    []tmpfs  `key:"tmpfs,single" doc:"Each is a path for a file system in memory, then perhaps a colon and mount options, as in /tmp:size=64m."`
	ReadOnly bool     `key:"read_only" doc:"True makes its root file system read-only."`

	Networking
	Resources
	Rights

	Restart         restartPolicy `key:"restart" default:"unless-stopped" doc:"When Docker restarts it: unless-stopped, always, on-failure, on-failure:N or no."`
	WaitForExit     *bool         `key:"wait_for_exit" doc:"True makes it a job: it runs once in each boot, and the step ends when it exits with 0. That is the default with restart: no and no ready."`
	StopSignal      stopSignal    `key:"stop_signal" doc:"The signal that asks it to stop. The default is the image's, or SIGTERM."`
	StopGracePeriod time.Duration `key:"stop_grace_period" default:"10s" doc:"How long it may take to stop before it is killed."`
	Healthcheck     *Healthcheck  `key:"healthcheck" doc:"Replaces or adjusts the image's health check, which Docker runs inside the container."`
	service.Spec
	service.Route
}

// Networking holds the keys that place a container on the network.
type Networking struct {
	Ports       []port       `key:"ports" doc:"Ports to publish, each [[IP:]HOST:]CONTAINER[/PROTOCOL]. A port may be a range."`
	NetworkMode string       `key:"network_mode" doc:"bridge (the default), host, none, or container:NAME."`
	Networks    []objectName `key:"networks,single" doc:"Networks to join, on which containers find each other by name. A missing one is made as a bridge."`
	Hostname    string       `key:"hostname" doc:"Its host name."`
	ExtraHosts  []extraHost  `key:"extra_hosts" doc:"Lines for its /etc/hosts, each NAME:IP or NAME=IP. The IP may be host-gateway."`
	DNS         []address    `key:"dns,single" doc:"Addresses of DNS servers."`
	DNSSearch   []string     `key:"dns_search,single" doc:"DNS search domains."`
	DNSOpt      []string     `key:"dns_opt" doc:"Resolver options, such as ndots:1."`
}

// Resources holds the keys that limit what a container takes.
type Resources struct {
	MemLimit       config.Size           `key:"mem_limit" doc:"The most memory that it may use, such as 512m."`
	MemReservation config.Size           `key:"mem_reservation" doc:"The memory that it is pushed down to when the machine runs short."`
	MemswapLimit   swapLimit             `key:"memswap_limit" doc:"The most memory and swap together, or -1 for any amount of swap."`
	ShmSize        config.Size           `key:"shm_size" doc:"The size of its /dev/shm."`
	CPUs           float64               `key:"cpus" doc:"How many CPUs' time it may use, such as 0.5."`
	CPUShares      uint32                `key:"cpu_shares" doc:"Its weight when CPUs are short. The usual one is 1024."`
	CPUSet         string                `key:"cpuset" doc:"The CPUs that it may run on, such as 0-3."`
	PidsLimit      *int64                `key:"pids_limit" doc:"The most processes that it may have."`
	OOMScoreAdj    int                   `key:"oom_score_adj" doc:"From -1000 to 1000: how readily it is killed when memory runs out."`
	Ulimits        map[ulimitName]Ulimit `key:"ulimits" doc:"Limits by name, such as nofile. Each is a number, or soft and hard."`
}

// Rights holds the keys that open the host to a container, or close it.
type Rights struct {
	Privileged  bool              `key:"privileged" doc:"True gives it every capability and device."`
	CapAdd      []string          `key:"cap_add" doc:"Capabilities to add, such as NET_ADMIN."`
	CapDrop     []string          `key:"cap_drop" doc:"Capabilities to drop, or ALL."`
	SecurityOpt []securityOption  `key:"security_opt" doc:"Options such as no-new-privileges:true, apparmor=NAME or seccomp=/PATH."`
	Sysctls     map[string]string `key:"sysctls,pairs" doc:"Kernel parameters of its own namespaces."`
	Devices     []device          `key:"devices" doc:"Each is HOST_PATH[:TARGET][:rwm], or a CDI name such as nvidia.com/gpu=all."`
	GPUs        gpus              `key:"gpus" doc:"all, or how many GPUs it gets."`
	Runtime     string            `key:"runtime" doc:"A runtime that the daemon knows, such as nvidia."`
	PID         string            `key:"pid" doc:"host or container:NAME shares that process namespace."`
	IPC         string            `key:"ipc" doc:"host or container:NAME shares that IPC namespace; shareable offers its own."`
}

// Logging chooses a log driver.
type Logging struct {
	Driver  string            `key:"driver" doc:"A log driver, such as json-file, journald or awslogs."`
	Options map[string]string `key:"options" doc:"The driver's options."`
}

// Validate checks the rules that span keys.
func (s *Spec) Validate(c *config.Check) {
	c.AtMostOne("network_mode", "networks")
	s.validateNetwork(c)
	s.validateMounts(c)
	if s.CPUs < 0 {
		c.Failf("cpus", "must not be negative")
	}
	if s.PID != "" && s.PID != "host" && sharedContainer(s.PID) == "" {
		c.Failf("pid", "must be host or container:NAME")
	}
	if s.WaitForExit != nil && *s.WaitForExit && c.Known("restart") && !s.mayFinish() {
		c.Failf("wait_for_exit", "needs restart: no or on-failure, and no ready")
	}
}

func (n Networking) validateNetwork(c *config.Check) {
	for _, name := range n.Networks {
		if name == "bridge" || name == "host" || name == "none" || name == "default" {
			c.Failf("networks", "cannot name one of Docker's own networks; use network_mode, or another name")
		}
	}
	switch mode := n.NetworkMode; {
	case mode == "", mode == "bridge", !c.Known("network_mode"):
	case mode != "host" && mode != "none" && sharedContainer(mode) == "":
		c.Failf("network_mode", "must be bridge, host, none or container:NAME; list other networks in networks")
	case len(n.Ports) > 0:
		c.Failf("ports", "has no effect with this network_mode; remove one of them")
	}
}

// sharesWith lists the containers whose namespaces this one joins.
func (s *Spec) sharesWith() (names []string) {
	for _, mode := range []string{s.NetworkMode, s.PID, s.IPC} {
		if name := sharedContainer(mode); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func sharedContainer(mode string) string {
	if name, found := strings.CutPrefix(mode, "container:"); found {
		return name
	}
	return ""
}

// mayFinish reports whether exiting with 0 is a success.
func (s *Spec) mayFinish() bool { return s.Ready == nil && !s.Restart.isEndless() }

func (s *Spec) isJob() bool {
	if s.WaitForExit != nil {
		return *s.WaitForExit
	}
	return s.Restart == "no" && s.Ready == nil
}

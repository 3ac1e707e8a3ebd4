package containers

import (
	"maps"
	"math"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-units"

	"bootagent/internal/config"
)

func (r Resources) apply(host *container.HostConfig) {
	host.Memory, host.MemoryReservation, host.MemorySwap = int64(r.MemLimit), int64(r.MemReservation), int64(r.MemswapLimit)
	host.NanoCPUs, host.CPUShares, host.CpusetCpus = int64(math.Round(r.CPUs*1e9)), int64(r.CPUShares), r.CPUSet
	host.ShmSize, host.PidsLimit, host.OomScoreAdj = int64(r.ShmSize), r.PidsLimit, r.OOMScoreAdj
	for _, name := range slices.Sorted(maps.Keys(r.Ulimits)) {
		soft, hard := r.Ulimits[name].values()
		host.Ulimits = append(host.Ulimits, &container.Ulimit{Name: string(name), Soft: soft, Hard: hard})
	}
}

type ulimitName string

func (n ulimitName) Validate() error {
	_, err := units.ParseUlimit(string(n) + "=1")
	return must(err == nil, "must name a limit, such as nofile, nproc or memlock")
}

// Ulimit is one resource limit; -1 is none.
type Ulimit struct {
	Both *int64 `key:",short"`
	Soft int64  `key:"soft" doc:"The limit in force."`
	Hard int64  `key:"hard" doc:"The most that the process may raise it to."`
}

// Validate requires both values, in order.
func (u *Ulimit) Validate(c *config.Check) {
	if u.Both != nil {
		return
	}
	c.OneOf("soft")
	c.OneOf("hard")
	if c.Has("hard") && c.Known("hard") && u.Hard != -1 && (u.Soft > u.Hard || u.Soft == -1) {
		c.Failf("soft", "must not be above hard")
	}
}

func (u Ulimit) values() (soft, hard int64) {
	if u.Both != nil {
		return *u.Both, *u.Both
	}
	return u.Soft, u.Hard
}

package firewall

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"time"

	"bootagent/internal/bootstrap"
	"bootagent/internal/health"
)

const healthID = "health"

// earlyTimeout bounds what OpenEarly may add to a boot.
const earlyTimeout = 2 * time.Second

// OpenEarly lets the health port through before any step starts. It only adds, and leaves failures
// for Open to report.
func (f *Firewall) OpenEarly(address health.Address) {
	rules := healthRules(address)
	if len(rules) == 0 || os.Geteuid() != 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), earlyTimeout)
	defer cancel()
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return
	}
	defer f.turn.Release(1)
	f.declared[healthID] = rules // Or an entry that runs before Open would close the port again.
	tables, _ := findTables()
	for _, t := range tables {
		current, err := t.list(ctx)
		lines := ruleSet{healthID: rules}.lines(t, current.filters())
		if err != nil || len(lines) == 0 {
			continue
		}
		lines = append(lines, slices.DeleteFunc(slices.Clone(current.chains[chain]), func(line string) bool { return line == lines[0] })...)
		if !current.is(lines) {
			_ = t.restore(ctx, current.script(lines))
		}
	}
}

// Open lets the health port through, or with no address stops doing so. A firewall that the agent
// cannot manage is no failure: nobody asked for one, and the port may well be reachable.
func (f *Firewall) Open(ctx context.Context, task *bootstrap.Task, address health.Address) error {
	if os.Geteuid() != 0 {
		return nil
	}
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.turn.Release(1)
	rules := healthRules(address)
	ids, err := task.Run.Names(recordKind)
	if err != nil || len(rules) == 0 && !slices.Contains(ids, healthID) {
		return err
	}
	f.declared[healthID] = rules
	all, err := f.record(task, func(string) bool { return true })
	if err != nil {
		return err
	}
	if _, err = f.converge(ctx, task, all); ctx.Err() != nil {
		return err
	}
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		task.Log.Warn("cannot tell whether the firewall lets the health port through: " + err.Error())
	}
	return nil
}

// healthRules has no rule for a port that only this machine can reach.
func healthRules(address health.Address) []rule {
	host, _, _ := net.SplitHostPort(string(address))
	ip, notIP := netip.ParseAddr(host)
	port, err := address.Port()
	if err != nil || port == 0 || host == "localhost" || ip.IsLoopback() {
		return nil
	}
	var rules []rule
	for _, source := range everywhere() {
		if notIP != nil || ip.IsUnspecified() || ip.Unmap().Is6() == source.Addr().Is6() {
			rules = append(rules, rule{Protocol: "tcp", First: port, Last: port, Source: source})
		}
	}
	return rules
}

package main

import (
	"fmt"
	"time"
)

const (
	idleSettle = 5 * time.Second
	// idleWindow holds a whole number of the agent's rounds of probes and polls.
	idleWindow = 10 * time.Second
)

// An idler is a service that has finished its boot. It watches the metadata service for notices.
type idler struct {
	workloadHost
	name    string
	results samples
}

func measureIdle(l *lab, r *report) error {
	w, err := newWorkload(l)
	if err != nil {
		return err
	}
	return w.withHost(l, func(bare workloadHost) error {
		bare.Configure(bare.configWithoutWorkloads())
		bare.StartService()
		bare.WaitState("ready")
		return w.withHost(l, func(full workloadHost) error {
			if _, err := full.bootAgent(); err != nil {
				return err
			}
			return watchIdle(r, idler{bare, "with nothing to probe", samples{}}, idler{full, "probing three containers and a runner", samples{}})
		})
	})
}

func watchIdle(r *report, idlers ...idler) error {
	time.Sleep(idleSettle)
	for window := 0; window <= runs; window++ {
		for _, i := range idlers {
			now, err := i.usage()
			if err != nil {
				return err
			}
			if window > 0 {
				i.results.add("memory", now.residentKiB*1024/mb)
				i.results.add("own", now.anonymousKiB*1024/mb)
				i.results.add("cpu", (now.cpuMicroseconds-i.results["total"][window-1])/1000)
			}
			i.results.add("total", now.cpuMicroseconds)
		}
		if window < runs {
			time.Sleep(idleWindow)
		}
	}
	for _, i := range idlers {
		cpu := i.results.median("cpu")
		r.add("Idle memory, "+i.name, i.results.median("memory"), atMost(35, "%s MB"), "%.1f MB without the binary's own pages", i.results.median("own"))
		r.add("Idle CPU, "+i.name, 100*cpu/float64(idleWindow.Milliseconds()), atMost(0.1, "%s%% of a core"), "%.1f ms in %.0f s", cpu, idleWindow.Seconds())
	}
	return nil
}

type usage struct{ residentKiB, anonymousKiB, cpuMicroseconds float64 }

func (h workloadHost) usage() (u usage, err error) {
	_, err = fmt.Sscan(h.Sh(`
awk '/^(VmRSS|RssAnon):/ { print $2 }' /proc/$(systemctl show --value --property=MainPID bootagent)/status
awk '/^usage_usec/ { print $2 }' /sys/fs/cgroup/system.slice/bootagent.service/cpu.stat`), &u.residentKiB, &u.anonymousKiB, &u.cpuMicroseconds)
	return u, err
}

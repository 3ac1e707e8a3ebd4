package main

import (
	"errors"
	"fmt"
	"time"
)

const (
	idleSettle = 5 * time.Second
	// idleWindow holds a whole number of the agent's rounds of probes and polls.
	idleWindow = 10 * time.Second
)

// measureIdle watches the service after the whole boot, while it probes three containers and a
// runner and watches the metadata service for notices.
func measureIdle(l *lab, r *report) error {
	w, err := newWorkload(l)
	if err != nil {
		return err
	}
	results := samples{}
	err = w.withHost(l, func(h workloadHost) error {
		if _, err := h.bootAgent(); err != nil {
			return err
		}
		time.Sleep(idleSettle)
		for range runs {
			before, beforeErr := h.usage()
			time.Sleep(idleWindow)
			after, err := h.usage()
			if err := errors.Join(beforeErr, err); err != nil {
				return err
			}
			results.add("memory", after.residentKiB*1024/mb)
			results.add("own", after.anonymousKiB*1024/mb)
			results.add("cpu", (after.cpuMicroseconds-before.cpuMicroseconds)/1000)
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.add("Idle memory, after the whole boot", results.median("memory"), atMost(35, "%s MB"), "%.1f MB without the binary's own pages", results.median("own"))
	cpu := results.median("cpu")
	r.add("Idle CPU, after the whole boot", 100*cpu/float64(idleWindow.Milliseconds()), atMost(0.1, "%s%% of a core"), "%.1f ms in %.0f s", cpu, idleWindow.Seconds())
	return nil
}

type usage struct{ residentKiB, anonymousKiB, cpuMicroseconds float64 }

func (h workloadHost) usage() (u usage, err error) {
	_, err = fmt.Sscan(h.Sh(`
awk '/^(VmRSS|RssAnon):/ { print $2 }' /proc/$(systemctl show --value --property=MainPID bootagent)/status
awk '/^usage_usec/ { print $2 }' /sys/fs/cgroup/system.slice/bootagent.service/cpu.stat`), &u.residentKiB, &u.anonymousKiB, &u.cpuMicroseconds)
	return u, err
}

package bootstrap

import (
	"errors"
	"io/fs"
	"os/exec"
	"os/user"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"bootagent/internal/cloud/absent"
)

// IsAbsence reports whether an error says that something is not there: a file, a program, an account
// or a server. An earlier step's change may bring it.
func IsAbsence(err error) bool {
	_, noUser := errors.AsType[user.UnknownUserError](err)
	_, noGroup := errors.AsType[user.UnknownGroupError](err)
	return noUser || noGroup || errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) ||
		errors.Is(err, absent.Err) || errors.Is(err, syscall.ECONNREFUSED)
}

// foresee allows for the changes that a dry run has left out. Where a step has looked at a machine
// that will be different by its turn, it records whom the step waits for, and forgives its error.
func (s *scheduler) foresee(r *result) {
	n := r.node
	until := n.hiddenBy()
	if len(until) == 0 && IsAbsence(r.err) {
		until = n.changesBefore()
	}
	n.wouldChange = len(until) > 0 || r.task.Changed()
	if len(until) == 0 {
		return
	}
	reason := ""
	if r.err != nil && !n.decoded.Pending {
		reason = s.env.Redactor.Redact(r.err.Error())
	}
	r.err, n.isUnknown = nil, true
	s.update(n.index, func(report *StepReport) { report.Unknown = &Unknown{Until: until, Reason: reason} })
}

// hiddenBy lists the steps without whose changes even a look that succeeds sees the wrong thing.
func (n *node) hiddenBy() (ids []string) {
	for _, e := range n.edges {
		isValue := slices.Contains(n.values, e.to)
		readsItsFile := n.section.Values && !e.isMount && e.path != "" && e.path[0] == '/'
		if isValue && e.to.isUnknown || e.to.wouldChange && (readsItsFile || e.isMount && !isMounted(e.path)) {
			ids = append(ids, e.to.id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func isMounted(dir string) bool {
	mounted, _ := mountinfo.Mounted(dir) // A mount point that is missing is not mounted.
	return mounted
}

// changesBefore lists the nearest steps before this one that would change the machine.
func (n *node) changesBefore() (ids []string) {
	seen := map[*node]bool{}
	var visit func(*node)
	visit = func(from *node) {
		for _, e := range from.edges {
			// The proxy and the CAs are in force in a dry run too.
			if seen[e.to] || e.path == string(Network) {
				continue
			}
			// To consume a secret changes nothing that a step looks at.
			if seen[e.to] = true; e.to.wouldChange && !e.to.section.Values {
				ids = append(ids, e.to.id)
			} else {
				visit(e.to)
			}
		}
	}
	visit(n)
	slices.Sort(ids)
	return ids
}

package bootstrap

import (
	"errors"
	"io/fs"
	"net"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"bootagent/internal/cloud/absent"
)

// IsAbsence reports whether an error says that something is not there: a file, a program, an account
// or a server on this machine. An earlier step's change may bring it.
func IsAbsence(err error) bool {
	_, noUser := errors.AsType[user.UnknownUserError](err)
	_, noGroup := errors.AsType[user.UnknownGroupError](err)
	if dial, ok := errors.AsType[*net.OpError](err); ok && errors.Is(err, syscall.ECONNREFUSED) {
		address, isTCP := dial.Addr.(*net.TCPAddr)
		return !isTCP || address.IP.IsLoopback()
	}
	return noUser || noGroup || errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound)
}

// foresee allows for the changes that a dry run has left out. Where a step has looked at a machine
// that will be different by its turn, it records whom the step waits for, and forgives its error.
func (s *scheduler) foresee(r *result) {
	n := r.node
	until := n.hiddenBy()
	if len(until) == 0 && (IsAbsence(r.err) || n.section.Values && errors.Is(r.err, absent.Err)) {
		until = n.changesBefore(func(edge) bool { return true })
	}
	n.wouldChange = len(until) > 0 || r.task.Changed()
	if len(until) == 0 {
		return
	}
	reason := ""
	if r.err != nil && !n.decoded.Pending {
		reason, _, _ = strings.Cut(s.env.Redactor.Redact(r.err.Error()), "; ") // The advice that follows does not apply.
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

// changesBefore lists the nearest steps before this one that would change the machine, along the edges that count.
func (n *node) changesBefore(counts func(edge) bool) (ids []string) {
	seen := map[*node]bool{}
	var visit func(*node)
	visit = func(from *node) {
		for _, e := range from.edges {
			// The proxy and the CAs are in force in a dry run too.
			if seen[e.to] || e.path == string(Network) || !counts(e) {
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

// bringsMoreThanAnOwner is false for the wait for a user or a group, which brings no program or server.
func (e edge) bringsMoreThanAnOwner() bool {
	return !slices.ContainsFunc([]Name{Account(""), User(""), Group("")}, func(kind Name) bool { return strings.HasPrefix(e.path, string(kind)) })
}
